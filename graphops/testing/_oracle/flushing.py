"""The errors of a device whose arithmetic may take or give zero for a subnormal number.

Values that are only moved or selected must still be exact.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..._dtypes import DType, compute_type, is_float
from ..._ir.primitives.bases import Arithmetic, Elementwise
from ..._ir.primitives.indexing import Scatter
from ..._ir.primitives.movement import Fold
from ..._ir.primitives.reductions import Reduce, Scan
from ..._ir.primitives.scalars import Map
from ..._ir.rounding import Format, ValueWithError, format_of
from ..._ir.tensor import Tensor


def is_flushed(dtype: DType, flushes: Collection[DType]) -> bool:
    return bool(flushes) and is_float(dtype) and compute_type(dtype) in flushes


def computes(node: Tensor) -> bool:
    match node.primitive:
        case Map("where" | "copy"):
            return False
    return isinstance(node.primitive, Arithmetic)


def or_zero(x: ValueWithError, dtype: DType, flushes: Collection[DType]) -> ValueWithError:
    """With an error that reaches zero, wherever the value may be subnormal."""
    if not is_flushed(dtype, flushes):
        return x
    size = np.abs(x.value)
    with np.errstate(invalid="ignore"):
        may_vanish = (size > x.radius) & (size - x.radius < format_of(compute_type(dtype)).normal)
    return ValueWithError(x.value, np.where(may_vanish, size, x.radius)) if may_vanish.any() else x


def operands(
    node: Tensor, args: list[ValueWithError], flushes: Collection[DType]
) -> list[ValueWithError]:
    """The arguments as the node's arithmetic may see them."""
    if not (flushes and computes(node)):
        return args
    args = [or_zero(arg, x.dtype, flushes) for arg, x in zip(args, node.args)]
    match node.primitive:
        case Reduce(combiner="sum") | Scan(combiner="sum") | Scatter(combiner="sum") | Fold():
            if is_flushed(node.dtype, flushes):
                args[0] = _as_terms(args[0], format_of(compute_type(node.dtype)))
    return args


def _as_terms(x: ValueWithError, own: Format) -> ValueWithError:
    """Terms that have digits below the least normal number can cancel to a subnormal total."""
    size = np.abs(x.value)
    is_fine = (size > 0) & (size < own.normal / own.eps)
    if not (is_fine.any() and x.value.min() < 0 < x.value.max()):
        return x
    return ValueWithError(x.value, x.radius + np.where(is_fine, np.minimum(size, own.normal), 0))


def inner_format(node: Tensor, format: Format, flushes: Collection[DType]) -> Format:
    """Products that are formed inside one primitive underflow at the least normal number."""
    has_steps = not isinstance(node.primitive, Elementwise) and is_flushed(node.dtype, flushes)
    return replace(format, tiny=format.normal) if has_steps else format
