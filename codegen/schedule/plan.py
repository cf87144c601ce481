"""The steps and buffers that compute a Graph."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

from graphops.backend import (
    Argsort,
    Const,
    Contract,
    Elimination,
    Graph,
    Input,
    Iota,
    Overwrite,
    Scan,
    computed,
    members,
    padded,
    topological_order,
)
from graphops.formula import Tensor

from .constants import Folded, foldable
from .fusion import Group, fuse
from .layout import Axis, Buffer, Operand, frame
from .loops import as_loop
from .lower import (
    ALONG_AN_AXIS,
    BufferValue,
    Lowering,
    Strided,
    address,
    base_of,
    copy_of,
    is_whole,
)
from .steps import AxisStep, Loop, MatMul, MatrixStep, Step

# What may run between the updates of a step, in elements, beside a few passes over the parameters.
TAIL_WORK = 1 << 24


@dataclass
class Plan:
    """`results` has a buffer of its own for each of the Graph's results; the last are `flags`.

    The checks are complete after `checked_after` steps. `reusable` maps the position of an output
    to that of an input which it may overwrite, and `in_place` has those that do. No step before
    `updates_from` does so; those that follow are not interrupted, and so do little else.
    The outputs in `overwritten` are always in place, and change only what nothing can see yet.
    `folded` has the constants that the steps read and do not compute.
    """

    steps: list[Step]
    inputs: list[Buffer]
    results: list[Buffer]
    flags: list[Buffer]
    reusable: dict[int, int]
    overwritten: dict[int, int]
    folded: dict[Buffer, Folded]

    @cached_property
    def checked_after(self) -> int:
        flags = set(self.flags)
        writers = (i + 1 for i, step in enumerate(self.steps) if not flags.isdisjoint(step.written))
        return max(writers, default=0) if flags else 0

    @cached_property
    def in_place(self) -> dict[int, int]:
        return _in_place_updates(self) if self.reusable else {}

    @property
    def updates_from(self) -> int:
        new = {self.results[output] for output in self.in_place}
        writers = (i for i, step in enumerate(self.steps) if not new.isdisjoint(step.written))
        return next(writers, len(self.steps)) if new else len(self.steps)

    @property
    def external(self) -> set[Buffer]:
        return {*self.inputs, *self.results}


# Gives steps with the same results. Those that it changes are new objects.
Pass: TypeAlias = Callable[[Plan], list[Step]]


def make_plan(graph: Graph, *, fold_constants: bool = False) -> Plan:
    folded = foldable(graph) if fold_constants else {}
    stand_ins = {x: Tensor(Input(), (), x.shape, x.storage, x.storage) for x in folded}
    order, results, op_of = _lowered(graph, stand_ins)
    weights = (graph.inputs[i] for i in graph.constants if fold_constants)
    buffers = {x: Buffer(x.size, x.storage, True) for x in (*weights, *stand_ins.values())}

    def buffer_of(node: Tensor) -> Buffer | None:
        return None if isinstance(node.primitive, Iota) else memory_of(node)

    def memory_of(node: Tensor) -> Buffer:
        if isinstance(node.primitive, BufferValue):
            return node.primitive.buffer
        if node not in buffers:
            buffers[node] = Buffer(node.size, node.storage)
        return buffers[node]

    steps: list[Step] = []
    ranks_read = _ranks_read(order, results)
    for kernel in fuse(order, [x for x in results if x.size]):
        if isinstance(kernel, Group):
            step: Step = as_loop(kernel, buffer_of)
            step.reason, nodes = kernel.reason, kernel.computes
        else:
            addresses = map(address, (*kernel.args, kernel))
            step = _own_kernel(kernel, [Operand(memory_of(x), at) for x, at, _ in addresses])
            step.reason, nodes = "it is not a map or a reduction", {kernel}
            if isinstance(step, AxisStep) and kernel in ranks_read:
                step.length = ranks_read[kernel]
        step.ops = [graph.calls[i].op_type for i in _sorted_calls(nodes, op_of)]
        steps.append(step)

    inputs, outputs = [*map(memory_of, graph.inputs)], [*map(memory_of, results)]
    reusable = {
        new: old
        for new, old in graph.reusable.items()
        if graph.outputs[new].shape == graph.inputs[old].shape
        if outputs[new].dtype == inputs[old].dtype
    }
    recipes = {buffers[stand_ins[x]]: recipe for x, recipe in folded.items()}
    overwritten = {
        i: inputs.index(buffers[x.args[0]])
        for i, x in enumerate(graph.outputs)
        if isinstance(x.primitive, Overwrite)
    }
    flags = outputs[len(graph.outputs) :]
    return Plan(steps, inputs, outputs, flags, reusable, overwritten, recipes)


def refined(plan: Plan, passes: Iterable[Pass]) -> Plan:
    for each in passes:
        if (steps := each(plan)) is not plan.steps:
            plan = replace(plan, steps=steps)
    return plan


def _sorted_calls(nodes: Iterable[Tensor], op_of: dict[Tensor, int]) -> list[int]:
    return sorted({op_of[node] for node in nodes if node in op_of})


def _lowered(
    graph: Graph, stand_ins: dict[Tensor, Tensor]
) -> tuple[list[Tensor], list[Tensor], dict[Tensor, int]]:
    """The nodes in the order of their ops, the results among them, and each node's op."""
    lowering, wanted = Lowering(), graph.results
    lowering.lowered |= stand_ins
    live = set(topological_order(wanted, stand_ins))
    op_of = dict.fromkeys(stand_ins.values(), 0)
    groups = [
        [*(x for c in call.effects.checks for x in (c.failed, c.value)), *members(call.outputs)]
        for call in graph.calls
    ]
    for index, roots in enumerate([*groups, wanted]):
        nodes = topological_order(roots, lowering.lowered)
        fresh = [lowering.add(x) for x in nodes if x in live and x not in lowering.lowered]
        for node in topological_order(fresh, op_of):
            op_of.setdefault(node, index)

    results: dict[Tensor, None] = {}
    for x in wanted:
        node = lowering.lowered[x]
        base = base_of(node)
        has_memory = not isinstance(base.primitive, Input | Const | Iota)
        if has_memory and is_whole(node) and base not in results:
            results[base] = None
        else:
            copy = copy_of(node)
            results[copy], op_of[copy] = None, op_of[node]
    needed = set(topological_order(x for x in results if x.size))
    order = sorted((node for node in op_of if node in needed), key=op_of.__getitem__)
    return order, list(results), {x: i for x, i in op_of.items() if i < len(groups)}


