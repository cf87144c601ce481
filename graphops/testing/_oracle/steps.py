"""A copy of a graph in which a kernel may round the result of each step to a shorter format."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._dtypes import Array, is_float, is_narrow
from ..._ir.autodiff import CustomGradient
from ..._ir.dims import padded
from ..._ir.primitives.bases import Arithmetic, Elementwise, applied
from ..._ir.primitives.movement import Movement, reshape
from ..._ir.primitives.reductions import Contract, Reduce, contract
from ..._ir.primitives.scalars import Const, Map, div, mul
from ..._ir.rewrite import is_narrowing
from ..._ir.rounding import Format, ValueWithError, format_of
from ..._ir.tensor import Args, Tensor, no_rule, topological_order

# Independent errors add up to at most this many times the root of the sum of their bounds' squares.
# With the slack of a comparison, that is over five standard deviations.
SCATTER = 1.5


@dataclass(frozen=True)
class MayRound(Elementwise):
    """Its argument, which a kernel may hold in the `short` format."""

    short: Format

    gradient = no_rule

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return args[0]

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        size = np.abs(value)
        rounding = np.maximum(self.short.eps / 2 * size, np.minimum(size, self.short.tiny / 2))
        if args[0].error is not None:
            # This rounding is independent of those before it.
            return np.asarray(np.hypot(rounding, args[0].error))
        is_inexact = np.fmod(value, self.short.spacing(value)) != 0
        return np.where(is_inexact, rounding, 0) if is_inexact.any() else None


@dataclass(frozen=True)
class RoundedContract(Contract):
    """A sum of products whose errors mostly cancel. Each product may be held in `short`.

    Adding up their bounds would excuse any result of a long sum. They only add up as far as the
    terms may share one error, relative (a rounded divisor) or absolute (a rounded mean).
    """

    short: Format | None = None

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array:
        product, (a, b) = applied(node), args
        error = super().float_error(node, value, [ValueWithError(x.value) for x in args], format)
        # The product is the same with its arguments swapped.
        for x, other in ((a, b), (b, a)):
            if x.error is not None:
                reach = np.abs(other.value) + other.radius
                independent = SCATTER * np.sqrt(product(x.error * x.error, reach * reach))
                relative, absolute = (
                    np.abs(product(shared, other.value))
                    for shared in (np.copysign(x.error, x.value), x.error)
                )
                likely = independent + np.maximum(relative, absolute)
                error = error + np.minimum(likely, product(x.error, reach))
        if self.short is None:
            return error
        size = product(np.abs(a.value), np.abs(b.value))
        independent = SCATTER * np.sqrt(product(a.value * a.value, b.value * b.value))
        rounding = self.short.eps / 2 * np.minimum(independent + np.abs(value), size)
        count = math.prod(a.value.shape[axis] for axis in self.axes)
        same_signed = count * np.abs(value) / np.where(size > 0, size, 1)
        underflow = self.short.tiny / 2 * (SCATTER * math.sqrt(count) + same_signed)
        return np.asarray(error + rounding + np.minimum(underflow, size))


def rounds(node: Tensor) -> bool:
    """Whether the node makes new floats, and does not just move or select them."""
    match node.primitive:
        case Map(ulps=0) | Reduce(combiner="max" | "min"):
            return False
        case Arithmetic() | Const():
            return is_float(node.dtype) and not is_narrowing(node)
    return False


def half_steps(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The steps that are of a half type, and that an accurate kernel keeps in float32."""
    return {x for x in topological_order(outputs) if is_narrow(x.dtype) and rounds(x)}


def intermediates(outputs: Sequence[Tensor]) -> set[Tensor]:
    """The values that a later step computes with."""
    used: set[Tensor] = set()
    for node in reversed(topological_order(outputs)):
        if node in used or not isinstance(node.primitive, Movement):
            used.update(node.args[:1] if isinstance(node.primitive, CustomGradient) else node.args)
    return used


def with_rounded_steps(
    outputs: Sequence[Tensor], formats: Mapping[Tensor, Format], stop: Container[Tensor]
) -> dict[Tensor, Tensor]:
    """Each node's twin, if those in `formats` may be rounded."""
    twins: dict[Tensor, Tensor] = {}
    inner = intermediates(outputs)
    for node in topological_order(outputs, stop):
        twins[node] = node if node in stop or not node.args else _copy(node, twins, formats)
        if (short := formats.get(node)) is None:
            continue
        if node not in inner and short == format_of(node.dtype):
            # This is the output's own rounding. Only a function such as tanh has steps before it.
            if not (isinstance(node.primitive, Map) and node.primitive.ulps > 0.5):
                continue
            short = replace(short, tiny=0)
        twins[node] = Tensor(MayRound(short), (twins[node],), node.shape, node.dtype)
    return twins


def _copy(node: Tensor, twins: Mapping[Tensor, Tensor], formats: Mapping[Tensor, Format]) -> Tensor:
    primitive, args, terms = node.primitive, tuple(twins[arg] for arg in node.args), node.args[0]
    match primitive:
        case Contract(axes) if is_float(node.dtype):
            primitive = RoundedContract(axes, formats.get(node))
        case Reduce(axes, "sum") if is_float(node.dtype) and terms.primitive in (mul, div):
            a, b = (reshape(twins[x], padded(x.shape, node.ndim)) for x in terms.args)
            args = contract(a, b if terms.primitive == mul else 1 / b, axes).args
            primitive = RoundedContract(axes, formats.get(terms))
    return Tensor(primitive, args, node.shape, node.dtype, node.storage)
