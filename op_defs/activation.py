"""Elementwise nonlinearities. Each passes NaN on, and reaches its limits at the infinities."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Tensor

activation = partial(op, samples=[sample((3, 7))])


def _between(x: Tensor, low: float, high: float) -> Tensor:
    """`x` limited to [low, high], with a zero gradient at both ends."""
    return f.where(x <= low, low, f.where(x >= high, high, x))


def _gated(x: Tensor, gate: Callable[[Tensor], Tensor]) -> Tensor:
    """`x * gate(x)`, for a gate that rises from 0 to 1.

    Past 1000 every gate is saturated. Stopping there keeps inf * 0 out of values and gradients.
    """
    near = _between(x, -1000, 1000)
    return f.where(x >= 1000, x, near * gate(near))


def log1p_exp(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    value = f.maximum(x, 0) + f.log1p(f.exp(-abs(x)))
    return f.custom_gradient(value, (x, lambda g, y: g * f.sigmoid(x)))


def _numpy_sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _numpy_gated(x: Array, gate: Any) -> Any:
    return np.where(gate == 0, np.copysign(0, x), x * gate)


@activation(dtypes=f.ALL)
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent. Bool and integer inputs give float32."""
    return f.tanh(x)


tanh.reference(lambda x: np.tanh(x.astype(np.float64)))


@activation()
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-X))."""
    return f.sigmoid(x)


sigmoid.reference(_numpy_sigmoid)


@activation(type="logsigmoid")
def log_sigmoid(x: Tensor) -> Tensor:
    """log(sigmoid(X))."""
    return -log1p_exp(-x)


log_sigmoid.reference(lambda x: -np.logaddexp(0, -x))


@activation(samples=[sample((3, 7)), sample((3, 7), beta=2, threshold=3)])
def softplus(x: Tensor, *, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * X)) / beta, and X itself where beta * X exceeds `threshold`."""
    f.require(beta != 0, "beta cannot be 0")
    return f.where(beta * x > threshold, x, log1p_exp(beta * x) / beta)


@softplus.reference
def _(x: Array, *, beta: float, threshold: float) -> Array:
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


@activation(special={"threshold": [0.5]})
def soft_relu(x: Tensor, *, threshold: float = 40.0) -> Tensor:
    """log(1 + exp(X)), with X first limited to [-threshold, threshold]."""
    f.require(threshold >= 0, f"threshold cannot be negative, got {threshold}")
    return log1p_exp(_between(x, -threshold, threshold))


soft_relu.reference(lambda x, *, threshold: np.logaddexp(0, np.clip(x, -threshold, threshold)))


@activation()
def softsign(x: Tensor) -> Tensor:
    """X / (1 + |X|)."""
    divisor = 1 + abs(x)
    value = f.where(divisor == math.inf, f.sign(x), x / divisor)
    # The quotient rule would subtract two nearly equal terms for large X.
    return f.custom_gradient(value, (x, lambda g, y: g / divisor / divisor))


softsign.reference(lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))))


@activation(dtypes=f.NUMBERS)
def relu(x: Tensor) -> Tensor:
    """max(X, 0). The gradient at 0 is 0."""
    return f.where(x <= 0, 0, x)


relu.reference(lambda x: np.where(x <= 0, 0, x))


@activation(samples=[sample((3, 7)), sample(draw((3, 7), 3, 9))])
def relu6(x: Tensor) -> Tensor:
    """X limited to [0, 6]."""
    return _between(x, 0, 6)


relu6.reference(lambda x: np.clip(x, 0, 6) + 0.0)


@activation(type="brelu", samples=[sample((3, 7)), sample((3, 7), t_min=-1, t_max=2)])
def hardtanh(x: Tensor, *, t_min: float = 0.0, t_max: float = 24.0) -> Tensor:
    """X limited to [t_min, t_max]. The gradient at both ends is 0."""
    f.require(t_min <= t_max, f"t_min must not exceed t_max, got {t_min} and {t_max}")
    return _between(x, t_min, t_max)


hardtanh.reference(lambda x, *, t_min, t_max: np.clip(x, t_min, t_max) + 0.0)


@activation(special={"alpha": [0.0, -0.5, 2.0]})
def leaky_relu(x: Tensor, *, alpha: float = 0.02) -> Tensor:
    """alpha * X where X is negative, and X elsewhere. The gradient at 0 is 1."""
    return f.where(x < 0, alpha * x, x)


