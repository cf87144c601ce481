"""Ops that rank or count elements. NaN is the largest value, and earlier ties come first."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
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


@ranking(
    samples=[sample((3, 9), k=4), sample((3, 7)), sample((2, 5, 4), k=2, axis=1, keepdim=True)]
)
def kthvalue(
    x: Tensor, *, k: int = 1, axis: int = -1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The `k`th smallest value along `axis`, counting from 1, and its position."""
    f.require(k >= 1, f"k counts from 1, got {k}")
    ranked = topk(x, k=k, axis=axis, largest=False)
    last = (f.narrow(each, axis, k - 1, 1) if x.ndim else each for each in ranked)
    value, index = (each if keepdim else f.squeeze(each, axis) for each in last)
    return value, index


@kthvalue.reference
def _(x: Array, *, k: int, axis: int, keepdim: bool) -> tuple[Array, ...]:
    ranked = _numpy_ranks(x, axis, False, k)
    return tuple(np.take(a, [k - 1] if keepdim else k - 1, axis) if x.ndim else a for a in ranked)


ROWS, EDGES, VALUES = size("rows", 3), size("edges", 9), size("values", 7)


def _rising(x: Array) -> Array:
    """NumPy cannot sort a bfloat16 NaN."""
    return np.sort(x.astype(np.float64) if f.is_float(x.dtype) else x)


@op(
    inputs=["SortedSequence", "Values"],
    outputs=slot("Out", f.INDICES),
    dtypes=f.NUMBERS,
    grad=False,
    samples=[
        sample(draw((ROWS, EDGES), then=_rising), (ROWS, VALUES)),
        sample(draw((EDGES,), then=_rising), (ROWS, VALUES), out_int32=True, right=True),
    ],
)
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Where each value belongs in its rising row: before equal ones, or after them with `right`.

    A vector serves all the values. Otherwise the two agree in every axis but the last.
    """
    rows = sorted_sequence
    f.require(
        rows.ndim == 1
        or (min(rows.ndim, values.ndim) > 1 and f.shapes_agree(rows.shape[:-1], values.shape[:-1])),
        f"SortedSequence must be a vector, or have a row for each row of Values; "
        f"got {list(rows.shape)} and {list(values.shape)}",
    )
    dtype = f.int32 if out_int32 else f.int64
    length = rows.shape[-1]
    f.require(length <= np.iinfo(dtype).max, f"{length} positions do not fit in {dtype}")
    return f.cast(f.searchsorted(rows, values, right=right), dtype)


@searchsorted.reference
def _(sorted_sequence: Array, values: Array, *, out_int32: bool, right: bool) -> Array:
    found = np.empty(values.shape, np.int32 if out_int32 else np.int64)
    for at in np.ndindex(sorted_sequence.shape[:-1]):
        found[at] = np.searchsorted(sorted_sequence[at], values[at], "right" if right else "left")
    return found


@op(
    inputs=["X", slot("Weights", (*f.FLOATS, *f.INDICES))],
    dtypes=f.INTEGERS,
    grad=False,
    samples=[
        sample(draw((EDGES,), 0, VALUES)),
        sample(draw((EDGES,), 0, VALUES), draw((EDGES,), dtype="float32"), minlength=VALUES + 2),
    ],
)
def bincount(x: Tensor, weights: Tensor | None = None, *, minlength: int = 0) -> Tensor:
    """How often each number from 0 on occurs in the vector X, or the sum of its Weights.

    The result reaches X's largest value, or `minlength`. Integer Weights give float64.
    """
    f.require(x.ndim == 1, f"X must be a vector, got shape {list(x.shape)}")
    f.require(minlength >= 0, f"minlength cannot be negative, got {minlength}")
    if weights is None:
        weights = f.full(x.shape, 1, f.int64)
    elif not f.is_float(weights.dtype):
        weights = f.cast(weights, f.float64)
    f.require(
        f.shapes_agree(weights.shape, x.shape),
        f"Weights must have X's shape {list(x.shape)}, got {list(weights.shape)}",
    )
    f.require(x >= 0, "X cannot hold a negative number")
    largest = f.read(f.max(f.cast(x, f.int64)))
    return f.scatter_add(weights, x, 0, f.larger(largest + 1, minlength))


bincount.reference(lambda x, weights, *, minlength: np.bincount(x, weights, minlength))
