"""The C compiler that CC names."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from ._errors import PlaceError

_COMPILER_NAME = re.compile(r"(?!-)([^=]*[/-])?(cc|gcc|clang)(-[\d.]+)?")


@dataclass(frozen=True)
class CCompiler:
    # The compiler, after any launcher such as ccache.
    program: tuple[str, ...]
    flags: tuple[str, ...]

    @staticmethod
    def find(user: str) -> "CCompiler":
        """`user` is what needs it, for the error."""
        cc = os.environ.get("CC", "").strip()
        try:
            choices = [shlex.split(cc)] if cc else [["cc"], ["gcc"], ["clang"]]
        except ValueError as error:
            raise PlaceError(f"CC is {cc!r}, which is not a command: {error}") from None
        for words in choices:
            if path := shutil.which(words[0]):
                end = _end_of_program(words)
                return CCompiler((os.path.abspath(path), *words[1:end]), tuple(words[end:]))
        found = f"CC is {cc!r}, which was not found" if cc else "none was found"
        raise PlaceError(
            f"{user} needs a C compiler, and {found}: install gcc or clang "
            "(apt install gcc, or xcode-select --install), or set CC"
        )

    def identity(self) -> str:
        """The programs' sizes and dates stand for their versions, so this starts no process."""
        statuses = map(os.stat, filter(None, map(shutil.which, self.program)))
        return repr((self.program, self.flags, [(x.st_size, x.st_mtime_ns) for x in statuses]))

    def build(self, defaults: Sequence[str], file: str, output: str, text: bytes) -> str | None:
        """Compile `file`, or `text` if that is "-". Gives what the compiler said, if it failed.

        The flags in CC follow `defaults`, and so override them.
        """
        command = [*self.program, *defaults, *self.flags]
        command += ["-x", "c", file, "-o", output, "-pthread", "-lm"]
        try:
            result = subprocess.run(command, input=text, capture_output=True)
        except OSError as error:
            return str(error)
        if result.returncode != 0 or not os.path.exists(output):
            return result.stderr.decode(errors="replace")[:2000].rstrip()
        return None


def _end_of_program(words: Sequence[str]) -> int:
    """At the first option, unless that is a launcher's, as in `nice -n 5 gcc`."""
    plain = 1 + len([*takewhile(lambda word: not word.startswith(("-", "@")), words[1:])])
    named = (i + 1 for i, word in enumerate(words) if _COMPILER_NAME.fullmatch(word))
    return max(plain, next(named, 0))
