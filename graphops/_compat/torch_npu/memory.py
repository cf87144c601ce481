"""The device's tensors. Their memory is the host's, so moving data needs no graphops kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import internals


def on_device(tensor: torch.Tensor) -> bool:
    return bool(tensor.device.type == "npu")


def adopt(host: torch.Tensor) -> torch.Tensor:
    """A device tensor in the memory of a CPU tensor that nobody else holds."""
    tensor = internals.blank_tensor(host.dtype)
    internals.set_layout(tensor, internals.borrow_storage(host.untyped_storage()), host)
    return tensor


def host_view(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor in the same memory."""
    if not on_device(tensor):
        return tensor
    view = torch.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(tensor.untyped_storage().host, tensor.storage_offset(), tensor.shape, tensor.stride())
    internals.copy_lazy_flags(tensor, view)
    return view


def _allocator(create: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def allocate(*args: Any, device: torch.device, **options: Any) -> torch.Tensor:
        if device.index:
            raise RuntimeError(f"there is no device {device}; the only one is npu:0")
        return adopt(create(*args, device="cpu", **options))

    return allocate


def resize(tensor: torch.Tensor, size: Sequence[int], memory_format: Any = None) -> torch.Tensor:
    if tensor.shape == tuple(size) and memory_format is None:
        return tensor
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    dense = torch.empty(size, device="meta", memory_format=memory_format)
    needed = (offset + dense.numel()) * tensor.element_size()
    if dense.numel() and needed > storage.nbytes():
        larger = torch.UntypedStorage(needed, device="cpu")
        larger[: storage.nbytes()].copy_(storage.host)
        # The storage stays the same object, so that views of the tensor follow it.
        internals.replace_memory(storage, larger)
    return tensor.as_strided_(size, dense.stride(), offset)


def _fill(tensor: torch.Tensor, value: Any = 0) -> torch.Tensor:
    host_view(tensor).fill_(host_view(value) if isinstance(value, torch.Tensor) else value)
    return tensor


KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": _allocator(torch.empty),
    "empty_strided": _allocator(torch.empty_strided),
    "resize_": resize,
    "_local_scalar_dense": lambda tensor: host_view(tensor).item(),
    "fill_.Scalar": _fill,
    "fill_.Tensor": _fill,
    "zero_": _fill,
}
