"""A record of what some Python code computed from a few sizes, to be replayed for other sizes.

The code runs once, on stand-ins for the sizes. Each decision that it takes on one becomes a guard.
For sizes that pass every guard it would take the same path, so its result can be rebuilt.
"""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

_PLAIN = {int, str, type(None)}


class Unrepeatable(Exception):
    """The record does not hold for these sizes, or cannot be made."""


class Recorded:
    """What a slot of a tape holds. It has `value` for the sizes of the recording."""

    __slots__ = ("slot", "tape", "value")

    def __init__(self, tape: "Tape", slot: int) -> None:
        self.tape, self.slot, self.value = tape, slot, tape.values[slot]


class Tape:
    """Numbered slots, of which the first hold the sizes. Equal computations share a slot."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.is_open = True
        self.values: list[Any] = list(sizes)
        self._size_count = len(sizes)
        # For each slot that depends on the sizes, its function and the slots of its arguments.
        self._recipes: dict[int, tuple[Any, ...]] = dict.fromkeys(range(len(sizes)), ())
        self._guards: set[int] = set()
        self._known: dict[Hashable, int] = {}
        # By id. Each entry keeps its object alive, so that the id stays its own.
        self._frozen: dict[int, tuple[int, object]] = {}
        # By id, what was computed from no size, and so hides none.
        self._results: dict[int, int] = {}
        # For the stand-ins: results that they need not work out twice.
        self.memo: dict[Hashable, Any] = {}
        self.at_end: list[Callable[[], None]] = []

    def varies(self, slot: int) -> bool:
        return slot in self._recipes

    def apply(self, function: Callable[..., Any], *slots: int) -> int:
        """The slot of a pure function of other slots."""
        recipe = function, *slots
        if recipe not in self._known:
            value = function(*map(self.values.__getitem__, slots))
            if not self.varies(slot := self._add(recipe, value, recipe)):
                self._results[id(value)] = slot
        return self._known[recipe]

    def pin(self, slot: int) -> Any:
        """The slot's value, which it must have in every replay."""
        if self.is_open and self.varies(slot):
            self._guards.add(self.apply(_expect, slot, self.slot_of(self.values[slot])))
        return self.values[slot]

    def slot_of(self, x: Any) -> int:
        """A slot for `x`: a stand-in, or tuples, lists, dicts and dataclasses that hold some."""
        kind: Any = type(x)
        if kind in _PLAIN or (kind is tuple and _PLAIN.issuperset(map(type, x))):
            return self._fixed((kind, x), x)
        if issubclass(kind, Recorded):
            return x.slot if x.tape is self else self.slot_of(x.tape.pin(x.slot))
        if id(x) in self._frozen:
            return self._frozen[id(x)][0]
        if isinstance(x, tuple | list | set | frozenset):
            return self._built(x, _collector(kind), x)
        if kind is dict:
            return self._built(x, _collector(dict), x.items())
        if kind is partial:
            return self._built(x, _partial, (x.func, x.args, x.keywords))
        if isinstance(x, float | int | str | np.generic):
            return self._fixed((kind, repr(x)), x)
        if callable(x) or isinstance(x, np.dtype):
            slot = self._fixed((kind, x), x)
        elif dataclasses.is_dataclass(x):
            names, is_frozen, has_identity = _described(kind)
            parts = [getattr(x, name) for name in names]
            slot = self._built(x, _constructor(kind), parts, id(x) if has_identity else None)
            if not is_frozen:
                return slot
        elif id(x) in self._results:
            return self._results[id(x)]
        else:
            raise Unrepeatable(f"a {kind.__name__} may hide a size")
        self._frozen[id(x)] = slot, x
        return slot

    def _fixed(self, key: Hashable, x: object) -> int:
        slot = self._known.get(key := ("fixed", key))
        return self._add(key, x, ()) if slot is None else slot

    def _built(
        self, x: object, build: Callable[..., Any], parts: Iterable[Any], identity: object = None
    ) -> int:
        slots = [*map(self.slot_of, parts)]
        key = identity, build, *slots
        if key not in self._known:
            self._add(key, build(*map(self.values.__getitem__, slots)), key[1:])
            self.memo["alive", id(x)] = x
        return self._known[key]

    def _add(self, key: Hashable, value: object, recipe: tuple[Any, ...]) -> int:
        slot = self._known[key] = len(self.values)
        self.values.append(value)
        if not self._recipes.keys().isdisjoint(recipe[1:]):
            self._recipes[slot] = recipe
        return slot

    def replayer(self, result: object) -> Callable[[Sequence[int]], Any]:
        """A function from sizes to `result`, which raises Unrepeatable if a guard fails.

        Its results share the parts that are equal, or that hold no size: none may be changed.
        """
        for action in self.at_end:
            action()
        last = self.slot_of(result)
        needed = {*range(self._size_count), last, *self._guards}
        for slot, recipe in reversed(self._recipes.items()):
            if slot in needed:
                needed.update(recipe[1:])
        places = {slot: i for i, slot in enumerate(sorted(needed))}
        start = [None if self.varies(slot) else self.values[slot] for slot in places]
        program = [
            (places[slot], recipe[0], _getter([places[x] for x in recipe[1:]]))
            for slot, recipe in self._recipes.items()
            if recipe and slot in needed
        ]
        return partial(_replay, start[self._size_count :], program, places[last])


def _replay(start: list[Any], program: list[Any], last: int, sizes: Sequence[int]) -> Any:
    values = [*sizes, *start]
    for place, function, arguments in program:
        values[place] = function(*arguments(values))
    return values[last]


def _expect(value: object, expected: object) -> None:
    if value != expected:
        raise Unrepeatable


def _getter(places: list[int]) -> Callable[[list[Any]], Sequence[Any]]:
    first = places[0]
    return operator.itemgetter(*places if places[1:] else [slice(first, first + 1)])


def _partial(function: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    return partial(function, *args, **keywords)


@cache
def _collector(kind: type) -> Callable[..., Any]:
    return kind if hasattr(kind, "_fields") else lambda *items: kind(items)


@cache
def _described(kind: Any) -> tuple[list[str], bool, bool]:
    """A dataclass's fields, whether it is frozen, and whether each one differs from all others."""
    names = [field.name for field in dataclasses.fields(kind)]
    return names, kind.__dataclass_params__.frozen, kind.__eq__ is object.__eq__


@cache
def _constructor(kind: Any) -> Callable[..., Any]:
    names = _described(kind)[0]
    if len(names) == len(kind.__match_args__):
        return kind  # type: ignore[no-any-return]
    return lambda *values: kind(**dict(zip(names, values)))


_current: ContextVar[Tape | None] = ContextVar("tape", default=None)
current_tape = _current.get


@contextmanager
def taping(sizes: Sequence[int]) -> Iterator[Tape]:
    """Afterwards, a stand-in that someone has kept is only its value."""
    tape = Tape(sizes)
    token = _current.set(tape)
    try:
        yield tape
    finally:
        _current.reset(token)
        tape.is_open = False
        tape.memo.clear()
        tape.at_end.clear()
