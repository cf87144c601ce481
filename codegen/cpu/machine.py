"""What the schedule knows of the processor, and the C runtime that runs kernels on it."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .compiler import Compiler


class Machine(NamedTuple):
    threads: int
    vector_bytes: int
    vector_registers: int

    @property
    def tile_vectors(self) -> int:
        """The width of a product's tile, whose sums take three quarters of the registers."""
        return self.vector_registers // 8


def machine(compiler: Compiler, threads: int) -> Machine:
    facts = (ctypes.c_int.in_dll(_library(compiler), name).value for name in Machine._fields[1:])
    return Machine(threads, *facts)


@cache
def runtime(compiler: Compiler) -> Callable[..., int]:
    run = _library(compiler).run
    pointer, word = ctypes.c_void_p, ctypes.c_int64
    run.argtypes = [pointer, word, pointer, word, word, word, pointer, ctypes.c_double]
    run.restype = word
    return run


@cache
def _library(compiler: Compiler) -> ctypes.CDLL:
    return compiler.library(Path(__file__).with_name("templates").joinpath("runtime.c").read_text())
