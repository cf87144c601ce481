"""An operand that a reduction reads again and again, across its memory, is transposed first.

A depthwise filter is one, when the image has its channels innermost.
"""

from dataclasses import replace

from .layout import Axis, Buffer, Operand, contiguous, volume
from .plan import Plan
from .steps import Body, Loop, Step, Value, runs_along_rows

# How often each element must be read to repay its copy.
FEWEST_READS = 4


def transpose_rereads(plan: Plan) -> list[Step]:
    steps: list[Step] = []
    for step in plan.steps:
        if isinstance(step, Loop) and step.kept and step.reduced:
            for at in [x.operand for x in step.body.values if x.kind == "load"]:
                if _is_reread_across(step, at):
                    copy, step = _through_a_copy(step, at)
                    steps.append(copy)
        steps.append(step)
    return steps if len(steps) > len(plan.steps) else plan.steps


def _is_along_rows(loop: Loop) -> bool:
    return not loop.slides and runs_along_rows(loop)


def _is_reread_across(loop: Loop, at: int) -> bool:
    repeats, buffer = [x for x in loop.kept if not x.strides[at]], loop.operands[at].buffer
    if not (buffer and repeats and loop.per_element[at]):
        return False
    lanes = (loop.reduced if _is_along_rows(loop) else loop.kept)[-1]
    if lanes.strides[at] in (0, 1) or volume(repeats) < FEWEST_READS:
        return False
    # Windows that overlap would grow in a copy.
    return volume(x for x in (*loop.kept, *loop.reduced) if x.strides[at]) <= buffer.size


def _through_a_copy(loop: Loop, at: int) -> tuple[Loop, Loop]:
    order = 1 if _is_along_rows(loop) else -1
    outer, inner = (loop.kept, loop.reduced)[::order]
    axes, source = [*outer, *inner], loop.operands[at]
    assert source.buffer
    strides = contiguous(tuple(axis.extent if axis.strides[at] else 1 for axis in axes))
    moving = [Axis(n, (old[at], new)) for (n, old), new in zip(axes, strides) if new]
    target = Operand(Buffer(volume(moving), source.buffer.dtype), 0)
    body = Body((Value("load", source.buffer.dtype),), ((1, 0),))
    reason = "it transposes what the next kernel reads many times"
    copy = Loop([source, target], moving, [], (False, False), [], body, ops=loop.ops, reason=reason)

    axes = [Axis(n, (*old[:at], new, *old[at + 1 :])) for (n, old), new in zip(axes, strides)]
    kept, reduced = (axes[: len(outer)], axes[len(outer) :])[::order]
    operands = [*loop.operands[:at], target, *loop.operands[at + 1 :]]
    return copy, replace(loop, operands=operands, kept=kept, reduced=reduced)
