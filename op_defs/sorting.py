"""Ops that find elements by their rank. NaN is the largest value, and earlier ties come first."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample, slot
from graphops.formula import Array, DType, Tensor

searching = partial(
    op,
    dtypes=f.ALL,
    grad=False,
    samples=[
        sample((3, 7)),
        sample((2, 5, 4), axis=1, keepdims=True, dtype="int32"),
        sample((3, 4), flatten=True),
        sample((3, 4), flatten=True, keepdims=True),
    ],
)
ranking = partial(op, outputs=["Out", slot("Indices", [f.int64])], dtypes=f.NUMBERS)


def _position(
    find: Callable[..., Tensor], x: Tensor, axis: int, keepdims: bool, flatten: bool, dtype: DType
) -> Tensor:
    f.require(dtype in f.INDICES, f"dtype must be int32 or int64, got {dtype}")
    if flatten or x.ndim == 0:
        f.axis_of(0 if flatten else axis, x.ndim)
        found = f.reshape(find(f.reshape(x, (x.size,)), 0), (1,) * x.ndim if keepdims else ())
        length = x.size
    else:
        found, length = find(x, axis, keepdims), x.shape[axis]
    f.require(length - 1 <= np.iinfo(dtype).max, f"{length} positions do not fit in {dtype}")
    return f.cast(found, dtype)


def _numpy_position(find: Callable[..., Any]) -> Callable[..., Any]:
    def reference(x: Array, *, axis: int, keepdims: bool, flatten: bool, dtype: DType) -> Any:
        return find(x, None if flatten or x.ndim == 0 else axis, keepdims=keepdims).astype(dtype)

    return reference


@searching(type="arg_max")
def argmax(
    x: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: DType = f.int64,
) -> Tensor:
    """The first position of the largest value, or of a NaN, along `axis` or in the flattened X."""
    return _position(f.argmax, x, axis, keepdims, flatten, dtype)


argmax.reference(_numpy_position(np.argmax))


@searching(type="arg_min")
def argmin(
    x: Tensor,
    *,
    axis: int = -1,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: DType = f.int64,
) -> Tensor:
    """The first position of the smallest value, or of a NaN, along `axis` or in the flattened X."""
    return _position(f.argmin, x, axis, keepdims, flatten, dtype)


argmin.reference(_numpy_position(np.argmin))


def _numpy_ranks(x: Array, axis: int, descending: bool, k: int | None) -> tuple[Array, Array]:
    """The first `k` of each row, by Python's stable sort."""
    if x.ndim == 0:
        return x, np.zeros((), np.int64)
    rows = np.moveaxis(x, axis, -1)
    order = np.empty(rows.shape, np.int64)
    for at in np.ndindex(rows.shape[:-1]):
        keys = [(1, 0) if math.isnan(value) else (0, value) for value in rows[at].tolist()]
        order[at] = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
    indices = np.moveaxis(order[..., :k], -1, axis)
    return np.take_along_axis(x, indices, axis), indices


@ranking(samples=[sample((3, 7)), sample((2, 5, 4), axis=1, descending=True, stable=True)])
def argsort(
    x: Tensor, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """X sorted along `axis`, and where each value came from. Ties keep their order.

    A device's kernel must keep that order only with `stable`.
    """
    indices = f.argsort(x, axis, descending=descending, stable=stable)
    return f.take_along_axis(x, indices, axis) if x.ndim else x, indices


argsort.reference(lambda x, *, axis, descending, stable: _numpy_ranks(x, axis, descending, None))


@ranking(
    type="top_k_v2",
    samples=[sample((3, 7)), sample((3, 9), k=4), sample((2, 5, 4), k=2, axis=1, largest=False)],
)
def topk(
    x: Tensor, *, k: int = 1, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along `axis`, always sorted, and their positions."""
    order = f.argsort(x, axis, descending=largest)
    if x.ndim == 0:
        f.require(k == 1, f"k must be 1 for a 0-d tensor, got {k}")
        return x, order
    f.require(k >= 0, f"k cannot be negative, got {k}")
    f.require(k <= x.shape[axis], f"k is {k}, but axis {axis} has only {x.shape[axis]} elements")
    indices = f.narrow(order, axis, 0, k)
    return f.take_along_axis(x, indices, axis), indices


topk.reference(lambda x, *, k, axis, largest, sorted: _numpy_ranks(x, axis, largest, k))
