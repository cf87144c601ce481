"""Maps that read a matrix product join it, and get each tile while that is in cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from .layout import Axis, Buffer, Operand, split_at
from .plan import Plan
from .steps import READS, Body, FusedMatMul, Loop, MatMul, Step, Value

# A product that waits for its map keeps its own inputs alive.
MOST_STEPS_WAITED = 16
MOST_VALUES = 96


def fuse_epilogues(plan: Plan) -> list[Step]:
    uses = Counter(x.buffer for step in plan.steps for x in step.operands)
    uses.update(plan.results)
    # An update of parameters must stay among the last few steps, which nothing interrupts.
    updates = {plan.results[i] for i in plan.reusable}
    steps = dict(enumerate(plan.steps))
    # The products that may still run later, by the buffers that they touch.
    waiting: dict[Buffer | None, int] = {}
    for index, step in enumerate(plan.steps):
        awaited = {waiting[x] for x, _ in step.operands if x in waiting}
        latest = max(awaited, default=-1)
        is_map = isinstance(step, Loop) and not step.reduces and updates.isdisjoint(step.written)
        if is_map and awaited and index - latest <= MOST_STEPS_WAITED:
            product = steps[latest]
            assert isinstance(product, MatMul) and isinstance(step, Loop)
            if both := fused(as_fused(product), step, uses):
                steps[index] = both
                del steps[latest]
        if awaited:
            waiting = {x: at for x, at in waiting.items() if at not in awaited}
        # One that adds to a buffer must keep its place among the others that do.
        if isinstance(own := steps[index], MatMul) and not own.reads_what_it_writes:
            waiting |= dict.fromkeys(own.written, index)
    return list(steps.values())


def as_fused(product: MatMul) -> FusedMatMul:
    """A plain product's map only stores it."""
    if isinstance(product, FusedMatMul):
        return product
    result = product.operands[2]
    assert result.buffer
    operands = [*product.operands[:2], Operand(Buffer(0, result.buffer.dtype), 0), result]
    batch, m, n, k = ([Axis(n, (a, b, c, c)) for n, (a, b, c) in axes] for axes in product.roles)
    body = Body((Value("load", result.buffer.dtype, (), 0),), ((1, 0),))
    return FusedMatMul(operands, batch, m, n, k, body, [], ops=product.ops, reason=product.reason)


def fused(product: FusedMatMul, loop: Loop, uses: Counter[Buffer | None]) -> FusedMatMul | None:
    """None unless the map reads each element of one of the product's results, once."""
    stores = {product.operands[2 + i].buffer: (2 + i, value) for i, value in product.body.stores}
    [read, *others] = (i for i, x in enumerate(loop.operands) if x.buffer in stores)
    written, value = stores[loop.operands[read].buffer]
    kinds = {x.kind for x in loop.body.values if x.kind in READS and x.operand == read}
    if others or kinds != {"load"} or loop.operands[read] != product.operands[written]:
        return None
    roles = _joined(product.roles[:3], written, loop.kept, read)
    if roles is None or len(product.body.values) + len(loop.body.values) > MOST_VALUES:
        return None

    operands = [*product.operands, *loop.operands]
    roles.append([Axis(n, (*own, *[0] * len(loop.operands))) for n, own in product.k])
    is_needed = uses[operands[written].buffer] > 2
    dropped = {len(product.operands) + read, *([] if is_needed else [written])}
    kept = [i for i in range(len(operands)) if i not in dropped]
    own, added = (
        {i - start: kept.index(i) - 2 for i in kept} for start in (2, len(product.operands))
    )
    body = _renumbered(Body((), ()), product.body, own, 0, value)
    body = _renumbered(body, loop.body, added, len(product.scalars), value)
    roles = [[Axis(n, tuple(strides[i] for i in kept)) for n, strides in axes] for axes in roles]
    return replace(
        product.with_roles(roles, [operands[i] for i in kept]),
        body=body,
        scalars=[*product.scalars, *loop.scalars],
        ops=[*dict.fromkeys(product.ops + loop.ops)],
    )


def _joined(
    roles: Sequence[list[Axis]], written: int, axes: list[Axis], read: int
) -> list[list[Axis]] | None:
    """The roles, with the strides of the map's `axes` that reach the same elements added."""
    # These may be symbols, which a set would pin.
    strides = [x.strides[read] for x in axes] + [x.strides[written] for xs in roles for x in xs]
    axes, roles = split_at(axes, read, strides), [split_at(xs, written, strides) for xs in roles]
    unmatched = list(axes)

    def joined(axis: Axis) -> Axis:
        ways = [(x.strides[read], x.extent) for x in unmatched]
        other = unmatched.pop(ways.index((axis.strides[written], axis.extent)))
        return Axis(axis.extent, (*axis.strides, *other.strides))

    try:
        roles = [[*map(joined, xs)] for xs in roles]
    except ValueError:
        return None
    return None if unmatched else roles


def _renumbered(
    before: Body, body: Body, operands: dict[int, int], first_scalar: int, passed: int
) -> Body:
    """`body` after `before`. An operand with no new number reads `passed`, and is not stored."""
    values, numbers = list(before.values), list[int]()
    for value in body.values:
        if value.kind in READS and value.operand not in operands:
            numbers.append(passed)
            continue
        if value.kind in READS:
            value = value._replace(detail=operands[value.operand])
        elif value.kind == "scalar":
            value = value._replace(detail=value.operand + first_scalar)
        numbers.append(len(values))
        values.append(value._replace(args=tuple(numbers[x] for x in value.args)))
    stores = ((operands[i], numbers[value]) for i, value in body.stores if i in operands)
    return Body(tuple(values), (*before.stores, *stores))