leaky_relu.reference(lambda x, *, alpha: x * np.where(x < 0, alpha, 1))


@activation(
    inputs=["X", "Alpha"],
    samples=[
        sample((3, 7), (1,)),
        sample((2, 3, 4, 5), (3,), mode="channel"),
        sample((2, 4, 5, 3), (3,), mode="channel", data_format="NHWC"),
        sample((2, 3, 4), (1, 3, 4), mode="element"),
    ],
)
def prelu(
    x: Tensor,
    alpha: Tensor,
    *,
    data_format: Literal["NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC"] = "NCHW",
    mode: Literal["all", "channel", "element"] = "all",
) -> Tensor:
    """X where it is positive, and Alpha * X elsewhere.

    By `mode`, Alpha holds one slope, one per channel, or one per element of a sample.
    """
    f.require(mode != "channel" or x.ndim >= 2, f"X of shape {list(x.shape)} has no channel axis")
    if mode == "channel":
        shape = (x.shape[1], *[1] * (x.ndim - 2)) if data_format[1] == "C" else x.shape[-1:]
    else:
        shape = x.shape[1:] if mode == "element" else ()
    count = math.prod(shape)
    f.require(alpha.size == count, f"mode {mode!r} needs {count} slopes, got {alpha.size}")
    slope = f.reshape(alpha, shape)
    return f.astype(f.where(x > 0, x, slope * f.where(x > 0, 0, x)), x.dtype)


@prelu.reference
def _(x: Array, alpha: Array, *, data_format: str, mode: str) -> Any:
    if mode == "channel":
        axis = 1 if data_format.startswith("NC") else x.ndim - 1
        alpha = np.expand_dims(alpha.ravel(), [each for each in range(x.ndim) if each != axis])
    else:
        alpha = alpha.reshape(x.shape[1:] if mode == "element" else ())
    return x * np.where(x > 0, 1, alpha)


@activation(samples=[sample((3, 7)), sample((3, 7), threshold=-0.5, value=2)])
def thresholded_relu(x: Tensor, *, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    """X where it exceeds `threshold`, and `value` elsewhere."""
    return f.where(x <= threshold, value, x)


thresholded_relu.reference(lambda x, *, threshold, value: np.where(x <= threshold, value, x))


@activation(special={"alpha": [0.0, -0.5, 2.0]})
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """X where it is positive, and alpha * (exp(X) - 1) elsewhere."""
    return f.where(x > 0, x, alpha * f.expm1(f.where(x > 0, 0, x)))


elu.reference(lambda x, *, alpha: np.where(x > 0, x, alpha * np.expm1(x)))


@activation(samples=[sample((3, 7)), sample((3, 7), alpha=1.5)], special={"alpha": [-2.0]})
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """X where it is positive, and alpha * (exp(X / alpha) - 1) elsewhere."""
    f.require(alpha != 0, "alpha cannot be 0")
    return f.where(x > 0, x, alpha * f.expm1(f.where(x > 0, 0, x) / alpha))


celu.reference(lambda x, *, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)))


