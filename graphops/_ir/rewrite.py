"""Copies of a graph: with nodes replaced, in float64, or over a new leading axis."""

from collections.abc import Mapping, Sequence

from .._dtypes import DType, float64, is_float
from .autodiff import CustomGradient
from .primitives.scalars import Cast
from .rounding import format_of
from .tensor import Tensor, topological_order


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


def is_narrowing(node: Tensor) -> bool:
    """Whether it is a rounding that changes values, and that every kernel must make."""
    if not is_rounding(node) or node.storage != node.dtype:
        return False
    source, target = format_of(node.args[0].storage), format_of(node.dtype)
    return source.eps < target.eps or source.largest > target.largest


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
            args = [twins.get(arg, arg) for arg in node.args]
            twins[node] = node.primitive.batch_rule(node, args, count)
    return [twins[node] for node in outputs]
