"""The arrays of a sample, in one dtype."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample
from ..._declare.slots import BySlot, Slot
from ..._dtypes import Array, DType, convert, float32, int64, is_float
from ..._errors import BadValue
from ..._runtime.feeds import as_array
from .values import IGNORED, fill

_IGNORES = re.compile(r"ignore_(index|label)|padding_idx")


def typed_inputs(op: OpDef, sample: Sample, dtype: DType) -> Iterator[tuple[Slot, Any, bool]]:
    """Each input as an array, or as a Draw with its dtype and range, and whether it is data."""
    for slot, given in zip(op.inputs, (*sample.inputs, *[None] * len(op.inputs))):
        if given is None and not slot.is_optional:
            raise BadValue(f"the sample has no input {slot.name}")
        for spec in [] if given is None else given if isinstance(given, list) else [given]:
            options = slot.dtypes or (dtype,)
            own = next(each for each in (dtype, int64, float32, options[0]) if each in options)
            if isinstance(spec, Draw):
                own = own if spec.dtype is None else spec.dtype
                is_data = is_float(own) or (slot.dtypes is None and spec.dtype is None)
                yield slot, _ranged(replace(spec, dtype=own), op, slot), is_data
            else:
                array = as_array(spec)
                fits = slot.dtypes and array.dtype in slot.dtypes and not is_float(array.dtype)
                yield slot, array if fits else convert(array, own), False


def _ranged(spec: Draw, op: OpDef, slot: Slot) -> Draw:
    domain = slot.domain or (op.domain if slot.dtypes is None else None)
    if domain is None or spec.low is not None or spec.high is not None:
        return spec
    return replace(spec, low=domain[0], high=domain[1])


def typed_attrs(op: OpDef, sample: Sample, dtype: DType) -> dict[str, Any]:
    """An op with no data input takes the tested dtype as an attribute."""
    chosen = [attribute.name for attribute in op.attributes if attribute.is_dtype]
    if any(slot.dtypes is None for slot in op.inputs) or not chosen:
        return sample.attrs
    return {**sample.attrs, chosen[0]: dtype}


def ignored_label(op: OpDef, sample: Sample) -> int | None:
    """The label that the op leaves out, if an attribute names one."""
    attrs = op.parse_attrs(sample.attrs)
    return next((x for name, x in attrs.items() if _IGNORES.fullmatch(name)), None)


def arrays_of(
    op: OpDef,
    sample: Sample,
    dtype: DType,
    rng: np.random.Generator,
    pattern: str | None = None,
    backdrop: str | None = None,
) -> BySlot[Array]:
    """A pattern such as `Y:huge` is for one slot, or the last member of a list.

    A `backdrop` shares the elements with it.
    """
    target, _, pattern = (pattern or "").rpartition(":")
    arrays: BySlot[Array] = {}
    label = ignored_label(op, sample) if pattern in IGNORED else None
    inputs = [*typed_inputs(op, sample, dtype)]
    last = {slot.name: position for position, (slot, _, _) in enumerate(inputs)}
    for position, (slot, spec, is_data) in enumerate(inputs):
        array = spec
        if isinstance(spec, Draw):
            own = pattern if not target or last.get(target) == position else ""
            array = fill(spec, rng, own, position, is_data=is_data or target == slot.name)
            if backdrop:
                start = (array.size + 1) // 2 if own else 0
                other = fill(spec, rng, backdrop, position, is_data=is_data)
                array = np.append(array.ravel()[:start], other.ravel()[start:]).reshape(array.shape)
            if label is not None and not (is_data and slot.differentiable):
                array.flat[:: IGNORED[pattern]], label = convert(np.array(label), array.dtype), None
            array = spec.finished(array)
        arrays.setdefault(slot.name, []).append(array)
    return arrays
