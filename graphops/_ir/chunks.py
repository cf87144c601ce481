"""Axes along which a graph falls apart into independent slices."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import TypeAlias

from .dims import Shape, with_size
from .primitives.indexing import Argsort, Gather, Scatter
from .primitives.movement import Affine, Concat, Fold, Reshape, View, step_along
from .primitives.reductions import Contract, Reduce, Scan
from .tensor import Tensor, placeholder, topological_order

# A tensor and the axis along which it is cut, or None if it is needed whole.
Cut: TypeAlias = tuple[Tensor, int | None]


def slice_rule(node: Tensor, axis: int) -> list[Cut] | None:
    """For each argument, the axis whose slice `i` is all that slice `i` of `node` reads.

    None if the primitive mixes the slices of `axis`.
    """
    if not node.args or node.shape[axis] < 2:
        return None
    source = node.args[0]
    match node.primitive:
        case Reshape():
            found = _reshaped_axis(node.shape, axis, source.shape)
        case View(index):
            found = _copied_axes(index, node.shape, source.shape).get(axis)
        case Fold(index):
            copied = _copied_axes(index, source.shape, node.shape)
            found = next((own for own, target in copied.items() if target == axis), None)
        case Gather(along) if along == axis:
            return [(source, None), (node.args[1], axis)]
        case Reduce(axes=axes) | Contract(axes=axes) if axis in axes:
            return None
        case Scan(axis=at) | Concat(axis=at) | Scatter(axis=at) | Argsort(axis=at) if at == axis:
            return None
        case _:
            return [(arg, _broadcast_axis(node, axis, arg)) for arg in node.args]
    return None if found is None else [(source, found)]


def _broadcast_axis(node: Tensor, axis: int, arg: Tensor) -> int | None:
    own = axis - node.ndim + arg.ndim
    return own if own >= 0 and arg.shape[own] == node.shape[axis] else None


def _reshaped_axis(shape: Shape, axis: int, source: Shape) -> int | None:
    for own, size in enumerate(source):
        if size == shape[axis] and math.prod(source[:own]) == math.prod(shape[:axis]):
            return own
    return None


def _copied_axes(index: Affine, shape: Shape, source: Shape) -> dict[int, int]:
    """The axes of a view that are whole axes of its source, and that no other axis moves along."""
    return {
        axis: own
        for axis, step in enumerate(index.steps)
        for own, size in enumerate(source)
        if size == shape[axis] and step == step_along(own, len(source))
        if sum(other[own] != 0 and n > 1 for other, n in zip(index.steps, shape)) == 1
    }


def follow_axis(outputs: Sequence[Tensor], x: Tensor, axis: int) -> list[int] | None:
    """Each output's axis whose slice `i` is all that slice `i` of `x` affects, if each has one.

    Every output must depend on `x`. Paths that carry no gradient count too.
    """
    axes = {x: axis}
    for node in topological_order(outputs, {x}):
        if node is x or axes.keys().isdisjoint(node.args):
            continue
        for candidate in range(node.ndim):
            cuts = slice_rule(node, candidate)
            if cuts and all(axes.get(arg, own) == own for arg, own in cuts):
                axes[node] = candidate
                break
        else:
            return None
    return [axes[y] for y in outputs]


class Chunks:
    """The part of a graph that computes a few slices of its roots.

    `leaves` are what it starts from: slices of inputs, and whatever cannot be cut.
    """

    def __init__(self, roots: Sequence[Cut], stop: Container[Tensor] = ()) -> None:
        self.leaves: list[Cut] = []
        self._steps: list[tuple[Tensor, int, list[Cut]]] = []
        wanted: defaultdict[Tensor, dict[int | None, None]] = defaultdict(dict)
        for node, axis in roots:
            wanted[node][axis] = None
        for node in reversed(topological_order([node for node, _ in roots], stop)):
            for axis in wanted[node]:
                cuts = None if axis is None or node in stop else slice_rule(node, axis)
                if axis is None or cuts is None:
                    self.leaves.append((node, axis))
                    continue
                self._steps.append((node, axis, cuts))
                for arg, own in cuts:
                    wanted[arg][own] = None

    @property
    def slice_size(self) -> int:
        """The most elements that one slice of any node has."""
        cuts = [*self.leaves, *(step[:2] for step in self._steps)]
        return max(node.size // node.shape[axis] for node, axis in cuts if axis is not None)

    def graph(self, thickness: int) -> dict[Cut, Tensor]:
        """The twin of each cut in a graph of `thickness` slices. Leaves become inputs."""

        def shape(node: Tensor, axis: int | None) -> Shape:
            return node.shape if axis is None else with_size(node.shape, axis, thickness)

        twins = {cut: placeholder(shape(*cut), cut[0].dtype) for cut in self.leaves}
        for node, axis, cuts in reversed(self._steps):
            args = tuple(twins[cut] for cut in cuts)
            twin = Tensor(node.primitive, args, shape(node, axis), node.dtype, node.storage)
            twins[node, axis] = twin
        return twins


def along(axis: int | None, part: slice) -> tuple[slice, ...]:
    """The NumPy index of `part` of an axis, or of everything."""
    return () if axis is None else (*[slice(None)] * axis, part)
