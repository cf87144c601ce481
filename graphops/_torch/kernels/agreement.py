"""Telling two results that differ grossly from two that differ by rounding. It grades no kernel."""

import numpy as np

from ..._dtypes import Array, float64, is_float

# As a share of a result's largest element.
AGREEMENT = 1e-2


def joined(arrays: list[Array]) -> Array:
    """A gradient that is all rounding, as a bias's before a norm is, has no scale of its own."""
    return np.concatenate([x.astype(float64).ravel() for x in arrays])


def agrees(got: Array, expected: Array) -> bool:
    if got.shape != expected.shape or not is_float(expected.dtype):
        return np.array_equal(got, expected)
    is_finite = np.isfinite(got) & np.isfinite(expected)
    scale = np.abs(expected).max(initial=1e-9, where=is_finite)
    return bool((np.abs(got[is_finite] - expected[is_finite]) <= AGREEMENT * scale).all())
