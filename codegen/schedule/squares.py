"""Finding attention, however it is spelt: the steps that pass a matrix of scores along.

A square is a temporary of the shape [..., queries, keys]. Only addresses are looked at.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from graphops.backend import computed

from .layout import Axis, Buffer, split_at, volume
from .steps import Loop, MatMul, Step

# The product that makes the scores must be much larger than what it reads.
LARGEST_HEAD = 256
FEWEST_QUERIES = 32
SMALLEST_SQUARE = 1 << 16
MANY_HEADS = 8


class Member(NamedTuple):
    """A step whose axes are split as the squares' are, and an operand of it that is a square."""

    step: Loop | MatMul
    at: int

    def axis(self, stride: int) -> Axis:
        """The one along which the squares have this stride."""
        return next(x for axes in self.step.roles for x in axes if x.strides[self.at] == stride)

    def sums_over(self, stride: int) -> bool:
        return any(x.strides[self.at] == stride for x in self.step.roles[-1])


@dataclass
class Attention:
    """`extents` has the squares' axes by their strides: 1 for keys, `width` for queries."""

    members: list[Member]
    squares: Collection[Buffer]
    width: int
    extents: dict[int, int]

    @classmethod
    def of(cls, steps: Sequence[Step], squares: Collection[Buffer], width: int) -> Self | None:
        """None unless each step visits its squares whole, and needs a query's own row alone."""
        members = []
        for step in steps:
            places = [i for i, x in enumerate(step.operands) if x.buffer in squares]
            if not isinstance(step, Loop | MatMul) or not _is_in_step(step, places):
                return None
            members.append(Member(step, places[0]))
        strides = {x.strides[at] for step, at in members for axes in step.roles for x in axes}
        members = [
            Member(
                step.with_roles([split_at(x, at, strides) for x in step.roles], step.operands), at
            )
            for step, at in members
        ]
        first, *others = (
            sorted((x.strides[at], x.extent) for axes in step.roles for x in axes if x.strides[at])
            for step, at in members
        )
        found = cls(members, squares, width, dict(first))
        is_whole = all(x == first for x in others) and _is_dense(first, next(iter(squares)).size)
        fits = is_whole and found.extents[1] == width and width in found.extents
        return found if fits and found._goes_by_rows() else None

    def _goes_by_rows(self) -> bool:
        rows = [stride for stride in self.extents if stride > 1]
        loops = [x for x in self.members if isinstance(x.step, Loop)]
        if any(x.sums_over(stride) for x in loops for stride in rows):
            return False
        # What else they pass to each other must be one value for each row.
        written = {x for step, _ in self.members for x in step.written} - {*self.squares}
        ways: dict[Buffer, list[tuple[int, ...] | None]] = {}
        for member in self.members:
            for i, (buffer, offset) in enumerate(member.step.operands):
                if buffer and buffer in written:
                    is_per_row = member in loops and not member.axis(1).strides[i]
                    way = (offset, *(member.axis(stride).strides[i] for stride in rows))
                    ways.setdefault(buffer, []).append(way if is_per_row else None)
        return all(len(x) == 1 or (x[0] and len(set(x)) == 1) for x in ways.values())


def _is_in_step(step: Loop | MatMul, places: Sequence[int]) -> bool:
    if step.reads_what_it_writes or any(step.operands[i].offset for i in places):
        return False
    if isinstance(step, MatMul):
        return len(places) == 1
    gathered = {x.detail for x in step.body.values if x.kind == "gather"}
    strides = [{x.strides[i] for i in places} for axes in step.roles for x in axes]
    return gathered.isdisjoint(places) and all(len(x) == 1 and 0 not in x for x in strides)


def _is_dense(axes: Sequence[tuple[int, int]], size: int) -> bool:
    """For pairs of a stride and an extent, the fastest first."""
    return [*(stride for stride, _ in axes), size] == [1, *(s * extent for s, extent in axes)]


def keys_of(step: Step, external: Collection[Buffer]) -> int:
    """The length of a row, if the step could be the product that makes the scores, or else 0."""
    if not isinstance(step, MatMul) or len(step.n) != 1 or step.n[0].strides[2] != 1:
        return 0
    [scores], width, head = step.written, step.n[0].extent, volume(step.k)
    if scores in external or any(x and x.is_constant for x, _ in step.operands):
        return 0
    # With many heads, bands cost short rows nothing, and so one plan can serve every length.
    if step.m and volume(step.batch) >= MANY_HEADS and head <= LARGEST_HEAD:
        return width
    return width if computed(_is_large, scores.size, volume(step.m), width, head) else 0


def _is_large(size: int, queries: int, width: int, head: int) -> bool:
    is_large = size >= SMALLEST_SQUARE and queries >= FEWEST_QUERIES
    return is_large and head <= min(width // 2, LARGEST_HEAD)


def squares_with(
    scores: Buffer, steps: Sequence[Step], external: Collection[Buffer]
) -> set[Buffer]:
    """The scores, what loops make of them, and the products that those loops also read."""
    products = {x for step in steps if isinstance(step, MatMul) for x in step.written}
    squares = {scores}
    for step in steps:
        buffers = {x for x, _ in step.operands if x}
        if isinstance(step, Loop) and not squares.isdisjoint(buffers):
            candidates = {*step.written, *(products & buffers)}
            squares |= {x for x in candidates if x.size == scores.size and x not in external}
    return squares
