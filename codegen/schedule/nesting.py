"""Bringing together the steps that share some temporaries, to run them a part at a time."""

from collections.abc import Callable, Collection, Sequence

from graphops.backend import computed

from .layout import Buffer, Operand
from .steps import Banded, Step, numbered


def touches(step: Step, buffers: Collection[Buffer | None]) -> bool:
    return any(x and x in buffers for x, _ in step.operands)


def gathered(
    steps: Sequence[Step], private: Collection[Buffer]
) -> tuple[list[Step], list[Step], list[Step]]:
    """The steps that touch `private` and can run together, and those before and after them."""
    before, members, after = list[Step](), list[Step](), list[Step]()
    # What the members and the steps after them write, and what those touch at all.
    own, late, touched = set[Buffer](), set[Buffer](), set[Buffer | None]()
    last = max(i for i, step in enumerate(steps) if touches(step, private))
    for index, step in enumerate(steps[: last + 1]):
        if touches(step, private):
            if touches(step, late):
                return before, members, [*after, *steps[index:]]
            members.append(step)
            own.update(step.written)
        elif touches(step, own) or touches(step, late) or not touched.isdisjoint(step.written):
            after.append(step)
            late.update(step.written)
        else:
            before.append(step)
            continue
        touched.update(x for x, _ in step.operands)
    return before, members, [*after, *steps[last + 1 :]]


def as_one_step(
    members: list[Step],
    private: Collection[Buffer],
    cut: Callable[..., list[Step] | None],
    *options: object,
) -> Banded | None:
    """`cut` takes the members on Numbered buffers, the first private number, and the options."""
    bare, buffers = numbered(members, last=private)
    kept = [x for x in buffers if x not in private]
    if (steps := computed(cut, bare, len(kept), *options)) is None:
        return None
    written = {x for step in members for x in step.written}
    return Banded(
        [Operand(x, 0) for x in kept],
        steps,
        [i for i, x in enumerate(kept) if x in written],
        sum(step.volume for step in members),
        ops=[*dict.fromkeys(op for step in members for op in step.ops)],
        reason=members[0].reason,
    )
