"""A copy of a graph in which a kernel may round the result of each step to a shorter format."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._dtypes import Array, float64, is_float, is_narrow
from ..._ir.autodiff import CustomGradient
from ..._ir.dims import padded
from ..._ir.primitives.bases import Arithmetic, Elementwise, applied
from ..._ir.primitives.movement import Movement, reshape
from ..._ir.primitives.reductions import Contract, Reduce, Scan, contract
from ..._ir.primitives.scalars import Cast, Const, Map, add, div, mod, mul, sub
from ..._ir.rewrite import is_narrowing
from ..._ir.rounding import Format, ValueWithError, format_of
from ..._ir.tensor import Args, Tensor, no_rule, topological_order

# A kernel may use another formula than the body's, with about as many roundings again.
SLACK = 2
# Independent errors add up to at most this many times the root of the sum of their bounds' squares.
# With the slack of a comparison, that is over five standard deviations.
SCATTER = 1.5


@dataclass(frozen=True)
class MayRound(Elementwise):
    """Its argument, which a kernel may hold in the `short` format.

    With a `salt` it plays such a kernel, and moves each value by all that rounding could. If the
    values `share` their last digits, half of the salts move them all the same way.
    """

    short: Format
    salt: int = 0
    share: bool = False

    gradient = no_rule

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        (x,) = args
        if self.share and self.salt & 2:
            return np.where(np.isfinite(x), x + self._rounding(x) * (-1) ** (self.salt & 1), x)
        return _shaken(x, self._rounding(x), self.short, self.salt) if self.salt else x

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if args[0].error is not None:
            # This rounding is independent of those before it.
            return np.asarray(np.hypot(self._rounding(value), args[0].error))
        is_inexact = ~_fits(value, self.short)
        return np.where(is_inexact, self._rounding(value), 0) if is_inexact.any() else None

    def _rounding(self, value: Array) -> Array:
        size, short = np.abs(value), self.short
        return np.asarray(np.maximum(short.eps / 2 * size, np.minimum(size, short.tiny / 2)))


@dataclass(frozen=True)
class BeforeJump(Elementwise):
    """Its argument, whose error may be as large as a comparison's slack would let it be.

    The slack is applied to results, which is too late for a floor or a sign that has jumped.
    """

    gradient = no_rule

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return args[0]

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        return None if args[0].error is None else SLACK * args[0].error


@dataclass(frozen=True)
class RoundedContract(Contract):
    """A sum of products whose errors mostly cancel. Each product may be held in `short`.

    Adding up their bounds would excuse any result of a long sum. They only add up as far as the
    terms may share one error, relative (a rounded divisor) or absolute (a rounded mean).
    """

    short: Format | None = None
    salt: int = 0

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        value = super().evaluate(node, *args)
        if not (self.salt and self.short):
            return value
        rounding = self._rounding(node, value, args[0], args[1], self.short)
        return _shaken(value, rounding / SCATTER, self.short, self.salt)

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
        return np.asarray(error + self._rounding(node, value, a.value, b.value, self.short))

    def _rounding(self, node: Tensor, value: Array, a: Array, b: Array, short: Format) -> Array:
        product = partial(super().evaluate, node)
        size, count = product(np.abs(a), np.abs(b)), math.prod(a.shape[i] for i in self.axes)
        independent = SCATTER * np.sqrt(product(a * a, b * b))
        rounding = short.eps / 2 * np.minimum(independent + np.abs(value), size)
        same_signed = count * np.abs(value) / np.where(size > 0, size, 1)
        underflow = short.tiny / 2 * (SCATTER * math.sqrt(count) + same_signed)
        return np.asarray(rounding + np.minimum(underflow, size))


def _fits(value: Array, short: Format) -> Array:
    return np.asarray(np.fmod(value, short.spacing(value)) == 0)


def _shaken(value: Array, by: Array, short: Format, salt: int) -> Array:
    """Up or down at random, but alike for values that round alike, so that ties stay tied."""
    spacing = short.spacing(value)
    key = np.asarray(np.rint(value / spacing) * spacing).view(np.int64)
    key = (key ^ (key >> 32)) * (salt | 1)
    key = (key ^ (key >> 32)) * (salt | 1) + salt
    return np.where(np.isfinite(by), value + np.copysign(by, key), value)


def rounds(node: Tensor) -> bool:
    """Whether the node makes new floats, and does not just move or select them."""
    match node.primitive:
        case Map(ulps=0) | Reduce(combiner="max" | "min") | Scan(combiner="max" | "min"):
            return False
        case Arithmetic() | Const():
            return is_float(node.dtype) and not is_narrowing(node)
    return False


def is_step(node: Tensor) -> bool:
    """Whether the node is piecewise constant in its arguments."""
    return not is_float(node.dtype) or (
        isinstance(node.primitive, Map) and not node.primitive.rules
    )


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
    outputs: Sequence[Tensor],
    formats: Mapping[Tensor, Format],
    stop: Container[Tensor],
    rng: np.random.Generator | None = None,
) -> dict[Tensor, Tensor]:
    """Each node's twin, if those in `formats` may be rounded. With `rng`, they are, at random."""
    twins: dict[Tensor, Tensor] = {}
    inner = intermediates(outputs)

    def salt() -> int:
        return int(rng.integers(1, 2**63)) if rng else 0

    for node in topological_order(outputs, stop):
        is_leaf = node in stop or not node.args
        twins[node] = node if is_leaf else _copy(node, twins, formats, salt())
        short, primitive = formats.get(node), node.primitive
        if short is None or (isinstance(primitive, Const) and _is_exact(primitive, short)):
            continue
        if node not in inner and short == format_of(node.dtype):
            # This is the output's own rounding. Only a function such as tanh has steps before it.
            if not (isinstance(primitive, Map) and primitive.ulps > 0.5):
                continue
            short = replace(short, tiny=format_of(float64).tiny)
        rounding = MayRound(short, salt(), _is_shift(node))
        twins[node] = Tensor(rounding, (twins[node],), node.shape, node.dtype)
    return twins


def _before_jump(x: Tensor) -> Tensor:
    return Tensor(BeforeJump(), (x,), x.shape, x.dtype) if is_float(x.dtype) else x


def _is_shift(node: Tensor) -> bool:
    """Halves less one float32 mean all end in the mean's digits, and so all round alike."""
    return node.primitive in (add, sub) and any(x.size < node.size and rounds(x) for x in node.args)


def _is_exact(constant: Const, short: Format) -> bool:
    return not math.isfinite(constant.value) or bool(_fits(np.array(float(constant.value)), short))


def _copy(
    node: Tensor, twins: Mapping[Tensor, Tensor], formats: Mapping[Tensor, Format], salt: int
) -> Tensor:
    primitive, args, terms = node.primitive, tuple(twins[arg] for arg in node.args), node.args[0]
    match primitive:
        case Contract(axes) if is_float(node.dtype):
            primitive = RoundedContract(axes, formats.get(node), salt)
        case Reduce(axes, "sum") if is_float(node.dtype) and terms.primitive in (mul, div):
            a, b = (reshape(twins[x], padded(x.shape, node.ndim)) for x in terms.args)
            args = contract(a, b if terms.primitive == mul else 1 / b, axes).args
            primitive = RoundedContract(axes, formats.get(terms), salt)
        case Map() | Cast() if is_step(node) or primitive is mod:
            args = tuple(map(_before_jump, args))
    return Tensor(primitive, args, node.shape, node.dtype, node.storage)
