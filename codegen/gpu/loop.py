"""The GPU schedule for maps and reductions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..schedule.layout import Axis, Operand, ceil_div, volume
from ..schedule.stages import split_into_stages
from ..schedule.steps import Loop, runs_along_rows
from . import geometry
from .geometry import Geometry
from .launch import Launch, launch, temporary, walk
from .loop_source import Form, loop_source
from .target import Target

VECTOR_BYTES = 16
LONGEST_VECTOR = 8
TRANSPOSE_TILE = 32


def launch_loop(target: Target, loop: Loop) -> list[Launch]:
    if not loop.reduces:
        return [_map(target, loop)]
    stages, _ = split_into_stages(loop.body, loop.per_element)
    passes = sum(bool(stage.reductions or stage.stores) for stage in stages)
    shape = reduction_geometry(target, loop, rereads=passes > 1)
    if shape.chunks == 1:
        return [launch_pass(target, loop, shape)]
    # Each pass is a launch, which leaves the totals of its chunks for the later ones.
    totals = chunk_totals(loop, shape.chunks)
    launches = [launch_pass(target, loop, shape, phase, totals) for phase in range(passes)]
    if passes < len(stages):
        launches.append(launch_totals(target, loop, shape.chunks, passes, totals))
    return launches


def reduction_geometry(target: Target, loop: Loop, *, rereads: bool) -> Geometry:
    across = not runs_along_rows(loop)
    vector = _vector(loop, loop.kept if across else loop.reduced)
    loaded = {x.operand: x.dtype for x in loop.body.values if x.kind == "load"}
    streams = [
        dtype.itemsize
        for i, dtype in loaded.items()
        if loop.per_element[i] and (not loop.kept or any(x.strides[i] for x in loop.kept))
    ]
    sizes = volume(loop.kept), volume(loop.reduced)
    return geometry.for_reduction(target, *sizes, vector, across, max(sum(streams), 1) * rereads)


def chunk_totals(loop: Loop, chunks: int) -> dict[int, Operand]:
    """For each reduction, by the number of its value, an array of [chunks, rows]."""
    return {
        number: temporary(chunks * volume(loop.kept), value.dtype)
        for number, value in enumerate(loop.body.values)
        if value.kind == "reduce"
    }


def launch_totals(
    target: Target, loop: Loop, chunks: int, phase: int, totals: Mapping[int, Operand]
) -> Launch:
    shape = geometry.for_totals(volume(loop.kept), chunks)
    bands = ceil_div(volume(loop.kept), shape.band)
    return launch_pass(target, loop, shape, phase, totals, blocks=bands)


def launch_pass(
    target: Target,
    loop: Loop,
    shape: Geometry,
    phase: int | None = None,
    totals: Mapping[int, Operand] = {},
    *,
    blocks: int | None = None,
    columns: tuple[tuple[int, str], ...] = (),
) -> Launch:
    """One pass over rows in chunks or, with no `phase`, all passes over whole rows."""
    rows, length = volume(loop.kept), volume(loop.reduced)
    # Small problems share one kernel. Large ones have a few, by their strides and team.
    plain = rows * length < target.small
    names = [*map(loop.body.operand_name, range(len(loop.operands)))]
    row_walk, row_sizes = walk("r", names, loop.kept, plain=plain)
    element_walk, sizes = walk("e", names, loop.reduced, plain=plain)
    compiled = shape._replace(team=0 if plain and loop.reduces else shape.team, chunks=0)
    form = Form(
        *(loop.body, loop.dtypes, loop.per_element, row_walk, element_walk, compiled, columns),
        ragged=plain or length % shape.round > 0,
        spare=plain or rows % shape.band > 0,
    )

    bands = ceil_div(rows, shape.band)
    blocks = blocks or bands * shape.chunks
    sizes |= row_sizes | {"team_extent": shape.team, "bands_extent": bands, "blocks": blocks}
    sizes["chunks"] = shape.chunks
    sizes["chunk_length"] = ceil_div(length, shape.chunks * shape.round) * shape.round
    chunks = {f"v{number}_chunks": operand for number, operand in totals.items()}
    types = {x.detail: x.dtype for x in loop.body.values if x.kind == "scalar"}
    return launch(
        target,
        loop_source(form, phase),
        dict(zip(names, loop.operands)) | chunks,
        sizes,
        written=[*(names[operand] for operand, _ in loop.body.stores), *chunks],
        blocks=blocks,
        threads=shape.threads,
        scalars=[(value, types[i]) for i, value in enumerate(loop.scalars)],
        may_alias=not loop.reduces,
    )


def _map(target: Target, loop: Loop) -> Launch:
    size = volume(loop.kept)
    axes = loop.kept if size < target.small else _tiled(loop.kept)
    row = replace(loop, kept=[], reduced=axes, per_element=(True,) * len(loop.operands))
    vector = 1 if size < target.small else _vector(row, axes)
    return launch_pass(target, row, geometry.for_map(target, size, vector))


def _vector(loop: Loop, axes: Sequence[Axis]) -> int:
    """The longest pack along the last of `axes` that is aligned wherever it starts."""
    if not axes:
        return 1
    last, every = axes[-1], [*loop.kept, *loop.reduced]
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
        if axis.crosses(axes[-1]):
            tiles, insides = zip(_split(axis), _split(axes[-1]))
            tiled = [*(x for x in axes[:-1] if x is not axis), *tiles, *insides]
            return [x for x in tiled if x.extent > 1] if insides[1].extent >= 8 else axes
    return axes


def _split(axis: Axis) -> tuple[Axis, Axis]:
    tile = math.gcd(axis.extent, TRANSPOSE_TILE)
    tiles = Axis(axis.extent // tile, tuple(s * tile for s in axis.strides))
    return tiles, Axis(tile, axis.strides)
