"""Verdicts on what a kernel, a reference or a person gave as an op's results."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._declare.gradient import GradientDef
from ..._declare.slots import GRAD, BySlot, members
from ..._dtypes import Array, convert, float64, is_float
from ..._ir.rewrite import wide_type
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Input, Tensor, topological_order
from ..._runtime.place import Call, Place
from .._oracle.compare import SLACK, Comparison, Verdict, allowed, unrounded
from .._oracle.kinks import Subgradients, has_kinks
from .._oracle.oracle import Oracle
from .._oracle.precision import STANDARD, Precision
from .invocation import Invocation


class Answer(NamedTuple):
    """The array given for one output. If that is a gradient, `wrt` is the input it belongs to."""

    name: str
    output: Tensor
    got: Array
    wrt: Tensor | None = None


def precision_of(place: Place, call: Call | Invocation) -> Precision:
    dtype = call.definition.kernel_dtype(call.inputs, call.attrs)
    return Precision(place.precision(call.definition.type, dtype))


def answers(invocation: Invocation, results: BySlot[Array]) -> list[Answer]:
    is_gradient = isinstance(invocation.definition, GradientDef)
    return [
        Answer(
            invocation.label(slot, i),
            y,
            got,
            invocation.inputs[slot.removesuffix(GRAD)][i] if is_gradient else None,
        )
        for slot, group in results.items()
        for i, (y, got) in enumerate(zip(invocation.outputs[slot], group, strict=True))
    ]


def oracle_for(invocation: Invocation, precision: Precision = STANDARD) -> Oracle:
    outputs = members(invocation.outputs)
    has_float64 = any(x.dtype == float64 for x in (*invocation.feeds, *outputs))
    precision = replace(precision, has_float64=has_float64)
    if precision not in invocation.oracles:
        roots, saved = [*map(unrounded, outputs)], invocation.effects.saved
        invocation.oracles[precision] = Oracle(roots, invocation.feeds, precision, saved)
    return invocation.oracles[precision]


def judge_results(
    place: Place, invocation: Invocation, results: BySlot[Array], *, complete: bool = True
) -> Verdict:
    """The verdict on what a place gave for a call."""
    oracle = oracle_for(invocation, precision_of(place, invocation))
    return judge_kernel(answers(invocation, results), oracle, invocation.feeds, complete=complete)


def judge_kernel(
    given: Sequence[Answer], oracle: Oracle, feeds: Mapping[Tensor, Array], *, complete: bool = True
) -> Verdict:
    """Hold every element to its bound. `complete` says that no input's gradient is left out."""
    verdict = Verdict()
    for name, y, got, wrt in given:
        if (got.shape, got.dtype) != (y.shape, y.dtype):
            wanted = f"{y.dtype}{list(y.shape)}"
            return Verdict(f"{name} is {got.dtype}{list(got.shape)}, expected {wanted}")
        comparison = Comparison(name, got)
        for index, [right] in oracle.chunks(unrounded(y)):
            comparison.add(index, _held_to(right, y, wrt))
            comparison.add_rounding(index, right)
        verdict |= comparison.verdict()
    outputs = [answer.output for answer in given]
    gradients = [a for a in given if a.wrt is not None and is_float(a.output.dtype)]
    if verdict.mismatch and gradients and has_kinks(outputs):
        verdict = _judge_subgradients(gradients, oracle, feeds, complete)
    if not verdict.is_evidence and _is_constant(outputs):
        verdict = replace(verdict, is_evidence=True)
    if oracle.precision and oracle.precision.bits:
        verdict |= Verdict(note=f"held only to the {oracle.precision.bits} bits it declares")
    return verdict


def _held_to(right: ValueWithError, y: Tensor, wrt: Tensor | None) -> ValueWithError:
    held = allowed(right, y.dtype)
    if wrt is not None and np.isnan(held.value).any():
        # Where the derivative does not exist, kernels may answer as they like.
        return ValueWithError(held.value, np.where(np.isnan(held.value), np.inf, held.radius))
    return held


