"""A plan, ready to run."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from graphops.backend import Check, Shape, StagedRunner, uint8, verify
from graphops.formula import Array, DType

from ..schedule.layout import Buffer
from ..schedule.plan import Plan
from .launch import Launch
from .pool import POOL, SMALLEST_BYTES
from .prepared import Prepared
from .table import Kernels, Table


class CompiledRunner(StagedRunner):
    finishes_in_c = True

    def __init__(
        self,
        types: Sequence[tuple[Shape, DType]],
        checks: Sequence[Check],
        plan: Plan,
        steps: Sequence[Sequence[Launch]],
        prepared: Mapping[Buffer, Prepared],
        kernels: Kernels,
    ) -> None:
        self._checks = checks
        self._output_count = len(types) - 2 * len(checks)
        self._prepared = list(prepared.values())
        self._table = table = Table(steps, [*plan.inputs, *prepared, *plan.results], kernels)
        self._allocations = [
            (*type, buffer.nbytes, plan.in_place.get(i))
            for i, (type, buffer) in enumerate(zip(types, plan.results))
        ]
        if table.arena_bytes:
            self._allocations.append(((table.arena_bytes,), uint8, table.arena_bytes, None))
        self._checked_after = table.starts[plan.checked_after]
        self._updates_from = table.starts[plan.updates_from]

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
        arrays = [*inputs, *[x.value(inputs) for x in self._prepared], *results]
        if self._checks:
            self._table.run(arrays, 0, self._checked_after, seconds)
            verify(self._checks, results[self._output_count :])
        self._table.run(arrays, self._checked_after, last, seconds)
        return results[: self._output_count], arrays
