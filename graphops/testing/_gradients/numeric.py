"""Numeric gradients as a graph, which a compiled place turns into a kernel.

The elements of an input that affect the same outputs form a dependency group: for `norm`, one line
along its axis. Groups do not interact, so one evaluation moves one position of every group at once.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..._arguments import entry_point
from ..._declare.registry import find_op
from ..._declare.slots import BySlot, by_slot
from ..._dtypes import Array, float64, is_float
from ..._errors import BadDType, BadValue, Unsupported, unknown_name
from ..._ir.chunks import Chunks, Cut, along, follow_axis
from ..._ir.primitives.reductions import reduce
from ..._ir.primitives.scalars import where
from ..._ir.rewrite import batch, wide_type, widen
from ..._ir.tensor import Input, Tensor, placeholder, topological_order
from ..._program.origin import error_context
from ..._runtime.feeds import as_array
from ..._runtime.place import Graph, Place, Runner
from ..._runtime.places import default_place
from ..._runtime.reference import ReferencePlace
from ..._runtime.run_op import input_arrays
from .._calls.invocation import Invocation
from .._oracle.oracle import CHUNK, Oracle

MAX_BYTES = 1 << 26


class Objective:
    """The sum of `output * cotangent` over some outputs, with every float widened to float64."""

    def __init__(
        self,
        outputs: Sequence[Tensor],
        cotangents: Sequence[Array],
        feeds: Mapping[Tensor, Array],
        *,
        reads_values: bool = False,
    ) -> None:
        self.twins = widen([*outputs, *feeds])
        self.feeds = {self.twins[x]: array for x, array in feeds.items()}
        self.terms: list[tuple[Tensor, Tensor]] = []
        for y, g in zip(outputs, cotangents):
            if is_float(y.dtype):
                self.terms.append((self.twins[y], placeholder(y.shape, float64)))
                self.feeds[self.terms[-1][1]] = g
        self._reads_values = reads_values

    @classmethod
    def of(cls, invocation: Invocation, cotangents: BySlot[Array]) -> "Objective":
        outputs = [y for slot in cotangents for y in invocation.outputs[slot]]
        weights = [g for group in cotangents.values() for g in group]
        return cls(outputs, weights, invocation.feeds, reads_values=invocation.effects.reads_values)

    @cached_property
    def place(self) -> Place:
        # A moved input could outgrow a size that was read from data, and kernels trust indices.
        if not self._reads_values:
            # The compiler refuses a primitive that it does not know.
            with suppress(Unsupported):
                default_place().footprint(Graph([*self.feeds], [y for y, _ in self.terms]))
                return default_place()
        return ReferencePlace()


class Differences:
    """Finite differences of an objective for one input.

    Arrays "by group" have the position in the group first, then the independent axes in order.
    """

    def __init__(self, objective: Objective, x: Tensor) -> None:
        self.x = objective.twins[x]
        self.feeds = objective.feeds
        self.terms = [
            (y, g) for y, g in objective.terms if y.size and self.x in set(topological_order([y]))
        ]
        outputs = [y for y, _ in self.terms]
        followed = {a: follow_axis(outputs, self.x, a) for a, n in enumerate(x.shape) if n > 1}
        # For each independent axis of x, the axis that it becomes in each output.
        self.independent = {axis: found for axis, found in followed.items() if found is not None}
        self._order = [a for a in range(x.ndim) if a not in self.independent] + [*self.independent]
        self._others = tuple(x.shape[axis] for axis in self.independent)
        self.group_size = x.size // math.prod(self._others)

        self.step = step_for(self.feeds[self.x])
        self._axis, self._thickness, self._plan = self._plan_chunks()
        self._runners: dict[tuple[Place, int, int], Runner] = {}
        self._footprints: dict[Place, int] = {}

    def by_group(self, array: Array) -> Array:
        return array.transpose(self._order).reshape(self.group_size, *self._others)

    def by_element(self, array: Array) -> Array:
        shape = [self.x.shape[axis] for axis in self._order]
        return array.reshape(shape).transpose(np.argsort(self._order))

    def per_group(self, term: int, array: Array) -> Array:
        """Sum an array, shaped like a term's output, to the independent axes of the input."""
        kept = [axes[term] for axes in self.independent.values()]
        rest = tuple(axis for axis in range(array.ndim) if axis not in kept)
        total = (
            array.sum(rest) if any(array.shape[axis] > 1 for axis in rest) else array.squeeze(rest)
        )
        return np.asarray(total).transpose([sorted(kept).index(axis) for axis in kept])

    def _plan_chunks(self) -> tuple[int | None, int, Chunks | None]:
        """Large inputs go a chunk at a time, so that all its positions are tried in the cache."""
        if self.x.size <= CHUNK or not self.independent or not self.terms:
            return None, 1, None
        axis = min(self.independent, key=lambda a: max(self.x.size // self.x.shape[a], 8 * CHUNK))
        plan = Chunks(self._roots(axis))
        return axis, min(max(CHUNK // max(plan.slice_size, 1), 1), self.x.shape[axis]), plan

    def _roots(self, axis: int) -> list[Cut]:
        return [(t, own) for term, own in zip(self.terms, self.independent[axis]) for t in term]

    def _leaves(self) -> list[Cut]:
        if self._plan:
            return self._plan.leaves
        nodes = topological_order([t for term in self.terms for t in term])
        return [(node, None) for node in nodes if isinstance(node.primitive, Input)]

    def graph(self, count: int, thickness: int | None = None) -> Graph:
        """The change in each term, per group, between two moves of each of `count` positions."""
        x, terms, leaves = self.x, self.terms, [leaf for leaf, _ in self._leaves()]
        if self._plan and self._axis is not None:
            twins = self._plan.graph(thickness or self._thickness)
            roots = [twins[cut] for cut in self._roots(self._axis)]
            x, terms = twins[x, self._axis], list(zip(roots[::2], roots[1::2]))
            leaves = [twins[cut] for cut in self._plan.leaves]
        numbers = placeholder(self._numbers.shape, float64)
        positions = placeholder((count, *[1] * x.ndim), float64)
        moves = [placeholder((), float64), placeholder((), float64)]
        outputs = [y for y, _ in terms]
        is_moved = numbers == positions
        ups, downs = (batch(outputs, x, x + where(is_moved, move, 0)) for move in moves)
        changes = []
        for term, ((y, g), up, down) in enumerate(zip(terms, ups, downs)):
            kept = [axes[term] for axes in self.independent.values()]
            # Subtracting first lets the outputs that did not move cancel exactly.
            change = (up - down) * g
            changes.append(reduce("sum", change, [a + 1 for a in range(y.ndim) if a not in kept]))
        return Graph([*leaves, numbers, positions, *moves], changes)

    @property
    def _numbers(self) -> Array:
        """Each element's position in its group."""
        shape = [1 if axis in self.independent else n for axis, n in enumerate(self.x.shape)]
        return np.arange(self.group_size, dtype=float64).reshape(shape)

    @cached_property
    def _pair(self) -> Graph:
        return self.graph(2)

    def _footprint(self, place: Place) -> int:
        """The bytes for two positions."""
        if place not in self._footprints:
            self._footprints[place] = place.footprint(self._pair)
        return self._footprints[place]

    def cost(self, place: Place) -> float:
        """The work for one position, in arithmetic operations and bytes moved."""
        if not self.terms:
            return 0
        work = sum(x.primitive.cost(x) for x in topological_order(self._pair.outputs)) / 4
        work += self._footprint(place)
        return work * (1 if self._axis is None else self.x.shape[self._axis] / self._thickness)

    def slopes(self, place: Place, positions: Array, up: float, down: float) -> Array:
        """By group, the slope between moving each position by `down` and by `up`."""
        result = np.zeros((len(positions), *self._others))
        if not self.terms or not result.size:
            return result
        cuts = self._leaves()
        oracle = Oracle([leaf for leaf, _ in cuts if leaf not in self.feeds], self.feeds)
        arrays = [self.feeds[x] if x in self.feeds else oracle.whole(x).value for x, _ in cuts]
        count = min(len(positions), max(2 * MAX_BYTES // max(self._footprint(place), 1), 1))
        length = 1 if self._axis is None else self.x.shape[self._axis]
        chunk_axis = None if self._axis is None else [*self.independent].index(self._axis)
        numbers, moves = self._numbers, [np.array(up), np.array(down)]
        for start in range(0, length, self._thickness):
            part = slice(start, min(start + self._thickness, length))
            leaves = [
                np.asarray(array[along(axis, part)], wide_type(leaf.dtype), order="C")
                for (leaf, axis), array in zip(cuts, arrays)
            ]
            for first in range(0, len(positions), count):
                chosen = positions[first : first + count].astype(float64)
                inputs = [*leaves, numbers, chosen.reshape(-1, *[1] * self.x.ndim), *moves]
                changes = self._runner(place, len(chosen), part.stop - start)(inputs)
                target = result[(slice(first, first + count), *along(chunk_axis, part))]
                for term, change in enumerate(changes):
                    kept = [0, *(axes[term] + 1 for axes in self.independent.values())]
                    moved = np.moveaxis(change, kept, range(len(kept)))
                    with np.errstate(all="ignore"):
                        target += moved.reshape(target.shape) / (up - down)
        return result

    def _runner(self, place: Place, count: int, thickness: int) -> Runner:
        if (place, count, thickness) not in self._runners:
            self._runners[place, count, thickness] = place.compile(self.graph(count, thickness))
        return self._runners[place, count, thickness]


def step_for(x: Array) -> float:
    """About the cube root of float64's precision, and a power of two so that it adds exactly."""
    sample = np.abs(x.flat[:: x.size // 4096 + 1].astype(float64))
    usable = sample[np.isfinite(sample) & (sample > 0)]
    return float(2.0 ** (round(np.log2(np.median(usable)) if usable.size else 0) - 17))


@entry_point
def numeric_gradient(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None,
    wrt: str,
    output_grads: Mapping[str, Any],
) -> Any:
    """The float64 central differences of `sum(output * output_grads[slot])` for input slot `wrt`.

    Every element is computed, by generated kernels. A list slot gives a list.
    """
    with error_context(op_type):
        definition = find_op(op_type)
        invocation = Invocation(definition, input_arrays(definition, inputs), attrs or {})
        require_gradient(invocation, wrt)
        lists = {slot.name for slot in definition.outputs if slot.is_list}
        grouped = {slot: g if slot in lists else [g] for slot, g in output_grads.items()}
        given = by_slot("output", definition.outputs, grouped, partial=True)
        cotangents = {slot: [as_array(g, float64) for g in gs] for slot, gs in given.items()}
        require_cotangents(invocation, cotangents)
    objective = Objective.of(invocation, cotangents)
    results = []
    for x in invocation.inputs[wrt]:
        each = Differences(objective, x)
        slopes = each.slopes(objective.place, np.arange(each.group_size), each.step, -each.step)
        results.append(np.asarray(each.by_element(slopes), order="C"))
    is_list = any(slot.name == wrt and slot.is_list for slot in definition.inputs)
    return results if is_list else results[0]


def require_gradient(invocation: Invocation, slot: str) -> None:
    if slot not in invocation.inputs:
        raise unknown_name("input slot", slot, invocation.inputs)
    for x in invocation.inputs[slot]:
        if not is_float(x.dtype):
            raise BadDType(f"input {slot} is {x.dtype}; only floats have gradients")
    if slot not in invocation.varying:
        raise BadValue(f"input {slot} has no gradient")


def require_cotangents(invocation: Invocation, cotangents: BySlot[Any]) -> None:
    if not cotangents:
        raise BadValue(
            f"expected the gradient of {' or '.join(invocation.weighted) or 'an output'}"
        )
    for slot, group in cotangents.items():
        if slot not in invocation.weighted:
            raise BadValue(f"output {slot} carries no gradient")
        want, got = ([list(x.shape) for x in xs] for xs in (invocation.outputs[slot], group))
        if want != got:
            raise BadValue(f"the gradient of {slot} must have the shapes {want}, got {got}")
