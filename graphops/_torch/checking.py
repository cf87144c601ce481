"""Checking a PyTorch function against a declared op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .._declare.opdef import OpDef
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType
from .._errors import BadType, PlaceError
from .._ir.dims import Shape
from .._program.builder import Builder
from .._runtime.memory import HostMemory
from .._runtime.place import BufferKernel, Call, Place
from .._runtime.reference import ReferencePlace
from ..testing._calls.invocation import Invocation, run
from ..testing._calls.report import Report
from ..testing._check import check_op
from .arrays import TORCH_DTYPES, to_array, to_tensor
from .library import definition_of
from .place import TorchPlace


def check_function(
    op: Builder | str,
    function: Callable[..., Any],
    dtypes: Iterable[Any] | None = None,
    *,
    device: Any = "cpu",
    seed: int = 0,
    cases: str | Sequence[str] = "*",
    **switches: Any,
) -> Report:
    """Check `function`, and its gradient by autograd, as a kernel of the op.

    It takes the builder's arguments and returns its outputs, with or without the intermediate
    ones. An `autograd.Function` gets the attributes by position, after the inputs. The switches
    are those of `check_op`.
    """
    if not callable(function):
        raise BadType(f"expected a function or an autograd.Function to check, got {function!r}")
    if dtypes is not None:
        listed = [dtypes] if isinstance(dtypes, str | torch.dtype) else dtypes
        dtypes = [
            str(x).removeprefix("torch.") if isinstance(x, torch.dtype) else x for x in listed
        ]
    place = _FunctionPlace(function, device, switches.get("in_place", False))
    report = check_op(definition_of(op).type, place, dtypes, seed, cases=cases, **switches)
    # The command line knows nothing of the function.
    given = {"seed": seed, **({} if device == "cpu" else {"device": str(device)}), **switches}
    rest = ", ".join(f"{name}={value!r}" for name, value in given.items())
    replay = "check_function(..., [{0.dtype!r}], cases={0.case!r}, {1})"
    results = (replace(r, replay=r.replay and replay.format(r, rest)) for r in report.results)
    return replace(report, results=tuple(results))


class _FunctionPlace(TorchPlace):
    def __init__(self, function: Any, device: Any, in_place: bool) -> None:
        super().__init__(device)
        self.function, self.in_place = function, in_place
        self.is_custom = isinstance(function, type) and issubclass(
            function, torch.autograd.Function
        )
        self.name = getattr(function, "__name__", type(function).__name__)

    supported_dtypes = Place.supported_dtypes

    def buffer_kernel(self, call: Call) -> BufferKernel:
        return _Kernel(self, call, _TorchMemory(self.device))

    def excuses(self, call: Call, error: Exception) -> bool:
        return False

    def forward(
        self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> BySlot[torch.Tensor]:
        def call(*tensors: Any, **keywords: Any) -> Any:
            keywords = {
                k: TORCH_DTYPES[x] if isinstance(x, np.dtype) else x for k, x in keywords.items()
            }
            if self.is_custom:
                result = self.function.apply(*tensors, *keywords.values())
            else:
                result = self.function(*tensors, **keywords)
            return self._completed(op, result, originals, attrs)

        originals = inputs
        if self.in_place:
            originals = {slot: [x.detach().clone() for x in xs] for slot, xs in inputs.items()}
            inputs = {slot: [*map(_Writable.apply, xs)] for slot, xs in inputs.items()}
        versions = {slot: [x._version for x in xs] for slot, xs in inputs.items()}
        outputs = op.call(call, inputs, attrs)
        for slot, xs in inputs.items():
            # Autograd objects to a write even if it changed no value.
            if not self.in_place and [x._version for x in xs] != versions[slot]:
                raise PlaceError(f"{self.name} wrote to its input {slot}")
        for slot, ys in outputs.items():
            for y in (y for y in ys if not isinstance(y, torch.Tensor)):
                raise PlaceError(f"{self.name} gave {type(y).__name__} for {slot}, not a tensor")
        return outputs

    def _completed(
        self, op: OpDef, result: Any, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        """The op's own intermediate outputs take the place of any that were left out."""
        given = list(result) if isinstance(result, tuple) else [result]
        main = [slot.name for slot in op.outputs if not slot.is_intermediate]
        if not len(given) == len(main) < len(op.outputs):
            return result
        arrays = {slot: [*map(to_array, group)] for slot, group in inputs.items()}
        own = run(ReferencePlace(), Invocation(op, arrays, attrs))
        values = dict(zip(main, given))
        for slot in op.outputs:
            tensors = [to_tensor(y) for y in own.get(slot.name, ())]
            values.setdefault(slot.name, tensors if slot.is_list else next(iter(tensors), None))
        return tuple(values[slot.name] for slot in op.outputs)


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


@dataclass(frozen=True)
class _Kernel:
    """The function, or its backward pass, for the probes. It makes its own outputs."""

    place: _FunctionPlace
    call: Call
    memory: HostMemory
    strided: bool = True
    in_place: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.place.name

    def __call__(
        self, inputs: BySlot[Any], outputs: BySlot[Any], attrs: Mapping[str, Any]
    ) -> BySlot[Array | None]:
        results = self.place._run(self.call, inputs)
        seen = {x.untyped_storage().data_ptr() for x in members(inputs)}

        def on_host(y: torch.Tensor) -> Array:
            # In PyTorch a result may be a view of an input, or of another result.
            storage = y.untyped_storage().data_ptr()
            array = to_array(y).copy() if storage in seen else to_array(y)
            seen.add(storage)
            return array

        return {slot: [*map(on_host, results[slot])] for slot in outputs}
