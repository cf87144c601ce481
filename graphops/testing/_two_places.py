"""Finding the first op of a Program at which a place goes wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._declare.slots import BySlot
from .._dtypes import Array
from .._program.program import Program
from .._runtime.executor import Executor, Fetches
from .._runtime.place import Call, Place
from .._runtime.places import as_place
from .._runtime.scope import Scope, global_scope
from .._runtime.stepwise import Step, StepwisePlace, alone, has_kernel, kernel_name
from ._calls.invocation import KEY, Invocation
from ._calls.judge import answers, judge_kernel, oracle_for, precision_of
from ._calls.probe import Fault, probe, skip_reason
from ._oracle.compare import Verdict


@dataclass
class PlaceComparison:
    """`op` is the type of the first op to go out of bounds, and `skipped` those not compared."""

    place: str
    reference: str
    op: str | None = None
    problem: str = ""
    compared: int = 0
    share: float = 0.0
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.op is None and self.compared > 0

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        agreed = f"{self.compared} ops agree on {self.place} and {self.reference}"
        lines = [self.problem, f"{agreed} ({self.share:.0%} of bound)"]
        lines += [f"not compared: {kernel}, as {why}" for kernel, why in self.skipped.items()]
        return "\n".join(filter(None, lines))

    __repr__ = __str__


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
    comparing = _ComparingPlace(as_place(place), as_place(reference))
    held, copy = global_scope() if scope is None else scope, Scope()
    copy.update({name: held[name] for name in program.global_block().vars if name in held})
    try:
        Executor(comparing).run(program, feed, fetch_list, scope=copy)
    except Fault as fault:
        comparing.outcome.problem = str(fault)
    return comparing.outcome


class _ComparingPlace(StepwisePlace):
    def __init__(self, place: Place, reference: Place) -> None:
        self.place, self.reference, self.name = place, reference, reference.name
        self.outcome = PlaceComparison(place.name, reference.name)

    def require_kernel(self, call: Call) -> None:
        if isinstance(self.reference, StepwisePlace):
            self.reference.require_kernel(call)

    def step(self, call: Call) -> Step:
        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            invocation = Invocation(call.definition, inputs, call.attrs)
            reasons = (
                skip_reason(x, invocation)
                if has_kernel(x, call)
                else f"{x.name} has no such kernel"
                for x in (self.place, self.reference)
            )
            if why := next(filter(None, reasons), ""):
                self.outcome.skipped[kernel_name(call)] = why
                return self._unjudged(call, inputs)
            self._judged(self.place, call, invocation)
            results = self._judged(self.reference, call, invocation)
            self.outcome.compared += 1
            return results

        return step

    def _unjudged(self, call: Call, inputs: BySlot[Array]) -> BySlot[Array]:
        place = self.reference
        values = {slot: [*map(place.upload, xs)] for slot, xs in inputs.items()}
        results = alone(place, call)(values, KEY if call.effects.draws else None)
        return {slot: [*map(place.download, ys)] for slot, ys in results.items()}

    def _judged(self, place: Place, call: Call, invocation: Invocation) -> BySlot[Array]:
        try:
            results = probe(place, invocation)
        except Exception as error:
            verdict = Verdict(str(error) or repr(error))
        else:
            oracle = oracle_for(invocation, precision_of(place, invocation))
            verdict = judge_kernel(answers(invocation, results), oracle, invocation.feeds)
        if verdict.problem:
            self.outcome.op = op = call.op_type
            where = f"op {op} (added at {call.origin}) is the first to go wrong, on {place.name}"
            raise Fault(Verdict(f"{where}, given {invocation}:\n  {verdict.problem}"))
        self.outcome.share = max(self.outcome.share, verdict.share)
        return results
