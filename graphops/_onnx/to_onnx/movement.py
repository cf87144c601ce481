"""Ops that create, reshape, slice and index. They all take sizes that only a run gives."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import DType, Scalar, bool_, convert, int64
from ..._ir.dims import axes_of, axis_of
from .builder import Builder, Size, Value, only_if
from .common import Rows, axis_in, channels_first, in_layout, same

_COMBINERS = {"add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _is_number(size: Size, number: int) -> bool:
    return not isinstance(size, Value) and size == number


def _scalar(g: Builder, x: Any) -> Any:
    return g.reshape(x, []) if isinstance(x, Value) else np.array(x)


def _reshape(g: Builder, x: Value, *, shape: Sequence[Size]) -> Value:
    # With no elements, ONNX cannot work out a -1 beside a size that is kept.
    only_if(0 not in x.shape)
    return g.Reshape(x, shape)


def _squeeze(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    chosen = {axis_in(x, axis) for axis in axes} or range(x.ndim)
    return g.squeeze(x, [axis for axis in chosen if x.shape[axis] == 1])


def _unsqueeze(g: Builder, x: Value, *, axes: Sequence[int]) -> Value:
    for added, axis in enumerate(axes, x.ndim + 1):
        x = g.Unsqueeze(x, [axis_of(axis, added)])
    return x


def _flatten(g: Builder, x: Value, *, start_axis: int, stop_axis: int) -> Value:
    sizes, start, end = g.sizes(x), axis_in(x, start_axis), axis_in(x, stop_axis) + 1
    return g.reshape(x, [*sizes[:start], math.prod(sizes[start:end]), *sizes[end:]])


def _expand(g: Builder, x: Value, *, shape: Sequence[Size]) -> Value:
    """Our -1 keeps a size, as ONNX's 1 does."""
    return g.Expand(x, [g.Abs(n) if isinstance(n, Value) else abs(n) for n in shape])


def _tile(g: Builder, x: Value, *, repeat_times: Sequence[Size]) -> Value:
    only_if(x.ndim or repeat_times)
    repeats = [*[1] * (x.ndim - len(repeat_times)), *repeat_times]
    return g.Tile(g.unsqueeze(x, range(len(repeats) - x.ndim)), repeats)


def _flip(g: Builder, x: Value, *, axis: Sequence[int]) -> Value:
    only_if(axes := axes_of(axis, x.ndim))
    return g.Slice(x, [-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes))


def _end_going_back(g: Builder, start: Size, end: Size, length: Size) -> Size:
    """From before the first element, ONNX would take that one.

    ONNX Runtime also reads the largest integer as the far end, whichever way it goes.
    """
    if isinstance(start, int) and isinstance(end, int) and isinstance(length, int):
        return 0 if start < -length else min(end, length)
    return g.Where(g.Add([start], [length]) < 0, [0], g.Min([end], [length]))


def _slice(
    g: Builder,
    x: Value,
    *,
    axes: Sequence[int],
    starts: Sequence[Size],
    ends: Sequence[Size],
    decrease_axis: Sequence[int],
    strides: Sequence[int] | None = None,
) -> Value:
    only_if(axes)
    ends = [*ends]
    for i, stride in enumerate(strides or ()):
        if stride < 0:
            ends[i] = _end_going_back(g, starts[i], ends[i], g.sizes(x)[axes[i]])
    return g.squeeze(g.Slice(x, starts, ends, axes, strides), axes_of(decrease_axis, x.ndim))


def _split(g: Builder, x: Value, *, sections: Sequence[Any], num: int, axis: int) -> list[Value]:
    if not sections:
        return g.node("Split", x, count=num, axis=axis, num_outputs=num)
    rest = g.sizes(x)[axis] - sum(n for n in sections if not _is_number(n, -1))
    sizes = [rest if _is_number(n, -1) else n for n in sections]
    return g.node("Split", x, sizes, count=len(sizes), axis=axis)


def _unstack(g: Builder, x: Value, *, axis: int, num: int = 0) -> list[Value]:
    only_if(count := num or x.shape[axis])
    return [g.Squeeze(y, [axis]) for y in _split(g, x, sections=(), num=count, axis=axis)]


def _pad(g: Builder, x: Value, *, paddings: Sequence[Size], pad_value: Scalar) -> Value:
    only_if(x.ndim)
    return g.Pad(x, [*paddings[::2], *paddings[1::2]], pad_value)


