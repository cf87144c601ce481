"""The named sizes of a sample: those it declares, or those found by asking the op what is tied."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, islice
from typing import Any

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample, Size, draw, named_in, named_size, value_at
from ..._dtypes import INTEGERS
from .outline import outline

AXIS = re.compile(r"(^|_)(axis|axes|dims?)\d?$", re.IGNORECASE)
# The subsets that are tried for one number, in the search for those that it is tied to.
MAX_GUESSES = 150

Sizes = dict[str, int]


def is_index(spec: Draw) -> bool:
    return isinstance(spec.high, int) and (spec.dtype is None or spec.dtype in INTEGERS)


def with_numbers(op: OpDef, sample: Sample, change: Callable[[str, int], int]) -> Sample:
    """Change each whole number, given its label: `X[-1]`, `Index.high`, `k` or `strides[0]`."""

    def tensor(label: str, spec: Any) -> Any:
        if isinstance(spec, list):
            return [tensor(f"{label}.{i}", each) for i, each in enumerate(spec)]
        if not isinstance(spec, Draw):
            return spec
        axes = enumerate(spec.shape, -len(spec.shape))
        shape = tuple([change(f"{label}[{axis}]", size) for axis, size in axes])
        low, high = spec.low, spec.high
        if is_index(spec) and isinstance(high, int):
            is_whole = low in (0, -high)
            high = change(f"{label}.high", high) if is_whole or isinstance(high, Size) else high
            if is_whole:
                low = -high if low else 0
            elif isinstance(low, Size):
                low = change(f"{label}.low", low)
        return replace(spec, shape=shape, low=low, high=high)

    def attribute(label: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(attribute(f"{label}[{i}]", each) for i, each in enumerate(value))
        return change(label, value) if type(value) in (int, Size) else value

    inputs = tuple(tensor(slot.name, spec) for slot, spec in zip(op.inputs, sample.inputs))
    return replace(
        sample, inputs=inputs, attrs={k: attribute(k, x) for k, x in sample.attrs.items()}
    )


def numbers_of(op: OpDef, sample: Sample) -> dict[str, int]:
    found: dict[str, int] = {}
    with_numbers(op, sample, found.setdefault)
    return found


def at_sizes(op: OpDef, sample: Sample, sizes: Mapping[str, int]) -> Sample:
    """In plain numbers. The sizes that are not given keep their declared values."""
    return with_numbers(op, sample, lambda _, number: value_at(number, sizes))


def declared_sizes(op: OpDef, sample: Sample) -> Sizes:
    return {k: x for number in numbers_of(op, sample).values() for k, x in named_in(number).items()}


def owner(label: str) -> str:
    """The slot or the attribute that a label is in."""
    return re.split(r"[.\[]", label)[0]


def samples_of(op: OpDef) -> list[Sample]:
    matrix = draw((3, 7))
    inputs = [None if s.is_optional else [matrix] * 2 if s.is_list else matrix for s in op.inputs]
    samples = op.samples or (Sample(tuple(inputs), {}),)
    return [replace(sample, origin=i) for i, sample in enumerate(samples)]


@lru_cache(2048)
def template(op: OpDef, origin: int) -> Sample:
    """One of the op's samples, with named sizes. Those that it finds are named by their labels."""
    sample = samples_of(op)[origin]
    return sample if declared_sizes(op, sample) else _Ties(op, sample).named()


def sizes_in(op: OpDef, sample: Sample) -> Sizes:
    """The values of the named sizes in a derived sample."""
    numbers = numbers_of(op, sample)
    sizes: Sizes = {}
    for label, name in _names(op, sample.origin).items():
        if label in numbers:
            sizes[name] = max(numbers[label], sizes.get(name, 0))
    return sizes


@lru_cache(2048)
def _names(op: OpDef, origin: int) -> dict[str, str]:
    numbers = numbers_of(op, template(op, origin))
    return {label: x.name for label, x in numbers.items() if isinstance(x, Size) and x.name}


