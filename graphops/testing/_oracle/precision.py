"""How finely a kernel is expected to compute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..._dtypes import Array, DType, compute_type, float16, float32, float64
from ..._ir.rounding import Format, format_of


@dataclass(frozen=True)
class Precision:
    """By default, halves are computed in float32 and the inputs are taken exactly.

    `bits` is a shorter significand that a place has declared, for its inputs and the result of
    each step, but not for a running sum. Values written `by_hand` may have been computed in
    float16, or from the inputs as they were before rounding.
    """

    bits: int | None = None
    by_hand: bool = False
    # An op that takes and gives no float64 may be run on a device that has none.
    has_float64: bool = True
    # A formula in NumPy need not repeat the casts to a narrower float that a body makes.
    may_skip_casts: bool = False
    # As a place has declared: the largest errors of some functions, and where subnormals vanish.
    ulps: frozenset[tuple[str, float]] = frozenset()
    flushes: frozenset[DType] = frozenset()

    @staticmethod
    def loosest(precisions: Sequence["Precision"]) -> "Precision":
        """All that any of them declares."""
        return Precision(
            min((x.bits for x in precisions if x.bits), default=None),
            ulps=frozenset(pair for x in precisions for pair in x.ulps),
            flushes=frozenset(dtype for x in precisions for dtype in x.flushes),
        )

    @cache  # noqa: B019 - there are only a few precisions
    def arithmetic(self, dtype: DType) -> Format:
        dtype = float32 if dtype == float64 and not self.has_float64 else dtype
        own = format_of(dtype if self.by_hand and dtype == float16 else compute_type(dtype))
        # The oracle is no finer than a float64 kernel, so there it makes the same errors again.
        eps = own.eps * (2 if dtype == float64 else 1)
        return replace(own, eps=max(eps, min(self._declared_eps, format_of(float32).eps)))

    @cache  # noqa: B019
    def step(self, dtype: DType, *, in_storage: bool) -> Format | None:
        """What a step's result may be rounded to, if that is shorter than its arithmetic."""
        arithmetic = self.arithmetic(dtype)
        own = format_of(dtype) if in_storage else arithmetic
        short = replace(own, eps=max(own.eps, self._declared_eps))
        return short if short.eps > arithmetic.eps else None

    def input_error(self, value: Array, dtype: DType) -> Array | None:
        own = format_of(dtype)
        if self.by_hand:
            return np.where(np.isfinite(value), own.rounding(np.abs(value), 1), 0)
        short = self.step(dtype, in_storage=False) or self.arithmetic(dtype)
        if short.eps > own.eps * (2 if dtype == float64 else 1):
            return np.where(np.isfinite(value), short.rounding(np.abs(value)), 0)
        return None

    @property
    def _declared_eps(self) -> float:
        return 2.0 ** (1 - self.bits) if self.bits else 0.0


STANDARD = Precision()
