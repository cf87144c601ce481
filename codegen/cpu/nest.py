"""One kernel that runs the launches of a Nest, with their temporaries in its thread's scratch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate

from ..rendering import render
from ..schedule.layout import Axis, Operand, volume
from ..schedule.memory import plan_arena
from ..schedule.steps import Nest
from .launch import Launch, Slot


def launch_nest(nest: Nest, groups: Sequence[Sequence[Launch]]) -> Launch:
    launches, count = [x for group in groups for x in group], len(nest.operands)
    locations = {x: (i, 0) for i, x in enumerate(nest.stand_ins)}
    offsets, arena_bytes = plan_arena(locations, (x.operands for x in launches))
    locations |= {x: (count, start) for x, start in offsets.items()}

    def in_slot(operand: Operand) -> Operand:
        buffer, offset = operand
        return Operand(buffer and Slot(0, buffer.dtype, location=locations[buffer]), offset)

    itemsizes = [x.dtype.itemsize for x in nest.stand_ins]
    in_bytes = [
        Axis(n, tuple(s * size for s, size in zip(own, itemsizes))) for n, own in nest.outer
    ]
    return Launch(
        _source(),
        nest.operands,
        [0] * count,
        [0] * count,
        [count, len(groups), arena_bytes],
        [in_bytes],
        tasks=volume(nest.outer) * len(groups),
        work=volume(nest.outer) * sum(x.work for x in launches),
        scalars=list(accumulate(map(len, groups), initial=0)),
        scratch_bytes=arena_bytes + max(x.scratch_bytes for x in launches),
        callees=[replace(x, operands=[*map(in_slot, x.operands)]) for x in launches],
    )


@cache
def _source() -> str:
    return render("cpu/templates/nest.c.j2")
