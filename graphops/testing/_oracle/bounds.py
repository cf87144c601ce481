"""Running error analysis: each node's float64 value, and how far a sound kernel may be from it.

An error of None means exact, and an infinite one that the element cannot be judged. For an
integer or a bool, any error means that rounding upstream could have changed it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._dtypes import Array, DType, bool_, convert, float64, is_float
from ..._ir.autodiff import CustomGradient
from ..._ir.primitives.indexing import Argsort, Gather, Scatter
from ..._ir.primitives.movement import Concat, Fold, Reshape, View
from ..._ir.primitives.reductions import Contract, Reduce, Scan
from ..._ir.primitives.scalars import Cast, Const, Map
from ..._ir.rewrite import is_rounding, wide_type
from ..._ir.tensor import Input, Tensor, topological_order
from .precision import Format, Precision, format_of


class ValueWithError(NamedTuple):
    value: Array
    error: Array | None = None

    @property
    def radius(self) -> Array:
        """The error as an array, even if there is none."""
        return np.broadcast_to(0.0, self.value.shape) if self.error is None else self.error


def wide_value(node: Tensor, *args: Array) -> Array:
    """The node's value with no rounding but float64's."""
    if is_rounding(node):
        return args[0]
    return np.asarray(_applied(node, wide_type(node.dtype))(*args))


def _applied(node: Tensor, dtype: DType = float64) -> Callable[..., Array]:
    twin = Tensor(node.primitive, (), node.shape, dtype)
    return lambda *args: node.primitive.evaluate(twin, *args)


def bounded(node: Tensor, args: Sequence[ValueWithError], precision: Precision) -> ValueWithError:
    value = wide_value(node, *(arg.value for arg in args))
    error = _error(node, value, args, precision)
    if error is not None and np.shape(error) != node.shape:
        error = np.broadcast_to(error, node.shape)
    return ValueWithError(value, error)


def _error(
    node: Tensor, value: Array, args: Sequence[ValueWithError], precision: Precision
) -> Array | None:
    primitive, exact = node.primitive, all(arg.error is None for arg in args)
    if value.size == 0 or (exact and not is_float(node.dtype)):
        return None
    match primitive:
        case CustomGradient():
            return args[0].error
        case Reshape() | View() | Concat():
            return None if exact else _applied(node)(*(arg.radius for arg in args))
        case Gather():
            x, index = args
            moved = _applied(node)(x.radius, index.value)
            return None if exact else np.where(index.radius > 0, np.inf, moved)
        case Reduce("max" | "min") if is_float(node.dtype):
            return None if exact else _extreme(primitive, args[0])
        case Map("where"):
            return None if exact else _chosen(*args)
    if not is_float(node.dtype):
        doubt = _doubt(node, value, args)
        return np.where(doubt, 1.0 if node.dtype == bool_ else np.inf, 0) if doubt.any() else None

    arithmetic = precision.arithmetic(node.dtype)
    match primitive:
        case Const() | Cast():
            target = format_of(node.storage) if node.storage.itemsize == 2 else arithmetic
            error, size = _converted(node, value, args, target), np.abs(value)
            arithmetic = target
        case Map():
            if exact and not primitive.ulps:
                return None
            size = np.abs(value)
            error = _mapped(primitive, value, size, args, arithmetic)
        case Contract():
            error, size = _contracted(node, args[0], args[1], arithmetic)
        case Reduce("prod") | Scan("prod"):
            error, size = _multiplied(node, value, args[0], arithmetic)
        case Scan("linear"):
            error, size = _recurred(node, args[0], args[1], arithmetic)
        case _:
            error, size = summed(node, args, arithmetic)
    if error is None or (error.max() < np.inf and size.max() <= arithmetic.largest):
        return error
    return _at_the_limits(node, value, error, size > arithmetic.largest, args)


def _at_the_limits(
    node: Tensor, value: Array, error: Array, overflows: Array, args: Sequence[ValueWithError]
) -> Array:
    """What overflows on the way cannot be judged. NaN and infinity from sure operands are exact."""
    if isinstance(node.primitive, Map | Cast):
        shaky = _total((a.radius > 0) & ~(a.radius < np.abs(a.value)) for a in args)
    else:
        shaky = _total(np.isinf(arg.radius).any() for arg in args)
    if isinstance(node.primitive, Contract):
        # A direct convolution skips its padding, and so never forms 0 * NaN.
        a, b = (arg.value for arg in args)
        product = _applied(node)
        skipped = product(1.0 * (a == 0), 1.0 * ~np.isfinite(b)) + product(
            1.0 * ~np.isfinite(a), 1.0 * (b == 0)
        )
        shaky = _total([shaky, skipped > 0])
    elif isinstance(node.primitive, Map) and node.primitive.name == "mul":
        # So does a depthwise one, which multiplies and then sums.
        zeros = (arg.value == 0 for x, arg in zip(node.args, args) if _is_padded(x))
        shaky = _total([shaky, *zeros])
    finite = np.where(overflows | np.isnan(error), np.inf, error)
    return np.where(np.isfinite(value), finite, 0 if shaky is None else np.where(shaky, np.inf, 0))


def _is_padded(x: Tensor) -> bool:
    """Whether it is a view of a tensor that was joined to a constant."""
    while isinstance(x.primitive, CustomGradient | Reshape | View | Cast):
        x = x.args[0]
    return isinstance(x.primitive, Concat) and any(
        not any(isinstance(node.primitive, Input) for node in topological_order([part]))
        for part in x.args
    )


def _total(terms: Iterable[Array | np.bool_ | None]) -> Array | None:
    present = [np.asarray(term) for term in terms if term is not None]
    return reduce(np.add, present) if present else None


def _converted(
    node: Tensor, value: Array, args: Sequence[ValueWithError], target: Format
) -> Array | None:
    carried = args[0].error if args else None
    if args and is_float(node.args[0].dtype):
        source = format_of(node.args[0].storage)
        if source.eps >= target.eps and source.largest <= target.largest:
            return carried
    if carried is None and target.eps <= 2 * format_of(node.storage).eps:
        kept = convert(value, node.storage).astype(float64)
        if np.array_equal(kept, value, equal_nan=True):
            return None
    elif not args and value == np.rint(value) and abs(value) * target.eps <= 1:
        return None
    return _total([carried, target.rounding(np.abs(value))])


def _mapped(
    row: Map, value: Array, size: Array, args: Sequence[ValueWithError], arithmetic: Format
) -> Array | None:
    a, b = args[0], args[-1]
    terms: list[Array | None]
    match row.name:
        case "add" | "sub" | "neg" | "abs" | "copy" | "sin" | "cos":
            terms = [arg.error for arg in args]
        case "mul":
            terms = [x.error * np.abs(y.value) for x, y in ((a, b), (b, a)) if x.error is not None]
            if len(terms) == 2:
                terms.append(a.radius * b.radius)
        case "div" if b.error is not None:
            margin = np.maximum(np.abs(b.value) - b.error, 0)
            terms = [(a.radius + size * b.error) / margin]
        case "div":
            terms = [None if a.error is None else a.error / np.abs(b.value)]
        case _:
            terms = [_probed(row, value, args, i) for i in range(len(args))]
    if row.ulps:
        terms.append(arithmetic.rounding(size, row.ulps))
    if row.costly:
        # Libraries give up on results that are subnormal, as 1 / (1 + exp(100)) does.
        terms.append(np.minimum(size, arithmetic.normal))
    return _total(terms)


def _probed(row: Map, value: Array, args: Sequence[ValueWithError], position: int) -> Array | None:
    """How far the result moves when one argument moves by its error."""
    x, error = args[position]
    if error is None:
        return None
    # A smooth function is probed further out and scaled back, or float64 could not see the change.
    step = np.maximum(error, np.abs(x) * 2.0**-40) if row.rules else error
    step = np.where(error > 0, step, 0)
    values = [arg.value for arg in args]
    moves = []
    for end in (x - step, x + step):
        values[position] = end
        moves.append(np.abs(np.asarray(row.numpy(*values), float64) - value))
    # Defined here but on neither side, as a whole power of a negative number is.
    isolated = np.isnan(moves[0]) & np.isnan(moves[1])
    move = np.where(isolated | (step == 0), 0, np.maximum(*moves) * (error / step))
    return np.where(np.isinf(error), np.inf, move)


def _chosen(condition: ValueWithError, a: ValueWithError, b: ValueWithError) -> Array:
    error = np.where(condition.value, a.radius, b.radius)
    if condition.error is None:
        return error
    either = np.abs(a.value.astype(float64) - b.value) + np.maximum(a.radius, b.radius)
    return np.where(condition.error > 0, np.where(np.isnan(either), np.inf, either), error)


def _extreme(primitive: Reduce, x: ValueWithError) -> Array:
    """The largest error among the elements that could win."""
    value = x.value if primitive.combiner == "max" else -x.value
    floor = np.max(value - x.radius, primitive.axes, keepdims=True, initial=-np.inf)
    errors = np.where(value + x.radius < floor, 0, x.radius)
    return np.asarray(np.max(errors, primitive.axes, keepdims=True, initial=0))


def _roundings(count: Array | int) -> Array:
    """The half-ulps of the terms' total size that combining `count` of them may lose.

    Roundings mostly cancel, so even a serial sum stays within a multiple of the square root.
    """
    return np.asarray(np.clip(count - 1, 0, np.sqrt(count) + 2))


def summed(
    node: Tensor,
    args: Sequence[ValueWithError],
    arithmetic: Format,
    count: Array | int | None = None,
) -> tuple[Array | None, Array]:
    """The error of a primitive that adds up its first argument, and the size of the terms."""
    x, *indices = args

    def add_up(terms: Array) -> Array:
        return _applied(node)(terms, *(index.value for index in indices))

    if count is None:
        is_reduction = isinstance(node.primitive, Reduce)
        count = x.value.size // node.size if is_reduction else add_up(np.ones(x.value.shape))
    size = add_up(np.abs(x.value))
    if x.error is None and np.max(count) < 2 and all(i.error is None for i in indices):
        return None, size
    error = _roundings(count) * (arithmetic.eps / 2) * size
    if x.error is not None:
        error = error + add_up(x.error)
    if isinstance(node.primitive, Scatter) and indices[0].error is not None:
        astray = indices[0].error.any(node.primitive.axis, keepdims=True)
        error = np.where(astray, np.inf, error)
    return error, size


def _contracted(
    node: Tensor, a: ValueWithError, b: ValueWithError, arithmetic: Format
) -> tuple[Array, Array]:
    assert isinstance(node.primitive, Contract)
    product, left, right = _applied(node), np.abs(a.value), np.abs(b.value)
    count = math.prod(left.shape[axis] for axis in node.primitive.axes)
    size = product(left, right)
    error = (_roundings(count) + 1) * (arithmetic.eps / 2) * size
    error += np.minimum(size, count * arithmetic.tiny)
    if a.error is not None:
        error += product(a.error, right + b.radius)
    if b.error is not None:
        error += product(left, b.error)
    return error, size


def _multiplied(
    node: Tensor, value: Array, x: ValueWithError, arithmetic: Format
) -> tuple[Array, Array]:
    assert isinstance(node.primitive, Reduce | Scan)
    product, factors = _applied(node), np.abs(x.value)
    adder = replace(node.primitive, combiner="sum")
    add_up = _applied(Tensor(adder, (), node.shape, float64))
    count = add_up(np.ones(factors.shape))
    relative = add_up(np.where(x.radius > 0, x.radius / factors, 0))
    relative = np.expm1(relative + _roundings(count) * arithmetic.eps)
    # In some order, the large factors come first and overflow, or last and magnify an underflow.
    peak = product(np.maximum(factors, 1))
    return np.abs(value) * relative + count * arithmetic.tiny * peak, peak


def _recurred(
    node: Tensor, a: ValueWithError, b: ValueWithError, arithmetic: Format
) -> tuple[Array, Array]:
    assert isinstance(node.primitive, Scan)
    run, factors = _applied(node), np.abs(a.value) + a.radius
    size = run(factors, np.abs(b.value))
    previous = np.roll(size, -1 if node.primitive.reverse else 1, node.primitive.axis)
    return run(factors, b.radius + a.radius * previous + arithmetic.rounding(size, 1)), size


def _doubt(node: Tensor, value: Array, args: Sequence[ValueWithError]) -> Array:
    """Where an integer or bool result could differ, given that some argument has an error."""
    a, b = args[0], args[-1]
    match node.primitive:
        case Map(name, typing="compare") if is_float(node.args[0].dtype):
            reach = a.radius + b.radius
            close = (reach > 0) & ~(np.abs(a.value - b.value) > reach)
            if name in ("eq", "ne"):
                # Equal to the last bit of float64 means one value met twice, as in x == max(x).
                close &= (a.value != b.value) | np.isinf(reach)
            return np.asarray(close)
        case Cast() if is_float(node.args[0].dtype):
            if node.dtype == bool_:
                return np.asarray((a.radius > 0) & ~(np.abs(a.value) > a.radius))
            low, high = (convert(np.asarray(a.value + s * a.radius), node.dtype) for s in (-1, 1))
            return np.asarray((low != high) | np.isinf(a.radius))
        case Argsort(axis):
            x, reach = (np.take_along_axis(array, value, axis) for array in (a.value, a.radius))
            gaps = [np.abs(x - np.roll(x, side, axis)) for side in (-1, 1)]
            reach = reach + reach.max(axis, keepdims=True)
            return np.asarray((reach > 0) & ~(np.minimum(*gaps) > reach))
        case Reduce(axes=axes) | Contract(axes=axes):
            return np.asarray(_total(arg.radius.any(axes, keepdims=True) for arg in args))
        case Scan(axis=axis) | Scatter(axis=axis):
            return np.asarray(_total(arg.radius.any(axis, keepdims=True) for arg in args))
        case Fold():
            return np.asarray(_applied(node)(a.radius) > 0)
    return np.asarray(_total(arg.radius > 0 for arg in args))
