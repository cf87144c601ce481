"""How finely a kernel is expected to compute."""

from dataclasses import dataclass, replace
from functools import cache

import ml_dtypes
import numpy as np

from ..._dtypes import Array, DType, compute_type, float16, float32, float64

_EXPONENT = np.int64(0x7FF << 52)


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


@cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return Format(*map(float, (info.eps, info.smallest_subnormal, info.tiny, info.max)))


@dataclass(frozen=True)
class Precision:
    """By default, halves are computed in float32 and the inputs are taken exactly.

    `bits` is a shorter significand that a place has declared. Values written `by_hand` may have
    been computed in float16, or from the inputs as they were before rounding.
    """

    bits: int | None = None
    by_hand: bool = False
    # An op that takes and gives no float64 may be run on a device that has none.
    has_float64: bool = True

    @cache  # noqa: B019 - there are only a few precisions
    def arithmetic(self, dtype: DType) -> Format:
        dtype = float32 if dtype == float64 and not self.has_float64 else dtype
        own = format_of(dtype if self.by_hand and dtype == float16 else compute_type(dtype))
        # The oracle is no finer than a float64 kernel, so there it makes the same errors again.
        eps = own.eps * (2 if dtype == float64 else 1)
        return replace(own, eps=max(eps, 2.0 ** (1 - self.bits)) if self.bits else eps)

    def input_error(self, value: Array, dtype: DType) -> Array | None:
        own = format_of(dtype)
        if self.by_hand:
            return np.where(np.isfinite(value), own.rounding(np.abs(value), 1), 0)
        if self.arithmetic(dtype).eps > 2 * own.eps:
            return np.where(np.isfinite(value), self.arithmetic(dtype).rounding(np.abs(value)), 0)
        return None


STANDARD = Precision()
