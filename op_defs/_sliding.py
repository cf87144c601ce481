"""What convolution and pooling share: data layouts, and Paddle's padding rules."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from graphops import formula as f
from graphops.formula import Tensor

Ints: TypeAlias = Sequence[int]
Padding: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]
Format2d: TypeAlias = Literal["NCHW", "NHWC"]
Format3d: TypeAlias = Literal["NCDHW", "NDHWC"]


def layout_of(data_format: str, rank: int) -> str:
    """The layout with `rank` spatial axes. Some of Paddle's ops take NCHW or NHWC at any rank."""
    spatial = "DHW"[-rank:]
    return f"N{spatial}C" if data_format.endswith("C") else f"NC{spatial}"


def channels_first(x: Tensor, data_format: str) -> Tensor:
    f.require(x.ndim == len(data_format), f"expected {data_format} data, got shape {list(x.shape)}")
    return f.moveaxis(x, data_format.index("C"), 1)


def in_format(x: Tensor, data_format: str) -> Tensor:
    return f.moveaxis(x, 1, data_format.index("C"))


def per_axis(name: str, values: Ints, count: int) -> Ints:
    """One positive value for each spatial axis. A single one serves them all."""
    f.require(
        len(values) in (1, count) and min(values) > 0,
        f"{name} must be {count} positive numbers, got {list(values)}",
    )
    return tuple(values) * (count // len(values))


def margins(
    algorithm: Padding, paddings: Ints, lengths: Ints, sizes: Ints, strides: Ints
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    count = len(lengths)
    if algorithm == "VALID":
        return [(0, 0)] * count
    if algorithm == "SAME":
        totals = [
            f.larger(size - 1 - (length - 1) % stride, 0)
            for length, size, stride in zip(lengths, sizes, strides)
        ]
        return [(total // 2, total - total // 2) for total in totals]
    f.require(
        len(paddings) in (1, count, 2 * count) and min(paddings) >= 0,
        f"paddings must be {count} sizes, or {count} before and after pairs, got {list(paddings)}",
    )
    sides = [size for size in paddings for _ in range(2 * count // len(paddings))]
    return list(zip(sides[::2], sides[1::2]))


def reference_margins(
    algorithm: Padding, paddings: Ints, lengths: Ints, sizes: Ints, strides: Ints
) -> list[tuple[int, int]]:
    """The same rule, stated again so that references do not depend on the bodies."""
    result = []
    for axis, (length, size, stride) in enumerate(zip(lengths, sizes, strides)):
        if algorithm == "SAME":
            outputs = (length + stride - 1) // stride
            total = max((outputs - 1) * stride + size - length, 0)
            result.append((total // 2, (total + 1) // 2))
        elif algorithm == "VALID":
            result.append((0, 0))
        elif len(paddings) == 2 * len(lengths):
            result.append((paddings[2 * axis], paddings[2 * axis + 1]))
        else:
            result.append((paddings[axis % len(paddings)],) * 2)
    return result


def taps(offset: Ints, counts: Ints, strides: Ints, dilations: Ints) -> tuple[Any, ...]:
    """For references: the elements that one weight meets as the window slides."""
    return ..., *(
        slice(at * dilation, at * dilation + count * stride, stride)
        for at, count, stride, dilation in zip(offset, counts, strides, dilations)
    )


def clamped(index: Tensor, length: int) -> Tensor:
    """An index that is plainly in range, and so is not checked when the op runs."""
    return f.maximum(f.minimum(index, length - 1), 0)
