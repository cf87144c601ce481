"""Ops that rescale a tensor by its own statistics."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from graphops import formula as f
from graphops import intermediate, op, sample, slot
from graphops.formula import Array, Tensor

from ._averages import complement

Layout: TypeAlias = Literal["NCHW", "NHWC"]


@op(
    outputs=["Out", intermediate("Norm")],
    samples=[sample((2, 3, 4, 5), axis=1), sample((5, 7), epsilon=1e-8)],
    special={"epsilon": [0.5]},
)
def norm(x: Tensor, *, axis: int = -1, epsilon: float = 1e-10) -> tuple[Tensor, Tensor]:
    """Scale X to unit L2 length along `axis`."""
    length = f.sqrt(f.sum(x * x, axis, keepdims=True) + epsilon)
    return x / length, length


@norm.reference
def _(x: Array, *, axis: int, epsilon: float) -> tuple[Array, Array]:
    length = np.sqrt(np.square(x).sum(axis, keepdims=True) + epsilon)
    return x / length, length


@op(grad=False, samples=[sample((3, 7), max_norm=1), sample((3, 7), max_norm=100)])
def clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    """X, scaled down if its L2 norm exceeds `max_norm`."""
    f.require(max_norm > 0, f"max_norm must be positive, got {max_norm}")
    # Exploding gradients are what this op is for, so their squares must not overflow.
    peak = f.max(abs(x), keepdims=True)
    unit = f.where((peak > 1) & (peak < math.inf), peak, 1)
    length = f.sqrt(f.sum((x / unit) ** 2, keepdims=True))
    return f.where(length * unit <= max_norm, x, x / unit * (max_norm / length))


@clip_by_norm.reference
def _(x: Array, *, max_norm: float) -> Any:
    length = np.hypot.reduce(x.ravel(), initial=0)
    return x if length <= max_norm else x / length * max_norm


@op(samples=[sample((3, 7)), sample((2, 5, 4), axis=1)])
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(X), scaled to sum to one along `axis`."""
    weights = f.exp(x - f.max(x, axis, keepdims=True))
    out = weights * (1 / f.sum(weights, axis, keepdims=True))
    return f.custom_gradient(out, (x, lambda g, y: y * (g - f.sum(g * y, axis, keepdims=True))))


@softmax.reference
def _(x: Array, *, axis: int) -> Array:
    weights: Array = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


@op(samples=[sample((3, 7)), sample((2, 5, 4), axis=1)])
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """log(softmax(X)), with no underflow and no lower limit."""
    shifted = x - f.max(x, axis, keepdims=True)
    out = shifted - f.log(f.sum(f.exp(shifted), axis, keepdims=True))
    return f.custom_gradient(out, (x, lambda g, y: g - f.exp(y) * f.sum(g, axis, keepdims=True)))


@log_softmax.reference
def _(x: Array, *, axis: int) -> Any:
    x = x - x.max(axis, keepdims=True, initial=-np.inf)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    f.require(epsilon >= 0, f"epsilon cannot be negative, got {epsilon}")
    return 1 / f.sqrt(variance + epsilon)


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at zero mean and unit variance over `axes`, with that mean and (biased) variance."""
    mean = f.mean(x, axes, keepdims=True)
    variance = f.mean((x - mean) ** 2, axes, keepdims=True)
    scaling = _inverse_deviation(variance, epsilon)

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        return scaling * (
            g - f.mean(g, axes, keepdims=True) - y * f.mean(g * y, axes, keepdims=True)
        )

    return f.custom_gradient((x - mean) * scaling, (x, gradient)), mean, variance


def _spread(name: str, values: Tensor, shape: Sequence[int]) -> Tensor:
    count = math.prod(shape)
    f.require(values.size == count, f"{name} must have {count} elements, got {list(values.shape)}")
    return f.reshape(values, shape)


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    """`x * scale + bias` in the dtype of `x`, with both laid out as `shape`."""
    y = x if scale is None else x * _spread("Scale", scale, shape)
    return f.astype(y if bias is None else y + _spread("Bias", bias, shape), x.dtype)


def _statistic(x: Tensor, shape: Sequence[int]) -> Tensor:
    """At least float32: a float16 variance would overflow at a deviation of 256."""
    return f.reshape(f.astype(x, f.float64 if x.dtype == f.float64 else f.float32), shape)


def _channel_axis(x: Tensor, layout: Layout) -> int:
    f.require(x.ndim >= 2, f"X needs a batch axis and a channel axis, got shape {list(x.shape)}")
    return 1 if layout == "NCHW" else x.ndim - 1


def _per_channel(x: Tensor, channel: int) -> tuple[int, ...]:
    return (x.shape[channel], *[1] * (x.ndim - 1 - channel))


def _numpy_affine(y: Array, scale: Array | None, bias: Array | None, axis: int) -> Any:
    y = np.moveaxis(y, axis, -1)
    y = y * (1 if scale is None else scale.ravel()) + (0 if bias is None else bias.ravel())
    return np.moveaxis(y, -1, axis)


def _numpy_standardised(x: Array, lead: tuple[int, ...], epsilon: float) -> tuple[Any, Any, Any]:
    """Standardise the rows that remain when `x` is reshaped to [*lead, -1]."""
    rows = x.reshape(*lead, x.size // max(math.prod(lead), 1))
    mean, variance = rows.mean(-1), rows.var(-1)
    y = (rows - mean[..., None]) / np.sqrt(variance[..., None] + epsilon)
    return y.reshape(x.shape), mean, variance


@op(
    inputs=["X", "Scale", "Bias"],
    outputs=["Y", intermediate("Mean"), intermediate("Variance")],
    samples=[
        sample((3, 7), (7,), (7,)),
        sample((2, 3, 4, 5), None, (20,), begin_norm_axis=2),
        sample((4, 6)),
    ],
    special={"epsilon": [0.5]},
)
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise X over the axes from `begin_norm_axis` on, then scale and shift it."""
    first = f.axis_of(begin_norm_axis, x.ndim)
    outer, inner = x.shape[:first], x.shape[first:]
    y, mean, variance = _standardised(x, range(first, x.ndim), epsilon)
    return _affine(y, scale, bias, inner), _statistic(mean, outer), _statistic(variance, outer)


