"""A user's PyTorch function as a place whose use of memory the checker probes."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch

from .._declare.opdef import OpDef
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType
from .._errors import PlaceError
from .._ir.dims import Shape
from .._runtime.memory import HostMemory
from .._runtime.place import BufferKernel, Call
from .arrays import TORCH_DTYPES, to_array, to_tensor
from .fresh_memory import Guarding, poisoned
from .place import TorchPlace


class UntrustedPlace(TorchPlace):
    """With `in_place` the function may overwrite its inputs."""

    def __init__(self, name: str, device: Any, in_place: bool, strided: bool = True) -> None:
        super().__init__(device)
        self.name, self.in_place, self.strided = name, in_place, strided

    @abstractmethod
    def apply(
        self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> BySlot[torch.Tensor]:
        """Call the function."""

    def buffer_kernel(self, call: Call) -> BufferKernel:
        return _Kernel(self, call)

    def excuses(self, call: Call, error: Exception) -> bool:
        return False

    def forward(
        self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> BySlot[torch.Tensor]:
        if self.in_place:
            inputs = {slot: [*map(_Writable.apply, xs)] for slot, xs in inputs.items()}
        versions = {slot: [x._version for x in xs] for slot, xs in inputs.items()}
        outputs = self.apply(op, inputs, attrs)
        for slot, xs in inputs.items():
            # Autograd objects to a write even if it changed no value.
            if not self.in_place and [x._version for x in xs] != versions[slot]:
                raise PlaceError(f"{self.name} wrote to its input {slot}; in_place allows that")
        for slot, ys in outputs.items():
            for y in (y for y in ys if not isinstance(y, torch.Tensor)):
                raise PlaceError(f"{self.name} gave {type(y).__name__} for {slot}, not a tensor")
        return outputs


class _Writable(torch.autograd.Function):  # type: ignore[misc]
    """The same memory, but neither a leaf nor a view, so that autograd lets it be overwritten."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return gradients


class _TorchMemory(HostMemory):
    """A device's tensors, so that each argument is a view with an offset in a larger storage."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def empty(self, shape: Shape, dtype: DType) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=self.device)

    def view(self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape) -> Any:
        steps = [stride // dtype.itemsize for stride in strides]
        with torch.inference_mode(False):
            elements = block.view(TORCH_DTYPES[dtype])
            return elements.as_strided(shape, steps, offset // dtype.itemsize)

    def write(self, target: Any, array: Array) -> None:
        target.copy_(to_tensor(array))

    def read(self, source: Any) -> Array:
        return to_array(source)


def always_compiled() -> Any:
    """After eight shapes, `torch.compile` would run its function uncompiled."""
    limits = dict.fromkeys(["recompile_limit", "accumulated_recompile_limit"], 1 << 20)
    return torch._dynamo.config.patch(limits)


class _Kernel:
    """The function, or its backward pass, for the probes. It makes its own outputs."""

    def __init__(self, place: UntrustedPlace, call: Call) -> None:
        self.place, self.call, self.strided = place, call, place.strided
        self.memory = _TorchMemory(place.device)
        self.in_place: Mapping[str, str] = {}
        # Guarding slows every op, so only the first call of a case has it.
        self._guarding: Guarding | None = Guarding()

    def __str__(self) -> str:
        return self.place.name

    def __call__(
        self, inputs: BySlot[Any], outputs: BySlot[Any], attrs: Mapping[str, Any]
    ) -> BySlot[Array | None]:
        guarding, self._guarding = self._guarding, None
        with poisoned(), always_compiled(), guarding or nullcontext():
            results = self.place._run(self.call, inputs)
        if guarding:
            guarding.require_intact(self.place.name)
        seen = {x.untyped_storage().data_ptr() for x in members(inputs)}

        def on_host(y: torch.Tensor) -> Array:
            # In PyTorch a result may be a view of an input, or of another result.
            storage = y.untyped_storage().data_ptr()
            array = to_array(y).copy() if storage in seen else to_array(y)
            seen.add(storage)
            return array

        return {slot: [*map(on_host, results[slot])] for slot in outputs}
