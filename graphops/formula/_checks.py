"""How a body rejects bad input, and how it gets a size from data."""

from typing import Any

from .._dtypes import int64, is_float, is_integer
from .._errors import BadDType, BadIndex, BadValue, DivisionByZero, GraphOpsError
from .._ir.dims import UNKNOWN, possibly
from .._ir.effects import Check, current_effects
from .._ir.primitives.movement import reshape
from .._ir.primitives.reductions import identity, reduce
from .._ir.primitives.scalars import cast, maximum, minimum, where
from .._ir.ranges import is_within
from .._ir.tensor import Tensor


def require(condition: bool | Tensor, message: str) -> None:
    """Raise ValueError unless `condition` holds.

    A condition on a -1 size, or on every element of a tensor, is tested when the op runs.
    """
    if isinstance(condition, Tensor):
        _check(~condition, condition, BadValue, message)
    elif not possibly(condition):
        raise BadValue(message)


def require_nonzero(divisor: Tensor) -> None:
    """Make an integer division by zero an error. Floats are left to give inf or NaN."""
    if not is_float(divisor.dtype):
        _check(divisor == 0, divisor, DivisionByZero, "integer division by zero")


def checked_index(index: Tensor, size: int) -> Tensor:
    """int64 indices that are safe to load from. One outside [0, size) fails the run."""
    if not is_integer(index.dtype):
        raise BadDType(f"indices must be integers, got {index.dtype}")
    index = cast(index, int64)
    if is_within(index, size):
        return index
    outside = (index < 0) | (index >= size)
    _check(outside, index, BadIndex, f"index {{value}} is out of range for an axis of size {size}")
    return maximum(minimum(index, size - 1), 0)


def _check(bad: Tensor, shown: Tensor, error: type[GraphOpsError], message: str) -> None:
    failed = value = reshape(reduce("max", bad, None), ())
    if "{value}" in message:
        value = reshape(reduce("max", where(bad, shown, identity("max", shown.dtype)), None), ())
    current_effects().checks.append(Check(failed, value, error, message))


def read(x: Tensor) -> Any:
    """The value of a one-element tensor, for use as a size. Unknown until the op runs.

    The run pauses to compute it, so nothing is fused across an op that calls this.
    """
    require(x.size == 1, f"expected one element, got shape {list(x.shape)}")
    effects = current_effects()
    effects.reads_values = True
    return UNKNOWN if effects.reader is None else effects.reader(x).item()
