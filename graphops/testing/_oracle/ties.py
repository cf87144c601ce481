"""Among equal values a kernel may pick any: working out its picks, if they are valid.

The results are then held to the oracle that makes the same picks, so they must all agree on them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ..._dtypes import Array, float64, is_float, is_integer
from ..._ir.evaluate import evaluate
from ..._ir.primitives.bases import Elementwise
from ..._ir.primitives.indexing import Argsort, Gather
from ..._ir.primitives.movement import Movement
from ..._ir.primitives.reductions import Reduce
from ..._ir.primitives.scalars import eq, or_, where
from ..._ir.tensor import Tensor, topological_order
from .compare import unrounded
from .oracle import Oracle

# How many of a tie's members are tried, where an output is not just the position of one.
TRIES = 256


class Choice(ABC):
    """An integer node whose elements each pick a position. `own` are the body's picks."""

    def __init__(self, node: Tensor, oracle: Oracle) -> None:
        self.node, self.own = node, oracle.whole(node).value

    @abstractmethod
    def allows(self, picks: Array) -> Array:
        """Which picks are tied with the body's."""

    @abstractmethod
    def members(self, rank: int) -> Array:
        """For each pick, that member of its tie, or the last one."""

    def completed(self, picks: Array, is_shown: Array) -> Array:
        """With valid picks in place of those that no output shows."""
        return picks


class Ranking(Choice):
    """A sorting order."""

    def __init__(self, node: Tensor, oracle: Oracle, axis: int) -> None:
        super().__init__(node, oracle)
        self.axis, self._length = axis, node.shape[axis]
        self._keys = oracle.whole(node.args[0]).value

    def _at(self, array: Array, picks: Array) -> Array:
        return np.take_along_axis(array, np.clip(picks, 0, self._length - 1), self.axis)

    def allows(self, picks: Array) -> Array:
        a, b = self._at(self._keys, picks), self._at(self._keys, self.own)
        is_tied = (a == b) | ((a != a) & (b != b))
        return np.asarray(is_tied & (picks >= 0) & (picks < self._length))

    def members(self, rank: int) -> Array:
        places = np.indices(self.node.shape, sparse=True)[self.axis]
        starts = np.where(self.allows(np.roll(self.own, 1, self.axis)), 0, places)
        picks = self._at(self.own, np.maximum.accumulate(starts, self.axis) + rank)
        return np.where(self.allows(picks), picks, self.own)

    def completed(self, picks: Array, is_shown: Array) -> Array:
        """A line that repeats a position keeps the body's order, and so fails."""
        picks, is_shown, own = (np.moveaxis(x, self.axis, -1) for x in (picks, is_shown, self.own))
        uses = np.zeros(own.shape, int)
        *lines, _ = np.nonzero(is_shown)
        np.add.at(uses, (*lines, picks[is_shown]), 1)
        is_distinct = (uses <= 1).all(-1, keepdims=True)
        is_left = np.take_along_axis(uses, own, -1) == 0
        order = np.where(is_distinct, picks, own)
        order[~is_shown & is_distinct] = own[is_left & is_distinct]
        return np.moveaxis(order, -1, self.axis)

    def routing(self, got: Array, right: Array) -> Array:
        """The order that sends each cotangent to the member of its tie that `got` gives it to."""
        theirs, ours = (
            np.lexsort((x.astype(float64), self._keys), self.axis) for x in (got, right)
        )
        partner = np.empty_like(ours)
        np.put_along_axis(partner, ours, theirs, self.axis)
        return self._at(partner, self.own)


class Winner(Choice):
    """The first or last position at which a maximum or minimum is reached."""

    def __init__(self, node: Tensor, oracle: Oracle, axes: tuple[int, ...]) -> None:
        super().__init__(node, oracle)
        [picked] = node.args
        self._axes = axes
        self._wins, self._positions = (
            np.broadcast_to(oracle.whole(x).value, picked.shape) for x in picked.args[:2]
        )

    def allows(self, picks: Array) -> Array:
        return np.asarray((self._wins & (self._positions == picks)).any(self._axes, keepdims=True))

    def members(self, rank: int) -> Array:
        tied = np.where(self._wins, self._positions, self.own)
        wins, tied = (
            np.moveaxis(x, self._axes, range(len(self._axes))).reshape(-1, *self.node.shape)
            for x in (self._wins, tied)
        )
        return np.asarray(np.take_along_axis(tied, (wins.cumsum(0) > rank).argmax(0)[None], 0)[0])


