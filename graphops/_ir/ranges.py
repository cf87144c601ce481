"""What the formula of an index proves about its values, whatever the data."""

import math

from .._dtypes import Scalar, float64, int64
from .dims import known, surely
from .primitives.indexing import Argsort, Gather
from .primitives.movement import Reshape, View
from .primitives.scalars import Cast, Const, Iota, Map
from .tensor import Tensor

# A clamp is near the end of a formula, and each level may double the nodes to visit.
_DEPTH = 8
# A device may compute float64 in float32, which holds the whole numbers up to this one.
_EXACT_IN_FLOATS = 1 << 24
_ANY = -math.inf, math.inf


def is_within(index: Tensor, size: int) -> bool:
    """Whether every element of an int64 tensor is sure to lie in [0, size)."""
    low, high = _range(index, _DEPTH)
    return surely(low >= 0) and surely(high < size)


def _range(x: Tensor, depth: int) -> tuple[Scalar, Scalar]:
    """Whole or infinite limits of the elements that are not NaN."""
    if x.dtype not in (int64, float64):
        return _ANY
    match x.primitive:
        case Iota() if known(x.size):
            return 0, x.size - 1
        case Argsort(axis) if known(x.shape[axis]):
            return 0, x.shape[axis] - 1
        case Const(int() as value) if x.dtype == int64 or abs(value) <= _EXACT_IN_FLOATS:
            return value, value
        case _ if not depth:
            return _ANY
        case Reshape() | View() | Gather() | Map("copy"):
            return _range(x.args[0], depth - 1)
        case Cast() if x.dtype == int64:
            # NaN becomes 0.
            low, high = _range(x.args[0], depth - 1)
            return min(low, 0), max(high, 0)
        case Map("minimum" | "maximum" as name):
            pick = min if name == "minimum" else max
            (a, b), (c, d) = (_range(arg, depth - 1) for arg in x.args)
            return pick(a, c), pick(b, d)
        case Map("add") if x.dtype == int64:
            (a, b), (c, d) = (_range(arg, depth - 1) for arg in x.args)
            # Past these, the sum may wrap.
            return (a + c, b + d) if a + c >= -(2**63) and b + d < 2**63 else _ANY
    return _ANY
