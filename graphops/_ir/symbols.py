"""The number that stands in for a size while a tape records, and helpers for code that meets one.

Code need not know of symbols to be right: whatever a symbol cannot follow pins its value, and the
record then serves that size alone. The helpers here are for code that should serve every size.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, wraps
from itertools import product
from numbers import Number
from types import NoneType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .tape import Recorded, Tape, current_tape

T = TypeVar("T")
# A sum of terms, each a sorted tuple of slots to multiply and a coefficient. With this form
# `n * 768 // 768` is `n` again, so a model's layers all have the same few expressions.
Polynomial: TypeAlias = frozenset[tuple[tuple[int, ...], int]]
_MOST_TERMS = 16
_DIVISIONS = (operator.floordiv, operator.mod, operator.truediv)


def _method(
    how: Callable[..., Any], function: Callable[..., Any], *, reflected: bool = False
) -> Any:
    def method(self: "Symbol", other: Any) -> Any:
        tape, kind = self.tape, type(other)
        if tape.is_open and (kind is int or (kind is Symbol and other.tape is tape)):
            key = method, self.slot, other if kind is int else (other.slot,)
            if key not in tape.memo:
                tape.memo[key] = how(tape, function, *(other, self) if reflected else (self, other))
            return tape.memo[key]
        if tape.is_open and kind in (float, bool):
            return how(tape, function, *(other, self) if reflected else (self, other))
        if not isinstance(other, Number | np.generic | np.ndarray):
            return NotImplemented
        return function(other, pinned(self)) if reflected else function(pinned(self), other)

    return method


def _arithmetic(tape: Tape, function: Callable[..., Any], a: Any, b: Any) -> Any:
    if function in _DIVISIONS and b == 0:
        raise ZeroDivisionError
    is_whole = isinstance(a, int) and isinstance(b, int)
    terms = _combined(function, _terms(a), _terms(b)) if is_whole else None
    if terms is None or len(terms) > _MOST_TERMS:
        return _applied(tape, function, a, b)
    if not any(factors for factors, _ in terms):
        return sum(coefficient for _, coefficient in terms)
    if terms not in tape.memo:
        tape.memo[terms] = Symbol(tape, tape.apply(function, *map(tape.slot_of, (a, b))), terms)
    return tape.memo[terms]


def _comparison(tape: Tape, function: Callable[..., bool], a: Any, b: Any) -> Any:
    return tape.pin(tape.apply(function, tape.slot_of(a), tape.slot_of(b)))


def _operators(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _method(_arithmetic, function), _method(_arithmetic, function, reflected=True)


class Symbol(Recorded):
    """An int or a float. Arithmetic gives another symbol, and a comparison a guarded bool.

    It is no subclass of int, whose value C code would read without a trace.
    """

    __slots__ = ("terms",)
    __array_ufunc__ = None

    def __init__(self, tape: Tape, slot: int, terms: Polynomial | None = None) -> None:
        super().__init__(tape, slot)
        self.terms = terms or frozenset([((slot,), 1)])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by."""
        return type(self.value)

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __eq__, __ne__ = _method(_comparison, operator.eq), _method(_comparison, operator.ne)
    __lt__, __le__ = _method(_comparison, operator.lt), _method(_comparison, operator.le)
    __gt__, __ge__ = _method(_comparison, operator.gt), _method(_comparison, operator.ge)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return computed(abs, self) if isinstance(self, float) else -self if self < 0 else self

    def __floor__(self) -> Any:
        return computed(math.floor, self)

    def __ceil__(self) -> Any:
        return computed(math.ceil, self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __int__(self) -> int:
        return int(pinned(self))

    def __float__(self) -> float:
        return float(pinned(self))

    def __hash__(self) -> int:
        return hash(pinned(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(pinned(self), dtype)

    def bit_length(self) -> Any:
        return computed(int.bit_length, self)

    # A text is not followed. It may go into a message, which is then made afresh when it is needed.
    def __format__(self, spec: str) -> str:
        return format(self.value, spec)

    def __repr__(self) -> str:
        return repr(self.value)


def symbol(tape: Tape, slot: int) -> Any:
    """The one stand-in for a slot, or its value if that cannot vary."""
    kind = type(tape.values[slot])
    if not tape.varies(slot) or kind in (bool, NoneType):
        return tape.pin(slot)
    if kind not in (int, float):
        return Recorded(tape, slot)
    made = Symbol(tape, slot)
    return tape.memo.setdefault(made.terms, made)


def is_symbol(x: object) -> bool:
    return type(x) is Symbol


def pinned(x: Any) -> Any:
    """The plain value, which then is the only one that the record serves."""
    return x.tape.pin(x.slot) if issubclass(type(x), Recorded) else x


def computed(function: Callable[..., T], *args: Any) -> T:
    """A pure function, called on plain values now and in each replay. Arguments may hold symbols.

    A result other than a number or None can only be passed on to this function, or be recorded.
    """
    tape = current_tape()
    return function(*args) if tape is None else _applied(tape, function, *args)


def _applied(tape: Tape, function: Callable[..., Any], *args: Any) -> Any:
    slot = tape.apply(function, *map(tape.slot_of, args))
    # A power, say, is an int for some sizes and a float for others.
    tape.pin(tape.apply(type, slot))
    return symbol(tape, slot)


def as_kind(kind: Callable[[Any], T], x: Any) -> T:
    """`int(x)`, `float(x)` or `operator.index(x)`, which Python would not let give a symbol."""
    if type(x) is not Symbol:
        return kind(x)
    is_same = type(x.value) is (int if kind is operator.index else kind)
    return x if is_same and x.tape.is_open else computed(kind, x)  # type: ignore[return-value]


def _terms(x: Any) -> Polynomial:
    return x.terms if type(x) is Symbol else frozenset([((), int(x))] if x else [])


def _combined(function: Callable[..., Any], a: Polynomial, b: Polynomial) -> Polynomial | None:
    """None if the result is no polynomial."""
    match function:
        case operator.add:
            return _collected([*a, *b])
        case operator.sub:
            return _collected([*a, *((factors, -n) for factors, n in b)])
        case operator.mul:
            return _collected((x + y, m * n) for (x, m), (y, n) in product(a, b))
        case operator.floordiv | operator.mod if (quotient := _quotient(a, b)) is not None:
            return quotient if function is operator.floordiv else frozenset()
    return None


def _collected(terms: Iterable[tuple[Iterable[int], int]]) -> Polynomial:
    totals: dict[tuple[int, ...], int] = {}
    for factors, coefficient in terms:
        key = tuple(sorted(factors))
        totals[key] = totals.get(key, 0) + coefficient
    return frozenset(term for term in totals.items() if term[1])


def _quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """Long division, where it leaves nothing over."""
    divisor, scale = max(b, key=_degree)
    found = []
    while a:
        factors, coefficient = max(a, key=_degree)
        if coefficient % scale or Counter(divisor) - Counter(factors):
            return None
        rest, times = (*(Counter(factors) - Counter(divisor)).elements(),), coefficient // scale
        found.append((rest, times))
        a = _collected([*a, *((rest + other, -times * n) for other, n in b)])
    return _collected(found)


def _degree(term: tuple[tuple[int, ...], int]) -> tuple[int, tuple[int, ...]]:
    return len(term[0]), term[0]


def cached_by_size(function: Callable[..., T]) -> Callable[..., T]:
    """`lru_cache`, for a function whose arguments may hold symbols. Hashing would pin them."""
    cached = lru_cache(1024)(function)

    @wraps(function)
    def call(*args: Any) -> T:
        return function(*args) if current_tape() else cached(*args)

    return call


def dict_by_size() -> Any:
    """A dict whose keys are tuples that may hold symbols, anywhere but in their first item."""
    tape = current_tape()
    return {} if tape is None else _DictBySize(tape)


class _DictBySize:
    """Guards that keys which met will meet again, and that those which did not will not."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        # By the first item of a key, and then by the plain value of the rest: its slot and entry.
        self._groups: dict[Hashable, dict[Hashable, tuple[int, Any]]] = {}
        tape.at_end.append(self._guard_misses)

    def get(self, key: tuple[Any, ...]) -> Any:
        tape, slot = self._tape, self._tape.slot_of(key[1:])
        other, entry = self._groups.get(key[0], {}).get(tape.values[slot], (slot, None))
        if other != slot:
            tape.pin(tape.apply(operator.eq, slot, other))
        return entry

    def __setitem__(self, key: tuple[Any, ...], entry: Any) -> None:
        slot = self._tape.slot_of(key[1:])
        self._groups.setdefault(key[0], {})[self._tape.values[slot]] = slot, entry

    def _guard_misses(self) -> None:
        for group in self._groups.values():
            if len(group) > 1:
                self._tape.pin(self._tape.apply(_count_distinct, *(x for x, _ in group.values())))


def _count_distinct(*keys: Hashable) -> int:
    return len(set(keys))
