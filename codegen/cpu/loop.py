"""The CPU schedule for maps and reductions: which axis is vectorised, and in what blocks."""

from collections.abc import Sequence

from graphops._dtypes import uint8

from ..schedule.layout import Axis, Buffer, Operand, ceil_div, stride_class, volume
from ..schedule.steps import Loop, cost, runs_along_rows
from .launch import SLICE_WORK, Launch, tiled
from .loop_source import COLUMN_BLOCK, COLUMN_TILE, ROW_BLOCK, Form, loop_source

STRIDED_TILE = 64
LONGEST_PREFETCHED_ROW = 1 << 14
# Rows are split into chunks until there are this many tasks. It is fixed, so that the thread
# count cannot change the order of a sum.
ENOUGH_TASKS = 64


def launch_loop(loop: Loop) -> Launch:
    return _reduction(loop) if loop.reduces else _map(loop)


def _innermost(axes: Sequence[Axis], trivial: Sequence[bool]) -> tuple[list[Axis], Axis]:
    return (list(axes[:-1]), axes[-1]) if axes else ([], Axis(1, tuple(map(int, trivial))))


def _long_axis(axes: Sequence[Axis]) -> tuple[list[Axis], list[Axis], Axis]:
    """The axes before and after the longest outer one, and that one.

    When the innermost axis is too short to fill a vector, strided lanes along this one do better.
    """
    at = max(range(len(axes) - 1), key=lambda i: axes[i].extent)
    return list(axes[:at]), list(axes[at + 1 :]), axes[at]


def _map(loop: Loop) -> Launch:
    count = len(loop.operands)
    outer, lanes = _innermost(loop.kept, [True] * count)
    classes = tuple(map(stride_class, lanes.strides))
    if len(outer) > 1 and lanes.extent < 8:
        outer, inner, lanes = _long_axis(loop.kept)
        classes = (None,) * count
    else:
        # In a transpose, the next task reads on along the cache lines that this one loaded.
        inner = [axis for axis in outer if _crosses(axis, lanes)][-1:]
        outer = [axis for axis in outer if not any(axis is moved for moved in inner)]
    tile = STRIDED_TILE if inner else ROW_BLOCK
    walk = tiled(outer, lanes.extent, tile, count, inner)
    form = Form(loop.body, loop.dtypes, loop.per_element, classes, (0,) * count, ROW_BLOCK)
    return Launch(
        loop_source(form).text,
        loop.operands,
        lanes.strides,
        [0] * count,
        [lanes.extent, tile],
        [walk],
        tasks=volume(walk),
        work=volume(loop.kept) * cost(loop.body.values),
        scalars=loop.scalars,
    )


def _crosses(axis: Axis, lanes: Axis) -> bool:
    return any(abs(own) == 1 and abs(lane) > 8 for own, lane in zip(axis.strides, lanes.strides))


def _reduction(loop: Loop) -> Launch:
    count = len(loop.operands)
    segments, steps = _innermost(loop.reduced, loop.per_element)
    inner: list[Axis] = []
    if runs_along_rows(loop):
        outer, lanes = loop.kept, Axis(1, (0,) * count)
        tile, block = 0, ROW_BLOCK
        step_classes = tuple(map(stride_class, steps.strides))
    else:
        outer, lanes = _innermost(loop.kept, ())
        if outer and lanes.extent < 4:
            outer, inner, lanes = _long_axis(loop.kept)
        tile = 4 if 4 <= lanes.extent < 8 else 8 if 8 <= lanes.extent < 32 else COLUMN_TILE
        block, step_classes = COLUMN_BLOCK, (None,) * count
    classes = tuple(map(stride_class, lanes.strides))
    if inner:
        classes, tile = (None,) * count, COLUMN_TILE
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

    width = min(STRIDED_TILE if inner else max(tile, 1), lanes.extent)
    rows = tiled(_rereads_innermost(outer, loop), lanes.extent, width, count, inner)
    row_work = length * width * cost(loop.body.values)
    chunks = max(min(ENOUGH_TASKS // volume(rows), row_work // SLICE_WORK, volume(pieces)), 1)
    kept_bytes = ceil_div(length * width * source.kept_itemsize, 64) * 64
    scratch_bytes = kept_bytes * source.kept
    row_bytes = scratch_bytes + source.reductions * chunks * max(tile, 1) * 8
    ahead = length if length <= LONGEST_PREFETCHED_ROW else 0
    shared = Buffer(volume(rows) * row_bytes, uint8) if chunks > 1 else None
    return Launch(
        source.text,
        [*loop.operands, Operand(shared, 0)],
        [*lanes.strides, 0],
        [*steps.strides, row_bytes],
        [lanes.extent if tile else ahead, width, steps.extent, volume(pieces), chunks, kept_bytes],
        [[*rows, Axis(chunks, (0,) * (count + 1))], pieces],
        tasks=volume(rows) * chunks,
        work=volume(rows) * row_work,
        scalars=loop.scalars,
        phases=source.phases if chunks > 1 else 1,
        scratch_bytes=0 if chunks > 1 else scratch_bytes,
    )


def _rereads_innermost(outer: Sequence[Axis], loop: Loop) -> list[Axis]:
    """Rows that read the same elements run together, while those are in cache."""
    streams = [i for i, x in enumerate(loop.operands) if x.buffer and loop.per_element[i]]
    return sorted(outer, key=lambda axis: not any(axis.strides[i] for i in streams))
