"""The GPU schedule for maps and reductions."""

import math
from collections.abc import Sequence

from ..schedule.layout import Axis, ceil_div, volume
from ..schedule.stages import split_into_stages
from ..schedule.steps import Loop, runs_along_rows
from . import geometry
from .geometry import Geometry
from .launch import Launch, launch, temporary, walk
from .loop_source import Form, loop_source, operand_names
from .target import Target

VECTOR_BYTES = 16
LONGEST_VECTOR = 8
TRANSPOSE_TILE = 32


def launch_loop(target: Target, loop: Loop) -> list[Launch]:
    size = volume(loop.kept) * volume(loop.reduced)
    is_small = size < target.small
    if not loop.reduces:
        rows, elements = [], loop.kept if is_small else _tiled(loop.kept)
        vector = 1 if is_small else _vector(loop, elements)
        shape = geometry.for_map(target, size, vector)
        per_element = (True,) * len(loop.operands)
    else:
        rows, elements, per_element = loop.kept, loop.reduced, loop.per_element
        across = not runs_along_rows(loop)
        vector = 1 if is_small else _vector(loop, rows if across else elements)
        shape = geometry.for_reduction(
            target, volume(rows), volume(elements), vector, across, _reread_bytes(loop)
        )

    names = operand_names(loop.body, len(loop.operands))
    row_walk, row_sizes = walk("r", names, rows, plain=is_small)
    element_walk, sizes = walk("e", names, elements, plain=is_small)
    sizes |= row_sizes | _sizes(shape, volume(rows), volume(elements))
    # Small problems share one kernel. Large ones have a few, by the size of their team.
    compiled = shape._replace(team=0 if is_small else shape.team, chunks=0)
    form = Form(loop.body, loop.dtypes, per_element, row_walk, element_walk, compiled)

    operands = dict(zip(names, loop.operands))
    written = [names[operand] for operand, _ in loop.body.stores]
    phases: list[tuple[int | None, int]] = [(None, shape.chunks)]
    if loop.reduces and shape.chunks > 1:
        # Each pass is a launch, which leaves the totals of its chunks for the later ones.
        stages, _ = split_into_stages(loop.body, per_element)
        phases = [
            (i, shape.chunks if x.reductions or x.stores else 1) for i, x in enumerate(stages)
        ]
        for number in (number for stage in stages for number in stage.reductions):
            dtype = loop.body.values[number].dtype
            operands[f"v{number}_chunks"] = temporary(shape.chunks * volume(rows), dtype)
            written.append(f"v{number}_chunks")
    types = {x.detail: x.dtype for x in loop.body.values if x.kind == "scalar"}
    return [
        launch(
            target,
            loop_source(form, phase),
            operands,
            sizes,
            written=written,
            blocks=sizes["bands_extent"] * chunks,
            threads=shape.threads,
            scalars=[(value, types[i]) for i, value in enumerate(loop.scalars)],
            may_alias=True,
        )
        for phase, chunks in phases
    ]


def _sizes(shape: Geometry, rows: int, length: int) -> dict[str, int]:
    """A band is the rows of one block."""
    band = shape.threads // shape.team * (shape.vector if shape.across else 1)
    round = shape.team * shape.unroll * (1 if shape.across else shape.vector)
    return {
        "team_extent": shape.team,
        "bands_extent": ceil_div(rows, band),
        "chunks": shape.chunks,
        "chunk_length": ceil_div(length, shape.chunks * round) * round,
    }


def _reread_bytes(loop: Loop) -> int:
    stages, _ = split_into_stages(loop.body, loop.per_element)
    if sum(bool(stage.reductions or stage.stores) for stage in stages) < 2:
        return 0
    loaded = [x.operand for x in loop.body.values if x.kind == "load"]
    streams = [i for i in loaded if loop.per_element[i] and _differs_by_row(loop, i)]
    return max(sum(x.itemsize for i in streams if (x := loop.dtypes[i])), 1)


def _differs_by_row(loop: Loop, operand: int) -> bool:
    return not loop.kept or any(axis.strides[operand] for axis in loop.kept)


def _vector(loop: Loop, axes: Sequence[Axis]) -> int:
    """The longest pack along the last of `axes` that is aligned wherever it starts."""
    if not axes:
        return 1
    last, every = axes[-1], [*loop.kept, *loop.reduced] if loop.reduces else axes
    gathered = {x.detail for x in loop.body.values if x.kind == "gather"}
    divisor, streams = last.extent, []
    for i, (buffer, offset) in enumerate(loop.operands):
        if buffer and last.strides[i] == 1 and i not in gathered:
            others = [axis.strides[i] for axis in every if axis is not last]
            divisor = math.gcd(divisor, offset, *others)
            streams.append((volume(x for x in every if x.strides[i]), buffer.dtype.itemsize))
    if not streams:
        return 1
    return math.gcd(divisor, min(VECTOR_BYTES // max(streams)[1], LONGEST_VECTOR))


def _tiled(axes: list[Axis]) -> list[Axis]:
    """In a transpose, a block takes a square, and so uses all of each cache line that it loads."""
    for axis in reversed(axes[:-1]):
        if any(
            abs(own) == 1 and abs(lane) > 8 for own, lane in zip(axis.strides, axes[-1].strides)
        ):
            tiles, insides = zip(_split(axis), _split(axes[-1]))
            tiled = [*(x for x in axes[:-1] if x is not axis), *tiles, *insides]
            return [x for x in tiled if x.extent > 1] if insides[1].extent >= 8 else axes
    return axes


def _split(axis: Axis) -> tuple[Axis, Axis]:
    tile = math.gcd(axis.extent, TRANSPOSE_TILE)
    return Axis(axis.extent // tile, tuple(s * tile for s in axis.strides)), Axis(
        tile, axis.strides
    )
