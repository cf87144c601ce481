"""Indexing by tensors. An index outside [0, size) raises IndexError when the op runs."""

from .._dtypes import bool_, int64
from .._ir.dims import axis_of, broadcast_shapes, known, padded, with_size
from .._ir.primitives.indexing import Argsort, gather, scatter
from .._ir.primitives.movement import broadcast_to, reshape
from .._ir.primitives.scalars import maximum, minimum, where
from .._ir.tensor import Tensor
from ._checks import checked_index, require
from ._shapes import full, iota


def _aligned_axis(x: Tensor, index: Tensor, axis: int) -> int:
    require(
        x.ndim == index.ndim > 0,
        f"indices of shape {list(index.shape)} need the rank of the tensor, {list(x.shape)}, "
        "and at least one axis",
    )
    return axis_of(axis, x.ndim)


def take_along_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`out[i, j] = x[i, index[i, j]]` for axis 1. The other axes broadcast."""
    axis = _aligned_axis(x, index, axis)
    return gather(x, checked_index(index, x.shape[axis]), axis)


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Whole slices of `x`: the axes of `index` take the place of `axis`."""
    require(x.ndim > 0, "cannot index a 0-d tensor")
    axis = axis_of(axis, x.ndim)
    taken = take_along_axis(x, reshape(index, with_size((1,) * x.ndim, axis, index.size)), axis)
    return reshape(taken, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def scatter_add(values: Tensor, index: Tensor, axis: int, size: int) -> Tensor:
    """Zeros with `size` positions along `axis`, to which each value is added at its index."""
    axis = _aligned_axis(values, index, axis)
    require(values.dtype != bool_, "scatter_add needs numbers, got bool")
    require(size >= 0, f"scatter_add needs a size of 0 or more, got {size}")
    return scatter("sum", values, checked_index(index, size), axis, size)


def put_along_axis(x: Tensor, index: Tensor, values: Tensor, axis: int) -> Tensor:
    """`x` with `out[i, index[i, j]] = values[i, j]` for axis 1. The last duplicate wins."""
    axis = _aligned_axis(x, index, axis)
    size = x.shape[axis]
    values = broadcast_to(values, broadcast_shapes(values.shape, index.shape))
    _aligned_axis(values, index, axis)
    index = broadcast_to(index, with_size(index.shape, axis, values.shape[axis]))
    winner = scatter("max", iota(index.shape, axis), checked_index(index, size), axis, size)
    return broadcast_to(where(winner >= 0, gather(values, maximum(winner, 0), axis), x), x.shape)


def argsort(x: Tensor, axis: int = -1, *, descending: bool = False, stable: bool = False) -> Tensor:
    """The stable sorting order, as int64. NaN is the largest value.

    The checker lets a kernel order ties in another way, unless `stable` is set.
    """
    axis = axis_of(axis, x.ndim)
    if x.ndim == 0:
        return iota((), 0)
    return Tensor(Argsort(axis, descending, stable), (x,), x.shape, int64)


def searchsorted(rows: Tensor, values: Tensor, *, right: bool = False) -> Tensor:
    """How many elements of a rising last axis lie below each value, or with `right` not above it.

    The other axes broadcast, and NaN is the largest value.
    """
    require(rows.ndim > 0, "cannot search a 0-d tensor")
    shape = broadcast_shapes((*rows.shape[:-1], 1), values.shape)
    rows, length = reshape(rows, padded(rows.shape, len(shape))), rows.shape[-1]
    count = full(shape, 0, int64)
    # A binary search, which decides one bit of the count at each step.
    for bit in reversed(range(length.bit_length() if known(length) else 0)):
        trial = count + (1 << bit)
        edge = gather(rows, minimum(trial, length) - 1, rows.ndim - 1)
        is_before = (
            (edge <= values) | (values != values) if right else (edge == edge) & ~(edge >= values)
        )
        count = where(is_before & (trial <= length), trial, count)
    return reshape(count, ()) if values.ndim == 0 and rows.ndim == 1 else count
