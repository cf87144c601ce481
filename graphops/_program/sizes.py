"""Attributes whose integers are the values of variables, as in `reshape(x, shape=[n, 4])`.

The variables are the op's inputs in the slot SIZES. They are read when the op is traced, so a
body, and a place with a kernel for each op, only ever see plain attributes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._declare.opdef import OpDef
from .._dtypes import is_integer
from .._errors import BadDType, BadValue
from .variable import Variable

SIZES = "@Sizes"
SIZED_ATTRIBUTES = (
    *("shape", "starts", "ends", "repeat_times", "k", "sections", "paddings", "shifts"),
    *("diagonal", "depth", "num_rows", "num_columns", "out_d", "out_h", "out_w"),
)


@dataclass(frozen=True)
class SizeInput:
    """Stands in an attribute for a member of the slot SIZES."""

    position: int

    def __repr__(self) -> str:
        return f"{SIZES}[{self.position}]"


def resolved(attrs: Mapping[str, Any], sizes: Sequence[int]) -> dict[str, Any]:
    def resolve(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(resolve, value))
        is_size = isinstance(value, SizeInput) and 0 <= value.position < len(sizes)
        return sizes[value.position] if is_size else value

    return {name: resolve(x) if name in SIZED_ATTRIBUTES else x for name, x in attrs.items()}


def parse_attrs(
    definition: OpDef, attrs: Mapping[str, Any] | None, sizes: Sequence[Variable]
) -> dict[str, Any]:
    """As the definition does, but each SizeInput is kept."""
    if not (sizes and attrs):
        return definition.parse_attrs(attrs)
    for x in sizes:
        if not is_integer(x.dtype):
            raise BadDType(f"a size must be an integer, got {x!r}")
        if any(size != 1 for size in x.shape):
            raise BadValue(f"a size must be one number, got {x!r}")

    def restored(given: Any, value: Any) -> Any:
        if isinstance(value, tuple) and isinstance(given, list | tuple | SizeInput):
            return tuple(map(restored, [given] if isinstance(given, SizeInput) else given, value))
        return given if isinstance(given, SizeInput) else value

    parsed = definition.parse_attrs(resolved(attrs, [1] * len(sizes)))
    return {name: restored(attrs.get(name), value) for name, value in parsed.items()}


def has_variables(attrs: object) -> bool:
    values = [attrs.get(name) for name in SIZED_ATTRIBUTES] if isinstance(attrs, Mapping) else []
    groups = (x if isinstance(x, list | tuple) else [x] for x in values)
    return any(isinstance(x, Variable) for group in groups for x in group)


def without_variables(attrs: Mapping[str, Any]) -> tuple[dict[str, Any], list[Variable]]:
    """The attributes with a SizeInput for each size, and the variables that those stand for."""
    sizes: list[Variable] = []

    def replaced(value: Any, *, is_whole: bool = False) -> Any:
        if is_whole and isinstance(value, Variable) and value.ndim == 1 and value.shape != (1,):
            value = [*value]
        if is_whole and isinstance(value, list | tuple):
            return [*map(replaced, value)]
        if not isinstance(value, Variable):
            return value
        sizes.append(value)
        return SizeInput(len(sizes) - 1)

    own = {name: replaced(attrs[name], is_whole=True) for name in SIZED_ATTRIBUTES if name in attrs}
    return {**attrs, **own}, sizes
