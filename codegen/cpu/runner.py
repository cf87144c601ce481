"""A plan bound to its compiled kernels: one call into C runs all of it."""

import ctypes
import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from graphops.backend import Check, Shape, StagedRunner, uint8, verify
from graphops.formula import Array, DType

from ..schedule.layout import Buffer
from ..schedule.memory import plan_arena
from ..schedule.plan import Plan
from .compiler import Compiler
from .launch import Launch
from .pool import POOL, SMALLEST_BYTES

_LAUNCH_WORDS = 7
# The seconds for which C may keep Python from handling a signal, but for the piece in hand.
_PATIENCE = 0.05
# An ndarray's data pointer follows the object header. That is part of NumPy's ABI, and reading it
# in C saves a microsecond for each array.
_OBJECT_HEADER = object.__basicsize__


@cache
def runtime(compiler: Compiler) -> Callable[..., int]:
    run = compiler.library(
        Path(__file__).with_name("templates").joinpath("runtime.c").read_text()
    ).run
    pointer, word = ctypes.c_void_p, ctypes.c_int64
    run.argtypes = [pointer, word, pointer, word, word, word, pointer, ctypes.c_double]
    run.restype = word
    return run


class CompiledRunner(StagedRunner):
    finishes_in_c = True

    def __init__(
        self,
        types: Sequence[tuple[Shape, DType]],
        checks: Sequence[Check],
        plan: Plan,
        launches: Sequence[Launch],
        addresses: Mapping[str, int],
        run: Callable[..., int],
        threads: int,
    ) -> None:
        self._run = run
        self._threads = threads
        self._checks = checks
        self._output_count = len(types) - 2 * len(checks)

        offsets, arena_bytes = plan_arena(plan, (x.operands for x in launches))
        # The arrays of a run are the inputs, the results, and the arena.
        self._allocations = [
            (*type, buffer.nbytes, plan.in_place.get(i))
            for i, (type, buffer) in enumerate(zip(types, plan.results))
        ]
        if arena_bytes:
            self._allocations.append(((arena_bytes,), uint8, arena_bytes, None))
        external = {buffer: i for i, buffer in enumerate([*plan.inputs, *plan.results])}

        def locate(buffer: Buffer) -> tuple[int, int]:
            return (external[buffer], 0) if buffer in external else (len(external), offsets[buffer])

        self._arguments = [array("q", launch.arguments(locate)) for launch in launches]
        self._table = array("q")
        # Where each launch's pieces start in the table, and where the last one's end.
        self._starts = [0]
        for launch, arguments in zip(launches, self._arguments):
            for piece in launch.pieces(threads):
                self._table.extend([addresses[launch.source], arguments.buffer_info()[0], *piece])
            self._starts.append(len(self._table) // _LAUNCH_WORDS)
        self._table_address = self._table.buffer_info()[0]
        self._checked_after = self._starts[plan.checked_after]
        self._updates_from = self._starts[plan.updates_from]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self._begin(inputs, self._starts[-1])[0]

    def stage(self, inputs: Sequence[Array]) -> tuple[list[Array], Callable[[], object]]:
        outputs, arrays = self._begin(inputs, self._updates_from)
        addresses = array("Q", map(id, arrays))
        request = self._request(addresses, self._updates_from, self._starts[-1], None)
        finish = partial(self._run, *request, math.inf)
        # C has only their addresses.
        finish.kept_alive = addresses, arrays  # type: ignore[attr-defined]
        return outputs, finish

    def timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """The outputs, and the seconds that each launch took."""
        seconds = np.zeros(self._starts[-1])
        outputs, _ = self._begin(inputs, self._starts[-1], seconds)
        return outputs, [float(seconds[a:b].sum()) for a, b in pairwise(self._starts)]

    def _begin(
        self, inputs: Sequence[Array], last: int, seconds: Array | None = None
    ) -> tuple[list[Array], list[Array]]:
        """Run the pieces before `last`. Gives the outputs, and all the arrays of the run."""
        results = [
            inputs[reused]
            if reused is not None
            else np.empty(shape, dtype)
            if size < SMALLEST_BYTES
            else POOL.empty(shape, dtype, size)
            for shape, dtype, size, reused in self._allocations
        ]
        arrays = [*inputs, *results]
        if self._checks:
            self._launch(arrays, 0, self._checked_after, seconds)
            verify(self._checks, results[self._output_count :])
        self._launch(arrays, self._checked_after, last, seconds)
        return results[: self._output_count], arrays

    def _launch(self, arrays: list[Array], first: int, last: int, seconds: Array | None) -> None:
        while first < last:
            # C overwrites these with the addresses of the data, so each call needs its own.
            addresses = array("Q", map(id, arrays))
            left = self._run(*self._request(addresses, first, last, seconds), _PATIENCE)
            if left < 0:
                raise MemoryError("a kernel could not allocate its scratch space")
            first = last - left

    def _request(
        self, addresses: "array[int]", first: int, last: int, seconds: Array | None
    ) -> tuple[int | None, ...]:
        """The arguments of the C runtime's `run`, but for its patience."""
        return (
            self._table_address + first * _LAUNCH_WORDS * 8,
            last - first,
            *addresses.buffer_info(),
            _OBJECT_HEADER,
            self._threads,
            None if seconds is None else seconds[first:].ctypes.data,
        )
