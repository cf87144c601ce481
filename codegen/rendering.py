"""Jinja templates, and preludes cut down to what a kernel uses."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from graphops.backend import DTYPES, DiskCache, PlaceError, digest

_LAYOUT: dict[str, Any] = {
    "trim_blocks": True,
    "lstrip_blocks": True,
    "keep_trailing_newline": True,
}
_NUMBERS = [row for row in DTYPES.values() if row.kind != "bool"]
_WORD = re.compile(r"\w+")
_ATTRIBUTE = re.compile(r" __attribute__\(\(.*?\)\)+")
_DEFINED = re.compile(
    r"^(?:#define (\w+)|typedef .*\b(\w+);|\} (\w+);|[A-Za-z][^=(\n]*?(\w+)\()", re.MULTILINE
)


class _KeptTemplates(jinja2.BytecodeCache):
    """Compiling the templates would take a process longer than loading its kernels does.

    Source can be shown without a usable cache, so only a kernel complains of that.
    """

    def load_bytecode(self, bucket: Bucket) -> None:
        with suppress(PlaceError):
            bucket.bytecode_from_string(DiskCache().template(self._key(bucket)) or b"")

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(PlaceError):
            DiskCache().keep_template(self._key(bucket), bucket.bytecode_to_string())

    @staticmethod
    def _key(bucket: Bucket) -> str:
        return digest(bucket.key, bucket.checksum, repr(_LAYOUT), jinja2.__version__, sys.version)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        bytecode_cache=_KeptTemplates(),
        **_LAYOUT,
    )


def render(template: str, **context: Any) -> str:
    """`template` is a path inside this package. It can read `numbers`, rows of the dtype table."""
    return _environment().get_template(template).render(context, numbers=_NUMBERS)


def reindented(source: str) -> str:
    """Indent by braces, so that a template can nest its macros freely."""
    lines: list[str] = []
    depth = 0
    for line in map(str.strip, source.splitlines()):
        depth -= line.startswith("}")
        if line or (lines and lines[-1] and not lines[-1].endswith("{")):
            lines.append("  " * depth + line if line else "")
        depth += line.endswith("{")
    return "\n".join(lines) + "\n"


class Prelude:
    """Definitions separated by blank lines, each using only those before it."""

    def __init__(self, source: str) -> None:
        self._paragraphs = [text.strip("\n") for text in source.split("\n\n") if text.strip()]
        self._defining = {
            "".join(groups): index
            for index, text in enumerate(self._paragraphs)
            for groups in _DEFINED.findall(_ATTRIBUTE.sub("", text))
        }

    def before(self, sources: Sequence[str]) -> str:
        """The sources, after the definitions that they need."""
        chosen: set[int] = set()
        pending = list(sources)
        while pending:
            code = re.sub(r"//.*", "", pending.pop())
            for word in self._defining.keys() & _WORD.findall(code):
                if self._defining[word] not in chosen:
                    chosen.add(self._defining[word])
                    pending.append(self._paragraphs[self._defining[word]])
        return "\n".join([*(self._paragraphs[index] + "\n" for index in sorted(chosen)), *sources])
