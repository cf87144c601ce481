"""PaddlePlace."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op, is_installed
from .._declare.slots import GRAD, BySlot, members
from .._dtypes import ALL, Array, DType, convert, float64
from .._errors import BadResult, BadType, PlaceError
from .._runtime.place import Call, Graph, Runner, Step
from .._runtime.reference import ReferencePlace
from .._runtime.stepwise import StepwisePlace
from .request import Request, Signature, forward_of, promoted, request_for, unwritten
from .worker import Crashed, Worker, WorkerFailed

_FLOAT32_BITS = 24


class PaddlePlace(StepwisePlace):
    """Runs each op and its gradient on Paddle's own kernels for `device`.

    That is `cpu`, `xpu:0`, `gpu:0`, or a plug-in's name. Paddle has a process of its own, so
    this one keeps its `paddle` module, real or a stub, and outlives a crash.
    """

    _draws_its_own = True

    def __init__(self, device: str = "cpu") -> None:
        if not isinstance(device, str):
            raise BadType(f"a Paddle device is a name such as 'cpu' or 'xpu:0', got {device!r}")
        self.device, self.name = device, f"paddle:{device}"
        self._worker = Worker(f"{__package__}.device:Device", device, preload=device == "cpu")
        self._signatures: dict[str, Signature | None] = {}
        try:
            self._libraries = (f"paddle {self._worker.ask('version')}",)
        except WorkerFailed as error:
            hint = "; install graphops[paddle]" if "No module named 'paddle'" in str(error) else ""
            raise PlaceError(f"Paddle did not start: {error}{hint}") from None

    def _signature(self, op: OpDef) -> Signature | None:
        # A user's op of the same name may mean something else.
        if not is_installed(op):
            return None
        if op.type not in self._signatures:
            try:
                found = self._worker.ask("signature", op.type)
            except Crashed:
                # An earlier kernel spoilt the memory of that process.
                found = self._worker.ask("signature", op.type)
            self._signatures[op.type] = found if found and found.fits(op) else None
        return self._signatures[op.type]

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        if not (dtypes := super().supported_dtypes(op_type)):
            return ()
        op = find_op(op_type)
        if not (signature := self._signature(forward_of(op))):
            return ()
        names = signature.gradient_dtypes if isinstance(op, GradientDef) else signature.dtypes
        return tuple(dtype for dtype in dtypes if dtype in ALL and dtype.name in names)

    def precision(self, op_type: str, dtype: DType) -> int | None:
        """Paddle keeps most float attributes in float32, whatever the tensors are."""
        op = forward_of(find_op(op_type))
        if dtype == float64 and (signature := self._signature(op)):
            kinds = {signature.attributes.get(attribute.name) for attribute in op.attributes}
            return _FLOAT32_BITS if kinds & {"FLOAT", "FLOATS"} else None
        return None

    def _without_gradient(self, op_type: str) -> Collection[str]:
        signature = self._signature(find_op(op_type))
        return signature.without_gradient if signature else ()

    def compile(self, graph: Graph) -> Runner:
        """A gradient kernel is asked only for what is used, as in Paddle."""
        used = {*graph.outputs, *(x for call in graph.calls for x in members(call.inputs))}

        def narrowed(call: Call) -> Call:
            outputs = {slot: ys for slot, ys in call.outputs.items() if used.intersection(ys)}
            is_gradient = isinstance(call.definition, GradientDef)
            return replace(call, outputs=outputs) if is_gradient and outputs else call

        return super().compile(replace(graph, calls=[*map(narrowed, graph.calls)]))

    def step(self, call: Call) -> Step:
        signature = self._signature(forward_of(call.definition))
        assert signature is not None

        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            results = self._run(request_for(call, signature, inputs, key))
            for slot, dtype in promoted(call).items():
                if (dxs := results.get(slot + GRAD)) and dxs[0].dtype == dtype:
                    results[slot + GRAD] = [convert(dxs[0], call.inputs[slot][0].dtype)]
            if missing := unwritten(call):
                ours = ReferencePlace().step(call)(inputs, key)
                results |= {slot: ours[slot] for slot in missing}
            for slot, ys in call.outputs.items():
                got, due = (
                    ", ".join(f"{y.dtype}{list(y.shape)}" for y in group)
                    for group in (results[slot], ys)
                )
                if got != due:
                    raise BadResult(f"{slot} is {got}, expected {due}")
            return results

        return step

    def _run(self, request: Request) -> BySlot[Array]:
        try:
            results: BySlot[Array] = self._worker.ask("run", request)
        except Crashed as crash:
            # A kernel that writes out of bounds is often found out by a later one.
            self._worker.ask("run", request)
            doubt = "but not on a second try, so an earlier call may have spoilt its memory"
            raise Crashed(f"{crash}, {doubt}") from None
        return results

    def __repr__(self) -> str:
        return f"PaddlePlace({self.device!r})"
