"""Axes along which a graph falls apart into independent slices."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import TypeAlias

from .dims import Shape, with_size
from .tensor import Tensor, placeholder, topological_order

# A tensor and the axis along which it is cut, or None if it is needed whole.
Cut: TypeAlias = tuple[Tensor, int | None]


def cuts_of(node: Tensor, axis: int) -> list[Cut] | None:
    """What one slice of the node reads, or None if it cannot be cut along `axis`."""
    axes = node.primitive.slice_rule(node, axis) if node.args and node.shape[axis] > 1 else None
    return None if axes is None else [*zip(node.args, axes, strict=True)]


def follow_axis(outputs: Sequence[Tensor], x: Tensor, axis: int) -> list[int] | None:
    """Each output's axis whose slice `i` is all that slice `i` of `x` affects, if each has one.

    Every output must depend on `x`. Paths that carry no gradient count too.
    """
    axes = {x: axis}
    for node in topological_order(outputs, {x}):
        if node is x or axes.keys().isdisjoint(node.args):
            continue
        for candidate in range(node.ndim):
            cuts = cuts_of(node, candidate)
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
                cuts = None if axis is None or node in stop else cuts_of(node, axis)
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

        twins = {cut: placeholder(shape(*cut), cut[0].dtype, cut[0]) for cut in self.leaves}
        for node, axis, cuts in reversed(self._steps):
            args = tuple(twins[cut] for cut in cuts)
            twin = Tensor(node.primitive, args, shape(node, axis), node.dtype, node.storage)
            twins[node, axis] = twin
        return twins


def along(axis: int | None, part: slice) -> tuple[slice, ...]:
    """The NumPy index of `part` of an axis, or of everything."""
    return () if axis is None else (*[slice(None)] * axis, part)
