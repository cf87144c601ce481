"""What any kernel for a formula must do, counted on its graph."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..._declare.slots import members
from ..._dtypes import is_float
from ..._ir.primitives.bases import Arithmetic, Elementwise
from ..._ir.primitives.movement import Movement
from ..._ir.primitives.reductions import Contract
from ..._ir.primitives.scalars import Cast
from ..._ir.rewrite import widen
from ..._ir.tensor import Tensor, topological_order
from .._calls.invocation import Invocation


class Work(NamedTuple):
    """`flops` is None if a step of the formula is opaque."""

    bytes: int
    flops: int | None

    @staticmethod
    def of(invocations: Sequence[Invocation]) -> "Work":
        """Of a call, or of a call and its gradient, which are then one computation."""
        inputs = {x for each in invocations for x in each.feeds}
        outputs = [y for each in invocations for y in members(each.outputs)]
        # The twins are the bare formula, without the markers of gradients.
        twins = widen([*inputs, *outputs])
        results = [twins[y] for y in outputs]
        needed = _needed(results)
        read = sum(min(needed[twins[x]], x.size) * x.dtype.itemsize for x in inputs)
        written = sum(y.size * y.dtype.itemsize for y in outputs)
        counts = [*map(_flops, _distinct_steps({twins[x] for x in inputs}, results))]
        return Work(read + written, None if None in counts else sum(filter(None, counts)))


def _needed(outputs: Sequence[Tensor]) -> Counter[Tensor]:
    """At most how many elements of each node are read: a lookup does not read its whole table."""
    needed = Counter({y: y.size for y in outputs})
    for node in reversed(topological_order(outputs)):
        is_one_for_one = isinstance(node.primitive, Movement | Elementwise)
        for arg in node.args:
            needed[arg] += min(needed[node], node.size) if is_one_for_one else arg.size
    return needed


def _distinct_steps(inputs: set[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    """Those that depend on an input. A gradient repeats its forward steps, which count once."""
    firsts: dict[Hashable, Tensor] = {}
    same: dict[Tensor, Tensor] = {}
    varying = set(inputs)
    for node in topological_order(outputs):
        key = node.primitive, node.shape, node.dtype, *(same[arg] for arg in node.args)
        same[node] = node if node in inputs else firsts.setdefault(key, node)
        if not varying.isdisjoint(node.args):
            varying.add(node)
    return [node for node in firsts.values() if node in varying]


def _flops(node: Tensor) -> int | None:
    """The usual count, in which `exp` is one. `Primitive.cost` weighs steps by their time."""
    primitive = node.primitive
    if not isinstance(primitive, Arithmetic | Movement):
        return None
    if isinstance(primitive, Movement | Cast) or not is_float(node.dtype):
        return 0
    if isinstance(primitive, Contract):
        return 2 * node.size * math.prod(node.args[0].shape[axis] for axis in primitive.axes)
    return node.size if isinstance(primitive, Elementwise) else node.args[0].size