@layer_norm.reference
def _(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Array, Array, Array]:
    outer, inner = x.shape[:begin_norm_axis], x.shape[begin_norm_axis:]
    y, mean, variance = _numpy_standardised(x, outer, epsilon)
    y = _numpy_affine(y.reshape(*outer, math.prod(inner)), scale, bias, -1)
    return y.reshape(x.shape), mean, variance


@op(
    inputs=["X", "Scale"],
    outputs="Y",
    samples=[sample((3, 7), (7,)), sample((2, 3, 4), (12,), begin_norm_axis=1), sample((2, 3, 5))],
    special={"epsilon": [0.5]},
)
def rms_norm(
    x: Tensor, scale: Tensor | None = None, *, epsilon: float = 1e-5, begin_norm_axis: int = -1
) -> Tensor:
    """X / sqrt(mean(X ** 2) + epsilon) * Scale, over the axes from `begin_norm_axis` on."""
    axes = range(f.axis_of(begin_norm_axis, x.ndim), x.ndim)
    scaling = _inverse_deviation(f.mean(x * x, axes, keepdims=True), epsilon)
    y = f.custom_gradient(
        x * scaling, (x, lambda g, y: scaling * (g - y * f.mean(g * y, axes, keepdims=True)))
    )
    return _affine(y, scale, None, x.shape[axes.start :])


@rms_norm.reference
def _(x: Array, scale: Array | None, *, epsilon: float, begin_norm_axis: int) -> Any:
    rows = x.reshape(*x.shape[:begin_norm_axis], math.prod(x.shape[begin_norm_axis:]))
    y = rows / np.sqrt(np.square(rows).mean(-1, keepdims=True) + epsilon)
    return _numpy_affine(y, scale, None, -1).reshape(x.shape)


