"""Which axes of the examples can change, and which must change together."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, TypeAlias

from ..._errors import BadValue, unknown_name
from ..._ir.dims import Shape
from ...testing._cases.support import allowed_values, nearest
from .wide import WideReference

# An input's name, and an axis of it.
Axis: TypeAlias = tuple[str, int]
Values: TypeAlias = dict[str, int]
# The groups of axes that are tried for one size and step.
MAX_GUESSES = 80
# A size that cannot move by one may move by a whole head, pair or block.
STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Size:
    """Axes that keep their proportions. Its value is the first one's, a multiple of `step`."""

    axes: tuple[Axis, ...]
    step: int

    @property
    def name(self) -> str:
        return label(self.axes[0])


def label(axis: Axis) -> str:
    return f"{axis[0]}[{axis[1]}]"


class Sizes:
    """The sizes that the reference lets vary, innermost first.

    `given` is the user's: for an axis, the values that the kernel supports, or another axis that
    must equal it. The `square` inputs keep their last two axes equal, and `pinned` axes stay.
    """

    def __init__(
        self,
        reference: WideReference,
        given: Mapping[str, Any],
        square: Iterable[str] = (),
        pinned: Iterable[Axis] = (),
    ) -> None:
        self.reference, self._example = reference, reference.signature.shapes
        own = [x.name for x in reference.signature.inputs if not x.is_state]
        self._axes = {
            label((name, spelling)): (name, axis)
            for name in own
            for axis in range(len(self._example[name]))
            for spelling in (axis, axis - len(self._example[name]))
        }
        pairs = [(self.axis(f"{x}[-2]"), self.axis(f"{x}[-1]")) for x in square]
        self.limits: dict[str, Any] = {}
        for key, values in given.items():
            if isinstance(values, str) and values.endswith("]"):
                pairs.append((self.axis(key), self.axis(values)))
            else:
                self.limits[label(self.axis(key))] = allowed_values(key, values)
        found = self._found(self._joined(pairs, {*pinned}))
        # In the first input that has it: a batch is not innermost for being the labels' only axis.
        depth = {x: len(self._example[x.axes[0][0]]) - x.axes[0][1] for x in found}
        self.all = {x.name: x for x in sorted(found, key=depth.__getitem__)}
        self.example = {name: self._length(x.axes[0]) for name, x in self.all.items()}

    def drop(self, name: str) -> None:
        del self.all[name], self.example[name]

    def axis(self, name: str) -> Axis:
        if name not in self._axes:
            raise unknown_name("size", name, self._axes)
        return self._axes[name]

    def shapes(self, values: Mapping[str, int]) -> dict[str, Shape]:
        return self._changed(
            {
                axis: self._length(axis) * value // self.example[name]
                for name, value in values.items()
                for axis in self.all[name].axes
            }
        )

    def values(self, lengths: Mapping[Axis, int]) -> Values:
        """The sizes at which some axes have these lengths, and the rest the examples'."""
        values = dict(self.example)
        for name, size in self.all.items():
            for axis in lengths.keys() & size.axes:
                values[name] = lengths[axis] * self.example[name] // self._length(axis)
        shapes = self.shapes(values)
        for axis, length in lengths.items():
            if shapes[axis[0]][axis[1]] != length:
                raise BadValue(f"the reference does not let {label(axis)} be {length} here")
        return values

    def allowed(self, name: str, value: int) -> int:
        """The next value up that the reference and the kernel take."""
        size = self.all[name]
        value = math.ceil(value / size.step) * size.step
        for axis in (x for x in size.axes if label(x) in self.limits):
            share = self._length(axis) / self.example[name]
            value = round(nearest(self.limits[label(axis)], round(value * share)) / share)
        return value

    def _length(self, axis: Axis) -> int:
        return self._example[axis[0]][axis[1]]

    def _changed(self, lengths: Mapping[Axis, int]) -> dict[str, Shape]:
        return {
            name: tuple(lengths.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in self._example.items()
        }

    def _joined(self, pairs: list[tuple[Axis, Axis]], pinned: set[Axis]) -> list[tuple[Axis, ...]]:
        """The groups of axes that are known to move as one."""
        order = [*dict.fromkeys(self._axes.values())]
        groups = {axis: {axis} for axis in order}
        for a, b in pairs:
            if self._length(a) != self._length(b):
                raise BadValue(f"{label(a)} and {label(b)} differ in the examples")
            groups |= dict.fromkeys(both := groups[a] | groups[b], both)
        free = (x for x in groups.values() if x.isdisjoint(pinned))
        return [*dict.fromkeys(tuple(sorted(x, key=order.index)) for x in free)]

    def _found(self, groups: list[tuple[Axis, ...]]) -> list[Size]:
        """Axes are tied if the reference takes a change to all of them, and to no part of them."""
        found: list[Size] = []

        def search(pool: Iterable[tuple[Axis, ...]], step: int | None) -> None:
            for axes in _unions([x for x in pool if x in groups]):
                is_free = {*axes} <= {*chain(*groups)}
                if is_free and (size := self._size(axes, step)):
                    found.append(size)
                    groups[:] = [x for x in groups if x[0] not in axes]

        # An axis of one may be broadcast, which a kernel need not support at any other length.
        ones = [x for x in groups if self._length(x[0]) == 1 and x[0][1] == 0]
        if ones and ones[0] is groups[0] and (size := self._size((*chain(*ones),), 1)):
            found.append(size)
        groups = [x for x in groups if self._length(x[0]) > 1]
        for length in dict.fromkeys(self._length(x[0]) for x in groups):
            for step in (x for x in STEPS if length % x == 0):
                search((x for x in groups if self._length(x[0]) == length), step)
        search(groups, None)
        return found

    def _size(self, axes: tuple[Axis, ...], step: int | None) -> Size | None:
        """Without a `step`, the axes are multiples of one size, or move by their whole lengths."""
        lengths = [*map(self._length, axes)]
        common = math.gcd(*lengths)
        for unit in [step] if step else dict.fromkeys([1, common]):
            moves = ({x: n + k * unit * n // common for x, n in zip(axes, lengths)} for k in (1, 2))
            if all(self.reference.sketch(self._changed(move)) for move in moves):
                return Size(axes, unit * lengths[0] // common)
        return None


def _unions(groups: Sequence[tuple[Axis, ...]]) -> Iterator[tuple[Axis, ...]]:
    """The smallest first, and the whole last."""
    parts = chain(*(combinations(groups, count) for count in range(1, len(groups))))
    return ((*chain(*x),) for x in (*islice(parts, MAX_GUESSES), groups) if x)
