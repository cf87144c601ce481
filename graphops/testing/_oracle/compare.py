"""Judging an array, element by element, and describing how it is wrong."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from ..._dtypes import Array, DType, Scalar, convert, float64, is_float
from ..._ir.primitives.scalars import Cast
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Tensor
from .oracle import Index

# A kernel may use another formula than the body's, with about as many roundings again.
SLACK = 2
MAP_SHAPE = (16, 32)

Grade: TypeAlias = Literal["accurate", "imprecise", "non-finite", "wrong"]
# From best to worst.
GRADES: tuple[Grade, ...] = get_args(Grade)


@dataclass(frozen=True)
class Mismatch:
    """The wrong elements of one tensor, and the worst of them.

    `picture` has the share of wrong elements in each cell of a coarse grid, whose columns follow
    the last axis and whose rows follow the others.
    """

    tensor: str
    shape: tuple[int, ...]
    count: int
    index: tuple[int, ...]
    got: Scalar
    expected: Scalar
    bound: float
    pattern: str = ""
    picture: tuple[tuple[float, ...], ...] = ()

    def __str__(self) -> str:
        got, expected = (
            f"{x:.9g}" if isinstance(x, float) else x for x in (self.got, self.expected)
        )
        if got == expected:
            got, expected = repr(self.got), repr(self.expected)
        return (
            f"{self.tensor}{list(self.shape)} is wrong in {self.count:,} of "
            f"{math.prod(self.shape):,} elements; worst at {list(self.index)}: got {got}, "
            f"expected {expected}, bound {self.bound:.3g}"
            + (f"; {self.pattern}" if self.pattern else "")
        )


@dataclass(frozen=True)
class Verdict:
    """`problem` is empty if all is well. `share` is the largest error as a share of its bound."""

    problem: str = ""
    mismatch: Mismatch | None = None
    share: float = 0.0
    # Whether an answer of all zeros would have failed.
    is_evidence: bool = False
    note: str = ""
    grade: Grade = "accurate"
    # The largest error, in units in the last place of the output's dtype.
    ulps: float = 0.0
    # The elements compared, and those of them for which any answer would pass.
    elements: int = 0
    unjudged: int = 0

    def __post_init__(self) -> None:
        if self.problem and self.grade == "accurate":
            object.__setattr__(self, "grade", "wrong")

    def strictly(self) -> "Verdict":
        """With imprecision as a failure."""
        is_excused = self.grade == "imprecise" and not self.problem
        return replace(self, problem=f"imprecise: {self.mismatch}") if is_excused else self

    def __or__(self, other: "Verdict") -> "Verdict":
        first = self if self.problem else other
        notes = dict.fromkeys(filter(None, f"{self.note}; {other.note}".split("; ")))
        return Verdict(
            first.problem,
            first.mismatch,
            max(self.share, other.share),
            self.is_evidence or other.is_evidence,
            "; ".join(notes),
            max(self.grade, other.grade, key=GRADES.index),
            max(self.ulps, other.ulps),
            self.elements + other.elements,
            self.unjudged + other.unjudged,
        )


def unrounded(output: Tensor) -> Tensor:
    """An output before its last rounding, which `allowed` accounts for."""
    is_rounded = isinstance(output.primitive, Cast) and is_float(output.dtype)
    return output.args[0] if is_rounded else output


def allowed(right: ValueWithError, dtype: DType, slack: float = SLACK) -> ValueWithError:
    """What a result of `dtype` is held to. One that needs no arithmetic must be exact."""
    if not is_float(dtype):
        doubt = None if right.error is None else np.where(right.error > 0, np.inf, 0)
        return ValueWithError(right.value, doubt)
    if right.error is None:
        return ValueWithError(convert(right.value, dtype).astype(float64, copy=False))
    value = right.value.astype(float64, copy=False)
    bound = format_of(dtype).spacing(value)
    if not bound.max(initial=0) < np.inf:
        bound = np.where(np.isfinite(value), bound, 0)
    return ValueWithError(value, bound + slack * right.error)


def outside(got: Array, right: ValueWithError) -> Array:
    """Which elements break their bounds. NaN matches NaN, and infinity what may overflow."""
    expected, bound = right.value, right.radius
    if not is_float(got.dtype):
        return np.asarray((got != expected) & (bound == 0))
    with np.errstate(all="ignore"):
        wide = got.astype(float64, copy=False)
        wrong = np.asarray(~(np.abs(wide - expected) <= bound))
        if wrong.any():
            may_overflow = np.sign(wide) * expected + bound > format_of(got.dtype).largest
            same = (np.isnan(wide) & np.isnan(expected)) | (np.isinf(wide) & may_overflow)
            if np.isnan(convert(np.array(np.inf), got.dtype)):
                # A type with no infinity overflows to NaN.
                same |= np.isnan(wide) & (np.abs(expected) + bound > format_of(got.dtype).largest)
            wrong = np.asarray(wrong & ~same & ~np.isinf(bound))
    return wrong


class Comparison:
    """Gathers a verdict on `got` from the right values, which come a chunk at a time."""

    def __init__(self, name: str, got: Array) -> None:
        self.name, self.got = name, got
        self._share = 0.0
        self._is_evidence = False
        self._count = self._unjudged = 0
        self._worst: tuple[float, tuple[int, ...], Scalar, float] = (-1, (), 0, 0)
        # For the wrong elements, the extremes of each coordinate, value and got / expected.
        self._extremes: list[Array] = []
        self._flat = (math.prod(got.shape[:-1]), got.shape[-1] if got.ndim else 1)
        self._cells = np.zeros(np.minimum(self._flat, MAP_SHAPE))
        # Results that had one right rounding; those that missed it upward, downward, out and in.
        self._rounded = 0
        self._misses = np.zeros(4, int)

    def add(self, index: Index, right: ValueWithError) -> None:
        got = np.asarray(self.got[index])
        with np.errstate(all="ignore"):
            wrong = outside(got, right)
            self._unjudged += int(np.count_nonzero(np.isinf(right.radius)))
            if not self._is_evidence:
                self._is_evidence = bool(outside(np.zeros_like(got), right).any())
            if right.error is None and not wrong.any():
                return
            shares = np.abs(got.astype(float64) - right.value) / right.radius
            if wrong.any():
                shares = np.where(wrong, np.nan_to_num(shares, nan=np.inf, posinf=np.inf), 0)
                self._record(index, got, right, wrong, shares)
                self._share = max(self._share, float(shares.max()))
            else:
                self._share = max(self._share, float(np.max(shares, initial=0, where=shares <= 1)))

    def add_rounding(self, index: Index, right: ValueWithError) -> None:
        """Note which way `got` was rounded, where the arithmetic was far finer than its dtype."""
        if right.error is None or not is_float(self.got.dtype) or self._rounded > 1 << 16:
            return
        with np.errstate(all="ignore"):
            value = right.value.astype(float64, copy=False)
            sharp = right.error * 16 < format_of(self.got.dtype).spacing(value)
            if np.count_nonzero(sharp):
                nearest = convert(np.asarray(value[sharp]), self.got.dtype).astype(float64)
                miss = np.asarray(self.got[index])[sharp].astype(float64) - nearest
                # Anything further off than a neighbour is not a matter of rounding.
                miss[np.abs(miss) > format_of(self.got.dtype).spacing(nearest)] = 0
                outward = miss * np.sign(nearest)
                self._rounded += miss.size
                self._misses += [np.count_nonzero(x > 0) for x in (miss, -miss, outward, -outward)]

    def verdict(self) -> Verdict:
        return replace(self._findings(), elements=self.got.size, unjudged=self._unjudged)

    def _findings(self) -> Verdict:
        if not self._count:
            return Verdict(self._bias(), None, self._share, self._is_evidence)
        _, index, expected, bound = self._worst
        rows, columns = (
            np.bincount(np.arange(size) * cells // size)
            if size < 1 << 16
            else np.full(cells, size / cells)
            for size, cells in zip(self._flat, self._cells.shape)
        )
        picture = np.minimum(self._cells / np.outer(rows, columns), 1)
        got = self.got[index]
        mismatch = Mismatch(
            self.name,
            self.got.shape,
            self._count,
            index,
            float(got) if is_float(self.got.dtype) else got.item(),
            expected,
            bound,
            "; ".join(filter(None, [*self._patterns(), self._bias()])),
            tuple(map(tuple, picture.tolist())),
        )
        return Verdict(str(mismatch), mismatch, self._share, True)

    def _record(
        self, index: Index, got: Array, right: ValueWithError, wrong: Array, shares: Array
    ) -> None:
        origin = np.zeros(got.ndim, int)
        origin[: len(index)] = [part.start or 0 for part in index]
        places = np.argwhere(wrong) + origin
        values, expected = got[wrong].astype(float64), right.value[wrong]
        self._count += len(places)
        worst = int(shares[wrong].argmax())
        if shares[wrong][worst] > self._worst[0]:
            bound = float(right.radius[wrong][worst])
            at = tuple(places[worst].tolist())
            self._worst = (shares[wrong][worst], at, expected[worst].item(), bound)
        facts = np.column_stack([places, values, values / expected])
        self._extremes += [facts.min(0), facts.max(0)]
        flat = (
            np.ravel_multi_index(tuple(places.T), self.got.shape) if got.ndim else np.zeros(1, int)
        )
        cells = zip(np.divmod(flat, self._flat[1]), self._cells.shape, self._flat)
        np.add.at(self._cells, tuple(at * count // size for at, count, size in cells), 1)

    def _patterns(self) -> list[str]:
        if self._count < 2:
            return []
        *starts, least, low = np.min(self._extremes, 0).tolist()
        *ends, most, high = np.max(self._extremes, 0).tolist()
        found = []
        for axis, (start, end, size) in enumerate(zip(starts, ends, self.got.shape)):
            if end == size - 1 and start >= size / 2:
                found.append(f"only in the last {size - int(start)} of axis {axis}")
            elif start == 0 and end + 1 <= size / 2:
                found.append(f"only in the first {int(end) + 1} of axis {axis}")
        close = 4 * format_of(self.got.dtype).eps + 1e-3 if is_float(self.got.dtype) else 0
        if math.isnan(least):
            found.append("some are NaN, as if never written or 0 / 0")
        elif least == most:
            found.append(f"all are {least:g}, as if never written")
        elif high - low <= close * abs(high) < math.inf and abs(high - 1) > close:
            is_flipped = abs(high + 1) <= close
            factor = f"all are {high:.3g} times the right value"
            found.append("the sign is flipped" if is_flipped else factor)
        return found

    def _bias(self) -> str:
        """Truncation misses the nearest value half of the time, and always on the same side."""
        missed = self._misses[:2].sum()
        if missed < max(32, self._rounded / 5) or self._misses.max() < 0.98 * missed:
            return ""
        side = ("upward", "downward", "away from zero", "toward zero")[
            3 - self._misses[::-1].argmax()
        ]
        return (
            f"{self.name} is rounded {side}, not to nearest: {self._misses.max():,} of "
            f"{self._rounded:,} elements miss the nearest {self.got.dtype} on that side"
        )
