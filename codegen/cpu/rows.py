"""Reductions whose vector runs along each row in turn."""

from collections.abc import Collection
from functools import cached_property

from graphops.formula import DType, bool_, int32

from ..c_expr import Reducer, reducer
from ..schedule.steps import READS
from .loop_source import LIGHT_PASS, LIGHT_STEPS, ROW_BLOCK, Pass, Pointer, Writer

LONGEST_PREFETCHED_ROW = 1 << 14


class RowWriter(Writer):
    """The pointers of a pass move from row to row."""

    block = ROW_BLOCK
    is_along = True
    kept_at = "j * whole + r0 + r"
    longest_prefetched = LONGEST_PREFETCHED_ROW

    @cached_property
    def contiguous(self) -> Collection[int]:
        return [i for i, stride in enumerate(self.form.steps) if stride == 1]

    def _reducer(self, combiner: str, dtype: DType) -> Reducer:
        """Conditions on wide elements are combined as they come, and not packed into bytes."""
        if dtype != bool_ or any(x and x.itemsize < 4 for x in self._streams):
            return reducer(combiner, dtype)
        start = str(int(combiner == "min"))
        return reducer(combiner, int32)._replace(start=start, enter="{} ? 1 : 0", leave="{} != 0")

    @property
    def _streams(self) -> list[DType | None]:
        return [x for x, varies in zip(self.form.dtypes, self.form.per_element) if varies]

    def _index(self, i: int, name: str) -> list[str]:
        terms = super()._index(i, name)
        return terms[:-1] if self.form.per_element[i] else terms

    def itemsize(self, each: Pass) -> int:
        """The compiler fills a vector with the narrowest type. A comparison's result has none."""
        stage = each.stage
        stored = [*(number for _, number in stage.stores), *stage.recalls]
        sizes = [
            x.dtype.itemsize
            for number in (*stage.per_element, *stored)
            if (x := self.values[number]).dtype != bool_ or x.kind in READS or number in stored
        ]
        # A type's name ends in its bits.
        return min(sizes + [int(x.reducer.part[1:]) // 8 for x in each.reductions])

    def vectors(self, each: Pass) -> int:
        is_contiguous = all(p.number in self.contiguous for p in each.pointers)
        return LIGHT_STEPS if is_contiguous and self._cost(each) <= LIGHT_PASS else 1

    def prefetches(self, each: Pass) -> list[str]:
        """Memory would be idle during the heaviest of the later passes.

        It fetches the next tile of what the first pass reads, and this row of what later ones use.
        """
        if each is not max(self.stages[1:], key=self._cost, default=None):
            return []
        first_use: dict[Pointer, int] = {}
        for index, other in enumerate(self.stages):
            first_use |= {p: first_use.get(p, index) for p in other.pointers}
        return [
            f"{p.name}_row + piece[{p.number}] + j * {p.name}_lane" + " + ahead" * (index == 0)
            for p, index in first_use.items()
            if p.number in self.contiguous and self.form.dtypes[p.number] is not None
            if index == 0 or index > self.stages.index(each)
        ]
