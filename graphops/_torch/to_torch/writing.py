"""Writing into a tensor, and adding or removing repeats."""

from collections.abc import Sequence
from typing import Any

import torch

from ..arrays import TORCH_DTYPES
from .common import Rows, Tensor, from_end, from_int64, only_if

_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}


def _fill_diagonal(x: Tensor, y: Tensor, *, offset: int, dim1: int, dim2: int) -> Tensor:
    y = y.to(x.dtype).reshape(x.diagonal(offset, dim1, dim2).shape)
    return x.diagonal_scatter(y, offset, dim1, dim2)


def _set_value(x: Tensor, value: Tensor | None, *, axes: Sequence[int], **a: Any) -> Tensor:
    only_if(all(step > 0 for step in a["steps"]), "a negative step")
    only_if(not a["none_axes"], "none_axes")
    key, out = [slice(None)] * x.ndim, x.clone()
    for axis, *bounds in zip(axes, a["starts"], a["ends"], a["steps"]):
        key[axis] = slice(*bounds)
    if value is None:
        value = torch.tensor(a["values"], dtype=x.dtype).view(a["shape"])
    out[tuple(key)].squeeze(a["decrease_axes"])[...] = value
    return out


def _put_along_axis(
    x: Tensor, index: Tensor, value: Tensor, *, Axis: int, Reduce: str, Include_self: bool
) -> Tensor:
    index, value = from_end(index, x.shape[Axis]), value.expand(index.shape).to(x.dtype)
    if Reduce == "assign":
        only_if(index.sort(Axis).values.diff(dim=Axis).all(), "an order among values for one place")
        return x.scatter(Axis, index, value)
    reduce = _REDUCTIONS.get(Reduce, Reduce)
    return x.scatter_reduce(Axis, index, value, reduce, include_self=Include_self)


def _unique_consecutive(x: Tensor, *, axis: Sequence[int], dtype: Any, **wanted: bool) -> Any:
    out, inverse, counts = x.unique_consecutive(True, True, *axis)
    return (
        out,
        from_int64(inverse.flatten(), TORCH_DTYPES[dtype]) if wanted["return_inverse"] else None,
        from_int64(counts, TORCH_DTYPES[dtype]) if wanted["return_counts"] else None,
    )


ROWS: Rows = {
    "fill_any": lambda x, value: x.clone().fill_(value),
    "fill_diagonal_tensor": _fill_diagonal,
    "index_add": lambda x, index, values, axis: x.index_add(
        axis, from_end(index, x.shape[axis]), values.to(x.dtype)
    ),
    "put_along_axis": _put_along_axis,
    "repeat_interleave": lambda x, repeats, Repeats, dim: x.repeat_interleave(
        Repeats if repeats is None else repeats, dim
    ),
    "set_value": _set_value,
    "unique_consecutive": _unique_consecutive,
}
