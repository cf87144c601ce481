"""Attention runs a head and a band of queries at a time, so its scores are never stored whole.

A band stops at the last key that a causal mask lets it see. The gradient computes the scores
again, unless they are small.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from graphops.backend import scalars

from .epilogues import as_fused, fused
from .layout import Axis, Buffer, Numbered, Operand, by_stride, ceil_div, merged, volume
from .masking import is_masked
from .nesting import as_one_step, gathered, touches
from .plan import Plan
from .squares import Attention, Member, keys_of, squares_with
from .steps import Body, Loop, MatMul, Nest, Step, Value


class Banding(NamedTuple):
    """A target's most queries in a band, with and without a causal mask, and its least keys.

    Shorter rows are not worth computing again. With `nests`, one thread does a head's steps.
    """

    queries: int
    masked_queries: int
    recomputed_keys: int
    nests: bool


# With fewer heads and bands than this, the threads share each step instead.
FEWEST_TASKS = 4
# A band is a whole number of a product's tiles.
HEIGHT_UNIT = 6


def attention_in_bands(banding: Banding, plan: Plan) -> list[Step]:
    steps, external, index = plan.steps, plan.external, 0
    while index < len(steps):
        if width := keys_of(steps[index], external):
            rest = steps[index:]
            steps = steps[:index] + (_banded(rest, width, external, banding) or rest)
        index += 1
    return steps


def _banded(
    steps: list[Step], width: int, external: Collection[Buffer], banding: Banding
) -> list[Step] | None:
    """For steps of which the first makes the scores."""
    squares = squares_with(steps[0].written[0], steps, external)
    before, members, after = gathered(steps, squares)
    needed = {x for step in after for x, _ in step.operands if x and x in squares}
    again: list[Step] = []
    for step in reversed(members):
        if not needed.isdisjoint(step.written):
            again.insert(0, step)
            needed |= {x for x, _ in step.operands if x and x in squares}
    is_softmax = any(isinstance(x, Loop) and x.reduces for x in members)
    is_used_up = any(isinstance(x, MatMul) and squares.isdisjoint(x.written) for x in members)
    if not (is_softmax and is_used_up) or (again and width < banding.recomputed_keys):
        return None
    if (banded := as_one_step(members, squares, _in_bands, width, banding)) is None:
        return None
    at = next((i for i, step in enumerate(after) if touches(step, squares)), 0)
    return [*before, banded, *after[:at], *again, *after[at:]]


def _in_bands(
    members: list[Step], first_square: int, width: int, banding: Banding
) -> list[Step] | None:
    buffers = {x for step in members for x, _ in step.operands if isinstance(x, Numbered)}
    attention = Attention.of(members, {x for x in buffers if x.number >= first_square}, width)
    return _Bands(attention, banding).steps() if attention else None


class _Bands:
    def __init__(self, attention: Attention, banding: Banding) -> None:
        self.banding = banding
        self.attention, self.members, self.width = attention, attention.members, attention.width
        self.queries = attention.extents[self.width]
        self.accumulates = any(x.sums_over(self.width) for x in self.members)
        self.bands = self._bands()
        groups = 1 if self.accumulates else len(self.bands)
        heads = [x for x in attention.extents if x > self.width and self._is_independent(x)]
        tasks = groups * volume(self.members[0].axis(x) for x in heads)
        self.heads = sorted(heads, reverse=True) if banding.nests and tasks >= FEWEST_TASKS else []
        # By a buffer, and its strides along the heads.
        self.stand_ins: dict[tuple[Buffer, tuple[int, ...]], Buffer] = {}

    def _is_independent(self, stride: int) -> bool:
        """Whether no sum runs along the axis, and no value depends on the position on it."""
        return not any(
            member.sums_over(stride)
            or any(
                s and not x for (x, _), s in zip(member.step.operands, member.axis(stride).strides)
            )
            for member in self.members
        )

    def _bands(self) -> list[tuple[range, int]]:
        """Each band's queries and its number of keys, the last band first."""
        is_causal = self._keys_seen(range(1)) < self.width
        most = self.banding.masked_queries if is_causal else self.banding.queries
        count = ceil_div(self.queries, most)
        height = ceil_div(self.queries, count * HEIGHT_UNIT) * HEIGHT_UNIT
        rows = [range(self.queries)[at : at + height] for at in range(0, self.queries, height)]
        bands = [(x, self._keys_seen(x) if is_causal else self.width) for x in reversed(rows)]
        # The first to run writes the gradient of every key, and the others add to it.
        return [(rows[-1], self.width), *bands[1:]] if self.accumulates else bands

    def _keys_seen(self, queries: range) -> int:
        """A causal mask starts from the first key, or ends at the last."""
        for end in (queries.stop, queries.stop + max(self.width - self.queries, 0)):
            keys = range(ceil_div(end, 16) * 16, self.width)
            if keys and is_masked(self.attention, queries, keys):
                return keys.start
        return self.width

    def steps(self) -> list[Step]:
        groups = [self._band(*band, is_first=i == 0) for i, band in enumerate(self.bands)]
        in_turn = [step for group in groups for step in group]
        if not self.heads:
            return in_turn
        outer = [
            Axis(self.attention.extents[head], tuple(strides[i] for _, strides in self.stand_ins))
            for i, head in enumerate(self.heads)
        ]
        nest = Nest(
            [Operand(buffer, 0) for buffer, _ in self.stand_ins],
            merged(outer),
            [in_turn] if self.accumulates else groups,
            list(self.stand_ins.values()),
        )
        return [nest]

    def _band(self, queries: range, keys: int, *, is_first: bool) -> list[Step]:
        whole = sorted(self.attention.extents.items())
        extents = {x: n for x, n in whole if x not in self.heads}
        extents |= {1: keys, self.width: len(queries)}
        *strides, size = accumulate(extents.values(), mul, initial=1)
        parts = {x: Buffer(size, x.dtype) for x in self.attention.squares}
        steps: list[Step] = []
        for member in self.members:
            step = self._part(member, queries.start, extents, dict(zip(extents, strides)), parts)
            if isinstance(step, MatMul) and member.sums_over(self.width) and not is_first:
                term, add = _adding(step)
                both = self.banding.nests and fused(as_fused(term), add, Counter())
                steps += [both] if both else [term, add]
            else:
                steps.append(step)
        return steps

    def _part(
        self,
        member: Member,
        first_query: int,
        extents: dict[int, int],
        strides: dict[int, int],
        parts: dict[Buffer, Buffer],
    ) -> Loop | MatMul:
        """The step for one band. `extents` and `strides` are keyed by the squares' old strides."""
        step, at = member
        operands = []
        for i, (buffer, offset) in enumerate(step.operands):
            if buffer and buffer in parts:
                operands.append(Operand(parts[buffer], 0))
                continue
            if buffer and self.heads:
                key = buffer, tuple(member.axis(head).strides[i] for head in self.heads)
                buffer = self.stand_ins.setdefault(key, Buffer(buffer.size, buffer.dtype))
            operands.append(
                Operand(buffer, offset + first_query * member.axis(self.width).strides[i])
            )

        def cut(axis: Axis) -> Axis:
            old = axis.strides[at]
            pairs = zip(step.operands, axis.strides)
            own = tuple(strides.get(old, 0) if x in parts else stride for (x, _), stride in pairs)
            return Axis(extents.get(old, 1) if old else axis.extent, own)

        return step.with_roles([merged(map(cut, axes)) for axes in step.roles], operands)


def _adding(product: MatMul) -> tuple[MatMul, Loop]:
    """Steps that add the product to its result."""
    a, b, total = product.operands
    assert total.buffer
    dtype = total.buffer.dtype
    term = Operand(Buffer(total.buffer.size, dtype), total.offset)
    axes = by_stride([*product.batch, *product.m, *product.n], 2)
    loads = (Value("load", dtype, (), i) for i in (0, 1))
    body = Body((*loads, Value("map", dtype, (0, 1), scalars.add)), ((2, 2),))
    kept = merged(Axis(extent, (strides[2],) * 3) for extent, strides in axes)
    add = Loop([term, total, total], kept, [], (False,) * 3, [], body)
    return replace(product, operands=[a, b, term]), add