def _pad3d(
    g: Builder, x: Value, *, paddings: Sequence[Size], mode: str, value: Scalar, data_format: str
) -> Value:
    x, pads = channels_first(g, x, data_format), [0, 0, *paddings[4::-2], 0, 0, *paddings[::-2]]
    y = g.Pad(x, pads, value, mode=_PAD_MODES[mode], since=19 if mode == "circular" else 0)
    return in_layout(g, y, 5, data_format)


def _gather(g: Builder, x: Value, index: Value, *, axis: int) -> Value:
    return g.Gather(x, g.squeeze(index, range(1, index.ndim)), axis=axis)


def _embedding(g: Builder, ids: Value, w: Value, *, padding_idx: int) -> Value:
    rows = g.Gather(w, ids := g.cast(ids, int64))
    if padding_idx == -1:
        return rows
    return g.Where(g.Unsqueeze(g.Equal(ids, padding_idx), [-1]), 0, rows)


def _take_along_axis(g: Builder, x: Value, index: Value, *, Axis: int) -> Value:
    def broadcast(own: Value, other: Value) -> Value:
        pairs = enumerate(zip(own.shape, g.sizes(other)))
        sizes = [size if i != axis and n in (1, -1) else 1 for i, (n, size) in pairs]
        return own if all(_is_number(n, 1) for n in sizes) else g.Expand(own, sizes)

    axis = axis_in(x, Axis)
    return g.GatherElements(broadcast(x, index), broadcast(index, x), axis=axis)


def _coordinates(g: Builder, index: Value) -> Value:
    only_if(index.shape[-1] > 0)
    return g.cast(index, int64)


def _overwritten(g: Builder, x: Value, places: Value, depth: int, rows: Value) -> Value:
    """ONNX leaves open which of two updates to one place wins, so both become the last."""
    numbers = g.Range(0, g.Gather(g.Shape(places), 0), 1)
    last = g.ScatterND(g.full(g.sizes(x)[:depth], 0, int64), places, numbers, reduction="max")
    return g.ScatterND(x, places, g.Gather(rows, g.GatherND(last, places)))


def _scatter(g: Builder, x: Value, ids: Value, updates: Value, *, overwrite: bool) -> Value:
    only_if(ids.ndim)
    places = g.reshape(g.cast(ids, int64), [g.sizes(ids)[0], 1])
    if overwrite:
        return _overwritten(g, x, places, 1, updates)
    cleared = g.ScatterND(x, places, g.full(g.sizes(updates), 0, x.dtype))
    return g.ScatterND(cleared, places, updates, reduction="add")


def _by_axis(g: Builder, index: Value) -> list[Value]:
    if index.dtype != bool_:
        return [index]
    only_if(index.ndim)
    coordinates = g.NonZero(index)
    return [g.Gather(coordinates, np.array(axis)) for axis in range(index.ndim)]


def _put_along_axis(
    g: Builder, x: Value, index: Value, value: Value, *, Axis: int, Reduce: str, Include_self: bool
) -> Value:
    only_if(Reduce == "assign" or (Include_self and Reduce in _COMBINERS))
    axis, value = axis_in(x, Axis), g.Expand(value, g.sizes(index))
    if Reduce != "assign":
        return g.ScatterElements(x, index, value, axis=axis, reduction=_COMBINERS[Reduce])
    numbers = g.CumSum(g.full(g.sizes(index), 1, int64), np.array(axis), exclusive=1)
    last = g.ScatterElements(
        g.full(g.sizes(x), 0, int64), index, numbers, axis=axis, reduction="max"
    )
    winners = g.GatherElements(value, g.GatherElements(last, index, axis=axis), axis=axis)
    return g.ScatterElements(x, index, winners, axis=axis)


def _unique(g: Builder, x: Value, *, axis: Sequence[int], is_sorted: bool, **_: Any) -> Any:
    only_if(x.ndim)
    along = axis_in(x, axis[0]) if axis else None
    return tuple(g.node("Unique", x, count=4, axis=along, sorted=is_sorted))


def _index_put(
    g: Builder, x: Value, indices: list[Value], value: Value, *, accumulate: bool
) -> Any:
    indices = [by_axis for index in indices for by_axis in _by_axis(g, index)]
    widest, depth, rest = indices[0], len(indices), g.sizes(x)[len(indices) :]
    for index in indices[1:]:
        widest = g.Expand(widest, g.Shape(index))
    shape, count = g.Shape(widest), g.reshape(g.Size(widest), [1])
    columns = (g.reshape(g.Expand(g.cast(index, int64), shape), [count, 1]) for index in indices)
    places = g.Concat(*columns, axis=1)
    rows = g.reshape(g.Expand(value, [shape, *rest]), [count, *rest])
    if accumulate:
        return g.ScatterND(x, places, rows, reduction="add")
    return _overwritten(g, x, places, depth, rows)


