"""Resizing signals, images and volumes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Tensor

from ._sliding import Format2d, Format3d, clamped, layout_of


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

    def along(self, values: Tensor, x: Tensor) -> Tensor:
        """One value for each output, shaped to broadcast with `x`."""
        return f.reshape(values, (self.count, *[1] * (x.ndim - 1 - self.axis)))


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


def in_turn(x: Tensor, steps: Iterable[Resize]) -> list[Resize]:
    """The last axis is read an element at a time, so it is resized while the others are short."""
    last, *others = steps
    shrinking = [each for each in others if f.surely(each.count < x.shape[each.axis])]
    return [*shrinking, last, *(each for each in others if all(each is not y for y in shrinking))]


def reference_positions(
    x: Array,
    sizes: Sequence[int],
    half: float,
    *,
    scale: Sequence[float],
    align_corners: bool,
    data_layout: str,
    **unused: Any,
) -> Iterator[tuple[int, Array]]:
    """Each spatial axis, and the input position of each output along it."""
    letters = "DHW"[5 - x.ndim :]
    layout = f"N{letters}C" if data_layout.endswith("C") else f"NC{letters}"
    for letter, size, factor in zip(letters, sizes[5 - x.ndim :], itertools.cycle(scale or [0])):
        axis = layout.index(letter)
        length = x.shape[axis]
        i = np.arange(int(length * factor) if factor > 0 else size)
        if align_corners:
            yield axis, i * (length - 1) / max(len(i) - 1, 1)
        else:
            at = (i + half) / factor if factor > 0 else (i + half) * length / size
            yield axis, at - half


def blend(
    x: Tensor,
    layout: str,
    sizes: Sequence[int],
    scale: Sequence[float],
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    """Resize each spatial axis in turn, along straight lines between its pixels."""
    centre = 0.5 if align_mode == 0 and not align_corners else 0.0
    for resize in in_turn(x, resizes(x, layout, sizes, scale, align_corners)):
        axis, last = resize.axis, x.shape[resize.axis] - 1
        at = f.minimum(f.maximum(resize.positions(centre), 0), last)
        low = f.cast(at, f.int64)
        weight = resize.along(f.astype(at - low, x.dtype), x)
        below, above = f.take(x, low, axis), f.take(x, f.minimum(low + 1, last), axis)
        x = (1 - weight) * below + weight * above
    return x


def reference_blend(
    x: Array, *, out_d: int, out_h: int, out_w: int, align_mode: int, **rest: Any
) -> Array:
    sizes, half = (out_d, out_h, out_w), 0.5 * (align_mode == 0)
    for axis, at in list(reference_positions(x, sizes, half, **rest)):
        rows, (weight, low) = np.moveaxis(x, axis, -1), np.modf(at.clip(0, x.shape[axis] - 1))
        high = np.minimum(low + 1, x.shape[axis] - 1)
        mixed = rows[..., low.astype(int)] * (1 - weight) + rows[..., high.astype(int)] * weight
        x = np.moveaxis(mixed, -1, axis)
    return x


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
    return blend(x, data_layout, (out_h, out_w), scale, align_corners, align_mode)


bilinear_interp.reference(reference_blend)


@op(
    type="linear_interp_v2",
    samples=[
        sample((2, 3, 5), out_w=8),
        sample((2, 7, 3), scale=0.6, align_corners=False, align_mode=0, data_layout="NHWC"),
    ],
    special={"out_w": [1]},
)
def linear_interp(
    x: Tensor,
    *,
    out_h: int = 0,
    out_w: int = 0,
    out_d: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["linear"] = "linear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_layout: Format2d = "NCHW",
) -> Tensor:
    """`bilinear_interp` for signals [N, C, W], which NCHW stands for, or else [N, W, C]."""
    return blend(x, layout_of(data_layout, 1), (out_w,), scale, align_corners, align_mode)


linear_interp.reference(reference_blend)


@op(
    type="trilinear_interp_v2",
    samples=[
        sample((2, 2, 3, 4, 5), out_d=4, out_h=7, out_w=3),
        sample(
            (2, 3, 4, 5, 2),
            scale=(2, 1.5, 0.7),
            align_corners=False,
            align_mode=0,
            data_layout="NDHWC",
        ),
    ],
    special={"out_d": [1]},
)
def trilinear_interp(
    x: Tensor,
    *,
    out_h: int = 0,
    out_w: int = 0,
    out_d: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["trilinear"] = "trilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_layout: Literal[Format2d, Format3d] = "NCHW",
) -> Tensor:
    """`bilinear_interp` for volumes. NCHW and NHWC stand for their 5-d forms."""
    sizes = out_d, out_h, out_w
    return blend(x, layout_of(data_layout, 3), sizes, scale, align_corners, align_mode)


trilinear_interp.reference(reference_blend)


@op(
    type="bicubic_interp_v2",
    samples=[
        sample((2, 2, 4, 5), out_h=7, out_w=3),
        sample((2, 4, 5, 2), scale=(1.5, 0.7), align_corners=False, data_layout="NHWC"),
    ],
    special={"out_h": [1]},
)
def bicubic_interp(
    x: Tensor,
    *,
    out_h: int = 0,
    out_w: int = 0,
    out_d: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["bicubic"] = "bicubic",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_layout: Format2d = "NCHW",
) -> Tensor:
    """Resize images as `bilinear_interp` does, by cubic convolution over 16 pixels with a = -0.75.

    Without `align_corners`, output i reads (i + 0.5) * ratio - 0.5, whatever `align_mode` is.
    Beyond the edge, the edge's pixels repeat.
    """
    a = -0.75
    for resize in in_turn(x, resizes(x, data_layout, (out_h, out_w), scale, align_corners)):
        axis, length = resize.axis, x.shape[resize.axis]
        at = resize.positions(0.0 if align_corners else 0.5)
        low = f.cast(f.floor(at), f.int64)
        part = resize.along(f.astype(at - low, x.dtype), x)
        terms = []
        for tap in (-1, 0, 1, 2):
            d = abs(part - tap)
            if tap in (0, 1):
                weight = ((a + 2) * d - (a + 3)) * d * d + 1
            else:
                weight = a * (((d - 5) * d + 8) * d - 4)
            terms.append(weight * f.take(x, clamped(low + tap, length), axis))
        x = sum(terms[1:], terms[0])
    return x


@bicubic_interp.reference
def _(x: Array, *, out_h: int, out_w: int, **rest: Any) -> Array:
    for axis, at in list(reference_positions(x, (0, out_h, out_w), 0.5, **rest)):
        t, pixels = at % 1, np.floor(at).astype(int) + np.arange(-1, 3)[:, None]
        s = 1 - t
        weights = (
            -0.75 * t * s * s,
            s * (1 + t - 1.25 * t * t),
            t * (1 + s - 1.25 * s * s),
            -0.75 * s * t * t,
        )
        rows = np.moveaxis(x, axis, -1).take(pixels, -1, mode="clip")
        x = np.moveaxis((rows * weights).sum(-2), -1, axis)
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
    layout = layout_of(data_layout, 3 if x.ndim == 5 else 2)
    for resize in in_turn(x, resizes(x, layout, (out_d, out_h, out_w), scale, align_corners)):
        pixel = f.cast(resize.positions() + (0.5 if align_corners else 0.0), f.int64)
        x = f.take(x, clamped(pixel, x.shape[resize.axis]), resize.axis)
    return x


@nearest_interp.reference
def _(x: Array, *, out_d: int, out_h: int, out_w: int, align_corners: bool, **rest: Any) -> Array:
    sizes = out_d, out_h, out_w
    for axis, at in list(reference_positions(x, sizes, 0, align_corners=align_corners, **rest)):
        x = x.take(np.floor(at + 0.5 * align_corners).astype(int), axis, mode="clip")
    return x
