"""Copies of a graph: with nodes replaced, in float64, or over a new leading axis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._dtypes import DType, float64, is_float
from .autodiff import CustomGradient
from .dims import padded
from .primitives.indexing import Argsort, Gather, Scatter
from .primitives.movement import Affine, Concat, Fold, View, broadcast_to, reshape, step_along
from .primitives.reductions import Contract, Reduce, Scan
from .primitives.scalars import Cast, Map
from .tensor import Primitive, Tensor, topological_order


def substitute(outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """The outputs, computed from replacements that have the same shapes and dtypes."""
    twins = dict(replacements)
    for node in topological_order(outputs, replacements):
        if node not in twins and not twins.keys().isdisjoint(node.args):
            args = tuple(twins.get(arg, arg) for arg in node.args)
            twins[node] = Tensor(node.primitive, args, node.shape, node.dtype, node.storage)
    return [twins.get(node, node) for node in outputs]


def wide_type(dtype: DType) -> DType:
    return float64 if is_float(dtype) else dtype


def is_rounding(node: Tensor) -> bool:
    """Whether the node only converts one float type to another."""
    return isinstance(node.primitive, Cast) and all(is_float(x.dtype) for x in (node, *node.args))


def widen(outputs: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Each node's twin in a graph where every float is float64. Gradient markers are dropped."""
    twins: dict[Tensor, Tensor] = {}
    for node in topological_order(outputs):
        args = tuple(twins[arg] for arg in node.args)
        if isinstance(node.primitive, CustomGradient) or is_rounding(node):
            twins[node] = args[0]
        else:
            twins[node] = Tensor(node.primitive, args, node.shape, wide_type(node.dtype))
    return twins


def batch(outputs: Sequence[Tensor], x: Tensor, stack: Tensor) -> list[Tensor]:
    """The outputs for each `stack[i]` in place of `x`, stacked. All must depend on `x`."""
    count, twins = stack.shape[0], {x: stack}
    for node in topological_order(outputs, {x}):
        if node not in twins and not twins.keys().isdisjoint(node.args):
            args = [_stacked(node, i, twins.get(arg), count) for i, arg in enumerate(node.args)]
            primitive = _shifted(node.primitive)
            twins[node] = Tensor(
                primitive, tuple(args), (count, *node.shape), node.dtype, node.storage
            )
    return [twins[node] for node in outputs]


def _stacked(node: Tensor, position: int, twin: Tensor | None, count: int) -> Tensor:
    """One argument of a batched node. It has no twin if it is the same for the whole stack."""
    arg = node.args[position]
    if isinstance(node.primitive, Map):
        return arg if twin is None else reshape(twin, (count, *padded(arg.shape, node.ndim)))
    if twin is not None:
        return twin
    broadcasts = isinstance(node.primitive, Gather | Contract) or (
        isinstance(node.primitive, Scatter) and position == 1
    )
    return broadcast_to(reshape(arg, (1, *arg.shape)), (1 if broadcasts else count, *arg.shape))


def _shifted(primitive: Primitive) -> Primitive:
    """The same primitive, for tensors with one more axis in front."""
    match primitive:
        case Reduce() | Contract():
            return replace(primitive, axes=tuple(axis + 1 for axis in primitive.axes))
        case Scan() | Concat() | Gather() | Scatter() | Argsort():
            return replace(primitive, axis=primitive.axis + 1)
        case View(index) | Fold(index):
            steps = (step_along(0, len(index.starts) + 1), *((0, *step) for step in index.steps))
            return replace(primitive, index=Affine((0, *index.starts), steps))
    return primitive
