"""The cases of an op, derived from its samples. Their ids do not depend on dtype or seed."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, Literal, get_args, get_origin

from ..._declare.attributes import REQUIRED, Attribute, alternatives, is_sequence, show_value
from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample, draw
from ..._dtypes import FLOATS, is_integer, is_narrow
from .values import DUPLICATES, EXTREME, ORDINARY

# Beside and at the widths of vector registers and of unrolled loops, and a prime past them.
ROW_LENGTHS = (7, 16, 17, 31, 67)
RAGGED = 37
LONG = 4099
LARGE = 66_000
MAX_PAIRS = 8

_AXIS = re.compile(r"(^|_)(axis|axes|dims?)\d?$", re.IGNORECASE)


@dataclass(frozen=True)
class Case:
    """`candidates` are ways to spell the case. The first one that the op accepts is used."""

    id: str
    candidates: tuple[Sample, ...]
    pattern: str | None = None
    is_declared: bool = False

    @property
    def suits_gradients(self) -> bool:
        return self.pattern not in EXTREME


def cases_of(op: OpDef) -> list[Case]:
    """Every case worth trying. Those that the op or its reference refuses are dropped later."""
    samples = op.samples or (_default_sample(op),)
    cases = [Case(f"sample{i}", (s,), is_declared=True) for i, s in enumerate(samples)]
    first = samples[0]
    rows = (*resized(first, dict.fromkeys(_last_size(first), RAGGED)), first)
    cases += _size_cases(first)
    cases += _shape_cases(op, first)
    cases += _attribute_cases(op, samples, rows)
    if any(spec.low is None and spec.high is None for spec in draws(first)):
        cases += [Case(name, rows, name) for name in (*ORDINARY, *EXTREME)]
    if any(_is_index(spec) for spec in draws(first)):
        cases.append(Case(DUPLICATES, rows, DUPLICATES))
    unique: dict[str, Case] = {}
    for case in cases:
        unique.setdefault(case.id, case)
    return list(unique.values())


def _default_sample(op: OpDef) -> Sample:
    matrix = draw((3, 7))
    inputs = [None if s.is_optional else [matrix] * 2 if s.is_list else matrix for s in op.inputs]
    return Sample(tuple(inputs), {})


def draws(sample: Sample) -> list[Draw]:
    groups = (spec if isinstance(spec, list) else [spec] for spec in sample.inputs)
    return [spec for group in groups for spec in group if isinstance(spec, Draw)]


def _with_draws(sample: Sample, change: Callable[[Draw], Draw]) -> Sample:
    def changed(spec: Any) -> Any:
        if isinstance(spec, list):
            return [*map(changed, spec)]
        return change(spec) if isinstance(spec, Draw) else spec

    return Sample(tuple(map(changed, sample.inputs)), sample.attrs)


def _is_index(spec: Draw) -> bool:
    return isinstance(spec.high, int) and (spec.dtype is None or is_integer(spec.dtype))


def _shapes(sample: Sample) -> list[tuple[int, ...]]:
    """The shapes of the inputs, or for an op that has none, the shape that it is asked for."""
    return [spec.shape for spec in draws(sample)] or [tuple(sample.attrs.get("shape", ()))]


def sizes(sample: Sample) -> list[int]:
    return list(dict.fromkeys(size for shape in _shapes(sample) for size in shape if size > 1))


def _last_size(sample: Sample) -> list[int]:
    return [size for size in _shapes(sample)[0] if size > 1][-1:]


def resized(sample: Sample, new: Mapping[int, int]) -> tuple[Sample, ...]:
    """The sample with other sizes: in its shapes and index ranges, then in its attributes too."""

    def change(spec: Draw) -> Draw:
        spec = replace(spec, shape=tuple(new.get(size, size) for size in spec.shape))
        old = int(spec.high or 0) if _is_index(spec) else 0
        if old in new and spec.low in (0, -old):
            return replace(spec, low=-new[old] if spec.low else 0, high=new[old])
        return spec

    def attribute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(attribute, value))
        return new.get(value, value) if type(value) is int else value

    shaped = _with_draws(sample, change)
    attrs = {n: v if _AXIS.search(n) else attribute(v) for n, v in sample.attrs.items()}
    both = Sample(shaped.inputs, attrs)
    return (both,) if not draws(sample) else (shaped, both) if attrs != sample.attrs else (shaped,)


def _size_cases(sample: Sample) -> Iterator[Case]:
    """Ids name the sample's size and its replacement, as in `7to0`."""
    own = sizes(sample)
    for old in own:
        is_last = old in _last_size(sample)
        for new in (0, 1, *(ROW_LENGTHS if is_last else [RAGGED])):
            if new != old:
                yield Case(f"{old}to{new}", resized(sample, {old: new}))
    for old in own:
        # Two long rows show as much as many, so the other sizes shrink as far as the op allows.
        others = [size for size in own if size != old]
        ways: tuple[dict[int, int], ...] = (
            {**dict.fromkeys(others, 1), **dict.fromkeys(others[-1:], 2)},
            dict.fromkeys(others, 2),
            {},
        )
        spellings = (each for way in ways for each in resized(sample, {**way, old: LONG}))
        yield Case(f"{old}to{LONG}", tuple(spellings), "positive")
    if len(own) > 1:
        yield Case("cube", resized(sample, dict.fromkeys(own, 4)))
    if own:
        yield Case("large", tuple(each for old in own for each in _enlarged(sample, old)))


