"""Convolutions: sliding windows, contracted with a filter."""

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
)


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
    x = f.pad(x, margins(padding_algorithm, paddings, lengths, sizes, strides))

    # Both have the axes [batch, group, output, channel, *window, *position].
    grouped = f.reshape(x, (batch, groups, 1, channels, *x.shape[2:]))
    windows = f.windows(grouped, sizes, strides, dilations)
    weights = f.reshape(filter, (1, groups, outputs // groups, channels, *sizes, *[1] * rank))
    summed = range(3, 4 + rank)
    if groups > 1 and f.surely(channels == 1):
        # Depthwise: the matrices would be too thin to repay packing them.
        y = f.sum(windows * weights, summed, keepdims=True)
    else:
        y = f.contract(windows, weights, summed)
    return in_format(f.reshape(y, (batch, outputs, *y.shape[-rank:])), data_format)


def taps(offset: Ints, counts: Ints, strides: Ints, dilations: Ints) -> tuple[Any, ...]:
    """For references: the elements that one weight meets as the window slides."""
    return ..., *(
        slice(at * dilation, at * dilation + count * stride, stride)
        for at, count, stride, dilation in zip(offset, counts, strides, dilations)
    )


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


@op(
    inputs=["Input", "Filter", "Bias"],
    outputs="Output",
    samples=[
        sample((2, 3, 4, 5), (3, 2, 3, 2), paddings=(1, 0)),
        sample((2, 4, 3, 4), (4, 3, 2, 3), (6,), strides=(2, 1), dilations=(1, 2), groups=2),
        sample((2, 3, 4, 2), (2, 3, 3, 3), strides=2, output_padding=(1, 0), data_format="NHWC"),
        sample((2, 2, 3, 4), (2, 2, 3, 3), strides=(2, 3), paddings=1, output_size=(6, 12)),
        sample((2, 2, 4, 5), (2, 3, 3, 4), strides=(2, 1), padding_algorithm="SAME"),
    ],
)
def conv2d_transpose(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1),
    data_format: Format2d = "NCHW",
) -> Tensor:
    """The adjoint of `conv2d`, with Filter [channels, outputs / groups, height, width].

    `output_padding` adds rows and columns at the far edges; `output_size` overrides it.
    """
    x = channels_first(input, data_format)
    f.require(
        groups > 0
        and filter.ndim == 4
        and (filter.shape[0] == x.shape[1]) & (filter.shape[0] % groups == 0),
        f"a Filter of shape {list(filter.shape)} does not fit {x.shape[1]} channels in {groups} "
        "groups; expected [channels, outputs / groups, *window], with channels divisible by groups",
    )
    batch, _, *lengths = x.shape
    channels, per_group, *sizes = filter.shape
    outputs = groups * per_group
    strides = per_axis("strides", strides, 2)
    dilations = per_axis("dilations", [1] if padding_algorithm == "SAME" else dilations, 2)
    sides = margins(padding_algorithm, paddings, lengths, sizes, strides)
    natural = [
        (length - 1) * stride + (size - 1) * dilation + 1 - before - after
        for length, size, stride, dilation, (before, after) in zip(
            lengths, sizes, strides, dilations, sides
        )
    ]
    wanted = output_size or [n + extra for n, extra in zip(natural, output_padding or (0, 0))]
    f.require(
        {len(output_size), len(output_padding)} <= {0, 2},
        "output_size and output_padding take two values each",
    )
    for least, size, slack in zip(natural, wanted, map(max, strides, dilations)):
        f.require(
            (size > 0) & (least <= size) & (size < least + slack),
            f"the output size must be positive, and exceed {natural} by less than the stride "
            f"or dilation, got {list(wanted)}",
        )

    # Both have the axes [batch, group, channel, output, *window, *position].
    pixels = f.reshape(x, (batch, groups, channels // groups, 1, 1, 1, *lengths))
    weights = f.reshape(filter, (1, groups, channels // groups, per_group, *sizes, 1, 1))
    windows = f.reshape(f.contract(pixels, weights, 2), (batch, outputs, *sizes, *lengths))
    canvas = [before + size + after for size, (before, after) in zip(wanted, sides)]
    y = f.overlap_add(windows, (batch, outputs, *canvas), strides, dilations)
    for axis, (size, (before, _)) in enumerate(zip(wanted, sides), 2):
        y = f.narrow(y, axis, before, size)
    if bias is not None:
        y = y + f.reshape(bias, (outputs, 1, 1))
    return in_format(y, data_format)


@conv2d_transpose.reference
def _(
    input: Array,
    filter: Array,
    bias: Array | None,
    *,
    strides: Any,
    paddings: Ints,
    output_padding: Ints,
    output_size: Ints,
    padding_algorithm: Padding,
    groups: int,
    dilations: Any,
    data_format: str,
) -> Array:
    x = np.moveaxis(input, data_format.index("C"), 1)
    lengths, sizes = x.shape[2:], filter.shape[2:]
    strides = np.broadcast_to(strides, 2)
    dilations = np.broadcast_to(1 if padding_algorithm == "SAME" else dilations, 2)
    before, after = np.transpose(
        reference_margins(padding_algorithm, paddings, lengths, sizes, strides)
    )
    reach = np.subtract(lengths, 1) * strides + np.subtract(sizes, 1) * dilations + 1
    end = before + output_size if output_size else reach - after + (output_padding or 0)
    y = np.zeros((len(x), groups * filter.shape[1], *np.maximum(reach, end)))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(filter, groups), np.split(y, groups, 1)):
        for offset in np.ndindex(*sizes):
            met = taps(offset, lengths, strides, dilations)
            ys[met] += np.einsum("nchw,cm->nmhw", xs, ws[..., *offset])
    y = np.moveaxis(y[..., before[0] : end[0], before[1] : end[1]], 1, -1)
    return np.moveaxis(y if bias is None else y + bias.ravel(), -1, data_format.index("C"))
