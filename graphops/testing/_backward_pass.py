"""Judging the kernels and the gradient rules of a forward and a backward pass, op by op."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._declare.gradient import GradientDef
from .._declare.slots import BySlot, members
from .._dtypes import Array, compute_type, float64, is_float
from .._ir.rounding import format_of
from .._ir.tensor import Tensor
from .._runtime.place import Call, Graph, Place, Runner, Step
from .._runtime.reference import ReferencePlace
from ._calls.invocation import Invocation, run
from ._calls.judge import judge_results
from ._calls.probe import Fault
from ._gradients.rule import QUICK, judge_rule
from ._op_by_op import JudgingPlace, named
from ._oracle.compare import Verdict

# An error is negligible below this many float32 ulps (float64's, for it) of a tensor's typical
# element. That is the upper decile, so that a few huge elements hide nothing.
NEGLIGIBLE_ULPS, TYPICAL = 64, 0.9


class JudgingGradients(JudgingPlace):
    """Runs a forward and a backward pass on one place's own results, and goes on past a fault."""

    def __init__(self, place: Place, rng: np.random.Generator) -> None:
        super().__init__(place, stand_in=ReferencePlace())
        self.rng = rng
        self.received: list[tuple[Call, BySlot[Array]]] = []
        self.used: set[Tensor] = set()
        # By op and line, its first fault.
        self.faults: dict[str, Verdict] = {}
        self.total = Verdict()

    def compile(self, graph: Graph) -> Runner:
        self.used.update(graph.outputs, *(members(call.inputs) for call in graph.calls))
        return super().compile(graph)

    def step(self, call: Call) -> Step:
        judged = super().step(call)

        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            self.received.append((call, inputs))
            try:
                return judged(inputs, key)
            except Fault as fault:
                self.faults.setdefault(named(call), fault.verdict)
                return self._unjudged(call, inputs)

        return step

    def judge(
        self, place: Place, call: Call, invocation: Invocation
    ) -> tuple[Verdict, BySlot[Array]]:
        run_and_judge = partial(super().judge, place, call)
        verdict, results = run_and_judge(invocation)
        op, arrays = call.definition, invocation.arrays
        if isinstance(op, GradientDef):
            if verdict.problem and results and op.saved and run_and_judge(invocation)[0].problem:
                # A steady error may be one that the forward kernel was allowed in its outputs.
                given = {y: arrays[g.name] for y, g in op.upstream.items() if g.name in arrays}
                again, others = run_and_judge(_forward(op, arrays, call).backward(given))
                verdict, results = (verdict, results) if again.problem else (again, others)
            if not verdict.problem and (verdict.grade != "accurate" or not verdict.is_evidence):
                # Deep in a network, cotangents can be zero, or too small to show an error.
                forward = _forward(op, arrays, call)
                verdict |= run_and_judge(forward.backward(forward.cotangents(self.rng)))[0]
        self.total |= verdict
        return verdict, results

    def judge_results(
        self, place: Place, call: Call, invocation: Invocation, results: BySlot[Array]
    ) -> Verdict:
        """Only the gradients that the Program uses are judged."""
        if isinstance(call.definition, GradientDef):
            results = {s: results[s] for s, ys in call.outputs.items() if self.used & set(ys)}
        judge = partial(
            judge_results, place, invocation, complete=len(results) == len(call.outputs)
        )
        verdict = judge(results)
        if not (verdict.problem and verdict.mismatch):
            return verdict
        # Digits lost in a tensor's small elements, as in the tail of gelu, harm no gradient.
        right = run(self.stand_in, invocation)
        rest = judge({slot: [*map(_mended, ys, right[slot])] for slot, ys in results.items()})
        note = f"{call.op_type} is out of bounds, but by little for its tensor"
        excused = rest | Verdict("", verdict.mismatch, note=note, grade="imprecise")
        return verdict if rest.problem else excused

    def verdict(self) -> Verdict:
        """On the kernels. Only those of gradients count as evidence."""
        if self.faults:
            first, *others = self.faults
            lines = [self.faults[first].problem, *(f"{op} is wrong too" for op in others)]
            return replace(self.faults[first], problem="\n  ".join(lines))
        backward = [result for result in self.results if result.check == "gradient"]
        proven = [result.op for result in backward if result.status == "pass"]
        notes = [f"{len(proven)} of {len(backward)} gradient ops gave evidence"]
        if unproven := dict.fromkeys(r.op for r in backward if r.status == "no evidence"):
            notes.append(f"zeros would pass too in {', '.join(unproven)}")
        if rough := dict.fromkeys(r.op for r in self.results if r.grade == "imprecise"):
            notes.append(f"imprecise: {', '.join(rough)}")
        for why in dict.fromkeys(self.skipped.values()):
            kernels = ", ".join(kernel for kernel, own in self.skipped.items() if own == why)
            notes.append(f"not checked, and run on the CPU: {kernels}, as {why}")
        return replace(self.total, is_evidence=bool(proven)) | Verdict(note="; ".join(notes))

    def judge_rules(self, *, every: bool) -> Verdict:
        """The ops' own rules. Of calls that differ only in data, `every` one or the first."""
        verdict, proven = Verdict(), set()
        for call, arrays in self.received:
            op = call.definition
            kind = (op, repr(call.attrs), *((x.shape, x.dtype) for x in members(arrays)))
            if not isinstance(op, GradientDef) or (kind in proven and not every):
                continue
            forward = _forward(op, arrays, call)
            cotangents = forward.cotangents(self.rng)
            own = judge_rule(forward, cotangents, forward.varying, QUICK, self.rng)
            if own.problem:
                return replace(own, problem=f"in {named(call)}, given {forward}, {own.problem}")
            verdict |= own
            proven |= {kind} if own.is_evidence else set()
        return verdict


def _forward(op: GradientDef, arrays: BySlot[Array], call: Call) -> Invocation:
    return Invocation(op.forward, op.forward_inputs(arrays), call.attrs, origin=call.origin)


def _mended(got: Array, right: Array) -> Array:
    """`got`, with the right value wherever its error is negligible."""
    if not is_float(got.dtype):
        return got
    wide = right.astype(float64)
    sizes = np.abs(wide[np.isfinite(wide) & (wide != 0)])
    typical = np.quantile(sizes, TYPICAL) if sizes.size else 0
    limit = NEGLIGIBLE_ULPS * format_of(compute_type(got.dtype)).eps * typical
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(got.astype(float64) - wide) <= limit, right, got)
