"""The table of kernels, by the name of the op's functional overload."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

from ..internals import find_op
from ..launch import Converter, formula

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

KERNELS: dict[str, Function] = {}


def programs(
    rows: Mapping[str, Function], *, promoted: tuple[int, ...] = (), infers: bool = False
) -> None:
    """Kernels made of declared ops. A key holds one or more names."""
    for names, build in rows.items():
        for name in names.split():
            KERNELS[name] = Converter(find_op(name), build, promoted, infers)


def formulas(
    rows: Mapping[str, Function], *, promoted: tuple[int, ...] = (), infers: bool = False
) -> None:
    """Kernels written as op bodies, for what no declared op computes."""
    built = {names: formula(f"aten.{names.split()[0]}", body) for names, body in rows.items()}
    programs(built, promoted=promoted, infers=infers)


def composite(names: str) -> Callable[[F], F]:
    """A kernel that takes the device's tensors, and calls other ops on them."""

    def add(function: F) -> F:
        KERNELS.update(dict.fromkeys(names.split(), function))
        return function

    return add
