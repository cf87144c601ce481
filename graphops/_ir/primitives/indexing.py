"""Primitives whose addresses are data. Kernels trust the indices: `formula` checks them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._dtypes import Array, int64
from ..dims import broadcast_shapes, surely, with_size
from ..rounding import Format
from ..tensor import Args, SlicedAxes, Tensor, no_rule
from .bases import aligned_axes, applied, is_exact, over_stack, sum_error
from .movement import Movement, broadcast_to, stacked
from .reductions import UFUNCS, AlongAxis, identity
from .scalars import const


@dataclass(frozen=True)
class Gather(Movement):
    """NumPy's `take_along_axis(x, index, axis)`. The other axes broadcast."""

    axis: int

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        x, index = args
        if index.size == index.shape[self.axis]:
            return x.take(index.ravel(), self.axis)
        return np.take_along_axis(x, index, self.axis)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        x, index = node.args
        return scatter("sum", g, index, self.axis, x.shape[self.axis])

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes:
        return [None, axis] if axis == self.axis else aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return over_stack(Gather(self.axis + 1), node, stacked(node, args, 1), count)

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        x, index = args
        if is_exact(args):
            return None
        error = applied(node)(x.radius, index.value)
        return error if index.error is None else np.where(index.error > 0, np.inf, error)


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    others = broadcast_shapes(with_size(x.shape, axis, 1), with_size(index.shape, axis, 1))
    shape = with_size(others, axis, index.shape[axis])
    if surely(x.shape[axis] == 0):
        return broadcast_to(const(0, x.dtype), shape)
    return Tensor(Gather(axis), (x, index), shape, x.dtype, x.storage)


@dataclass(frozen=True)
class Scatter(AlongAxis):
    """Combine each value into position `index` of `axis`, in order, from the identity.

    The index broadcasts to the values. "max" is for integers, and finds the write that wins.
    """

    combiner: Literal["sum", "max"]

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        values, index = args
        result = np.full(node.shape, identity(self.combiner, node.dtype), values.dtype)
        places: list[Array] = list(np.indices(values.shape, sparse=True))
        places[self.axis] = index
        # `at` is many times faster with one index than with one for each axis.
        flat = sum(at * math.prod(node.shape[axis + 1 :]) for axis, at in enumerate(places))
        flat = np.broadcast_to(flat, values.shape).ravel()
        UFUNCS[self.combiner].at(result.reshape(-1), flat, values.ravel())
        return result

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return gather(g, node.args[1], self.axis)

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        error, astray = sum_error(node, args, format), args[1].error
        if error is None or astray is None:
            return error
        return np.where(astray.any(self.axis, keepdims=True), np.inf, error)


def scatter(
    combiner: Literal["sum", "max"], values: Tensor, index: Tensor, axis: int, size: int
) -> Tensor:
    full = broadcast_shapes(values.shape, index.shape)
    shape = with_size(full, axis, size)
    if surely(size == 0):
        return broadcast_to(const(0, values.dtype), shape)
    args = broadcast_to(values, full), broadcast_to(index, with_size(index.shape, axis, full[axis]))
    return Tensor(Scatter(axis, combiner), args, shape, values.dtype)


@dataclass(frozen=True)
class Argsort(AlongAxis):
    """Stable in both directions. NaN is the largest value, and the two zeros are equal.

    Someone else's kernel may order ties as it likes, unless the op promises to be `stable`.
    """

    descending: bool
    stable: bool = False

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        if not self.descending:
            return np.argsort(args[0], self.axis, kind="stable").astype(int64)
        order = np.argsort(np.flip(args[0], self.axis), self.axis, kind="stable")
        return np.asarray(node.shape[self.axis] - 1 - np.flip(order, self.axis), int64)

    # Its result is never a float.
    gradient = float_error = no_rule

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array:
        keys = args[0].value, args[0].radius
        x, reach = (np.take_along_axis(array, value, self.axis) for array in keys)
        gaps = [np.abs(x - np.roll(x, side, self.axis)) for side in (-1, 1)]
        reach = reach + reach.max(self.axis, keepdims=True)
        return np.asarray((reach > 0) & ~(np.minimum(*gaps) > reach))

    def cost(self, node: Tensor) -> float:
        # Each round of merging is serial, where other arithmetic is vectorised.
        return 40 * node.size * node.shape[self.axis].bit_length()
