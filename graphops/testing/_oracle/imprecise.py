"""Keeping tight the bound for a kernel that rounds each step to a half type."""

import numpy as np

from ..._dtypes import Array
from ..._ir.rounding import ValueWithError
from ..._ir.tensor import Tensor
from .compare import allowed, outside, unrounded
from .oracle import Oracle

# Imitations are drawn until one explains the kernel, which for a sound kernel is the first or so.
IMITATIONS = 20
MARGIN = 1.25


def calibrated(rounding: Oracle, y: Tensor, got: Array, suspects: Array) -> ValueWithError:
    """The oracle's errors, scaled down to the share of them that imitations of a kernel reach.

    Errors that are carried through a graph never cancel, as those of a softmax's terms and their
    sum really do. For attention in bfloat16, they come out too large by tens of times.
    """
    root = unrounded(y)
    right = rounding.whole(root)
    # A few imitations can all miss the one rounding that turns a comparison.
    if right.error is None or rounding.has_doubts:
        return right
    is_measured = (right.error > 0) & np.isfinite(right.error) & np.isfinite(right.value)
    rng, reached = np.random.default_rng(0), 0.0
    for _ in range(IMITATIONS):
        with np.errstate(all="ignore"):
            shares = np.abs(rounding.imitation(root, rng) - right.value) / right.error
            reached = np.max(MARGIN * shares, initial=reached, where=is_measured)
            errors = np.where(is_measured, reached * right.error, right.error)
        if not reached < 1:
            return right
        narrowed = ValueWithError(right.value, errors)
        if not (outside(got, allowed(narrowed, y.dtype)) & suspects & is_measured).any():
            break
    return narrowed


def keeping_finite(held: ValueWithError, got: Array, suspects: Array) -> ValueWithError:
    """However wide a bound is, rounding does not explain a NaN or an overflow, or a lost one."""
    is_special = np.isfinite(held.value) != np.isfinite(got)
    is_barred = suspects & is_special & ~(held.radius < np.abs(held.value))
    return ValueWithError(held.value, np.where(is_barred, 0, held.radius))