def _is_constant(outputs: Sequence[Tensor]) -> bool:
    """Whether the answer is the same for any data, so that no case could show more."""
    reads_data = any(isinstance(x.primitive, Input) for x in topological_order(outputs))
    return any(y.size for y in outputs) and not reads_data


def _judge_subgradients(
    given: Sequence[Answer], oracle: Oracle, feeds: Mapping[Tensor, Array], complete: bool
) -> Verdict:
    roots = [unrounded(answer.output) for answer in given]
    held = [_held_to(oracle.whole(root), a.output, a.wrt) for root, a in zip(roots, given)]
    inputs = [answer.wrt for answer in given if answer.wrt is not None]
    subgradients = Subgradients(feeds, inputs, roots, [answer.got for answer in given], held)
    verdict = Verdict()
    for answer, right, valid in zip(given, held, subgradients.valid(jointly=complete)):
        comparison = Comparison(answer.name, answer.got)
        comparison.add((), ValueWithError(right.value, np.where(valid, np.inf, right.radius)))
        verdict |= comparison.verdict()
        if valid.any():
            verdict |= Verdict(is_evidence=True, note="gives another valid subgradient at ties")
    return verdict


def call_reference(invocation: Invocation) -> BySlot[Array]:
    assert invocation.definition.reference is not None
    wide = {
        slot: [x.astype(wide_type(x.dtype)) for x in group]
        for slot, group in invocation.arrays.items()
    }
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = invocation.definition.call(
            invocation.definition.reference, wide, invocation.attrs
        )
    return {
        slot: [np.asarray(y) for y in group]
        for slot, group in results.items()
        if all(y is not None for y in group)
    }


def judge_body(invocation: Invocation, reference: BySlot[Array]) -> Verdict:
    """Hold the body to the op's independent reference.

    This tests the formula. A plain reference may cancel digits that the body keeps, so it is
    trusted to 1e-9 of its result and 1e-13 of its inputs.
    """
    for slot, ys in invocation.outputs.items():
        own, other = ([list(y.shape) for y in group] for group in (ys, reference.get(slot, ())))
        if own != other:
            return Verdict(f"the body gives {slot} the shapes {own}, and the reference {other}")
    floats = [x.astype(float64) for x in invocation.feeds.values() if is_float(x.dtype)]
    scale = max([1.0, *(np.abs(x).max(initial=0, where=np.isfinite(x)) for x in floats)])
    verdict, oracle = Verdict(), oracle_for(invocation)
    for name, y, expected, _ in answers(
        invocation, {slot: reference[slot] for slot in invocation.outputs}
    ):
        body = oracle.whole(unrounded(y))
        got = convert(body.value, y.dtype)
        if is_float(y.dtype):
            expected = expected.astype(float64)
            trust = 1e-9 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)) + 1e-13 * scale
            right = allowed(ValueWithError(expected, body.radius + trust), y.dtype)
        else:
            right = allowed(ValueWithError(convert(expected, y.dtype), body.error), y.dtype)
        comparison = Comparison(name, got)
        comparison.add((), right)
        verdict |= comparison.verdict()
    if not verdict.problem:
        return Verdict()
    return replace(verdict, problem=f"the body disagrees with its reference: {verdict.problem}")


def judge_by_hand(
    invocation: Invocation, given: Iterable[Answer], atol: float, rtol: float
) -> Verdict:
    """Hold hand-written values to the oracle, allowing for their own rounding."""
    oracle = oracle_for(invocation, Precision(by_hand=True))
    verdict = Verdict()
    for name, y, got, wrt in given:
        comparison = Comparison(name, got)
        for index, [right] in oracle.chunks(unrounded(y)):
            if is_float(y.dtype):
                size = np.abs(np.nan_to_num(right.value.astype(float64), posinf=0, neginf=0))
                error = SLACK * right.radius + format_of(y.dtype).rounding(size)
                right = ValueWithError(right.value, error + (atol + rtol * size) / SLACK)
            comparison.add(index, _held_to(right, y, wrt))
        verdict |= comparison.verdict()
    return verdict
