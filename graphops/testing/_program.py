"""Checking the gradients of a whole Program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arguments import entry_point
from .._dtypes import Array
from .._errors import BadValue, PlaceError
from .._ir.tensor import Tensor
from .._program.backward import gradients
from .._program.program import Program
from .._program.variable import Variable
from .._runtime.executor import Executor
from .._runtime.feeds import as_array
from .._runtime.partition import RNG_KEY, Partition
from .._runtime.place import Call, Graph, Place
from .._runtime.places import as_place
from .._runtime.reference import ReferencePlace
from .._runtime.routine import Routine, prune
from .._runtime.scope import Scope, global_scope
from .._runtime.stepwise import kernel_name
from ._backward_pass import JudgingGradients
from ._calls.invocation import KEY, cotangent
from ._calls.judge import Answer, judge_kernel, precision_of
from ._calls.report import Report, Result
from ._gradients.numeric import Objective
from ._gradients.slopes import SlopeCheck, work
from ._oracle.compare import Verdict, unrounded
from ._oracle.oracle import Oracle
from ._oracle.precision import Precision
from ._unrolling import UnrollingPlace

# In the units of `work`: what the whole pass's finite differences may take, and the largest
# Program whose fused kernels are judged too.
SLOPES_BUDGET, FUSED_LIMIT = 3e9, 3e7

Variables = Variable | str | Sequence[Variable | str]
# The Graph of some fetches, the values of its inputs, and those inputs by name.
Tracing = tuple[Graph, dict[Tensor, Array], dict[str, Tensor]]


@entry_point
def check_grad(
    program: Program,
    feed: Mapping[str, Any],
    targets: Variables,
    inputs: Variables | None = None,
    place: Place | str | None = None,
    *,
    scope: Scope | None = None,
    seed: int = 0,
) -> Report:
    """Check the gradients of `targets` for fed variables or parameters, by default the parameters.

    Each op, forward and backward, is held to its bound at the values that it receives, and the
    first that is wrong is named. The gradient rules and the whole backward pass are held to finite
    differences, along the branches and the steps of loops that this feed takes. Neither the Program
    nor the scope is changed.
    """
    place, program = as_place(place), program.clone()
    block, rng = program.global_block(), np.random.default_rng(seed % 2**64)
    ys = [block._own(y, "a target") for y in _listed(targets)]
    chosen = program.all_parameters() if inputs is None else _listed(inputs)
    xs = [block._own(x, "an input") for x in chosen]
    if not xs:
        raise BadValue("check_grad needs inputs, or a Program with parameters")
    held = global_scope() if scope is None else scope
    stored = {x.name: held[x.name] for x in block.vars.values() if x.persistable and x.name in held}
    # An optimiser's ops would only change the values at which the gradients are taken.
    block.ops[:] = prune(block.ops, [y.name for y in ys], set())[0]
    feed, values, weights = dict(feed), {**stored, **feed}, []
    for y in Executor(ReferencePlace()).run(program, feed, ys, scope=_scope_of(stored)):
        weights.append(block.create_var(None, y.shape, y.dtype))
        values[weights[-1].name] = feed[weights[-1].name] = cotangent(y, rng)
    dxs = gradients(ys, xs, weights)
    for x, dx in zip(xs, dxs):
        if dx is None or x.name not in values:
            cause = "the targets have no gradient for" if dx is None else "nothing feeds or stores"
            raise BadValue(f"{cause} {x.name!r}")

    fetches = [x.name for x in (*ys, *dxs)]
    ops = prune(block.ops, fetches, set())[0]
    is_straight = not any(op._blocks for op in ops)
    values |= {x.name: x._supply() for x in block.vars.values() if x._supply}
    graph, feeds, tensors = (_traced if is_straight else _unrolled)(program, fetches, values)
    outputs, derived = graph.outputs[: len(ys)], graph.outputs[len(ys) :]
    pairs = {f"{x.name}@GRAD": (tensors[x.name], dx) for x, dx in zip(xs, derived)}

    blank = Result("program", place.name, xs[0].dtype.name, "gradient", "feed", "skip")
    if lacking := dict.fromkeys(kernel_name(c) for c in graph.calls if not _can_run(place, c)):
        return Report((replace(blank, reason=f"there is no kernel for {', '.join(lacking)}"),))
    judging = JudgingGradients(place, rng)
    Executor(judging).run(program, feed, fetches, scope=_scope_of(stored))
    kernels = judging.verdict()
    if kernels.grade == "accurate" and not judging.skipped:
        apart = Verdict(note="with branches or loops, kernels are judged only op by op")
        kernels |= _judge_fused(place, graph, feeds, pairs) if is_straight else apart

    reads_values = any(call.effects.reads_values for call in graph.calls)
    cotangents = [values[g.name] for g in weights]
    objective = Objective(outputs, cotangents, feeds, reads_values=reads_values)
    whole = SlopeCheck(objective, pairs, feeds, rng).judge(SLOPES_BUDGET)
    rules = judging.judge_rules(every=bool(whole.problem)) | whole
    return Report((blank.judged(kernels), replace(blank, check="rule").judged(rules)))


def _traced(program: Program, fetches: list[str], values: Mapping[str, Any]) -> Tracing:
    block = program.global_block()
    partition = Partition(ReferencePlace(), prune(block.ops, fetches, set())[0], fetches)
    arrays = [
        KEY if n is RNG_KEY else as_array(values[n], block.var(n).dtype) for n in partition.inputs
    ]
    graph, _ = partition.trace([(x.shape, x.dtype) for x in arrays], arrays)
    return graph, dict(zip(graph.inputs, arrays)), dict(zip(partition.inputs, graph.inputs))


def _unrolled(program: Program, fetches: list[str], values: Mapping[str, Any]) -> Tracing:
    place, block = UnrollingPlace(), program.global_block()
    routine = Routine(place, block, fetches)
    given = {
        n: place.upload(KEY if n is RNG_KEY else as_array(values[n], block.var(n).dtype))
        for n in routine.inputs
    }
    outputs = [y.tensor for y in routine.run({**given}, None)]
    tensors = {name: x.tensor for name, x in given.items()}
    return Graph([*place.feeds], outputs, place.calls), place.feeds, tensors


def _can_run(place: Place, call: Call) -> bool:
    """With a kernel of its own, or by falling back."""
    try:
        place.require_kernel(call)
    except PlaceError:
        return False
    return True


def _judge_fused(
    place: Place,
    graph: Graph,
    feeds: Mapping[Tensor, Array],
    gradients: Mapping[str, tuple[Tensor, Tensor]],
) -> Verdict:
    """A compiler's kernels for the whole Program are not those that it makes for each op."""
    if work(graph.outputs) > FUSED_LIMIT:
        return Verdict(note="the Program is too large to be judged as a whole too")
    results = place.compile(graph)([place.upload(x.copy()) for x in feeds.values()])
    got = dict(zip(graph.outputs, map(place.download, results)))
    given = [Answer(name, dx, got[dx], x) for name, (x, dx) in gradients.items()]
    loosest = Precision.loosest([precision_of(place, call) for call in graph.calls])
    saved = [y for call in graph.calls for y in call.effects.saved]
    oracle = Oracle([unrounded(answer.output) for answer in given], feeds, loosest, saved)
    verdict = judge_kernel(given, oracle, feeds, complete=False)
    if not verdict.problem:
        return Verdict()
    return replace(verdict, problem=f"each op is right alone, but together: {verdict.problem}")


def _scope_of(values: Mapping[str, Any]) -> Scope:
    scope = Scope()
    scope.update(values)
    return scope


def _listed(variables: Variables) -> list[Variable | str]:
    return [variables] if isinstance(variables, Variable | str) else list(variables)
