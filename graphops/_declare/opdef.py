"""The record of one op, and tracing its body."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._dtypes import DType, bfloat16, float32, is_float, names, promote
from .._errors import BadDType, BadType, BadValue, OutOfMemory, unknown_name
from .._ir.autodiff import stop_gradient
from .._ir.dims import known
from .._ir.effects import Effects, recording
from .._ir.primitives.scalars import cast
from .._ir.tensor import Tensor
from .attributes import REQUIRED, Attribute
from .samples import Sample
from .slots import BySlot, Domain, Slot, as_given, members

MAX_RANK = 32
MAX_ELEMENTS = 2**48


@dataclass(eq=False)
class OpDef:
    type: str
    body: Callable[..., Any]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: tuple[Attribute, ...]
    dtypes: tuple[DType, ...]
    domain: Domain | None = None
    samples: tuple[Sample, ...] = ()
    special: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    reference: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        """The name of the builder in `graphops.ops`."""
        return self.body.__name__

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.body) or ""

    @property
    def caveat(self) -> str:
        """What a report must say of the formula that a kernel was held to."""
        return (
            ""
            if self.reference
            else "the op has no reference, so its formula itself is not checked"
        )

    @property
    def differentiable_inputs(self) -> list[Slot]:
        """Empty if the op has no gradient."""
        return self._differentiable(self.inputs) if self._differentiable(self.outputs) else []

    @property
    def differentiable_outputs(self) -> list[Slot]:
        return self._differentiable(self.outputs)

    def _differentiable(self, slots: tuple[Slot, ...]) -> list[Slot]:
        return [
            s for s in slots if s.differentiable and any(map(is_float, s.dtypes or self.dtypes))
        ]

    def parse_attrs(self, given: Mapping[str, Any] | None) -> dict[str, Any]:
        """Every attribute, checked, with defaults filled in. None stands for the default."""
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise BadType(f"the attributes must be a dict by name, got {type(given).__name__}")
        declared = {attribute.name: attribute for attribute in self.attributes}
        for name in given:
            if name not in declared:
                raise unknown_name("attribute", name, declared)
        attrs = {}
        for name, attribute in declared.items():
            if given.get(name) is not None:
                attrs[name] = attribute.parse(given[name])
            elif attribute.default is REQUIRED:
                raise BadValue(f"attribute {name} is missing")
            else:
                attrs[name] = attribute.default
        for name, value in given.items() if attrs.get("dtype") is bfloat16 else ():
            is_bits = isinstance(value, np.ndarray | np.generic) and value.dtype == np.uint16
            if is_bits and name in ("value", "values"):
                attrs[name] = declared[name].parse(value.view(bfloat16).astype(float32))
        return attrs

    def kernel_dtype(self, inputs: Mapping[str, list[Any]], attrs: Mapping[str, Any]) -> DType:
        """The dtype under which a place's kernel for this call is registered."""
        data = [x.dtype for s in self.inputs if s.dtypes is None for x in inputs.get(s.name, ())]
        if data:
            return promote(*data)
        chosen = [
            attrs[a.name] for a in self.attributes if a.is_dtype and attrs[a.name] is not None
        ]
        return next(iter(chosen + [x.dtype for x in members(inputs)]), float32)

    def trace(
        self, inputs: BySlot[Tensor], attrs: Mapping[str, Any], effects: Effects
    ) -> BySlot[Tensor]:
        """The op's outputs, each rounded to its dtype."""
        for slot in self.inputs:
            allowed = slot.dtypes or self.dtypes
            for x in inputs.get(slot.name, ()):
                if x.dtype not in allowed:
                    raise BadDType(
                        f"input {slot.name} must be one of {names(allowed)}, got {x.dtype}"
                    )
        try:
            with recording(effects):
                outputs = self.unrounded(inputs, attrs)
        except OverflowError as error:
            raise BadValue(f"a size or a value is too large: {error}") from error
        for x in members(outputs):
            check_shape(x.shape)
        return {name: [cast(x, x.dtype) for x in group] for name, group in outputs.items()}

    def infer(
        self, inputs: BySlot[Tensor], attrs: Mapping[str, Any], effects: Effects
    ) -> BySlot[Tensor]:
        """Tensors with the outputs' shapes and dtypes, for inputs that may have -1 sizes."""
        return self.trace(inputs, attrs, effects)

    def unrounded(self, inputs: BySlot[Tensor], attrs: Mapping[str, Any]) -> BySlot[Tensor]:
        frozen = {slot.name for slot in self.inputs if not slot.differentiable}
        inputs = {n: [*map(stop_gradient, xs)] if n in frozen else xs for n, xs in inputs.items()}
        outputs = self.call(self.body, inputs, attrs)
        for name, group in outputs.items():
            for x in group:
                if not isinstance(x, Tensor):
                    raise BadType(f"the body returned {type(x).__name__} for {name}, not a Tensor")
        return outputs

    def call(
        self, function: Callable[..., Any], inputs: BySlot[Any], attrs: Mapping[str, Any]
    ) -> BySlot[Any]:
        """Call the body or the reference, which share one signature."""
        given = as_given(self.inputs, inputs)
        result = function(
            *(given.get(slot.name) for slot in self.inputs),
            **{attribute.parameter: attrs[attribute.name] for attribute in self.attributes},
        )
        results = result if isinstance(result, tuple) and len(self.outputs) > 1 else (result,)
        if len(results) != len(self.outputs):
            declared = ", ".join(slot.name for slot in self.outputs)
            raise BadValue(f"expected a value for each of {declared}, got {len(results)}")
        return {
            slot.name: list(value) if slot.is_list else [value]
            for slot, value in zip(self.outputs, results)
            if value is not None or not slot.is_optional
        }


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > MAX_RANK:
        raise BadValue(f"a tensor can have up to {MAX_RANK} axes, got {len(shape)}")
    elements = 1
    for size in filter(known, shape):
        elements *= max(size, 1)
    if elements > MAX_ELEMENTS:
        raise OutOfMemory(f"shape {list(shape)} is too large; the limit is 2**48 elements")
