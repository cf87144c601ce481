"""Ops that rescale a tensor by its own statistics."""

import numpy as np

from graphops import formula as f
from graphops import intermediate, op, sample
from graphops.formula import Array, Tensor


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


@op(samples=[sample((3, 7)), sample((2, 5, 4), axis=1)])
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """exp(X), scaled to sum to one along `axis`."""
    weights = f.exp(x - f.max(x, axis, keepdims=True))
    out = weights / f.sum(weights, axis, keepdims=True)
    return f.custom_gradient(out, (x, lambda g, y: y * (g - f.sum(g * y, axis, keepdims=True))))


@softmax.reference
def _(x: Array, *, axis: int) -> Array:
    weights: Array = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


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
    axes = range(f.axis_of(begin_norm_axis, x.ndim), x.ndim)
    mean = f.mean(x, axes, keepdims=True)
    variance = f.mean((x - mean) ** 2, axes, keepdims=True)
    scaling = 1 / f.sqrt(variance + epsilon)

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        return scaling * (
            g - f.mean(g, axes, keepdims=True) - y * f.mean(g * y, axes, keepdims=True)
        )

    y = f.custom_gradient((x - mean) * scaling, (x, gradient))
    if scale is not None:
        y = y * f.reshape(scale, x.shape[axes.start :])
    if bias is not None:
        y = y + f.reshape(bias, x.shape[axes.start :])
    return f.astype(y, x.dtype), f.squeeze(mean, axes), f.squeeze(variance, axes)


@layer_norm.reference
def _(
    x: Array, scale: Array | None, bias: Array | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Array, Array, Array]:
    outer, inner = x.shape[:begin_norm_axis], x.shape[begin_norm_axis:]
    rows = x.reshape(*outer, int(np.prod(inner)))
    mean, variance = rows.mean(-1), rows.var(-1)
    y = (rows - mean[..., None]) / np.sqrt(variance[..., None] + epsilon)
    y = y * (1 if scale is None else scale.ravel()) + (0 if bias is None else bias.ravel())
    return y.reshape(x.shape), mean, variance
