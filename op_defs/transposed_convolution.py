"""Transposed convolutions: each pixel scales the filter, and the overlapping copies are added."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from graphops import formula as f
from graphops import op, sample, size
from graphops.formula import Array, Tensor

from ._sliding import (
    Format2d,
    Format3d,
    Ints,
    Padding,
    channels_first,
    in_format,
    layout_of,
    margins,
    per_axis,
    reference_margins,
    taps,
)

# Batch, channels and outputs; a volume's sides; a window's width, a stride, and groups.
N, C, M, D, H, W, K, S, G = map(size, "NCMDHWKSG", (2, 2, 3, 3, 2, 4, 3, 2, 2))


def spread(
    input: Tensor,
    filter: Tensor,
    bias: Tensor | None,
    strides: Ints,
    paddings: Ints,
    output_padding: Ints,
    output_size: Ints,
    padding_algorithm: Padding,
    groups: int,
    dilations: Ints,
    data_format: str,
) -> Tensor:
    x = channels_first(input, data_format)
    f.require(
        groups > 0
        and filter.ndim == x.ndim
        and (filter.shape[0] == x.shape[1]) & (filter.shape[0] % groups == 0),
        f"a Filter of shape {list(filter.shape)} does not fit {x.shape[1]} channels in {groups} "
        "groups; expected [channels, outputs / groups, *window], with channels divisible by groups",
    )
    batch, _, *lengths = x.shape
    channels, per_group, *sizes = filter.shape
    outputs, rank = groups * per_group, len(sizes)
    strides = per_axis("strides", strides, rank)
    dilations = per_axis("dilations", [1] if padding_algorithm == "SAME" else dilations, rank)
    sides = margins(padding_algorithm, paddings, lengths, sizes, strides)
    natural = [
        (length - 1) * stride + (width - 1) * dilation + 1 - before - after
        for length, width, stride, dilation, (before, after) in zip(
            lengths, sizes, strides, dilations, sides
        )
    ]
    wanted = output_size or [n + extra for n, extra in zip(natural, output_padding or [0] * rank)]
    f.require(
        {len(output_size), len(output_padding)} <= {0, rank},
        f"output_size and output_padding take {rank} values each",
    )
    for least, n, slack in zip(natural, wanted, map(max, strides, dilations)):
        f.require(
            (n > 0) & (least <= n) & (n < least + slack),
            f"the output size must be positive, and exceed {natural} by less than the stride "
            f"or dilation, got {list(wanted)}",
        )

    # Both have the axes [batch, group, channel, output, *window, *position].
    pixels = f.reshape(x, (batch, groups, channels // groups, 1, *[1] * rank, *lengths))
    weights = f.reshape(filter, (1, groups, channels // groups, per_group, *sizes, *[1] * rank))
    canvas = [before + n + after for n, (before, after) in zip(wanted, sides)]
    is_depthwise = groups > 1 and f.surely(channels == groups)
    times = operator.mul if is_depthwise else partial(f.contract, axes=2)
    has_phases = all(f.surely(size % stride == 0) for size, stride in zip(sizes, strides))
    if has_phases and max(dilations) == 1 < strides[-1]:
        y = _by_phases(times, weights, pixels, strides, canvas)
    else:
        windows = times(weights, pixels)
        y = f.overlap_add(windows, (*windows.shape[:4], *canvas), strides, dilations)
    y = f.reshape(y, (batch, outputs, *y.shape[4:]))
    for axis, (n, (before, _)) in enumerate(zip(wanted, sides), 2):
        y = f.narrow(y, axis, before, n)
    if bias is not None:
        y = y + f.reshape(bias, (outputs, *[1] * rank))
    return in_format(y, data_format)


def _by_phases(
    times: Callable[..., Tensor], weights: Tensor, pixels: Tensor, strides: Ints, canvas: Ints
) -> Tensor:
    """The outputs that lie a stride apart share their taps, and are added up side by side."""
    rank, ones = len(strides), [1] * len(strides)
    pairs = [n for size, s in zip(weights.shape[4:], strides) for n in (size // s, s)]
    first, second = range(4, 4 + 2 * rank, 2), range(5, 4 + 2 * rank, 2)
    phases = f.transpose(
        f.reshape(weights, (*weights.shape[:4], *pairs)), [*range(4), *second, *first]
    )
    windows = times(phases[..., *[None] * rank], pixels[:, :, :, :, *[None] * rank])
    counts = [-(-n // stride) for n, stride in zip(canvas, strides)]
    y = f.overlap_add(windows, (*windows.shape[: 4 + rank], *counts), ones, ones)
    y = f.transpose(y, [*range(4), *(4 + i + n for i in range(rank) for n in (rank, 0))])
    return f.reshape(y, (*y.shape[:4], *(n * stride for n, stride in zip(counts, strides))))


def reference(
    input: Array,
    filter: Array,
    bias: Array | None = None,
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
    channel_axis = -1 if data_format.endswith("C") else 1
    x = np.moveaxis(input, channel_axis, 1)
    lengths, sizes = x.shape[2:], filter.shape[2:]
    strides = np.broadcast_to(strides, len(sizes))
    dilations = np.broadcast_to(1 if padding_algorithm == "SAME" else dilations, len(sizes))
    before, after = np.transpose(
        reference_margins(padding_algorithm, paddings, lengths, sizes, strides)
    )
    reach = np.subtract(lengths, 1) * strides + np.subtract(sizes, 1) * dilations + 1
    end = before + output_size if output_size else reach - after + (output_padding or 0)
    y = np.zeros((len(x), groups * filter.shape[1], *np.maximum(reach, end)))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(filter, groups), np.split(y, groups, 1)):
        for offset in np.ndindex(*sizes):
            met = taps(offset, lengths, strides, dilations)
            ys[met] += np.einsum("nc...,cm->nm...", xs, ws[..., *offset])
    y = np.moveaxis(y, 1, -1)[slice(None), *map(slice, before, end)]
    return np.moveaxis(y if bias is None else y + bias.ravel(), -1, channel_axis)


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
    return spread(
        input,
        filter,
        bias,
        strides,
        paddings,
        output_padding,
        output_size,
        padding_algorithm,
        groups,
        dilations,
        data_format,
    )


conv2d_transpose.reference(reference)


@op(
    inputs=["Input", "Filter", "Bias"],
    outputs="Output",
    samples=[
        sample((2, 3, 4, 5), (3, 1, 3, 2), paddings=(1, 0), groups=3),
        sample((2, 3, 4, 2), (2, 2, 2, 3), (4,), strides=(2, 1), groups=2, data_format="NHWC"),
        sample((N, 2, 3, 2), (2, 1, 2, 3), strides=2, output_padding=(1, 0), groups=2),
        sample((N, 2, 3, 2), (2, 1, 3, 2), strides=2, output_size=(7, 5), groups=2),
    ],
    special={"dilations": [(2, 1)], "padding_algorithm": ["SAME"]},
)
def depthwise_conv2d_transpose(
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
    """`conv2d_transpose` under the name that Paddle uses when each channel is a group."""
    return spread(
        input,
        filter,
        bias,
        strides,
        paddings,
        output_padding,
        output_size,
        padding_algorithm,
        groups,
        dilations,
        data_format,
    )


depthwise_conv2d_transpose.reference(reference)


@op(
    inputs=["Input", "Filter"],
    outputs="Output",
    samples=[
        sample((2, C, D, H, W), (C, M, 2, 2, K), paddings=(1, 0, 1), strides=(S, 1, 1)),
        sample(
            (N, 2, 3, 2, 2 * G),
            (2 * G, 1, 2, 2, 2),
            strides=2,
            output_padding=(1, 0, 1),
            groups=G,
            data_format="NDHWC",
        ),
        sample(
            (2, 2, 3, 4, 2), (2, M, 2, 3, 2), strides=(3, 1, 2), paddings=1, output_size=(8, 4, 2)
        ),
    ],
    special={"dilations": [(1, 2, 1)], "padding_algorithm": ["SAME"]},
)
def conv3d_transpose(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    output_padding: Ints = (),
    output_size: Ints = (),
    padding_algorithm: Padding = "EXPLICIT",
    groups: int = 1,
    dilations: Ints = (1, 1, 1),
    data_format: Literal[Format2d, Format3d] = "NCHW",
) -> Tensor:
    """The adjoint of `conv3d`, with Filter [channels, outputs / groups, depth, height, width].

    The attributes are those of `conv2d_transpose`. NCHW and NHWC stand for their 5-d forms.
    """
    return spread(
        input,
        filter,
        None,
        strides,
        paddings,
        output_padding,
        output_size,
        padding_algorithm,
        groups,
        dilations,
        layout_of(data_format, 3),
    )


conv3d_transpose.reference(reference)
