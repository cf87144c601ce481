"""Scans, sorts and suppression: serial along their axis, parallel across the others."""

from functools import cache

from graphops.backend import Argsort, Suppress, compute_type
from graphops.formula import DType, is_float

from ..c_expr import cast, memory_type, reducer
from ..rendering import reindented, render
from ..schedule.layout import Axis, stride_class, volume
from ..schedule.steps import SUPPRESS_OPERANDS, AxisStep
from .launch import Launch, tiled

TILE = 128
_SORT_ENTRY_BYTES = 16
_KEPT_BOX_BYTES = 40


def launch_axis_step(step: AxisStep) -> Launch:
    primitive, count = step.primitive, len(step.operands)
    if isinstance(primitive, Suppress):
        return _suppress(step)
    is_sort = isinstance(primitive, Argsort)
    outer, lanes, tile = step.kept, Axis(1, (0,) * count), 1
    if step.kept and step.kept[-1].strides[-1] == 1 and not is_sort:
        outer, lanes, tile = step.kept[:-1], step.kept[-1], TILE
    walk = tiled(outer, lanes.extent, tile, count)
    kind = "sort" if is_sort else "scan"
    combiner = "max" if isinstance(primitive, Argsort) else primitive.combiner
    descending = isinstance(primitive, Argsort) and primitive.descending
    work = 8 * step.length.bit_length() if is_sort else 8
    return Launch(
        _source(kind, combiner, step.dtypes, tuple(map(stride_class, lanes.strides)), tile),
        step.operands,
        lanes.strides,
        step.axis.strides,
        [lanes.extent, tile, step.axis.extent, step.length, int(descending)],
        [walk],
        tasks=volume(walk),
        work=volume(step.kept) * max(step.axis.extent, step.length) * work,
        scratch_bytes=2 * step.axis.extent * _SORT_ENTRY_BYTES * is_sort,
    )


def _suppress(step: AxisStep) -> Launch:
    count, length = len(step.operands), step.axis.extent
    walk = tiled(step.kept, 1, 1, count)
    return Launch(
        _suppress_source(step.dtypes),
        step.operands,
        (0,) * count,
        step.axis.strides,
        [length],
        [walk],
        tasks=volume(walk),
        work=step.volume * length * 8,
        scratch_bytes=length * _KEPT_BOX_BYTES,
    )


@cache
def _suppress_source(dtypes: tuple[DType, ...]) -> str:
    types, names = [*map(memory_type, dtypes)], [*SUPPRESS_OPERANDS]
    return reindented(render("cpu/templates/suppress.c.j2", names=names, types=types, T=types[0]))


@cache
def _source(
    kind: str, combiner: str, dtypes: tuple[DType, ...], lanes: tuple[int | None, ...], tile: int
) -> str:
    names = {"sort": ["x"], "scan": ["factor", "x"][3 - len(dtypes) :]}
    dtype = compute_type(dtypes[0 if kind == "sort" else -1])
    how = reducer("sum" if combiner == "linear" else combiner, dtype)
    text = render(
        "cpu/templates/scan_sort.c.j2",
        kind=kind,
        names=[*names[kind], "out"],
        types=[*map(memory_type, dtypes)],
        widen=[cast("{}", x, compute_type(x)) for x in dtypes],
        lanes=[{0: "0", 1: "j", None: "j * {}"}[stride] for stride in lanes],
        tile=tile,
        reducer=how,
        key=how.part,
        # Adding zero makes the two zeros equal.
        to_key=how.enter.format("{} + 0") if is_float(dtype) else "{}",
    )
    return reindented(text)
