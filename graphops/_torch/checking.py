"""Checking a PyTorch function against a declared op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .._declare.opdef import OpDef
from .._declare.slots import BySlot
from .._dtypes import DType
from .._errors import BadType, PlaceError
from .._ir.tensor import Tensor
from .._program.builder import Builder
from .._runtime.place import Call, Place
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
) -> Report:
    """Check `function`, and its gradient by autograd, as a kernel of the op.

    It takes the builder's arguments and returns its outputs, with or without the intermediate
    ones. An `autograd.Function` gets the attributes by position, after the inputs.
    """
    if not callable(function):
        raise BadType(f"expected a function or an autograd.Function to check, got {function!r}")
    if dtypes is not None:
        listed = [dtypes] if isinstance(dtypes, str | torch.dtype) else dtypes
        dtypes = [
            str(x).removeprefix("torch.") if isinstance(x, torch.dtype) else x for x in listed
        ]
    place = _FunctionPlace(function, device)
    report = check_op(definition_of(op).type, place, dtypes, seed, cases=cases)
    # The command line knows nothing of the function.
    replay = "check_function(..., [{0.dtype!r}], cases={0.case!r}, seed={1})"
    return Report(
        tuple(replace(r, replay=r.replay and replay.format(r, seed)) for r in report.results)
    )


class _FunctionPlace(TorchPlace):
    def __init__(self, function: Any, device: Any) -> None:
        super().__init__(device)
        self.function = function
        self.is_custom = isinstance(function, type) and issubclass(
            function, torch.autograd.Function
        )
        self.name = getattr(function, "__name__", type(function).__name__)

    supported_dtypes = Place.supported_dtypes

    def precision(self, op_type: str, dtype: DType) -> int | None:
        return None if self.is_custom else super().precision(op_type, dtype)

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
            return self._completed(op, result, inputs, attrs)

        before = {slot: _bytes(xs) for slot, xs in inputs.items()}
        outputs = op.call(call, inputs, attrs)
        for slot, xs in inputs.items():
            if _bytes(xs) != before[slot]:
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

    def kept(self, result: torch.Tensor, like: Tensor) -> torch.Tensor:
        """A wrong shape or dtype stays as it is, for the checker to see."""
        return result.detach()


def _bytes(tensors: Iterable[torch.Tensor]) -> list[bytes]:
    return [to_array(x).tobytes() for x in tensors]
