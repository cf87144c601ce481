"""One registered kernel, and holding it to the form of its op."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .._declare.opdef import OpDef
from .._declare.slots import BySlot, as_given, members
from .._dtypes import Array, DType, bfloat16
from .._errors import BadResult, PlaceError, Unsupported, unknown_name
from .._runtime.memory import HostMemory

Function: TypeAlias = Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any]


@dataclass(frozen=True)
class Kernel:
    """`in_place` maps an output slot to an input slot whose memory the kernel lets it share."""

    place: str
    op: OpDef
    dtype: DType
    function: Function
    origin: str
    strided: bool
    in_place: Mapping[str, str]
    precision: int | None
    sizes: Mapping[str, Any]
    ulps: Mapping[str, float]
    flushes: frozenset[DType]
    memory: HostMemory = field(default_factory=HostMemory)

    def __str__(self) -> str:
        return f"the {self.dtype} {self.op.type} kernel of place {self.place}"

    def __call__(
        self, inputs: BySlot[Any], outputs: BySlot[Any], attrs: Mapping[str, Any]
    ) -> BySlot[Array | None]:
        """The arrays that the kernel gave back, with None for each output filled in place."""
        filled = as_given(self.op.outputs, {slot: list(ys) for slot, ys in outputs.items()})
        given = as_given(self.op.inputs, {slot: list(xs) for slot, xs in inputs.items()})
        try:
            returned = self.function(given, filled, dict(attrs))
        except NotImplementedError as error:
            raise Unsupported(f"{self} does not cover this call: {error}") from None
        except PlaceError as error:
            raise PlaceError(f"{self}: {error}") from None
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames[1:] if frame.filename == frames[1].filename]
            where = f" (at {own[-1].filename}:{own[-1].lineno})" if own else ""
            raise PlaceError(f"{self} raised {type(error).__name__}: {error}{where}") from error
        # `return np.tanh(x, out=y)` has filled its output, and `outputs["Out"] = y` returns one.
        if returned is None or any(returned is y for y in members(outputs)):
            returned = filled
        if not isinstance(returned, Mapping):
            raise BadResult(
                f"{self} returned a {type(returned).__name__}; it must fill its outputs in place, "
                "or return a dict of arrays by slot"
            )
        declared = [slot.name for slot in self.op.outputs]
        for slot in returned.keys() - declared:
            raise BadResult(f"{self} returned an {unknown_name('output slot', slot, declared)}")
        return {slot: self._results(slot, returned.get(slot), ys) for slot, ys in outputs.items()}

    def _results(self, slot: str, value: Any, outputs: list[Any]) -> list[Array | None]:
        if value is None:
            raise BadResult(f"{self} returned no {slot}")
        values = value if isinstance(value, list | tuple) else [value]
        if len(values) != len(outputs):
            raise BadResult(
                f"{self} returned {len(values)} arrays for {slot}, expected {len(outputs)}"
            )
        return [None if x is y else self._result(slot, x, y) for x, y in zip(values, outputs)]

    def _result(self, slot: str, value: Any, output: Any) -> Array:
        if not isinstance(value, np.ndarray | np.generic):
            raise BadResult(f"{self} returned a {type(value).__name__} for {slot}, not an array")
        array = np.asarray(value)
        if array.dtype == np.uint16 and output.dtype == bfloat16:
            array = array.view(bfloat16)
        if (array.shape, array.dtype) != (output.shape, output.dtype):
            raise BadResult(
                f"{self} returned {array.dtype}{list(array.shape)} for {slot}, "
                f"expected {output.dtype}{list(output.shape)}"
            )
        return array
