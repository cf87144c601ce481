"""Elementwise primitives: constants, casts, and the table of scalar functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from statistics import NormalDist
from typing import Any, Literal

import numpy as np

from ..._dtypes import (
    Array,
    DType,
    Scalar,
    as_dtype,
    bool_,
    compute_type,
    convert,
    float32,
    float64,
    int64,
    is_float,
    is_integer,
    limits_of,
    promote,
    promote_with_scalar,
)
from ..._errors import BadDType, BadType, BadValue
from ..dims import UNKNOWN, broadcast_shapes
from ..rounding import Format, ValueWithError, format_of, total
from ..symbols import as_kind, pinned
from ..tensor import Args, Leaf, Operand, Tensor
from .bases import Elementwise, is_exact, is_padded, reads_floats


@dataclass(frozen=True, eq=False)
class Const(Leaf):
    """A 0-d constant. It keeps the Python value, so a float64 oracle sees all its digits."""

    value: Scalar

    # By spelling, because == would merge 0.0 with -0.0, and 1 with True.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._spelling() == other._spelling()

    def __hash__(self) -> int:
        return hash(self._spelling())

    def _spelling(self) -> str:
        return repr(pinned(self.value))

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return np.array(self.value, node.storage)

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        error = _constant_error(value.item(), node.storage, format)
        return None if error is None else np.array(error)


@lru_cache(1024)
def _constant_error(value: Scalar, storage: DType, format: Format) -> float | None:
    if value == np.rint(value) and np.abs(value) * format.eps <= 1:
        return None
    error = _conversion_error(storage, np.array(value), None, format)
    return None if error is None else float(error)


def _conversion_error(
    storage: DType, value: Array, carried: Array | None, format: Format
) -> Array | None:
    if carried is None and format.eps <= 2 * format_of(storage).eps:
        kept = convert(value, storage).astype(float64)
        if np.array_equal(kept, value, equal_nan=True):
            return None
    size = np.where(np.isfinite(value), np.abs(value), 0)
    error = format.rounding(size)
    return format.unless_overflow(error if carried is None else error + carried, size)


def const(value: Scalar, dtype: DType) -> Tensor:
    """A 0-d tensor. A half constant has float32's range and digits, like any half value."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is UNKNOWN:
        value = 0
    elif not isinstance(value, int | float):
        raise BadType(f"expected a Tensor or a number, got {type(value).__name__}")
    if dtype == bool_:
        value = bool(value)
    elif is_integer(dtype):
        least, most = limits_of(dtype)
        if not least <= value <= most:
            raise BadValue(f"{value} does not fit in {dtype}")
        value = as_kind(int, value)
    return Tensor(Const(value), (), (), dtype)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Convert to the node's storage type."""

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return convert(convert(args[0], node.storage), compute_type(node.dtype))

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return g

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        target = format if node.storage == compute_type(node.dtype) else format_of(node.storage)
        if is_float(node.args[0].dtype):
            source = format_of(node.args[0].storage)
            if source.eps >= target.eps and source.largest <= target.largest:
                return args[0].error
        return _conversion_error(node.storage, value, args[0].error, target)

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        x, radius = args[0].value, args[0].radius
        if not is_float(node.args[0].dtype):
            return radius > 0
        if node.dtype == bool_:
            return np.asarray((radius > 0) & ~(np.abs(x) > radius))
        low, high = (convert(np.asarray(x + side * radius), node.dtype) for side in (-1, 1))
        return np.asarray((low != high) | np.isinf(radius))


def cast(x: Tensor, dtype: DType | str) -> Tensor:
    """Convert to `dtype`, rounding to nearest even."""
    dtype = as_dtype(dtype)
    if x.dtype == dtype and x.storage == dtype:
        return x
    return Tensor(Cast(), (x,), x.shape, dtype, dtype)


def astype(x: Operand, dtype: DType) -> Tensor:
    """Convert as promotion does: a half result is not rounded until the op's output."""
    if not isinstance(x, Tensor):
        return const(x, dtype)
    return x if x.dtype == dtype else Tensor(Cast(), (x,), x.shape, dtype)


def result_type(*operands: Operand) -> DType:
    """The dtype that tensors and Python scalars promote to."""
    dtypes = [x.dtype for x in operands if isinstance(x, Tensor)]
    dtype = promote(*dtypes) if dtypes else bool_
    for x in operands:
        if not isinstance(x, Tensor):
            dtype = promote_with_scalar(dtype, x.item() if isinstance(x, np.generic) else x)
    return dtype


