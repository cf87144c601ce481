"""TorchPlace."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op, is_installed
from .._declare.slots import GRAD, BySlot, members
from .._dtypes import Array, DType
from .._errors import GraphOpsError, PlaceError, Unsupported
from .._ir.dims import Shape
from .._ir.tensor import Tensor
from .._runtime.place import Call, Step
from .._runtime.stepwise import StepwisePlace
from ..testing._calls.instance import generator, instantiate
from ..testing._calls.invocation import run
from ..testing._cases.derive import cases_of
from .arrays import TORCH_DTYPES, dtype_of, to_array, to_tensor
from .to_torch import COUNTERPARTS

# How PyTorch's messages speak of empty tensors, and of dtypes.
_EMPTINESS = re.compile(
    r"empty|zero (batch|size)|non-zero|\b0 elements|numel\(\) == 0|[\[ ]0[,\]]", re.I
)
_C_NAMES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "uint8": "byte",
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
}


@dataclass(frozen=True, eq=False)
class TorchArray:
    """A value in the device's memory."""

    tensor: torch.Tensor

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.tensor)

    def __dlpack__(self, **options: Any) -> Any:
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.tensor.__dlpack_device__()


class TorchPlace(StepwisePlace):
    """Runs each op on PyTorch's own kernels for `device`, and its gradient through autograd."""

    def __init__(self, device: Any = "cpu") -> None:
        try:
            self.device = torch.zeros(1, device=device).device
        except Exception as error:
            raise PlaceError(f"PyTorch cannot use the device {device!r}: {error}") from None
        if self.device.type == "meta":
            raise PlaceError("PyTorch's meta device holds no values")
        self.name = f"torch:{self.device}"

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        dtypes = super().supported_dtypes(op_type)
        return tuple(x for x in dtypes if _has_kernel(self.device, find_op(op_type), x))

    def step(self, call: Call) -> Step:
        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            results = self._run(call, {s: [x.tensor for x in xs] for s, xs in inputs.items()})
            return {
                slot: [TorchArray(self.kept(x, y)) for x, y in zip(results[slot], ys)]
                for slot, ys in call.outputs.items()
            }

        return step

    def _run(self, call: Call, inputs: BySlot[torch.Tensor]) -> BySlot[torch.Tensor]:
        try:
            with _callers_modes_off(self.device):
                tensors = {slot: [*map(_ordinary, xs)] for slot, xs in inputs.items()}
                results = self._evaluate(call.definition, tensors, call.attrs)
        except PlaceError:
            raise
        except Exception as error:
            if isinstance(error, NotImplementedError) or self.excuses(call, error):
                raise Unsupported(f"PyTorch declines this call: {error}") from None
            raise PlaceError(f"PyTorch raised {type(error).__name__}: {error}") from error
        for slot, ys in call.outputs.items():
            got = [(dtype_of(x), list(x.shape)) for x in results.get(slot, ())]
            if got != (due := [(y.dtype, list(y.shape)) for y in ys]):
                gave, wanted = (", ".join(f"{t}{s}" for t, s in each) for each in (got, due))
                raise PlaceError(f"{slot} is {gave or 'missing'}, expected {wanted}")
        return results

    def excuses(self, call: Call, error: Exception) -> bool:
        """Many of PyTorch's functions refuse empty tensors, or some dtypes, by design."""
        text, inputs = str(error), members(call.inputs)
        if not all(x.size for x in (*inputs, *members(call.outputs))) and _EMPTINESS.search(text):
            return True
        words = set(re.findall(r"\w+", text.lower()))
        spellings = (name for x in inputs for name in (x.dtype.name, _C_NAMES.get(x.dtype.name)))
        return "not support" in text and not words.isdisjoint(spellings)

    def forward(
        self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> BySlot[torch.Tensor]:
        with self.device:
            return op.call(COUNTERPARTS[op.type], inputs, attrs)

    def _evaluate(
        self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Mapping[str, Any]
    ) -> BySlot[torch.Tensor]:
        if not isinstance(op, GradientDef):
            return self.forward(op, inputs, attrs)
        own = op.forward_inputs(inputs)
        varying = [slot.name for slot in op.forward.differentiable_inputs if slot.name in own]
        # Inside a gradient of this gradient, its own steps must be recorded too.
        is_nested = any(x.requires_grad for x in members(inputs))
        with torch.enable_grad():
            own |= {name: [*map(_watched, own[name])] for name in varying}
            outputs = self._evaluate(op.forward, own, attrs)
            seeds = [
                (y, g)
                for name, slot in op.upstream.items()
                for y, g in zip(outputs.get(name, ()), inputs.get(slot.name, ()))
            ]
            found = iter(vjp(seeds, [x for name in varying for x in own[name]], is_nested))
        return {name + GRAD: [next(found) for _ in own[name]] for name in varying}

    def kept(self, result: torch.Tensor, like: Tensor) -> torch.Tensor:
        """A dense copy of the result, whose shape and dtype are already those of `like`."""
        return result.detach().to(self.device, memory_format=torch.contiguous_format, copy=True)

    def holds(self, value: object) -> bool:
        return isinstance(value, TorchArray) and value.tensor.device == self.device

    def upload(self, array: Array) -> TorchArray:
        return TorchArray(to_tensor(array.copy()).to(self.device))

    def download(self, value: Any) -> Array:
        return to_array(value.tensor)

    def duplicate(self, value: Any) -> TorchArray:
        return TorchArray(value.tensor.clone())

    def _wait(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)

    def __repr__(self) -> str:
        return f"TorchPlace({str(self.device)!r})"


@contextmanager
def _callers_modes_off(device: torch.device) -> Iterator[None]:
    """Inference mode would make every gradient zero, and autocast and TF32 would lose digits."""
    backends = torch.backends
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        if torch.amp.is_autocast_available(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        # The older switches raise when they are read, unless they agree with the levels.
        with suppress(RuntimeError):
            if backends.cudnn.allow_tf32:
                stack.callback(setattr, backends.cudnn, "allow_tf32", True)
                backends.cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                stack.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        # Each level follows those before it unless it was set itself, so only then is it touched.
        level: Any
        for level in (
            *(backends, backends.cudnn, backends.cudnn.conv, backends.cuda.matmul),
            *(backends.mkldnn.conv, backends.mkldnn.matmul),
        ):
            if level.fp32_precision != "ieee":
                stack.callback(setattr, level, "fp32_precision", level.fp32_precision)
                level.fp32_precision = "ieee"
        yield


def _ordinary(x: torch.Tensor) -> torch.Tensor:
    """Autograd refuses a tensor that was made in inference mode."""
    return x.clone() if x.is_inference() else x


def _watched(x: torch.Tensor) -> torch.Tensor:
    if x.requires_grad:
        return x.view_as(x)
    return x.detach().requires_grad_(x.is_floating_point())


def vjp(
    seeds: list[tuple[torch.Tensor, torch.Tensor]], inputs: list[torch.Tensor], records: bool
) -> list[torch.Tensor]:
    """The gradient of each input, given (output, its gradient) pairs. Zeros if there is none."""
    live = [(y, g) for y, g in seeds if y.requires_grad]
    watched = [x for x in inputs if x.requires_grad]
    found = {}
    if live and watched:
        outputs, weights = zip(*live)
        gradients = torch.autograd.grad(
            outputs, watched, weights, create_graph=records, materialize_grads=True
        )
        found = dict(zip(map(id, watched), gradients))
    return [found[id(x)] if id(x) in found else torch.zeros_like(x) for x in inputs]


class _Unprobed(TorchPlace):
    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return find_op(op_type).dtypes


@cache
def _has_kernel(device: torch.device, op: OpDef, dtype: DType) -> bool:
    """PyTorch lists nowhere which dtypes a device has a kernel for, so the samples are tried."""
    forward = op
    while isinstance(forward, GradientDef):
        forward = forward.forward
    # A user's op of the same name may mean something else.
    if forward.type not in COUNTERPARTS or not is_installed(forward):
        return False
    try:
        torch.zeros(1, dtype=TORCH_DTYPES[dtype], device=device)
    except (TypeError, RuntimeError):
        return False
    for case in (case for case in cases_of(forward) if case.is_declared):
        try:
            instance = instantiate(forward, case, dtype, seed=0)
            invocation = instance.invocation
            if op is not forward and invocation.varying and invocation.weighted:
                invocation = invocation.backward(
                    invocation.cotangents(generator(0)), with_saved=False
                )
            run(_Unprobed(device), invocation)
        except Unsupported:
            continue
        except GraphOpsError:
            # Any other trouble is for a run or a check to report.
            pass
        return True
    return False
