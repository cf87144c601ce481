"""Checking the arguments of public calls, and naming the one at fault."""

import functools
import inspect
import math
import reprlib
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, MutableMapping
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from ._errors import BadType, BadValue, GraphOpsError

P = ParamSpec("P")
R = TypeVar("R")

_ABSTRACT: dict[Any, Any] = {bool: Integral | np.bool_, int: Integral, float: Real}
_LARGEST: Any = sys.float_info.max
_WORDS = {NoneType: "None", int: "an integer", float: "a number", str: "a string"}


def checked_number(name: str, value: object, below: float = math.inf, least: float = 0) -> float:
    if not isinstance(value, Real):
        raise BadType(f"{name} must be a number, got {type(value).__name__}")
    if not (-_LARGEST <= value <= _LARGEST and least <= float(value) < below):
        raise BadValue(f"{name} must be at least {least} and below {below}, got {value!s:.40}")
    return float(value)


def checked_count(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise BadType(f"{name} must be an integer, got {reprlib.repr(value)}")
    if not least <= int(value) < 2**63:
        raise BadValue(f"{name} must be from {least} to 2**63, got {value!s:.40}")
    return int(value)


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Arguments are held to their annotations only after a failure, so all that works is taken."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except GraphOpsError:
            raise
        except (TypeError, ValueError, AttributeError, LookupError, OverflowError) as error:
            if problem := _problem(function, args, kwargs, error):
                raise BadType(problem) from error
            raise

    return call


def alternatives(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _problem(function: Callable[..., Any], args: Any, kwargs: Any, error: Exception) -> str:
    try:
        given = inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return str(error)
    hints = get_type_hints(function)
    misfits = "; ".join(
        f"{name} must be {_describe(hint)}, got {reprlib.repr(value)}"
        for name, value in given.arguments.items()
        if not _fits(value, hint := hints.get(name, Any))
    )
    # A misfit may have been harmless, so name them all, and the failure itself.
    called = function.__qualname__.removesuffix(".__init__")
    return misfits and f"{called}: {misfits} ({type(error).__name__}: {error!s:.200})"


def _fits(value: object, hint: Any) -> bool:
    if len(options := alternatives(hint)) > 1:
        return any(_fits(value, option) for option in options)
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Any or not isinstance(kind, type):
        return True
    if not isinstance(value, list | tuple if kind is tuple else _ABSTRACT.get(kind, kind)):
        return False
    if not (parts and issubclass(kind, Iterable) and isinstance(value, Collection)):
        return True
    if isinstance(value, Mapping) and issubclass(kind, Mapping):
        return all(_fits(item, tuple[parts]) for item in value.items())  # type: ignore[valid-type]
    if kind is tuple and ... not in parts:
        return len(value) == len(parts) and all(map(_fits, value, parts))
    return not isinstance(value, str) and all(_fits(item, parts[0]) for item in value)


def _describe(hint: Any) -> str:
    if len(options := alternatives(hint)) > 1:
        return " or ".join(dict.fromkeys(map(_describe, options)))
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is tuple:
        return f"({', '.join(map(_describe, parts))})"
    if kind in (dict, Mapping, MutableMapping):
        return "a dict by name"
    if parts and issubclass(kind, Iterable):
        return "a list" + f" in which each is {_describe(parts[0])}" * (parts[0] is not Any)
    return _WORDS.get(kind, f"a {kind.__name__}")
