"""The data of generated cases: plain random draws, and patterns that expose kinds of fault."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from ..._declare.samples import Draw
from ..._dtypes import Array, DType, bool_, convert, float16, float64, is_float

# Takes a random generator, a plain draw, the dtype and the input's position among the op's.
Pattern: TypeAlias = Callable[[Generator, Array, DType, int], Array]


def _scaled(factor: float, in_float16: float | None = None) -> Pattern:
    return lambda rng, x, dtype, _: x * (in_float16 if in_float16 and dtype == float16 else factor)


def _sparse(value: float) -> Pattern:
    """Zeros of both signs, but for one value and, further on, a pair that cancels."""

    def pattern(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
        flat = np.copysign(0.0, x).ravel()
        flat[: flat.size and 1] = value
        if flat.size > 8:
            flat[-2:] = value, -value
        return flat.reshape(x.shape)

    return pattern


def _halfway(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    """At and beside the midpoints of bfloat16 and float16 neighbours, and float16's limit."""
    spacing = 2.0 ** rng.choice([-7, -10], x.shape)
    beside = rng.choice([0, 0, -(2.0**-22), 2.0**-22], x.shape)
    values = np.asarray(1 + (rng.integers(128, size=x.shape) + 0.5) * spacing + beside)
    values.flat[: min(3, x.size)] = [65504, 65519, 65520][: x.size]
    return np.asarray(np.copysign(values, x))


def _planted(value: float, where: float) -> Pattern:
    """One special value, a step further in each input so that no other hides it."""

    def pattern(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
        if x.size > 1:
            x.flat[(round(where * (x.size - 1)) + position * (-1 if where else 1)) % x.size] = value
        return x

    return pattern


def _masked(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    if x.ndim and position == 0:
        x[..., : x.shape[-1] * 2 // 3] = -np.inf
    return x


def _huge_integers(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    """More digits than the float of the same width holds."""
    least, most = _limits(dtype)
    is_short = dtype.itemsize < 4
    if least == 0 and not is_short:
        # With the top bit, which a kernel may take for a sign.
        return rng.integers(0, most, x.shape, np.uint64, endpoint=True)
    limit = most // (2 if is_short else 32)
    return rng.integers(-limit, limit, x.shape)


ORDINARY: dict[str, Pattern] = {
    "positive": lambda rng, x, *_: np.abs(x),
    "negative": lambda rng, x, *_: -np.abs(x),
    "ties": lambda rng, x, *_: rng.choice([-2, -1, -0.5, 0, 0.5, 1, 2], x.shape),
    "zeros": lambda rng, x, *_: x * 0,
    "one-zero": _planted(0, 0.5),
    "constant": lambda rng, x, *_: np.full(x.shape, rng.uniform(1, 3)),
    "small": _scaled(2.0**-18, 2.0**-12),
    "tens": _scaled(4),
    "thousands": _scaled(400),
    "offset": lambda rng, x, *_: x + 3000,
}
# These say nothing about gradients, whose formulas may overflow or give NaN in different places.
EXTREME: dict[str, Pattern] = {
    "tiny": _scaled(2.0**-63, 2.0**-20),
    "huge": _scaled(2.0**59, 2.0**14),
    "halfway": _halfway,
    "lone-fraction": _sparse(0.25),
    "lone-256": _sparse(256),
    "lone-nan": _sparse(math.nan),
    "nan-start": _planted(math.nan, 0),
    "nan-middle": _planted(math.nan, 0.5),
    "nan-tail": _planted(math.nan, 1),
    "inf-start": _planted(math.inf, 0),
    "inf-middle": _planted(-math.inf, 0.5),
    "inf-tail": _planted(math.inf, 1),
    "masked": _masked,
}
FOR_INTEGERS: dict[str, Pattern] = {
    **{name: ORDINARY[name] for name in ("positive", "negative", "zeros")},
    "lone-256": _sparse(256),
    "huge": _huge_integers,
}
FOR_BOOLS: dict[str, Pattern] = {
    "zeros": ORDINARY["zeros"],
    "positive": lambda rng, x, *_: x * 0 + 1,
    "lone-256": lambda rng, x, *_: np.arange(x.size).reshape(x.shape) == x.size - 1,
}
DUPLICATES = "duplicates"


def patterns_for(dtype: DType) -> dict[str, Pattern]:
    return ORDINARY | EXTREME if is_float(dtype) else FOR_BOOLS if dtype == bool_ else FOR_INTEGERS


def fill(spec: Draw, rng: Generator, pattern: str | None, position: int, *, is_data: bool) -> Array:
    """Values for a draw whose dtype and range are settled. A pattern never leaves the range.

    Indices and masks are not data: they take no pattern but that of all-equal duplicates.
    """
    assert spec.dtype is not None
    dtype = spec.dtype
    low = -math.inf if spec.low is None else spec.low
    high = math.inf if spec.high is None else spec.high
    draw = _floats if is_float(dtype) else _integers
    plain = np.asarray(draw(rng, spec.shape, dtype, low, high))
    if pattern == DUPLICATES and not is_data and plain.size:
        return convert(np.full_like(plain, plain.flat[0]), dtype)
    if not is_data or pattern not in patterns_for(dtype):
        return convert(plain, dtype)
    shaped = np.asarray(patterns_for(dtype)[pattern](rng, plain.copy(), dtype, position))
    if is_float(dtype):
        rounded = convert(shaped.astype(float64), dtype).astype(float64)
        outside = ((rounded <= low) & (low > -math.inf)) | ((rounded >= high) & (high < math.inf))
    else:
        least, most = _limits(dtype)
        outside = (shaped < max(low, least)) | (shaped > min(high - 1, most))
        shaped = shaped.astype(np.int64)
    return np.where(outside, convert(plain, dtype), convert(shaped, dtype))


def _window(low: float, high: float, reach: float) -> tuple[float, float]:
    """A finite part of the range to draw from."""
    if math.isfinite(low) and math.isfinite(high):
        return low, high
    if math.isfinite(low):
        return max(low, -reach), max(low, 0) + reach
    return min(high, 0) - reach, min(high, reach)


def _floats(rng: Generator, shape: tuple[int, ...], dtype: DType, low: float, high: float) -> Array:
    start, stop = _window(low, high, 3)
    values = np.asarray(rng.uniform(start, stop, shape))
    # Rounding must not reach an end of the range, where the op may be singular.
    rounded = convert(values, dtype).astype(float64)
    return np.where((rounded <= low) | (rounded >= high), (start + stop) / 2, values)


def _limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _integers(
    rng: Generator, shape: tuple[int, ...], dtype: DType, low: float, high: float
) -> Array:
    start, stop = _window(low, high, 10)
    least, most = _limits(dtype)
    first, end = max(math.ceil(start), least), min(math.ceil(stop), most + 1)
    wide = np.uint64 if end > 2**63 else np.int64
    return np.asarray(rng.integers(first, max(end, first + 1), shape, wide))