@op(
    inputs=["X", "Scale", "Bias"],
    outputs=["Y", intermediate("Mean"), intermediate("Variance")],
    samples=[
        sample((2, 6, 3, 4), (6,), (6,), groups=2),
        sample((2, 3, 4, 6), (6,), (6,), groups=3, data_layout="NHWC"),
        sample((3, 4, 5), groups=1),
    ],
    special={"epsilon": [0.5]},
)
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each sample's groups of adjacent channels, then scale and shift by channel."""
    channel = _channel_axis(x, data_layout)
    channels, *ones = _per_channel(x, channel)
    f.require(groups > 0, f"groups must be positive, got {groups}")
    f.require(channels % groups == 0, f"{channels} channels do not split into {groups} groups")
    split = (groups, channels // groups)
    grouped = f.reshape(x, (*x.shape[:channel], *split, *x.shape[channel + 1 :]))
    axes = [axis for axis in range(1, grouped.ndim) if axis != channel]
    y, mean, variance = _standardised(grouped, axes, epsilon)
    y = f.reshape(_affine(y, scale, bias, (*split, *ones)), x.shape)
    return y, _statistic(mean, (x.shape[0], groups)), _statistic(variance, (x.shape[0], groups))


@group_norm.reference
def _(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    *,
    groups: int,
    epsilon: float,
    data_layout: str,
) -> tuple[Array, Array, Array]:
    channel = 1 if data_layout == "NCHW" else -1
    y, mean, variance = _numpy_standardised(np.moveaxis(x, channel, 1), (len(x), groups), epsilon)
    return np.moveaxis(_numpy_affine(y, scale, bias, 1), 1, channel), mean, variance


@op(
    inputs=["X", "Scale", "Bias"],
    outputs=["Y", intermediate("SavedMean"), intermediate("SavedVariance")],
    samples=[sample((2, 3, 4, 5), (3,), (3,)), sample((3, 2, 7))],
    special={"epsilon": [0.5]},
)
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Standardise each channel of each sample of X [N, C, ...], then scale and shift it.

    The statistics have shape [N * C], and SavedVariance is 1 / sqrt(variance + epsilon).
    """
    shape = _per_channel(x, _channel_axis(x, "NCHW"))
    y, mean, variance = _standardised(x, range(2, x.ndim), epsilon)
    flat = (mean.size,)
    saved = _statistic(mean, flat), _statistic(_inverse_deviation(variance, epsilon), flat)
    return _affine(y, scale, bias, shape), *saved


@instance_norm.reference
def _(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float
) -> tuple[Array, Array, Array]:
    y, mean, variance = _numpy_standardised(x, x.shape[:2], epsilon)
    return _numpy_affine(y, scale, bias, 1), mean.ravel(), (variance.ravel() + epsilon) ** -0.5


_CHANNELS = [(3,)] * 4


@op(
    inputs=[
        "X",
        "Scale",
        "Bias",
        slot("Mean", grad=False),
        slot("Variance", grad=False, domain=(0, math.inf)),
    ],
    outputs=[
        "Y",
        slot("MeanOut", grad=False),
        slot("VarianceOut", grad=False),
        intermediate("SavedMean"),
        intermediate("SavedVariance"),
    ],
    samples=[
        sample((2, 3, 4, 5), *_CHANNELS),
        sample((2, 4, 5, 3), *_CHANNELS, data_layout="NHWC", momentum=0.75),
        sample((2, 3, 4, 5), *_CHANNELS, is_test=True),
        sample((5, 3), *_CHANNELS, use_global_stats=True),
        sample((7, 3), None, None, (3,), (3,), is_test=True, trainable_statistics=True),
    ],
    special={"epsilon": [0.5], "momentum": [0.0, 1.0]},
)
def batch_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    *,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Standardise each channel over the batch, then scale and shift it.

    MeanOut is momentum * Mean + (1 - momentum) * the batch's mean, and VarianceOut likewise, from
    the biased variance. `out=(None, mean, variance)` updates them in place. Mean and Variance are
    used as they are with `use_global_stats`, for an empty batch, and with `is_test` unless
    `trainable_statistics` is set. SavedVariance is 1 / sqrt(variance + epsilon).
    """
    channel = _channel_axis(x, data_layout)
    shape = _per_channel(x, channel)
    running = [_spread("Mean", mean, shape), _spread("Variance", variance, shape)]
    if use_global_stats or (is_test and not trainable_statistics) or f.surely(x.size == 0):
        used = running
        y = (x - used[0]) * _inverse_deviation(used[1], epsilon)
    else:
        y, *used = _standardised(x, [axis for axis in range(x.ndim) if axis != channel], epsilon)
        running = [
            momentum * old + complement(momentum, new) * new for old, new in zip(running, used)
        ]
    return (
        f.astype(_affine(y, scale, bias, shape), x.dtype),
        f.reshape(f.astype(running[0], mean.dtype), mean.shape),
        f.reshape(f.astype(running[1], variance.dtype), variance.shape),
        _statistic(used[0], shape[:1]),
        _statistic(_inverse_deviation(used[1], epsilon), shape[:1]),
    )


@batch_norm.reference
def reference_batch_norm(
    x: Array, scale: Array | None, bias: Array | None, mean: Array, variance: Array, **attrs: Any
) -> tuple[Array, ...]:
    channel = 1 if attrs["data_layout"] == "NCHW" else -1
    x = np.moveaxis(x, channel, -1)
    centre, spread = mean, variance
    training = attrs["trainable_statistics"] or not attrs["is_test"]
    if training and x.size and not attrs["use_global_stats"]:
        rows, kept = x.reshape(-1, x.shape[-1]), attrs["momentum"]
        centre, spread = rows.mean(0), rows.var(0)
        mean, variance = kept * mean + (1 - kept) * centre, kept * variance + (1 - kept) * spread
    deviation = np.sqrt(spread + attrs["epsilon"])
    y = _numpy_affine((x - centre) / deviation, scale, bias, -1)
    return np.moveaxis(y, -1, channel), mean, variance, centre, 1 / deviation
