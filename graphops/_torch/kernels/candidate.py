"""A candidate as a place, with its reference beside it for a second opinion."""

import math
import re
import time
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
from .signature import Signature

NO_BACKWARD = "has no backward pass, as its results have no grad_fn"
# A case in which one call would take longer is skipped, so that a slow kernel is not called hung.
SLOWEST_CALL = 10.0
# A row up to this long is one block, which takes about as long as a shorter one.
BLOCK = 1024
_ABOUT_LAYOUT = re.compile(r"contiguous|stride|align|single memory location", re.IGNORECASE)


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
    # Those of the candidate's latest call.
    strides: dict[str, Shape]

    def results(
        self, call: Call, arrays: BySlot[Array], *, as_last_laid_out: bool
    ) -> BySlot[Array] | None:
        tensors = {slot: to_tensor(x.copy()).to(self.device) for slot, [x] in arrays.items()}
        if as_last_laid_out:
            tensors = {slot: _with_strides(x, self.strides[slot]) for slot, x in tensors.items()}
        try:
            results = self._run(call, {slot: [x] for slot, x in tensors.items()})
        except PlaceError:
            return None
        return {slot: [*map(to_array, results[slot])] for slot in call.outputs}


def _with_strides(x: torch.Tensor, strides: Shape) -> torch.Tensor:
    y = x.new_empty_strided(x.shape, strides)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    y[distinct] = x[distinct]
    return y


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
        self._peer.strides = {slot: x.stride() for slot, [x] in inputs.items()}
        start = time.perf_counter()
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
            old = (*old[:-1], *(max(size, BLOCK) for size in old[-1:]))
            return math.prod(max(b / max(a, 1), 1) for a, b in zip(old, new))

        times = self._seconds.get(call.op_type, {}).items()
        guesses = (time * max(map(growth, shapes, _shapes(call))) for shapes, time in times)
        return min(guesses, default=0) > SLOWEST_CALL


def _shapes(call: Call) -> tuple[Shape, ...]:
    return tuple(x.shape for x in members(call.inputs))
