"""Checking a PyTorch function against a declared op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .._declare.opdef import OpDef
from .._declare.slots import BySlot
from .._errors import BadType
from .._program.builder import Builder
from .._runtime.place import Place
from .._runtime.reference import ReferencePlace
from ..testing._calls.invocation import Invocation, run
from ..testing._calls.report import Report
from ..testing._check import check_op
from .arrays import TORCH_DTYPES, dtype_names, to_array, to_tensor
from .library import definition_of
from .untrusted import UntrustedPlace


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
    dtypes = None if dtypes is None else dtype_names(dtypes)
    place = _FunctionPlace(function, device, switches.get("in_place", False))
    report = check_op(definition_of(op).type, place, dtypes, seed, cases=cases, **switches)
    # The command line knows nothing of the function.
    given = {"seed": seed, **({} if device == "cpu" else {"device": str(device)}), **switches}
    rest = ", ".join(f"{name}={value!r}" for name, value in given.items())
    replay = "check_function(..., [{0.dtype!r}], cases={0.case!r}, {1})"
    results = (replace(r, replay=r.replay and replay.format(r, rest)) for r in report.results)
    return replace(report, results=tuple(results))


class _FunctionPlace(UntrustedPlace):
    def __init__(self, function: Any, device: Any, in_place: bool) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__), device, in_place)
        self.function = function
        self.is_custom = isinstance(function, type) and issubclass(
            function, torch.autograd.Function
        )

    supported_dtypes = Place.supported_dtypes

    def apply(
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
        return op.call(call, inputs, attrs)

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
