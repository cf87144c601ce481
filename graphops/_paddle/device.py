"""Real Paddle. Only the worker's process imports this.

Ops run one by one as legacy operators, the only form in which Paddle names their slots.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from .._declare.slots import GRAD, BySlot, members
from .._dtypes import Array, bfloat16
from .._errors import NoKernel, PlaceError, Unsupported
from .dtypes import var_type
from .request import Request, Signature
from .translate import BOOKKEEPING_OUTPUTS
from .worker import WorkerFailed

# Paddle reads this on import.
os.environ.update(FLAGS_enable_pir_api="0")

import paddle
from paddle.base import core, framework

_mallopt, _M_PERTURB = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0), -6
_NO_KERNEL = re.compile(r"kernel.* not registered|does not have kernel|no kernels? ", re.I)
# The kinds of error with which Paddle turns down its arguments.
_REFUSAL = re.compile(r"InvalidArgument|OutOfRange|PreconditionNotMet")
# An output such as ParamOut is its input Param. These are too, though their names do not say so.
_IN_PLACE = {
    "update_loss_scaling": {
        "Out": "X",
        "LossScaling": "PrevLossScaling",
        "OutGoodSteps": "InGoodSteps",
        "OutBadSteps": "InBadSteps",
    }
}


class Device:
    def __init__(self, name: str) -> None:
        paddle.enable_static()
        paddle.disable_signal_handler()
        devices = ["cpu", *paddle.device.get_available_device()]
        if name not in devices and f"{name}:0" not in devices:
            raise PlaceError(
                f"Paddle {paddle.__version__} has no device {name!r}, only "
                f"{', '.join(dict.fromkeys(devices))}; a plug-in is loaded from the package "
                "paddle_custom_device, or from the folder that CUSTOM_DEVICE_ROOT names"
            )
        self.place = paddle.set_device(name)
        self.backend = name.partition(":")[0]

    def version(self) -> str:
        return str(paddle.__version__)

    @cached_property
    def _kernels(self) -> dict[str, list[str]]:
        return {**core._get_registered_phi_kernels("function")}

    def signature(self, op_type: str) -> Signature | None:
        proto = framework.OpProtoHolder.instance().op_proto_map.get(op_type)
        if proto is None:
            return None
        kinds = {attr.name: core.AttrType(attr.type).name for attr in proto.attrs}
        required = kinds.keys() - core.get_op_attrs_default_value(op_type.encode()).keys()
        dtypes, gradient_dtypes = self._dtypes(op_type), self._dtypes(f"{op_type}_grad")
        if gradient_dtypes is None and core.has_non_empty_grad_op_maker(op_type):
            # It is made of other ops, as that of `split` is a `concat`.
            gradient_dtypes = dtypes
        return Signature(
            frozenset(slot.name for slot in proto.inputs),
            frozenset(slot.name for slot in proto.outputs),
            dict.fromkeys(core.get_op_extra_attrs(op_type), "EXTRA") | kinds,
            frozenset(required),
            dtypes or frozenset(),
            gradient_dtypes or frozenset(),
            _without_gradient(proto) if gradient_dtypes else frozenset(),
        )

    def _dtypes(self, op_type: str) -> frozenset[str] | None:
        """None if no device has such a kernel."""
        names = (core._get_phi_kernel_name(op_type), op_type)
        name = next((name for name in names if name in self._kernels), None)
        if name is None:
            return None
        keys = (*self._kernels[name], *self._kernels.get(f"{name}_raw", ()))
        fields = (key.strip("()").split(", ") for key in keys)
        return frozenset(x[-1] for x in fields if x[0].lower() == self.backend.lower())

    def run(self, request: Request) -> BySlot[Array]:
        # Some empty shapes are refused only as the forward op runs, which a gradient may not need.
        is_empty = any(x.size == 0 for x in members(request.inputs))
        if request.upstream and is_empty and (refusal := _refusal_on_the_cpu(request)):
            raise Unsupported(refusal)
        try:
            return _Run(request, self.place).results()
        except WorkerFailed:
            # What Paddle's own CPU kernel turns down is no part of the op on any device.
            if refusal := _refusal_on_the_cpu(request):
                raise Unsupported(refusal) from None
            raise


def _without_gradient(proto: Any) -> frozenset[str]:
    """The slots whose gradients the gradient op neither reads nor writes, if Paddle can say."""
    program = framework.Program()
    op = program.global_block().desc.append_op()
    op.set_type(proto.type)
    for slot in proto.inputs:
        op.set_input(slot.name, [slot.name])
    for slot in proto.outputs:
        op.set_output(slot.name, [slot.name])
    # Paddle fills in the defaults until it meets an attribute that has none.
    with suppress(Exception):
        op.check_attrs()
    try:
        steps, _ = core.get_grad_op_desc(op, set(), [])
    except Exception:
        return frozenset()
    used = {name for x in steps for name in (*x.input_arg_names(), *x.output_arg_names())}
    return frozenset(x.name for x in (*proto.inputs, *proto.outputs) if x.name + GRAD not in used)


def _refusal_on_the_cpu(request: Request) -> str | None:
    try:
        _Run(request, core.CPUPlace()).forward()
    except WorkerFailed as error:
        return str(error) if _REFUSAL.search(str(error)) else None
    except Unsupported:
        pass
    return None


class _Run:
    """The tensors of the input slot X are named `X.0` and on."""

    def __init__(self, request: Request, place: Any) -> None:
        self.request, self.place, self.scope = request, place, core.Scope()
        self.program = framework.Program()
        with _raising(Unsupported):
            self.op = self._forward_op()
        for slot, arrays in request.inputs.items():
            self._feed(self.op.input(slot), arrays)

    def _forward_op(self) -> Any:
        """Paddle checks the attributes and infers the shapes, the same way for every device."""
        request, block = self.request, self.program.global_block()
        proto = framework.OpProtoHolder.instance().get_op_proto(request.op_type)
        inputs = {
            slot: [
                block.create_var(name=f"{slot}.{i}", shape=x.shape, dtype=_as_bits(x).dtype)
                for i, x in enumerate(arrays)
            ]
            for slot, arrays in request.inputs.items()
        }
        outputs = {}
        for slot in proto.outputs:
            updated = _IN_PLACE.get(proto.type, {}).get(slot.name, slot.name.removesuffix("Out"))
            if updated in inputs:
                outputs[slot.name] = inputs[updated]
            elif slot.name in (*request.outputs, *BOOKKEEPING_OUTPUTS) or not slot.dispensable:
                spare = max(map(len, inputs.values()), default=1) if slot.duplicable else 1
                outputs[slot.name] = [
                    block.create_var(name=f"{slot.name}.out{i}", dtype="float32")
                    for i in range(request.outputs.get(slot.name, spare))
                ]
        op = block.append_op(type=proto.type, inputs=inputs, outputs=outputs, attrs=request.attrs)
        # It would be repeated in every error.
        op.desc.remove_attr("op_callstack")
        return op.desc

    def results(self) -> BySlot[Array]:
        if self.request.upstream:
            return self._gradients()
        self.forward()
        return {slot: self._fetch(slot, self.op.output(slot)) for slot in self.request.wanted}

    def forward(self) -> None:
        if self.request.seed is not None:
            paddle.seed(self.request.seed)
        self._execute(self.op)

    def _gradients(self) -> BySlot[Array]:
        request, op = self.request, self.op
        wanted = {
            slot: [name + GRAD for name in op.input(slot.removesuffix(GRAD))]
            for slot in request.wanted
        }
        unwanted = {name + GRAD for name in op.input_arg_names()} - {*members(wanted)}
        with _raising(Unsupported):
            steps, _ = core.get_grad_op_desc(op, unwanted, [])
        read = {name for step in steps for name in step.input_arg_names()}
        written = {name for step in steps for name in step.output_arg_names()}
        if not written & {*members(wanted)}:
            raise NoKernel(f"Paddle's {op.type()} has no gradient")
        for slot, names in wanted.items():
            if not written.issuperset(names):
                raise Unsupported(f"Paddle's {op.type()} has no {slot}")
        for slot, arrays in request.upstream.items():
            if op.output(slot)[0] + GRAD not in read and any(x.any() for x in arrays):
                raise Unsupported(f"Paddle's {op.type()} takes no {slot}{GRAD}")
        # The gradient kernel gets the given outputs, so that it is judged by itself.
        given = {name for slot in request.saved for name in op.output(slot)}
        needed = {y for y in op.output_arg_names() if y in read or y + GRAD in read}
        if needed - given - {*op.input_arg_names()}:
            self.forward()
        for slot, arrays in request.inputs.items():
            self._feed(op.input(slot), arrays)
        for slot in op.output_names():
            names = op.output(slot)
            if slot in request.saved and {*names}.isdisjoint(op.input_arg_names()):
                self._feed(names, request.saved[slot])
            if slot in request.upstream:
                self._feed([name + GRAD for name in names], request.upstream[slot])
            elif unfed := [name for name in names if name + GRAD in read]:
                zeros = [*map(np.zeros_like, self._fetch(slot, unfed))]
                self._feed([name + GRAD for name in unfed], zeros)
        for step in steps:
            self._execute(step)
        return {slot: self._fetch(slot, names) for slot, names in wanted.items()}

    def _execute(self, op: Any) -> None:
        outputs = [self.scope.var(name).get_tensor() for name in op.output_arg_names()]
        with _raising(WorkerFailed), _poisoned_memory():
            core.Operator.create(op.serialize_to_string()).run(self.scope, self.place)
        # Where the device lacks a kernel, Paddle runs the CPU's, and leaves its results there.
        places = [y._place() for y in outputs if y._is_initialized()]
        if not isinstance(self.place, core.CPUPlace) and any(x.is_cpu_place() for x in places):
            raise NoKernel(f"Paddle ran {op.type()} on the CPU instead")

    def _feed(self, names: list[str], arrays: list[Array]) -> None:
        for name, array in zip(names, arrays, strict=True):
            self.scope.var(name).get_tensor().set(_as_bits(array), self.place)

    def _fetch(self, slot: str, names: list[str]) -> list[Array]:
        arrays = []
        for tensor in (self.scope.var(name).get_tensor() for name in names):
            if 0 in tensor.shape():
                code = framework.paddle_type_to_proto_type.get(tensor._dtype(), tensor._dtype())
                arrays.append(np.empty(tensor.shape(), var_type(int(code)).dtype))
            elif tensor._is_initialized():
                array = np.array(tensor)
                arrays.append(array.view(bfloat16) if array.dtype == np.uint16 else array)
            else:
                raise WorkerFailed(f"Paddle left {slot} unwritten")
        return arrays


def _as_bits(array: Array) -> Array:
    array = np.asarray(array, order="C")
    return array.view(np.uint16) if array.dtype == bfloat16 else array


@contextmanager
def _poisoned_memory() -> Iterator[None]:
    """glibc fills new memory with 0x7f, so that an output left unwritten never passes as zeros.

    Only for a kernel: each read from a pipe allocates room for all the rest of its message.
    """
    _mallopt(_M_PERTURB, 0x80)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)


@contextmanager
def _raising(kind: type[PlaceError]) -> Iterator[None]:
    """Paddle's errors, without the stacks and the hints that surround their message."""
    try:
        yield
    except Exception as error:
        text = str(error).rpartition("Error Message Summary:")[2].strip("-\n ")
        message = re.split(r"\n| \(at /", text)[0] or repr(error)
        if _NO_KERNEL.search(message):
            kind = NoKernel
        elif "Unimplemented" in message:
            kind = Unsupported
        raise kind(f"Paddle raised {message}") from None
