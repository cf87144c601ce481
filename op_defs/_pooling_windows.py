"""The windows that pooling reduces, for any number of spatial axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphops import formula as f
from graphops.formula import Tensor

from ._sliding import Ints, Padding, margins, per_axis


@dataclass(frozen=True)
class Windows:
    # The axes are [batch, channel, *window, *position].
    values: Tensor
    # What each window's mean divides by.
    counts: Tensor | int
    # For each spatial axis, where each window begins in the image.
    starts: Sequence[Tensor]

    @property
    def axes(self) -> range:
        return range(2, 2 + len(self.starts))

    def mean(self) -> Tensor:
        return f.sum(self.values, self.axes) / self.counts

    def maximum(self) -> Tensor:
        def gradient(g: Tensor, peak: Tensor) -> Tensor:
            return f.where(self._places() == self._first(peak), g, 0)

        peak = f.max(self.values, self.axes, keepdims=True)
        return f.squeeze(f.custom_gradient(peak, (self.values, gradient)), self.axes)

    def position_of_maximum(self, lengths: Ints) -> Tensor:
        """Where in the flattened image the first maximum lies."""
        f.require(math.prod(lengths) <= 2**31, f"int32 cannot index images of {list(lengths)}")
        place = f.squeeze(self._first(f.max(self.values, self.axes, keepdims=True)), self.axes)
        sizes = [self.values.shape[axis] for axis in self.axes]
        position = f.full((), 0, f.int64)
        for axis, (start, length) in enumerate(zip(self.starts, lengths)):
            offset = place // math.prod(sizes[axis + 1 :]) % sizes[axis]
            # Padding comes first only in a window that is all -inf.
            position = position * length + f.maximum(along(start, axis, len(sizes)) + offset, 0)
        return f.cast(position, f.int32)

    def _places(self) -> Tensor:
        """The elements of a window, numbered in order."""
        shape = self.values.shape
        places = f.iota(shape, 2)
        for axis in self.axes[1:]:
            places = places * shape[axis] + f.iota(shape, axis)
        return f.cast(places, f.int32)

    def _first(self, peak: Tensor) -> Tensor:
        wins = (self.values == peak) | (self.values != self.values)
        return f.min(f.where(wins, self._places(), 2**31 - 1), self.axes, keepdims=True)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """Spread the axes of `x` over groups of `rank` axes, each at place `axis` of its group."""
    return f.reshape(x, [size if i == axis else 1 for size in x.shape for i in range(rank)])


def windows_of(
    x: Tensor,
    pooling_type: str,
    ksize: Ints,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: Padding,
    ceil_mode: bool,
    exclusive: bool,
    global_pooling: bool,
    adaptive: bool,
) -> Windows:
    lengths, rank = x.shape[2:], x.ndim - 2
    for length in lengths:
        f.require(length > 0, f"cannot pool images of size {list(lengths)}")
    fill = -math.inf if pooling_type == "max" else 0.0
    if global_pooling:
        return Windows(x[..., *[None] * rank], math.prod(lengths), [f.arange(1)] * rank)
    sizes = per_axis("ksize", ksize, rank)
    if adaptive:
        return _adaptive(x, sizes, fill)
    strides = per_axis("strides", strides, rank)
    sides = margins(padding_algorithm, paddings, lengths, sizes, strides)
    return _sliding(x, sizes, strides, sides, fill, ceil_mode, exclusive)


def _sliding(
    x: Tensor,
    sizes: Ints,
    strides: Ints,
    sides: list[tuple[int, int]],
    fill: float,
    ceil_mode: bool,
    exclusive: bool,
) -> Windows:
    widths, starts, counts = [], [], []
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
        starts.append(start)
        counts.append(f.minimum(start + size, high) - f.maximum(start, low))
    values = f.windows(f.pad(x, widths, fill), sizes, strides, [1] * len(sizes))
    if all(f.surely(width == 0) for pair in widths for width in pair):
        return Windows(values, math.prod(sizes), starts)
    return Windows(values, _outer_product(counts), starts)


def _adaptive(x: Tensor, outputs: Ints, fill: float) -> Windows:
    """Output i covers the inputs from floor(i * length / outputs) to where output i + 1 begins."""
    lengths, rank = x.shape[2:], len(outputs)
    starts = [f.arange(count) * length // count for length, count in zip(lengths, outputs)]
    if all(f.surely(length % count == 0) for length, count in zip(lengths, outputs)):
        sizes = [length // count for length, count in zip(lengths, outputs)]
        return Windows(f.windows(x, sizes, sizes, [1] * rank), math.prod(sizes), starts)

    index, inside, counts = f.full((), 0, f.int64), f.full((), True, f.bool_), []
    for axis, (length, count, start) in enumerate(zip(lengths, outputs, starts)):
        end = ((f.arange(count) + 1) * length + count - 1) // count
        at = start + f.arange((length + 2 * count - 2) // count)[:, None]
        index = index * length + along(f.minimum(at, end - 1), axis, rank)
        inside &= along(at < end, axis, rank)
        counts.append(end - start)
    values = f.take(f.reshape(x, (*x.shape[:2], math.prod(lengths))), index, 2)
    return Windows(f.where(inside, values, fill), _outer_product(counts), starts)


def _outer_product(vectors: Sequence[Tensor]) -> Tensor:
    first, *rest = (along(x, axis, len(vectors)) for axis, x in enumerate(vectors))
    return math.prod(rest, start=first)
