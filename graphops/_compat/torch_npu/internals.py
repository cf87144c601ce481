"""The device's uses of PyTorch's private interface. It may change in any release."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ..._torch.from_aten.schema import Op, find_op

KEY = "PrivateUse1"
# These only change a tensor's sizes, strides or storage, so the CPU's kernels serve any device.
_VIEWS = (
    "view",
    "as_strided",
    "_reshape_alias",
    "unfold",
    "view_as_real",
    "view_as_complex",
    "set_.source_Tensor",
    "set_.source_Storage",
    "set_.source_Storage_storage_offset",
    "is_set_to",
)
# A registration lasts as long as its Library.
_aten = torch.library.Library("aten", "IMPL")
_every_op = torch.library.Library("_", "IMPL")


def has_generic_kernel(op: Op) -> bool:
    """Whether PyTorch would, unless the device objects, run the op as calls to other ops."""
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeExplicitAutograd))


def decomposition(op: Op) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    return decomposition_table.get(op)  # type: ignore[no-any-return]


def register(op: Op, function: Callable[..., Any]) -> None:
    _aten.impl(op, function, KEY)


def register_fallback(function: Callable[..., Any]) -> None:
    """`function(op, *args, **kwargs)` receives every op that has no other kernel."""
    _every_op.fallback(function, KEY)


def register_sparse_fallback(function: Callable[..., Any]) -> None:
    _every_op.fallback(function, f"Sparse{KEY}")


def _on_metadata(op: Op, *args: Any, **kwargs: Any) -> Any:
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


def borrow_storage(host: torch.UntypedStorage) -> torch.UntypedStorage:
    """Device storage at the address of `host`, which it keeps alive as its attribute."""
    device = torch.device("npu", 0)
    storage = torch._C._construct_storage_from_data_pointer(host.data_ptr(), device, host.nbytes())
    storage.host = host
    return storage


def replace_memory(storage: torch.UntypedStorage, host: torch.UntypedStorage) -> None:
    # A swap needs equal sizes or an empty side, so it takes two.
    storage._swap_data_ptr_(borrow_storage(torch.UntypedStorage(0, device="cpu")))
    storage._swap_data_ptr_(borrow_storage(host))
    storage.host = host


def set_layout(tensor: torch.Tensor, storage: torch.UntypedStorage, like: torch.Tensor) -> None:
    layout = like.storage_offset(), like.shape, like.stride()
    _on_metadata(torch.ops.aten.set_.source_Storage_storage_offset, tensor, storage, *layout)


def blank_tensor(dtype: torch.dtype) -> torch.Tensor:
    return torch._C._acc.create_empty_tensor((0,), dtype)


def copy_lazy_flags(source: torch.Tensor, target: torch.Tensor) -> None:
    torch._C._set_conj(target, source.is_conj())
    torch._C._set_neg(target, source.is_neg())


def add_device(module: ModuleType) -> None:
    """Make "npu" a device, with `module` as `torch.npu`."""
    module._is_in_bad_fork = lambda: False  # type: ignore[attr-defined]
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("npu", module)
    # The device has no autograd thread if the process ran a backward pass before now.
    torch.autograd.set_multithreading_enabled(False)
    for op in map(find_op, _VIEWS):
        register(op, functools.partial(_on_metadata, op))
    # Resolving a lazy flag is itself a copy, which would recurse until the stack overflows.
    for key in ("Conjugate", "Negative"):
        _aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
    # Its tensors are of the ordinary class, so `x.data = y` may move one between devices.
    for key in (KEY, f"Autograd{KEY}"):
        _aten.impl("_has_compatible_shallow_copy_type", _are_both_dense, key)
    _route_storage()
    _defer_hook_errors()


def _are_both_dense(x: torch.Tensor, y: torch.Tensor) -> bool:
    return all(z.layout == torch.strided and z.device.type in ("cpu", "npu") for z in (x, y))


def _route_storage() -> None:
    """PyTorch has no allocator for the device, and would crash in deepcopy and in torch.load."""
    original = torch.UntypedStorage.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
        if torch.device(kwargs.get("device") or "cpu").type != "npu":
            return original(cls, *args, **kwargs)
        return borrow_storage(original(cls, *args))

    torch.UntypedStorage.__new__ = staticmethod(new)


def _defer_hook_errors() -> None:
    """An exception that leaves a gradient hook aborts the process, so it waits for the end."""
    register_hook, run_backward = torch.Tensor.register_hook, torch.autograd._engine_run_backward
    errors: list[BaseException] = []

    def guarded(tensor: torch.Tensor, hook: Callable[..., Any]) -> Any:
        def catching(gradient: torch.Tensor) -> Any:
            try:
                return hook(gradient)
            except BaseException as error:
                errors.append(error)

        return register_hook(tensor, catching)

    def raising(*args: Any, **kwargs: Any) -> Any:
        try:
            return run_backward(*args, **kwargs)
        finally:
            if errors:
                first, errors[:] = errors[0], []
                raise first

    torch.Tensor.register_hook = guarded
    torch.autograd._engine_run_backward = raising
