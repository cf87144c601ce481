"""Elementwise ops of two operands, with Paddle's broadcasting rule."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphops import draw, op, sample, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

SAMPLES = [
    sample((3, 7), (3, 7)),
    sample((2, 3, 4, 5), (3, 4), axis=1),
    sample((4, 1), (3, 1, 5)),
    sample((3, 7), ()),
    sample((3,), (2, 3, 4), axis=1),
]

binary = partial(op, inputs=["X", "Y"], dtypes=f.NUMBERS, samples=SAMPLES)
division = partial(
    binary,
    inputs=["X", slot("Y", domain=(1, math.inf))],
    samples=[*SAMPLES, sample(draw((3, 7), -20, 20), draw((3, 7), -5, -1))],
)


def aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The operand of lower rank starts at `axis` of the other; -1 aligns their ends."""
    spare = abs(x.ndim - y.ndim)
    if axis == -1:
        return x, y
    f.require(
        0 <= axis <= spare,
        f"axis must be -1 to {spare} for shapes {list(x.shape)} and {list(y.shape)}, got {axis}",
    )
    tail = (..., *[None] * (spare - axis))
    return (x, y[tail]) if x.ndim > y.ndim else (x[tail], y)


def broadcasting(function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    """A reference that applies `function` under the same rule."""

    def reference(x: Array, y: Array, *, axis: int) -> Any:
        rank = max(x.ndim, y.ndim)
        if axis != -1:
            x, y = (
                a if a.ndim == rank else a.reshape(a.shape + (1,) * (rank - axis - a.ndim))
                for a in (x, y)
            )
        return function(x, y)

    return reference


@binary(type="elementwise_add", dtypes=f.ALL)
def add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X + Y."""
    x, y = aligned(x, y, axis)
    return x + y


add.reference(broadcasting(np.add))


@binary(type="elementwise_sub")
def subtract(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X - Y."""
    x, y = aligned(x, y, axis)
    return x - y


subtract.reference(broadcasting(np.subtract))


@binary(type="elementwise_mul", dtypes=f.ALL)
def multiply(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X * Y."""
    x, y = aligned(x, y, axis)
    return x * y


multiply.reference(broadcasting(np.multiply))


def _dividend_and_divisor(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    y = f.astype(y, f.result_type(x, y))
    f.require_nonzero(y)
    return aligned(x, y, axis)


@division(type="elementwise_div")
def divide(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X / Y. A quotient of integers is truncated toward zero."""
    x, y = _dividend_and_divisor(x, y, axis)
    if f.is_float(y.dtype):
        return x / y
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


def _quotient(x: Array, y: Array) -> Any:
    return x / y if np.result_type(x, y).kind == "f" else (x - np.fmod(x, y)) // y


divide.reference(broadcasting(_quotient))


@division(type="elementwise_floordiv", grad=False)
def floor_divide(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X / Y, rounded down to a whole number."""
    x, y = _dividend_and_divisor(x, y, axis)
    return x // y


floor_divide.reference(broadcasting(np.floor_divide))


@division(type="elementwise_mod")
def remainder(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X - floor(X / Y) * Y, which has the sign of Y."""
    x, y = _dividend_and_divisor(x, y, axis)
    return x % y


remainder.reference(broadcasting(np.remainder))


@binary(type="elementwise_pow", inputs=[slot("X", domain=(1, math.inf)), "Y"])
def power(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X ** Y. A negative power of an integer is truncated toward zero."""
    x, y = aligned(x, y, axis)
    f.require_nonzero(f.where(y < 0, f.astype(x, f.result_type(x, y)), 1))
    return x**y


def _power(x: Array, y: Array) -> Any:
    if np.result_type(x, y).kind == "f":
        # NumPy takes a root for a lone exponent of 0.5, which differs from pow at -inf and -0.
        return np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x) ** y
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y % 2), 0), x ** np.maximum(y, 0))


power.reference(broadcasting(_power))


@binary(type="elementwise_max", dtypes=f.ALL)
def maximum(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The larger of X and Y. NaN wins, and a tie shares the gradient."""
    return f.maximum(*aligned(x, y, axis))


maximum.reference(broadcasting(np.maximum))


@binary(type="elementwise_min", dtypes=f.ALL)
def minimum(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The smaller of X and Y. NaN wins, and a tie shares the gradient."""
    return f.minimum(*aligned(x, y, axis))


minimum.reference(broadcasting(np.minimum))


def _ignoring_nan(choose: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    return f.where(y != y, x, f.where(x != x, y, choose(x, y)))


@binary(type="elementwise_fmax")
def fmax(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The larger of X and Y. NaN loses, and a tie shares the gradient."""
    return _ignoring_nan(f.maximum, *aligned(x, y, axis))


fmax.reference(broadcasting(np.fmax))


@binary(type="elementwise_fmin")
def fmin(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """The smaller of X and Y. NaN loses, and a tie shares the gradient."""
    return _ignoring_nan(f.minimum, *aligned(x, y, axis))


fmin.reference(broadcasting(np.fmin))


@binary(type="elementwise_heaviside")
def heaviside(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """0 where X is negative, Y where it is zero, and 1 where it is positive. NaN stays NaN."""
    x, y = aligned(x, y, axis)
    return f.where(x == 0, y, f.maximum(f.sign(x), 0))


def _heaviside(x: Array, y: Array) -> Any:
    return np.heaviside(x, y) if np.result_type(x, y).kind == "f" else np.where(x == 0, y, x > 0)


heaviside.reference(broadcasting(_heaviside))


@op(inputs=["x", "y"], outputs="out", samples=[sample((3, 7), (3, 7)), sample((4, 1), (3, 1, 5))])
def copysign(x: Tensor, y: Tensor) -> Tensor:
    """|x| with the sign bit of y, which -0 has too. The two broadcast."""
    return f.copysign(x, y)


copysign.reference(np.copysign)


@op(
    inputs=["X", "Y", "Weight"],
    samples=[sample((3, 7), (3, 7), (3, 7)), sample((4, 1), (3, 1, 5), draw((), 0, 1))],
)
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """X + Weight * (Y - X). All three broadcast."""
    return f.custom_gradient(
        x + weight * (y - x),
        (x, lambda g, out: g * (1 - weight)),
        (y, lambda g, out: g * weight),
        (weight, lambda g, out: g * (y - x)),
    )


lerp.reference(lambda x, y, weight: x + weight * (y - x))


@op(type="sum", dtypes=f.NUMBERS, samples=[sample([(3, 7), (3, 7), (3, 7)]), sample([(5,)])])
def add_n(xs: list[Tensor]) -> Tensor:
    """The elementwise sum of a list of tensors that have one shape."""
    first, *rest = xs
    for x in rest:
        f.require(
            f.shapes_agree(x.shape, first.shape),
            f"the tensors must have one shape, got {list(first.shape)} and {list(x.shape)}",
        )
    return sum(rest, f.astype(first, f.result_type(*xs)))


add_n.reference(lambda xs: np.sum(xs, axis=0, dtype=np.result_type(*xs)))


@op(
    inputs=[slot("Condition", [f.bool_]), "X", "Y"],
    dtypes=f.ALL,
    samples=[sample((3, 7), (3, 7), (3, 7)), sample((4, 1), (5,), (2, 1, 1))],
)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """X where Condition is true, and Y elsewhere. All three broadcast."""
    return f.where(condition, x, y)


where.reference(lambda condition, x, y: np.where(condition, x, y))
