"""Reducing each of PyTorch's calls to a kernel, or to a decomposition into other calls.

Kernels are functional. The in-place and `out=` forms of an op copy the result to its target.
"""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from ..._torch.from_aten.schema import Op, functional_form, name_of, overloads, parameters
from ..stubs import unsupported
from . import internals
from .kernels import KERNELS
from .memory import on_device, resize

# These fill any target that has as many elements as their result.
_RANGES = ("arange", "linspace", "logspace")
# A decomposition may call its own op, once per axis. That of a primitive op would never stop.
MAX_RECURSION = 8
_decomposing: ContextVar[tuple[Op, ...]] = ContextVar("decomposing", default=())


def install() -> None:
    internals.register_fallback(_call)
    internals.register_sparse_fallback(lambda *args, **kwargs: unsupported("sparse tensors"))
    for packet in {name.partition(".")[0] for name in KERNELS}:
        for op in (*overloads(packet), *overloads(f"{packet}_")):
            if internals.has_generic_kernel(op) and name_of(functional_form(op)) in KERNELS:
                internals.register(op, partial(_call, op))


def _call(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    functional = functional_form(op)
    if functional is op:
        return _compute(op, args, kwargs)
    outs = [kwargs.pop(p.name) for p in parameters(op) if p.is_out]
    targets = outs or [args[0]]
    for target in targets:
        if not on_device(target):
            raise RuntimeError(
                f"Expected the result on npu:0, but its tensor is on {target.device}"
            )
    keywords = {p.name for p in parameters(functional) if p.is_keyword}
    for name in keywords.intersection(["dtype", "device"]):
        if kwargs.get(name) is None:
            kwargs[name] = getattr(targets[0], name)
    # The functional form may lack a default that this one has.
    omitted = (p.default for p in parameters(op)[len(args) :] if not p.is_keyword)
    results = _compute(functional, (*args, *omitted), kwargs)
    for target, result in zip(targets, results if len(targets) > 1 else [results]):
        _store(_adapted(op, result, target), target, may_resize=bool(outs))
    return tuple(targets) if len(targets) > 1 else targets[0]


def _compute(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    if kernel := KERNELS.get(name_of(op)):
        # PyTorch leaves out the arguments that equal their defaults.
        rest = [kwargs.get(p.name, p.default) for p in parameters(op)[len(args) :]]
        return kernel(*args, *rest)
    decomposition: Callable[..., Any] | None = internals.decomposition(op)
    if decomposition is None or _decomposing.get().count(op) > MAX_RECURSION:
        unsupported(f"aten.{name_of(op)} on the npu device")
    token = _decomposing.set((*_decomposing.get(), op))
    try:
        result = decomposition(*args, **kwargs)
    finally:
        _decomposing.reset(token)
    if result is NotImplemented:
        unsupported(f"aten.{name_of(op)} with these arguments on the npu device")
    return result


def _adapted(op: Op, result: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    packet = name_of(op).partition(".")[0]
    if packet in _RANGES and result.numel() == target.numel():
        return result.view(target.shape)
    # Their result for uint8 is uint8, which otherwise could not go to a bool.
    return result.bool() if packet in ("any", "all") else result


def _store(result: torch.Tensor, target: torch.Tensor, *, may_resize: bool) -> None:
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype} can't be cast to the desired output type {target.dtype}"
        )
    if result.shape != target.shape:
        own, needed = list(target.shape), list(result.shape)
        if not may_resize:
            raise RuntimeError(f"output with shape {own} doesn't match the result's shape {needed}")
        if target.numel():
            message = f"An output with one or more elements was resized, from {own} to {needed}"
            warnings.warn(message, stacklevel=3)
        resize(target, result.shape)
    target.copy_(result)
