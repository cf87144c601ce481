"""Turning a case into a call on arrays of one dtype."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample
from ..._declare.slots import BySlot, Slot, members
from ..._dtypes import Array, DType, convert, float32, int64, is_float
from ..._errors import BadValue, GraphOpsError
from ..._ir.primitives.reductions import Contract
from ..._ir.tensor import topological_order
from ..._runtime.feeds import as_array
from .._cases.derive import Case, draws
from .._cases.values import DUPLICATES, fill, patterns_for
from .invocation import Invocation, Traces
from .judge import call_reference

# A derived case with more elements in one node, or more products in all, is not worth its time.
MAX_WORK = 1 << 21
MAX_OUTPUTS = 40
# References may be plain loops, so they are only asked about derived cases up to this size.
REFERENCE_WORK = 1 << 13


class Refused(BadValue):
    """A declared sample does not apply to the dtype under test."""


@dataclass(frozen=True)
class Instance:
    sample: Sample
    invocation: Invocation
    reference: BySlot[Array] | None


def generator(seed: int, *names: str) -> np.random.Generator:
    """The same numbers in every process."""
    return np.random.default_rng([seed % 2**64, *(zlib.crc32(name.encode()) for name in names)])


def instantiate(
    op: OpDef, case: Case, dtype: DType, seed: int, traces: Traces | None = None
) -> Instance | None:
    """None if the op refuses a derived case. For a declared one it raises Refused."""
    if case.pattern not in (None, DUPLICATES, *patterns_for(dtype)):
        return None
    for sample in case.candidates:
        sizes = (math.prod(spec.shape) for spec in draws(sample))
        if not case.is_declared and max(sizes, default=0) > MAX_WORK // 8:
            continue
        arrays = _arrays(op, sample, dtype, case.pattern, generator(seed, op.type, case.id))
        try:
            invocation = Invocation(op, arrays, _attrs(op, sample, dtype), traces)
        except GraphOpsError as error:
            if case.is_declared:
                raise Refused(f"op {op.type} refuses {case.id} in {dtype}: {error}") from error
            continue
        nodes = topological_order(members(invocation.outputs))
        work = max(
            (x.primitive.cost(x) if isinstance(x.primitive, Contract) else x.size for x in nodes),
            default=0,
        )
        if not case.is_declared and (
            work > MAX_WORK or len(members(invocation.outputs)) > MAX_OUTPUTS
        ):
            continue
        is_predictable = invocation.effects.rng_key not in set(nodes)
        if not (op.reference and is_predictable and (case.is_declared or work <= REFERENCE_WORK)):
            return Instance(sample, invocation, None)
        try:
            return Instance(sample, invocation, call_reference(invocation))
        except Exception as error:
            if case.is_declared:
                raise RuntimeError(f"its reference raised {error!r}") from error
    return None


def _attrs(op: OpDef, sample: Sample, dtype: DType) -> dict[str, Any]:
    """An op with no data input takes the tested dtype as an attribute."""
    chosen = [attribute.name for attribute in op.attributes if attribute.is_dtype]
    if any(slot.dtypes is None for slot in op.inputs) or not chosen:
        return sample.attrs
    return {**sample.attrs, chosen[0]: dtype}


def _arrays(
    op: OpDef, sample: Sample, dtype: DType, pattern: str | None, rng: np.random.Generator
) -> BySlot[Array]:
    arrays: BySlot[Array] = {}
    for slot, given in zip(op.inputs, (*sample.inputs, *[None] * len(op.inputs))):
        if given is None and not slot.is_optional:
            raise BadValue(f"the sample has no input {slot.name}")
        for spec in [] if given is None else given if isinstance(given, list) else [given]:
            own = _dtype_of(slot, dtype)
            if isinstance(spec, Draw):
                own = own if spec.dtype is None else spec.dtype
                is_data = is_float(own) or (slot.dtypes is None and spec.dtype is None)
                spec = _ranged(replace(spec, dtype=own), op, slot)
                array = fill(spec, rng, pattern, len(members(arrays)), is_data=is_data)
            else:
                array = as_array(spec)
                fits = slot.dtypes and array.dtype in slot.dtypes and not is_float(array.dtype)
                array = array if fits else convert(array, own)
            arrays.setdefault(slot.name, []).append(array)
    return arrays


def _dtype_of(slot: Slot, tested: DType) -> DType:
    options = slot.dtypes or (tested,)
    return next(each for each in (tested, int64, float32, options[0]) if each in options)


def _ranged(spec: Draw, op: OpDef, slot: Slot) -> Draw:
    domain = slot.domain or (op.domain if slot.dtypes is None else None)
    if domain is None or spec.low is not None or spec.high is not None:
        return spec
    return replace(spec, low=domain[0], high=domain[1])
