"""Ops that move an image's elements between its pixels, channels and frames."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample, size
from graphops.formula import Array, Tensor

from ._sliding import Format2d, Ints, channels_first, in_format, per_axis, taps

# Batch, channels, height and width; a factor, and a window's height and width.
N, C, H, W, R, KH, KW = map(size, ("N", "C", "H", "W", "R", "KH", "KW"), (2, 3, 4, 5, 2, 3, 2))


def _divided(total: int, what: str, parts: int, name: str) -> int:
    f.require(
        parts > 0 and total % parts == 0,
        f"{what} must be a multiple of a positive {name}, got {total} and {parts}",
    )
    return total // parts


@op(
    dtypes=f.ALL,
    samples=[
        sample((N, C * R * R, H, W), upscale_factor=R),
        sample((N, H, W, C * R * R), upscale_factor=R, data_format="NHWC"),
    ],
)
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, data_format: Format2d = "NCHW") -> Tensor:
    """Spread each r * r channels over a block of r by r pixels, for `upscale_factor` r."""
    x, r = channels_first(x, data_format), upscale_factor
    f.require(r > 0, f"upscale_factor must be positive, got {r}")
    batch, channels, height, width = x.shape
    channels = _divided(channels, "the channels", r * r, "upscale_factor squared")
    blocks = f.transpose(f.reshape(x, (batch, channels, r, r, height, width)), (0, 1, 4, 2, 5, 3))
    return in_format(f.reshape(blocks, (batch, channels, height * r, width * r)), data_format)


@pixel_shuffle.reference
def _(x: Array, *, upscale_factor: int, data_format: str) -> Array:
    x, r = np.moveaxis(x, data_format.index("C"), 1), upscale_factor
    y = np.zeros_like(x[:, :: r * r]).repeat(r, 2).repeat(r, 3)
    for i, j in np.ndindex(r, r):
        y[:, :, i::r, j::r] = x[:, i * r + j :: r * r]
    return np.moveaxis(y, 1, data_format.index("C"))


@op(
    dtypes=f.ALL,
    samples=[
        sample((N, C, H * R, W * R), downscale_factor=R),
        sample((N, H * R, W * R, C), downscale_factor=R, data_format="NHWC"),
    ],
)
def pixel_unshuffle(
    x: Tensor, *, downscale_factor: int = 1, data_format: Format2d = "NCHW"
) -> Tensor:
    """The inverse of `pixel_shuffle`: each block of r by r pixels becomes r * r channels."""
    x, r = channels_first(x, data_format), downscale_factor
    batch, channels, *lengths = x.shape
    height, width = (
        _divided(n, "the height and the width", r, "downscale_factor") for n in lengths
    )
    blocks = f.transpose(f.reshape(x, (batch, channels, height, r, width, r)), (0, 1, 3, 5, 2, 4))
    return in_format(f.reshape(blocks, (batch, channels * r * r, height, width)), data_format)


@pixel_unshuffle.reference
def _(x: Array, *, downscale_factor: int, data_format: str) -> Array:
    x, r = np.moveaxis(x, data_format.index("C"), 1), downscale_factor
    y = np.zeros_like(x[:, :, ::r, ::r]).repeat(r * r, 1)
    for i, j in np.ndindex(r, r):
        y[:, i * r + j :: r * r] = x[:, :, i::r, j::r]
    return np.moveaxis(y, 1, data_format.index("C"))


@op(
    dtypes=f.ALL,
    samples=[
        sample((N, C * R, H, W), groups=R),
        sample((N, H, W, C * R), groups=R, data_format="NHWC"),
    ],
)
def channel_shuffle(x: Tensor, *, groups: int, data_format: Format2d = "NCHW") -> Tensor:
    """Cut the channels into `groups` runs, and take one from each run in turn."""
    x = channels_first(x, data_format)
    batch, channels, *lengths = x.shape
    runs = f.reshape(
        x, (batch, groups, _divided(channels, "the channels", groups, "groups"), *lengths)
    )
    return in_format(f.reshape(f.moveaxis(runs, 1, 2), x.shape), data_format)


@channel_shuffle.reference
def _(x: Array, *, groups: int, data_format: str) -> Array:
    axis = data_format.index("C")
    turn, run = np.divmod(np.arange(x.shape[axis]), groups)
    return x.take(run * (x.shape[axis] // groups) + turn, axis)


@op(
    samples=[
        sample((N * R, size("C", 9), H, W), seg_num=R),
        sample((N * R, H, W, size("C", 7)), seg_num=R, shift_ratio=0.3, data_format="NHWC"),
    ],
    special={"shift_ratio": [0, 0.5]},
)
def temporal_shift(
    x: Tensor, *, seg_num: int, shift_ratio: float = 0.25, data_format: Format2d = "NCHW"
) -> Tensor:
    """Within clips of `seg_num` consecutive images, move some channels by one image.

    The first `shift_ratio` of the channels come from the image before, and as many again from
    the image after. Beyond a clip they are zero.
    """
    x = channels_first(x, data_format)
    f.require(0 <= shift_ratio <= 0.5, f"shift_ratio must be from 0 to 0.5, got {shift_ratio}")
    batch, channels, *lengths = x.shape
    count = _divided(batch, "the batch", seg_num, "seg_num")
    clips = f.moveaxis(f.reshape(x, (count, seg_num, channels, *lengths)), 1, -1)
    # A product that should be whole can fall just short, as 100 * 0.29 does.
    late, early = (math.floor(channels * shift_ratio * n + 1e-9) for n in (1, 2))
    parts = [
        f.pad(f.narrow(clips, 1, 0, late)[..., :-1], [(1, 0)]),
        f.pad(f.narrow(clips, 1, late, early - late)[..., 1:], [(0, 1)]),
        f.narrow(clips, 1, early, channels - early),
    ]
    shifted = f.concat([f.moveaxis(part, -1, 1) for part in parts], 2)
    return in_format(f.reshape(shifted, x.shape), data_format)


@temporal_shift.reference
def _(x: Array, *, seg_num: int, shift_ratio: float, data_format: str) -> Array:
    x = np.moveaxis(x, data_format.index("C"), 1)
    late, early = (int(round(x.shape[1] * n * shift_ratio, 9)) for n in (1, 2))
    y, frame = x.copy(), np.arange(len(x)) % seg_num
    y[:, :early] = 0
    y[frame > 0, :late] = x[frame < seg_num - 1, :late]
    y[frame < seg_num - 1, late:early] = x[frame > 0, late:early]
    return np.moveaxis(y, 1, data_format.index("C"))


def _sides(paddings: Ints) -> list[tuple[int, int]]:
    """Unlike a convolution's, four paddings are top, left, bottom and right."""
    f.require(
        len(paddings) in (1, 2, 4) and min(paddings) >= 0,
        f"paddings must be 2 sizes, or top, left, bottom and right, got {list(paddings)}",
    )
    top, left, bottom, right = [*paddings] * (4 // len(paddings))
    return [(top, bottom), (left, right)]


def _reference_taps(
    lengths: Ints, *, kernel_sizes: Ints, strides: Any, paddings: Ints, dilations: Any
) -> tuple[Array, Iterator[Any]]:
    """The padding of each axis, and what each place in a window meets in the padded image."""
    sides, sizes = np.resize(paddings, (2, 2)).T, np.resize(kernel_sizes, 2)
    strides, dilations = np.resize(strides, 2), np.resize(dilations, 2)
    counts = (sides.sum(1) + lengths - (sizes - 1) * dilations - 1) // strides + 1
    return sides, (taps(at, counts, strides, dilations) for at in np.ndindex(*sizes))


@op(
    outputs="Y",
    samples=[
        sample((2, 3, 6, 5), kernel_sizes=(3, 2), paddings=(1, 0)),
        sample(
            (2, 2, 7, 8), kernel_sizes=2, strides=(2, 3), paddings=(0, 1, 2, 3), dilations=(2, 1)
        ),
    ],
)
def unfold(
    x: Tensor,
    *,
    kernel_sizes: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
) -> Tensor:
    """The sliding windows of images, as columns: [N, channels * window, positions].

    `paddings` holds one size per axis, or those of the top, left, bottom and right.
    """
    sizes = per_axis("kernel_sizes", kernel_sizes, 2)
    strides, dilations = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    y = f.windows(f.pad(channels_first(x, "NCHW"), _sides(paddings)), sizes, strides, dilations)
    return f.reshape(y, (y.shape[0], math.prod(y.shape[1:4]), math.prod(y.shape[4:])))


@unfold.reference
def _(x: Array, **attrs: Any) -> Array:
    sides, places = _reference_taps(x.shape[2:], **attrs)
    x = np.pad(x, [(0, 0), (0, 0), *sides])
    y = np.stack([x[place] for place in places], 2)
    return y.reshape(len(y), y.shape[1] * y.shape[2], y.shape[3] * y.shape[4])


@op(
    outputs="Y",
    samples=[
        sample(
            (N, C * KH * KW, H * W), output_sizes=(H + KH - 1, W + KW - 1), kernel_sizes=(KH, KW)
        ),
        sample(
            (N, C * 4, H * W),
            output_sizes=(2 * H, 3 * W - 5),
            kernel_sizes=2,
            strides=(2, 3),
            paddings=(0, 1, 2, 3),
            dilations=(2, 1),
        ),
    ],
)
def fold(
    x: Tensor,
    *,
    output_sizes: Ints,
    kernel_sizes: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0, 0, 0),
    dilations: Ints = (1, 1),
) -> Tensor:
    """The adjoint of `unfold`: add each column into its window of images of `output_sizes`."""
    f.require(x.ndim == 3, f"expected X [N, channels * window, positions], got {list(x.shape)}")
    lengths = per_axis("output_sizes", output_sizes, 2)
    sizes, sides = per_axis("kernel_sizes", kernel_sizes, 2), _sides(paddings)
    strides, dilations = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    batch, rows, columns = x.shape
    channels = _divided(rows, "the rows of X", math.prod(sizes), "window size")
    canvas = [before + length + after for length, (before, after) in zip(lengths, sides)]
    counts = f.windows(f.full(canvas, 0, x.dtype), sizes, strides, dilations).shape[2:]
    f.require(
        columns == math.prod(counts),
        f"images of {list(lengths)} have {counts[0]} by {counts[1]} windows, got {columns} columns",
    )
    windows = f.reshape(x, (batch, channels, *sizes, *counts))
    y = f.overlap_add(windows, (batch, channels, *canvas), strides, dilations)
    return f.narrow(f.narrow(y, 2, sides[0][0], lengths[0]), 3, sides[1][0], lengths[1])


@fold.reference
def _(x: Array, *, output_sizes: Ints, **attrs: Any) -> Array:
    height, width = output_sizes[0], output_sizes[-1]
    ((top, bottom), (left, right)), places = _reference_taps((height, width), **attrs)
    window = attrs["kernel_sizes"][0] * attrs["kernel_sizes"][-1]
    y = np.zeros((len(x), x.shape[1] // window, top + height + bottom, left + width + right))
    for i, place in enumerate(places):
        y[place] += x[:, i::window].reshape(y[place].shape)
    return y[..., top : top + height, left : left + width]
