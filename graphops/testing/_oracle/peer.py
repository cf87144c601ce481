"""A kernel is not wrong for an error that its own specification makes too, when that is run."""

import numpy as np

from ..._dtypes import Array, float64
from ..._ir.rounding import ValueWithError
from .compare import outside
from .oracle import SLACK

LIKE_THE_REFERENCE = "some results miss their bounds, but by no more than the reference's own do"


def as_loose_as(
    peer: Array, misses: Array, held: ValueWithError, got: Array
) -> tuple[ValueWithError, Array]:
    """The bounds widened by what the peer `misses` them by, and where `got` misses as it does.

    One element that cancels must not loosen all the others, so both the factor and the amount
    are limited.
    """
    with np.errstate(all="ignore"):
        theirs, radius = peer.astype(float64), held.radius
        errors = np.abs(theirs - held.value)
        is_measured = misses & np.isfinite(errors) & (radius > 0)
        factor, amount = (
            SLACK * np.max(x, initial=0, where=is_measured) for x in (errors / radius, errors)
        )
        widened = np.fmax(radius, np.minimum(factor * radius, amount))
        near = np.where(np.isfinite(theirs) & np.isfinite(radius), radius, 0)
        is_alike = misses & ((got == peer) | ~outside(got, ValueWithError(theirs, near)))
    return ValueWithError(held.value, widened), is_alike
