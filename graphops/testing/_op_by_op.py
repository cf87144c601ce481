"""Running a Program one op at a time, and judging each at the values that it receives.

A bound that is carried through a whole network grows until it says nothing. One op's stays sharp.
"""

from dataclasses import replace

from .._declare.gradient import GradientDef
from .._declare.slots import BySlot
from .._dtypes import Array
from .._runtime.place import Call, Place, Step
from .._runtime.stepwise import StepwisePlace, dtype_of, has_kernel, kernel_name
from ._calls.invocation import KEY, Invocation
from ._calls.judge import judge_results
from ._calls.probe import Fault, probe, skip_reason
from ._calls.report import Check, Result
from ._oracle.compare import Verdict


class JudgingPlace(StepwisePlace):
    """Judges each op at every one of `places`, and hands on the results of the last.

    It raises Fault at the first op that is wrong. `stand_in` runs those that cannot be judged.
    """

    def __init__(self, *places: Place, stand_in: Place) -> None:
        self.places, self.stand_in, self.name = places, stand_in, places[-1].name
        self.results: list[Result] = []
        # By kernel, why it was not judged.
        self.skipped: dict[str, str] = {}

    def require_kernel(self, call: Call) -> None:
        self.stand_in.require_kernel(call)

    def step(self, call: Call) -> Step:
        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            invocation = Invocation(call.definition, inputs, call.attrs, origin=call.origin)
            check: Check = "gradient" if isinstance(call.definition, GradientDef) else "forward"
            op, dtype, case = call.op_type, dtype_of(call).name, f"op{len(self.results)}"
            blank = Result(op, self.places[0].name, dtype, check, case, "skip")
            try:
                verdict, results = self._judged_everywhere(call, invocation)
            except NotImplementedError as why:
                self.skipped[kernel_name(call)] = str(why)
                self.results.append(replace(blank, reason=str(why)))
                return self._unjudged(call, inputs)
            self.results.append(blank.judged(verdict))
            if verdict.problem:
                raise Fault(verdict)
            return results

        return step

    def judge(
        self, place: Place, call: Call, invocation: Invocation
    ) -> tuple[Verdict, BySlot[Array]]:
        """Raises NotImplementedError if the place declines the call."""
        try:
            results = probe(place, invocation)
        except NotImplementedError:
            raise
        except Fault as fault:
            return fault.verdict, {}
        except Exception as error:
            return Verdict(str(error) or repr(error)), {}
        return self.judge_results(place, call, invocation, results), results

    def judge_results(
        self, place: Place, call: Call, invocation: Invocation, results: BySlot[Array]
    ) -> Verdict:
        return judge_results(place, invocation, results)

    def _judged_everywhere(
        self, call: Call, invocation: Invocation
    ) -> tuple[Verdict, BySlot[Array]]:
        for place in self.places:
            if not has_kernel(place, call):
                raise NotImplementedError(f"{place.name} has no such kernel")
            if why := skip_reason(place, invocation):
                raise NotImplementedError(why)
        verdict = Verdict()
        for place in self.places:
            own, results = self.judge(place, call, invocation)
            verdict |= own
            if verdict.problem:
                where = f"{named(call)} is the first to go wrong, on {place.name}"
                problem = f"{where}, given {invocation}:\n  {verdict.problem}"
                return replace(verdict, problem=problem), results
        return verdict, results

    def _unjudged(self, call: Call, inputs: BySlot[Array]) -> BySlot[Array]:
        place = self.stand_in
        values = {slot: [*map(place.upload, xs)] for slot, xs in inputs.items()}
        results = place.step(call)(values, KEY if call.effects.draws else None)
        return {slot: [*map(place.download, ys)] for slot, ys in results.items()}


def named(call: Call) -> str:
    return f"op {call.op_type} (added at {call.origin})"
