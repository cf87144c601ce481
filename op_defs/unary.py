"""Elementwise mathematics of one operand."""

import builtins
import math
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from graphops import draw, op, sample
from graphops import formula as f
from graphops.formula import Array, DType, Tensor

unary = partial(op, samples=[sample((3, 7))])
# Functions with real values. Integers give float32.
real = partial(unary, dtypes=(*f.INDICES, *f.FLOATS))
POSITIVE = (0, math.inf)
WIDE_UNSIGNED = ("uint32", "uint64")
EVERY_DTYPE = (*f.ALL, *WIDE_UNSIGNED, *f.FLOAT8)


def as_float(x: Tensor) -> Tensor:
    return x if f.is_float(x.dtype) else f.cast(x, f.float32)


def _like(x: Tensor, value: float) -> float:
    """An attribute as a value of X's kind: truncated, if X holds integers."""
    if f.is_float(x.dtype):
        return value
    f.require(math.isfinite(value), f"{value} does not fit in {x.dtype}")
    return int(value)


@unary(dtypes=EVERY_DTYPE)
def assign(x: Tensor) -> Tensor:
    """A copy of X."""
    return x


assign.reference(lambda x: x)


@op(
    dtypes=EVERY_DTYPE,
    samples=[
        *(sample((3, 7), out_dtype=dtype) for dtype in (*f.FLOATS, f.int64, f.bool_)),
        sample(draw((3, 7), 0, 100), out_dtype="uint8"),
    ],
)
def cast(x: Tensor, *, out_dtype: DType) -> Tensor:
    """X in another dtype.

    Floats round to nearest even, and overflow to infinity, or to NaN in float8_e4m3fn. They become
    integers by truncation: NaN gives 0, and a value saturates at the type's range. For a type
    narrower than int32, it saturates at int32's and then wraps.
    """
    return f.cast(x, out_dtype)


@cast.reference
def _(x: Array, *, out_dtype: DType) -> Array:
    if out_dtype.kind not in "biu":
        return x.astype(np.float64)
    if x.dtype.kind != "f" or out_dtype.kind == "b":
        return x.astype(out_dtype)
    limits = np.iinfo(out_dtype if out_dtype.itemsize >= 4 else np.int32)
    whole = [
        int(min(max(value, limits.min), limits.max)) for value in np.nan_to_num(x).ravel().tolist()
    ]
    return np.array(whole, limits.dtype).reshape(x.shape).astype(out_dtype)


@unary(dtypes=f.NUMBERS)
def abs(x: Tensor) -> Tensor:
    """|X|. The gradient at 0 is 0."""
    return builtins.abs(x)


abs.reference(np.abs)


@unary(dtypes=f.NUMBERS)
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1 by the sign of X. NaN stays NaN."""
    return f.sign(x)


sign.reference(np.sign)


@unary(dtypes=f.NUMBERS)
def square(x: Tensor) -> Tensor:
    """X * X."""
    return x * x


square.reference(np.square)


@real()
def reciprocal(x: Tensor) -> Tensor:
    """1 / X. Integers give float32."""
    return 1 / x


reciprocal.reference(lambda x: 1 / x)


@real(domain=POSITIVE)
def sqrt(x: Tensor) -> Tensor:
    """The square root. Integers give float32."""
    return f.sqrt(x)


sqrt.reference(np.sqrt)


@real(domain=POSITIVE)
def rsqrt(x: Tensor) -> Tensor:
    """1 / sqrt(X). Integers give float32."""
    return 1 / f.sqrt(x)


rsqrt.reference(lambda x: 1 / np.sqrt(x))


@real()
def exp(x: Tensor) -> Tensor:
    """e ** X. Integers give float32."""
    return f.exp(x)


exp.reference(np.exp)


@real()
def expm1(x: Tensor) -> Tensor:
    """e ** X - 1, accurate for small X. Integers give float32."""
    return f.custom_gradient(f.expm1(x), (x, lambda g, y: g * f.exp(x)))


expm1.reference(np.expm1)


@real()
def erf(x: Tensor) -> Tensor:
    """The error function. Integers give float32."""
    return f.erf(x)


erf.reference(np.vectorize(math.erf, otypes=[float]))


@real(domain=POSITIVE)
def log(x: Tensor) -> Tensor:
    """The natural logarithm. Integers give float32."""
    return f.log(x)


log.reference(np.log)


def _log_to_base(x: Tensor, base: float) -> Tensor:
    """Whole for a whole power, where the plain quotient gives log10(1000) = 2.9999999999999996."""
    quotient = f.log(x) / math.log(base)
    whole = f.rint(quotient)
    value = f.where(base**whole == x, whole, quotient)
    return f.custom_gradient(value, (x, lambda g, y: g / math.log(base) / x))


@real(domain=POSITIVE)
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2. Integers give float32."""
    return _log_to_base(x, 2)


log2.reference(np.log2)


