"""Turning a case into a call on arrays of one dtype."""

import math
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..._declare.gradient import GradientDef
from ..._declare.opdef import OpDef
from ..._declare.samples import Sample
from ..._declare.slots import BySlot, members
from ..._dtypes import Array, DType, is_narrow
from ..._errors import BadValue, GraphOpsError
from ..._ir.tensor import topological_order
from .._cases.arrays import arrays_of, typed_attrs, typed_inputs
from .._cases.case import Case
from .._cases.outline import MAX_OUTPUTS, MAX_WORK, work_of
from .._cases.sizes import samples_of
from .._cases.support import Support
from .._cases.values import DUPLICATES, IGNORED, patterns_for
from .._cases.variants import draws
from .invocation import Invocation, Traces
from .judge import call_reference
from .report import Status

# References may be plain loops, so they are only asked about derived cases up to this size.
REFERENCE_WORK = 1 << 13
SHARED_ELEMENTS = 1 << 16


class Refused(BadValue):
    """A case cannot be run, and gets this status."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Instance:
    sample: Sample
    invocation: Invocation
    reference: BySlot[Array] | None


def generator(seed: int, *names: str) -> np.random.Generator:
    """The same numbers in every process."""
    return np.random.default_rng([seed % 2**64, *(zlib.crc32(name.encode()) for name in names)])


def applies(op: OpDef, case: Case, dtype: DType) -> bool:
    """Whether the case means anything in this dtype, as NaN does not among integers."""
    target, _, pattern = (case.pattern or "").rpartition(":")
    if case.needs_half and not is_narrow(dtype):
        return False
    inputs = typed_inputs(op, case.candidates[0], dtype) if target else ()
    own = next((spec.dtype for slot, spec, _ in inputs if slot.name == target), dtype)
    return pattern in ("", DUPLICATES, *IGNORED, *patterns_for(own))


def instantiate(
    op: OpDef,
    case: Case,
    dtype: DType,
    seed: int,
    traces: Traces | None = None,
    support: Support = Support(),  # noqa: B008 - it is frozen
    backdrop: str | None = None,
) -> Instance:
    """The first of the case's candidates that can be run. If there is none, it raises Refused."""
    refusals = []
    for sample in case.candidates:
        try:
            if objection := support.objection(op, sample):
                raise Refused("unsupported", objection)
            _require_small(case, max((math.prod(x.shape) for x in draws(sample)), default=0))
            rng = generator(seed, op.type, case.id)
            arrays = arrays_of(op, sample, dtype, rng, case.pattern, backdrop)
            return _instance(op, case, sample, dtype, arrays, traces)
        except Refused as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else Refused("dropped", "the sample has no such axis")


def shared_instance(series: Hashable, id: str, make: Callable[[], Instance]) -> Instance:
    """The forward, gradient and rule checks of a series come in turn, and make the same calls."""
    kept = _last_instances(series)
    if id in kept:
        return kept[id]
    instance = make()
    invocation = instance.invocation
    if sum(x.size for x in (*invocation.feeds, *members(invocation.outputs))) <= SHARED_ELEMENTS:
        kept[id] = instance
    return instance


@lru_cache(1)
def _last_instances(series: Hashable) -> dict[str, Instance]:
    return {}


def sample_invocations(op: OpDef, dtype: DType) -> Iterator[Invocation]:
    """A call for each declared sample that the op takes, for a place to try its kernels on."""
    if isinstance(op, GradientDef):
        for forward in sample_invocations(op.forward, dtype):
            if forward.varying and forward.weighted:
                yield forward.backward(forward.cotangents(generator(0)), with_saved=False)
        return
    for sample in samples_of(op):
        with suppress(GraphOpsError):
            arrays = arrays_of(op, sample, dtype, generator(0))
            yield Invocation(op, arrays, typed_attrs(op, sample, dtype))


def _instance(
    op: OpDef,
    case: Case,
    sample: Sample,
    dtype: DType,
    arrays: BySlot[Array],
    traces: Traces | None,
) -> Instance:
    try:
        invocation = Invocation(op, arrays, typed_attrs(op, sample, dtype), traces)
    except GraphOpsError as error:
        if case.is_declared:
            raise Refused("skip", f"op {op.type} refuses {case.id} in {dtype}: {error}") from error
        raise Refused("dropped", f"the op refuses it: {error}") from error
    nodes = topological_order(members(invocation.outputs))
    work = work_of(nodes)
    _require_small(case, math.inf if len(members(invocation.outputs)) > MAX_OUTPUTS else work)
    is_predictable = invocation.effects.rng_key not in set(nodes)
    if not (op.reference and is_predictable and (case.is_declared or work <= REFERENCE_WORK)):
        return Instance(sample, invocation, None)
    try:
        return Instance(sample, invocation, call_reference(invocation))
    except Exception as error:
        if case.is_declared:
            raise RuntimeError(f"its reference raised {error!r}") from error
        raise Refused("dropped", f"the reference refuses it: {error!r}") from error


def _require_small(case: Case, work: float) -> None:
    if work > MAX_WORK and not (case.is_declared or case.is_sized):
        raise Refused("dropped", "it is too large to be worth its time")
