"""Finding the first op of a Program at which a place goes wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._arguments import entry_point
from .._program.program import Program
from .._runtime.executor import Executor, Fetches
from .._runtime.place import Place
from .._runtime.places import as_place
from .._runtime.scope import Scope, global_scope
from ._calls.probe import Fault
from ._calls.report import Report, status_of
from ._op_by_op import JudgingPlace


@dataclass(frozen=True, repr=False)
class PlaceComparison(Report):
    """`op` is the type of the first op to go out of bounds, and `skipped` those not compared."""

    place: str
    reference: str
    op: str | None
    problem: str
    compared: int
    share: float
    skipped: dict[str, str]

    @property
    def ok(self) -> bool:
        """A Program may have ops that give no evidence, or that are not compared."""
        return status_of(self.results) == "pass"

    def __str__(self) -> str:
        agreed = f"{self.compared} ops agree on {self.place} and {self.reference}"
        lines = [self.problem, f"{agreed} ({self.share:.0%} of bound)"]
        lines += [f"not compared: {kernel}, as {why}" for kernel, why in self.skipped.items()]
        return "\n".join(filter(None, lines))


@entry_point
def compare_places(
    program: Program,
    feed: Mapping[str, Any],
    fetch_list: Fetches,
    place: Place | str,
    reference: Place | str | None = None,
    *,
    scope: Scope | None = None,
) -> PlaceComparison:
    """Run each op at both places, and stop at the first whose result is out of bounds at either.

    Both get the values that `reference`, by default the CPU, has computed so far, so no op is
    blamed for the rounding of those before it. The scope is not changed.
    """
    place, reference = as_place(place), as_place(reference)
    comparing = JudgingPlace(place, reference, stand_in=reference)
    held, copy = global_scope() if scope is None else scope, Scope()
    copy.update({name: held[name] for name in program.global_block().vars if name in held})
    op, problem = None, ""
    try:
        Executor(comparing).run(program, feed, fetch_list, scope=copy)
    except Fault as fault:
        op, problem = comparing.results[-1].op, str(fault)
    results, names = tuple(comparing.results), (place.name, reference.name)
    shares = [result.share for result in results if result.status in ("pass", "no evidence")]
    share = max(shares, default=0.0)
    return PlaceComparison(results, *names, op, problem, len(shares), share, comparing.skipped)
