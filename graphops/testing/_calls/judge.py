"""Verdicts on what a kernel, a reference or a person gave as an op's results."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

import numpy as np

from ..._declare.gradient import GradientDef
from ..._declare.slots import GRAD, BySlot, members
from ..._dtypes import Array, compute_type, convert, float64, is_float, is_narrow
from ..._ir.primitives.scalars import Map
from ..._ir.rewrite import is_narrowing, wide_type
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Input, Tensor, topological_order
from ..._runtime.declarations import checked_flushes, checked_ulps
from ..._runtime.place import Call, Place
from .._oracle.bias import Bias, rounded_in_turn, shared_steps
from .._oracle.cells import in_other_cells, widest
from .._oracle.compare import LIKE_THE_REFERENCE, Comparison, Verdict, allowed, unrounded
from .._oracle.flushing import computes, is_flushed, or_zero
from .._oracle.imprecise import calibrated, keeping_finite
from .._oracle.kinks import Subgradients, has_kinks
from .._oracle.oracle import Oracle, as_declared
from .._oracle.peer import as_loose_as, is_alike
from .._oracle.precision import STANDARD, Precision
from .._oracle.reach import non_finite, reached
from .._oracle.steps import SLACK, half_steps
from .._oracle.ties import other_choices
from .invocation import Invocation


class Answer(NamedTuple):
    """The array given for one output. If that is a gradient, `wrt` is the input it belongs to."""

    name: str
    output: Tensor
    got: Array
    wrt: Tensor | None = None


def precision_of(place: Place, call: Call | Invocation) -> Precision:
    kernel = call.definition.type, call.definition.kernel_dtype(call.inputs, call.attrs)
    return Precision(
        place.precision(*kernel),
        ulps=frozenset(checked_ulps(place.ulps(*kernel)).items()),
        flushes=checked_flushes(place.flushes(*kernel)),
    )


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
    place: Place,
    invocation: Invocation,
    results: BySlot[Array],
    *,
    complete: bool = True,
    as_last_laid_out: bool = False,
) -> Verdict:
    """The verdict on what a place gave for a call. Its peer may be given the same strides."""
    oracle = oracle_for(invocation, precision_of(place, invocation))
    given, feeds = answers(invocation, results), invocation.feeds

    def peer() -> list[Answer]:
        call, arrays = invocation.call, invocation.arrays
        theirs = place._peer and place._peer.results(
            call, arrays, as_last_laid_out=as_last_laid_out
        )
        return answers(invocation, {slot: theirs[slot] for slot in results}) if theirs else []

    return judge_kernel(given, oracle, feeds, complete=complete, peer=peer)


def judge_kernel(
    given: Sequence[Answer],
    oracle: Oracle,
    feeds: Mapping[Tensor, Array],
    *,
    complete: bool = True,
    peer: Callable[[], list[Answer]] = list,
) -> Verdict:
    """Hold every element to its bound. `complete` says that no input's gradient is left out.

    `peer` gives the answers of the user's own specification, as it runs in these dtypes.
    """
    for name, y, got, _ in given:
        if (got.shape, got.dtype) != (y.shape, y.dtype):
            wanted = f"{y.dtype}{list(y.shape)}"
            return Verdict(f"{name} is {got.dtype}{list(got.shape)}, expected {wanted}")
    biases = [Bias(answer.name, answer.got.dtype) for answer in given]
    standard = oracle
    oracle, sharp, loose, verdict = _comparisons(given, oracle, complete, biases)
    if _any_wrong(loose) and (theirs := peer()):
        their_loose = _comparisons(theirs, standard, complete, [None] * len(theirs))[2]
        loose = [*map(partial(_beside_peer, oracle), given, loose, theirs, their_loose)]
        verdict |= Verdict(note="" if _any_wrong(loose) else LIKE_THE_REFERENCE)
    graded = [
        _graded(answer, first, second, feeds) | Verdict(_one_sided(answer, bias, oracle))
        for answer, first, second, bias in zip(given, sharp, loose, biases)
    ]
    verdict = reduce(or_, [verdict, *graded])
    if not verdict.problem and any(x.grade == "imprecise" and not x.is_evidence for x in graded):
        verdict = replace(verdict, is_evidence=False)
    elif not verdict.is_evidence and _is_constant([answer.output for answer in given]):
        verdict = replace(verdict, is_evidence=True)
    if oracle.precision and (note := "; ".join(_allowances(oracle.precision, oracle.outputs))):
        verdict |= Verdict(note=note)
    return verdict


def _comparisons(
    given: Sequence[Answer], oracle: Oracle, complete: bool, biases: Sequence[Bias | None]
) -> tuple[Oracle, list[Comparison], list[Comparison], Verdict]:
    """The oracle that fits, the comparisons for accurate and for imprecise kernels, and notes."""
    sharp = [_compare(answer, oracle, bias=bias) for answer, bias in zip(given, biases)]
    verdict = Verdict()
    if _any_wrong(sharp) and (choices := other_choices([answer[1:] for answer in given], oracle)):
        oracle = oracle.choosing(choices)
        sharp = [_compare(answer, oracle) for answer in given]
        verdict = Verdict(note="makes another valid choice among ties")
    if _any_wrong(sharp) and (others := in_other_cells(oracle)):
        sharp = [*map(partial(_in_either_cell, oracle, others), given, sharp)]
    sharp, at_kinks = _allowing_subgradients(given, sharp, oracle, complete)
    loose = sharp
    if _any_wrong(sharp) and (halves := half_steps(oracle.outputs)):
        rounding = oracle.storing(halves)
        bounds = [_imprecise_bound(a, first.wrong, rounding) for a, first in zip(given, sharp)]
        loose = [
            first if first.wrong is None else _compare_whole(answer, bound, ~first.wrong)
            for answer, first, bound in zip(given, sharp, bounds)
        ]
        loose, at_rounded_kinks = _allowing_subgradients(given, loose, oracle, complete, bounds)
        at_kinks |= at_rounded_kinks
    return oracle, sharp, loose, verdict | at_kinks


def _in_either_cell(
    oracle: Oracle, others: Sequence[Oracle], answer: Answer, own: Comparison
) -> Comparison:
    if own.wrong is None:
        return own
    right = widest(unrounded(answer.output), oracle, others)
    return _compare_whole(answer, _held_to(right, answer.output, answer.wrt), ~own.wrong)


def _beside_peer(
    oracle: Oracle, answer: Answer, own: Comparison, peer: Answer, theirs: Comparison
) -> Comparison:
    if own.wrong is None or theirs.wrong is None:
        return own
    held = _held_to(oracle.whole(unrounded(answer.output)), answer.output, answer.wrt)
    is_valid = ~own.wrong | (theirs.wrong & is_alike(answer.got, peer.got, held))
    misses = theirs.wrong
    if non_finite(oracle.feeds):
        # What the peer makes of a NaN is a convention, and no measure of its rounding.
        misses = misses & ~reached(answer.output, peer.got, oracle.feeds)
    return _compare_whole(answer, as_loose_as(peer.got, misses, held), is_valid)


def _allowances(precision: Precision, outputs: Sequence[Tensor]) -> Iterator[str]:
    """The place's declarations that bear on these outputs."""
    if precision.bits:
        yield f"held only to the {precision.bits} bits it declares"
    nodes = topological_order(outputs) if precision.ulps or precision.flushes else []
    for node in nodes:
        function = as_declared(node, precision)
        if function is not node.primitive and isinstance(function, Map):
            limit = SLACK * function.ulps
            yield f"its {function.name} is held only to the {limit:g} ulps it declares"
        for x in (node, *node.args) if computes(node) else ():
            if is_flushed(x.dtype, precision.flushes):
                yield f"it may flush {compute_type(x.dtype)} subnormals to zero, as it declares"


