"""Any op as ONNX nodes, from the primitives of its body. All sizes are known.

As in the IR, a half value is held in float32. Where it can, a node is written without the sizes of
its tensors, so that it also serves other sizes.
"""

import math
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from ..._dtypes import Scalar, compute_type, is_float
from ..._ir.autodiff import CustomGradient
from ..._ir.dims import Shape, padded, with_size
from ..._ir.primitives.indexing import Argsort, Gather, Scatter
from ..._ir.primitives.movement import Affine, Concat, Fold, Reshape, View
from ..._ir.primitives.reductions import Contract, Reduce, Scan, identity
from ..._ir.primitives.scalars import Cast, Const, Iota, Map
from ..._ir.tensor import Tensor, topological_order
from . import scalars
from .builder import Builder, Declined, Value

_PAIRWISE = {"prod": "Mul", "max": "Max", "min": "Min"}


def lower(g: Builder, outputs: Sequence[Tensor], inputs: Mapping[Tensor, Value]) -> list[Value]:
    values: dict[Tensor, Value] = {}
    for node in topological_order(outputs, inputs):
        dtype = compute_type(node.dtype)
        if node in inputs:
            value = inputs[node]
        elif node.size == 0:
            value = g.constant(np.zeros(node.shape, dtype))
        else:
            value = _node(g, node, *(values[x] for x in node.args))
        values[node] = g.cast(value, dtype)
    return [g.cast(values[y], y.dtype) for y in outputs]


def _node(g: Builder, node: Tensor, *args: Value) -> Value:
    shapes = [x.shape for x in node.args]
    match node.primitive:
        case Const(number):
            return g.scalar(number, node.storage)
        case Iota():
            return g.Range(0, node.size, 1)
        case CustomGradient():
            return args[0]
        case Cast():
            return scalars.cast(g, args[0], node.storage)
        case Map(name="copy"):
            return _expanded(g, args[0], shapes[0], node.shape)
        case Map(name=name):
            return scalars.apply(g, name, *args)
        case Reshape():
            return _reshaped(g, args[0], shapes[0], node.shape)
        case Concat(axis):
            return g.Concat(*(x for x, shape in zip(args, shapes) if shape[axis]), axis=axis)
        case View(index):
            return _view(g, args[0], shapes[0], node.shape, index)
        case Gather(axis):
            return _gather(g, node, axis, *args)
        case Reduce(combiner=combiner) | Scatter(combiner=combiner) if 0 in shapes[0]:
            return g.full(node.shape, identity(combiner, node.dtype), args[0].dtype)
        case Contract() | Fold() if 0 in shapes[0]:
            return g.full(node.shape, 0, args[0].dtype)
        case Reduce(axes, combiner):
            x = scalars.widened(g, args[0])
            return g.node(f"Reduce{combiner.capitalize()}", x, axes)[0]
        case Contract() as contract:
            return _contract(g, node, contract, *(scalars.widened(g, x) for x in args))
        case Fold(index):
            places = g.reshape(_positions(g, index, shapes[0], node.shape), [-1])
            zeros, x = g.full([node.size], 0, args[0].dtype), g.reshape(args[0], [-1])
            return g.reshape(g.ScatterElements(zeros, places, x, reduction="add"), node.shape)
        case Scatter(axis, combiner):
            start = g.full(node.shape, identity(combiner, node.dtype), args[0].dtype)
            places = _expanded(g, args[1], shapes[1], shapes[0])
            reduction = "add" if combiner == "sum" else combiner
            return g.ScatterElements(start, places, args[0], axis=axis, reduction=reduction)
        case Scan(axis, "sum", reverse):
            return g.CumSum(scalars.widened(g, args[0]), np.array(axis), reverse=reverse)
        case Scan(combiner=combiner) as scan if combiner in (*_PAIRWISE, "linear"):
            return _by_doubling(g, scan, node.shape[scan.axis], *args)
        case Argsort(axis, descending):
            return _argsort(g, args[0], axis, node.shape[axis], descending)
        case other:
            raise Declined(f"ONNX has nothing for the primitive {type(other).__name__}")


def _expanded(g: Builder, x: Value, source: Shape, shape: Shape) -> Value:
    if source == shape:
        return x
    x, own = scalars.widened(g, x), padded(source, len(shape))
    return g.Expand(x, [1 if m == n else n for m, n in zip(own, shape)])


def _reshaped(g: Builder, x: Value, source: Shape, shape: Shape) -> Value:
    if source == shape:
        return x
    if [n for n in source if n != 1] != [n for n in shape if n != 1]:
        # A 0 keeps the size of its axis.
        kept = [*map(operator.eq, source, shape), False].index(False)
        return g.Reshape(x, [*[0] * kept, *shape[kept:]])
    before, after = ([axis for axis, n in enumerate(each) if n == 1] for each in (source, shape))
    return g.unsqueeze(g.squeeze(x, before), after)


