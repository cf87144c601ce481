"""Running totals and extremes along an axis."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graphops import formula as f
from graphops import op, sample, slot
from graphops.formula import Array, DType, Tensor


def _running(ufunc: np.ufunc, x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    rows = np.moveaxis(np.atleast_1d(x), axis, 0)[:: -1 if reverse else 1]
    start = np.full((1, *rows.shape[1:]), ufunc.identity, x.dtype)
    totals = ufunc.accumulate(np.concatenate([start, rows]) if exclusive else rows, 0, x.dtype)
    return np.moveaxis(totals[: len(rows)][:: -1 if reverse else 1], 0, axis).reshape(x.shape)


@op(
    dtypes=f.NUMBERS,
    samples=[
        sample((3, 7)),
        sample((2, 5, 4), axis=1, reverse=True),
        sample((5, 3), axis=0, exclusive=True),
        sample((3, 4), flatten=True, exclusive=True, reverse=True),
    ],
)
def cumsum(
    x: Tensor,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """Running sums along `axis`. With `exclusive`, each leaves out its own element."""
    if flatten:
        x, axis = f.reshape(x, (x.size,)), 0
    return f.cumsum(x, axis, reverse=reverse, exclusive=exclusive)


@cumsum.reference
def _(x: Array, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    return _running(np.add, x.ravel() if flatten else x, 0 if flatten else axis, exclusive, reverse)


@op(
    dtypes=f.NUMBERS,
    samples=[
        sample((3, 7), dim=-1),
        sample((2, 5, 4), dim=1, reverse=True),
        sample((5, 3), dim=0, exclusive=True),
        sample((3, 4), dim=1, exclusive=True, reverse=True),
    ],
)
def cumprod(x: Tensor, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running products along `dim`. With `exclusive`, each leaves out its own element."""
    return f.cumprod(x, dim, reverse=reverse, exclusive=exclusive)


@cumprod.reference
def _(x: Array, *, dim: int, exclusive: bool, reverse: bool) -> Array:
    return _running(np.multiply, x, dim, exclusive, reverse)


@op(
    samples=[
        sample((3, 7)),
        sample((2, 5, 4), axis=1, reverse=True),
        sample((5, 3), axis=0, exclusive=True),
        sample((3, 4), flatten=True, exclusive=True, reverse=True),
    ]
)
def logcumsumexp(
    x: Tensor,
    *,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """log(cumsum(exp(X))) along `axis`, without overflow or underflow."""
    shape = (x.size,) if flatten else x.shape
    axis = 0 if flatten else f.axis_of(axis, x.ndim)
    x = f.reshape(x, shape or (1,))
    x = f.flip(x, axis) if reverse else x
    x = _delayed(x, axis) if exclusive else x
    # The total is kept in units of the peak so far, and rescaled when that rises.
    peak = f.stop_gradient(f.cummax(x, axis))
    unit = f.where(abs(peak) == math.inf, 0, peak)
    total = f.recurrence(f.exp(_delayed(peak, axis) - unit), f.exp(x - unit), axis)
    out = f.where(peak == -math.inf, peak, f.log(f.where(peak == -math.inf, 1, total)) + unit)
    return f.reshape(f.flip(out, axis) if reverse else out, shape)


def _delayed(x: Tensor, axis: int) -> Tensor:
    """One step further along the axis, after a -inf."""
    widths = [(1, 0), *[(0, 0)] * (x.ndim - axis - 1)]
    return f.narrow(f.pad(x, widths, -math.inf), axis, 0, x.shape[axis])


@logcumsumexp.reference
def _(x: Array, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    x, axis = (x.ravel(), 0) if flatten else (x, axis)
    return _running(np.logaddexp, x, axis, exclusive, reverse)


extremes = partial(
    op,
    inputs="x",
    outputs=["out", slot("indices", f.INDICES)],
    dtypes=f.NUMBERS,
    samples=[sample((3, 7)), sample((2, 5, 4), axis=1, dtype="int32")],
)


def _with_positions(x: Tensor, best: Tensor, axis: int, dtype: DType) -> tuple[Tensor, Tensor]:
    f.require(dtype in f.INDICES, f"dtype must be int32 or int64, got {dtype}")
    length = x.shape[axis] if x.ndim else 1
    f.require(length - 1 <= np.iinfo(dtype).max, f"{length} positions do not fit in {dtype}")
    records = f.where((x == best) | (x != x), f.cast(f.iota(x.shape, axis), dtype), 0)
    return best, f.cummax(records, axis)


def _numpy_extremes(extreme: np.ufunc) -> Callable[..., tuple[Array, Array]]:
    def reference(x: Array, *, axis: int, dtype: DType) -> tuple[Array, Array]:
        lines = np.moveaxis(np.atleast_1d(x), axis, -1)
        best = extreme.accumulate(lines, -1)
        # A line's first element is always a record, so no line looks back into another.
        is_record = (lines == best) | np.isnan(lines)
        at = np.nonzero(is_record)[-1][is_record.cumsum() - 1].reshape(lines.shape).astype(dtype)
        return np.moveaxis(best, -1, axis).reshape(x.shape), np.moveaxis(at, -1, axis).reshape(
            x.shape
        )

    return reference


@extremes()
def cummax(x: Tensor, *, axis: int = -1, dtype: DType = f.int64) -> tuple[Tensor, Tensor]:
    """The largest value so far along `axis`, and its latest position. NaN wins."""
    return _with_positions(x, f.cummax(x, axis), axis, dtype)


cummax.reference(_numpy_extremes(np.maximum))


@extremes()
def cummin(x: Tensor, *, axis: int = -1, dtype: DType = f.int64) -> tuple[Tensor, Tensor]:
    """The smallest value so far along `axis`, and its latest position. NaN wins."""
    return _with_positions(x, f.cummin(x, axis), axis, dtype)


cummin.reference(_numpy_extremes(np.minimum))
