"""Pooling: the maximum or the mean of each window."""

import math
from typing import Literal, NamedTuple

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Tensor

from ._sliding import (
    Format2d,
    Ints,
    Padding,
    channels_first,
    in_format,
    margins,
    per_axis,
    reference_margins,
)


class Windows(NamedTuple):
    """Values [N, C, kH, kW, outH, outW], and the number that each window's mean divides by."""

    values: Tensor
    counts: Tensor | int


@op(
    samples=[
        sample((2, 3, 6, 4), ksize=(2, 2), strides=(2, 2), pooling_type="max"),
        sample((2, 3, 5, 6), ksize=(3, 2), paddings=(1, 0), pooling_type="avg"),
        sample((2, 2, 6, 7), ksize=3, strides=2, paddings=1, ceil_mode=True, pooling_type="max"),
        sample(
            (2, 2, 6, 7),
            ksize=3,
            strides=2,
            paddings=(1, 1, 0, 1),
            ceil_mode=True,
            exclusive=False,
            pooling_type="avg",
        ),
        sample((2, 5, 6, 3), ksize=3, strides=2, padding_algorithm="SAME", pooling_type="avg"),
        sample((2, 5, 4, 3), global_pooling=True, data_format="NHWC", pooling_type="max"),
        sample((2, 2, 7, 5), ksize=(3, 4), adaptive=True, pooling_type="avg"),
        sample((2, 2, 7, 5), ksize=(2, 3), adaptive=True, pooling_type="max"),
        sample((2, 2, 6, 4), ksize=(2, 2), adaptive=True, pooling_type="avg"),
    ],
)
def pool2d(
    x: Tensor,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Ints = (),
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: Format2d = "NCHW",
) -> Tensor:
    """The maximum or mean of each `ksize` window. With `adaptive`, `ksize` is the output's size.

    `ceil_mode` keeps a last, partial window if it starts before the image ends. An `exclusive`
    mean does not count padding. Of equal maxima, the first gets the gradient.
    """
    x = channels_first(x, data_format)
    lengths = x.shape[2:]
    f.require((lengths[0] > 0) & (lengths[1] > 0), f"cannot pool images of size {list(lengths)}")
    fill = -math.inf if pooling_type == "max" else 0.0
    if global_pooling:
        windows = Windows(x[..., None, None], math.prod(lengths))
    elif adaptive:
        windows = adaptive_windows(x, per_axis("ksize", ksize, 2), fill)
    else:
        sizes, strides = per_axis("ksize", ksize, 2), per_axis("strides", strides, 2)
        sides = margins(padding_algorithm, paddings, lengths, sizes, strides)
        windows = sliding_windows(x, sizes, strides, sides, fill, ceil_mode, exclusive)
    if pooling_type == "max":
        return in_format(first_maximum(windows.values), data_format)
    return in_format(f.sum(windows.values, (2, 3)) / windows.counts, data_format)


def sliding_windows(
    x: Tensor,
    sizes: Ints,
    strides: Ints,
    sides: list[tuple[int, int]],
    fill: float,
    ceil_mode: bool,
    exclusive: bool,
) -> Windows:
    widths, counts = [], []
    for length, size, stride, (before, after) in zip(x.shape[2:], sizes, strides, sides):
        f.require(
            (before < size) & (after < size), f"padding {sides} must be less than ksize {[*sizes]}"
        )
        room = before + length + after - size
        last = room // stride
        if ceil_mode:
            last = f.smaller(-(-room // stride), (before + length - 1) // stride)
        f.require(last >= 0, f"ksize {list(sizes)} does not fit in {list(x.shape[2:])}")
        widths.append((before, f.larger(last * stride + size - before - length, 0)))
        start = f.arange(last + 1) * stride - before
        low, high = (0, length) if exclusive else (-before, length + after)
        counts.append(f.minimum(start + size, high) - f.maximum(start, low))
    values = f.windows(f.pad(x, widths, fill), sizes, strides, (1, 1))
    if all(f.surely(width == 0) for pair in widths for width in pair):
        return Windows(values, math.prod(sizes))
    return Windows(values, counts[0][:, None] * counts[1])


def adaptive_windows(x: Tensor, outputs: Ints, fill: float) -> Windows:
    """Output i covers the inputs from floor(i * length / outputs) to where output i + 1 begins."""
    lengths = x.shape[2:]
    if all(f.surely(length % count == 0) for length, count in zip(lengths, outputs)):
        sizes = [length // count for length, count in zip(lengths, outputs)]
        return Windows(f.windows(x, sizes, sizes, (1, 1)), math.prod(sizes))

    def spans(length: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
        start = f.arange(count) * length // count
        end = ((f.arange(count) + 1) * length + count - 1) // count
        index = start + f.arange((length + 2 * count - 2) // count)[:, None]
        return f.minimum(index, end - 1), index < end, end - start

    (rows, in_rows, heights), (columns, in_columns, widths) = map(spans, lengths, outputs)
    pixels = f.reshape(x, (*x.shape[:2], math.prod(lengths)))
    values = f.take(pixels, rows[:, None, :, None] * lengths[1] + columns[:, None], 2)
    inside = in_rows[:, None, :, None] & in_columns[:, None]
    return Windows(f.where(inside, values, fill), heights[:, None] * widths)


def first_maximum(windows: Tensor) -> Tensor:
    def gradient(g: Tensor, peak: Tensor) -> Tensor:
        place = f.iota(windows.shape, 2) * windows.shape[3] + f.iota(windows.shape, 3)
        place = f.cast(place, f.int32)
        wins = (windows == peak) | (windows != windows)
        first = f.min(f.where(wins, place, 2**31 - 1), (2, 3), keepdims=True)
        return f.where(place == first, g, 0)

    peak = f.custom_gradient(f.max(windows, (2, 3), keepdims=True), (windows, gradient))
    return f.squeeze(peak, (2, 3))


@pool2d.reference
def _(
    x: Array,
    *,
    pooling_type: str,
    ksize: Ints,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: Padding,
    ceil_mode: bool,
    exclusive: bool,
    global_pooling: bool,
    adaptive: bool,
    data_format: str,
) -> Array:
    axes = data_format.index("H"), data_format.index("W")
    lengths = [x.shape[axis] for axis in axes]
    if global_pooling:
        adaptive, ksize = True, (1, 1)
    ksize, strides = (ksize[0], ksize[-1]), (strides[0], strides[-1])
    sides = reference_margins(padding_algorithm, paddings, lengths, ksize, strides)
    for axis, length, size, stride, (before, after) in zip(axes, lengths, ksize, strides, sides):
        if adaptive:
            spans = [(i * length // size, math.ceil((i + 1) * length / size)) for i in range(size)]
        else:
            limit = length + after + (stride - 1 if ceil_mode else 0)
            starts = [at for at in range(-before, length, stride) if at + size <= limit]
            spans = [(at, min(at + size, length + after)) for at in starts]
        pooled = []
        for start, end in spans:
            part = x.take(range(max(start, 0), min(end, length)), axis)
            count = part.shape[axis] if exclusive else end - start
            pooled.append(part.max(axis) if pooling_type == "max" else part.sum(axis) / count)
        x = np.stack(pooled, axis)
    return x
