"""Evaluating the short tensors that carry sizes, as `shape` gives them, while some are symbols."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._dtypes import Array, DType, compute_type, int64, is_integer
from .._ir.primitives import scalars
from .._ir.primitives.bases import Elementwise
from .._ir.primitives.indexing import Gather
from .._ir.primitives.movement import Movement
from .._ir.primitives.reductions import Reduce
from .._ir.symbols import computed, is_symbol, pinned
from .._ir.tape import Tape, Unrepeatable
from .._ir.tensor import Input, Primitive, Tensor, topological_order

# Those that are Python's own for integers, as long as the result fits.
_EXACT: dict[Primitive, Callable[..., Any]] = {
    scalars.Cast(): lambda x: x,
    scalars.copy: lambda x: x,
    scalars.add: operator.add,
    scalars.sub: operator.sub,
    scalars.mul: operator.mul,
    scalars.neg: operator.neg,
    scalars.maximum: max,
    scalars.minimum: min,
}
_COMBINERS: dict[str, Any] = {"sum": sum, "prod": math.prod, "max": max, "min": min}
_MOST_ELEMENTS = 1024


class SizeReader:
    """Reads tensors that follow from shapes and from the `given` inputs.

    An array of objects has a symbol among its numbers.
    """

    def __init__(self, tape: Tape, given: Mapping[Tensor, Array]) -> None:
        self._tape = tape
        self._values = {x: array.astype(compute_type(x.dtype)) for x, array in given.items()}

    @np.errstate(all="ignore")
    def __call__(self, x: Tensor) -> Array:
        for node in topological_order([x], self._values):
            if node not in self._values:
                value = self._evaluated(node, [self._values[arg] for arg in node.args])
                is_plain = value.dtype != object or not any(map(is_symbol, value.flat))
                self._values[node] = value.astype(compute_type(node.dtype)) if is_plain else value
        value = self._values[x]
        return value if value.dtype == object else value.astype(x.storage)

    def _evaluated(self, node: Tensor, args: list[Array]) -> Array:
        primitive, shape = node.primitive, tuple(map(pinned, node.shape))
        if isinstance(primitive, Input) or math.prod(shape) > _MOST_ELEMENTS:
            raise Unrepeatable("a size follows from data, or from a long tensor")
        if isinstance(primitive, scalars.Const) and is_symbol(primitive.value):
            own = primitive.value
            is_exact = is_integer(node.storage)
            return _objects([own if is_exact else computed(_rounded, own, node.storage)], ())
        if all(x.dtype != object for x in args):
            return self._plainly(node, args)
        if isinstance(primitive, Movement):
            return self._moved(node, args)
        if isinstance(primitive, Elementwise):
            columns = (np.broadcast_to(x.astype(object), shape).flat for x in args)
            return _objects([*map(partial(_element, node), *columns)], shape)
        if isinstance(primitive, Reduce) and node.size == 1 and is_integer(node.dtype):
            total = _COMBINERS[primitive.combiner](args[0].flat)
            if _fits(total, node.storage):
                return _objects([total], shape)
        return self._plainly(node, [*map(_pinned_array, args, node.args)])

    def _plainly(self, node: Tensor, args: list[Array], dtype: DType | None = None) -> Array:
        primitive = self._tape.pin(self._tape.slot_of(node.primitive))
        shape, storage = tuple(map(pinned, node.shape)), dtype or node.storage
        twin = Tensor(primitive, node.args, shape, dtype or node.dtype, storage)
        return np.asarray(primitive.evaluate(twin, *args))

    def _moved(self, node: Tensor, args: list[Array]) -> Array:
        """The primitive moves positions in a pool of the elements."""
        pool: list[Any] = []
        positions = []
        for i, x in enumerate(args):
            if i and isinstance(node.primitive, Gather):
                positions.append(_pinned_array(x, node.args[i]))
            else:
                positions.append(len(pool) + np.arange(x.size).reshape(x.shape))
                pool += x.ravel().tolist()
        moved = self._plainly(node, positions, int64)
        return _objects([pool[i] for i in moved.flat], moved.shape)


def _element(node: Tensor, *args: Any) -> Any:
    primitive = node.primitive
    if primitive == scalars.where:
        return args[1] if args[0] else args[2]
    if primitive in _EXACT and all(is_integer(x.storage) for x in (node, *node.args)):
        result = _EXACT[primitive](*args)
        if _fits(result, node.storage):
            return result
    types = [compute_type(x.dtype) for x in node.args]
    return computed(_by_numpy, primitive, node.dtype, node.storage, types, args)


@np.errstate(all="ignore")
def _by_numpy(
    primitive: Primitive, dtype: DType, storage: DType, types: list[DType], args: list[Any]
) -> Any:
    node = Tensor(primitive, (), (), dtype, storage)
    return primitive.evaluate(node, *map(np.array, args, types)).item()


def _rounded(value: float, dtype: DType) -> Any:
    return np.array(value, dtype).item()


def _fits(value: int, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return bool(limits.min <= value <= limits.max)


def _objects(elements: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(elements, object, len(elements)).reshape(shape)


def _pinned_array(array: Array, node: Tensor) -> Array:
    if array.dtype != object:
        return array
    return np.array([*map(pinned, array.flat)], compute_type(node.dtype)).reshape(array.shape)
