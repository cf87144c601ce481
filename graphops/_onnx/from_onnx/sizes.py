"""What converters share: constants, and sizes that are numbers where they can be."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ... import ops
from ..._dtypes import Array, DType, compute_type, int64
from ..._errors import BadValue, Unsupported
from ..._ir.dims import axis_of
from ..._program.program import default_main_program
from ..._program.variable import Variable
from .folding import Unknown
from .table import node
from .weights import SHORT

Size: TypeAlias = Any
"""An int, or a Variable of one int64."""

# A slice's bound beyond the end of any axis.
FAR = 2**62


class NotFixed(Unsupported):
    """A Program needs a value or a size before it runs. `sources` are the inputs that decide it."""

    def __init__(self, problem: str, x: Variable | None = None) -> None:
        self.sources = [] if x is None else node().folder.sources(x)
        names = ", ".join(map(repr, self.sources[:4]))
        remedy = f" (it depends on {names}: fix their `sizes`, or give them as `constants`)"
        super().__init__(problem + remedy * bool(names))


def known(x: Variable) -> Array | None:
    return node().folder.value(x)


def constant(x: Any, what: str) -> Any:
    """As Python's numbers. An attribute, or an input that is absent, stays as it is."""
    if not isinstance(x, Variable):
        return x
    node().folder.freeze(x)
    if (value := known(x)) is None:
        raise NotFixed(f"{what} must be constant", x)
    return value.tolist()


def number(x: Any, what: str) -> Any:
    return np.array(constant(x, what)).item()


def fixed_size(x: Variable, axis: int) -> int:
    if x.shape[axis] < 0:
        raise NotFixed(f"axis {axis} of {x!r} must have a fixed size", x)
    return x.shape[axis]


def entries(vector: Any) -> list[Any]:
    """A number or an Unknown for each element of a vector, or of an attribute."""
    if not isinstance(vector, Variable):
        return list(vector)
    counts = (fixed_size(vector, axis) for axis in range(vector.ndim))
    if known(vector) is None and math.prod(counts) > SHORT:
        raise BadValue(f"expected up to {SHORT} sizes, got {vector!r}")
    return node().folder.entries(vector)


def resolved(entry: Any) -> Size:
    if not isinstance(entry, Unknown):
        return entry
    x = entry.x
    if entry.is_size:
        return size(x, entry.index)
    return ((x if x.ndim == 1 else x.reshape([-1]))[entry.index] if x.ndim else x)._as(int64)


def listed(vector: Any) -> list[Size]:
    return [*map(resolved, entries(vector))]


def is_size_of(entry: Any, x: Variable, axis: int) -> bool:
    if isinstance(entry, Unknown):
        return entry.is_size and entry.x is x and entry.index == axis
    return axis < x.ndim and 0 <= entry == x.shape[axis]


def size(x: Variable, axis: int) -> Size:
    return x.shape[axis] if x.shape[axis] >= 0 else ops.shape(x)[axis]._as(int64)


def sizes(x: Variable, start: int = 0, end: int | None = None) -> list[Size]:
    return [size(x, axis) for axis in range(x.ndim)[start:end]]


def larger(a: Size, b: Size) -> Size:
    return ops.maximum(a, b) if Variable in (type(a), type(b)) else max(a, b)


def smaller(a: Size, b: Size) -> Size:
    return ops.minimum(a, b) if Variable in (type(a), type(b)) else min(a, b)


def are_numbers(values: Sequence[Size]) -> bool:
    return not any(isinstance(x, Variable) for x in values)


def as_variable(value: Array) -> Variable:
    """A single number becomes an argument of the kernels that use it."""
    if value.ndim == 0 and value.dtype.kind != "u" and value.dtype.itemsize > 1:
        return ops.fill_constant(value=value.item(), dtype=value.dtype)
    return default_main_program().global_block()._constant(value)


def as_dtype(n: Size, dtype: DType) -> Variable:
    return n._as(dtype) if isinstance(n, Variable) else ops.fill_constant(value=n, dtype=dtype)


def unknown(n: Size) -> Variable:
    """A size that makes an axis -1, so that it can differ between steps or branches."""
    return as_dtype(n, int64)


def widened(x: Variable) -> Variable:
    """For a node that takes several ops: halves are not rounded between them."""
    return x._as(compute_type(x.dtype))


def arange(n: Size, axis: int = 0, rank: int = 1) -> Variable:
    """0 to n - 1, along one of `rank` axes."""
    line = ops.arange(0, n, 1)
    line = line if isinstance(n, Variable) else reshaped(line, [n])
    return along(line, axis, rank)


def along(x: Variable, axis: int, rank: int) -> Variable:
    """With axes of size one after its own, so that it broadcasts from `axis` on."""
    spare = rank - axis_of(axis, rank) - x.ndim
    return x.unsqueeze([-1] * spare) if spare and x.ndim else x


def reshaped(x: Variable, shape: Sequence[Size]) -> Variable:
    """A 0 in `shape` is a size, where `ops.reshape` would keep the old one."""
    if any(isinstance(n, int) and n == 0 for n in shape):
        return ops.fill_constant(shape=shape, dtype=x.dtype)
    return x.reshape(shape)


def positions(shape: Sequence[Size]) -> Variable:
    """Each element's row-major position."""
    return reshaped(ops.arange(0, math.prod(shape), 1), shape)


def take(x: Variable, index: Variable, axis: int) -> Variable:
    return x[(*[slice(None)] * axis_of(axis, x.ndim), index)]
