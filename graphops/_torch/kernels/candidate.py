"""A candidate as a place, with its reference beside it for a second opinion."""

import math
import re
import time
from collections.abc import Callable
from typing import Any

import torch

from ..._declare.opdef import OpDef
from ..._declare.slots import BySlot, members
from ..._dtypes import DTYPES, Array, DType
from ..._errors import PlaceError, Unsupported
from ..._ir.dims import Shape
from ..._runtime.place import Call
from ..arrays import to_array, to_tensor
from ..untrusted import UntrustedPlace
from .agreement import agrees, joined
from .signature import Signature

NO_BACKWARD = "has no backward pass, as its results have no grad_fn"
# A case in which one call would take longer is skipped, so that a slow kernel is not called hung.
SLOWEST_CALL = 5.0
_ABOUT_LAYOUT = re.compile(r"contiguous|stride|align", re.IGNORECASE)


class FunctionPlace(UntrustedPlace):
    def __init__(
        self, name: str, function: Any, signature: Signature, in_place: bool, strided: bool = True
    ) -> None:
        super().__init__(name, signature.device, in_place, strided)
        self._call = signature.bound(function)

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return (*DTYPES,)

    def apply(self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Any) -> BySlot[torch.Tensor]:
        results = self._call({name: x for name, [x] in inputs.items()})
        if len(results) != len(op.outputs):
            raise PlaceError(
                f"{self.name} gave {len(results)} results, and the reference {len(op.outputs)}"
            )
        return {slot.name: [y] for slot, y in zip(op.outputs, results)}


class _Reference(FunctionPlace):
    """`last` is the candidate's latest call."""

    last: tuple[Call, BySlot[torch.Tensor]]

    def results(self, call: Call, arrays: BySlot[Array]) -> BySlot[Array] | None:
        return self._on(call, arrays, lambda x: to_tensor(x.copy()).to(self.device))

    def errs_on_last_layout(self) -> bool:
        """As the gradient of PyTorch's own batch norm does, for some views with an axis of one."""

        def same_view(x: torch.Tensor) -> torch.Tensor:
            storage = x.untyped_storage().clone()
            return x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())

        strided = self._on(*self.last, same_view)
        dense = self._on(*self.last, lambda x: x.clone(memory_format=torch.contiguous_format))
        if not (strided and dense):
            return False
        return not agrees(joined(members(strided)), joined(members(dense)))

    def _on(
        self, call: Call, inputs: BySlot[Any], copy: Callable[..., Any]
    ) -> BySlot[Array] | None:
        try:
            results = self._run(call, {slot: [*map(copy, xs)] for slot, xs in inputs.items()})
        except PlaceError:
            return None
        return {slot: [*map(to_array, results[slot])] for slot in call.outputs}


class Candidate(FunctionPlace):
    _peer: _Reference

    def __init__(
        self, name: str, function: Any, signature: Signature, in_place: bool, strided: bool
    ) -> None:
        super().__init__(name, function, signature, in_place, strided)
        self._peer = _Reference("the reference", signature.reference, signature, in_place=True)
        # The shortest time so far, by kernel and shapes.
        self._seconds: dict[str, dict[tuple[Shape, ...], float]] = {}

    def apply(self, op: OpDef, inputs: BySlot[torch.Tensor], attrs: Any) -> BySlot[torch.Tensor]:
        outputs = super().apply(op, inputs, attrs)
        floats = [y for y in members(outputs) if torch.is_tensor(y) and y.is_floating_point()]
        is_wanted = floats and any(x.requires_grad for x in members(inputs))
        if is_wanted and not any(y.requires_grad for y in floats):
            raise PlaceError(f"{self.name} {NO_BACKWARD}; check it with backward=False")
        return outputs

    def _run(self, call: Call, inputs: BySlot[torch.Tensor]) -> BySlot[torch.Tensor]:
        start, self._peer.last = time.perf_counter(), (call, inputs)
        try:
            results = super()._run(call, inputs)
        except PlaceError as error:
            cause, is_dense = error.__cause__, all(x.is_contiguous() for x in members(inputs))
            is_refusal = isinstance(cause, AssertionError) or _ABOUT_LAYOUT.search(str(cause))
            if is_refusal and not is_dense:
                raise Unsupported(str(error)) from None
            if cause is None:
                raise
            hint = " (`sizes` can say what it supports)" * (call.op_type in self._seconds)
            problem = f"{self.name} raised {type(cause).__name__}: {cause}{hint * is_dense}"
            raise PlaceError(problem) from cause
        times, shapes = self._seconds.setdefault(call.op_type, {}), _shapes(call)
        times[shapes] = min(time.perf_counter() - start, times.get(shapes, math.inf))
        return results

    def is_too_slow(self, call: Call) -> bool:
        """Whether each call so far, scaled by how much its axes grow, says so."""

        def growth(old: Shape, new: Shape) -> float:
            return math.prod(max(b / max(a, 1), 1) for a, b in zip(old, new))

        times = self._seconds.get(call.op_type, {}).items()
        guesses = (time * max(map(growth, shapes, _shapes(call))) for shapes, time in times)
        return min(guesses, default=0) > SLOWEST_CALL


def _shapes(call: Call) -> tuple[Shape, ...]:
    return tuple(x.shape for x in members(call.inputs))
