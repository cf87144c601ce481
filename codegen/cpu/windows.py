"""Reductions over short windows, as in pooling and depthwise convolution.

A tile is one vector of neighbouring windows in each of a few rows, and its totals stay in
registers through all the taps.
"""

from ..schedule.layout import Axis, ceil_div, stride_class, volume
from ..schedule.steps import Loop, cost
from .launch import Launch, tiled
from .loop_source import COLUMN_BLOCK, Form, Pass, Pointer, Writer, loop_source, scaled

ROWS = 4
LANES = 8
TASK_WIDTH = 512


class _WindowWriter(Writer):
    """`r` counts the rows of a tile, and a `piece` is a tap."""

    template = "windows"
    kept_at = ""

    def __init__(self, form: Form) -> None:
        self.rows = ROWS if None in form.steps else 1
        self.lane = f"r * {form.tile} + j"
        super().__init__(form)

    @property
    def tile(self) -> int:
        return self.rows * self.form.tile

    @property
    def differing(self) -> list[bool]:
        return [strides != (0, 0) for strides in zip(self.form.lanes, self.form.steps)]

    def evens(self, each: Pass) -> list[Pointer]:
        return [p for p in each.pointers if self.form.lanes[p.number] == 2]

    def _start(self, i: int, name: str) -> list[str]:
        return super()._start(i, name) + scaled("r0", self.form.steps[i], f"{name}_step")

    def _index(self, i: int, name: str) -> list[str]:
        along = scaled("r", self.form.steps[i], f"{name}_step")
        return along + scaled("j", self.form.lanes[i], f"{name}_lane")

    def _element(self, i: int, *extra: str) -> str:
        if self.form.lanes[i] == 2:
            return f"{self.pointers[i].name}_evens[j]"
        return super()._element(i, *extra)


def fits_registers(loop: Loop) -> bool:
    return loop.slides and volume(loop.reduced) <= COLUMN_BLOCK and loop.kept[-1].extent >= 4


def launch_windows(loop: Loop) -> Launch:
    count, (*outer, lanes) = len(loop.operands), loop.kept
    tall = [i for i, axis in enumerate(outer) if axis.extent >= ROWS]
    rows = outer.pop(tall[-1]) if tall else Axis(1, (0,) * count)
    has_narrow_type = any(x and x.itemsize <= 4 for x in loop.dtypes)
    tile = LANES if lanes.extent >= LANES and has_narrow_type else LANES // 2
    classes = tuple(_lane_class(loop, i, tile) for i in range(count))
    steps = tuple(None if stride else 0 for stride in rows.strides)
    form = Form(_WindowWriter, loop.body, loop.dtypes, loop.per_element, classes, steps, tile)

    # An extra offset is the first row of the tile. The axes keep their order in memory.
    axes = [Axis(extent, (*strides, 0)) for extent, strides in outer]
    axes.insert(tall[-1] if tall else 0, Axis(ceil_div(rows.extent, ROWS), (*[0] * count, ROWS)))
    walk = tiled(axes, lanes.extent, TASK_WIDTH, count + 1)
    return Launch(
        loop_source(form).text,
        loop.operands,
        lanes.strides,
        rows.strides,
        [lanes.extent, TASK_WIDTH, rows.extent, volume(loop.reduced)],
        [walk, loop.reduced],
        tasks=volume(walk),
        work=loop.volume * cost(loop.body.values),
        scalars=loop.scalars,
    )


def _lane_class(loop: Loop, i: int, tile: int) -> int | None:
    """Every second element of a window's input is worth compiling in: two loads and a shuffle."""
    stride, dtype = loop.kept[-1].strides[i], loop.dtypes[i]
    is_loaded = any(x.kind == "load" and x.operand == i for x in loop.body.values)
    has_evens = (
        is_loaded and loop.per_element[i] and tile == LANES and dtype and dtype.itemsize == 4
    )
    return 2 if stride == 2 and has_evens else stride_class(stride)
