"""Plans that serve many sizes, so that a new set of shapes need not be traced or scheduled.

The sizes that a Program leaves open are traced as symbols. Equal sizes share one, and 0 and 1, on
which most code branches, get none.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from .._dtypes import Array, DType
from .._ir.dims import Shape
from .._ir.effects import Check
from .._ir.symbols import symbol
from .._ir.tape import Tape, taping
from .._ir.tensor import placeholder
from .place import Graph, Planner, Runner

Types: TypeAlias = Sequence[tuple[Shape, DType]]
_Binder: TypeAlias = Callable[[Sequence[Check]], Runner]
KEPT = 32
# Making one costs about two plain plans. So each takes this much credit, of which each use of one
# gives back as much, and each plain plan 1.
_PRICE = 16
_MOST_CREDIT = 6 * _PRICE


class _General(NamedTuple):
    pattern: Hashable
    replay: Callable[[Sequence[int]], _Binder]
    checks: list[Check]


@dataclass(frozen=True)
class _Reworded(Check):
    """Its message may quote other sizes. If it fails, `afresh` gives the check to raise."""

    afresh: Any = None

    def verify(self, failed: Array, value: Array) -> None:
        if failed:
            self.afresh().verify(failed, value)


class GeneralPlans:
    """`open_axes` has the positions of the inputs whose sizes may change, with those axes."""

    def __init__(self, planner: Planner, open_axes: dict[int, list[int]]) -> None:
        self._planner, self._open_axes = planner, open_axes
        # The latest to be used comes first. It is replaced whole, as threads may share it.
        self._kept: list[_General] = []
        self._credit = _MOST_CREDIT

    def runner(
        self, types: Types, deciding: Hashable, trace: Callable[[Types, Tape | None], Graph]
    ) -> Runner | None:
        """None if these sizes need a plain plan. `deciding` stands for the values that are read."""
        numbers: dict[int, int] = {}
        pattern = self._with(types, lambda n: ~numbers.setdefault(n, len(numbers))), deciding
        if not numbers:
            return None
        found = self._find(pattern, [*numbers]) or self._make(pattern, [*numbers], types, trace)
        if found is None:
            return None
        general, bind = found
        self._kept = [general, *(x for x in self._kept if x is not general)][:KEPT]

        def afresh(i: int) -> Check:
            return trace(types, None).checks[i]

        return bind(
            [
                _Reworded(x.failed, x.value, x.error, "", afresh=partial(afresh, i))
                for i, x in enumerate(general.checks)
            ]
        )

    def _with(self, types: Types, stand_in: Callable[[int], int]) -> Types:
        replaced = list(types)
        for i, axes in self._open_axes.items():
            shape, dtype = types[i]
            sizes = (stand_in(n) if n > 1 and axis in axes else n for axis, n in enumerate(shape))
            replaced[i] = tuple(sizes), dtype
        return replaced

    def _find(self, pattern: Hashable, sizes: list[int]) -> tuple[_General, _Binder] | None:
        for general in self._kept:
            if general.pattern == pattern:
                try:
                    bind = general.replay(sizes)
                except Exception:
                    continue
                self._credit = min(self._credit + _PRICE, _MOST_CREDIT)
                return general, bind
        return None

    def _make(
        self,
        pattern: Hashable,
        sizes: list[int],
        types: Types,
        trace: Callable[[Types, Tape | None], Graph],
    ) -> tuple[_General, _Binder] | None:
        if self._credit < _PRICE:
            self._credit += 1
            return None
        self._credit -= _PRICE
        try:
            with taping(sizes) as tape:
                graph = trace(self._with(types, lambda n: symbol(tape, sizes.index(n))), tape)
                replay = tape.replayer(self._planner(graph))
            return _General(pattern, replay, [*map(_detached, graph.checks)]), replay(sizes)
        except Exception:
            # If the fault is the feed's, the plain trace raises it again.
            return None


def _detached(check: Check) -> Check:
    """Without the graph behind it."""
    failed, value = (placeholder((), x.dtype) for x in (check.failed, check.value))
    return Check(failed, value, check.error, "")
