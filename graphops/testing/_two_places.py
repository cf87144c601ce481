"""Finding the first op of a Program at which a place goes wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._declare.gradient import GradientDef
from .._declare.slots import BySlot
from .._dtypes import Array
from .._program.program import Program
from .._runtime.executor import Executor, Fetches
from .._runtime.place import Call, Place, Step
from .._runtime.places import as_place
from .._runtime.scope import Scope, global_scope
from .._runtime.stepwise import StepwisePlace, dtype_of, has_kernel, kernel_name
from ._calls.invocation import KEY, Invocation
from ._calls.judge import judge_results
from ._calls.probe import Fault, probe, skip_reason
from ._calls.report import Check, Report, Result, status_of
from ._oracle.compare import Verdict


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
    op, problem = None, ""
    try:
        Executor(comparing).run(program, feed, fetch_list, scope=copy)
    except Fault as fault:
        op, problem = comparing.results[-1].op, str(fault)
    results, names = tuple(comparing.results), (comparing.place.name, comparing.name)
    shares = [result.share for result in results if result.status in ("pass", "no evidence")]
    share = max(shares, default=0.0)
    return PlaceComparison(results, *names, op, problem, len(shares), share, comparing.skipped)


class _ComparingPlace(StepwisePlace):
    def __init__(self, place: Place, reference: Place) -> None:
        self.place, self.reference, self.name = place, reference, reference.name
        self.results: list[Result] = []
        self.skipped: dict[str, str] = {}

    def require_kernel(self, call: Call) -> None:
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
            check: Check = "gradient" if isinstance(call.definition, GradientDef) else "forward"
            op, dtype, case = call.op_type, dtype_of(call).name, f"op{len(self.results)}"
            blank = Result(op, self.place.name, dtype, check, case, "skip")
            if why := next(filter(None, reasons), ""):
                self.skipped[kernel_name(call)] = why
                self.results.append(replace(blank, reason=why))
                return self._unjudged(call, inputs)
            verdict, results = _judged(self.place, call, invocation)
            if not verdict.problem:
                other, results = _judged(self.reference, call, invocation)
                verdict |= other
            self.results.append(blank.judged(verdict))
            if verdict.problem:
                raise Fault(verdict)
            return results

        return step

    def _unjudged(self, call: Call, inputs: BySlot[Array]) -> BySlot[Array]:
        place = self.reference
        values = {slot: [*map(place.upload, xs)] for slot, xs in inputs.items()}
        results = place.step(call)(values, KEY if call.effects.draws else None)
        return {slot: [*map(place.download, ys)] for slot, ys in results.items()}


def _judged(place: Place, call: Call, invocation: Invocation) -> tuple[Verdict, BySlot[Array]]:
    try:
        results = probe(place, invocation)
    except Exception as error:
        verdict, results = Verdict(str(error) or repr(error)), {}
    else:
        verdict = judge_results(place, invocation, results)
    where = f"op {call.op_type} (added at {call.origin}) is the first to go wrong, on {place.name}"
    problem = verdict.problem and f"{where}, given {invocation}:\n  {verdict.problem}"
    return replace(verdict, problem=problem), results
