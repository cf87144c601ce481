"""The CPU schedule for maps and reductions: which axis is vectorised, and in what blocks.

The kernel's form must not depend on the batch size, or a new batch would need a new compilation.
So it is chosen from inner extents only; the tile width and the order of the walk are arguments.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphops.backend import uint8
from graphops.formula import float16

from ..schedule.layout import Axis, Buffer, Operand, ceil_div, stride_class, volume
from ..schedule.steps import Loop, cost, runs_along_rows
from .launch import SLICE_WORK, Launch, tiled
from .loop_source import COLUMN_TILE, ROW_BLOCK, STREAMED_TILE, Form, MapWriter, Writer, loop_source
from .machine import Machine
from .rows import RowWriter
from .windows import fits_registers, launch_windows

# Strided lanes each load a cache line of their own, which must stay in L1 until it is used up.
STRIDED_TILE = 64
# Below this length, a row costs more to sum across a vector than to visit with a stride.
SHORTEST_VECTORISED_ROW = 32
TURNED_TILE = 128
ROW_TILE = 16
STREAMED_BYTES = 1 << 25
# Converting a long block at once would leave memory idle while it is worked on.
FLOAT16_TILE = 256
# Rows are split into chunks until there are this many tasks. It is fixed, so that the thread
# count cannot change the order of a sum.
ENOUGH_TASKS = 64


class _Lanes(NamedTuple):
    """The axis that the vector runs along, between the walk's `outer` and `inner` axes.

    `tile` and `classes` are compiled in; `width` is the tile that is used.
    """

    outer: Sequence[Axis]
    axis: Axis
    inner: Sequence[Axis]
    classes: tuple[int | None, ...]
    tile: int
    width: int
    writer: type[Writer] = Writer

    def walk(self) -> list[Axis]:
        return tiled(self.outer, self.axis.extent, self.width, len(self.classes), self.inner)


def launch_loop(loop: Loop, machine: Machine) -> Launch:
    if not loop.reduces:
        return _map(loop)
    return launch_windows(loop, machine) if fits_registers(loop) else _reduction(loop)


def _last_axis(axes: Sequence[Axis], tile: int, width: int) -> _Lanes:
    classes = tuple(map(stride_class, axes[-1].strides))
    return _Lanes(axes[:-1], axes[-1], (), classes, tile, min(width, axes[-1].extent))


def _longest_axis(axes: Sequence[Axis], tile: int) -> _Lanes:
    """When the last axis cannot fill a vector, strided lanes along another do better."""
    # Of those that are long enough, the innermost keeps its lanes in the fewest cache lines.
    at = max(range(len(axes) - 1), key=lambda i: (min(axes[i].extent, STRIDED_TILE // 2), i))
    classes, width = (None,) * len(axes[at].strides), min(STRIDED_TILE, axes[at].extent)
    return _Lanes(axes[:at], axes[at], axes[at + 1 :], classes, tile, width)


def _map(loop: Loop) -> Launch:
    count = len(loop.operands)
    axes = loop.kept or [Axis(1, (1,) * count)]
    lanes = _last_axis(axes, ROW_BLOCK, FLOAT16_TILE if float16 in {*loop.dtypes} else ROW_BLOCK)
    crossing = [i for i, axis in enumerate(lanes.outer) if axis.crosses(lanes.axis)]
    if len(axes) > 2 and lanes.axis.extent < 8:
        lanes = _longest_axis(axes, ROW_BLOCK)
    elif crossing:
        # In a transpose, the next task reads on along the cache lines that this one loaded.
        # At a stride of a large power of two those lines compete for few cache sets.
        outer = list(lanes.outer)
        lanes = lanes._replace(inner=[outer.pop(crossing[-1])], outer=outer)
        if any(turned := _turned(loop, lanes.axis, lanes.inner[0])):
            return _map_along(loop, lanes._replace(tile=TURNED_TILE, width=TURNED_TILE), turned)
        collides = any(stride and stride % 512 == 0 for stride in lanes.axis.strides)
        lanes = lanes._replace(width=STRIDED_TILE // 2 if collides else STRIDED_TILE)
    elif _outgrows_caches(loop, lanes.axis):
        return _map_along(loop, lanes._replace(width=STREAMED_TILE), streams=True)
    return _map_along(loop, lanes)


def _outgrows_caches(loop: Loop, lanes: Axis) -> bool:
    """Whether its one result is long rows of whole cache lines, too many to be met there again."""
    if len(loop.written) != 1:
        return False
    row_bytes = lanes.extent * loop.written[0].dtype.itemsize
    is_whole = lanes.extent >= STREAMED_TILE and (row_bytes % 64 == 0 or len(loop.kept) == 1)
    return is_whole and row_bytes * volume(loop.kept[:-1]) >= STREAMED_BYTES


def _turned(loop: Loop, lanes: Axis, rows: Axis) -> tuple[int, ...]:
    """1 for each operand that is worth transposing in registers."""
    loads = [x.operand for x in loop.body.values if x.kind == "load"]
    plain = [*loads, *(operand for operand, _ in loop.body.stores)]
    words = {i for i in plain if (dtype := loop.dtypes[i]) and dtype.itemsize == 4}
    return tuple(
        int(i in words and step == 1 and abs(lane) > 8 and rows.extent >= 4)
        for i, (lane, step) in enumerate(zip(lanes.strides, rows.strides))
    )


def launch_epilogue(loop: Loop, outer: int, width: int, *, turns: bool) -> Launch:
    """A map whose tasks go by its first `outer` axes, then tiles of its last, then the rest.

    If it `turns`, its tiles must be no wider than TURNED_TILE.
    """
    lanes = _last_axis(loop.kept, ROW_BLOCK, width)
    lanes = lanes._replace(outer=loop.kept[:outer], inner=loop.kept[outer:-1])
    if turns and lanes.inner:
        turned = _turned(loop, lanes.axis, lanes.inner[-1])
        return _map_along(loop, lanes._replace(tile=TURNED_TILE), turned)
    return _map_along(loop, lanes)


def _map_along(
    loop: Loop, lanes: _Lanes, turned: tuple[int, ...] = (), *, streams: bool = False
) -> Launch:
    count = len(loop.operands)
    classes = lanes.classes, turned or (0,) * count
    form = Form(MapWriter, loop.body, loop.dtypes, loop.per_element, *classes, lanes.tile)
    walk = lanes.walk()
    return Launch(
        loop_source(form).text,
        loop.operands,
        lanes.axis.strides,
        [0] * count,
        [lanes.axis.extent, lanes.width, int(streams)],
        [walk],
        tasks=volume(walk),
        work=volume(loop.kept) * cost(loop.body.values),
        scalars=loop.scalars,
    )


def _reduction(loop: Loop) -> Launch:
    count = len(loop.operands)
    *segments, steps = loop.reduced or [Axis(1, tuple(map(int, loop.per_element)))]
    lanes = _reduction_lanes(loop, steps)
    block = lanes.writer.block
    step_classes = (
        tuple(map(stride_class, steps.strides)) if lanes.writer.is_along else (None,) * count
    )
    classes = lanes.classes, step_classes
    source = loop_source(
        Form(lanes.writer, loop.body, loop.dtypes, loop.per_element, *classes, lanes.tile)
    )

    # Two extra offsets: the piece's position in its segment, and in the whole row.
    block_strides = (*(stride * block for stride in steps.strides), block, block)
    pieces, length = [Axis(ceil_div(steps.extent, block), block_strides)], steps.extent
    for extent, strides in reversed(segments):
        pieces.insert(0, Axis(extent, (*strides, 0, length)))
        length *= extent

    rows = lanes._replace(outer=_rereads_last(lanes.outer, loop)).walk()
    row_work = length * lanes.width * cost(loop.body.values)
    # Every chunk adds up all the chunks' totals, so their number must stay below its own length.
    limits = ENOUGH_TASKS // volume(rows), row_work // SLICE_WORK, math.isqrt(length) // 5
    chunks = max(min(*limits, volume(pieces)), 1)
    kept_bytes = ceil_div(length * lanes.width * source.kept_itemsize, 64) * 64
    scratch_bytes = kept_bytes * source.kept
    row_bytes = scratch_bytes + source.reductions * chunks * lanes.tile * 8
    shared = Buffer(volume(rows) * row_bytes, uint8) if chunks > 1 else None
    return Launch(
        source.text,
        [*loop.operands, Operand(shared, 0)],
        [*lanes.axis.strides, length],
        [*steps.strides, row_bytes],
        [lanes.axis.extent, lanes.width, steps.extent, volume(pieces), chunks, kept_bytes],
        [[*rows, Axis(chunks, (0,) * (count + 1))], pieces],
        tasks=volume(rows) * chunks,
        work=volume(rows) * row_work,
        scalars=loop.scalars,
        phases=source.phases if chunks > 1 else 1,
        scratch_bytes=0 if chunks > 1 else scratch_bytes,
    )


def _along_rows(loop: Loop) -> _Lanes:
    """A tile has as many rows as fill a block, so that short ones stay in L1 between passes."""
    count = len(loop.operands)
    *outer, axis = _rereads_last(loop.kept, loop) or [Axis(1, (0,) * count)]
    length = volume(loop.reduced[-1:])
    width = min(max(ROW_BLOCK // length, 1), ROW_TILE, axis.extent)
    return _Lanes(outer, axis, (), (None,) * count, ROW_TILE, width, RowWriter)


def _reduction_lanes(loop: Loop, steps: Axis) -> _Lanes:
    along_rows = _along_rows(loop)
    axes = loop.kept or ([loop.batch_of_one] if loop.batch_of_one else [])
    if not axes:
        return along_rows
    extent, is_long = axes[-1].extent, steps.extent >= SHORTEST_VECTORISED_ROW
    if runs_along_rows(loop):
        if is_long:
            return along_rows
        if len(axes) == 1 or extent >= 8:
            return _last_axis(axes, COLUMN_TILE, 2 * STRIDED_TILE)
        return _longest_axis(axes, COLUMN_TILE)
    if extent < 4 and len(axes) > 1:
        return along_rows if is_long else _longest_axis(axes, COLUMN_TILE)
    tile = 4 if 4 <= extent < 8 else 8 if 8 <= extent < 32 else COLUMN_TILE
    return _last_axis(axes, tile, tile)


def _rereads_last(outer: Sequence[Axis], loop: Loop) -> list[Axis]:
    """Rows that read the same elements run together, while those are in cache."""
    streams = [i for i, x in enumerate(loop.operands) if x.buffer and loop.per_element[i]]
    return sorted(outer, key=lambda axis: not any(axis.strides[i] for i in streams))
