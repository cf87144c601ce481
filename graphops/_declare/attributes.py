"""Typed attributes: each is a keyword-only parameter of the op's body."""

import inspect
import numbers
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import numpy as np

from .._arguments import alternatives
from .._dtypes import as_dtype
from .._errors import BadDType, BadType, BadValue
from .dynamic import require_known

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Attribute:
    parameter: str
    annotation: Any
    default: Any = REQUIRED

    @property
    def name(self) -> str:
        """A trailing underscore lets a body take an attribute such as `lambda`."""
        return self.parameter.removesuffix("_")

    @property
    def is_dtype(self) -> bool:
        return any(_is_dtype(option) for option in alternatives(self.annotation))

    @property
    def is_mode(self) -> bool:
        """Whether it is a flag, or one of a few choices."""
        return self.annotation is bool or get_origin(self.annotation) is Literal

    def parse(self, value: object) -> Any:
        """The value as the body gets it: plain Python, a tuple for a sequence, or a dtype."""
        require_known(value, in_shape="shape" in self.name or self.name == "sections")
        with suppress(_Mismatch):
            return _parse_any(self.annotation, value)
        error = BadValue if get_origin(self.annotation) is Literal else BadType
        if self.is_dtype:
            error = BadDType
        raise error(f"attribute {self.name} must be {describe(self.annotation)}, got {value!r}")

    def __str__(self) -> str:
        default = "" if self.default is REQUIRED else f" = {show_value(self.default)}"
        return f"{self.name}: {describe(self.annotation)}{default}"


class _Mismatch(Exception):
    pass


def is_sequence(annotation: Any) -> bool:
    return get_origin(annotation) in (Sequence, list, tuple)


def _is_dtype(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) is np.dtype


def _parse_any(annotation: Any, value: Any) -> Any:
    plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    for option in sorted(alternatives(annotation), key=lambda option: option is not type(plain)):
        try:
            return _parse(option, plain)
        except _Mismatch:
            continue
    raise _Mismatch


def _parse(annotation: Any, value: Any) -> Any:
    if is_sequence(annotation):
        items = value if isinstance(value, list | tuple | range) else [value]
        return tuple(_parse_any(get_args(annotation)[0], item) for item in items)
    if _is_dtype(annotation):
        try:
            return as_dtype(value)
        except BadDType:
            raise _Mismatch from None
    if get_origin(annotation) is Literal and isinstance(value, str | int):
        if value in get_args(annotation):
            return value
    elif annotation is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    elif annotation in (int, float) and not isinstance(value, bool):
        if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**64:
            # An integer that no float holds stays as it is, for the sake of int64 tensors.
            return annotation(value) if annotation(value) == value else int(value)
        if annotation is float and isinstance(value, float):
            return float(value)
    elif annotation in (str, NoneType) and isinstance(value, annotation):
        return value
    raise _Mismatch


def describe(annotation: Any) -> str:
    """The type in a user's words. Raises for a type that an attribute cannot have."""
    if len(options := alternatives(annotation)) > 1:
        return " or ".join(map(describe, options))
    if is_sequence(annotation):
        return f"list of {describe(get_args(annotation)[0])}"
    if get_origin(annotation) is Literal:
        return " or ".join(map(repr, get_args(annotation)))
    if _is_dtype(annotation):
        return "dtype"
    if annotation in (bool, int, float, str, NoneType):
        return "None" if annotation is NoneType else str(annotation.__name__)
    raise BadType(
        f"an attribute cannot have the type {annotation!r}; use bool, int, float, str, "
        "Literal, DType, or a Sequence or union of these"
    )


def show_value(value: object) -> str:
    if isinstance(value, np.dtype):
        return value.name
    return repr(list(value) if isinstance(value, tuple) else value)