def other_choices(
    given: Sequence[tuple[Tensor, Array, Tensor | None]], oracle: Oracle
) -> dict[Tensor, Array]:
    """The kernel's valid picks, where they are not the body's.

    `given` has each output, the kernel's array for it and, for a gradient, its input.
    """
    found: dict[Tensor, Array] = {}
    for node in topological_order([y for y, _, _ in given]):
        choice = _choice_at(node, oracle) if node.size else None
        if choice is None:
            continue
        picks, is_shown = choice.own.copy(), np.zeros(node.shape, bool)
        for y, got, wrt in given:
            if wrt is None and is_integer(y.dtype):
                _read_picks(choice, y, got, {**oracle.feeds, **found}, picks, is_shown)
            elif wrt is not None and isinstance(choice, Ranking) and _ranks(node, wrt):
                right = oracle.whole(unrounded(y)).value
                picks = choice.routing(got.reshape(node.shape), right.reshape(node.shape))
                is_shown[...] = True
        if not np.array_equal(picks, choice.own):
            picks = choice.completed(picks, is_shown)
        if not np.array_equal(picks, choice.own):
            found[node] = picks
    return found


def _choice_at(node: Tensor, oracle: Oracle) -> Choice | None:
    match node.primitive:
        case Argsort(axis, stable=False):
            return Ranking(node, oracle, axis)
        case Reduce(axes, "min" | "max") if not is_float(node.dtype):
            [picked] = node.args
            if picked.primitive == where and _is_extreme(picked.args[0]):
                return Winner(node, oracle, axes)
    return None


def _is_extreme(condition: Tensor) -> bool:
    """Whether it is `x == max(x)` or `x == min(x)`, perhaps among alternatives."""
    if condition.primitive == or_:
        return any(map(_is_extreme, condition.args))
    if condition.primitive != eq:
        return False
    a, b = map(_unmoved, condition.args)
    return any(
        isinstance(peak.primitive, Reduce)
        and peak.primitive.combiner in ("max", "min")
        and _unmoved(peak.args[0]) is x
        for x, peak in ((a, b), (b, a))
    )


def _unmoved(x: Tensor) -> Tensor:
    return _unmoved(x.args[0]) if isinstance(x.primitive, Movement) else x


def _ranks(order: Tensor, x: Tensor) -> bool:
    return order.size == x.size and x in topological_order([order])


def _read_picks(
    choice: Choice,
    y: Tensor,
    got: Array,
    feeds: Mapping[Tensor, Array],
    picks: Array,
    is_shown: Array,
) -> None:
    """Fill in the picks for which the body gives the kernel's `y`."""
    origins = _origins(choice.node, y)
    if origins is None:
        return
    is_pending = origins >= 0
    origins, got = origins[is_pending], got[is_pending]
    is_shown.flat[origins] = True

    def output(trial: Array) -> Array:
        return np.asarray(evaluate([y], {**feeds, choice.node: trial})[0][is_pending])

    own = output(choice.own)
    is_open = got != own
    # Most outputs are the position itself, or that plus an offset.
    trial = choice.own.copy()
    trial.flat[origins] = trial.flat[origins] + (got.astype(np.int64) - own.astype(np.int64))
    for rank in range(min(TRIES, math.prod(choice.node.args[0].shape)) + 1):
        is_allowed = choice.allows(trial)
        is_match = is_open & (output(np.where(is_allowed, trial, choice.own)) == got)
        picks.flat[origins[is_match]] = trial.flat[origins[is_match]]
        is_open &= ~is_match
        previous, trial = trial, choice.members(rank)
        if not is_open.any() or (rank and np.array_equal(trial, previous)):
            return


def _origins(choice: Tensor, y: Tensor) -> Array | None:
    """For each element of `y`, the flat index of the one pick that it depends on, or -1."""
    origins = {choice: np.arange(choice.size).reshape(choice.shape)}
    for node in topological_order([y], {choice}):
        if origins.keys().isdisjoint(node.args) or node is choice:
            continue
        args = [origins.get(x, np.broadcast_to(-1, x.shape)) for x in node.args]
        match node.primitive:
            case Gather() if node.args[0] not in origins:
                origins[node] = np.broadcast_to(args[1], node.shape)
            case Elementwise():
                origins[node] = np.max([np.broadcast_to(x, node.shape) for x in args], 0)
            case Movement() if not isinstance(node.primitive, Gather):
                origins[node] = node.primitive.evaluate(node, *args)
            case _:
                return None
    return np.asarray(origins[y]) if y in origins else None
