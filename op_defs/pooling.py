"""Pooling: the maximum or the mean of each window."""

import math
from typing import Any, Literal

import numpy as np

from graphops import op, sample
from graphops.formula import Array, Tensor

from ._pooling_windows import windows_of
from ._sliding import (
    Format2d,
    Format3d,
    Ints,
    Padding,
    channels_first,
    in_format,
    reference_margins,
)


def reference_spans(
    lengths: Ints,
    *,
    ksize: Any,
    strides: Any,
    paddings: Ints,
    ceil_mode: bool,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: Padding = "EXPLICIT",
) -> list[list[tuple[int, int]]]:
    """For each axis, where each window starts and ends. Padding lies outside 0 to the length."""
    if global_pooling:
        adaptive, ksize = True, 1
    ksize, strides = (np.broadcast_to(each, len(lengths)).tolist() for each in (ksize, strides))
    sides = reference_margins(padding_algorithm, paddings, lengths, ksize, strides)
    spans = []
    for length, size, stride, (before, after) in zip(lengths, ksize, strides, sides):
        if adaptive:
            spans.append(
                [(i * length // size, math.ceil((i + 1) * length / size)) for i in range(size)]
            )
        else:
            limit = length + after + (stride - 1 if ceil_mode else 0)
            starts = [at for at in range(-before, length, stride) if at + size <= limit]
            spans.append([(at, min(at + size, length + after)) for at in starts])
    return spans


def reference(
    x: Array, *, pooling_type: str, exclusive: bool, data_format: str, **rest: Any
) -> Array:
    axes = [axis for axis, letter in enumerate(data_format) if letter in "DHW"]
    for axis, spans in zip(axes, reference_spans([x.shape[axis] for axis in axes], **rest)):
        pooled = []
        for start, end in spans:
            part = x.take(range(max(start, 0), min(end, x.shape[axis])), axis)
            count = part.shape[axis] if exclusive else end - start
            pooled.append(part.max(axis) if pooling_type == "max" else part.sum(axis) / count)
        x = np.stack(pooled, axis)
    return x


def reference_with_index(x: Array, **attrs: Any) -> tuple[Array, Array]:
    lengths = x.shape[2:]
    places = np.broadcast_to(np.arange(math.prod(lengths), dtype="int32").reshape(lengths), x.shape)
    # From the last axis to the first, so that the first maximum in row-major order is left.
    for axis, spans in reversed(list(enumerate(reference_spans(lengths, **attrs), 2))):
        parts = [range(max(start, 0), min(end, x.shape[axis])) for start, end in spans]
        best = np.stack([part[0] + x.take(part, axis).argmax(axis) for part in parts], axis)
        x, places = np.take_along_axis(x, best, axis), np.take_along_axis(places, best, axis)
    return x, places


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
    windows = windows_of(
        channels_first(x, data_format),
        pooling_type,
        ksize,
        strides,
        paddings,
        padding_algorithm,
        ceil_mode,
        exclusive,
        global_pooling,
        adaptive,
    )
    return in_format(windows.maximum() if pooling_type == "max" else windows.mean(), data_format)


pool2d.reference(reference)


@op(
    samples=[
        sample((2, 2, 4, 2, 6), ksize=2, strides=2, pooling_type="max"),
        sample(
            (2, 2, 3, 4, 5),
            ksize=(2, 3, 2),
            strides=2,
            paddings=(1, 1, 0),
            ceil_mode=True,
            pooling_type="avg",
        ),
        sample(
            (2, 3, 5, 4, 2), ksize=(2, 2, 3), adaptive=True, data_format="NDHWC", pooling_type="avg"
        ),
    ],
)
def pool3d(
    x: Tensor,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Ints = (),
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    padding_algorithm: Padding = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: Format3d = "NCDHW",
) -> Tensor:
    """`pool2d` for volumes."""
    windows = windows_of(
        channels_first(x, data_format),
        pooling_type,
        ksize,
        strides,
        paddings,
        padding_algorithm,
        ceil_mode,
        exclusive,
        global_pooling,
        adaptive,
    )
    return in_format(windows.maximum() if pooling_type == "max" else windows.mean(), data_format)


pool3d.reference(reference)


@op(
    outputs=["Out", "Mask"],
    samples=[
        sample((2, 3, 6, 4), ksize=(2, 2), strides=(2, 2)),
        sample((2, 2, 6, 7), ksize=(3, 2), strides=2, paddings=(1, 0), ceil_mode=True),
        sample((2, 2, 7, 5), ksize=(2, 3), adaptive=True),
    ],
)
def max_pool2d_with_index(
    x: Tensor,
    *,
    ksize: Ints = (),
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """Max pooling as in `pool2d`. The int32 Mask is each maximum's row * width + column.

    Of equal maxima it names the first.
    """
    windows = windows_of(
        channels_first(x, "NCHW"),
        "max",
        ksize,
        strides,
        paddings,
        "EXPLICIT",
        ceil_mode,
        True,
        global_pooling,
        adaptive,
    )
    return windows.maximum(), windows.position_of_maximum(x.shape[2:])


max_pool2d_with_index.reference(reference_with_index)


@op(
    outputs=["Out", "Mask"],
    samples=[
        sample((2, 2, 3, 4, 5), ksize=(2, 3, 2), strides=2, paddings=(1, 1, 0)),
        sample((2, 2, 3, 5, 4), ksize=(2, 2, 3), adaptive=True),
    ],
)
def max_pool3d_with_index(
    x: Tensor,
    *,
    ksize: Ints = (),
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    """`max_pool2d_with_index` for volumes: Mask counts the elements of a volume in order."""
    windows = windows_of(
        channels_first(x, "NCDHW"),
        "max",
        ksize,
        strides,
        paddings,
        "EXPLICIT",
        ceil_mode,
        True,
        global_pooling,
        adaptive,
    )
    return windows.maximum(), windows.position_of_maximum(x.shape[2:])


max_pool3d_with_index.reference(reference_with_index)
