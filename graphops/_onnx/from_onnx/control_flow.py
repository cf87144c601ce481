"""If, Loop and Scan. A graph arrives as a function from its inputs to a list of its outputs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._errors import BadValue
from ..._ir.dims import axis_of
from ..._program.control_flow import cond, while_loop
from ..._program.program import default_main_program
from ..._program.variable import Variable
from .sizes import FAR, Size, as_variable, known, number, size, unknown
from .table import converter, node

MAX_UNROLLED = 1024

Graph = Callable[..., list[Any]]


class _Unlike(Exception):
    """The results of the two branches do not fit one `cond`."""


@converter("If")
def _if(condition: Variable, then_branch: Graph, else_branch: Graph) -> tuple[Any, ...]:
    if known(condition) is None:
        try:
            return tuple(_either(condition, then_branch, else_branch))
        except _Unlike:
            pass
    what = "its branches give sequences or differ in rank, so the condition"
    return tuple((then_branch if number(condition, what) else else_branch)())


def _either(condition: Variable, then_branch: Graph, else_branch: Graph) -> Any:
    first: list[Any] = []

    def branch(graph: Graph) -> list[Variable]:
        results = graph()
        first.extend(() if first else results)
        for y, peer in zip(results, first):
            if not isinstance(y, Variable) or y.ndim != peer.ndim:
                raise _Unlike
        return [*map(_fitting, results, first), *results[len(first) :]]

    return cond(condition, lambda: branch(then_branch), lambda: branch(else_branch))


def _fitting(y: Variable, peer: Variable) -> Variable:
    """With -1 for each size in which the two differ."""
    axes = [i for i, (m, n) in enumerate(zip(y.shape, peer.shape)) if m != n and min(m, n) >= 0]
    count = len(axes)
    return ops.slice(y, axes=axes, starts=[0] * count, ends=[unknown(FAR)] * count) if axes else y


def iterate(
    more: Callable[..., Variable], step: Graph, state: Sequence[Variable], count: Size = None
) -> list[Variable]:
    """`step(i, *state)` gives the next state and then rows. The result has the rows stacked.

    `count` is the number of steps, if that can be told before the first.
    """
    outer = default_main_program().current_block()
    stacks: list[Variable] = []

    def body(i: Variable, *before: Variable) -> list[Variable]:
        results = step(i, *before)
        rows = results[len(state) :]
        # Only now are the rows' types known. Ops added to the outer block come before the loop.
        with outer._entered():
            stacks[:] = [_empty_stack(row, unknown(0) if count is None else count) for row in rows]
        for stack, row in zip(stacks, rows):
            ops.index_put(_with_room(stack, row, i if count is None else None), [i], row, out=stack)
        return [i + 1, *results[: len(state)]]

    steps, *last = while_loop(more, body, [0, *state])
    return [*last, *(stack[:steps] if count is None else stack for stack in stacks)]


def _empty_stack(row: Variable, count: Size) -> Variable:
    shape = [count, *(unknown(0) if n < 0 else n for n in row.shape)]
    stack = ops.fill_constant(shape=shape, dtype=row.dtype)
    node().folder.forget(stack)
    return stack


def _with_room(stack: Variable, row: Variable, i: Variable | None) -> Variable:
    """A stack that is too short for row `i` doubles, so a loop needs few plans."""
    if i is None and -1 not in row.shape:
        return stack
    extra = [0 if i is None else ops.where(i < size(stack, 0), 0, i + 1)]
    extra += [size(row, k) - size(stack, k + 1) if n < 0 else 0 for k, n in enumerate(row.shape)]
    return ops.pad(stack, paddings=[n for after in extra for n in (0, after)])


@converter("Loop")
def _loop(limit: Any = None, condition: Any = None, *state: Any, body: Graph) -> tuple[Any, ...]:
    # With only a limit, the body's condition is ignored.
    is_counted = condition is None and limit is not None
    condition = as_variable(np.array(True)) if condition is None else _single(condition)
    if not all(isinstance(x, Variable) for x in state):
        return _unrolled(limit, condition, state, body, is_counted)

    def more(i: Variable, goes_on: Variable, *state: Variable) -> Variable:
        return goes_on if limit is None else goes_on & (i < _single(limit))

    def step(i: Variable, goes_on: Variable, *state: Variable) -> list[Any]:
        still, *results = body(i, goes_on, *state)
        return [goes_on if is_counted else _single(still), *results]

    return tuple(iterate(more, step, [condition, *state])[1:])


def _single(x: Variable) -> Variable:
    return x.reshape([]) if x.ndim else x


def _unrolled(
    limit: Any, condition: Variable, state: Sequence[Any], body: Graph, is_counted: bool
) -> tuple[Any, ...]:
    what = "its state has a sequence, so the number of steps"
    count, rows = number(limit, what), []
    for i in itertools.count() if count is None else range(count):
        if not (is_counted or number(condition, what)):
            break
        if i == MAX_UNROLLED:
            raise BadValue(f"a loop over a sequence can take up to {MAX_UNROLLED} steps")
        condition, *results = body(as_variable(np.array(i, np.int64)), condition, *state)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return *state, *map(ops.stack, zip(*rows))


@converter("Scan")
def _scan(
    *inputs: Variable,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Variable, ...]:
    state, lines = inputs[:-num_scan_inputs], []
    for x, axis, backwards in _with_options(
        inputs[len(state) :], scan_input_axes, scan_input_directions
    ):
        x = x.transpose(sorted(range(x.ndim), key=lambda i: i != axis)) if axis else x
        lines.append(ops.flip(x, axis=[0]) if backwards else x)
    if len({x.shape[0] for x in lines} - {-1}) > 1:
        raise BadValue(f"its inputs differ in length: {[x.shape[0] for x in lines]}")
    results = scan(lambda i, *state: body(*state, *(x[i] for x in lines)), state, size(lines[0], 0))
    stacks = []
    for y, axis, backwards in _with_options(
        results[len(state) :], scan_output_axes, scan_output_directions
    ):
        y = ops.flip(y, axis=[0]) if backwards else y
        stacks.append(
            y.transpose([*range(1, axis + 1), 0, *range(axis + 1, y.ndim)]) if axis else y
        )
    return *results[: len(state)], *stacks


def scan(step: Graph, state: Sequence[Variable], count: Size) -> list[Variable]:
    return iterate(lambda i, *state: i < count, step, state, count)


def _with_options(
    tensors: Sequence[Variable], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Variable, int, int]]:
    zeros = [0] * len(tensors)
    rows = zip(tensors, axes or zeros, directions or zeros, strict=True)
    return [(x, axis_of(axis, x.ndim), backwards) for x, axis, backwards in rows]
