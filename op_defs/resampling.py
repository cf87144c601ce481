"""Ops that read an image between its pixels."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphops import draw, op, sample
from graphops import formula as f
from graphops.formula import Array, Tensor

from ._sliding import Format2d, Format3d


@dataclass(frozen=True)
class Resize:
    """Along `axis`, `count` outputs lie `distance / steps` input pixels apart.

    Dividing last keeps a position exact when it falls on a pixel.
    """

    axis: int
    count: int
    distance: float
    steps: float

    def positions(self, centre: float = 0.0) -> Tensor:
        outputs = f.cast(f.arange(self.count), f.float64)
        return (outputs + centre) * self.distance / self.steps - centre


def resizes(
    x: Tensor, layout: str, sizes: Sequence[int], scale: Sequence[float], align_corners: bool
) -> Iterator[Resize]:
    """One for each spatial axis, the last first."""
    f.require(x.ndim == len(layout), f"expected {layout} data, got shape {list(x.shape)}")
    axes = [axis for axis, letter in enumerate(layout) if letter in "DHW"]
    f.require(
        len(scale) in (0, 1, len(axes)) and all(map(math.isfinite, scale)),
        f"scale must be one finite number or {len(axes)}, got {list(scale)}",
    )
    for i, axis in reversed(list(enumerate(axes))):
        length, factor = x.shape[axis], scale[i % len(scale)] if scale else 0
        count = math.floor(length * factor) if factor > 0 else sizes[i - len(axes)]
        f.require(
            (length > 0) & (count > 0),
            f"cannot resize {layout[axis]} from {length} to {count}; "
            f"give out_{layout[axis].lower()} or scale",
        )
        if align_corners:
            yield Resize(axis, count, length - 1, f.larger(count - 1, 1))
        else:
            yield Resize(axis, count, *((1, factor) if factor > 0 else (length, count)))


def reference_positions(
    x: Array, layout: str, sizes: Sequence[int], scale: Sequence[float], corners: bool, half: float
) -> Iterator[tuple[int, Array]]:
    """Each spatial axis, and the input position of each output along it."""
    letters = "DHW"[5 - x.ndim :]
    for letter, size, factor in zip(letters, sizes[5 - x.ndim :], itertools.cycle(scale or [0])):
        axis = layout.index(letter)
        length = x.shape[axis]
        i = np.arange(int(length * factor) if factor > 0 else size)
        if corners:
            yield axis, i * (length - 1) / max(len(i) - 1, 1)
        else:
            at = (i + half) / factor if factor > 0 else (i + half) * length / size
            yield axis, np.clip(at - half, 0, length - 1)


@op(
    type="bilinear_interp_v2",
    samples=[
        sample((2, 2, 4, 5), out_h=7, out_w=3),
        sample((2, 2, 4, 5), out_h=3, out_w=8, align_corners=False),
        sample(
            (2, 4, 5, 2), scale=(1.5, 0.7), align_corners=False, align_mode=0, data_layout="NHWC"
        ),
    ],
    special={"out_h": [1]},
)
def bilinear_interp(
    x: Tensor,
    *,
    out_h: int = 0,
    out_w: int = 0,
    out_d: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["bilinear"] = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_layout: Format2d = "NCHW",
) -> Tensor:
    """Resize images by a positive `scale`, or else to `out_h` by `out_w`, blending four pixels.

    Output i reads position i * ratio. Without `align_corners`, `align_mode` 0 reads
    (i + 0.5) * ratio - 0.5 instead, as PyTorch does.
    """
    centre = 0.5 if align_mode == 0 and not align_corners else 0.0
    for resize in list(resizes(x, data_layout, (out_h, out_w), scale, align_corners)):
        axis, last = resize.axis, x.shape[resize.axis] - 1
        at = f.minimum(f.maximum(resize.positions(centre), 0), last)
        low = f.cast(at, f.int64)
        weight = f.reshape(f.astype(at - low, x.dtype), (resize.count, *[1] * (3 - axis)))
        below, above = f.take(x, low, axis), f.take(x, f.minimum(low + 1, last), axis)
        x = (1 - weight) * below + weight * above
    return x


@bilinear_interp.reference
def _(
    x: Array, *, out_h: int, out_w: int, align_corners: bool, align_mode: int, **rest: Any
) -> Array:
    layout, sizes, half = rest["data_layout"], (0, out_h, out_w), 0.5 * (align_mode == 0)
    for axis, at in list(reference_positions(x, layout, sizes, rest["scale"], align_corners, half)):
        rows, (weight, low) = np.moveaxis(x, axis, -1), np.modf(at)
        high = np.minimum(low + 1, x.shape[axis] - 1)
        blend = rows[..., low.astype(int)] * (1 - weight) + rows[..., high.astype(int)] * weight
        x = np.moveaxis(blend, -1, axis)
    return x


@op(
    type="nearest_interp_v2",
    dtypes=f.NUMBERS,
    samples=[
        sample((2, 2, 4, 5), out_h=7, out_w=3),
        sample((2, 4, 5, 2), scale=(1.5, 0.7), align_corners=False, data_layout="NHWC"),
        sample((2, 2, 3, 2, 4), out_d=2, out_h=5, out_w=6, align_corners=False),
    ],
    special={"out_h": [1]},
)
def nearest_interp(
    x: Tensor,
    *,
    out_h: int = 0,
    out_w: int = 0,
    out_d: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["nearest"] = "nearest",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_layout: Literal[Format2d, Format3d] = "NCHW",
) -> Tensor:
    """Resize images or volumes by a positive `scale`, or else to the `out_*` sizes.

    Output i copies pixel floor(i * ratio), or the nearest one with `align_corners`.
    `align_mode` has no effect, and NCHW and NHWC also stand for their 5-d forms.
    """
    layout = data_layout.replace("D", "").replace("H", "DH" if x.ndim == 5 else "H")
    for resize in list(resizes(x, layout, (out_d, out_h, out_w), scale, align_corners)):
        pixel = f.cast(resize.positions() + (0.5 if align_corners else 0.0), f.int64)
        x = f.take(x, pixel, resize.axis)
    return x


@nearest_interp.reference
def _(x: Array, *, out_d: int, out_h: int, out_w: int, align_corners: bool, **rest: Any) -> Array:
    spatial, sizes = "DHW"[5 - x.ndim :], (out_d, out_h, out_w)
    layout = f"N{spatial}C" if rest["data_layout"].endswith("C") else f"NC{spatial}"
    for axis, at in list(reference_positions(x, layout, sizes, rest["scale"], align_corners, 0)):
        x = x.take(np.floor(at + 0.5 * align_corners).astype(int), axis)
    return x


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
    f.require(math.prod(lengths) > 0, f"cannot sample images of size {lengths}")
    pixels = f.reshape(x, (batch, channels, math.prod(lengths)))
    rank, count = len(lengths), math.prod(grid.shape[1:-1])
    points = f.reshape(grid, (batch, 1, *[1] * rank, count, rank))

    # The axes are [batch, channel, *neighbour, point], with the two pixels beside each position.
    sides = 2 if mode == "bilinear" else 1
    index, inside, weights = f.full((), 0, f.int64), f.full((), True, f.bool_), []
    for axis, length in enumerate(lengths):
        at = pixel_position(points[..., -1 - axis], length, padding_mode, align_corners)
        low = f.floor(at) if mode == "bilinear" else f.rint(at)
        side = f.iota((sides, *[1] * (rank - axis)), 0)
        pixel, part = f.cast(low, f.int64) + side, at - low
        inside &= (pixel >= 0) & (pixel < length) & (abs(at) < math.inf)
        index = index * length + pixel
        # A point that is not finite gives NaN in both modes.
        weights.append(f.where(side == 1, part, 1 - part) if sides == 2 else 1 + (low - low))

    flat = f.reshape(f.where(inside, index, 0), (batch, 1, sides**rank * count))
    values = f.reshape(f.take_along_axis(pixels, flat, 2), (batch, channels, *index.shape[2:]))
    terms = math.prod(weights, start=f.where(inside, values, 0))
    blended = f.astype(f.sum(terms, range(2, 2 + rank)), x.dtype)
    return f.reshape(blended, (batch, channels, *grid.shape[1:-1]))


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
    if mode == "nearest":
        at = np.rint(at)
    bordered = np.moveaxis(np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * len(lengths)]), 1, -1)
    batch = np.arange(len(x)).reshape(-1, *[1] * len(lengths))
    out = np.zeros((*grid.shape[:-1], x.shape[1]))
    for corner in np.ndindex(*[2 if mode == "bilinear" else 1] * len(lengths)):
        pixel = np.floor(at) + corner
        index = np.clip(np.nan_to_num(pixel), -1, lengths).astype(int) + 1
        weight = (1 - np.abs(at - pixel)).prod(-1, keepdims=True)
        out += weight * bordered[batch, *np.moveaxis(index, -1, 0)]
    return np.moveaxis(out, -1, 1)
