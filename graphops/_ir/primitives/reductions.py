"""Primitives that combine elements along axes: reductions, scans and contractions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from ..._dtypes import Array, DType, Scalar, bool_, float64, is_float, limits_of
from ..._errors import BadDType, BadValue
from ..dims import (
    Axes,
    Shape,
    axes_of,
    axis_of,
    broadcast_shapes,
    identical,
    padded,
    surely,
    with_size,
)
from ..rounding import Format, ValueWithError, long_sum_error, roundings, total
from ..tensor import Args, SlicedAxes, Tensor
from .bases import (
    Arithmetic,
    aligned_axes,
    applied,
    is_exact,
    is_padded,
    lengthwise,
    over_stack,
    sum_error,
)
from .movement import broadcast_to, concat, narrow, reshape, stacked, transpose
from .scalars import astype, const, result_type, where

Combiner: TypeAlias = Literal["sum", "prod", "max", "min"]
UFUNCS: dict[Combiner, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(combiner: Combiner, dtype: DType) -> Scalar:
    """The result of combining no elements."""
    if combiner in ("sum", "prod"):
        return int(combiner == "prod")
    if is_float(dtype):
        return -math.inf if combiner == "max" else math.inf
    if dtype == bool_:
        return combiner == "min"
    least, most = limits_of(dtype)
    return least if combiner == "max" else most


def _accumulator(x: Array) -> DType:
    # NumPy adds serially along outer axes, where float32 would lose too many digits.
    return np.dtype("float64") if is_float(x.dtype) else x.dtype


def _check_combinable(combiner: Combiner, dtype: DType) -> None:
    if dtype == bool_ and combiner in ("sum", "prod"):
        raise BadDType(f"{combiner} needs numbers, got bool; cast it first")


@dataclass(frozen=True)
class AlongAxes(Arithmetic):
    """Each result depends on whole lines along `axes`, and on nothing across them."""

    axes: tuple[int, ...]

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        return None if axis in self.axes else aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        shifted = replace(self, axes=tuple(axis + 1 for axis in self.axes))
        return over_stack(shifted, node, stacked(node, args, 1), count)

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        return total(arg.radius.any(self.axes, keepdims=True) for arg in args)

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        return total(np.isinf(arg.radius).any(self.axes, keepdims=True) for arg in args)

    def cost(self, node: Tensor) -> float:
        return node.size


@dataclass(frozen=True)
class AlongAxis(Arithmetic):
    """The same for one `axis`, which the result keeps."""

    axis: int

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        return None if axis == self.axis else aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        shifted = replace(self, axis=self.axis + 1)
        return over_stack(shifted, node, stacked(node, args, count), count)

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array | None:
        return total(arg.radius.any(self.axis, keepdims=True) for arg in args)

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        return total(np.isinf(arg.radius).any(self.axis, keepdims=True) for arg in args)

    def cost(self, node: Tensor) -> float:
        return node.size


@dataclass(frozen=True)
class Reduce(AlongAxes):
    """The reduced axes stay, with size one."""

    combiner: Combiner

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        (x,) = args
        start = identity(self.combiner, x.dtype)
        result = UFUNCS[self.combiner].reduce(
            lengthwise(x, x.dtype), self.axes, _accumulator(x), keepdims=True, initial=start
        )
        return np.asarray(result, x.dtype)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        (x,) = node.args
        if self.combiner == "sum":
            return broadcast_to(g, x.shape)
        if self.combiner == "prod":
            return g * _product_of_the_others(x, self.axes)
        winners = (x == node) | (x != x)
        return where(winners, g / reduce("sum", astype(winners, g.dtype), self.axes), 0)

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if self.combiner in ("sum", "prod") or not is_float(node.dtype):
            return super().error_bound(node, value, args, format)
        if is_exact(args):
            return None
        # The largest error among the elements that could win.
        x, radius = args[0].value if self.combiner == "max" else -args[0].value, args[0].radius
        floor = np.max(x - radius, self.axes, keepdims=True, initial=-np.inf)
        errors = np.where(x + radius < floor, 0, radius)
        return np.asarray(np.max(errors, self.axes, keepdims=True, initial=0))

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if self.combiner == "prod":
            return _product_error(self, node, value, args[0], format)
        return sum_error(node, args, format, args[0].value.size // node.size, is_reduction=True)


def _product_error(
    primitive: "Reduce | Scan", node: Tensor, value: Array, x: ValueWithError, format: Format
) -> Array:
    factors = np.abs(x.value)
    add_up = applied(Tensor(replace(primitive, combiner="sum"), (), node.shape, float64))
    count = add_up(np.ones(factors.shape))
    relative = add_up(np.where(x.radius > 0, x.radius / factors, 0))
    relative = np.expm1(relative + roundings(count) * format.eps)
    # In some order, the large factors come first and overflow, or last and magnify an underflow.
    peak = applied(node)(np.maximum(factors, 1))
    return format.unless_overflow(np.abs(value) * relative + count * format.tiny * peak, peak)


def reduce(combiner: Combiner, x: Tensor, axes: Axes) -> Tensor:
    _check_combinable(combiner, x.dtype)
    axes = axes_of(axes, x.ndim)
    if not axes:
        return x
    return Tensor(Reduce(axes, combiner), (x,), _kept(x.shape, axes), x.dtype)


def _kept(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo broadcasting: sum over the axes that `shape` lacks or has as one."""
    if identical(shape, x.shape):
        return x
    return reshape(reduce("sum", x, _broadcast_axes(shape, x.shape)), shape)


