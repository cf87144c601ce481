"""A case, and the ids that say in full what their case is."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample, named_in, value_at
from ..._errors import BadValue, unknown_name
from .sizes import at_sizes, declared_sizes, samples_of
from .values import EVERY_FLOAT8, FORWARD_ONLY, PATTERNS
from .variants import MIXED, variants_of

PREFIX = "from"
_ID = re.compile(rf"{PREFIX}(\d+):(.*)")
_SHAPE = re.compile(r"(.+)=(\d+(?:x\d+)*x?|scalar)")


@dataclass(frozen=True)
class Case:
    """`candidates` are ways to spell the case. The first one that the op accepts is used."""

    id: str
    candidates: tuple[Sample, ...]
    pattern: str | None = None
    is_declared: bool = False
    # Whether its id gives its sizes, so that it is run however large they are.
    is_sized: bool = False
    is_long: bool = False

    @property
    def suits_gradients(self) -> bool:
        return (self.pattern or "").rpartition(":")[2] not in (*FORWARD_ONLY, EVERY_FLOAT8)

    @property
    def suits_differences(self) -> bool:
        """A derivative does not depend on the sizes, and differences need finite values."""
        is_plain = not (self.is_sized or self.is_long or "masked" in (self.pattern or ""))
        return self.suits_gradients and is_plain

    @property
    def needs_half(self) -> bool:
        return MIXED in self.id


def case_id(origin: int, words: Iterable[str], sizes: Mapping[str, int], pattern: str = "") -> str:
    """Such as `from1:M=64,K=129,trans_y=True,ties`: how the case differs from a sample."""
    parts = [*(f"{name}={value}" for name, value in sizes.items()), *words, pattern]
    return f"{PREFIX}{origin}:{','.join(filter(None, parts))}"


def is_case_id(text: str) -> bool:
    return bool(_ID.fullmatch(text)) and not any(wildcard in text for wildcard in "*?")


@lru_cache(4096)
def parse_case(op: OpDef, text: str) -> Case:
    match = _ID.fullmatch(text)
    if not match or int(match[1]) >= len(samples_of(op)):
        raise BadValue(f"op {op.type} has {len(samples_of(op))} samples, and no case {text!r}")
    variants, words = variants_of(op, int(match[1])), [*filter(None, match[2].split(","))]
    sample = variants.applied(words)
    names, slots = declared_sizes(op, sample), [slot.name for slot in op.inputs]
    sizes, shapes, pattern = {}, {}, None
    for word in (word for word in words if word not in variants.edits):
        target, _, name = word.rpartition(":")
        key, _, value = word.rpartition("=")
        if name in PATTERNS and target in ("", *slots):
            pattern = word
        elif key in names and value.isdecimal():
            sizes[key] = int(value)
        elif key in slots and _SHAPE.fullmatch(word):
            shapes[key] = tuple(map(int, re.findall(r"\d+", value)))
        else:
            known = [*variants.edits, *PATTERNS, *(f"{x}={value}" for x in (*names, *slots))]
            raise unknown_name(f"part of a case of {op.type}", word, known)
    sample = _with_shapes(op, sample, shapes, sizes)
    return Case(text, (sample,), pattern, is_sized=bool(sizes or shapes))


def _solved(size: int, value: int) -> Mapping[str, int]:
    """The one named size that gives `size` this value, if `size` is a multiple of it."""
    for name, declared in named_in(size).items() if size and len(named_in(size)) == 1 else ():
        if value_at(size, solution := {name: value * declared // int(size)}) == value:
            return solution
    return {}


def _with_shapes(
    op: OpDef, sample: Sample, shapes: Mapping[str, tuple[int, ...]], sizes: Mapping[str, int]
) -> Sample:
    """What is tied to a given shape follows it: single sizes, and inputs of the same shape."""
    sizes, given, alike = dict(sizes), {}, {}
    for position, (slot, spec) in enumerate(
        zip(op.inputs, (*sample.inputs, *[None] * len(op.inputs)))
    ):
        if slot.name in shapes:
            first = spec[0] if isinstance(spec, list) else spec
            if not isinstance(first, Draw):
                raise BadValue(f"sample {sample.origin} of {op.type} draws no {slot.name}")
            given[position] = alike[first.shape] = shapes[slot.name]
            pairs = zip(first.shape[::-1], shapes[slot.name][::-1])
            sizes = {k: x for pair in pairs for k, x in _solved(*pair).items()} | sizes

    def shaped(position: int, before: object, after: object) -> object:
        if isinstance(before, list) and isinstance(after, list):
            return [
                shaped(-1 if i else position, *pair) for i, pair in enumerate(zip(before, after))
            ]
        if isinstance(before, Draw) and isinstance(after, Draw):
            return replace(after, shape=given.get(position, alike.get(before.shape, after.shape)))
        return after

    sized = at_sizes(op, sample, sizes)
    inputs = tuple(shaped(i, *pair) for i, pair in enumerate(zip(sample.inputs, sized.inputs)))
    return replace(sized, inputs=inputs)
