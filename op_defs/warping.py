"""Ops that read an image at positions which are data."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Tensor

from ._sliding import Ints, channels_first, clamped, per_axis

# Batch, height and width; groups, and each group's channels and outputs.
N, H, W, G, C, M = map(size, "NHWGCM", (2, 3, 4, 2, 2, 3))
FEWEST_CHANNELS_LAST = 8


def read_at(x: Tensor, positions: Sequence[Tensor], lows: Sequence[Tensor], sides: int) -> Tensor:
    """[batch, channel, point]: a blend of `sides` pixels along each axis, with zeros outside.

    Each axis has its `positions`, and the first pixels to blend. They have the axes
    [batch, channel, *neighbour, point], with one channel and one neighbour.
    """
    batch, channels, *lengths = x.shape
    f.require(math.prod(lengths) > 0, f"cannot sample images of size {lengths}")
    pixels, rank = f.reshape(x, (batch, channels, math.prod(lengths))), len(lengths)
    index, inside, weights = f.full((), 0, f.int64), f.full((), True, f.bool_), []
    for axis, (length, at, low) in enumerate(zip(lengths, positions, lows)):
        side = f.iota((sides, *[1] * (rank - axis)), 0)
        # Few vector units convert floats to int64. What saturates in int32 lies outside.
        whole = f.cast(low, f.int32) if f.is_float(low.dtype) and f.surely(length < 2**31) else low
        pixel, part = f.cast(whole, f.int64) + side, at - low
        inside &= (pixel >= 0) & (pixel < length) & (abs(at) < math.inf)
        index = index * length + pixel
        # A point that is not finite gives NaN, also where nothing is blended.
        weights.append(f.where(side == 1, part, 1 - part) if sides == 2 else 1 + (low - low))

    # These are worked out once for all channels.
    weight = math.prod(weights[1:], start=weights[0])
    parts = clamped(f.where(inside, index, 0), pixels.shape[-1]), f.astype(inside, f.int32), weight
    taps = [f.broadcast_to(each, index.shape) for each in parts]
    corners, points = sides**rank, index.shape[-1]
    if not f.surely(channels >= FEWEST_CHANNELS_LAST):
        return _blended(pixels[:, :, None], taps, (batch, 1, corners, points), 3)
    # With the channels last, one index serves a whole vector.
    pixels = f.transpose(pixels, [0, 2, 1])[:, None]
    return f.transpose(_blended(pixels, taps, (batch, corners, points, 1), 2), [0, 2, 1])


def _blended(pixels: Tensor, taps: Sequence[Tensor], shape: Sequence[int], axis: int) -> Tensor:
    """The pixels and points lie along `axis`, and the corners along the one before."""
    index, inside, weight = (f.reshape(each, shape) for each in taps)
    return f.sum(f.where(inside != 0, f.take_along_axis(pixels, index, axis), 0) * weight, axis - 1)


def reference_read(x: Array, at: Array, sides: int) -> Array:
    """[batch, channel, *point], for positions [batch, *point, axis]."""
    lengths = x.shape[2:]
    bordered = np.moveaxis(np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * len(lengths)]), 1, -1)
    batch = np.arange(len(x)).reshape(-1, *[1] * (at.ndim - 2))
    out = np.zeros((*at.shape[:-1], x.shape[1]))
    for corner in np.ndindex(*[sides] * len(lengths)):
        pixel = np.floor(at) + corner
        index = np.clip(np.nan_to_num(pixel), -1, lengths).astype(int) + 1
        weight = (1 - np.abs(at - pixel)).prod(-1, keepdims=True)
        out += weight * bordered[batch, *np.moveaxis(index, -1, 0)]
    return np.moveaxis(out, -1, 1)


@op(
    type="grid_sampler",
    inputs=["X", "Grid"],
    outputs="Output",
    samples=[
        sample((2, 3, 4, 5), draw((2, 3, 4, 2), -1.5, 1.5)),
        sample((2, 2, 4, 5), draw((2, 3, 4, 2), -4, 4), padding_mode="reflection"),
        sample((2, 2, 4, 5), (2, 3, 4, 2), padding_mode="reflection", align_corners=False),
        sample(
            (2, 2, 3, 4, 3),
            draw((2, 2, 2, 3, 3), -1.5, 1.5),
            padding_mode="border",
            align_corners=False,
        ),
    ],
    special={"mode": ["nearest"]},
)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """Read images X at the (x, y) points of Grid [N, outH, outW, 2], or volumes at (x, y, z).

    -1 and 1 are the centres of the outer pixels with `align_corners`, and otherwise their edges.
    """
    f.require(
        x.ndim == grid.ndim
        and x.ndim in (4, 5)
        and (grid.shape[-1] == x.ndim - 2) & (grid.shape[0] == x.shape[0]),
        "expected X [N, C, H, W] and Grid [N, outH, outW, 2], or their 5-d forms, "
        f"got {list(x.shape)} and {list(grid.shape)}",
    )
    batch, channels, *lengths = x.shape
    rank, count = len(lengths), math.prod(grid.shape[1:-1])
    points = f.reshape(grid, (batch, 1, *[1] * rank, count, rank))
    positions = [
        pixel_position(points[..., -1 - axis], length, padding_mode, align_corners)
        for axis, length in enumerate(lengths)
    ]
    lows = [*map(f.floor if mode == "bilinear" else f.rint, positions)]
    y = f.astype(read_at(x, positions, lows, 2 if mode == "bilinear" else 1), x.dtype)
    return f.reshape(y, (batch, channels, *grid.shape[1:-1]))


def pixel_position(point: Tensor, length: int, padding_mode: str, align_corners: bool) -> Tensor:
    span, margin = (length - 1, 0.0) if align_corners else (length, 0.5)
    at = (point + 1) * (span / 2)
    if padding_mode == "reflection":
        at = span - abs(at % (2 * f.larger(span, 1)) - span)
    at = at - margin
    if padding_mode == "zeros":
        return at
    return f.where(at <= 0, 0, f.where(at >= length - 1, length - 1, at))


@grid_sample.reference
def _(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: bool) -> Array:
    lengths, points = np.array(x.shape[2:]), grid[..., ::-1]
    if padding_mode == "reflection":
        laps = np.floor((points + 1) / 2)
        points = (points - 2 * laps) * np.where(laps % 2, -1, 1)
    at = (points * (lengths - align_corners) + lengths - 1) / 2
    if padding_mode != "zeros":
        at = np.clip(at, 0, lengths - 1)
    return reference_read(x, at, 2) if mode == "bilinear" else reference_read(x, np.rint(at), 1)


@op(
    inputs="Theta",
    outputs="Output",
    samples=[
        sample((N, 2, 3), output_shape=(N, 1, H, W)),
        sample((N, 3, 4), output_shape=(N, 1, size("D", 2), H, W), align_corners=False),
    ],
)
def affine_grid(theta: Tensor, *, output_shape: Ints = (), align_corners: bool = True) -> Tensor:
    """The Grid with which `grid_sample` warps images by the matrices Theta [N, 2, 3].

    Each pixel of `output_shape` [N, C, H, W] gets Theta @ (x, y, 1), where x and y run from -1 to
    1. Volumes take [N, 3, 4] and [N, C, D, H, W]. N and C of `output_shape` are not used.
    """
    lengths = output_shape[2:]
    rank = len(lengths)
    f.require(
        rank in (2, 3) and min(lengths) > 0 and f.shapes_agree(theta.shape[1:], (rank, rank + 1)),
        "expected Theta [N, 2, 3] and a positive output_shape [N, C, H, W], or their 3-d forms, "
        f"got {list(theta.shape)} and {list(output_shape)}",
    )
    columns = f.reshape(theta, (theta.shape[0], *[1] * rank, rank, rank + 1))
    grid = columns[..., rank]
    for axis, length in enumerate(lengths):
        span = max(length - align_corners, 1)
        odd = f.astype(2 * f.iota((*lengths, 1), axis) + 1, theta.dtype)
        grid = grid + columns[..., rank - 1 - axis] * (odd / span - length / span)
    return grid


@affine_grid.reference
def _(theta: Array, *, output_shape: Ints, align_corners: bool) -> Array:
    ends = [(n, 1 if align_corners and n > 1 else (n - 1) / n) for n in output_shape[2:]]
    axes = np.meshgrid(*(np.linspace(-end, end, n) for n, end in ends), indexing="ij")
    points = np.stack([*axes[::-1], np.ones_like(axes[0])], -1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points))


@op(
    inputs=["Input", "Offset", "Filter", "Mask"],
    outputs="Output",
    samples=[
        sample(
            (N, C, H, W + 1),
            draw((N, 12, H, W), -2, 2),
            (M, C, 3, 2),
            (N, 6, H, W),
            paddings=(1, 0),
        ),
        sample(
            (N, 3 * G * C, 2 * H, W + 2),
            draw((N, 3 * 8, H, W), -2, 2),
            (G * M, 3 * C, 2, 2),
            strides=(2, 1),
            dilations=(1, 2),
            groups=G,
            deformable_groups=3,
        ),
    ],
)
def deformable_conv(
    input: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    """`conv2d` in which each tap moves by an Offset, reads between pixels, and is scaled by Mask.

    Mask is [N, deformable_groups * window, outH, outW]. Offset has twice its channels: a step
    down and a step to the right for each. Each of `deformable_groups` serves a run of channels.
    """
    batch, channels, *lengths = channels_first(input, "NCHW").shape
    f.require(
        min(groups, deformable_groups) > 0
        and filter.ndim == 4
        and (filter.shape[1] * groups == channels)
        & (filter.shape[0] % groups == 0)
        & (channels % deformable_groups == 0),
        f"a Filter of shape {list(filter.shape)} does not fit {channels} channels in {groups} "
        f"groups and {deformable_groups} deformable groups",
    )
    f.require(
        len(paddings) in (1, 2) and min(paddings) >= 0,
        f"paddings must be 2 sizes, got {list(paddings)}",
    )
    outputs, per_group, *sizes = filter.shape
    strides, dilations = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    paddings = paddings[0], paddings[-1]
    canvas = f.full([n + 2 * padding for n, padding in zip(lengths, paddings)], 0, input.dtype)
    taps = f.windows(canvas, sizes, strides, dilations).shape
    window, counts = math.prod(sizes), taps[2:]
    for name, given, each in (("Offset", offset, 2), ("Mask", mask, 1)):
        shape = [batch, deformable_groups * window * each, *counts]
        if given is not None:
            f.require(
                f.shapes_agree(given.shape, shape),
                f"expected {name} {shape}, got {list(given.shape)}",
            )

    # Each deformable group is read as an image of its own.
    images = batch * deformable_groups
    steps = f.reshape(offset, (images, *sizes, 2, *counts))
    positions, lows = [], []
    for axis, (stride, dilation, padding) in enumerate(zip(strides, dilations, paddings)):
        home = f.iota(taps, axis) * dilation + f.iota(taps, 2 + axis) * stride - padding
        step = steps[:, :, :, axis]
        # A whole step, as a new layer's zeros are, leaves the checker no doubt about the pixel.
        whole = f.floor(step) == step
        low = f.where(whole, home + f.cast(step, f.int64), f.cast(f.floor(home + step), f.int64))
        positions.append(f.reshape(home + step, (images, 1, 1, 1, math.prod(taps))))
        lows.append(f.reshape(low, positions[-1].shape))
    x = f.reshape(input, (images, channels // deformable_groups, *lengths))
    columns = read_at(x, positions, lows, 2)
    if mask is not None:
        columns = columns * f.reshape(mask, (images, 1, math.prod(taps)))

    # Both have the axes [batch, group, output, channel and tap, position].
    columns = f.reshape(columns, (batch, groups, 1, per_group * window, math.prod(counts)))
    weights = f.reshape(filter, (1, groups, outputs // groups, per_group * window, 1))
    y = f.astype(f.contract(columns, weights, 3), input.dtype)
    return f.reshape(y, (batch, outputs, *counts))


@deformable_conv.reference
def reference_deformable(
    input: Array,
    offset: Array,
    filter: Array,
    mask: Array | None = None,
    *,
    deformable_groups: int,
    groups: int,
    **attrs: Any,
) -> Array:
    sizes = filter.shape[2:]
    corners = (
        np.moveaxis(np.indices(offset.shape[2:]), 0, -1) * attrs["strides"] - attrs["paddings"]
    )
    y = np.zeros((len(input), len(filter), *offset.shape[2:]))
    for tap, place in enumerate(np.ndindex(*sizes)):
        parts = []
        for group, x in enumerate(np.split(input, deformable_groups, 1)):
            own = group * math.prod(sizes) + tap
            step = np.moveaxis(offset[:, 2 * own : 2 * own + 2], 1, -1)
            met = reference_read(x, corners + np.multiply(place, attrs["dilations"]) + step, 2)
            parts.append(met if mask is None else met * mask[:, own, None])
        read = np.split(np.concatenate(parts, 1), groups, 1)
        for xs, ws, ys in zip(read, np.split(filter, groups), np.split(y, groups, 1)):
            ys += np.einsum("nchw,mc->nmhw", xs, ws[..., *place])
    return y


@op(
    inputs=["Input", "Offset", "Filter"],
    outputs="Output",
    samples=[
        sample((N, C, H, W + 1), draw((N, 12, H, W), -2, 2), (M, C, 3, 2), paddings=(1, 0)),
        sample(
            (2, 6, 4, W + 2),
            draw((2, 3 * 8, 2, W), -2, 2),
            (4, 3, 2, 2),
            strides=(2, 1),
            dilations=(1, 2),
            groups=2,
            deformable_groups=3,
        ),
    ],
)
def deformable_conv_v1(
    input: Tensor,
    offset: Tensor,
    filter: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
) -> Tensor:
    """`deformable_conv` without a Mask, under the name that Paddle gives it."""
    return deformable_conv(
        input,
        offset,
        filter,
        strides=strides,
        paddings=paddings,
        dilations=dilations,
        deformable_groups=deformable_groups,
        groups=groups,
    )


deformable_conv_v1.reference(reference_deformable)