def _broadcast_axes(shape: Shape, full: Shape) -> list[int]:
    missing = len(full) - len(shape)
    return [
        axis
        for axis, size in enumerate(padded(shape, len(full)))
        if axis < missing or (surely(size == 1) and not surely(full[axis] == 1))
    ]


def _product_of_the_others(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Products from the left times products from the right: no division, so zeros are safe."""
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = transpose(x, order)
    last = x.ndim - len(axes)
    rows = reshape(moved, (*moved.shape[:last], math.prod(moved.shape[last:])))
    before, after = (
        shift(scan("prod", rows, last, reverse), last, reverse, 1) for reverse in (False, True)
    )
    return transpose(reshape(before * after, moved.shape), np.argsort(order).tolist())


def shift(x: Tensor, axis: int, reverse: bool, fill: Scalar) -> Tensor:
    """Move every element one step along `axis` (back if `reverse`), and fill the gap."""
    axis = axis_of(axis, x.ndim)
    if surely(x.shape[axis] == 0):
        return x
    gap = broadcast_to(const(fill, x.dtype), with_size(x.shape, axis, 1))
    kept = narrow(x, axis, int(reverse), x.shape[axis] - 1)
    return reshape(concat([kept, gap] if reverse else [gap, kept], axis), x.shape)


@dataclass(frozen=True)
class Scan(AlongAxis):
    """Running results along an axis.

    "linear" takes two arguments and computes `y[i] = a[i] * y[i - 1] + b[i]`, with `y[0] = b[0]`.
    The gradients of itself, and of a running product or extreme, are of that form.
    """

    combiner: Combiner | Literal["linear"]
    reverse: bool

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        direction = -1 if self.reverse else 1
        *a, b = (np.moveaxis(arg, self.axis, 0)[::direction] for arg in args)
        if self.combiner == "linear":
            y = _recurrence(a[0], b.astype(_accumulator(b)))
        else:
            y = UFUNCS[self.combiner].accumulate(b, 0, _accumulator(b))
        return np.moveaxis(y[::direction], 0, self.axis).astype(b.dtype)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        axis, back = self.axis, not self.reverse
        if self.combiner == "sum":
            return scan("sum", g, axis, back)
        x = node.args[0]
        if self.combiner in ("max", "min"):
            # Each record collects the cotangents up to the next one.
            is_record = (x == node) | (x != x)
            is_kept = astype(~is_record, g.dtype)
            return where(is_record, linear_scan(shift(is_kept, axis, back, 0), g, axis, back), 0)
        carried = linear_scan(shift(x, axis, back, 0), g, axis, back)
        if position == 1:
            return carried
        return carried * shift(node, axis, self.reverse, int(self.combiner == "prod"))

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        if self.combiner == "sum":
            return sum_error(node, args, format)
        if self.combiner == "prod":
            return _product_error(self, node, value, args[0], format)
        if self.combiner != "linear":
            largest = Tensor(replace(self, combiner="max"), (), node.shape, float64)
            return None if is_exact(args) else applied(largest)(args[0].radius)
        a, b = args
        run, factors = applied(node), np.abs(a.value) + a.radius
        size = run(factors, np.abs(b.value))
        previous = np.roll(size, -1 if self.reverse else 1, self.axis)
        error = run(factors, b.radius + a.radius * previous + format.rounding(size, 1))
        return format.unless_overflow(error, size)


def _recurrence(a: Array, y: Array) -> Array:
    """In place, along the first axis. For a few lines, Python's floats are faster than NumPy's."""
    if y.size > 12 * len(y) or not y.size:
        for i in range(1, len(y)):
            y[i] += a[i] * y[i - 1]
        return y
    for line in np.ndindex(y.shape[1:]):
        factors, (last, *terms) = a[1:, *line].tolist(), y[:, *line].tolist()
        y[1:, *line] = [last := factor * last + term for factor, term in zip(factors, terms)]
    return y


def linear_scan(a: Tensor, b: Tensor, axis: int, reverse: bool = False) -> Tensor:
    return Tensor(Scan(axis, "linear", reverse), (a, b), b.shape, b.dtype)


def scan(combiner: Combiner, x: Tensor, axis: int, reverse: bool = False) -> Tensor:
    _check_combinable(combiner, x.dtype)
    axis = axis_of(axis, x.ndim)
    return Tensor(Scan(axis, combiner, reverse), (x,), x.shape, x.dtype) if x.ndim else x


@dataclass(frozen=True)
class Contract(AlongAxes):
    """`sum(a * b, axes, keepdims=True)`, computed as matrix products.

    Both arguments have the node's rank, and their full size along `axes`.
    """

    def roles(self, a: Shape, b: Shape) -> tuple[list[int], list[int], list[int], list[int]]:
        """The axes that act as batch, m, n and k of the product [m, k] @ [k, n]."""
        free = [axis for axis in range(len(a)) if axis not in self.axes]
        return (
            [axis for axis in free if a[axis] == b[axis]],
            [axis for axis in free if a[axis] != b[axis] == 1],
            [axis for axis in free if b[axis] != a[axis] == 1],
            list(self.axes),
        )

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        a, b = args
        batch, m, n, k = self.roles(a.shape, b.shape)

        def matrices(x: Array, rows: list[int], columns: list[int], absent: list[int]) -> Array:
            sizes = [math.prod(x.shape[axis] for axis in group) for group in (batch, rows, columns)]
            return x.transpose(batch + rows + columns + absent).reshape(sizes)

        product = matrices(a, m, k, n) @ matrices(b, k, n, m)
        order = batch + m + n + k
        return product.reshape([node.shape[axis] for axis in order]).transpose(np.argsort(order))

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        own, other = node.args[position], node.args[1 - position]
        return contract(g, other, _broadcast_axes(own.shape, node.shape))

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array:
        a, b = args
        product, left, right = applied(node), np.abs(a.value), np.abs(b.value)
        count, size = math.prod(left.shape[axis] for axis in self.axes), product(left, right)
        error = long_sum_error(count, size, np.abs(value), format) + (format.eps / 2) * size
        error += np.minimum(size, count * format.tiny)
        if a.error is not None:
            error += product(a.error, right + b.radius)
        if b.error is not None:
            error += product(left, b.error)
        return format.unless_overflow(error, size)

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        # A direct convolution skips its padding, and so never forms 0 * NaN.
        skipped = (
            applied(node)(1.0 * (own.value == 0), 1.0 * ~np.isfinite(other.value)) > 0
            for x, own, other in zip(node.args, args, args[::-1])
            if is_padded(x)
        )
        return total([super().shaky(node, args), *skipped])

    def cost(self, node: Tensor) -> float:
        # Matrix products run several times faster than other arithmetic.
        return node.size * math.prod(node.args[0].shape[axis] for axis in self.axes) / 4


def contract(a: Tensor, b: Tensor, axes: Axes) -> Tensor:
    """`sum(a * b, axes, keepdims=True)` without forming `a * b`. The two ranks must be equal."""
    if a.ndim != b.ndim:
        raise BadValue(f"contract needs equal ranks, got {list(a.shape)} and {list(b.shape)}")
    dtype = result_type(a, b)
    _check_combinable("sum", dtype)
    full, axes = broadcast_shapes(a.shape, b.shape), axes_of(axes, a.ndim)
    if not axes:
        return a * b
    args = tuple(
        broadcast_to(
            astype(x, dtype), [full[i] if i in axes else size for i, size in enumerate(x.shape)]
        )
        for x in (a, b)
    )
    return Tensor(Contract(axes), args, _kept(full, axes), dtype)