def _masked_select(g: Builder, x: Value, mask: Value) -> Value:
    x, mask = g.Expand(x, g.sizes(mask)), g.Expand(mask, g.sizes(x))
    return g.Compress(g.Reshape(x, [-1]), g.Reshape(mask, [-1]))


def _nonzero(g: Builder, condition: Value) -> Value:
    only_if(condition.ndim)
    return g.Transpose(g.NonZero(condition))


def _one_hot(g: Builder, x: Value, *, depth: Size, dtype: DType, allow_out_of_range: bool) -> Value:
    only_if(x.ndim)
    x, depth = g.cast(x, int64), _scalar(g, depth)
    # ONNX counts a negative class from the end.
    classes = g.Where(x < 0, depth, x) if allow_out_of_range else x
    return g.OneHot(classes, depth, np.array([0, 1], dtype))


def _eye(g: Builder, *, num_rows: Size, num_columns: Size, dtype: DType) -> Value:
    columns = num_rows if _is_number(num_columns, -1) else num_columns
    return g.EyeLike(g.full([num_rows, columns], 0, dtype))


def _fill_batch(
    g: Builder,
    x: Value,
    *,
    shape: Sequence[Size],
    input_dim_idx: int,
    output_dim_idx: int,
    **fill: Any,
) -> Value:
    sizes = [*shape]
    sizes[output_dim_idx] = g.sizes(x)[input_dim_idx]
    return g.full(sizes, fill["value"], fill["dtype"])


def _listed(g: Builder, *, shape: Sequence[Size], values: Sequence[Scalar], dtype: DType) -> Value:
    array = np.array([convert(np.array(x), dtype) for x in values], dtype)
    return g.reshape(g.constant(array), shape)


ROWS: Rows = {
    "assign_value": _listed,
    "eye": _eye,
    "fill_any_like": lambda g, x, value, dtype: g.full(
        g.sizes(x), value, x.dtype if dtype is None else dtype
    ),
    "fill_constant": lambda g, shape, value, dtype: g.full(shape, value, dtype),
    "fill_constant_batch_size_like": _fill_batch,
    "range": lambda g, *xs: g.Range(*(_scalar(g, x) for x in xs)),
    "shape": same("Shape"),
    "size": same("Size"),
    "concat": lambda g, xs, axis: g.Concat(*xs, axis=axis),
    "expand_as_v2": lambda g, x, y, target_shape: g.Expand(
        x, target_shape if y is None else g.sizes(y)
    ),
    "expand_v2": _expand,
    "flatten_contiguous_range": _flatten,
    "flatten2": same("Flatten"),
    "flip": _flip,
    "reshape2": _reshape,
    "squeeze2": _squeeze,
    "stack": lambda g, xs, axis: g.Concat(*(g.Unsqueeze(x, [axis]) for x in xs), axis=axis),
    "tile": _tile,
    "transpose2": lambda g, x, axis: g.transpose(x, [axis_in(x, each) for each in axis]),
    "unsqueeze2": _unsqueeze,
    "pad": _pad,
    "pad3d": _pad3d,
    "slice": _slice,
    "split": _split,
    "strided_slice": _slice,
    "tril_triu": lambda g, x, diagonal, lower: g.Trilu(x, _scalar(g, diagonal), upper=not lower),
    "unbind": _unstack,
    "unstack": _unstack,
    "gather": _gather,
    "gather_nd": lambda g, x, index: g.GatherND(x, _coordinates(g, index)),
    "index_put": _index_put,
    "index_sample": lambda g, x, index: g.GatherElements(x, index, axis=1),
    "index_select": lambda g, x, index, dim: g.Gather(x, g.Reshape(index, [-1]), axis=dim),
    "lookup_table_v2": _embedding,
    "masked_select": _masked_select,
    "one_hot_v2": _one_hot,
    "put_along_axis": _put_along_axis,
    "scatter": _scatter,
    "scatter_nd_add": lambda g, x, index, updates: g.ScatterND(
        x, _coordinates(g, index), updates, reduction="add"
    ),
    "take_along_axis": _take_along_axis,
    "unique": _unique,
    "where_index": _nonzero,
}