def _any_wrong(comparisons: Iterable[Comparison]) -> bool:
    return any(comparison.wrong is not None for comparison in comparisons)


def _compare(answer: Answer, oracle: Oracle, bias: Bias | None = None) -> Comparison:
    name, y, got, wrt = answer
    comparison, root = Comparison(name, got), unrounded(y)
    for index, [right] in oracle.chunks(root):
        if root is not y:
            # The last conversion is arithmetic too.
            right = or_zero(or_zero(right, root.dtype, oracle.flushes), y.dtype, oracle.flushes)
        comparison.add(index, _held_to(right, y, wrt))
        if bias and root is not y and (is_narrow(y.dtype) or root.dtype != y.dtype):
            bias.add(np.asarray(got[index]), right)
    return comparison


def _compare_whole(answer: Answer, held: ValueWithError, valid: Array) -> Comparison:
    comparison = Comparison(answer.name, answer.got)
    comparison.add((), held, valid)
    return comparison


def _imprecise_bound(answer: Answer, suspects: Array | None, rounding: Oracle) -> ValueWithError:
    """What the `suspects`, which broke the bound for float32 arithmetic, are held to instead."""
    _, y, got, wrt = answer
    if suspects is None or not is_float(y.dtype):
        return _held_to(rounding.whole(unrounded(y)), y, wrt)
    return keeping_finite(_held_to(calibrated(rounding, y, got, suspects), y, wrt), got, suspects)


