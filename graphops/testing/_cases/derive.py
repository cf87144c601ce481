"""The basic cases of an op: its samples, and one change at a time to the first of them."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, islice
from typing import Any

from ..._declare.attributes import show_value
from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample
from ..._dtypes import FLOAT8, FLOATS, is_narrow
from .case import Case
from .sizes import AXIS, at_sizes, declared_sizes, is_index, samples_of, template
from .support import Support
from .values import DUPLICATES, EVERY_FLOAT8, FLOAT8_ROW, FORWARD_ONLY, ORDINARY
from .variants import draws, other_values, takes, with_draws

# Beside and at the widths of vector registers and of unrolled loops, and a prime past them.
ROW_LENGTHS = (7, 16, 17, 31, 67)
RAGGED = 37
LONG = 4099
LARGE = 66_000
MAX_PAIRS = 8


def cases_of(op: OpDef, support: Support = Support()) -> list[Case]:  # noqa: B008
    """Every case worth trying. Those that the op or its reference refuses are dropped later."""
    samples = tuple(_supported(op, sample, support) for sample in samples_of(op))
    cases = [Case(f"sample{i}", (s,), is_declared=True) for i, s in enumerate(samples)]
    first = samples[0]
    rows = (*resized(first, dict.fromkeys(_last_size(first), RAGGED)), first)
    cases += _size_cases(first)
    cases += _shape_cases(op, first)
    cases += _attribute_cases(op, samples, rows)
    if any(spec.low is None and spec.high is None for spec in draws(first)):
        cases += [Case(name, rows, name) for name in (*ORDINARY, *FORWARD_ONLY, "limits")]
        cases += _float8_cases(op, first)
    if any(is_index(spec) for spec in draws(first)):
        cases.append(Case(DUPLICATES, rows, DUPLICATES))
    unique: dict[str, Case] = {}
    for case in cases:
        unique.setdefault(case.id, case)
    return list(unique.values())


def _supported(op: OpDef, sample: Sample, support: Support) -> Sample:
    """In plain numbers, at the nearest sizes that the kernel supports."""
    sample = template(op, sample.origin) if support.limits else sample
    return at_sizes(op, sample, support.nearest(op, sample, declared_sizes(op, sample)))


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
        old = int(spec.high or 0) if is_index(spec) else 0
        if old in new and spec.low in (0, -old):
            return replace(spec, low=-new[old] if spec.low else 0, high=new[old])
        return spec

    def attribute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(attribute, value))
        return new.get(value, value) if type(value) is int else value

    shaped = with_draws(sample, change)
    attrs = {n: v if AXIS.search(n) else attribute(v) for n, v in sample.attrs.items()}
    both = replace(shaped, attrs=attrs)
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
        yield Case(f"{old}to{LONG}", tuple(spellings), "positive", is_long=True)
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
    """Ranks zero and six, each operand broadcast in turn, and empty members of lists."""

    def with_input(position: int, spec: Any) -> tuple[Sample]:
        inputs = (*sample.inputs[:position], spec, *sample.inputs[position + 1 :])
        return (replace(sample, inputs=inputs),)

    if draws(sample):
        scalars = with_draws(sample, lambda spec: replace(spec, shape=()))
        no_axes = {name: value for name, value in sample.attrs.items() if not AXIS.search(name)}
        yield Case("0-d", (scalars, replace(scalars, attrs=no_axes)))
        rank = max(len(spec.shape) for spec in draws(sample))
        leading = (2, 1, 3, 2, 2, 3)[rank:]

        def deepened(spec: Draw) -> Draw:
            return replace(spec, shape=(*leading, *spec.shape)) if len(spec.shape) == rank else spec

        if leading:
            yield Case("6-d", (with_draws(sample, deepened),))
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


def _float8_cases(op: OpDef, sample: Sample) -> Iterator[Case]:
    """So small a format is tried whole: as the input, and as each dtype that an attribute names."""
    rows = resized(sample, dict.fromkeys(_last_size(sample), FLOAT8_ROW))
    for dtype in (x for x in op.dtypes if x in FLOAT8):
        yield Case(EVERY_FLOAT8, rows, EVERY_FLOAT8)
        for name in (attribute.name for attribute in op.attributes if attribute.is_dtype):
            typed = tuple(replace(row, attrs={**row.attrs, name: dtype}) for row in rows)
            yield Case(f"{name}={dtype},{EVERY_FLOAT8}", typed, EVERY_FLOAT8)


def _attribute_cases(
    op: OpDef, samples: tuple[Sample, ...], rows: tuple[Sample, ...]
) -> Iterator[Case]:
    def case(bases: tuple[Sample, ...], changes: dict[str, Any], pattern: str = "") -> Case:
        words = [f"{name}={show_value(value)}" for name, value in changes.items()]
        name = re.sub(r"[ '()\[\]]", "", ",".join(filter(None, [*words, pattern])))
        spellings = (replace(base, attrs={**base.attrs, **changes}) for base in bases)
        return Case(name, tuple(spellings), pattern or None)

    def rank(sample: Sample) -> int:
        return max(map(len, _shapes(sample)))

    deepest = max(samples, key=rank)
    options: list[dict[str, Any]] = []
    for attribute in op.attributes:
        name = attribute.name
        if AXIS.search(name) and takes(attribute, int):
            for axis in range(-rank(deepest), rank(deepest)):
                yield case((deepest,), {name: axis})
            options.append({name: -rank(deepest)})
        elif attribute.is_dtype and any(slot.dtypes is None for slot in op.inputs):
            yield from (case(rows, {name: x}, "halfway") for x in FLOATS if is_narrow(x))
        for value in other_values(attribute, [*samples]):
            yield case(samples, {name: value})
            options.append({name: value})
        for value in op.special.get(name, ()):
            yield case(samples, {name: value})
            options.insert(0, {name: value})
            if draws(samples[0]):
                yield from (case(rows, {name: value}, each) for each in ("ties", "nan-start"))
    pairs = ({**a, **b} for a, b in combinations(options, 2) if a.keys() != b.keys())
    yield from (case((deepest, *samples), pair) for pair in islice(pairs, MAX_PAIRS))