def _ranks_read(order: list[Tensor], results: list[Tensor]) -> dict[Tensor, int]:
    """For each sort, how many places at the front of a line are ever read: k, for a top-k."""
    counts: dict[Tensor, int] = {}
    args = (x for node in order if not isinstance(node.primitive, Strided) for x in node.args)
    for view in (*args, *results):
        sort = view.args[0] if isinstance(view.primitive, Strided) else view
        if isinstance(sort.primitive, Argsort):
            _, offset, strides = address(view)
            length, *inner = sort.shape[sort.primitive.axis :]
            # Modulo this period, an address tells its place in the line.
            period, step = length * math.prod(inner), math.prod(inner)
            moves = ((n - 1) * (stride % period) for n, stride in zip(view.shape, strides))
            last = (offset % period + sum(moves)) // step
            counts[sort] = max(counts.get(sort, 0), min(last + 1, length))
    return counts


def _own_kernel(node: Tensor, operands: list[Operand]) -> Step:
    primitive = node.primitive
    strides = [address(x)[2] for x in (*node.args, node)]
    if isinstance(primitive, Contract):
        a, b = (x.shape for x in node.args)
        shape = tuple(map(max, a, b))
        return MatMul(operands, *(frame(shape, strides, axes) for axes in primitive.roles(a, b)))
    if isinstance(primitive, Elimination):
        sizes = node.args[-1].shape
        rows, columns = (Axis(sizes[i], tuple(own[i] for own in strides)) for i in (-2, -1))
        batch = frame(node.shape, strides, range(node.ndim - 2))
        return MatrixStep(operands, primitive, batch, rows, columns)
    assert isinstance(primitive, ALONG_AN_AXIS)
    shape, axis = padded(node.args[0].shape, node.ndim), primitive.axis
    kept = frame(shape, strides, [each for each in range(node.ndim) if each != axis])
    extent, steps = shape[axis], tuple(own[axis] for own in strides)
    if isinstance(primitive, Scan) and primitive.reverse:
        operands = [Operand(x, at + (extent - 1) * s) for (x, at), s in zip(operands, steps)]
        steps = tuple(-s for s in steps)
    return AxisStep(operands, primitive, kept, Axis(extent, steps), node.shape[axis])


def _in_place_updates(plan: Plan) -> dict[int, int]:
    first_write: dict[Buffer, int] = {}
    last_use: dict[Buffer | None, int] = {}
    for index, step in enumerate(plan.steps):
        for buffer in step.written:
            first_write.setdefault(buffer, index)
        last_use |= {x.buffer: index for x in step.operands}

    updated = sum(plan.results[output].size for output in plan.reusable)
    tail = computed(_start_of_tail, [step.volume for step in plan.steps], TAIL_WORK + 4 * updated)
    found = {}
    for output, input in plan.reusable.items():
        new, old = plan.results[output], plan.inputs[input]
        index = first_write.get(new, -1)
        is_late = index >= max(plan.checked_after, last_use.get(old, 0)) and index >= tail
        if is_late and _in_step(plan.steps[index], old, new):
            found[output] = input
    return found


def _start_of_tail(volumes: list[int], elements: int) -> int:
    """The first of the last few steps, which together visit at most so many elements."""
    return len(volumes) - sum(total <= elements for total in accumulate(reversed(volumes)))


def _in_step(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether the step reads `old` only at the element of `new` that it is about to write."""
    both = [i for i, x in enumerate(step.operands) if x.buffer in (old, new)]
    if not any(x.buffer is old for x in step.operands):
        return True
    if not isinstance(step, Loop) or step.reduces:
        return False
    gathered = {value.detail for value in step.body.values if value.kind == "gather"}
    ways = {(step.operands[i].offset, *(axis.strides[i] for axis in step.kept)) for i in both}
    return len(ways) == 1 and gathered.isdisjoint(both)
