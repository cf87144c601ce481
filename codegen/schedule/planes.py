"""Maps that hand on a large temporary run together, a few planes at a time.

A padded image, a sum of taps or a half-resized image then never leaves the thread's cache.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from operator import mul

from .layout import Axis, Buffer, Numbered, Operand, Strides, contiguous, merged, volume
from .nesting import as_one_step, gathered, touches
from .plan import Plan
from .steps import Loop, Nest, Step

# In bytes. A temporary that is smaller stays in the cache anyway.
SMALLEST_TEMPORARY = 1 << 20
SMALLEST_BLOCK = 1 << 15
LARGEST_BLOCK = 1 << 18


def in_planes(plan: Plan) -> list[Step]:
    steps, external = plan.steps, plan.external
    for seed in _staged(steps, _among_loops(steps) - external):
        if seed.nbytes >= SMALLEST_TEMPORARY and seed in (among := _among_loops(steps) - external):
            chain = _chain(seed, steps, among)
            steps = _nested(steps, chain) or (len(chain) > 1 and _nested(steps, {seed})) or steps
    return steps


def _among_loops(steps: Sequence[Step]) -> set[Buffer]:
    """The buffers that are written, and that only maps and reductions touch."""
    others = {x for step in steps if not isinstance(step, Loop) for x, _ in step.operands}
    return {x for step in steps for x in step.written} - others


def _staged(steps: Sequence[Step], among: Collection[Buffer]) -> list[Buffer]:
    """Those that are written in pieces, or that a gather reads."""
    loops = [step for step in steps if isinstance(step, Loop)]
    writes = Counter(x for step in loops for x in step.written)
    sources = {
        step.operands[x.operand].buffer
        for step in loops
        for x in step.body.values
        if x.kind == "gather"
    }
    return [x for x, count in writes.items() if x in among and (count > 1 or x in sources)]


def _chain(seed: Buffer, steps: Sequence[Step], among: Collection[Buffer]) -> set[Buffer]:
    """With the other large temporaries of the steps that touch it, and so on."""
    chain, fresh = {seed}, {seed}
    while fresh:
        met = {x: None for step in steps if touches(step, fresh) for x, _ in step.operands}
        fresh = {x for x in met if x and x in among and x not in chain if 8 * x.size >= seed.size}
        chain |= fresh
    return chain


def _nested(steps: list[Step], private: set[Buffer]) -> list[Step] | None:
    before, members, after = gathered(steps, private)
    if any(touches(step, private) for step in after):
        return None
    nest = as_one_step(members, private, _in_blocks)
    return [*before, nest, *after] if nest else None


def _in_blocks(members: list[Loop], first_private: int) -> list[Step] | None:
    """The smallest blocks that every step can be cut into."""
    buffers = {x for step in members for x, _ in step.operands if isinstance(x, Numbered)}
    private: set[Buffer] = {x for x in buffers if x.number >= first_private}
    size, common = sum(x.nbytes for x in private), math.gcd(*(volume(x.kept) for x in members))
    for count in range(min(size // SMALLEST_BLOCK, common), max(size // LARGEST_BLOCK, 1), -1):
        if common % count == 0 and (nest := _cut(members, private, count)):
            return [nest]
    return None


def _cut(members: list[Loop], private: set[Buffer], count: int) -> Nest | None:
    ends = {n for x in members for n in accumulate((n for n, _ in x.kept), mul) if n < count}
    cuts = [*pairwise([1, *sorted(ends), count])]
    if any(later % earlier for earlier, later in cuts):
        return None
    factors = tuple(later // earlier for earlier, later in cuts)
    written = {x for step in members for x in step.written}
    blocks = {x: Buffer(x.size // count, x.dtype) for x in private}
    # By a buffer, and its strides from block to block.
    stand_ins: dict[tuple[Buffer, Strides], Buffer] = {}
    steps: list[Step] = []
    for step in members:
        outer, inner = _peeled(step.kept, factors)
        if len(outer) < len(factors):
            return None
        operands = []
        for (buffer, offset), strides in zip(step.operands, zip(*outer)):
            if buffer in written:
                # It stays within its buffer in the first and last block, and so within each block.
                block, rest = divmod(buffer.size, count)
                if rest or strides != tuple(block * x for x in contiguous(factors)):
                    return None
            if buffer:
                stand_in = Buffer(buffer.size, buffer.dtype)
                buffer = blocks.get(buffer) or stand_ins.setdefault((buffer, strides), stand_in)
            elif any(strides):
                return None
            operands.append(Operand(buffer, offset))
        steps.append(step.with_roles([inner, step.reduced], operands))
    axes = (Axis(n, tuple(strides[i] for _, strides in stand_ins)) for i, n in enumerate(factors))
    return Nest([Operand(x, 0) for x, _ in stand_ins], merged(axes), [steps], [*stand_ins.values()])


def _peeled(axes: Sequence[Axis], factors: Sequence[int]) -> tuple[list[Strides], list[Axis]]:
    """The strides of leading axes with these extents, as far as they fit, and the other axes."""
    outer, inner = [], list(axes)
    for factor in factors:
        if not inner or inner[0].extent % factor:
            break
        rest, strides = inner[0].extent // factor, inner[0].strides
        outer.append(tuple(stride * rest for stride in strides))
        inner[:1] = [Axis(rest, strides)] * (rest > 1)
    return outer, inner
