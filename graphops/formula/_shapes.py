"""Constant tensors, and rearrangements built on views."""

from collections.abc import Sequence

from .._dtypes import DType, Scalar, as_dtype
from .._ir.dims import Axes, Shape, axes_of, axis_of, larger, smaller, surely, with_size
from .._ir.primitives.movement import (
    Affine,
    broadcast_to,
    concat,
    fold,
    reshape,
    step_along,
    transpose,
    view,
)
from .._ir.primitives.scalars import arange, cast, const
from .._ir.tensor import Tensor
from ._checks import require


def full(shape: Sequence[int], value: Scalar, dtype: DType | str) -> Tensor:
    dtype = as_dtype(dtype)
    return broadcast_to(cast(const(value, dtype), dtype), shape)


def iota(shape: Sequence[int], axis: int) -> Tensor:
    """Each element's int64 position along `axis`, in a tensor that broadcasts to `shape`."""
    axis = axis_of(axis, len(shape))
    sizes = [size if each == axis else 1 for each, size in enumerate(shape)]
    return reshape(arange(shape[axis] if shape else 1), sizes)


def squeeze(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    axes = axes_of(axis, x.ndim)
    return reshape(x, [size for each, size in enumerate(x.shape) if each not in axes])


def expand_dims(x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    source, destination = axis_of(source, x.ndim), axis_of(destination, x.ndim)
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order[: x.ndim])


def flip(x: Tensor, axis: Axes = None) -> Tensor:
    axes = axes_of(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as a new last axis."""
    rows, columns = axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    require(rows != columns, f"a diagonal needs two different axes, got {axis1} and {axis2}")
    starts = with_size(step_along(rows, x.ndim, max(-offset, 0)), columns, max(offset, 0))
    length = larger(smaller(x.shape[rows] - starts[rows], x.shape[columns] - starts[columns]), 0)
    others = [axis for axis in range(x.ndim) if axis not in (rows, columns)]
    both = with_size(step_along(rows, x.ndim), columns, 1)
    index = Affine(starts, (*(step_along(axis, x.ndim) for axis in others), both))
    return view(x, (*(x.shape[axis] for axis in others), length), index)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: Scalar = 0) -> Tensor:
    """Surround the last `len(widths)` axes with `value`; each width is (before, after)."""
    require(len(widths) <= x.ndim, f"cannot pad {len(widths)} axes of shape {list(x.shape)}")
    for axis, sides in reversed(list(enumerate(widths, x.ndim - len(widths)))):
        require((sides[0] >= 0) & (sides[1] >= 0), f"padding cannot be negative, got {sides}")
        before, after = (
            [] if surely(width == 0) else [full(with_size(x.shape, axis, width), value, x.dtype)]
            for width in sides
        )
        x = concat([*before, x, *after], axis)
    return x


def _window_index(rank: int, strides: Sequence[int], dilations: Sequence[int]) -> Affine:
    require(
        len(strides) == len(dilations) <= rank and all(n > 0 for n in (*strides, *dilations)),
        f"expected one positive stride and dilation per window axis, "
        f"got {list(strides)} and {list(dilations)}",
    )
    lead = rank - len(strides)
    steps = [step_along(axis, rank) for axis in range(lead)]
    for sizes in (dilations, strides):
        steps += [step_along(axis, rank, size) for axis, size in enumerate(sizes, lead)]
    return Affine((0,) * rank, tuple(steps))


def windows(
    x: Tensor, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """Sliding windows over the last axes: [..., H, W] becomes [..., kH, kW, outH, outW]."""
    index = _window_index(x.ndim, strides, dilations)
    require(len(sizes) == len(strides), f"expected {len(strides)} window sizes, got {list(sizes)}")
    lead = x.ndim - len(sizes)
    counts = []
    for length, size, stride, dilation in zip(x.shape[lead:], sizes, strides, dilations):
        span = (size - 1) * dilation + 1
        require(
            (size > 0) & (span <= length),
            f"a window of {list(sizes)} with dilations {list(dilations)} "
            f"does not fit in {list(x.shape[lead:])}",
        )
        counts.append((length - span) // stride + 1)
    return view(x, (*x.shape[:lead], *sizes, *counts), index)


def overlap_add(
    x: Tensor, shape: Shape, strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """The adjoint of `windows`: add each window into its place in a tensor of `shape`."""
    require(
        x.ndim == len(shape) + len(strides), f"{list(x.shape)} are not windows of {list(shape)}"
    )
    return fold(x, tuple(shape), _window_index(len(shape), strides, dilations))
