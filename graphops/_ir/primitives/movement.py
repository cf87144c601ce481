"""Primitives that move elements without changing them."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._dtypes import Array, compute_type
from ..._errors import BadIndex, BadType, BadValue
from ..dims import (
    UNKNOWN,
    Shape,
    axis_of,
    identical,
    known,
    padded,
    possibly,
    shapes_agree,
    surely,
    with_size,
)
from ..rounding import Format
from ..symbols import as_kind
from ..tensor import Args, Primitive, SlicedAxes, Tensor, no_rule
from .bases import Arithmetic, aligned_axes, applied, is_exact, over_stack, reads_floats, sum_error
from .scalars import astype, copy, result_type


def _as_shape(sizes: Sequence[int]) -> Shape:
    return tuple(x if type(x) is int or x is UNKNOWN else as_kind(operator.index, x) for x in sizes)


class Movement(Primitive):
    """Each element is one of the arguments', with the error that it had."""

    keeps_padding = True

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        return None if is_exact(args) else applied(node)(*(arg.radius for arg in args))

    def cost(self, node: Tensor) -> float:
        return node.size


def stacked(node: Tensor, args: Sequence[Tensor], count: int) -> list[Tensor]:
    """The arguments of a batch rule, with those that the stack shares repeated `count` times."""
    return [
        broadcast_to(reshape(x, (1, *x.shape)), (count, *x.shape)) if x is own else x
        for x, own in zip(args, node.args)
    ]


