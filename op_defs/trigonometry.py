"""The circular and hyperbolic functions, and their inverses."""

import math

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Tensor

from .unary import as_float, real

_UNIT = (-1, 1)


def _cosine(sine: Tensor) -> Tensor:
    """As a product, because 1 - sine ** 2 cancels near 1.

    The gradients take the form that kernels use, which loses what one rounding of X does.
    """
    return f.sqrt((1.0 - sine) * (1.0 + sine))


@real()
def sin(x: Tensor) -> Tensor:
    """The sine of X radians. Integers give float32."""
    return f.sin(x)


sin.reference(np.sin)


@real()
def cos(x: Tensor) -> Tensor:
    """The cosine of X radians. Integers give float32."""
    return f.cos(x)


cos.reference(np.cos)


@real()
def atan(x: Tensor) -> Tensor:
    """The inverse tangent, in radians. Integers give float32."""
    return f.atan2(x, 1)


atan.reference(np.arctan)


@real()
def tan(x: Tensor) -> Tensor:
    """The tangent of X radians. Integers give float32."""
    return f.sin(x) / f.cos(x)


tan.reference(np.tan)


@real(domain=_UNIT)
def asin(x: Tensor) -> Tensor:
    """The inverse sine, in radians. Integers give float32."""
    return f.custom_gradient(f.atan2(x, _cosine(x)), (x, lambda g, y: g / f.sqrt(1 - x * x)))


asin.reference(np.arcsin)


@real(domain=_UNIT)
def acos(x: Tensor) -> Tensor:
    """The inverse cosine, in radians. Integers give float32."""
    return f.custom_gradient(f.atan2(_cosine(x), x), (x, lambda g, y: -g / f.sqrt(1 - x * x)))


acos.reference(np.arccos)


@op(inputs=["X1", "X2"], samples=[sample((3, 7), (3, 7)), sample((4, 1), (3, 1, 5))])
def atan2(x1: Tensor, x2: Tensor) -> Tensor:
    """The angle of the point (X2, X1), from -pi to pi. The two broadcast."""
    return f.atan2(x1, x2)


atan2.reference(np.arctan2)


@real()
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine. Integers give float32."""
    # e ** X overflows before its half does.
    up, down = f.exp(x / 2), f.exp(x / -2)
    return f.custom_gradient(up / 2 * up + down / 2 * down, (x, lambda g, y: g * sinh(x)))


cosh.reference(np.cosh)


@real()
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine. Integers give float32."""
    return f.custom_gradient(f.tanh(x) * cosh(x), (x, lambda g, y: g * cosh(x)))


sinh.reference(np.sinh)


@real()
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine. Integers give float32."""
    size = abs(as_float(x))
    # From here on 1 + X ** 2 rounds to X ** 2, which later overflows.
    is_large = size > 1e9
    root = f.where(is_large, size, f.sqrt(1 + f.where(is_large, 0, size) ** 2))
    value = f.where(is_large, f.log(size) + math.log(2), f.log1p(size + size * size / (1 + root)))
    return f.custom_gradient(f.copysign(value, as_float(x)), (x, lambda g, y: g / root))


asinh.reference(np.arcsinh)


@real(domain=(1, math.inf))
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine. Integers give float32."""
    half: Tensor = asinh(f.sqrt((x - 1.0) / 2))
    is_large = x > 1e9
    root = f.where(is_large, x, f.sqrt(f.where(is_large, 2.0, x) ** 2 - 1))
    return f.custom_gradient(2 * half, (x, lambda g, y: g / root))


acosh.reference(np.arccosh)


@real(domain=_UNIT)
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent. Integers give float32."""
    value = (f.log1p(x) - f.log1p(-as_float(x))) / 2
    return f.custom_gradient(value, (x, lambda g, y: g / (1 - x * x)))


atanh.reference(np.arctanh)
