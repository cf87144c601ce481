"""Comparisons, logic and bit operations. None has a gradient."""

from functools import partial

import numpy as np

from graphops import draw, op, sample
from graphops import formula as f
from graphops.formula import Array, Tensor

from .binary import SAMPLES, aligned, broadcasting
from .unary import WIDE_UNSIGNED

# Random floats are never equal, zero or infinite, so each family also gets fixed values.
_TIES = sample(np.array([[0.0], [1.0], [2.0]]), np.array([0.0, 1.0, 2.0]))
_EXTREMES = sample(np.array([0.0, -1.5, np.nan, np.inf, -np.inf], np.float32))
_PAIRS = [sample((3, 7), (3, 7)), sample((4, 1), (3, 1, 5))]
_SHIFTS = [sample(draw((3, 7), -99, 99), draw((7,), 0, 7)), *_PAIRS]
_INTEGERS = (*WIDE_UNSIGNED, *f.INTEGERS)
_BITS = (f.bool_, *_INTEGERS)

comparison = partial(op, inputs=["X", "Y"], dtypes=f.ALL, grad=False, samples=[*SAMPLES, _TIES])
logical = partial(op, inputs=["X", "Y"], dtypes=f.ALL, grad=False, samples=[*_PAIRS, _TIES])
bitwise = partial(op, inputs=["X", "Y"], dtypes=_BITS, grad=False, samples=_PAIRS)
shift = partial(bitwise, inputs=["x", "y"], outputs="out", dtypes=_INTEGERS, samples=_SHIFTS)
predicate = partial(op, dtypes=f.ALL, grad=False, samples=[sample((3, 7)), _EXTREMES])


@comparison()
def equal(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X == Y. NaN equals nothing."""
    x, y = aligned(x, y, axis)
    return x == y


equal.reference(broadcasting(np.equal))


@comparison()
def not_equal(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X != Y. NaN differs from everything."""
    x, y = aligned(x, y, axis)
    return x != y


not_equal.reference(broadcasting(np.not_equal))


@comparison()
def less_than(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X < Y."""
    x, y = aligned(x, y, axis)
    return x < y


less_than.reference(broadcasting(np.less))


@comparison()
def less_equal(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X <= Y."""
    x, y = aligned(x, y, axis)
    return x <= y


less_equal.reference(broadcasting(np.less_equal))


@comparison()
def greater_than(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X > Y."""
    x, y = aligned(x, y, axis)
    return x > y


greater_than.reference(broadcasting(np.greater))


@comparison()
def greater_equal(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X >= Y."""
    x, y = aligned(x, y, axis)
    return x >= y


greater_equal.reference(broadcasting(np.greater_equal))


@op(
    inputs=["Input", "Other"],
    grad=False,
    samples=[
        sample((3, 7), (3, 7), rtol=0.5, atol=1.0),
        sample(np.array([[0.0], [1e-9], [1.0], [1.000001], [1.001]]), np.array([0.0, 1.0])),
        sample(_EXTREMES.inputs[0][:, None], _EXTREMES.inputs[0], equal_nan=True),
    ],
)
def isclose(
    input: Tensor, other: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """|Input - Other| <= atol + rtol * |Other|. An infinity is close only to itself."""
    f.require(rtol >= 0 and atol >= 0, f"rtol and atol cannot be negative, got {rtol} and {atol}")
    distance = abs(input - other)
    close: Tensor = (input == other) | (
        (distance <= atol + rtol * abs(other)) & (distance < np.inf)
    )
    return close | ((input != input) & (other != other)) if equal_nan else close


isclose.reference(lambda input, other, **tolerances: np.isclose(input, other, **tolerances))


@logical()
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    """Whether both X and Y are non-zero."""
    return f.cast(x, f.bool_) & f.cast(y, f.bool_)


logical_and.reference(np.logical_and)


@logical()
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    """Whether X or Y is non-zero."""
    return f.cast(x, f.bool_) | f.cast(y, f.bool_)


logical_or.reference(np.logical_or)


@logical()
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    """Whether exactly one of X and Y is non-zero."""
    return f.cast(x, f.bool_) ^ f.cast(y, f.bool_)


logical_xor.reference(np.logical_xor)


@predicate()
def logical_not(x: Tensor) -> Tensor:
    """Whether X is zero."""
    return ~f.cast(x, f.bool_)


logical_not.reference(np.logical_not)


@bitwise()
def bitwise_and(x: Tensor, y: Tensor) -> Tensor:
    """X & Y, bit by bit."""
    return x & y


bitwise_and.reference(np.bitwise_and)


@bitwise()
def bitwise_or(x: Tensor, y: Tensor) -> Tensor:
    """X | Y, bit by bit."""
    return x | y


bitwise_or.reference(np.bitwise_or)


@bitwise()
def bitwise_xor(x: Tensor, y: Tensor) -> Tensor:
    """X ^ Y, bit by bit."""
    return x ^ y


bitwise_xor.reference(np.bitwise_xor)


@bitwise(inputs="X", samples=[sample((3, 7))])
def bitwise_not(x: Tensor) -> Tensor:
    """X with every bit flipped. For bool it is the logical negation."""
    return ~x


bitwise_not.reference(np.invert)


@shift()
def bitwise_left_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool = True) -> Tensor:
    """x << y, arithmetic or not. A count that is negative, or not below the width, gives 0."""
    return f.where(y < 0, 0, x * 2 ** f.astype(y, f.result_type(x, y)))


bitwise_left_shift.reference(lambda x, y, *, is_arithmetic: np.left_shift(x, y))


@shift()
def bitwise_right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool = True) -> Tensor:
    """x >> y. The sign fills the top bits, or zeros do without `is_arithmetic`.

    A count that is negative or too large leaves only that filling.
    """
    if is_arithmetic:
        return x >> y
    x, y = (f.astype(each, f.result_type(x, y)) for each in (x, y))
    # After one step with the top bit cleared, the sign is a zero.
    return f.where(y == 0, x, ((x >> 1) & int(np.iinfo(x.dtype).max)) >> (y - 1))


@bitwise_right_shift.reference
def _(x: Array, y: Array, *, is_arithmetic: bool) -> Array:
    dtype = np.result_type(x, y)
    bits = dtype if is_arithmetic else np.dtype(f"u{dtype.itemsize}")
    return np.right_shift(x.astype(bits), y.astype(bits)).astype(dtype)


@predicate(type="isnan_v2")
def isnan(x: Tensor) -> Tensor:
    """Whether X is NaN."""
    return x != x if f.is_float(x.dtype) else f.full(x.shape, False, f.bool_)


isnan.reference(np.isnan)


@predicate(type="isinf_v2")
def isinf(x: Tensor) -> Tensor:
    """Whether X is infinite, of either sign."""
    return abs(x) == np.inf if f.is_float(x.dtype) else f.full(x.shape, False, f.bool_)


isinf.reference(np.isinf)


@predicate(type="isfinite_v2")
def isfinite(x: Tensor) -> Tensor:
    """Whether X is neither infinite nor NaN."""
    return (x > -np.inf) & (x < np.inf)


isfinite.reference(np.isfinite)