class _Ties:
    """Numbers are tied if the op takes a change to all of them, and to no part of them."""

    def __init__(self, op: OpDef, sample: Sample) -> None:
        self.op, self.given = op, sample
        defaults = {x.name: x.default for x in op.attributes if isinstance(x.default, int | tuple)}
        self.sample = replace(sample, attrs=defaults | sample.attrs)
        self.base = outline(op, self.sample)
        self.numbers = {
            label: number
            for label, number in numbers_of(op, self.sample).items()
            if not self._is_attribute(label) or not AXIS.search(owner(label))
            if number > (-1 if self._is_attribute(label) else 0)
        }
        # The sizes that each number is a multiple of, and what is left of it without them.
        self.factors: dict[str, list[Size]] = {label: [] for label in self.numbers}
        self.rest = dict(self.numbers)

    def named(self) -> Sample:
        for value in dict.fromkeys(self.numbers.values()) if self.base else ():
            self._tie_equals([label for label, x in self.numbers.items() if x == value])
        for label in sorted(self.numbers, key=self.numbers.__getitem__) if self.base else ():
            if not self.factors[label] or self.rest[label] > 1:
                self._tie_multiples(label)
        sample = with_numbers(self.op, self.sample, self._expression)
        varied = {owner(label) for label, factors in self.factors.items() if factors}
        attrs = {k: x for k, x in sample.attrs.items() if k in varied or k in self.given.attrs}
        return replace(sample, attrs=attrs)

    def _expression(self, label: str, number: int) -> int:
        if not self.factors.get(label):
            return number
        result: int
        result, *others = self.factors[label]
        for factor in (*others, *[self.rest[label]] * (self.rest[label] != 1)):
            result = result * factor
        return result

    def _tie_equals(self, labels: list[str]) -> None:
        """Those that can be one more and one less, together."""
        value = self.numbers[labels[0]]
        # A size of one may be broadcast to a size of two, and then not to three.
        moves = (value + 1, value - 1 if value > 1 else value + 2)
        for count in (1, 2, 3, len(labels)):
            free = [label for label in labels if not self.factors[label]]
            for group in islice(combinations(free, min(count, len(free))), MAX_GUESSES):
                is_free = group and not any(self.factors[label] for label in group)
                if is_free and all(self._is_size(dict.fromkeys(group, x)) for x in moves):
                    self._name(group, value)

    def _tie_multiples(self, label: str) -> None:
        """Those that can be multiplied together, as `groups` and the channels can."""
        value = self.rest[label]
        is_broadcast = self.numbers[label] == 1 and not self._is_attribute(label)
        if value < 1 or is_broadcast or self._outline({label: self.numbers[label] + 1}):
            return
        # An attribute of 1 may divide what is already a size.
        pool = [x for x, n in self.rest.items() if n % value == 0 and self.numbers[x] > 1]
        pool = [x for x in pool if x != label and not self._is_attribute(x)]
        for others in islice(_subsets(pool), MAX_GUESSES):
            if self._is_size({x: 11 * self.numbers[x] for x in (label, *others)}):
                self._name((label, *others), value)
                return

    def _name(self, labels: Sequence[str], value: int) -> None:
        # An index's range is no name for the axis that it indexes.
        name = min(labels, key=lambda label: label.endswith(".high"))
        for label in labels:
            self.factors[label].append(named_size(name, value))
            self.rest[label] = self.rest[label] // value if value else 1

    def _is_size(self, changes: Mapping[str, int]) -> bool:
        """A seed is taken too, but changes no shape."""
        changed = self._outline(changes)
        return bool(changed and self.base and changed.shapes != self.base.shapes)

    def _outline(self, changes: Mapping[str, int]) -> Any:
        return outline(self.op, with_numbers(self.op, self.sample, changes.get))

    def _is_attribute(self, label: str) -> bool:
        return owner(label) in self.sample.attrs


def _subsets(labels: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return (subset for count in range(4) for subset in combinations(labels, count))
