"""One run of a Program with branches or loops, as a single Graph of the ops that it executed."""

from dataclasses import dataclass

from .._declare.slots import BySlot, members
from .._dtypes import Array, DType, int64
from .._ir.dims import Shape
from .._ir.effects import Effects
from .._ir.evaluate import evaluate
from .._ir.primitives.scalars import const
from .._ir.tensor import Tensor, placeholder
from .._runtime.place import Call, Step
from .._runtime.reference import ReferencePlace
from .._runtime.stepwise import StepwisePlace


@dataclass(frozen=True, eq=False)
class Traced:
    """A value, and how it follows from what was uploaded."""

    tensor: Tensor
    array: Array

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> DType:
        return self.array.dtype


class UnrollingPlace(StepwisePlace):
    """Computes with NumPy, and keeps the `calls` that it made and the `feeds` of their graph."""

    name = "reference"

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.feeds: dict[Tensor, Array] = {}

    def step(self, call: Call) -> Step:
        compute = ReferencePlace().step(call)

        def step(inputs: BySlot[Traced], key: Array | None) -> BySlot[Traced]:
            known = {x.tensor: x.array for x in members(inputs)}
            tensors = {slot: [x.tensor for x in xs] for slot, xs in inputs.items()}
            effects = Effects(lambda x: evaluate([x], known)[0], const(int(key or 0), int64))
            outputs = call.definition.trace(tensors, call.attrs, effects)
            self.calls.append(
                Call(call.definition, tensors, outputs, call.attrs, effects, call.origin)
            )
            arrays = compute({slot: [x.array for x in xs] for slot, xs in inputs.items()}, key)
            return {slot: [*map(Traced, ys, arrays[slot])] for slot, ys in outputs.items()}

        return step

    def holds(self, value: object) -> bool:
        return isinstance(value, Traced)

    def upload(self, array: Array) -> Traced:
        x = placeholder(array.shape, array.dtype)
        self.feeds[x] = array
        return Traced(x, array)

    def download(self, value: Traced) -> Array:
        return value.array

    def duplicate(self, value: Traced) -> Traced:
        return value
