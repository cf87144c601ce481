"""The system's C compiler, behind the caches."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from graphops.backend import PlaceError

from ..cache import DiskCache, digest
from .prelude import prelude

FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-shared", "-pipe", "-w", "-fopenmp-simd"),
    # Integers wrap. Floats follow IEEE 754, but for errno and exception flags, which stop
    # square roots and selects from vectorising.
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math"),
)
KERNELS_PER_FILE = 24
_KERNEL_NAME = re.compile(r"\bkernel(?=_|\))")


def named(source: str, name: str) -> str:
    """A kernel's source with `kernel`, and the names that start with it, renamed."""
    return _KERNEL_NAME.sub(name, source)


class Compiler:
    def __init__(self, command: Sequence[str], program: str) -> None:
        self._command = [program, *FLAGS, *_native_flags(), *command[1:]]
        self._disk = DiskCache()
        # The program's size and date stand for its version, so a warm run starts no process.
        status = os.stat(program)
        self._identity = digest(
            *self._command, str((status.st_size, status.st_mtime_ns)), _processor()
        )
        self._addresses: dict[str, int] = {}

    def kernels(self, sources: Iterable[str], jobs: int) -> dict[str, int]:
        """A table with the address of each kernel. Those not yet cached are compiled together."""
        unloaded = [x for x in dict.fromkeys(sources) if x not in self._addresses]
        keys = {x: digest(self._identity, prelude().before([x])) for x in unloaded}

        def build(batch: list[str]) -> bytes:
            return self._compile(prelude().before([named(x, f"k{keys[x]}") for x in batch]))

        for source, path in self._disk.obtain(keys, build, jobs, KERNELS_PER_FILE).items():
            function = _open(path)[f"k{keys[source]}"]
            self._addresses[source] = ctypes.cast(function, ctypes.c_void_p).value or 0
        return self._addresses

    def library(self, source: str) -> ctypes.CDLL:
        key = digest(self._identity, source)
        return _open(self._disk.find(key) or self._disk.store([key], self._compile(source)))

    def _compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "kernels.so")
            command = [*self._command, "-x", "c", "-", "-o", str(output), "-pthread", "-lm"]
            result = subprocess.run(command, input=source, capture_output=True, text=True)
            if result.returncode != 0 or not output.exists():
                raise PlaceError(
                    f"the C compiler {self._command[0]} failed; CC must name a working gcc or "
                    f"clang:\n{result.stderr[:2000]}"
                )
            return output.read_bytes()


def find_compiler() -> Compiler:
    return _compiler(*map(os.environ.get, ("CC", "PATH", "GRAPHOPS_CACHE")))


@cache
def _compiler(cc: str | None, path: str | None, cache_folder: str | None) -> Compiler:
    for command in [shlex.split(cc)] if cc and cc.strip() else [["cc"], ["gcc"], ["clang"]]:
        if program := shutil.which(command[0]):
            return Compiler(command, program)
    found = f"CC is {cc!r}, which was not found" if cc else "none was found"
    raise PlaceError(
        f"CPUPlace needs a C compiler, and {found}: install gcc or clang "
        "(apt install gcc, or xcode-select --install), or set CC"
    )


def _native_flags() -> list[str]:
    """Flags in CC come later, and so override these."""
    return ["-march=native"] if platform.machine() in ("x86_64", "AMD64") else []


def _processor() -> str:
    """Machines that share a home folder must not share code built for one of them."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.machine() + platform.processor()
    with info.open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def _open(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise PlaceError(
            f"cannot load a compiled kernel: {error}; "
            "set GRAPHOPS_CACHE to a folder from which programs may run"
        ) from None