@activation(samples=[sample((3, 7)), sample((3, 7), scale=1.5, alpha=2)])
def selu(
    x: Tensor, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Tensor:
    """scale * elu(X, alpha)."""
    return scale * f.where(x > 0, x, alpha * f.expm1(f.where(x > 0, 0, x)))


selu.reference(lambda x, *, scale, alpha: scale * np.where(x > 0, x, alpha * np.expm1(x)))


@activation(samples=[sample((3, 7)), sample((3, 7), approximate=True)])
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """X times the standard normal distribution function of X, or its tanh approximation."""
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
        return _gated(x, lambda x: f.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    gate = 0.5 + 0.5 * f.erf(x * math.sqrt(0.5))

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        near = _between(x, -1000, 1000)
        # By the chain rule, unsimplified: the checker's bound allows for each of these steps.
        u = near * math.sqrt(0.5)
        return g * gate + g * near * 0.5 * (2 / math.sqrt(math.pi)) * f.exp(-u * u) * math.sqrt(0.5)

    # As `_gated`, but erf need not wait for the limits, which makes it a quarter faster.
    return f.custom_gradient(f.where(x <= -1000, -1000, x) * gate, (x, gradient))


@gelu.reference
def _(x: Array, *, approximate: bool) -> Any:
    if approximate:
        u = np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
        return _numpy_gated(x, (1 + np.tanh(u)) / 2)
    return _numpy_gated(x, np.vectorize(math.erfc, [np.float64])(-x / np.sqrt(2)) / 2)


@activation()
def silu(x: Tensor) -> Tensor:
    """X * sigmoid(X)."""
    return _gated(x, f.sigmoid)


silu.reference(lambda x: _numpy_gated(x, _numpy_sigmoid(x)))


@op(
    inputs=["x", "y"],
    outputs="out",
    samples=[sample((3, 7), (3, 7)), sample((size("rows", 3), 2 * size("width", 5)))],
)
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """silu(x) * y. Without y, the two are the halves of x's last axis."""
    if y is None:
        f.require(
            x.ndim > 0 and x.shape[-1] % 2 == 0,
            f"without y, the last axis of x must have an even size, got shape {list(x.shape)}",
        )
        half = x.shape[-1] // 2
        x, y = f.narrow(x, -1, 0, half), f.narrow(x, -1, half, half)
    f.require(
        f.shapes_agree(x.shape, y.shape),
        f"x and y must have one shape, got {list(x.shape)} and {list(y.shape)}",
    )
    return _gated(x, f.sigmoid) * y


@swiglu.reference
def _(x: Array, y: Array | None) -> Any:
    gate, value = np.split(x, 2, -1) if y is None else (x, y)
    return _numpy_gated(gate, _numpy_sigmoid(gate)) * value


@activation()
def swish(x: Tensor) -> Tensor:
    """The same as `silu`, under Paddle's other name for it."""
    return _gated(x, f.sigmoid)


swish.reference(lambda x: _numpy_gated(x, _numpy_sigmoid(x)))


@activation(samples=[sample((3, 7)), sample((3, 7), threshold=0.5)])
def mish(x: Tensor, *, threshold: float = 20.0) -> Tensor:
    """X * tanh(softplus(X, threshold=threshold))."""
    f.require(threshold >= 0, f"threshold cannot be negative, got {threshold}")
    return _gated(x, lambda x: f.tanh(f.where(x > threshold, x, log1p_exp(x))))


@mish.reference
def _(x: Array, *, threshold: float) -> Any:
    return _numpy_gated(x, np.tanh(np.where(x > threshold, x, np.logaddexp(0, x))))


@activation(type="hard_sigmoid", samples=[sample((3, 7)), sample((3, 7), slope=0.3, offset=0.25)])
def hardsigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    """slope * X + offset, limited to [0, 1]."""
    return _between(slope * x + offset, 0, 1)


hardsigmoid.reference(lambda x, *, slope, offset: np.clip(slope * x + offset, 0, 1))


@activation(type="hard_swish")
def hardswish(
    x: Tensor, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Tensor:
    """X * clip(X + offset, 0, threshold) / scale."""
    f.require(threshold > 0, f"threshold must be positive, got {threshold}")
    f.require(scale > 0, f"scale must be positive, got {scale}")
    return f.where(x <= -offset, -offset, x) * (_between(x + offset, 0, threshold) / scale)


@hardswish.reference
def _(x: Array, *, threshold: float, scale: float, offset: float) -> Any:
    return _numpy_gated(x, np.clip(x + offset, 0, threshold) / scale)


@activation(special={"lambda": [0.0, 1.25]})
def softshrink(x: Tensor, *, lambda_: float = 0.5) -> Tensor:
    """X moved toward zero by `lambda`, and 0 where |X| is at most that."""
    f.require(lambda_ >= 0, f"lambda cannot be negative, got {lambda_}")
    return f.where(abs(x) <= lambda_, 0, x - lambda_ * f.sign(x)) if lambda_ else x


softshrink.reference(lambda x, *, lambda_: x - np.clip(x, -lambda_, lambda_))


@activation(type="hard_shrink", special={"threshold": [0.0, 1.25]})
def hardshrink(x: Tensor, *, threshold: float = 0.5) -> Tensor:
    """X, and 0 where |X| is at most `threshold`."""
    return f.where(abs(x) <= threshold, 0, x) if threshold else x


hardshrink.reference(lambda x, *, threshold: np.where(np.abs(x) <= threshold, 0, x))
