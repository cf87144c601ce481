"""A position that falls on a pixel may be rounded into the cell on either side of it.

An interpolation has the same value in both cells, but another slope, and so another bound.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ..._dtypes import Array, is_float
from ..._ir.primitives.scalars import Cast, floor
from ..._ir.rounding import ValueWithError
from ..._ir.tensor import Tensor
from .oracle import Oracle
from .steps import SLACK

# Each set of axes is tried, and a volume has three.
MAX_AXES = 3


def in_other_cells(oracle: Oracle) -> list[Oracle]:
    """The oracles for kernels whose floors of computed positions go the other way."""
    others = [*_other_floors(oracle)][:MAX_AXES]
    sets = (each for count in range(MAX_AXES) for each in combinations(others, count + 1))
    return [oracle.choosing(dict(each)) for each in sets]


def widest(root: Tensor, oracle: Oracle, others: Sequence[Oracle]) -> ValueWithError:
    """The value stays that of the op's own cells, so picking another nearest pixel still fails."""
    right = oracle.whole(root)
    error = right.radius
    for other in others:
        theirs = other.whole(root).radius
        error = np.where(np.isfinite(theirs), np.maximum(error, theirs), error)
    return ValueWithError(right.value, error if error.any() else None)


def _other_floors(oracle: Oracle) -> Iterator[tuple[Tensor, Array]]:
    for node, own in oracle.fixed_choices.items():
        is_truncation = isinstance(node.primitive, Cast) and not is_float(node.dtype)
        if node.primitive is floor or is_truncation:
            at = oracle.whole(node.args[0])
            with np.errstate(all="ignore"):
                ends = (at.value + side * SLACK * at.radius for side in (-1, 1))
                low, high = (node.primitive.evaluate(node, np.asarray(end)) for end in ends)
            if (low != high).any():
                yield node, np.where(low == own.value, high, low)
