"""The named inputs and outputs of an op."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from .._arguments import entry_point
from .._dtypes import DType, as_dtype
from .._errors import BadType, BadValue, unknown_name

T = TypeVar("T")

# Inside graphops every slot holds a list, and an absent optional slot has no entry.
BySlot: TypeAlias = dict[str, list[T]]
Domain: TypeAlias = tuple[float, float]
GRAD = "@GRAD"


@dataclass(frozen=True)
class Slot:
    name: str
    dtypes: tuple[DType, ...] | None = None
    differentiable: bool = True
    domain: Domain | None = None
    is_intermediate: bool = False
    is_list: bool = False
    is_optional: bool = False
    # The checker's probes leave its values and its layout as the case has them.
    is_fixed: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise BadType(f"a slot's name must be a string, got {self.name!r:.40}")

    def __str__(self) -> str:
        return self.name + "*" * self.is_list + "?" * self.is_optional + "~" * self.is_intermediate


@entry_point
def slot(
    name: str,
    dtypes: Iterable[DType | str] | None = None,
    *,
    grad: bool = True,
    domain: Domain | None = None,
) -> Slot:
    """A slot that differs from the rest of its op.

    `dtypes` are its own, as for indices and masks. With `grad=False` no gradient flows through
    it. `domain` is the range of its valid values, from which tests draw.
    """
    own = None if dtypes is None else tuple(map(as_dtype, dtypes))
    return Slot(name, own, grad, checked_domain(domain))


def checked_domain(domain: Any) -> Domain | None:
    try:
        low, high = (-math.inf, math.inf) if domain is None else domain
        if float(low) <= float(high):
            return None if domain is None else (low, high)
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadValue(f"a domain is (low, high), got {domain!r:.40}")


def intermediate(name: str) -> Slot:
    """An output that exists for backward kernels to read. It carries no gradient."""
    return Slot(name, differentiable=False, is_intermediate=True)


def by_slot(
    kind: str, slots: Sequence[Slot], given: Mapping[str, Any], *, partial: bool = False
) -> BySlot[Any]:
    """Users' values, one per slot or a list for a list slot, in the internal form."""
    if not isinstance(given, Mapping):
        raise BadType(f"the {kind}s must be a dict by slot, got {type(given).__name__}")
    declared = {slot.name: slot for slot in slots}
    for name in given:
        if name not in declared:
            raise unknown_name(f"{kind} slot", name, declared)
    result = {}
    for slot in slots:
        value = given.get(slot.name)
        members = [] if value is None else value if isinstance(value, list | tuple) else [value]
        if len(members) > 1 and not slot.is_list:
            raise BadType(f"{kind} {slot.name} takes one tensor, got a list of {len(members)}")
        if members:
            result[slot.name] = list(members)
        elif not (slot.is_optional or partial):
            problem = "is missing" if value is None else "is an empty list"
            raise BadValue(f"{kind} {slot.name} {problem}")
    return result


def as_given(slots: Sequence[Slot], values: Mapping[str, list[T]]) -> dict[str, Any]:
    """The inverse of `by_slot`."""
    return {
        slot.name: values[slot.name] if slot.is_list else values[slot.name][0]
        for slot in slots
        if slot.name in values
    }


def members(values: Mapping[str, list[T]]) -> list[T]:
    return [member for group in values.values() for member in group]
