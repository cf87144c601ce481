"""The names and parameters of ATen's ops. Some come from PyTorch's private interface."""

import functools
from typing import Any, NamedTuple, TypeAlias

import torch
from torch._decomp import decomposition_table

Op: TypeAlias = Any
# The `out=` form of a factory takes these from its target.
_OPTIONS = ("dtype", "layout", "device", "pin_memory")


class Parameter(NamedTuple):
    name: str
    type: str
    default: Any
    is_keyword: bool
    is_out: bool


def find_op(name: str) -> Op:
    """The overload for a name such as `tanh` or `add.Tensor`."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def name_of(op: Op) -> str:
    return str(op.name()).removeprefix("aten::")


def overloads(packet: str) -> list[Op]:
    """Those that reach a device, which TorchScript's `add.int` does not."""
    found = getattr(torch.ops.aten, packet, None)
    ops = [getattr(found, name) for name in found.overloads()] if found else []
    return [op for op in ops if torch._C._dispatch_has_kernel(op.name())]


@functools.cache
def parameters(op: Op) -> list[Parameter]:
    return [
        Parameter(x.name, str(x.type), x.default_value, x.kwarg_only, x.is_out)
        for x in op._schema.arguments
    ]


@functools.cache
def functional_form(op: Op) -> Op:
    """The form of the op that returns new tensors, or the op itself."""
    packet = name_of(op).partition(".")[0]
    base = packet.replace("__i", "__", 1) if packet.startswith("__") else packet.removesuffix("_")
    if base == packet and not any(p.is_out for p in parameters(op)):
        return op
    for other in (*overloads(f"{base}_functional"), *overloads(base)):
        if not any(p.is_out for p in parameters(other)) and _inputs(other) == _inputs(op):
            return other
    return op


def _inputs(op: Op) -> list[str]:
    given = (p for p in parameters(op) if not (p.is_out or (p.is_keyword and p.name in _OPTIONS)))
    return [p.type for p in given]


def decomposition(op: Op) -> Any:
    """A function that computes the op by calling simpler ones, or None."""
    if op._can_decompose():
        return op.decompose
    # The table's functions call `prims`, each of which knows its op in ATen.
    return decomposition_table.get(op) or getattr(op, "impl_aten", None)


def is_in_place(op: Op) -> bool:
    return bool(op._schema.is_mutable)
