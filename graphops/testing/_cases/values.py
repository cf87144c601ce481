"""The data of generated cases: plain random draws, and patterns that expose kinds of fault."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from ..._declare.samples import Draw
from ..._dtypes import FLOAT8, Array, DType, bool_, convert, float16, float64, is_float, limits_of
from ..._ir.rounding import format_of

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


def _every_float8(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    """The values of both formats, with points at and beside each midpoint up to the overflow."""
    values = []
    for own in FLOAT8:
        grid = np.arange(128, dtype=np.uint8).view(own).astype(float64)
        grid = grid[np.isfinite(grid)]
        middles = grid + format_of(own).spacing(grid) / 2
        values += [grid, middles, middles * (1 - 2.0**-22), middles * (1 + 2.0**-22)]
    sizes = np.concatenate(values)
    return np.resize(np.concatenate([sizes, -sizes]), x.shape)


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
    least, most = limits_of(dtype)
    is_short = dtype.itemsize < 4
    if least == 0 and not is_short:
        # With the top bit, which a kernel may take for a sign.
        return rng.integers(0, most, x.shape, np.uint64, endpoint=True)
    limit = most // (2 if is_short else 32)
    return rng.integers(-limit, limit, x.shape)


def _deep(value: float) -> Pattern:
    """One special value, most of the way along every axis."""

    def pattern(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
        if x.size > 1:
            x[tuple((size * 7 // 8 - position) % size for size in x.shape)] = value
        return x

    return pattern


def _masked_row(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    if x.ndim and x.size:
        rows = x.reshape(-1, x.shape[-1])
        rows[len(rows) // 2] = 0 if dtype == bool_ else -np.inf
    return x


def _hiding(hidden: Callable[[Array, Array], Array], value: float = -np.inf) -> Pattern:
    """A mask that hides elements by how far they are along the last two axes, from 0 to 1."""

    def pattern(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
        rows, columns = (np.arange(n) / max(n, 1) for n in (1, 1, *x.shape)[-2:])
        is_hidden = hidden(*np.meshgrid(rows, columns, indexing="ij")).reshape(x.shape[-2:])
        shown, low = (np.ones_like(x), 0) if dtype == bool_ else (x, value)
        return np.where(is_hidden, low, shown)

    return pattern


def _assorted(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    odd = [0, 0, 0, math.nan, math.inf, -math.inf] if is_float(dtype) else [0]
    return np.where(rng.random(x.shape) < 0.5, x, rng.choice(odd, x.shape).astype(x.dtype))


def _peaked(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    """About one element of each row stands far above the rest."""
    return np.asarray(x + 40 * (rng.random(x.shape) * max(x.shape, default=1) < 1))


def _deciding(others: float, *values: float) -> Pattern:
    """In each line along the longest axis, a few values at its end, middle or first quarter."""

    def pattern(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
        is_signed = is_float(dtype) or limits_of(dtype)[0] < 0
        result = np.asarray(np.copysign(others, x if is_signed else abs(x)))
        if max(x.shape, default=0) >= 8 and x.size:
            lines = np.moveaxis(result, int(np.argmax(x.shape)), -1)
            for i, line in enumerate(np.ndindex(lines.shape[:-1])):
                end = lines.shape[-1] >> i % 3
                lines[line][end - len(values) : end] = np.maximum(
                    values, -np.inf if is_signed else 0
                )
        return result

    return pattern


def _at_the_limits(rng: Generator, x: Array, dtype: DType, position: int) -> Array:
    least, most = limits_of(dtype)
    values = np.array([least, least + 1, least // 2, 0, 1, most // 2 + 1, most - 1, most], dtype)
    return np.asarray(rng.choice(values, x.shape))


# A dropped block changes a maximum, or `any`, only if the deciding element lies in it.
DECIDING = {"winners": _deciding(1, -100, 100), "holes": _deciding(1, 0), "specks": _deciding(0, 1)}
# The cotangent is positive too, so that the sums of a gradient grow as a narrow one cannot.
ONE_SIGNED = "one-signed"
ORDINARY: dict[str, Pattern] = {
    "positive": lambda rng, x, *_: np.abs(x),
    "negative": lambda rng, x, *_: -np.abs(x),
    "ties": lambda rng, x, *_: rng.choice([-2, -1, -0.5, -0.0, 0, 0.5, 1, 2], x.shape),
    "zeros": lambda rng, x, *_: x * 0,
    "one-zero": _planted(0, 0.5),
    "constant": lambda rng, x, *_: np.full(x.shape, rng.uniform(1, 3)),
    "small": _scaled(2.0**-18, 2.0**-12),
    "tens": _scaled(4),
    "thousands": _scaled(400),
    "offset": lambda rng, x, *_: x + 3000,
    "close": lambda rng, x, *_: 1 + np.arange(x.size).reshape(x.shape) / max(x.size, 1) / 5,
    "peaked": _peaked,
    "masked": _masked,
    "masked-row": _masked_row,
}
# These say nothing about gradients, whose formulas may overflow or give NaN in different places.
FORWARD_ONLY: dict[str, Pattern] = {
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
    "nan-deep": _deep(math.nan),
    "inf-deep": _deep(-math.inf),
}
FOR_INTEGERS: dict[str, Pattern] = {
    **{name: ORDINARY[name] for name in ("positive", "negative", "zeros")},
    "lone-256": _sparse(256),
    "huge": _huge_integers,
    "limits": _at_the_limits,
}
FOR_BOOLS: dict[str, Pattern] = {
    "zeros": ORDINARY["zeros"],
    "positive": lambda rng, x, *_: x * 0 + 1,
    "lone-256": lambda rng, x, *_: np.arange(x.size).reshape(x.shape) == x.size - 1,
    "masked-row": _masked_row,
}
# For a bool or an additive mask, whose blocks a tiled kernel skips or rescales.
MASKS: dict[str, Pattern] = {
    "left-padded": _hiding(lambda row, column: column < 0.6 + row / 4),
    "band": _hiding(lambda row, column: (column > row) | (column < row - 0.07)),
    "low-rows": _hiding(lambda row, column: row < 0.3, -1e4),
}
# So that a predicate, such as `isnan` or `logical_or`, gives both answers everywhere.
ASSORTED = "assorted"
DUPLICATES = "duplicates"
# For ops that take float8, on rows of this length, which hold all of the pattern.
EVERY_FLOAT8, FLOAT8_ROW = "every-float8", 2053
# Every so many labels are the one that the op leaves out.
IGNORED = {"ignored": 3, "all-ignored": 1}
# Also tried along long rows and at the user's shapes. The first four are, in every sample.
AT_SIZE = (
    "nan-deep",
    "masked",
    "close",
    "limits",
    "negative",
    "peaked",
    "ties",
    "offset",
    "inf-deep",
)
PATTERNS = {
    ONE_SIGNED: "only positive values, in the cotangent too",
    ASSORTED: "zeros, NaN and infinities among the values",
    "winners": "ones, with the largest and least value of each row far along it",
    "holes": "ones, with one zero far along each row",
    "specks": "zeros, with one 1 far along each row",
    "positive": "only positive values",
    "negative": "only negative values",
    "ties": "few distinct values, with many ties",
    "zeros": "only zeros",
    "one-zero": "one zero among the values",
    "constant": "one value throughout",
    "small": "values near 1e-5",
    "tens": "values up to 12",
    "thousands": "values up to 1,200",
    "offset": "values near 3,000",
    "close": "close but distinct values, rising",
    "peaked": "about one value in each row far above the rest",
    "masked": "the first two thirds of each row at -inf",
    "masked-row": "one row masked whole",
    "left-padded": "a mask that hides the start of each row",
    "band": "a mask that shows a sliding window",
    "low-rows": "a mask with whole rows at -10,000",
    "tiny": "values near the root of the smallest float",
    "huge": "values near the root of the largest",
    "halfway": "values at and beside rounding midpoints",
    EVERY_FLOAT8: "every float8 value, and the midpoints between them",
    "lone-fraction": "a few 0.25 among zeros",
    "lone-256": "a few 256 among zeros",
    "lone-nan": "a few NaN among zeros",
    **{f"nan-{at}": f"one NaN at the {at}" for at in ("start", "middle", "tail")},
    **{f"inf-{at}": f"one infinity at the {at}" for at in ("start", "middle", "tail")},
    "nan-deep": "one NaN, far along every axis",
    "inf-deep": "one -inf, far along every axis",
    "limits": "integers at the limits of their type",
    DUPLICATES: "all indices equal",
    "ignored": "every third label is the ignored one",
    "all-ignored": "every label is the ignored one",
}


def patterns_for(dtype: DType) -> dict[str, Pattern]:
    if dtype == bool_:
        return (
            FOR_BOOLS
            | MASKS
            | DECIDING
            | dict.fromkeys([ONE_SIGNED, ASSORTED], lambda rng, x, *_: x)
        )
    own = FOR_INTEGERS
    if is_float(dtype):
        own = ORDINARY | FORWARD_ONLY | MASKS | {EVERY_FLOAT8: _every_float8}
    return own | DECIDING | {ONE_SIGNED: ORDINARY["positive"], ASSORTED: _assorted}


def fill(spec: Draw, rng: Generator, pattern: str | None, position: int, *, is_data: bool) -> Array:
    """Values for a draw whose dtype and range are settled. A pattern never leaves the range.

    Indices and masks are not data: they take no pattern but that of all-equal duplicates.
    """
    assert spec.dtype is not None
    dtype, (low, high) = spec.dtype, _range(spec)
    draw = _floats if is_float(dtype) else _integers
    plain = np.asarray(draw(rng, spec.shape, dtype, low, high))
    if not is_data and plain.size and high - low > 64 and math.isfinite(high - low):
        # A few indices into a long axis could all miss its end.
        plain.flat[-1] = ends(spec)[1]
    if pattern == DUPLICATES and not is_data and plain.size:
        return convert(np.full_like(plain, plain.flat[0]), dtype)
    if not is_data or pattern not in patterns_for(dtype):
        return convert(plain, dtype)
    shaped = np.asarray(patterns_for(dtype)[pattern](rng, plain.copy(), dtype, position))
    if dtype in FLOAT8:
        # The patterns of large values would otherwise be NaN or infinite throughout.
        largest = format_of(dtype).largest
        shaped = np.where(np.isinf(shaped), shaped, np.clip(shaped, -largest, largest))
    if is_float(dtype) and (low, high) == (-math.inf, math.inf):
        return convert(shaped, dtype)
    if is_float(dtype):
        rounded = convert(shaped.astype(float64), dtype).astype(float64)
        outside = ((rounded <= low) & (low > -math.inf)) | ((rounded >= high) & (high < math.inf))
        outside |= np.isnan(rounded) & (low > -math.inf or high < math.inf)
    else:
        least, most = limits_of(dtype)
        outside = (shaped < max(low, least)) | (shaped > min(high - 1, most))
        shaped = shaped.astype(np.int64) if is_float(shaped.dtype) else shaped
    return np.where(outside, convert(plain, dtype), convert(shaped, dtype))


def ends(spec: Draw) -> tuple[float, float]:
    """Two values of a plain draw. For indices, they are the least and the greatest."""
    assert spec.dtype is not None
    low, high = _range(spec)
    start, stop = _window(low, high, 3)
    if is_float(spec.dtype) or not math.isfinite(high - low):
        return (start + 3 * stop) / 4, (start + 7 * stop) / 8
    least, most = limits_of(spec.dtype)
    return max(math.ceil(start), least), min(math.ceil(stop) - 1, most)


def _range(spec: Draw) -> tuple[float, float]:
    return -math.inf if spec.low is None else spec.low, math.inf if spec.high is None else spec.high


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
    if low == -math.inf and high == math.inf:
        return values
    # Rounding must not reach an end of the range, where the op may be singular.
    rounded = convert(values, dtype).astype(float64)
    values[(rounded <= low) | (rounded >= high)] = (start + stop) / 2
    return values


def _integers(
    rng: Generator, shape: tuple[int, ...], dtype: DType, low: float, high: float
) -> Array:
    start, stop = _window(low, high, 10)
    least, most = limits_of(dtype)
    first, end = max(math.ceil(start), least), min(math.ceil(stop), most + 1)
    wide = np.uint64 if end > 2**63 else np.int64
    return np.asarray(rng.integers(first, max(end, first + 1), shape, wide))
