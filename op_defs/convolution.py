"""Convolutions: sliding windows, contracted with a filter."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Tensor

from ._sliding import (
    Format2d,
    Format3d,
    Ints,
    Padding,
    channels_first,
    in_format,
    margins,
    per_axis,
    reference_margins,
    taps,
)

# Fewer would not fill the vectors of a convolution that gives the input's gradient.
FEWEST_CHANNELS = 16


def convolve(
    input: Tensor,
    filter: Tensor,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: Padding,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Tensor:
    x = channels_first(input, data_format)
    f.require(
        groups > 0
        and filter.ndim == x.ndim
        and (filter.shape[1] * groups == x.shape[1]) & (filter.shape[0] % groups == 0),
        f"a Filter of shape {list(filter.shape)} does not fit {x.shape[1]} channels in {groups} "
        "groups; expected [outputs, channels / groups, *window], with outputs divisible by groups",
    )
    batch, _, *lengths = x.shape
    outputs, channels, *sizes = filter.shape
    rank = len(sizes)
    strides = per_axis("strides", strides, rank)
    dilations = per_axis("dilations", [1] if padding_algorithm == "SAME" else dilations, rank)
    sides = margins(padding_algorithm, paddings, lengths, sizes, strides)
    padded = f.pad(x, sides)

    # Both have the axes [batch, group, output, channel, *window, *position].
    grouped = f.reshape(padded, (batch, groups, 1, channels, *padded.shape[2:]))
    windows = f.windows(grouped, sizes, strides, dilations)
    weights = f.reshape(filter, (1, groups, outputs // groups, channels, *sizes, *[1] * rank))
    # Depthwise, the matrices would be too thin to repay packing them.
    is_depthwise = groups > 1 and f.surely(channels == 1)
    dot = _sum_of_products if is_depthwise else f.contract
    y = dot(windows, weights, range(3, 4 + rank))
    suits = outputs == groups if is_depthwise else channels >= FEWEST_CHANNELS
    if max(strides) == 1 and f.surely(suits):
        y = _with_gradient_by_convolution(y, dot, x, windows, weights, sides, dilations)
    return in_format(f.reshape(y, (batch, outputs, *y.shape[-rank:])), data_format)


def _sum_of_products(a: Tensor, b: Tensor, axes: Ints) -> Tensor:
    return f.sum(a * b, axes, keepdims=True)


def _with_gradient_by_convolution(
    y: Tensor,
    dot: Callable[[Tensor, Tensor, Ints], Tensor],
    x: Tensor,
    windows: Tensor,
    weights: Tensor,
    sides: list[tuple[int, int]],
    dilations: Ints,
) -> Tensor:
    """One convolution with the flipped filter, where the usual gradient is a pass for each tap."""
    rank = len(sides)
    sizes, window = weights.shape[4 : 4 + rank], range(4, 4 + rank)
    spans = [(size - 1) * dilation for size, dilation in zip(sizes, dilations)]
    widths = [(span - before, span - after) for span, (before, after) in zip(spans, sides)]
    if not all(f.surely(n >= 0) for pair in widths for n in pair) or not f.surely(x.size > 0):
        return y
    # It does each tap at every position of the input, which may have many more than the output.
    inputs, outputs = (math.prod(each.shape[-rank:]) for each in (x, y))
    if not (f.surely(math.prod(sizes) > 1) and f.surely(inputs <= 2 * outputs)):
        return y

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        around = f.windows(f.pad(f.squeeze(g, window), widths), sizes, [1] * rank, dilations)
        return f.reshape(dot(around, f.flip(weights, window), [2, *window]), x.shape)

    places = [0, *range(4 + rank, y.ndim)]
    return f.custom_gradient(y, (x, gradient), (weights, lambda g, y: dot(g, windows, places)))


def reference(
    input: Array,
    filter: Array,
    *,
    strides: Any,
    paddings: Ints,
    padding_algorithm: Padding,
    dilations: Any,
    groups: int,
    data_format: str,
) -> Array:
    x = np.moveaxis(input, data_format.index("C"), 1)
    sizes = np.array(filter.shape[2:])
    strides = np.broadcast_to(strides, sizes.shape)
    dilations = np.broadcast_to(1 if padding_algorithm == "SAME" else dilations, sizes.shape)
    sides = reference_margins(padding_algorithm, paddings, x.shape[2:], filter.shape[2:], strides)
    x = np.pad(x, [(0, 0), (0, 0), *sides])
    counts = (x.shape[2:] - (sizes - 1) * dilations - 1) // strides + 1
    y = np.zeros((len(x), len(filter), *counts))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(filter, groups), np.split(y, groups, 1)):
        for offset in np.ndindex(*sizes):
            met = xs[taps(offset, counts, strides, dilations)]
            ys += np.einsum("nc...,mc->nm...", met, ws[..., *offset])
    return np.moveaxis(y, 1, data_format.index("C"))


@op(
    inputs=["Input", "Filter"],
    outputs="Output",
    samples=[
        sample((2, 3, 6, 5), (4, 3, 3, 2), paddings=(1, 0)),
        sample((2, 4, 7, 8), (6, 2, 2, 3), strides=(2, 1), dilations=(1, 2), groups=2),
        sample((2, 5, 6, 3), (2, 3, 3, 3), paddings=(0, 1, 2, 1), data_format="NHWC"),
        sample((2, 2, 6, 7), (3, 2, 3, 4), strides=(2, 3), padding_algorithm="SAME"),
        sample((2, 5, 4, 3), (3, 5, 1, 1), paddings=(1, 1), padding_algorithm="VALID"),
    ],
)
def conv2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Format2d = "NCHW",
) -> Tensor:
    """Cross-correlate images with Filter [outputs, channels / groups, height, width].

    `paddings` holds one size per axis, or a before and after pair. "SAME" pads to give
    ceil(size / stride) positions and ignores `dilations`; "VALID" does not pad.
    """
    return convolve(
        input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


conv2d.reference(reference)


@op(
    inputs=["Input", "Filter"],
    outputs="Output",
    samples=[
        sample((2, 3, 6, 5), (3, 1, 3, 3), paddings=(1, 1), groups=3),
        sample((2, 7, 6, 2), (4, 1, 2, 3), strides=(2, 1), groups=2, data_format="NHWC"),
    ],
    special={"dilations": [(2, 1)], "padding_algorithm": ["SAME"]},
)
def depthwise_conv2d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Format2d = "NCHW",
) -> Tensor:
    """`conv2d` under the name that Paddle uses when `groups` is the number of channels."""
    return convolve(
        input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


depthwise_conv2d.reference(reference)


@op(
    inputs=["Input", "Filter"],
    outputs="Output",
    samples=[
        sample((2, 2, 4, 3, 5), (3, 2, 2, 2, 3), paddings=(1, 0, 1), strides=(2, 1, 1)),
        sample((2, 3, 4, 5, 4), (2, 2, 2, 2, 2), groups=2, data_format="NDHWC"),
    ],
    special={"dilations": [(1, 2, 1)], "padding_algorithm": ["SAME"]},
)
def conv3d(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    dilations: Ints = (1, 1, 1),
    groups: int = 1,
    data_format: Format3d = "NCDHW",
) -> Tensor:
    """`conv2d` for volumes: Filter is [outputs, channels / groups, depth, height, width]."""
    return convolve(
        input, filter, strides, paddings, padding_algorithm, dilations, groups, data_format
    )


conv3d.reference(reference)
