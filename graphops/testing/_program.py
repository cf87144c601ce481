"""Checking the gradients of a whole Program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import BadValue
from .._program.backward import gradients
from .._program.program import Program
from .._program.variable import Variable
from .._runtime.executor import Executor
from .._runtime.feeds import as_array
from .._runtime.partition import RNG_KEY, Partition
from .._runtime.place import Place
from .._runtime.places import as_place
from .._runtime.pruned_program import PrunedProgram
from .._runtime.reference import ReferencePlace
from .._runtime.scope import Scope, global_scope
from .._runtime.stepwise import has_kernel, kernel_name
from ._calls.invocation import KEY, cotangent
from ._calls.judge import Answer, judge_kernel, precision_of
from ._calls.report import Check, Report, Result
from ._gradients.numeric import Objective
from ._gradients.rule import THOROUGH, RuleCheck
from ._oracle.compare import Verdict, unrounded
from ._oracle.oracle import Oracle

Variables = Variable | str | Sequence[Variable | str]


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

    The place's results are held to the oracle, and the backward pass to finite differences.
    Neither the Program nor the scope is changed.
    """
    place, program = as_place(place), program.clone()
    block, rng = program.global_block(), np.random.default_rng(seed)
    ys = [block._own(y, "a target") for y in _listed(targets)]
    chosen = program.all_parameters() if inputs is None else _listed(inputs)
    xs = [block._own(x, "an input") for x in chosen]
    if not xs:
        raise BadValue("check_grad needs inputs, or a Program with parameters")
    held = global_scope() if scope is None else scope
    stored, values = Scope(), dict(feed)
    stored.update(
        {x.name: held[x.name] for x in block.vars.values() if x.persistable and x.name in held}
    )
    values = {**stored, **values}
    weights = []
    for y in Executor(ReferencePlace()).run(program, feed, ys, scope=stored):
        weights.append(block.create_var(None, y.shape, y.dtype))
        values[weights[-1].name] = cotangent(y, rng)
    dxs = gradients(ys, xs, weights)
    for x, dx in zip(xs, dxs):
        if dx is None or x.name not in values:
            cause = "the targets have no gradient for" if dx is None else "nothing feeds or stores"
            raise BadValue(f"{cause} {x.name!r}")

    fetches = [x.name for x in (*ys, *dxs)]
    pruned = PrunedProgram(ReferencePlace(), block, {*feed, *(g.name for g in weights)}, fetches)
    partition = Partition(place, pruned.ops, fetches)
    arrays = [
        KEY if n is RNG_KEY else as_array(values[n], block.var(n).dtype) for n in partition.inputs
    ]
    uploaded = [place.upload(x.copy()) for x in arrays]
    graph, _ = partition.trace([(x.shape, x.dtype) for x in arrays], uploaded)
    feeds, tensors = dict(zip(graph.inputs, arrays)), dict(zip(partition.inputs, graph.inputs))
    outputs, derived = graph.outputs[: len(ys)], graph.outputs[len(ys) :]

    blank = Result("program", place.name, xs[0].dtype.name, "gradient", "feed", "skip")
    lacking = dict.fromkeys(kernel_name(c) for c in graph.calls if not has_kernel(place, c))
    if lacking:
        return Report((replace(blank, reason=f"there is no kernel for {', '.join(lacking)}"),))
    results = place.compile(graph)(uploaded)[len(ys) :]
    given = [
        Answer(f"{x.name}@GRAD", dx, place.download(got), tensors[x.name])
        for x, dx, got in zip(xs, derived, results)
    ]
    precisions = (precision_of(place, call) for call in graph.calls)
    loosest = min(precisions, key=lambda precision: precision.bits or 64)
    saved = [y for call in graph.calls for y in call.effects.saved]
    oracle = Oracle([*map(unrounded, derived)], feeds, loosest, saved)
    reads_values = any(call.effects.reads_values for call in graph.calls)
    objective = Objective(
        outputs, [values[g.name] for g in weights], feeds, reads_values=reads_values
    )
    pairs = {answer.name: (tensors[x.name], answer.output) for x, answer in zip(xs, given)}
    verdicts: dict[Check, Verdict] = {
        "gradient": judge_kernel(given, oracle, feeds, complete=False),
        "rule": RuleCheck(objective, pairs, feeds).judge(THOROUGH / 4 / len(xs), rng),
    }
    return Report(tuple(replace(blank, check=c).judged(v) for c, v in verdicts.items()))


def _listed(variables: Variables) -> list[Variable | str]:
    return [variables] if isinstance(variables, Variable | str) else list(variables)
