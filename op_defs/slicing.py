"""Ops that cut a tensor, or that pad it."""

import builtins
import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Scalar, Tensor

from ._sliding import Format3d, channels_first, in_format

MOST_PIECES = 65_536


def length(x: Tensor, axis: int) -> int:
    f.require(x.ndim > 0, "cannot cut a 0-d tensor")
    return x.shape[f.axis_of(axis, x.ndim)]


def pieces(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [f.narrow(x, axis, start, size) for start, size in zip(starts, sizes)]


def equal_pieces(x: Tensor, axis: int, count: int, size: int) -> list[Tensor]:
    f.require(count <= MOST_PIECES, f"an op can make up to {MOST_PIECES} pieces, got {count}")
    return pieces(x, axis, [size for _ in range(count)])


@op(
    dtypes=f.ALL,
    samples=[sample((4, 6), num=3, axis=1), sample((3, 7, 2), sections=(2, -1, 1), axis=-2)],
)
def split(x: Tensor, *, sections: Sequence[int] = (), num: int = 0, axis: int = 0) -> list[Tensor]:
    """Cut X into `sections`, where one -1 takes the rest, or else into `num` equal parts."""
    size = length(x, axis)
    if not sections:
        f.require(
            num > 0 and size % num == 0, f"cannot split an axis of size {size} into {num} parts"
        )
        return equal_pieces(x, axis, num, size // num)
    is_rest = [f.surely(n == -1) for n in sections]
    rest = size - sum(n for n, free in zip(sections, is_rest) if not free)
    problem = f"cannot split an axis of size {size} into sections {list(sections)}"
    f.require(sum(is_rest) < 2 and not any(f.surely(n < -1) for n in sections), problem)
    f.require(rest >= 0 if any(is_rest) else rest == 0, problem)
    return pieces(x, axis, [rest if free else n for n, free in zip(sections, is_rest)])


@split.reference
def _(x: Array, *, sections: Sequence[int], num: int, axis: int) -> list[Array]:
    sizes = [x.shape[axis] - sum(sections) - 1 if n < 0 else n for n in sections]
    return np.split(x, np.cumsum(sizes)[:-1] if sections else num, axis)


@op(outputs="Y", dtypes=f.ALL, samples=[sample((5, 3, 4), axis=1), sample((5, 2), axis=-1, num=2)])
def unstack(x: Tensor, *, axis: int = 0, num: int = 0) -> list[Tensor]:
    """Each slice of X along `axis`, without that axis. `num` counts them if the size is -1."""
    size = length(x, axis)
    f.require(
        num == 0 or (num > 0 and num == size), f"num is {num}, but axis {axis} has size {size}"
    )
    return [f.squeeze(piece, axis) for piece in equal_pieces(x, axis, num or size, 1)]


unstack.reference(lambda x, *, axis, num: list(np.moveaxis(x, axis, 0)))


@op(dtypes=f.ALL, samples=[sample((5, 3, 4), axis=1), sample((5, 2), axis=-1)])
def unbind(x: Tensor, *, axis: int = 0) -> list[Tensor]:
    """Each slice of X along `axis`, without that axis."""
    return unstack(x, axis=axis)


unbind.reference(lambda x, *, axis: list(np.moveaxis(x, axis, 0)))


@op(
    inputs="Input",
    dtypes=f.ALL,
    samples=[
        sample((5, 9), axes=(1,), starts=(1,), ends=(8,), strides=(3,)),
        sample((4, 5, 6), axes=(0, -1), starts=(-1, 9), ends=(-9, 1), strides=(-1, -2)),
        sample((4, 5, 6), axes=(1,), starts=(2,), ends=(3,), strides=(1,), decrease_axis=(1,)),
    ],
)
def strided_slice(
    input: Tensor,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    strides: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> Tensor:
    """Python's `start:end:stride` on each of `axes`. The axes in `decrease_axis` are removed."""
    f.require(
        len(f.axes_of(axes, input.ndim)) == len(axes) == len(starts) == len(ends) == len(strides),
        f"expected one start, end and stride for each of the axes {list(axes)} of "
        f"{list(input.shape)}, got {list(starts)}, {list(ends)} and {list(strides)}",
    )
    key = [builtins.slice(None)] * input.ndim
    for axis, start, end, stride in zip(axes, starts, ends, strides):
        key[axis] = builtins.slice(start, end, stride)
    y = input[tuple(key)]
    for axis in f.axes_of(decrease_axis, y.ndim):
        f.require(y.shape[axis] == 1, f"cannot remove axis {axis} of a slice {list(y.shape)}")
    return f.squeeze(y, decrease_axis)


@strided_slice.reference
def sliced(
    input: Array,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    decrease_axis: Sequence[int],
    strides: Sequence[int] = (),
) -> Array:
    for axis, start, end, stride in zip(axes, starts, ends, strides or [1] * len(axes)):
        input = input.swapaxes(0, axis)[start:end:stride].swapaxes(0, axis)
    return input.squeeze(tuple(decrease_axis))


@op(
    inputs="Input",
    dtypes=f.ALL,
    samples=[
        sample((4, 5, 6), axes=(0, 2), starts=(1, -4), ends=(99, -1)),
        sample((4, 5, 6), axes=(-2,), starts=(2,), ends=(3,), decrease_axis=(1,)),
    ],
)
def slice(
    input: Tensor,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    decrease_axis: Sequence[int] = (),
) -> Tensor:
    """Python's `start:end` on each of `axes`. The axes in `decrease_axis` are removed."""
    ones = [1] * len(axes)
    return strided_slice(
        input, axes=axes, starts=starts, ends=ends, strides=ones, decrease_axis=decrease_axis
    )


slice.reference(sliced)


@op(
    dtypes=f.ALL,
    samples=[
        sample((3, 7), paddings=(1, 0, 2, 3)),
        sample((2, 3, 4), paddings=(0, 0, 0, 2, 1, 0), pad_value=3),
    ],
)
def pad(x: Tensor, *, paddings: Sequence[int], pad_value: Scalar = 0.0) -> Tensor:
    """Surround X with `pad_value`. `paddings` has a size before and one after each axis."""
    f.require(
        len(paddings) == 2 * x.ndim,
        f"expected {2 * x.ndim} paddings for shape {list(x.shape)}, got {list(paddings)}",
    )
    return f.pad(x, list(zip(paddings[::2], paddings[1::2])), pad_value)


@pad.reference
def _(x: Array, *, paddings: Sequence[int], pad_value: Scalar) -> Array:
    return np.pad(x, np.reshape(paddings, (-1, 2)), constant_values=pad_value) if x.ndim else x


@op(
    dtypes=f.ALL,
    samples=[
        sample((2, 2, 3, 4, 3), paddings=(1, 2, 0, 1, 1, 0)),
        sample((2, 3, 2, 4, 2), paddings=(3, 1, 1, 0, 0, 2), mode="reflect", data_format="NDHWC"),
    ],
    special={"mode": ["replicate", "circular"], "value": [3]},
)
def pad3d(
    x: Tensor,
    *,
    paddings: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Scalar = 0.0,
    data_format: Format3d = "NCDHW",
) -> Tensor:
    """Pad volumes. `paddings` has a size before and one after each of W, H and D, in that order."""
    f.require(
        len(paddings) == 6 and min(paddings) >= 0,
        f"expected 6 paddings of 0 or more, got {list(paddings)}",
    )
    y = channels_first(x, data_format)
    widths = list(zip(paddings[::2], paddings[1::2]))[::-1]
    if mode == "constant":
        return in_format(f.pad(y, widths, value), data_format)
    for axis, (before, after) in enumerate(widths, 2):
        if before == after == 0:
            continue
        size = y.shape[axis]
        f.require(
            size > (max(before, after) if mode == "reflect" else 0),
            f"an axis of size {size} is too short for {mode} padding of {max(before, after)}",
        )
        at, last = f.arange(before + size + after) - before, size - 1
        source = {
            "reflect": last - abs(last - abs(at)),
            "replicate": f.minimum(f.maximum(at, 0), last),
            "circular": at % size,
        }
        if axis < y.ndim - 1:
            y = f.take(y, source[mode], axis)
        else:
            # The last axis is gathered an element at a time, so its middle is copied instead.
            ends = (f.narrow(source[mode], 0, *x) for x in ((0, before), (before + size, after)))
            low, high = (f.take(y, index, axis) for index in ends)
            y = f.concat([low, y, high], axis)
    return in_format(y, data_format)


@pad3d.reference
def _(x: Array, *, paddings: Sequence[int], mode: str, value: Scalar, data_format: str) -> Array:
    sides = dict(zip("WHD", np.reshape(paddings, (3, 2))))
    widths = np.array([sides.get(axis, (0, 0)) for axis in data_format])
    if mode == "constant":
        return np.pad(x, widths, constant_values=value)
    if mode == "reflect":
        return np.pad(x, widths, "reflect")
    return np.pad(x, widths, "edge" if mode == "replicate" else "wrap")