def _enlarged(sample: Sample, old: int) -> tuple[Sample, ...]:
    """Past 65,536 elements, with rows of an ordinary length so that no sum is very long."""
    shape = max((s for s in _shapes(sample) if old in s), key=math.prod)

    def grown(others: dict[int, int]) -> tuple[Sample, ...]:
        rest = math.prod(others.get(size, size) for size in shape if size != old)
        new = math.ceil((LARGE / max(rest, 1)) ** (1 / shape.count(old))) | 1
        return resized(sample, {**others, old: new})

    return (*grown(dict.fromkeys(_last_size(sample), RAGGED)), *grown({}))


def _shape_cases(op: OpDef, sample: Sample) -> Iterator[Case]:
    """Rank zero, each operand broadcast in turn, and empty members of lists."""

    def with_input(position: int, spec: Any) -> tuple[Sample]:
        inputs = (*sample.inputs[:position], spec, *sample.inputs[position + 1 :])
        return (Sample(inputs, sample.attrs),)

    if draws(sample):
        scalars = _with_draws(sample, lambda spec: replace(spec, shape=()))
        no_axes = {name: value for name, value in sample.attrs.items() if not _AXIS.search(name)}
        yield Case("0-d", (scalars, Sample(scalars.inputs, no_axes)))
    for position, (slot, spec) in enumerate(zip(op.inputs, sample.inputs)):
        if isinstance(spec, Draw) and len(draws(sample)) > 1 and math.prod(spec.shape) > 1:
            shapes = {"scalar": (), "row": spec.shape[1:], "column": (*spec.shape[:-1], 1)}
            for name, shape in islice(shapes.items(), 3 if len(spec.shape) > 1 else 1):
                yield Case(f"{slot.name}-{name}", with_input(position, replace(spec, shape=shape)))
        elif isinstance(spec, list) and spec and isinstance(spec[0], Draw):
            shape = spec[0].shape
            empties = [(*shape[:axis], 0, *shape[axis + 1 :]) for axis in range(len(shape))]
            spellings = (
                with_input(position, [empty, spec[0], empty, *spec[1:], empty])[0]
                for empty in (replace(spec[0], shape=each) for each in empties)
            )
            yield Case(f"{slot.name}-empty-members", tuple(spellings))


def _attribute_cases(
    op: OpDef, samples: tuple[Sample, ...], rows: tuple[Sample, ...]
) -> Iterator[Case]:
    def case(bases: tuple[Sample, ...], changes: dict[str, Any], pattern: str = "") -> Case:
        words = [f"{name}={show_value(value)}" for name, value in changes.items()]
        name = re.sub(r"[ '()\[\]]", "", ",".join(filter(None, [*words, pattern])))
        spellings = (Sample(base.inputs, {**base.attrs, **changes}) for base in bases)
        return Case(name, tuple(spellings), pattern or None)

    def rank(sample: Sample) -> int:
        return max(map(len, _shapes(sample)))

    deepest = max(samples, key=rank)
    options: list[dict[str, Any]] = []
    for attribute in op.attributes:
        name = attribute.name
        if _AXIS.search(name) and _takes(attribute, int):
            for axis in range(-rank(deepest), rank(deepest)):
                yield case((deepest,), {name: axis})
            options.append({name: -rank(deepest)})
        elif attribute.is_dtype and any(slot.dtypes is None for slot in op.inputs):
            yield from (case(rows, {name: x}, "halfway") for x in FLOATS if is_narrow(x))
        for value in _other_values(attribute, samples):
            yield case(samples, {name: value})
            options.append({name: value})
        for value in op.special.get(name, ()):
            yield case(samples, {name: value})
            options.insert(0, {name: value})
            if draws(samples[0]):
                yield from (case(rows, {name: value}, each) for each in ("ties", "nan-start"))
    pairs = ({**a, **b} for a, b in combinations(options, 2) if a.keys() != b.keys())
    yield from (case((deepest, *samples), pair) for pair in islice(pairs, MAX_PAIRS))


def _takes(attribute: Attribute, kind: type) -> bool:
    options = alternatives(attribute.annotation)
    return any(o is kind or (is_sequence(o) and get_args(o)[0] is kind) for o in options)


def _other_values(attribute: Attribute, samples: tuple[Sample, ...]) -> list[Any]:
    """The other side of a flag, the other choices of a Literal, and a scalar off its default."""
    used = samples[0].attrs.get(attribute.name, attribute.default)
    options = alternatives(attribute.annotation)
    if float in options:
        is_varied = any(attribute.name in sample.attrs for sample in samples)
        if is_varied or used is REQUIRED or used is None or not 1e-3 < abs(used or 1) < 1e3:
            return []
        return [used * 0.75 or 0.25]
    if bool in options:
        return [not used]
    literals = (option for option in options if get_origin(option) is Literal)
    return [value for literal in literals for value in get_args(literal) if value != used]
