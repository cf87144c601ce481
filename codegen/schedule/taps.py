"""A depthwise filter is transposed to match an image whose channels are innermost."""

from dataclasses import replace

from .layout import Axis, Buffer, Operand, contiguous, volume
from .plan import Plan
from .steps import Body, Loop, Step, Value

# How often each element must be read to repay its copy.
FEWEST_READS = 8


def transpose_taps(plan: Plan) -> list[Step]:
    steps: list[Step] = []
    for step in plan.steps:
        if isinstance(step, Loop) and step.slides:
            for at in [x.operand for x in step.body.values if x.kind == "load"]:
                if _is_strided_filter(step, at):
                    copy, step = _through_a_copy(step, at)
                    steps.append(copy)
        steps.append(step)
    return steps if len(steps) > len(plan.steps) else plan.steps


def _is_strided_filter(loop: Loop, at: int) -> bool:
    axes, buffer = [*loop.kept, *loop.reduced], loop.operands[at].buffer
    if not (buffer and loop.per_element[at] and loop.kept[-1].strides[at] > 1):
        return False
    size = volume(axis for axis in axes if axis.strides[at])
    return size <= min(buffer.size, loop.volume // FEWEST_READS)


def _through_a_copy(loop: Loop, at: int) -> tuple[Loop, Loop]:
    axes, source = [*loop.reduced, *loop.kept], loop.operands[at]
    assert source.buffer
    strides = contiguous(tuple(axis.extent if axis.strides[at] else 1 for axis in axes))
    moving = [Axis(n, (old[at], new)) for (n, old), new in zip(axes, strides) if new]
    target = Operand(Buffer(volume(moving), source.buffer.dtype), 0)
    body = Body((Value("load", source.buffer.dtype),), ((1, 0),))
    copy = Loop([source, target], moving, [], (False, False), [], body, ops=loop.ops)
    copy.reason = "it rearranges a filter"

    axes = [Axis(n, (*old[:at], new, *old[at + 1 :])) for (n, old), new in zip(axes, strides)]
    operands, taps = [*loop.operands[:at], target, *loop.operands[at + 1 :]], len(loop.reduced)
    return copy, replace(loop, operands=operands, reduced=axes[:taps], kept=axes[taps:])