Typing = Literal["same", "number", "float", "bits", "compare", "select"]


@dataclass(frozen=True)
class Map(Elementwise):
    """One scalar function, applied to broadcast arguments. The table is below.

    `rules` has one gradient per argument, as `rule(g, y, *args)`. `c` is the C spelling; without
    one, kernels call `<name>_<type>(...)` from their target's prelude. `ulps` is the rounding
    error that a good implementation may make, and `costly` keeps it from being recomputed.
    """

    name: str
    numpy: Callable[..., Any] = field(compare=False, repr=False)
    typing: Typing = field(compare=False, repr=False)
    rules: tuple[Callable[..., Tensor] | None, ...] = field(compare=False, repr=False)
    c: str | None = field(compare=False, repr=False)
    ulps: float = field(compare=False, repr=False)
    costly: bool = field(compare=False, repr=False)

    def __call__(self, *operands: Operand) -> Tensor:
        arity = _ARITY.get(self.name) or self.numpy.nin  # type: ignore[attr-defined]
        if len(operands) != arity:
            raise BadType(f"{self.name} takes {arity} arguments, got {len(operands)}")
        conditions = [astype(operands[0], bool_)] if self.typing == "select" else []
        values = operands[len(conditions) :]
        dtype = self._operand_type(result_type(*values))
        args = (*conditions, *[astype(x, dtype) for x in values])
        shape = broadcast_shapes(*[arg.shape for arg in args])
        return Tensor(self, args, shape, bool_ if self.typing == "compare" else dtype)

    def _operand_type(self, dtype: DType) -> DType:
        if self.typing == "float" and not is_float(dtype):
            return float32
        if self.typing == "bits" and is_float(dtype):
            raise BadDType(f"{self.name} needs bool or integer operands, got {dtype}")
        if self.typing == "number" and dtype == bool_:
            raise BadDType(f"{self.name} needs numbers, got bool")
        return dtype

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        result = np.asarray(self.numpy(*args), compute_type(node.dtype))
        return result if result.shape == node.shape else np.broadcast_to(result, node.shape)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor | None:
        rule = self.rules[position] if self.rules else None
        return rule(g, node, *node.args) if rule else None

    def cost(self, node: Tensor) -> float:
        return node.size * (8 if self.costly else 1)

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if is_exact(args) and not self.ulps:
            return None
        if self.typing == "select":
            return _choice_error(*args)
        return super().error_bound(node, value, args, format)

    def is_in_range(self, value: Array, error: Array, format: Format) -> bool:
        # An error that includes a rounding bounds the value too.
        is_small = error.max() < self.ulps * format.eps * format.largest / 2
        return bool(is_small) or super().is_in_range(value, error, format)

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        a, b, size = args[0], args[-1], np.abs(value)
        terms: list[Array | None]
        match self.name:
            case _ if is_exact(args):
                terms = []
            case "add" | "sub" | "neg" | "abs" | "copy" | "sin" | "cos":
                terms = [arg.error for arg in args]
            case "mul":
                pairs = (a, b), (b, a)
                terms = [x.error * np.abs(y.value) for x, y in pairs if x.error is not None]
                terms += [a.radius * b.radius] if len(terms) == 2 else []
            case "exp":
                terms = [np.exp(a.value + a.radius) * -np.expm1(-a.radius)]
            case "div" if b.error is not None:
                terms = [(a.radius + size * b.error) / np.maximum(np.abs(b.value) - b.error, 0)]
            case "div":
                terms = [a.radius / np.abs(b.value)]
            case "mod":
                # An error of whole periods leaves both of its ends where the value is.
                laps = a.radius >= np.abs(b.value) / 2
                terms = [np.where(laps, np.abs(b.value), self.carried(node, value, args))]
            case _:
                terms = [self.carried(node, value, args, is_smooth=bool(self.rules))]
        if self.ulps:
            terms.append(format.rounding(size, self.ulps))
        if self.costly:
            # Libraries give up on results that are subnormal, as 1 / (1 + exp(100)) does.
            terms.append(np.minimum(size, format.normal))
        return total(terms)

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        if self.typing != "compare" or not is_float(node.args[0].dtype):
            return super().doubt(node, value, args)
        a, b = args
        reach = a.radius + b.radius
        close = (reach > 0) & ~(np.abs(a.value - b.value) > reach)
        if self.name in ("eq", "ne"):
            # Equal to the last bit of float64 means one value met twice, as in x == max(x),
            # unless a floor that may have turned meets an exact number.
            may_turn = (reach >= 1) & (np.minimum(a.radius, b.radius) == 0)
            close &= (a.value != b.value) | np.isinf(reach) | may_turn
        return np.asarray(close)

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        # A depthwise convolution skips its padding, and so never forms 0 * NaN.
        factors = zip(node.args, args) if self.name == "mul" else ()
        zeros = (arg.value == 0 for x, arg in factors if is_padded(x))
        return total([super().shaky(node, args), *zeros])

    def has_padding(self, node: Tensor) -> bool:
        """A causal mask, say: a constant wherever a condition that is not about the data fails."""
        if self.typing != "select" or reads_floats(node.args[0]):
            return False
        return not all(map(reads_floats, node.args[1:]))


