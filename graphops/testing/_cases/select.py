"""The cases of one run: the op's own, those of the user's shapes, and the choice among them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, zip_longest
from numbers import Integral
from typing import Any

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw
from ..._errors import BadValue, GraphOpsError
from .case import PREFIX, Case, case_id, is_case_id, parse_case
from .derive import cases_of
from .design import around, design
from .outline import refusal
from .sizes import samples_of
from .support import Support


def select_cases(
    op: OpDef,
    patterns: Sequence[str],
    shapes: Sequence[Any] = (),
    support: Support = Support(),  # noqa: B008 - it is frozen
    *,
    telling_first: bool = False,
) -> list[Case]:
    """The user's shapes, then the small cases. `telling_first` takes from each family in turn."""
    wildcards = [pattern for pattern in patterns if not is_case_id(pattern)]

    def is_chosen(id: str) -> bool:
        return any(id == pattern or fnmatchcase(id, pattern) for pattern in wildcards)

    basic = {case.id: case for case in cases_of(op, support) if is_chosen(case.id)}
    first = [id for shape in shapes for id in ids_for(op, shape) if is_chosen(id)]
    first += [id for id, case in basic.items() if case.is_declared]
    # Working out the design takes a while, and most patterns cannot match any of it.
    starts = (re.split(r"[*?\[]", pattern)[0] for pattern in wildcards)
    is_designed = any(PREFIX.startswith(start[: len(PREFIX)]) for start in starts)
    families = [[*filter(is_chosen, ids)] for ids in (design(op, support) if is_designed else ())]
    rest = chain(*zip_longest(basic, *families)) if telling_first else chain(basic, *families)
    ids = dict.fromkeys(filter(None, [*first, *rest, *filter(is_case_id, patterns)]))
    return [basic.get(id) or parse_case(op, id) for id in ids if not id.endswith(":")]


def ids_for(op: OpDef, shape: Any) -> Iterator[str]:
    """On the first sample that takes it, with those of its rank first."""
    given, problems = as_mapping(op, shape), []
    words = [f"{key}={_spelt(value)}" for key, value in given.items()]
    slots = [slot.name for slot in op.inputs]

    def other_ranks(origin: int) -> int:
        specs = zip(slots, samples_of(op)[origin].inputs)
        own = {name: len(spec.shape) for name, spec in specs if isinstance(spec, Draw)}
        return sum(own.get(k) != len(x) for k, x in given.items() if isinstance(x, tuple))

    for origin in sorted(range(len(samples_of(op))), key=other_ranks):
        try:
            problem = refusal(op, parse_case(op, case_id(origin, words, {})).candidates[0])
        except GraphOpsError as error:
            problem = str(error)
        if not problem:
            ids = (case_id(origin, own, {}, pattern) for own, pattern in around(op, origin, words))
            return (x for x in ids if not refusal(op, parse_case(op, x).candidates[0]))
        problems.append(problem)
    raise BadValue(f"op {op.type} does not take the shape {','.join(words)}: {problems[0]}")


def as_mapping(op: OpDef, shape: Any) -> dict[str, int | tuple[int, ...]]:
    """From `(4, 4096)`, a list of such, `{"X": (4, 4096), "K": 64}`, or the same as text."""
    slots, given = [slot.name for slot in op.inputs], shape
    if isinstance(shape, str):
        given = {}
        for position, part in enumerate(re.split(r"[,;]", shape.replace(" ", ""))):
            key, _, text = part.rpartition("=")
            key = key or (
                slots[position]
                if position < len(slots) and ("x" in text.lower() or "," not in shape)
                else ""
            )
            sizes = [
                int(x) if x.isdecimal() else x
                for x in re.split("[xX\N{MULTIPLICATION SIGN}]", text)
            ]
            given[key] = tuple(sizes) if key in slots or len(sizes) > 1 else sizes[0]
    elif isinstance(shape, list | tuple) and slots:
        is_one = not any(isinstance(x, list | tuple) for x in shape)
        given = (
            dict(zip(slots, [shape] if is_one else shape))
            if is_one or len(shape) <= len(slots)
            else None
        )
    if isinstance(given, Mapping) and given and all(given):
        found = {k: tuple(x) if isinstance(x, list | tuple) else x for k, x in given.items()}
        sizes = [n for x in found.values() for n in (x if isinstance(x, tuple) else [x])]
        if all(isinstance(n, Integral) and int(n) >= 0 for n in sizes):
            return found
    raise BadValue(
        "a shape is written as 4x4096, X=4x4096,Y=4096x64 or M=4,K=4096, or in Python as a tuple "
        f"or a dict; got {shape!r:.80}"
    )


def _spelt(value: int | tuple[int, ...]) -> str:
    return "x".join(map(str, value)) or "scalar" if isinstance(value, tuple) else str(value)