@real(domain=POSITIVE)
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10. Integers give float32."""
    return _log_to_base(x, 10)


log10.reference(np.log10)


@real(domain=(-1, math.inf))
def log1p(x: Tensor) -> Tensor:
    """log(1 + X), accurate for small X. Integers give float32."""
    return f.log1p(x)


log1p.reference(np.log1p)


@unary(dtypes=f.NUMBERS)
def floor(x: Tensor) -> Tensor:
    """The largest whole number that is not above X. The gradient is 0."""
    return f.floor(x) if f.is_float(x.dtype) else x


floor.reference(lambda x: np.floor(x) if x.dtype.kind == "f" else x)


@unary(dtypes=f.NUMBERS)
def ceil(x: Tensor) -> Tensor:
    """The smallest whole number that is not below X. The gradient is 0."""
    return f.ceil(x) if f.is_float(x.dtype) else x


ceil.reference(lambda x: np.ceil(x) if x.dtype.kind == "f" else x)


@unary(dtypes=f.NUMBERS)
def trunc(x: Tensor) -> Tensor:
    """X rounded toward zero. The gradient is 0."""
    return f.where(x < 0, ceil(x), floor(x))


trunc.reference(lambda x: np.trunc(x) if x.dtype.kind == "f" else x)


@op(samples=[sample((3, 7)), sample((3, 7), decimals=1), sample(draw((9,), -99, 99), decimals=-1)])
def round(x: Tensor, *, decimals: int = 0) -> Tensor:
    """X rounded to `decimals` places, halves to even. The gradient is 0."""
    f.require(-38 <= decimals <= 38, f"decimals must be -38 to 38, got {decimals}")
    if decimals == 0:
        return f.rint(x)
    if decimals < 0:
        return f.rint(x / 10.0**-decimals) * 10.0**-decimals
    scaled = x * 10.0**decimals
    overflowed = builtins.abs(scaled) == math.inf
    return f.where(overflowed, f.stop_gradient(x), f.rint(scaled) / 10.0**decimals)


round.reference(lambda x, *, decimals: np.round(x, decimals))


@op(
    dtypes=f.NUMBERS,
    samples=[
        sample((3, 7), factor=2),
        sample((3, 7), factor=5),
        sample(draw((3, 7), 0.5, 4), factor=1.7),
    ],
    special={"factor": [0.0, 1.0, 3.0]},
)
def pow(x: Tensor, *, factor: float = 1.0) -> Tensor:
    """X ** factor. For integers, `factor` and a negative power are truncated."""
    if _like(x, factor) < 0:
        f.require_nonzero(x)
    return x ** (int(factor) if factor in (2, 3) else _like(x, factor))


@pow.reference
def _(x: Array, *, factor: float) -> Any:
    if x.dtype.kind == "f":
        return np.power(x, np.full_like(x, factor))
    return x ** int(factor) if factor > -1 else np.trunc(x ** float(int(factor)))


@op(
    dtypes=f.NUMBERS,
    samples=[
        sample((3, 7), scale=2.5, bias=1.25),
        sample((3, 7), scale=3, bias=2, bias_after_scale=False),
    ],
    special={"scale": [0.0, 1.0], "bias": [0.0]},
)
def scale(
    x: Tensor, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """scale * X + bias, or scale * (X + bias). For integers, `scale` and `bias` are truncated."""
    scale, bias = _like(x, scale), _like(x, bias)
    return scale * x + bias if bias_after_scale else scale * (x + bias)


@scale.reference
def _(x: Array, *, scale: float, bias: float, bias_after_scale: bool) -> Any:
    a, b = x.dtype.type(scale), x.dtype.type(bias)
    return a * x + b if bias_after_scale else a * (x + b)


@op(dtypes=f.NUMBERS, samples=[sample((1,)), sample((1,), step=2.5)])
def increment(x: Tensor, *, step: float = 1.0) -> Tensor:
    """X + step, for a counter. For integers, `step` is truncated."""
    return x + _like(x, step)


increment.reference(lambda x, *, step: x + x.dtype.type(step))


# The reference sees float64, so it cannot know the limits that are the defaults.
def _with_non_finite(x: Array) -> Array:
    """Three of every five values become NaN, infinity and its negative."""
    planted = np.resize([0, np.nan, 0, np.inf, -np.inf], x.shape)
    return np.where(planted == 0, x, planted)


@op(
    samples=[
        sample((3, 7), posinf=9.0, neginf=-7.0),
        sample(draw((3, 7), then=_with_non_finite), nan=2.0, posinf=9.0, neginf=-7.0),
    ]
)
def nan_to_num(
    x: Tensor, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """X with numbers in place of NaN and the infinities, by default 0 and the dtype's limits."""
    largest = float(ml_dtypes.finfo(x.dtype).max)  # type: ignore[no-untyped-call]
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return f.where(x != x, nan, f.where(x == math.inf, high, f.where(x == -math.inf, low, x)))


nan_to_num.reference(lambda x, **numbers: np.nan_to_num(x, **numbers))


@op(
    dtypes=f.NUMBERS,
    samples=[sample((3, 7), min=-1, max=1.5), sample((3, 7), min=0.25), sample((3, 7), max=1)],
)
def clip(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    """X limited to [min, max]. For integers, the bounds are truncated."""
    f.require(min <= max, f"min must not exceed max, got {min} and {max}")
    if not f.is_float(x.dtype):
        limits = np.iinfo(x.dtype)
        min, max = (int(sorted([limits.min, bound, limits.max])[1]) for bound in (min, max))
    limited = f.where(x < min, min, f.where(x > max, max, x))
    return f.stop_gradient(limited) if min == max else limited


@clip.reference
def _(x: Array, *, min: float, max: float) -> Array:
    return np.where((min <= x) & (x <= max), x, np.clip(x, min, max).astype(x.dtype))