def _choice_error(condition: ValueWithError, a: ValueWithError, b: ValueWithError) -> Array:
    error = np.where(condition.value, a.radius, b.radius)
    if condition.error is None:
        return error
    either = np.abs(a.value.astype(float64) - b.value) + np.maximum(a.radius, b.radius)
    return np.where(condition.error > 0, np.where(np.isnan(either), np.inf, either), error)


def _row(
    name: str,
    numpy: Callable[..., Any],
    typing: Typing,
    *rules: Callable[..., Tensor] | None,
    c: str | None = None,
    ulps: float = 0,
) -> Map:
    return Map(name, numpy, typing, rules, c, ulps, costly=ulps > 2)


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.ravel().tolist()), float64, x.size).reshape(x.shape)


def _erfinv(x: Array) -> Array:
    size = np.abs(x, dtype=float64)
    inner = np.where(size < 1, size, 0)
    y = _each(NormalDist().inv_cdf, (1 - inner) / 2) / -math.sqrt(2)
    # Newton's step restores the digits that 1 - size lost.
    excess, is_small = np.empty(x.shape), inner < 0.5
    excess[is_small] = _each(math.erf, y[is_small]) - inner[is_small]
    excess[~is_small] = (1 - inner[~is_small]) - _each(math.erfc, y[~is_small])
    y = y - excess * math.sqrt(math.pi) / 2 * np.exp(y * y)
    return np.asarray(np.copysign(np.where(size < 1, y, np.where(size == 1, np.inf, np.nan)), x))


def _power(x: Array, y: Array) -> Array:
    if is_float(x.dtype):
        # For one exponent of 0.5 NumPy takes a root, which unlike C's pow is NaN at -inf and -0
        # at -0. Only an odd exponent depends on the sign of those.
        if (halves := y == 0.5).any():
            x = np.where(halves & ((x == 0) | np.isinf(x)), np.abs(x), x)
        return np.power(x, y)
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    return np.where(
        y < 0, np.where(np.abs(x) == 1, np.power(x, y & 1), 0), np.power(x, y * (y > 0))
    )


def _share(g: Tensor, own: Tensor, other: Tensor) -> Tensor:
    """All of `g` for the larger value, and half of it for each at a tie."""
    return where(own < other, 0, where(own == other, 0.5 * g, g))


_ARITY = {"copy": 1, "erf": 1, "erfinv": 1, "sigmoid": 1, "pow": 2, "where": 3}

# fmt: off
copy = _row("copy", np.asarray, "same", lambda g, y, x: g, c="{0}")
add = _row("add", np.add, "same", lambda g, *_: g, lambda g, *_: g, c="{0} + {1}", ulps=0.5)
sub = _row("sub", np.subtract, "number", lambda g, *_: g, lambda g, *_: -g, c="{0} - {1}", ulps=0.5)
mul = _row("mul", np.multiply, "same",
           lambda g, y, a, b: g * b, lambda g, y, a, b: g * a, c="{0} * {1}", ulps=0.5)
div = _row("div", np.divide, "float",
           lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y, c="{0} / {1}", ulps=1.5)
