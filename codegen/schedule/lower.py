"""Simplify a graph, and turn its movement primitives into addresses.

Afterwards equal expressions are one node, no kernel has an empty loop, and only `storage` matters
of a node's two dtypes.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from graphops.backend import (
    Affine,
    Argsort,
    Cast,
    Concat,
    Const,
    Contract,
    CustomGradient,
    Elimination,
    Fold,
    Gather,
    Input,
    Iota,
    Map,
    Overwrite,
    Primitive,
    Reduce,
    Reshape,
    Scan,
    Scatter,
    Shape,
    Suppress,
    Unsupported,
    View,
    dict_by_size,
    identity,
    no_rule,
    scalars,
    with_size,
)
from graphops.formula import DType, Scalar, Tensor

from .layout import Buffer, Strides, contiguous, is_injective, restrided


class Scheduled(Primitive):
    """It exists only after lowering."""

    evaluate = gradient = slice_rule = batch_rule = error_bound = cost = no_rule


@dataclass(frozen=True)
class Strided(Scheduled):
    """A way through the memory of its argument, which is never Strided itself."""

    offset: int
    strides: Strides


@dataclass(frozen=True)
class Write(Scheduled):
    """Store the first argument into part of a buffer, after any other arguments are complete."""

    buffer: Buffer
    offset: int
    strides: Strides


@dataclass(frozen=True)
class BufferValue(Scheduled):
    """The contents of a buffer once its arguments, which are Writes, are done."""

    buffer: Buffer


FUSABLE = (Map, Cast, Reduce, Gather)
ALONG_AN_AXIS = (Scan, Scatter, Argsort, Suppress)
_MOVING = (Reshape, View, Fold, Concat, Overwrite)
KNOWN = (*FUSABLE, *ALONG_AN_AXIS, *_MOVING, Const, Iota, Contract, Elimination)
# In elements. Past this, as in a convolution's gradient, each tap is added as it is computed.
LARGEST_STORED_WINDOWS = 1 << 18
MOST_NESTED_PIECES = 8


def address(node: Tensor) -> tuple[Tensor, int, Strides]:
    """The node whose memory holds this one's elements, with their offset and strides."""
    if isinstance(node.primitive, Strided):
        return node.args[0], node.primitive.offset, node.primitive.strides
    return node, 0, contiguous(node.shape)


def base_of(node: Tensor) -> Tensor:
    return node.args[0] if isinstance(node.primitive, Strided) else node


def is_whole(node: Tensor) -> bool:
    """Whether the node is all of its memory, in order."""
    base, offset, strides = address(node)
    return node.size == base.size and offset == 0 and strides == contiguous(node.shape)


def copy_of(node: Tensor) -> Tensor:
    return Tensor(scalars.copy, (node,), node.shape, node.storage, node.storage)