def _graded(
    answer: Answer, sharp: Comparison, loose: Comparison, feeds: Mapping[Tensor, Array]
) -> Verdict:
    """`loose` allows for rounding each intermediate value to its half type."""
    first = sharp.verdict()
    if sharp.wrong is None:
        return first
    verdict = replace(loose.verdict(), ulps=first.ulps)
    if loose.wrong is None:
        return replace(verdict, grade="imprecise", mismatch=first.mismatch)
    if non_finite(feeds) and reached(answer.output, answer.got, feeds)[loose.wrong].all():
        return replace(verdict, grade="non-finite")
    return verdict


def _one_sided(answer: Answer, bias: Bias, oracle: Oracle) -> str:
    """Honestly rounding a constant, or a row's scale, also moves many results the same way."""
    if not bias.problem or not (shared := shared_steps(oracle.outputs, oracle.feeds)):
        return bias.problem

    def against(other: Oracle) -> Bias:
        again = Bias(bias.name, bias.dtype)
        _compare(answer, other, again)
        return again

    if not (bias.is_directed or against(oracle.storing(shared)).problem):
        return ""
    ways = chain([shared], rounded_in_turn(oracle.outputs, oracle.feeds))
    return bias.problem if all(against(oracle.choosing(way)).missed for way in ways) else ""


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


def _allowing_subgradients(
    given: Sequence[Answer],
    comparisons: list[Comparison],
    oracle: Oracle,
    complete: bool,
    bounds: Sequence[ValueWithError] = (),
) -> tuple[list[Comparison], Verdict]:
    """The comparisons again, without the elements that belong to another valid subgradient.

    `bounds` replace those of the oracle.
    """
    gradients = {i: a for i, a in enumerate(given) if a.wrt is not None and is_float(a.got.dtype)}
    roots = [unrounded(answer.output) for answer in gradients.values()]
    if not (_any_wrong(comparisons) and has_kinks(roots)):
        return comparisons, Verdict()
    held = [
        bounds[i] if bounds else _held_to(oracle.whole(root), answer.output, answer.wrt)
        for root, (i, answer) in zip(roots, gradients.items())
    ]
    inputs = [answer.wrt for answer in gradients.values() if answer.wrt is not None]
    arrays = [answer.got for answer in gradients.values()]
    valids = Subgradients(oracle.feeds, inputs, roots, arrays, held).valid(jointly=complete)
    comparisons, verdict = [*comparisons], Verdict()
    for (i, answer), right, valid in zip(gradients.items(), held, valids):
        wrong = comparisons[i].wrong
        if wrong is not None and (valid & wrong).any():
            comparisons[i] = _compare_whole(answer, right, valid | ~wrong if bounds else valid)
            verdict = Verdict(is_evidence=True, note="gives another valid subgradient at ties")
    return comparisons, verdict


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
    # A reference gets float64 arrays, so it cannot know which type the body rounds a step to.
    nodes = topological_order(map(unrounded, members(invocation.outputs)))
    precision = Precision(may_skip_casts=any(map(is_narrowing, nodes)))
    verdict, oracle = Verdict(), oracle_for(invocation, precision)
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
    oracle = oracle_for(invocation, Precision(by_hand=True, may_skip_casts=True))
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
