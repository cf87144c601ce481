"""Scatters. A place takes its values in order, so any split of the places gives the same bits."""

from functools import cache

from graphops.backend import Scatter, compute_type
from graphops.formula import DType

from ..c_expr import cast, memory_type, reducer
from ..rendering import reindented, render
from ..schedule.layout import Axis, ceil_div, stride_class, volume
from ..schedule.steps import AxisStep
from .launch import Launch, tiled

WIDEST_ROW = 4096
NARROWEST_ROW = 8
COLUMNS = 128
# Lines that share their indices go together, so that a repeated index does not wait for itself.
LINES = 4


def launch_scatter(step: AxisStep, threads: int) -> Launch:
    assert isinstance(step.primitive, Scatter)
    outer, lanes, tile = step.kept, Axis(1, (0, 0, 0)), 1
    if step.kept and (step.kept[-1].strides[2] == 1 or step.kept[-1].strides[1] == 0):
        *outer, lanes = step.kept
        tile = LINES if lanes.strides[2] != 1 else COLUMNS if lanes.strides[1] else WIDEST_ROW
    by_rows = lanes.strides[1:] == (0, 1)
    walk = tiled(outer, lanes.extent, tile, 3)
    # Each part reads all of the indices, which only whole rows of values repay.
    parts = ceil_div(threads, volume(walk)) if by_rows and lanes.extent >= NARROWEST_ROW else 1
    classes = tuple(map(stride_class, lanes.strides))
    return Launch(
        _source(step.primitive.combiner, step.dtypes, classes, tile, by_rows),
        step.operands,
        lanes.strides,
        step.axis.strides,
        [lanes.extent, step.axis.extent, step.length, parts],
        [[*walk, Axis(parts, (0,) * 4)]],
        tasks=volume(walk) * parts,
        work=step.volume * (2 if by_rows else 8),
    )


@cache
def _source(
    combiner: str,
    dtypes: tuple[DType, ...],
    lanes: tuple[int | None, ...],
    tile: int,
    by_rows: bool,
) -> str:
    dtype = compute_type(dtypes[0])
    text = render(
        "cpu/templates/scatter.c.j2",
        types=[*map(memory_type, dtypes)],
        widen=cast("{}", dtypes[0], dtype),
        lanes=lanes,
        tile=tile,
        by_rows=by_rows,
        reducer=reducer(combiner, compute_type(dtypes[-1])),
    )
    return reindented(text)
