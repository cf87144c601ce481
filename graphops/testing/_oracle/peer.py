"""A kernel is not wrong for an error that its own specification makes too, when that is run."""

import numpy as np

from ..._dtypes import Array, float64
from ..._ir.rounding import ValueWithError
from .compare import outside
from .steps import SLACK


def is_alike(got: Array, peer: Array, held: ValueWithError) -> Array:
    """Where `got` would be within its bound, were the peer's value the right one."""
    theirs = peer.astype(float64)
    radius = np.where(np.isfinite(theirs) & np.isfinite(held.radius), held.radius, 0)
    return np.asarray((got == peer) | ~outside(got, ValueWithError(theirs, radius)))


@np.errstate(all="ignore")
def as_loose_as(peer: Array, misses: Array, held: ValueWithError) -> ValueWithError:
    """The bounds, widened by as much as the peer `misses` them.

    One element that cancels must not loosen all the others, so both the factor and the amount
    are limited.
    """
    errors, radius = np.abs(peer.astype(float64) - held.value), held.radius
    is_measured = misses & np.isfinite(errors) & (radius > 0)
    factor, amount = (
        SLACK * np.max(x, initial=0, where=is_measured) for x in (errors / radius, errors)
    )
    return ValueWithError(held.value, np.fmax(radius, np.minimum(factor * radius, amount)))
