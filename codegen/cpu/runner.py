"""A plan, ready to run."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from graphops.backend import Check, StagedRunner, uint8, verify
from graphops.formula import Array

from .linking import Result, Unlinked, linked
from .pool import POOL, SMALLEST_BYTES
from .table import Kernels


class CompiledRunner(StagedRunner):
    finishes_in_c = True

    def __init__(self, parts: Unlinked, checks: Sequence[Check], kernels: Kernels) -> None:
        self._checks = checks
        self._output_count = len(parts.results) - 2 * len(checks)
        self._table, arena_bytes, self._prepared = linked(parts, kernels)
        # With nothing to follow it, an empty arena need not be there.
        arena = [Result((arena_bytes,), uint8, arena_bytes, None)] * bool(
            arena_bytes or self._prepared
        )
        self._allocations = [*parts.results, *arena]
        self._checked_after = self._table.starts[parts.checked_after]
        self._updates_from = self._table.starts[parts.updates_from]

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self._begin(inputs, self._table.starts[-1])[0]

    def stage(self, inputs: Sequence[Array]) -> tuple[list[Array], Callable[[], object]]:
        outputs, arrays = self._begin(inputs, self._updates_from)
        return outputs, self._table.rest(arrays, self._updates_from)

    def timed(self, inputs: Sequence[Array]) -> tuple[list[Array], list[float]]:
        """The outputs, and the seconds that each step took."""
        starts = self._table.starts
        seconds = np.zeros(starts[-1])
        outputs, _ = self._begin(inputs, starts[-1], seconds)
        return outputs, [float(seconds[a:b].sum()) for a, b in pairwise(starts)]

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
        arrays = [*inputs, *results, *(self._prepared.value(inputs) if self._prepared else ())]
        if self._checks:
            self._table.run(arrays, 0, self._checked_after, seconds)
            verify(self._checks, results[self._output_count :])
        self._table.run(arrays, self._checked_after, last, seconds)
        return results[: self._output_count], arrays