@dataclass(frozen=True)
class Reshape(Movement):
    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return args[0].reshape(node.shape)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return reshape(g, node.args[0].shape)

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        source, before = node.args[0].shape, math.prod(node.shape[:axis])
        same = (own for own, size in enumerate(source) if size == node.shape[axis])
        return [own for own in same if math.prod(source[:own]) == before][:1] or None

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return over_stack(self, node, args, count)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    if shape is x.shape:
        return x
    sizes = _as_shape(shape)
    free = [axis for axis, size in enumerate(sizes) if surely(size == -1)]
    if len(free) == 1:
        rest = math.prod(with_size(sizes, free[0], 1))
        if possibly(rest > 0):
            sizes = with_size(sizes, free[0], x.size // rest)
    if any(surely(size < 0) for size in sizes) or surely(math.prod(sizes) != x.size):
        raise BadValue(f"cannot reshape {list(x.shape)} to {list(shape)}")
    if isinstance(x.primitive, Reshape):
        x = x.args[0]
    return x if identical(x.shape, sizes) else Tensor(Reshape(), (x,), sizes, x.dtype, x.storage)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeat `x` along its missing and size-one axes."""
    sizes = _as_shape(shape)
    if identical(x.shape, sizes):
        return x
    fits = x.ndim <= len(sizes) and all(
        (possibly(own == 1) or possibly(own == size)) and possibly(size >= 0)
        for own, size in zip(padded(x.shape, len(sizes)), sizes)
    )
    if not fits:
        raise BadValue(f"shape {list(x.shape)} does not broadcast to {list(shape)}")
    return Tensor(copy, (x,), sizes, x.dtype, x.storage)


@dataclass(frozen=True)
class Affine:
    """Index `i` of a view is index `starts + sum(i[a] * steps[a])` of its source."""

    starts: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]

    @classmethod
    def shifted(cls, axis: int, rank: int, start: int) -> "Affine":
        """The index of a slice from `start` on one axis."""
        return cls(step_along(axis, rank, start), tuple(step_along(i, rank) for i in range(rank)))

    def offset(self, strides: Sequence[int]) -> int:
        return sum(map(operator.mul, self.starts, strides))

    def strides(self, strides: Sequence[int]) -> tuple[int, ...]:
        return tuple(sum(map(operator.mul, step, strides)) for step in self.steps)

    def of(self, array: Array, shape: Shape) -> Array:
        if 0 in shape:
            return np.empty(shape, array.dtype)
        corner: tuple[slice | EllipsisType, ...] = (*(slice(at, None) for at in self.starts), ...)
        return as_strided(array[corner], shape, self.strides(array.strides))

    def copied_axes(self, shape: Shape, source: Shape) -> dict[int, int]:
        """The view's axes that are whole axes of its source, and that no other axis moves along."""
        return {
            axis: own
            for axis, step in enumerate(self.steps)
            for own, size in enumerate(source)
            if size == shape[axis] and step == step_along(own, len(source))
            if sum(other[own] != 0 and n > 1 for other, n in zip(self.steps, shape)) == 1
        }

    def overlapping_axes(self, shape: Shape) -> list[int]:
        """Short axes of the view such that, at one position of them, no element is read twice."""
        taken: set[int] = set()
        found = []
        for axis in sorted(range(len(shape)), key=lambda axis: (-shape[axis], -axis)):
            moved = {own for own, step in enumerate(self.steps[axis]) if step}
            if moved and taken.isdisjoint(moved):
                taken |= moved
            else:
                found.append(axis)
        return sorted(found)

    def batched(self) -> "Affine":
        """With one more axis in front of both the view and its source."""
        steps = (step_along(0, len(self.starts) + 1), *((0, *step) for step in self.steps))
        return Affine((0, *self.starts), steps)


@dataclass(frozen=True)
class View(Movement):
    index: Affine

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return self.index.of(args[0], node.shape)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return fold(g, node.args[0].shape, self.index)

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        copied = self.index.copied_axes(node.shape, node.args[0].shape)
        return [copied[axis]] if axis in copied else None

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return over_stack(View(self.index.batched()), node, args, count)


@dataclass(frozen=True)
class Fold(Arithmetic):
    """The adjoint of a view: each element is added to the place that the view reads."""

    index: Affine

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        (x,) = args
        total = np.zeros(node.shape, compute_type(node.dtype))
        places, serial = self.index.of(total, x.shape), self.index.overlapping_axes(x.shape)
        places, x = (np.moveaxis(each, serial, range(len(serial))) for each in (places, x))
        for at in np.ndindex(x.shape[: len(serial)] if x.size else (0,)):
            places[*at, ...] += x[at]
        return total

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        return view(g, node.args[0].shape, self.index)

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        copied = self.index.copied_axes(node.args[0].shape, node.shape)
        return [own for own, target in copied.items() if target == axis][:1] or None

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return over_stack(Fold(self.index.batched()), node, args, count)

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        return sum_error(node, args, format)

    def doubt(self, node: Tensor, value: Array, args: Args) -> Array:
        return applied(node)(args[0].radius) > 0

    def shaky(self, node: Tensor, args: Args) -> Array:
        return np.isinf(applied(node)(args[0].radius))

    def cost(self, node: Tensor) -> float:
        return node.size


def step_along(axis: int, rank: int, step: int = 1) -> tuple[int, ...]:
    return with_size((0,) * rank, axis, step)


def view(x: Tensor, shape: Shape, index: Affine) -> Tensor:
    _check_bounds(index, shape, x.shape)
    return Tensor(View(index), (x,), shape, x.dtype, x.storage)


def fold(x: Tensor, shape: Shape, index: Affine) -> Tensor:
    _check_bounds(index, x.shape, shape)
    if known(*shape, *x.shape) and len(shape) == x.ndim and not any(index.starts):
        unit_steps = [step_along(axis, x.ndim) for axis in range(x.ndim)]
        if sorted(zip(index.steps, x.shape)) == sorted(zip(unit_steps, shape)):
            return transpose(x, [index.steps.index(step) for step in unit_steps])
    return Tensor(Fold(index), (x,), shape, x.dtype)


def _check_bounds(index: Affine, shape: Shape, source: Shape) -> None:
    """Kernels trust their index maps, so none may leave its source."""
    if any(surely(size < 0) for size in (*shape, *source)):
        raise BadValue(f"a view of shape {list(shape)} does not fit in {list(source)}")
    if not known(*shape, *source, *index.starts) or 0 in shape:
        return
    for axis, (start, size) in enumerate(zip(index.starts, source)):
        low = high = start
        for step, extent in zip(index.steps, shape):
            if step[axis]:
                reach = step[axis] * (extent - 1)
                low, high = low + min(reach, 0), high + max(reach, 0)
        if low < 0 or high >= size:
            raise BadIndex(f"a view of shape {list(shape)} does not fit in {list(source)}")


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    order = [axis_of(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise BadValue(f"{list(axes)} is not a permutation of {x.ndim} axes")
    if order == sorted(order):
        return x
    index = Affine((0,) * x.ndim, tuple(step_along(axis, x.ndim) for axis in order))
    return view(x, tuple(x.shape[axis] for axis in order), index)


Subscript: TypeAlias = int | slice | EllipsisType | None


def _getitem(x: Tensor, key: Subscript | tuple[Subscript, ...]) -> Tensor:
    """NumPy's basic indexing: integers, slices, None and one ellipsis."""
    parts = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    if spare < 0:
        raise BadIndex(f"too many indices for a tensor of shape {list(x.shape)}")
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[at : at + 1] = [slice(None)] * spare

    starts: list[int] = []
    steps: list[tuple[int, ...]] = []
    sizes: list[int] = []
    final: list[int] = []
    for part in parts:
        if part is None:
            final.append(1)
            continue
        axis = len(starts)
        start, step, size = _select(part, x.shape[axis])
        starts.append(start)
        steps.append(step_along(axis, x.ndim, step))
        sizes.append(size)
        if isinstance(part, slice):
            final.append(size)
    backwards = any(surely(step < 0) for along in steps for step in along)
    if backwards or not identical(tuple(sizes), x.shape):
        x = view(x, tuple(sizes), Affine(tuple(starts), tuple(steps)))
    return reshape(x, final)


def _select(part: object, size: int) -> tuple[int, int, int]:
    """The start, step and length that one subscript picks from an axis."""
    if isinstance(part, slice):
        if surely(part.step == 0):
            raise BadValue("a slice's step cannot be 0")
        if not known(size, part.start, part.stop, part.step):
            return UNKNOWN, 1, UNKNOWN
        return _sliced(part, size)
    if part is UNKNOWN:
        return UNKNOWN, 1, 1
    if not isinstance(part, int):
        raise BadType(f"cannot index with {part!r}; take() indexes with a tensor")
    if surely(part >= size) or surely(part < -size):
        raise BadIndex(f"index {part} is out of range for an axis of size {size}")
    return part % size, 1, 1


def _sliced(part: slice, size: int) -> tuple[int, int, int]:
    """As `range(size)[part]`, in arithmetic that a symbol can follow."""
    if part.start is part.stop is part.step is None:
        return 0, 1, size
    step = 1 if part.step is None else as_kind(operator.index, part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        bound = as_kind(operator.index, bound)
        return max(bound + size, low) if bound < 0 else min(bound, high)

    start, stop = map(clamped, (part.start, part.stop), (low, high)[:: 1 if step > 0 else -1])
    length = max(-((start - stop) // step), 0)
    return start, step if length > 1 else 1, length


Tensor.operators["getitem"] = _getitem


def narrow(x: Tensor, axis: int, start: int, length: int) -> Tensor:
    """`length` elements along `axis`, from `start`."""
    axis = axis_of(axis, x.ndim)
    if surely(start == 0) and surely(length == x.shape[axis]):
        return x
    return view(x, with_size(x.shape, axis, length), Affine.shifted(axis, x.ndim, start))


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return np.concatenate(args, self.axis)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        start = sum(arg.shape[self.axis] for arg in node.args[:position])
        return narrow(g, self.axis, start, node.args[position].shape[self.axis])

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        return None if axis == self.axis else aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return over_stack(Concat(self.axis + 1), node, stacked(node, args, count), count)

    def has_padding(self, node: Tensor) -> bool:
        return not all(map(reads_floats, node.args))


def concat(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Join tensors along an axis that they have."""
    if not tensors or any(x.ndim == 0 for x in tensors):
        raise BadValue("concatenation needs at least one tensor, and none that is 0-d")
    axis = axis_of(axis, tensors[0].ndim)
    shape = with_size(tensors[0].shape, axis, 0)
    for x in tensors:
        if x.ndim != len(shape) or not shapes_agree(with_size(x.shape, axis, 0), shape):
            listed = ", ".join(str(list(x.shape)) for x in tensors)
            raise BadValue(f"shapes {listed} differ outside axis {axis}")
        shape = tuple(own if size is UNKNOWN else size for size, own in zip(shape, x.shape))
    if len(tensors) == 1:
        return tensors[0]
    dtype = result_type(*tensors)
    args = tuple(astype(x, dtype) for x in tensors)
    shape = with_size(shape, axis, sum(x.shape[axis] for x in args))
    storage = dtype if all(x.storage == dtype for x in args) else None
    return Tensor(Concat(axis), args, shape, dtype, storage)


@dataclass(frozen=True)
class Overwrite(Movement):
    """An Input, with the second argument in place of its elements from `start` along `axis`.

    It is an output of its Graph, and is computed in the Input's memory. So no node may read the
    Input's elements there. Only the runtime makes one, after any gradient has been derived.
    """

    axis: int
    start: int

    gradient = slice_rule = batch_rule = no_rule

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        end = self.start + args[1].shape[self.axis]
        before, _, after = np.split(args[0], [self.start, end], self.axis)
        return np.concatenate([before, args[1], after], self.axis)
