"""Reductions, scans and matrix products."""

from .._dtypes import bool_, int64, is_float
from .._ir.dims import Axes, axes_of, axis_of, broadcast_shapes, padded, surely
from .._ir.primitives.movement import broadcast_to, reshape
from .._ir.primitives.reductions import (
    Combiner,
    contract,
    identity,
    linear_scan,
    reduce,
    scan,
    shift,
)
from .._ir.primitives.scalars import astype, cast, result_type, where
from .._ir.symbols import as_kind
from .._ir.tensor import Tensor
from ._checks import require
from ._shapes import iota, squeeze


def _reduce(combiner: Combiner, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    result = reduce(combiner, x, axis)
    return result if keepdims else squeeze(result, axes_of(axis, x.ndim))


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Integers keep their dtype, and wrap."""
    return _reduce("sum", x, axis, keepdims)


def prod(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("prod", x, axis, keepdims)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN wins, ties share the gradient, and an empty axis gives the lowest value."""
    return _reduce("max", x, axis, keepdims)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NaN wins, ties share the gradient, and an empty axis gives the highest value."""
    return _reduce("min", x, axis, keepdims)


def any(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return max(cast(x, bool_), axis, keepdims)


def all(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return min(cast(x, bool_), axis, keepdims)


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    count = 1.0
    for each in axes_of(axis, x.ndim):
        count *= as_kind(float, x.shape[each])
    return sum(x, axis, keepdims) / count


def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The first position of the largest value, or of a NaN."""
    return _first_position("max", x, axis, keepdims)


def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The first position of the smallest value, or of a NaN."""
    return _first_position("min", x, axis, keepdims)


def _first_position(combiner: Combiner, x: Tensor, axis: int, keepdims: bool) -> Tensor:
    positions = iota(x.shape, axis)
    require(positions.size > 0, f"an empty axis has no arg{combiner}")
    best = (x == reduce(combiner, x, axis)) | (x != x)
    return min(where(best, positions, identity("min", int64)), axis, keepdims)


def cumsum(x: Tensor, axis: int, *, reverse: bool = False, exclusive: bool = False) -> Tensor:
    return _running("sum", x, axis, reverse, exclusive)


def cumprod(x: Tensor, axis: int, *, reverse: bool = False, exclusive: bool = False) -> Tensor:
    return _running("prod", x, axis, reverse, exclusive)


def cummax(x: Tensor, axis: int) -> Tensor:
    """NaN wins, and the latest of tied elements gets the gradient."""
    return scan("max", x, axis)


def cummin(x: Tensor, axis: int) -> Tensor:
    """NaN wins, and the latest of tied elements gets the gradient."""
    return scan("min", x, axis)


def recurrence(a: Tensor, b: Tensor, axis: int) -> Tensor:
    """`y[i] = a[i] * y[i - 1] + b[i]` along `axis`, with `y[0] = b[0]`. The two broadcast."""
    shape, dtype = broadcast_shapes(a.shape, b.shape), result_type(a, b)
    require(len(shape) > 0 and is_float(dtype), "a recurrence needs floats with an axis")
    a, b = (broadcast_to(astype(x, dtype), shape) for x in (a, b))
    return linear_scan(a, b, axis_of(axis, len(shape)))


def _running(combiner: Combiner, x: Tensor, axis: int, reverse: bool, exclusive: bool) -> Tensor:
    axis = axis_of(axis, x.ndim)
    result = scan(combiner, reshape(x, x.shape or (1,)), axis, reverse)
    if exclusive:
        result = shift(result, axis, reverse, identity(combiner, x.dtype))
    return reshape(result, x.shape)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matmul: a vector acts as one row or column, and leading axes broadcast."""
    problem = f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}"
    require(a.ndim > 0 and b.ndim > 0, problem)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    require(left.shape[-1] == right.shape[-2], problem)
    for m, n in zip(left.shape[-3::-1], right.shape[-3::-1]):
        require(not surely((m != n) & (m != 1) & (n != 1)), problem)
    rank = left.ndim if left.ndim > right.ndim else right.ndim
    left, right = reshape(left, padded(left.shape, rank)), reshape(right, padded(right.shape, rank))
    product = contract(left[..., None], right[..., None, :, :], -2)
    return squeeze(product, [-3] * (a.ndim == 1) + [-2] + [-1] * (b.ndim == 1))
