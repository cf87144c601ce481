"""The terms of running error analysis: float formats, and values that carry an error.

An error of None means exact, and an infinite one that the element cannot be judged. For an
integer or a bool, any error means that rounding upstream could have changed it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .._dtypes import Array, DType, float64

_EXPONENT = np.int64(0x7FF << 52)
# The terms past which roundings that all fall on one side can outgrow those that mostly cancel.
LONG = 64


@dataclass(frozen=True)
class Format:
    """A float type: the spacing at 1, the smallest subnormal and normal, and the largest value."""

    eps: float
    tiny: float
    normal: float
    largest: float

    def rounding(self, size: Array, ulps: float = 0.5) -> Array:
        """The error of rounding values of this size. Underflow loses at most the value."""
        error: Array = np.minimum(size, max(ulps, 1) * self.tiny)
        error += (ulps * self.eps) * size
        return error

    def spacing(self, value: Array) -> Array:
        """One unit in the last place of each float64 value."""
        power = (np.asarray(value).view(np.int64) & _EXPONENT).view(float64)
        return np.asarray(np.maximum(power * self.eps, self.tiny))

    def unless_overflow(self, error: Array, size: Array) -> Array:
        """What may reach `size` on the way, and so overflow, cannot be judged."""
        return error if size.max() <= self.largest else np.where(size > self.largest, np.inf, error)


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Format(*map(float, (info.eps, info.smallest_subnormal, info.tiny, info.max)))


class ValueWithError(NamedTuple):
    """A value in float64, and how far a sound kernel may be from it."""

    value: Array
    error: Array | None = None

    @property
    def radius(self) -> Array:
        """The error as an array, even if there is none."""
        return _zeros(self.value.shape) if self.error is None else self.error


@lru_cache(256)
def _zeros(shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(0.0, shape)


def total(terms: Iterable[Array | np.bool_ | None]) -> Array | None:
    present = [np.asarray(term) for term in terms if term is not None]
    return reduce(np.add, present) if present else None


def roundings(count: Array | int) -> Array:
    """The half-ulps of the terms' total size that combining `count` of them may lose.

    Roundings mostly cancel, so even a serial sum stays within a multiple of the square root.
    """
    # Not `np.clip`, which is several times slower on a scalar.
    return np.asarray(np.minimum(np.maximum(count - 1, 0), np.sqrt(count) + 2))


def long_sum_error(
    count: Array | int, size: Array, net: Array, format: Format, drift: Array | None = None
) -> Array:
    """The error of adding terms whose magnitudes sum to `size`, and whose sum has magnitude `net`.

    Roundings do not cancel when like terms join a far larger total. Unless that `drift` has been
    measured, it is half of the most that a serial sum can lose.
    """
    if drift is None:
        drift = np.maximum(count / 4 - roundings(count), 0) * (format.eps / 2) * net
    # In no order does a running sum pass that of the terms of one sign.
    peak = np.where(count > LONG, (size + net) / 2, size)
    return np.asarray(roundings(count) * (format.eps / 2) * peak + drift)
