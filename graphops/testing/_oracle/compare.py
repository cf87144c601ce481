"""Judging an array, element by element, and describing how it is wrong."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from ..._dtypes import FLOAT8, Array, DType, Scalar, convert, float64, is_float
from ..._ir.primitives.scalars import Cast
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Tensor
from .oracle import Index
from .steps import SLACK

MAP_SHAPE = (16, 32)
LIKE_THE_REFERENCE = "some results miss their bounds, but by no more than the reference's own do"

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
        return self.described("is wrong")

    def described(self, finding: str) -> str:
        got, expected = (
            f"{x:.9g}" if isinstance(x, float) else x for x in (self.got, self.expected)
        )
        if got == expected:
            got, expected = repr(self.got), repr(self.expected)
        return (
            f"{self.tensor}{list(self.shape)} {finding} in {self.count:,} of "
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
        if self.grade != "imprecise" or self.problem or self.mismatch is None:
            return self
        cause = "when intermediate values are rounded to half precision"
        cause = "the reference itself is" if LIKE_THE_REFERENCE in self.note else cause
        finding = self.mismatch.described("misses the bound for float32 arithmetic")
        return replace(
            self, problem=f"imprecise by up to {self.ulps:.3g} ulps, as {cause}: {finding}"
        )

    def __or__(self, other: "Verdict") -> "Verdict":
        if self == _BLANK:
            return other
        if other == _BLANK:
            return self
        first = max(self, other, key=lambda x: (bool(x.problem), GRADES.index(x.grade)))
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


_BLANK = Verdict()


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
        value = convert(right.value, dtype).astype(float64, copy=False)
        if dtype in FLOAT8:
            # An overflow has other valid answers than a NaN has, even where it is written as one.
            overflows = np.isnan(value) & ~np.isnan(right.value)
            value = np.where(overflows, np.copysign(np.inf, right.value), value)
        return ValueWithError(value)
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
            largest = format_of(got.dtype).largest
            may_overflow = np.sign(wide) * expected + bound > largest
            same = (np.isnan(wide) & np.isnan(expected)) | (np.isinf(wide) & may_overflow)
            if np.isnan(convert(np.array(np.inf), got.dtype)):
                # A type with no infinity overflows to NaN.
                same |= np.isnan(wide) & (np.abs(expected) + bound > largest)
            if got.dtype in FLOAT8:
                # Conversions to these types also have a saturating mode, which devices often use.
                same |= (np.abs(wide) == largest) & may_overflow
            wrong = np.asarray(wrong & ~same & ~np.isinf(bound))
    return wrong


def _rejects_zeros(right: ValueWithError, dtype: DType) -> bool:
    # The first element nearly always settles it.
    value, bound = right.value.item(0), right.radius.item(0)
    if is_float(dtype) and abs(value) > bound:
        return True
    return bool(outside(np.zeros(right.value.shape, dtype), right).any())


class Comparison:
    """Gathers a verdict on `got` from the right values, which come a chunk at a time."""

    def __init__(self, name: str, got: Array) -> None:
        self.name, self.got = name, got
        # Which elements break their bounds, once any does.
        self.wrong: Array | None = None
        self._share = self._ulps = 0.0
        self._is_evidence = False
        self._count = self._unjudged = 0
        self._worst: tuple[float, tuple[int, ...], Scalar, float] = (-1, (), 0, 0)
        # For the wrong elements, the extremes of each coordinate, value and got / expected.
        self._extremes: list[Array] = []
        self._flat = (math.prod(got.shape[:-1]), got.shape[-1] if got.ndim else 1)
        self._cells = np.zeros([*map(min, self._flat, MAP_SHAPE)])

    def add(self, index: Index, right: ValueWithError, valid: Array | None = None) -> None:
        """Elements that are known to be `valid` in some other way are not measured."""
        got = np.asarray(self.got[index])
        if not got.size:
            return
        with np.errstate(all="ignore"):
            if not self._is_evidence:
                self._is_evidence = _rejects_zeros(right, got.dtype)
            if right.error is None and np.array_equal(got, right.value):
                return
            misses = np.abs(got.astype(float64, copy=False) - right.value)
            shares = misses / right.radius
            if is_float(got.dtype):
                # What cancels to less than its bound has no digits of its own to count in.
                misses /= format_of(got.dtype).spacing(np.fmax(np.abs(right.value), right.radius))
            is_plain = valid is None and is_float(got.dtype) and right.radius.max() < np.inf
            if not (is_plain and shares.max() <= 1):
                wrong, unjudged = outside(got, right), np.isinf(right.radius)
                self._unjudged += int(np.count_nonzero(unjudged))
                if valid is not None:
                    wrong, unjudged = wrong & ~valid, unjudged | valid
                # What is NaN now is NaN or infinite on one side, or exact.
                misses, shares = (
                    np.where(np.isfinite(x) & ~unjudged, x, np.where(wrong, np.inf, 0))
                    for x in (misses, shares)
                )
                if wrong.any():
                    self._record(index, got, right, wrong, shares)
            self._share = max(self._share, float(shares.max()))
            self._ulps = max(self._ulps, float(misses.max()))

    def verdict(self) -> Verdict:
        verdict = Verdict(
            share=self._share,
            is_evidence=self._is_evidence,
            ulps=self._ulps,
            elements=self.got.size,
            unjudged=self._unjudged,
        )
        if not self._count:
            return verdict
        mismatch = self._mismatch()
        return replace(verdict, problem=str(mismatch), mismatch=mismatch, is_evidence=True)

    def _mismatch(self) -> Mismatch:
        _, index, expected, bound = self._worst
        rows, columns = (
            np.bincount(np.arange(size) * cells // size)
            if size < 1 << 16
            else np.full(cells, size / cells)
            for size, cells in zip(self._flat, self._cells.shape)
        )
        picture = np.minimum(self._cells / np.outer(rows, columns), 1)
        got = self.got[index]
        return Mismatch(
            self.name,
            self.got.shape,
            self._count,
            index,
            float(got) if is_float(self.got.dtype) else got.item(),
            expected,
            bound,
            "; ".join(self._patterns()),
            tuple(map(tuple, picture.tolist())),
        )

    def _record(
        self, index: Index, got: Array, right: ValueWithError, wrong: Array, shares: Array
    ) -> None:
        self.wrong = np.zeros(self.got.shape, bool) if self.wrong is None else self.wrong
        self.wrong[index] = wrong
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
            found.append("some are NaN")
        elif least == most:
            found.append(f"all are {least:g}")
        elif high - low <= close * abs(high) < math.inf and abs(high - 1) > close:
            is_flipped = abs(high + 1) <= close
            factor = f"all are {high:.3g} times the right value"
            found.append("the sign is flipped" if is_flipped else factor)
        return found