class Lowering:
    """Call `add` on each node, arguments first."""

    def __init__(self) -> None:
        self.lowered: dict[Tensor, Tensor] = {}
        self._unique: dict[tuple[object, ...], Tensor] = dict_by_size()
        self._per_row: set[Tensor] = set()
        # For each Concat, its axis, and its pieces with the index at which each starts.
        self._joins: dict[Tensor, tuple[int, list[tuple[Shape, Tensor]]]] = {}

    def add(self, node: Tensor) -> Tensor:
        if isinstance(node.primitive, Input):
            result = node
        elif isinstance(node.primitive, CustomGradient):
            result = self.lowered[node.args[0]]
        else:
            args = tuple(map(self.lowered.__getitem__, node.args))
            key = ("given", node.storage, *map(id, args)), node.primitive, node.shape
            if (known := self._unique.get(key)) is None:
                known = self._unique[key] = self._lower(node, args)
            result = known
        self.lowered[node] = result
        return result

    def _lower(self, node: Tensor, args: tuple[Tensor, ...]) -> Tensor:
        primitive, shape, dtype = node.primitive, node.shape, node.storage
        if not isinstance(primitive, KNOWN):
            raise Unsupported(
                f"no kernel is generated for the primitive {type(primitive).__name__}"
            )
        if node.size == 0:
            return self._filled(0, shape, dtype)
        if isinstance(primitive, Concat):
            return self._concat(primitive.axis, args, shape, dtype)
        if any(arg.size == 0 for arg in args):
            combiner = primitive.combiner if isinstance(primitive, Reduce | Scatter) else "sum"
            return self._filled(identity(combiner, dtype), shape, dtype)
        match primitive:
            case Cast() if args[0].storage == dtype:
                return args[0]
            case Cast() | Map():
                return self._map(primitive, args, shape, dtype)
            case Reshape():
                return self._reshape(args[0], shape)
            case View(index):
                base, offset, strides = address(args[0])
                offset += index.offset(strides)
                return self._strided(base, shape, offset, index.strides(strides))
            case Fold(index):
                return self._fold(index, args[0], shape, dtype)
            case Overwrite(axis, start):
                buffer, strides = Buffer(node.size, dtype), contiguous(shape)
                write = self._write(buffer, start * strides[axis], strides, args[1])
                return self._node(BufferValue(buffer), [write], shape, dtype)
            case Contract(axes) if args[0].shape == args[1].shape:
                # Dot products have no reuse for a matrix kernel to exploit.
                return self._summed(axes, args[0], args[1], shape, dtype)
            case Contract(axes) if pair := self._with_scaled(*args) or self._with_scaled(
                *args[::-1]
            ):
                return self._summed(axes, *pair, shape, dtype)
            case Reduce():
                return self._node(primitive, args, shape, dtype)
            case Gather():
                return self._gather(primitive, self._in_memory(args[0]), args[1], shape, dtype)
        return self._node(primitive, [*map(self._in_memory, args)], shape, dtype)

    def _summed(self, axes: Shape, a: Tensor, b: Tensor, shape: Shape, dtype: DType) -> Tensor:
        product = self._node(scalars.mul, (a, b), b.shape, dtype)
        return self._node(Reduce(axes, "sum"), (product,), shape, dtype)

    def _with_scaled(self, vector: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor] | None:
        """A matrix that is a view times a number, as cached keys are, is scaled as it is read."""
        scaled = base_of(matrix)
        if scaled.primitive not in (scalars.mul, scalars.div) or scaled.args[1].ndim:
            return None
        source, number = scaled.args
        if not (isinstance(source.primitive, Strided) and source.shape == scaled.shape):
            return None
        sizes = zip(vector.shape, matrix.shape)
        if not (all(m == 1 or m == n for m, n in sizes) and is_whole(matrix)):
            return None
        args = self._reshape(source, matrix.shape), number
        return vector, self._node(scaled.primitive, args, matrix.shape, scaled.storage)

    def _gather(
        self, primitive: Gather, x: Tensor, index: Tensor, shape: Shape, dtype: DType
    ) -> Tensor:
        """Rows that are each read several times are first made contiguous."""
        takes_rows = primitive.axis < x.ndim - 1 and index.shape[-1] == 1
        if takes_rows and address(x)[2][-1] > 1 and math.prod(shape) >= 2 * x.size:
            x = self._node(scalars.copy, (x,), x.shape, x.storage)
        return self._node(primitive, (x, index), shape, dtype)

    def _in_memory(self, x: Tensor) -> Tensor:
        """Constants and positions have no memory until they are copied."""
        if isinstance(base_of(x).primitive, Const | Iota):
            return self._node(scalars.copy, (x,), x.shape, x.storage)
        return x

    def _node(
        self, primitive: Primitive, args: Sequence[Tensor], shape: Shape, dtype: DType
    ) -> Tensor:
        key = (dtype, *map(id, args)), primitive, shape
        if (node := self._unique.get(key)) is None:
            node = self._unique[key] = Tensor(primitive, tuple(args), shape, dtype, dtype)
            follows_reduction = isinstance(primitive, Map | Cast) and any(
                arg in self._per_row and arg.shape == shape for arg in args
            )
            if follows_reduction or isinstance(primitive, Reduce):
                self._per_row.add(node)
        return node

    def _filled(self, value: Scalar, shape: Shape, dtype: DType) -> Tensor:
        constant = scalars.const(value, dtype)
        scalar = self._node(constant.primitive, (), (), constant.storage)
        return self._node(Cast(), (scalar,), shape, dtype)

    def _map(
        self, primitive: Primitive, args: Sequence[Tensor], shape: Shape, dtype: DType
    ) -> Tensor:
        """Work on a squeezed reduction is done before the squeeze, in the reduction's kernel."""
        for arg in args if all(x.ndim == 0 or x.shape == shape for x in args) else ():
            base = base_of(arg)
            if base is not arg and base in self._per_row and arg.shape == shape and is_whole(arg):
                moved = [self._reshape(x, base.shape) if x.shape == shape else x for x in args]
                return self._reshape(self._node(primitive, moved, base.shape, dtype), shape)
        return self._node(primitive, args, shape, dtype)

    def _reshape(self, x: Tensor, shape: Shape) -> Tensor:
        base, offset, strides = address(x)
        new_strides = restrided(x.shape, strides, shape)
        if new_strides is None:
            base = self._node(scalars.copy, (x,), x.shape, x.storage)
            offset, new_strides = 0, contiguous(shape)
        return self._strided(base, shape, offset, new_strides)

    def _strided(self, base: Tensor, shape: Shape, offset: int, strides: Strides) -> Tensor:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(shape, strides))
        if strides == contiguous(shape) and offset == 0 and shape == base.shape:
            return base
        # A lone value is the same under any index, so it need not go through memory.
        lone = base.args[0] if _is_repeated_value(base) else base
        if lone.size == 1 and isinstance(lone.primitive, (*FUSABLE, Const)):
            return self._node(Cast(), (lone,), shape, base.storage)
        return self._node(Strided(offset, strides), (base,), shape, base.storage)

    def _concat(self, axis: int, args: Sequence[Tensor], shape: Shape, dtype: DType) -> Tensor:
        """The pieces of a join on another axis are written in place, so padding copies once."""
        buffer, strides = Buffer(math.prod(shape), dtype), contiguous(shape)
        starts = itertools.accumulate((x.shape[axis] for x in args), initial=0)
        pieces = []
        for x, start in zip(args, starts):
            own_axis, inner = self._joins.get(x, (axis, []))
            if own_axis == axis or len(inner) > MOST_NESTED_PIECES or x.storage != dtype:
                inner = [((0,) * x.ndim, x)] if x.size else []
            pieces += [(with_size(at, axis, at[axis] + start), piece) for at, piece in inner]
        writes = [
            self._write(buffer, sum(map(operator.mul, at, strides)), strides, piece)
            for at, piece in pieces
        ]
        result = self._node(BufferValue(buffer), writes, shape, dtype)
        self._joins[result] = axis, pieces
        return result

    def _fold(self, index: Affine, x: Tensor, shape: Shape, dtype: DType) -> Tensor:
        """One pass for each position on the axes that overlap, so no pass collides with itself."""
        buffer, whole = Buffer(math.prod(shape), dtype), contiguous(shape)
        offset, strides = index.offset(whole), index.strides(whole)
        parallel: list[int] = []
        serial: list[int] = []
        for axis in sorted(range(x.ndim), key=lambda axis: (-x.shape[axis], -axis)):
            trial = [(x.shape[a], strides[a]) for a in (*parallel, axis) if x.shape[a] > 1]
            (parallel if is_injective(trial) else serial).append(axis)

        def after(write: Tensor) -> Tensor:
            return self._node(BufferValue(buffer), [write], shape, dtype)

        if not serial and x.size == buffer.size:
            return after(self._write(buffer, offset, strides, x))
        result = after(self._write(buffer, 0, whole, self._filled(0, shape, dtype)))
        if not serial:
            return after(self._write(buffer, offset, strides, x, result))
        part = tuple(1 if axis in serial else size for axis, size in enumerate(x.shape))
        # Only a thin product is faster for several taps at once.
        stored = 2 * buffer.size if _is_thin(x, x.size // math.prod(part)) else buffer.size // 4
        largest = max(stored, LARGEST_STORED_WINDOWS)
        for position in itertools.product(*(range(x.shape[axis]) for axis in serial)):
            here = offset + sum(i * strides[axis] for i, axis in zip(position, serial))
            at = {axis - x.ndim: i for axis, i in zip(serial, position)}
            term = x
            for axis in sorted(at):
                term = self._section(term, {axis: at[axis]}, largest)
            old = self._strided(result, part, here, strides)
            new = self._node(scalars.add, (old, term), part, dtype)
            result = after(self._write(buffer, here, strides, new, result))
        return result

    def _section(self, x: Tensor, at: dict[int, int], largest: int, depth: int = 12) -> Tensor:
        """`x` at one position of some axes, counted from the end, which then have size one.

        If `x` has more than `largest` elements it is computed there alone, and never stored whole.
        """
        at = {axis: i for axis, i in at.items() if -axis <= x.ndim and x.shape[axis] > 1}
        if not at:
            return x
        shape = tuple(1 if axis in at else n for axis, n in enumerate(x.shape, -x.ndim))
        base, offset, strides = address(x)
        if base.size > largest and depth:
            if isinstance(x.primitive, Map | Cast | Reduce | Contract):
                args = tuple(self._section(arg, at, largest, depth - 1) for arg in x.args)
                node = self._node(x.primitive, args, shape, x.storage)
                return self._lower(node, args) if isinstance(x.primitive, Contract) else node
            axes = dict(zip(zip(base.shape, contiguous(base.shape)), itertools.count(-base.ndim)))
            own = {axes.get((x.shape[axis], strides[axis]), 0): i for axis, i in at.items()}
            if base is not x and is_whole(x) and 0 not in own:
                return self._reshape(self._section(base, own, largest, depth - 1), shape)
        offset += sum(i * strides[axis] for axis, i in at.items())
        return self._strided(base, shape, offset, strides)

    def _write(
        self, buffer: Buffer, offset: int, strides: Strides, value: Tensor, *earlier: Tensor
    ) -> Tensor:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(value.shape, strides))
        primitive = Write(buffer, offset, strides)
        return self._node(primitive, (value, *earlier), value.shape, buffer.dtype)


def _is_thin(x: Tensor, taps: int) -> bool:
    """Whether each tap of a product has too few channels to fill a tile."""
    if not isinstance(x.primitive, Contract):
        return False
    depth = math.prod(x.args[0].shape[axis] for axis in x.primitive.axes)
    return min(arg.size for arg in x.args) < 16 * depth * taps


def _is_repeated_value(node: Tensor) -> bool:
    is_copy = isinstance(node.primitive, Cast) or node.primitive == scalars.copy
    return is_copy and node.args[0].size == 1
