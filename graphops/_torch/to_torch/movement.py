"""Shapes, slices, indexing and creation."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F

from ..arrays import TORCH_DTYPES
from .common import (
    Rows,
    Tensor,
    alike,
    channels_first,
    from_end,
    from_int64,
    in_layout,
    like,
    only_if,
)


def _reshape(x: Tensor, *, shape: Sequence[int]) -> Tensor:
    """A 0 keeps that axis. PyTorch cannot work out a -1 beside one that is empty."""
    moved = math.prod(n for axis, n in enumerate(x.shape) if 0 not in shape[axis : axis + 1])
    rest = moved // math.prod(size for size in shape if size > 0)
    return x.reshape([rest if n == -1 else n or x.shape[axis] for axis, n in enumerate(shape)])


def _squeeze(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return x.squeeze(sorted({axis % max(x.ndim, 1) for axis in axes})) if axes else x.squeeze()


def _slice(
    x: Tensor, *, axes: Any, starts: Any, ends: Any, decrease_axis: Any, strides: Any = None
) -> Tensor:
    for axis, *bounds in zip(axes, starts, ends, strides or [1] * len(axes)):
        picked = range(x.shape[axis])[slice(*bounds)]
        # PyTorch only steps forward.
        rising = picked if picked.step > 0 else picked[::-1]
        x = torch.ops.aten.slice(
            x, axis, *((rising[0], rising[-1] + 1, rising.step) if picked else (0, 0))
        )
        x = x if picked.step > 0 else x.flip(axis)
    return x.squeeze(tuple(decrease_axis))


def _split(x: Tensor, *, sections: Sequence[int], num: int, axis: int) -> Any:
    rest = x.shape[axis] - sum(size for size in sections if size != -1)
    return x.split([rest if size == -1 else size for size in sections] or [rest // num] * num, axis)


def _pad(x: Tensor, *, paddings: Sequence[int], pad_value: float) -> Any:
    pairs = reversed(list(zip(paddings[::2], paddings[1::2])))
    return F.pad(x, [size for pair in pairs for size in pair], value=like(x, pad_value))


def _pad3d(x: Tensor, *, paddings: Any, mode: str, value: float, data_format: str) -> Tensor:
    x = channels_first(x, data_format)
    sizes = [size for size in x.shape[:1:-1] for _ in range(2)]
    only_if(mode != "circular" or all(map(int.__le__, paddings, sizes)), "wrapping more than once")
    fill = like(x, value) if mode == "constant" else None
    return in_layout(F.pad(x, paddings, mode, fill), data_format)


def _diag(x: Tensor, *, offset: int, padding_value: float) -> Tensor:
    if x.ndim == 2:
        return x.diag(offset)
    size = x.numel() + abs(offset)
    return x.new_full((size, size), padding_value).diagonal_scatter(x.flatten(), offset)


def _select(x: Tensor, index: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, from_end(index.flatten(), x.shape[axis]))


def _gather(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    picked = _select(x, index, axis)
    return picked if index.ndim else picked.squeeze(axis)


def _coordinates(x: Tensor, index: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """A leading axis of size one is indexed too, so that there is always an index."""
    return x[None], (index.new_zeros(index.shape[:-1]), *index.unbind(-1))


def _gather_nd(x: Tensor, index: Tensor) -> Tensor:
    x, coordinates = _coordinates(x, index)
    return x[coordinates]


def _scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    updates = updates.to(x.dtype)
    x, coordinates = _coordinates(x, index)
    return x.index_put(coordinates, updates, accumulate=True).squeeze(0)


def _scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool) -> Tensor:
    ids = from_end(ids.flatten(), len(x))
    updates = updates.to(x.dtype)
    updates = updates.reshape(len(ids), *x.shape[1:])
    if overwrite:
        only_if(len(set(ids.tolist())) == len(ids), "an order among updates to one row")
        return x.index_copy(0, ids, updates)
    return x.index_fill(0, ids, 0).index_add(0, ids, updates)


def _index_put(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    if not accumulate:
        places = torch.arange(x.numel()).view(x.shape)[tuple(indices)]
        only_if(len(places.unique()) == places.numel(), "an order among values for one element")
    if value.dtype != x.dtype:
        # Broadcast first, so that the gradient is summed in the value's own dtype.
        value = value.expand_as(x[tuple(indices)]).to(x.dtype)
    return x.index_put(indices, value, accumulate)


def _embedding(ids: Tensor, table: Tensor, *, padding_idx: int) -> Tensor:
    ids = ids.long()
    return F.embedding(ids, table).masked_fill((ids == padding_idx)[..., None], 0)


def _one_hot(x: Tensor, *, depth: int, dtype: Any, allow_out_of_range: bool) -> Any:
    only_if(not allow_out_of_range, "classes out of range")
    return from_int64(F.one_hot(x.long(), depth), TORCH_DTYPES[dtype])


def _full(shape: Sequence[int], value: float, dtype: Any) -> Tensor:
    return torch.full(shape, value, dtype=TORCH_DTYPES[dtype])


def _assign_value(shape: Sequence[int], values: Any, dtype: Any) -> Tensor:
    return torch.tensor(values, dtype=TORCH_DTYPES[dtype]).view(shape)


def _full_by_batch(
    x: Tensor, *, shape: Any, input_dim_idx: int, output_dim_idx: int, value: float, dtype: Any
) -> Tensor:
    sizes = list(shape)
    sizes[output_dim_idx] = x.shape[input_dim_idx]
    return _full(sizes, value, dtype)


def _arange(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    first, last, stride = (x.item() for x in (start, end, step))
    only_if((last - first) * stride >= 0, "a step that leads away from the end")
    return torch.arange(first, last, stride, dtype=alike(start, end, step)[0].dtype)


def _linspace(start: Tensor, stop: Tensor, num: Tensor, *, dtype: Any) -> Tensor:
    chosen = TORCH_DTYPES.get(dtype, alike(start, stop)[0].dtype)
    ends = start.item(), stop.item()
    if chosen.is_floating_point:
        overflows = any(torch.finfo(chosen).max < abs(end) < math.inf for end in ends)
        only_if(not overflows, "an end that overflows the dtype")
    return torch.linspace(*ends, num.item(), dtype=chosen)


ROWS: Rows = {
    "reshape2": _reshape,
    "flatten_contiguous_range": lambda x, start_axis, stop_axis: x.flatten(start_axis, stop_axis),
    "flatten2": lambda x, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "squeeze2": _squeeze,
    "unsqueeze2": lambda x, axes: reduce(torch.unsqueeze, axes, x),
    "concat": lambda xs, axis: torch.cat(xs, axis),
    "stack": lambda xs, axis: torch.stack(xs, axis),
    "expand_v2": lambda x, shape: x.expand(shape),
    "expand_as_v2": lambda x, y, target_shape: x.expand(target_shape if y is None else y.shape),
    "flip": lambda x, axis: x.flip(axis),
    "meshgrid": lambda xs: torch.meshgrid(alike(*xs), indexing="ij"),
    "roll": lambda x, shifts, axis: x.roll(shifts, axis if x.ndim else ()) if shifts else x,
    "shape": lambda x: torch.tensor(x.shape, dtype=torch.int32),
    "size": lambda x: torch.tensor(x.numel()),
    "tile": lambda x, repeat_times: x.tile(repeat_times),
    "transpose2": lambda x, axis: x.permute(axis),
    "slice": _slice,
    "strided_slice": _slice,
    "split": _split,
    "unbind": lambda x, axis: x.unbind(axis),
    "unstack": lambda x, axis, num: x.unbind(axis),
    "pad": _pad,
    "pad3d": _pad3d,
    "diag_v2": _diag,
    "diagonal": lambda x, offset, axis1, axis2: x.diagonal(offset, axis1, axis2),
    "tril_triu": lambda x, diagonal, lower: x.tril(diagonal) if lower else x.triu(diagonal),
    "gather": _gather,
    "gather_nd": _gather_nd,
    "index_put": _index_put,
    "index_sample": lambda x, index: x.gather(1, index.long()),
    "index_select": lambda x, index, dim: _select(x, index, dim),
    "lookup_table_v2": _embedding,
    "masked_select": torch.masked_select,
    "one_hot_v2": _one_hot,
    "scatter": _scatter,
    "scatter_nd_add": _scatter_nd_add,
    "take_along_axis": lambda x, index, Axis: x.take_along_dim(
        from_end(index, x.shape[Axis]), Axis
    ),
    "where_index": torch.nonzero,
    "assign_value": _assign_value,
    "eye": lambda num_rows, num_columns, dtype: torch.eye(
        num_rows, num_rows if num_columns == -1 else num_columns, dtype=TORCH_DTYPES[dtype]
    ),
    "fill_any_like": lambda x, value, dtype: torch.full_like(
        x, value, dtype=TORCH_DTYPES.get(dtype)
    ),
    "fill_constant": _full,
    "fill_constant_batch_size_like": _full_by_batch,
    "linspace": _linspace,
    "range": _arange,
}
