"""Other ways to add up an op's sums, and to round: the honest ones, and a narrow accumulator."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from kernels import Kernel, Run

from graphops._declare.slots import BySlot
from graphops._dtypes import Array, DType, float32, float64, is_float, is_narrow
from graphops._ir.primitives.bases import Arithmetic
from graphops._ir.primitives.indexing import Scatter
from graphops._ir.primitives.reductions import Contract, Reduce, Scan
from graphops._ir.primitives.scalars import Cast, div
from graphops._ir.tensor import Tensor

BLOCK = 32
# The most products of a contraction that are held at once.
MAX_PRODUCTS = 1 << 22


def serial(terms: Array) -> Array:
    return np.add.accumulate(terms, -1, terms.dtype)[..., -1]


def _in_blocks(terms: Array, size: int) -> Array:
    margins = [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % size)]
    return np.pad(terms, margins).reshape(*terms.shape[:-1], -1, size)


def _pairwise(terms: Array) -> Array:
    while terms.shape[-1] > 1:
        pairs = _in_blocks(terms, 2)
        terms = pairs[..., 0] + pairs[..., 1]
    return terms[..., 0]


# Each adds up the last axis.
ORDERS: dict[str, Callable[[Array], Array]] = {
    "serial": serial,
    "reversed": lambda terms: serial(terms[..., ::-1]),
    "pairwise": _pairwise,
    "blocked": lambda terms: serial(serial(_in_blocks(terms, min(BLOCK, terms.shape[-1])))),
}


def is_sum(node: Tensor) -> bool:
    own = node.primitive
    is_combining = isinstance(own, Reduce | Scan | Scatter)
    return isinstance(own, Contract) or (is_combining and own.combiner == "sum")


@dataclass(frozen=True)
class Summation(Kernel):
    """Scans and scatters are serial in any order."""

    order: str
    accumulator: DType

    def __call__(self, run: Run) -> BySlot[Array]:
        return run.results(dict.fromkeys(self._sums(run), self._compute))

    def _sums(self, run: Run) -> list[Tensor]:
        return [
            node
            for node in run.nodes
            if is_sum(node)
            and is_float(node.dtype) == is_float(self.accumulator)
            and node.dtype != float64
            and all(x.size for x in node.args)
        ]

    def _compute(self, node: Tensor, *args: Array) -> Array:
        own, (x, *others) = node.primitive, args
        if isinstance(own, Scatter):
            total = own.evaluate(node, x.astype(self.accumulator), *others)
        elif isinstance(own, Scan):
            flipped = (own.axis,) if own.reverse else ()
            terms = np.flip(x, flipped).astype(self.accumulator)
            total = np.flip(np.add.accumulate(terms, own.axis, self.accumulator), flipped)
        else:
            total = self._add_up(own.axes, *args)
        return total.astype(x.dtype)

    def _add_up(self, axes: tuple[int, ...], *factors: Array) -> Array:
        full = np.broadcast_shapes(*(x.shape for x in factors))
        kept = [1 if axis in axes else size for axis, size in enumerate(full)]
        if math.prod(full) > MAX_PRODUCTS and max(kept) > 1:
            axis = kept.index(max(kept))
            halves = [np.array_split(x, 2, axis) if x.shape[axis] > 1 else [x, x] for x in factors]
            return np.concatenate([self._add_up(axes, *half) for half in zip(*halves)], axis)
        terms = np.moveaxis(math.prod(factors), axes, range(-len(axes), 0))
        terms = terms.reshape(math.prod(kept), -1).astype(self.accumulator)
        return ORDERS[self.order](terms).reshape(kept)

    def __str__(self) -> str:
        return f"{self.order} sums in {self.accumulator}"


class RoundedSteps(Kernel):
    """Only the digits are rounded: a kernel that overflows on the way is not an honest one."""

    def __call__(self, run: Run) -> BySlot[Array]:
        # Rounding a random number changes its distribution: a uniform one would reach 0 and 1.
        if "seed" in run.call.attrs:
            return run.results()
        steps = [
            node
            for node in run.nodes
            if is_narrow(node.dtype)
            and isinstance(node.primitive, Arithmetic)
            and not isinstance(node.primitive, Cast)
        ]
        return run.results(dict.fromkeys(steps, self._compute))

    def _compute(self, node: Tensor, *args: Array) -> Array:
        value = node.primitive.evaluate(node, *args)
        digits, exponent = np.frexp(value)
        rounded = np.ldexp(digits.astype(node.dtype).astype(float32), exponent)
        return np.where(np.isfinite(rounded), rounded, value)

    def __str__(self) -> str:
        return "each intermediate rounded to the half type, with sums in float32"


class Reciprocals(Kernel):
    def __call__(self, run: Run) -> BySlot[Array]:
        return run.results({node: self._compute for node in run.nodes if node.primitive == div})

    def _compute(self, node: Tensor, a: Array, b: Array) -> Array:
        reciprocal = 1 / b
        is_normal = np.isfinite(reciprocal) & (np.abs(reciprocal) >= np.finfo(b.dtype).tiny)
        return np.where(is_normal, a * reciprocal, a / b)

    def __str__(self) -> str:
        return "division as a product with the reciprocal"


REORDERINGS: tuple[Kernel, ...] = (
    *(Summation(order, float32) for order in ORDERS),
    Summation("serial", float64),
    Reciprocals(),
)
