"""The CPU schedule for maps and reductions: which axis is vectorised, and in what blocks."""

from collections.abc import Sequence

from graphops._dtypes import uint8
from graphops._ir.scalars import Map

from ..schedule.layout import Axis, Buffer, Operand, volume
from ..schedule.steps import Loop
from .launch import SLICE_WORK, Launch, ceil_div, stride_class, tiled
from .loop_source import COLUMN_BLOCK, COLUMN_TILE, ROW_BLOCK, Form, loop_source

MAP_TILE = 4096
TRANSPOSE_TILE = 64
# Rows are split into chunks until there are this many tasks. It is fixed, so that the thread
# count cannot change the order of a sum.
ENOUGH_TASKS = 64


def launch_loop(loop: Loop) -> Launch:
    return _reduction(loop) if loop.reduces else _map(loop)


def _cost(loop: Loop) -> int:
    """Rough work per element."""
    return sum(12 if isinstance(v.detail, Map) and v.detail.costly else 1 for v in loop.body.values)


def _innermost(axes: Sequence[Axis], trivial: Sequence[bool]) -> tuple[list[Axis], Axis]:
    return (list(axes[:-1]), axes[-1]) if axes else ([], Axis(1, tuple(map(int, trivial))))


def _map(loop: Loop) -> Launch:
    count = len(loop.operands)
    outer, lanes = _innermost(loop.kept, [True] * count)
    classes = tuple(map(stride_class, lanes.strides))
    # In a transpose, the next task reads on along the cache lines that this one loaded.
    crossing = [
        axis
        for axis in outer
        if any(abs(own) == 1 and abs(lane) > 8 for own, lane in zip(axis.strides, lanes.strides))
    ]
    tile = TRANSPOSE_TILE if crossing else MAP_TILE
    walk = tiled(outer, lanes.extent, tile, count)
    if crossing:
        walk.append(walk.pop(outer.index(crossing[-1])))
    form = Form(loop.body, loop.dtypes, loop.per_element, classes, (0,) * count, MAP_TILE)
    return Launch(
        loop_source(form).text,
        loop.operands,
        lanes.strides,
        [0] * count,
        [lanes.extent, tile],
        [walk],
        tasks=volume(walk),
        work=volume(loop.kept) * _cost(loop),
        scalars=loop.scalars,
    )


def _reduction(loop: Loop) -> Launch:
    count = len(loop.operands)
    segments, steps = _innermost(loop.reduced, loop.per_element)
    if _runs_along_rows(loop):
        outer, lanes = loop.kept, Axis(1, (0,) * count)
        tile, block = 0, ROW_BLOCK
        step_classes = tuple(map(stride_class, steps.strides))
    else:
        outer, lanes = _innermost(loop.kept, ())
        tile = 4 if 4 <= lanes.extent < 8 else 8 if 8 <= lanes.extent < 32 else COLUMN_TILE
        block, step_classes = COLUMN_BLOCK, (None,) * count
    classes = tuple(map(stride_class, lanes.strides))
    source = loop_source(
        Form(loop.body, loop.dtypes, loop.per_element, classes, step_classes, tile)
    )

    # Two extra offsets: the piece's position in its segment, and in the whole row.
    pieces = [
        Axis(ceil_div(steps.extent, block), (*(s * block for s in steps.strides), block, block))
    ]
    length = steps.extent
    for extent, strides in reversed(segments):
        pieces.insert(0, Axis(extent, (*strides, 0, length)))
        length *= extent

    width = min(max(tile, 1), lanes.extent)
    rows = tiled(_rereads_innermost(outer, loop), lanes.extent, width, count)
    row_work = length * width * _cost(loop)
    chunks = max(min(ENOUGH_TASKS // volume(rows), row_work // SLICE_WORK, volume(pieces)), 1)
    kept_bytes = ceil_div(length * width * source.kept_itemsize, 64) * 64
    scratch_bytes = kept_bytes * source.kept
    row_bytes = scratch_bytes + source.reductions * chunks * max(tile, 1) * 8
    shared = Buffer(volume(rows) * row_bytes, uint8) if chunks > 1 else None
    return Launch(
        source.text,
        [*loop.operands, Operand(shared, 0)],
        [*lanes.strides, 0],
        [*steps.strides, row_bytes],
        [lanes.extent, width, steps.extent, volume(pieces), chunks, kept_bytes],
        [[*rows, Axis(chunks, (0,) * (count + 1))], pieces],
        tasks=volume(rows) * chunks,
        work=volume(rows) * row_work,
        scalars=loop.scalars,
        phases=source.phases if chunks > 1 else 1,
        scratch_bytes=0 if chunks > 1 else scratch_bytes,
    )


def _runs_along_rows(loop: Loop) -> bool:
    """Whether the vector goes along a row, as opposed to across neighbouring rows."""
    if not loop.kept or not loop.reduced:
        return not loop.kept
    along, across = loop.reduced[-1], loop.kept[-1]
    if len(loop.reduced) > 1 and along.extent < min(across.extent, 8):
        return False
    axes = [*loop.kept, *loop.reduced]
    largest = max(
        range(len(loop.operands)),
        key=lambda i: (
            loop.operands[i].buffer is not None and loop.per_element[i],
            volume(axis for axis in axes if axis.strides[i]),
        ),
    )
    step, lane = abs(along.strides[largest]), abs(across.strides[largest])
    return lane == 0 or 0 < step < lane


def _rereads_innermost(outer: Sequence[Axis], loop: Loop) -> list[Axis]:
    """Rows that read the same elements run together, while those are in cache."""
    streams = [i for i, x in enumerate(loop.operands) if x.buffer and loop.per_element[i]]
    return sorted(outer, key=lambda axis: not any(axis.strides[i] for i in streams))
