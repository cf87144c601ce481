"""The shape of a model's graphs: their order, their nesting, and their size once inlined."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ..._errors import BadValue
from ..._program.nested import MAX_DEPTH

MAX_CALL_DEPTH = 64
MAX_NODES = 250_000


def name_of(node: Any) -> str:
    """A node without a name goes by that of its first output."""
    return f"node {node.name or next(filter(None, node.output), node.op_type)!r}"


def subgraphs(node: Any) -> list[Any]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def graphs_in(graph: Any) -> Iterator[Any]:
    """A graph or a function, and all the graphs within it."""
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from graphs_in(inner)


def functions_of(model: Any) -> dict[tuple[str, str, str], Any]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def callee_of(node: Any) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def require_bounded(model: Any) -> None:
    """Each function is measured once, so a model that would grow exponentially is cheap."""
    functions = functions_of(model)
    counts: dict[tuple[str, str, str], int] = {}

    def count(graph: Any, depth: int, calls: tuple[tuple[str, str, str], ...]) -> int:
        if depth > MAX_DEPTH:
            raise BadValue(f"its branches and loops are nested more than {MAX_DEPTH} deep")
        if len(calls) > MAX_CALL_DEPTH:
            raise BadValue(f"its functions are nested more than {MAX_CALL_DEPTH} deep")
        total = len(graph.node)
        for node in graph.node:
            total += sum(count(inner, depth + 1, calls) for inner in subgraphs(node))
            if (key := callee_of(node)) in calls:
                raise BadValue(f"its functions are cyclic: {node.op_type!r} calls itself")
            if key in functions and key not in counts:
                counts[key] = count(functions[key], depth, (*calls, key))
            total += counts.get(key, 0)
        return total

    if count(model.graph, 0, ()) > MAX_NODES:
        raise BadValue(f"with its functions inlined, it has more than {MAX_NODES:,} nodes")


def sort_nodes(graph: Any) -> None:
    """The specification asks for this order, but some tools that rewrite models break it."""
    writers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    needs = {
        i: {writers[name] for name in names_read(node) if name in writers}
        for i, node in enumerate(graph.node)
    }
    if all(earlier < i for i, group in needs.items() for earlier in group):
        return
    try:
        nodes = [graph.node[i] for i in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        cycle = " -> ".join(name_of(graph.node[i]) for i in error.args[1][:8])
        raise BadValue(f"its graph is cyclic: {cycle}") from None
    graph.node.extend(nodes)
    del graph.node[: len(nodes)]


def names_read(node: Any) -> set[str]:
    """With those that its subgraphs take from outside."""
    names = set(node.input)
    for graph in subgraphs(node):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        names |= {x.name for x in graph.output}.union(*map(names_read, graph.node)) - own
    return names
