"""Ops that repeat a tensor's elements, or that remove the repeats."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, DType, Tensor

from .indexing import length, true_positions

Maybe: TypeAlias = Tensor | None

M, N = size("M", 3), size("N", 7)


@op(
    inputs=["X", slot("RepeatsTensor", f.INDICES)],
    dtypes=f.ALL,
    samples=[sample((M, N), Repeats=2, dim=1), sample((2, N, M), draw((N,), 0, 4), dim=-2)],
)
def repeat_interleave(
    x: Tensor, repeats_tensor: Maybe = None, *, Repeats: int = 0, dim: int = 0
) -> Tensor:
    """Each slice of X along `dim`, `Repeats` times in a row, or slice i RepeatsTensor[i] times."""
    count, axis = length(x, dim), f.axis_of(dim, x.ndim)
    if repeats_tensor is None:
        f.require(Repeats > 0, f"expected RepeatsTensor, or positive Repeats, got {Repeats}")
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        copies = f.broadcast_to(f.expand_dims(x, axis + 1), (*before, count, Repeats, *after))
        return f.reshape(copies, (*before, count * Repeats, *after))
    f.require(
        f.shapes_agree(repeats_tensor.shape, [count]),
        f"RepeatsTensor must have shape {[count]}, got {list(repeats_tensor.shape)}",
    )
    f.require(repeats_tensor >= 0, "RepeatsTensor cannot be negative")
    repeats = f.maximum(f.cast(repeats_tensor, f.int64), 0)
    # A position's source is the number of runs that have ended by then.
    ones, total = f.full([count], 1, f.int64), f.read(f.sum(repeats))
    endings = f.scatter_add(ones, f.cumsum(repeats, 0), 0, total + 1)
    return f.take(x, f.cumsum(endings[:-1], 0), axis)


@repeat_interleave.reference
def _(x: Array, repeats: Array | None, *, Repeats: int, dim: int) -> Array:
    return np.repeat(x, Repeats if repeats is None else repeats, dim)


def _ranks(x: Tensor) -> Tensor:
    """For each element of a matrix, how many distinct smaller values its column has."""
    order = f.argsort(x, 0, stable=True)
    rising = f.take_along_axis(x, order, 0)
    steps = f.cumsum(f.cast(rising[1:] != rising[:-1], f.int64), 0)
    return f.scatter_add(steps, order[1:], 0, x.shape[0])


def _row_ranks(rows: Tensor) -> Tensor:
    """Ranks in dictionary order. Each pass makes one column of two."""
    ranks = _ranks(rows)
    while f.surely(ranks.shape[1] > 1):
        ranks = f.pad(ranks, [(0, ranks.shape[1] % 2)])
        ranks = _ranks(ranks[:, ::2] * rows.shape[0] + ranks[:, 1::2])
    return f.sum(ranks, 1)


def _items(x: Tensor, axis: Sequence[int], dtype: DType) -> tuple[Tensor, int, Tensor]:
    """X, flattened if there is no axis; the axis of its items; and a row for each item."""
    f.require(dtype in f.INDICES, f"dtype must be int32 or int64, got {dtype}")
    f.require(len(axis) < 2, f"expected at most one axis, got {list(axis)}")
    x, along = (x, axis[0]) if axis else (f.reshape(x, [x.size]), 0)
    count, rows = length(x, along), f.moveaxis(x, along, 0)
    return x, along, f.reshape(rows, (count, math.prod(rows.shape[1:])))


def _numpy_items(x: Array, axis: Sequence[int]) -> tuple[Array, int, list[Any]]:
    """As `_items`, with a key for each item, by which NaN is last and unlike any other."""
    x, along = (x, axis[0]) if axis else (x.ravel(), 0)
    items = (item.ravel().tolist() for item in np.moveaxis(x, along, 0))
    keys = [tuple((1, i) if v != v else (0, v) for v in item) for i, item in enumerate(items)]
    return x, along, keys


_EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}


@op(
    outputs=["Out", *(slot(name, f.INDICES) for name in ("Indices", "Index", "Counts"))],
    dtypes=f.NUMBERS,
    grad=False,
    samples=[
        sample(draw((M, N), 0, 9, then=np.floor), is_sorted=True, **_EVERYTHING),
        sample(draw((M, N), 0, 2, then=np.floor), axis=[1], is_sorted=True, **_EVERYTHING),
        sample(draw((N,), 0, 5, then=np.floor), dtype="int32"),
    ],
)
def unique(
    x: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: DType = f.int64,
    is_sorted: bool = False,
) -> tuple[Tensor, Maybe, Maybe, Maybe]:
    """The distinct elements of X, or its distinct slices along `axis`. No NaN equals another.

    They rise if `is_sorted`, and else come as they first appear. On request, Indices has each one's
    first position, Counts how often it occurs, and Index the place in Out of each of X's. Index is
    always given without `is_sorted`.
    """
    x, along, rows = _items(x, axis, dtype)
    count = rows.shape[0]
    # Two ranks share an int64.
    f.require(count < 2**31, f"expected fewer than 2**31 items, got {count}")
    group = _row_ranks(rows)
    groups = f.read(f.maximum(f.max(group), -1) + 1)
    first = f.put_along_axis(f.full([groups], 0, f.int64), group[::-1], f.arange(count)[::-1], 0)
    if not is_sorted:
        order = f.argsort(first, stable=True)
        first, group = f.take(first, order, 0), f.take(f.argsort(order, stable=True), group, 0)
    counts = f.scatter_add(f.full([count], 1, f.int64), group, 0, groups)
    return (
        f.take(x, first, along),
        f.cast(first, dtype) if return_index else None,
        f.cast(group, dtype) if return_inverse or not is_sorted else None,
        f.cast(counts, dtype) if return_counts else None,
    )


@unique.reference
def _(x: Array, *, axis: Sequence[int], dtype: DType, is_sorted: bool, **wanted: bool) -> Any:
    x, along, keys = _numpy_items(x, axis)
    places: dict[Any, list[int]] = {}
    for i, key in enumerate(keys):
        places.setdefault(key, []).append(i)
    groups = [places[key] for key in (sorted(places) if is_sorted else places)]
    first, inverse = np.array([group[0] for group in groups], dtype), np.empty(len(keys), dtype)
    for number, group in enumerate(groups):
        inverse[group] = number
    return (
        np.take(x, first, along),
        first if wanted["return_index"] else None,
        inverse if wanted["return_inverse"] or not is_sorted else None,
        np.array([*map(len, groups)], dtype) if wanted["return_counts"] else None,
    )


@op(
    outputs=["Out", slot("Index", f.INDICES), slot("Counts", f.INDICES)],
    dtypes=f.NUMBERS,
    grad=False,
    samples=[
        sample(draw((M, N), 0, 3, then=np.floor), return_inverse=True, return_counts=True),
        sample(draw((2, N), 0, 2, then=np.floor), axis=[-1], return_counts=True, dtype="int32"),
    ],
)
def unique_consecutive(
    x: Tensor,
    *,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Sequence[int] = (),
    dtype: DType = f.int64,
) -> tuple[Tensor, Maybe, Maybe]:
    """The first of each run of equal elements of X, or of equal slices along `axis`.

    On request, Counts has each run's length, and Index the place in Out of each of X's.
    """
    x, along, rows = _items(x, axis, dtype)
    count = rows.shape[0]
    is_new = f.pad(f.any(rows[1:] != rows[:-1], 1), [(1, 0)], True)
    is_new = f.narrow(is_new, 0, 0, count)
    starts = true_positions(is_new)
    ends = f.concat([starts, f.full([1], 0, f.int64) + count], 0)[1:]
    return (
        f.take(x, starts, along),
        f.cast(f.cumsum(f.cast(is_new, f.int64), 0) - 1, dtype) if return_inverse else None,
        f.cast(ends - starts, dtype) if return_counts else None,
    )


@unique_consecutive.reference
def _(x: Array, *, axis: Sequence[int], dtype: DType, **wanted: bool) -> Any:
    x, along, keys = _numpy_items(x, axis)
    counts = np.array([len(list(run)) for _, run in itertools.groupby(keys)], dtype)
    return (
        np.take(x, np.cumsum(counts) - counts, along),
        np.arange(len(counts), dtype=dtype).repeat(counts) if wanted["return_inverse"] else None,
        counts if wanted["return_counts"] else None,
    )
