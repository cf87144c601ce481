"""Where persistable variables keep their values between runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import repeat
from operator import is_
from typing import Any

import numpy as np

from .._arguments import entry_point
from .._dtypes import Array
from .._errors import BadKey, BadType
from .feeds import as_array
from .growing import Grown
from .place import Place


def new_version(value: Any) -> Any:
    """Another object for the same memory: places tell by identity that a weight has changed."""
    return value.view() if type(value) is np.ndarray else value


def _on_host(place: Place | None, value: Any) -> Any:
    if place is None:
        return value.dense() if type(value) is Grown else value
    return place.download(value)


class Scope(MutableMapping[str, Array]):
    """Arrays by variable name. Reading and writing both copy."""

    def __init__(self) -> None:
        # Each value stays on the place that last used it; None is the host, and may be Grown.
        self._values: dict[str, tuple[Place | None, Any]] = {}

    @entry_point
    def __getitem__(self, name: str) -> Array:
        place, value = self._entry(name)
        return value.dense() if type(value) is Grown else np.array(_on_host(place, value))

    @entry_point
    def __setitem__(self, name: str, value: object) -> None:
        self._values[name] = None, as_array(value).copy()

    def __delitem__(self, name: str) -> None:
        self._entry(name)
        del self._values[name]

    def _entry(self, name: str) -> tuple[Place | None, Any]:
        if name not in self._values:
            raise BadKey(f"variable {name!r} has no value in this scope")
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def var(self, name: str) -> ScopeTensor:
        """Paddle's handle on a value, which need not be set yet."""
        return ScopeTensor(self, name)

    @entry_point
    def find_var(self, name: str) -> ScopeTensor | None:
        return self.var(name) if name in self else None

    def _adopt(self, arrays: Mapping[str, Array]) -> None:
        """Store arrays that nothing else refers to, without copying them."""
        self._values.update({name: (None, array) for name, array in arrays.items()})

    def _already_on(self, place: Place, names: Sequence[str]) -> Sequence[Any] | None:
        """The values, unless one is missing or elsewhere. It runs no Python code for each."""
        owners, values = zip(*map(self._values.get, names, repeat((None, None))))
        return values if all(map(is_, owners, repeat(place))) else None

    def _with_room(self, place: Place, name: str) -> Any:
        """As `_on`, but a value that has spare room keeps it."""
        value = self._values[name][1]
        return value if type(value) is Grown else self._on(place, name)

    def _on(self, place: Place, name: str) -> Any:
        owner, value = self._values[name]
        if owner is not place:
            on_host = _on_host(owner, value)
            value = place.upload(new_version(on_host) if owner is None else on_host)
            self._values[name] = place, value
        return value


class ScopeTensor:
    """Supports Paddle's `get_tensor().set(array, place)` and `np.array(get_tensor())`."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope = scope
        self._name = name

    def get_tensor(self) -> ScopeTensor:
        return self

    def set(self, array: object, place: Place | None = None) -> None:
        self._scope[self._name] = array

    def shape(self) -> list[int]:
        return list(np.shape(self.__array__()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._scope[self._name], dtype)


_current = ContextVar("scope", default=Scope())  # noqa: B039


def global_scope() -> Scope:
    """The scope of a run that names none."""
    return _current.get()


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` the global scope of this thread."""
    if not isinstance(scope, Scope):
        raise BadType(f"scope_guard needs a Scope, got {type(scope).__name__}")
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
