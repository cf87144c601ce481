"""Primitives whose addresses are data. Kernels trust the indices: `formula` checks them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..._dtypes import Array, int64
from ..dims import broadcast_shapes, surely, with_size
from ..tensor import Primitive, Tensor
from .movement import broadcast_to
from .reductions import UFUNCS, identity
from .scalars import const


@dataclass(frozen=True)
class Gather(Primitive):
    """NumPy's `take_along_axis(x, index, axis)`. The other axes broadcast."""

    axis: int

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return np.take_along_axis(args[0], args[1], self.axis)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        x, index = node.args
        return scatter("sum", g, index, self.axis, x.shape[self.axis])


def gather(x: Tensor, index: Tensor, axis: int) -> Tensor:
    others = broadcast_shapes(with_size(x.shape, axis, 1), with_size(index.shape, axis, 1))
    shape = with_size(others, axis, index.shape[axis])
    if surely(x.shape[axis] == 0):
        return broadcast_to(const(0, x.dtype), shape)
    return Tensor(Gather(axis), (x, index), shape, x.dtype, x.storage)


@dataclass(frozen=True)
class Scatter(Primitive):
    """Combine each value into position `index` of `axis`, in order, from the identity.

    The index broadcasts to the values. "max" is for integers, and finds the write that wins.
    """

    combiner: Literal["sum", "max"]
    axis: int

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        values, index = args
        result = np.full(node.shape, identity(self.combiner, node.dtype), values.dtype)
        places: list[Array] = list(np.indices(values.shape, sparse=True))
        places[self.axis] = index
        UFUNCS[self.combiner].at(result, tuple(places), values)
        return result

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return gather(g, node.args[1], self.axis)


def scatter(
    combiner: Literal["sum", "max"], values: Tensor, index: Tensor, axis: int, size: int
) -> Tensor:
    full = broadcast_shapes(values.shape, index.shape)
    shape = with_size(full, axis, size)
    if surely(size == 0):
        return broadcast_to(const(0, values.dtype), shape)
    args = broadcast_to(values, full), broadcast_to(index, with_size(index.shape, axis, full[axis]))
    return Tensor(Scatter(combiner, axis), args, shape, values.dtype)


@dataclass(frozen=True)
class Argsort(Primitive):
    """Stable in both directions. NaN is the largest value, and the two zeros are equal."""

    axis: int
    descending: bool

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        if not self.descending:
            return np.argsort(args[0], self.axis, kind="stable").astype(int64)
        order = np.argsort(np.flip(args[0], self.axis), self.axis, kind="stable")
        return np.asarray(node.shape[self.axis] - 1 - np.flip(order, self.axis), int64)