def _view(g: Builder, x: Value, source: Shape, shape: Shape, index: Affine) -> Value:
    """A slice and a transpose, unless it has windows or a diagonal."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    moved = [np.flatnonzero(index.steps[axis]).tolist() for axis in long]
    if any(len(axes) != 1 for axes in moved) or len({axes[0] for axes in moved}) < len(long):
        return g.Gather(g.reshape(x, [-1]), _positions(g, index, shape, source))
    walks = {own: (index.steps[axis][own], shape[axis]) for axis, [own] in zip(long, moved)}
    sliced = []
    for axis, (start, size) in enumerate(zip(index.starts, source)):
        step, count = walks.get(axis, (1, 1))
        if (start, step, count) != (0, 1, size):
            end = start + step * count
            x = g.Slice(x, [start], [end if end >= 0 else -(2**63)], [axis], [step])
        sliced.append(count)
    order = [*(axis for axis in range(len(source)) if axis not in walks), *walks]
    return _reshaped(g, g.transpose(x, order), tuple(sliced[axis] for axis in order), shape)


def _positions(g: Builder, index: Affine, shape: Shape, source: Shape) -> Value:
    """For each element of a view, its row-major position in the source."""
    strides = [math.prod(source[axis + 1 :]) for axis in range(len(source))]
    total = g.constant(np.array(index.offset(strides)))
    for along, stride in zip(np.indices(shape, sparse=True), index.strides(strides)):
        total += along * stride
    return total


def _gather(g: Builder, node: Tensor, axis: int, x: Value, index: Value) -> Value:
    source, listed = (arg.shape for arg in node.args)
    if math.prod(listed) == listed[axis]:
        return g.Gather(x, _reshaped(g, index, listed, (listed[axis],)), axis=axis)
    x = _expanded(g, x, source, with_size(node.shape, axis, source[axis]))
    return g.GatherElements(x, _expanded(g, index, listed, node.shape), axis=axis)


def _contract(g: Builder, node: Tensor, contract: Contract, a: Value, b: Value) -> Value:
    left, right = (x.shape for x in node.args)
    batch, m, n, k = contract.roles(left, right)

    def as_matrices(shape: Shape, *groups: list[int]) -> Shape:
        merged = (math.prod(shape[axis] for axis in group) for group in groups)
        return (*(shape[axis] for axis in batch), *merged)

    def matrices(x: Value, shape: Shape, rows: list[int], columns: list[int]) -> Value:
        order = batch + rows + columns
        order += [axis for axis in range(len(shape)) if axis not in order]
        moved = tuple(shape[axis] for axis in order)
        return _reshaped(g, g.transpose(x, order), moved, as_matrices(shape, rows, columns))

    product = g.MatMul(matrices(a, left, m, k), matrices(b, right, k, n))
    order = batch + m + n + k
    spread = tuple(node.shape[axis] for axis in order)
    product = _reshaped(g, product, as_matrices(node.shape, m, n), spread)
    return g.transpose(product, np.argsort(order).tolist())


def _by_doubling(g: Builder, scan: Scan, length: int, *args: Value) -> Value:
    """Hillis and Steele's scan, in log2(length) rounds."""

    def earlier(x: Value, distance: int, fill: Scalar) -> Value:
        pads = [-distance, distance] if scan.reverse else [distance, -distance]
        return g.Pad(x, pads, fill, [scan.axis])

    first, y = (scalars.widened(g, x) for x in (args[0], args[-1]))
    combiner = "prod" if scan.combiner == "linear" else scan.combiner
    for distance in (2**n for n in range((length - 1).bit_length())):
        if scan.combiner == "linear":
            # The first factor multiplies nothing, and may be NaN.
            reached = earlier(g.Expand(np.array(True), g.Shape(y)), distance, False)
            y = g.Where(reached, y + first * earlier(y, distance, 0), y)
        before = earlier(first, distance, identity(combiner, first.dtype))
        first = g.node(_PAIRWISE[combiner], first, before)[0]
    return y if scan.combiner == "linear" else first


def _argsort(g: Builder, x: Value, axis: int, length: int, descending: bool) -> Value:
    """TopK is stable, but leaves the place of NaN open, so a second pass moves those."""

    def order_of(keys: Value) -> Value:
        keys = scalars.widened(g, keys)
        return g.node("TopK", keys, [length], count=2, axis=axis, largest=descending)[1]

    if not is_float(x.dtype):
        return order_of(x)
    order = order_of(g.Where(is_nan := g.IsNaN(x), 0, x))
    last = order_of(g.GatherElements(is_nan, order, axis=axis))
    return g.GatherElements(order, last, axis=axis)
