"""The system's C compiler, behind the caches."""

import ctypes
import os
import platform
import re
import tempfile
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from graphops.backend import CCompiler, DiskCache, PlaceError, digest

from .prelude import prelude

FLAGS = (
    *("-std=gnu11", "-O2", "-fPIC", "-shared", "-pipe", "-w", "-fopenmp-simd"),
    # Integers wrap. Floats follow IEEE 754, but for errno and exception flags, which stop
    # square roots and selects from vectorising.
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"),
    *("-fno-math-errno", "-fno-trapping-math"),
)
# These passes take about a quarter of gcc's time, and make no kernel faster.
GCC_SHORTCUTS = (
    *("-fno-tree-vrp", "-fno-thread-jumps", "-fno-tree-tail-merge", "-fno-predictive-commoning"),
    *("-fno-tree-slp-vectorize", "-fno-ipa-cp", "-fno-ipa-icf", "-fno-dse"),
    *("-fno-rerun-cse-after-loop", "-fno-cse-follow-jumps", "-fno-crossjumping"),
    *("-fno-schedule-insns2", "-fno-tree-loop-distribute-patterns"),
    # It also turns conditions into forms that the vectoriser cannot take.
    "-fno-tree-pre",
)
KERNELS_PER_FILE = 24
_KERNEL_NAME = re.compile(r"\bkernel(?=_|\))")


def named(source: str, name: str) -> str:
    """A kernel's source with `kernel`, and the names that start with it, renamed."""
    return _KERNEL_NAME.sub(name, source)


class Compiler:
    def __init__(self, cc: CCompiler) -> None:
        self._cc, self._flags = cc, [*FLAGS, *_native_flags()]
        self._shortcuts: tuple[str, ...] = GCC_SHORTCUTS
        self._disk = DiskCache()
        self._identity = digest(cc.identity(), *self._flags, *GCC_SHORTCUTS, _processor())
        self._addresses: dict[str, int] = {}

    def kernels(self, sources: Iterable[str], jobs: int) -> dict[str, int]:
        """A table with the address of each kernel. Those not yet cached are compiled together."""
        unloaded = [x for x in dict.fromkeys(sources) if x not in self._addresses]
        if not unloaded:
            return self._addresses
        keys = {x: digest(self._identity, prelude().before([x])) for x in unloaded}

        def build(batch: list[str]) -> bytes:
            return self._compile(prelude().before([named(x, f"k{keys[x]}") for x in batch]))

        load = cache(self._disk.load)
        for source, binary in self._disk.obtain(keys, build, jobs, KERNELS_PER_FILE).items():
            function = load(binary)[f"k{keys[source]}"]
            self._addresses[source] = ctypes.cast(function, ctypes.c_void_p).value or 0
        return self._addresses

    def library(self, source: str) -> ctypes.CDLL:
        keys = {source: digest(self._identity, source)}
        binaries = self._disk.obtain(keys, lambda _: self._compile(source), 1, 1)
        return self._disk.load(binaries[source])

    def _compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "kernels.so")
            build = partial(self._cc.build, file="-", output=str(output), text=source.encode())
            complaint = build([*self._flags, *(shortcuts := self._shortcuts)])
            if complaint is not None and shortcuts and (complaint := build(self._flags)) is None:
                # It is not gcc.
                self._shortcuts = ()
            if complaint is not None:
                raise PlaceError(
                    f"the C compiler {' '.join(self._cc.program)} failed; CC must name a working "
                    f"gcc or clang:\n{complaint}"
                )
            return output.read_bytes()


def find_compiler() -> Compiler:
    return _compiler(*map(os.environ.get, ("CC", "PATH", "GRAPHOPS_CACHE")))


@cache
def _compiler(cc: str | None, path: str | None, cache_folder: str | None) -> Compiler:
    return Compiler(CCompiler.find("CPUPlace"))


def _native_flags() -> list[str]:
    """Flags in CC come later, and so override these."""
    # The compiler's own vectors must be as wide as the explicit ones that they are stored into.
    flags = ["-march=native", "-mprefer-vector-width=512"]
    return flags if platform.machine() in ("x86_64", "AMD64") else []


def _processor() -> str:
    """Machines that share a home folder must not share code built for one of them."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.machine() + platform.processor()
    with info.open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
