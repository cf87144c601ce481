"""The op `<type>_grad`, derived from the forward op's body."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from .._dtypes import DTYPES, DType, is_float
from .._errors import BadValue
from .._ir.autodiff import alias, vjp
from .._ir.dims import shapes_agree
from .._ir.effects import Effects, current_effects
from .._ir.primitives.movement import broadcast_to
from .._ir.primitives.scalars import const
from .._ir.tensor import Tensor
from .opdef import OpDef
from .slots import GRAD, BySlot, Slot, members


class GradientDef(OpDef):
    """Takes the forward inputs and the outputs' gradients, and gives the inputs' gradients.

    It is also offered the forward outputs, as the `saved` slots, which hand-written kernels read.
    The derived body recomputes them; in one Program the compiler merges the two computations.
    """

    def __init__(self, forward: OpDef) -> None:
        if not forward.differentiable_inputs:
            raise BadValue(f"op {forward.type} has no gradient")
        self.forward = forward
        own = forward.inputs
        if isinstance(forward, GradientDef):
            own = tuple(slot for slot in own if slot not in forward.saved)
        taken = {slot.name for slot in own}
        self.saved: tuple[Slot, ...] = tuple(
            Slot(s.name, (*DTYPES,), differentiable=False, is_list=s.is_list, is_optional=True)
            for s in forward.outputs
            if s.name not in taken and not isinstance(forward, GradientDef)
        )
        # By forward output, the slot that takes its gradient.
        self.upstream: dict[str, Slot] = {}
        floats = tuple(filter(is_float, DTYPES))
        for slot in forward.differentiable_outputs:
            name = slot.name + GRAD
            while name in taken:
                name += GRAD
            taken.add(name)
            self.upstream[slot.name] = Slot(name, floats, is_list=slot.is_list, is_optional=True)
        super().__init__(
            type=f"{forward.type}_grad",
            body=forward.body,
            inputs=(*own, *self.saved, *self.upstream.values()),
            outputs=tuple(replace(s, name=s.name + GRAD) for s in forward.differentiable_inputs),
            attributes=forward.attributes,
            dtypes=forward.dtypes,
        )

    def forward_inputs(self, inputs: Mapping[str, list[Any]]) -> BySlot[Any]:
        extra = {slot.name for slot in (*self.saved, *self.upstream.values())}
        return {name: group for name, group in inputs.items() if name not in extra}

    def kernel_dtype(self, inputs: Mapping[str, list[Any]], attrs: Mapping[str, Any]) -> DType:
        return self.forward.kernel_dtype(self.forward_inputs(inputs), attrs)

    def infer(
        self, inputs: BySlot[Tensor], attrs: Mapping[str, Any], effects: Effects
    ) -> BySlot[Tensor]:
        # Broadcasting cannot be undone while sizes are unknown, but the result's shape is plain.
        self._seeds(self.forward.infer(self.forward_inputs(inputs), attrs, effects), inputs)
        return {name + GRAD: group for name, group in self._varying(inputs).items()}

    def unrounded(self, inputs: BySlot[Tensor], attrs: Mapping[str, Any]) -> BySlot[Tensor]:
        own = {name: [*map(alias, xs)] for name, xs in self.forward_inputs(inputs).items()}
        outputs = self.forward.unrounded(own, attrs)
        current_effects().saved += members(outputs)
        varying = self._varying(own)
        floats = [x for x in members(varying) if is_float(x.dtype)]
        found = dict(zip(floats, vjp(self._seeds(outputs, inputs), floats, members(own))))

        def gradient(x: Tensor) -> Tensor:
            result = found.get(x)
            return broadcast_to(const(0, x.dtype), x.shape) if result is None else result

        return {name + GRAD: [*map(gradient, group)] for name, group in varying.items()}

    def _varying(self, inputs: BySlot[Tensor]) -> BySlot[Tensor]:
        return {
            slot.name: inputs[slot.name]
            for slot in self.forward.differentiable_inputs
            if any(is_float(x.dtype) for x in inputs.get(slot.name, ()))
        }

    def _seeds(
        self, outputs: BySlot[Tensor], inputs: BySlot[Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        seeds = []
        for name, slot in self.upstream.items():
            if slot.name not in inputs:
                continue
            values, given = outputs.get(name, []), inputs[slot.name]
            if len(values) != len(given) or not all(
                shapes_agree(y.shape, g.shape) for y, g in zip(values, given)
            ):
                want, got = (", ".join(str(list(x.shape)) for x in xs) for xs in (values, given))
                raise BadValue(f"{slot.name} must have the shape of {name}, {want}, got {got}")
            seeds += [(y, g) for y, g in zip(values, given) if is_float(y.dtype)]
        if not seeds:
            wanted = " or ".join(slot.name for slot in self.upstream.values())
            raise BadValue(f"expected {wanted}, the gradient of a float output")
        return seeds


@cache
def gradient_of(forward: OpDef) -> GradientDef:
    return GradientDef(forward)
