"""Reductions over short windows, as in pooling and depthwise convolution.

A tile is one vector of neighbouring windows in each of a few rows, and its totals stay in
registers through all the taps.
"""

from functools import cached_property

from graphops.backend import scalars
from graphops.formula import is_float

from ..c_expr import TYPES
from ..schedule.layout import Axis, ceil_div, stride_class, volume
from ..schedule.steps import Loop, cost
from .launch import Launch, tiled
from .loop_source import COLUMN_BLOCK, Form, Pass, Writer, loop_source, scaled
from .machine import Machine

# A tile has one of these heights. The taller are for a light body, and hide more of each tap.
HEIGHTS = (4, 7, 8)
LIGHT_BODY = 8
LANES = 8
TASK_WIDTH = 512


class _WindowWriter(Writer):
    """`r` counts the rows of a tile, and a `piece` is a tap."""

    template = "windows"
    kept_at = ""

    def __init__(self, form: Form) -> None:
        self.rows = form.rows
        self.lane = f"r * {form.tile} + j"
        super().__init__(form)

    @property
    def tile(self) -> int:
        return self.rows * self.form.tile

    @property
    def differing(self) -> list[bool]:
        return [strides != (0, 0) for strides in zip(self.form.lanes, self.form.steps)]

    @cached_property
    def takes(self) -> dict[int, int]:
        gathers = self._simple_gathers().items() if self.form.tile == LANES else ()
        return {number: index for number, index in gathers if self.form.per_element[index]}

    def preloads(self, each: Pass) -> list[str]:
        """For one vector of one tap."""
        lines = []
        for p in each.pointers:
            if self.form.lanes[p.number] == 2:
                lines.append(f"__typeof__(+*{p.name}) {p.name}_evens[{LANES}];")
                lines.append(f"take_evens({p.name}_evens, {self._vector(p.number)});")
        for number in filter(self.takes.__contains__, each.stage.per_element):
            operands = self.values[number].operand, self.takes[number]
            lines += self._take(number, [*map(self._vector, operands)], LANES, str(LANES))
        return lines

    def combined(self, number: int, term: str) -> str:
        """The statement that takes a tap into its total."""
        total, [source] = f"v{number}_total[{self.lane}]", self.values[number].args
        x, is_sum = self.values[source], self.values[number].detail == "sum"
        if is_sum and x.detail == scalars.mul and is_float(x.dtype) and self.is_element[source]:
            return f"{total} = fma_{TYPES[x.dtype]}({', '.join(map(self._name, x.args))}, {total});"
        return self.reducers[number].combine(total, term)

    def _vector(self, i: int) -> str:
        name = self.pointers[i].name
        start = name if self.form.per_element[i] else f"{name}_row"
        return " + ".join([start, *scaled("r", self.form.steps[i], f"{name}_step")])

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


def launch_windows(loop: Loop, machine: Machine) -> Launch:
    count, (*outer, lanes) = len(loop.operands), loop.kept
    tall = [i for i, axis in enumerate(outer) if axis.extent >= HEIGHTS[0]]
    rows = outer.pop(tall[-1]) if tall else Axis(1, (0,) * count)
    height = _height(loop, rows.extent, is_batch=tall == [0] and not outer)
    has_narrow_type = any(x and x.itemsize <= 4 for x in loop.dtypes)
    tile = LANES if lanes.extent >= LANES and has_narrow_type else LANES // 2
    classes = tuple(_lane_class(loop, i, tile) for i in range(count))
    tapped = {stride for stride, varies in zip(classes, loop.per_element) if varies}
    is_plain = tapped <= {0, 1} and all(x.kind != "gather" for x in loop.body.values)
    if is_plain and has_narrow_type and lanes.extent >= machine.vector_bytes // 4 > LANES:
        tile = machine.vector_bytes // 4
    steps = tuple(None if stride else 0 for stride in rows.strides)
    form = Form(
        _WindowWriter, loop.body, loop.dtypes, loop.per_element, classes, steps, tile, height
    )

    # An extra offset is the first row of the tile. The axes keep their order in memory.
    axes = [Axis(extent, (*strides, 0)) for extent, strides in outer]
    axes.insert(
        tall[-1] if tall else 0, Axis(ceil_div(rows.extent, height), (*[0] * count, height))
    )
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


def _height(loop: Loop, extent: int, *, is_batch: bool) -> int:
    """A tap costs about two rows more than its tile has."""
    is_fixed = is_batch or len(loop.body.values) > LIGHT_BODY
    heights = [n for n in HEIGHTS[: 1 if is_fixed else None] if n <= extent]
    return min(heights, key=lambda n: ceil_div(extent, n) * (n + 2), default=1)


def _lane_class(loop: Loop, i: int, tile: int) -> int | None:
    """Every second element of a window's input is worth compiling in: two loads and a shuffle."""
    stride, dtype = loop.kept[-1].strides[i], loop.dtypes[i]
    is_loaded = any(x.kind == "load" and x.operand == i for x in loop.body.values)
    has_evens = (
        is_loaded and loop.per_element[i] and tile == LANES and dtype and dtype.itemsize == 4
    )
    return 2 if stride == 2 and has_evens else stride_class(stride)