floordiv = _row("floordiv", np.floor_divide, "number")
mod = _row("mod", np.mod, "number", lambda g, *_: g, lambda g, y, a, b: -g * (a // b), ulps=0.5)
pow: Map = _row("pow", _power, "number",
           lambda g, y, a, b: g * b * pow(a, where(b == 0, 1, b) - 1),
           lambda g, y, a, b: g * y * log(where(a == 0, 1, a)), ulps=4)
neg = _row("neg", np.negative, "number", lambda g, y, x: -g, c="-{0}")
abs = _row("abs", np.abs, "number", lambda g, y, x: g * sign(x))
sign: Map = _row("sign", np.sign, "number")
copysign = _row("copysign", np.copysign, "float", lambda g, y, a, b: g * sign(a) * sign(y), None)
maximum = _row("maximum", np.maximum, "same",
               lambda g, y, a, b: _share(g, a, b), lambda g, y, a, b: _share(g, b, a))
minimum = _row("minimum", np.minimum, "same",
               lambda g, y, a, b: _share(g, b, a), lambda g, y, a, b: _share(g, a, b))
floor = _row("floor", np.floor, "float")
ceil = _row("ceil", np.ceil, "float")
rint = _row("rint", np.rint, "float")

sqrt = _row("sqrt", np.sqrt, "float", lambda g, y, x: 0.5 * g / y, ulps=1)
exp = _row("exp", np.exp, "float", lambda g, y, x: g * y, ulps=4)
expm1 = _row("expm1", np.expm1, "float", lambda g, y, x: g * (y + 1), ulps=4)
log: Map = _row("log", np.log, "float", lambda g, y, x: g / x, ulps=4)
log1p = _row("log1p", np.log1p, "float", lambda g, y, x: g / (1 + x), ulps=4)
tanh = _row("tanh", np.tanh, "float", lambda g, y, x: g * (1 - y * y), ulps=4)
sigmoid = _row("sigmoid", _sigmoid, "float", lambda g, y, x: g * y * (1 - y), ulps=4)
erf = _row("erf", partial(_each, math.erf), "float",
           lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x), ulps=4)
erfinv = _row("erfinv", _erfinv, "float",
              lambda g, y, x: g * (math.sqrt(math.pi) / 2) * exp(y * y), ulps=4)
sin = _row("sin", np.sin, "float", lambda g, y, x: g * cos(x), ulps=4)
cos: Map = _row("cos", np.cos, "float", lambda g, y, x: -g * sin(x), ulps=4)
atan2 = _row("atan2", np.arctan2, "float",
             lambda g, y, a, b: g * b / (a * a + b * b),
             lambda g, y, a, b: -g * a / (a * a + b * b), ulps=4)

eq = _row("eq", np.equal, "compare", c="{0} == {1}")
ne = _row("ne", np.not_equal, "compare", c="{0} != {1}")
lt = _row("lt", np.less, "compare", c="{0} < {1}")
le = _row("le", np.less_equal, "compare", c="{0} <= {1}")
and_ = _row("and", np.bitwise_and, "bits", c="{0} & {1}")
or_ = _row("or", np.bitwise_or, "bits", c="{0} | {1}")
xor = _row("xor", np.bitwise_xor, "bits", c="{0} ^ {1}")
not_ = _row("not", np.invert, "bits", c="~{0}")
shift_right = _row("shift_right", np.right_shift, "bits")
where: Map = _row("where", np.where, "select", None,
             lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g),
             c="{0} ? {1} : {2}")
# fmt: on


def _or_logical(arithmetic: Map, logical: Map, a: Operand, b: Operand) -> Tensor:
    return (logical if result_type(a, b) == bool_ else arithmetic)(a, b)


def _raise_to(x: Operand, exponent: Operand) -> Tensor:
    if isinstance(x, Tensor) and isinstance(exponent, int) and exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    return pow(x, exponent)


_OPERATORS = (sub, div, floordiv, mod, neg, abs, eq, ne, lt, le, and_, or_, xor, not_, shift_right)
Tensor.operators |= {row.name: row for row in _OPERATORS}
Tensor.operators |= {
    "add": partial(_or_logical, add, or_),
    "mul": partial(_or_logical, mul, and_),
    "pow": _raise_to,
}


@dataclass(frozen=True)
class Iota(Leaf):
    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return np.arange(node.size, dtype=int64)


def arange(size: int) -> Tensor:
    """0, 1, ..., size - 1, as int64."""
    return Tensor(Iota(), (), (size,), int64)
