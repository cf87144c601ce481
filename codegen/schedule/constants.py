"""The parts of a Graph that depend on weights alone, and so need not be computed in every run."""

from collections.abc import Hashable
from typing import NamedTuple

from graphops.backend import (
    Cast,
    Concat,
    Const,
    Contract,
    CustomGradient,
    Graph,
    Map,
    Reduce,
    Reshape,
    View,
    topological_order,
)
from graphops.formula import Tensor

# Looking a value up costs more than computing fewer elements than this.
SMALLEST_FOLDED = 16
_COMPUTED = (Map, Cast, Reduce, Contract, Concat)
_RENAMED = (Reshape, View, CustomGradient)


class Folded(NamedTuple):
    """A Graph of one output, from the inputs at `positions`. Equal keys mean equal Graphs."""

    graph: Graph
    positions: tuple[int, ...]
    key: Hashable


def foldable(graph: Graph) -> dict[Tensor, Folded]:
    """The last values that are computed from whole weights, and are no larger than those."""
    positions = {graph.inputs[i]: i for i in graph.constants}
    if not positions:
        return {}
    derived, numbers, read = set(positions), set[Tensor](), list(graph.results)
    for node in topological_order(graph.results):
        args = node.args[:1] if isinstance(node.primitive, CustomGradient) else node.args
        if isinstance(node.primitive, Const) or (args and numbers.issuperset(args)):
            numbers.add(node)
        elif not derived.isdisjoint(args):
            weights = [x for x in args if x not in numbers]
            if derived.issuperset(weights) and _keeps_size(node, sum(x.size for x in weights)):
                derived.add(node)
            else:
                read += weights
    last = dict.fromkeys(_behind_views(x) for x in read if x in derived)
    return {x: _folded(x, positions) for x in last if x.args and x.size >= SMALLEST_FOLDED}


def _keeps_size(node: Tensor, size: int) -> bool:
    """A slice or a broadcast is often sized by the batch, and would be kept once for each."""
    if isinstance(node.primitive, _RENAMED):
        return node.size == size
    return isinstance(node.primitive, _COMPUTED) and node.size <= size


def _behind_views(x: Tensor) -> Tensor:
    while isinstance(x.primitive, _RENAMED) or (
        isinstance(x.primitive, Cast) and x.args[0].storage == x.storage
    ):
        x = x.args[0]
    return x


def _folded(result: Tensor, positions: dict[Tensor, int]) -> Folded:
    copies: dict[Tensor, Tensor] = {}
    numbers: dict[Tensor, int] = {}
    key = []
    for node in topological_order([result]):
        if isinstance(node.primitive, CustomGradient):
            copies[node] = copies[node.args[0]]
            continue
        args = tuple(copies[x] for x in node.args)
        copy = Tensor(node.primitive, args, node.shape, node.dtype, node.storage)
        copies[node], numbers[copy] = copy, len(numbers)
        kind = None if node in positions else node.primitive
        key.append((kind, node.shape, node.storage, *(numbers[x] for x in args)))
    weights = [x for x in copies if x in positions]
    graph = Graph([copies[x] for x in weights], [copies[result]])
    return Folded(graph, tuple(positions[x] for x in weights), tuple(key))
