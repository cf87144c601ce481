"""The names and parameters of ATen's ops. Some come from PyTorch's private interface."""

import functools
from typing import Any, NamedTuple, TypeAlias

import torch

Op: TypeAlias = Any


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
