"""Asking an op, without drawing any data, whether it takes a sample and how much work that is."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample
from ..._declare.slots import BySlot, members
from ..._dtypes import Array, DType, convert, float32
from ..._ir.dims import Shape
from ..._ir.effects import Effects
from ..._ir.evaluate import evaluate
from ..._ir.primitives.boxes import Suppress
from ..._ir.primitives.matrices import Elimination
from ..._ir.primitives.reductions import Contract
from ..._ir.tensor import Tensor, placeholder, topological_order
from ..._runtime.place import verify
from .arrays import typed_attrs, typed_inputs
from .values import ends

# No derived case has more elements in one node, more nodes, or more outputs.
MAX_WORK, MAX_NODES, MAX_OUTPUTS = 1 << 19, 1500, 40
# But for the few cases in which one size is both sides of a matrix.
MAX_SQUARE = 5 << 18
# Of a user's shape.
MAX_ELEMENTS = 1 << 31


class Outline(NamedTuple):
    """`work` is about the elements of the largest node. `shapes` are those of all the nodes."""

    work: float
    shapes: frozenset[Shape] = frozenset()
    outputs: tuple[Tensor, ...] = ()
    steps: int = 0


def usual_dtype(op: OpDef) -> DType:
    return float32 if float32 in op.dtypes else op.dtypes[-1]


def work_of(nodes: list[Tensor]) -> float:
    if len(nodes) > MAX_NODES:
        return math.inf
    # These do more work than they have elements, but each step of it is cheap.
    heavy = (x for x in nodes if isinstance(x.primitive, Contract | Suppress))
    work = [x.primitive.cost(x) / 16 for x in heavy]
    work += [x.primitive.cost(x) / 4 for x in nodes if isinstance(x.primitive, Elimination)]
    return max((*work, *(x.size for x in nodes)), default=0)


def outline(
    op: OpDef, sample: Sample, dtype: DType | None = None, limit: float = MAX_SQUARE
) -> Outline | None:
    """None if the op refuses the sample, or an index that could be drawn for it.

    Work past the `limit` is only known to be at least so much, and is not tried on any values.
    """
    try:
        return _outline(op, sample, usual_dtype(op) if dtype is None else dtype, limit)
    except Exception:
        # A body need not refuse politely what its samples never held.
        return None


def refusal(op: OpDef, sample: Sample) -> str:
    """Why the op refuses a sample of any size, if it does."""
    try:
        inputs = (x.shape for _, x, _ in typed_inputs(op, sample, usual_dtype(op)))
        if (size := max(map(math.prod, inputs), default=0)) > MAX_ELEMENTS:
            return f"an input has {size:,} elements, and the limit is {MAX_ELEMENTS:,}"
        _outline(op, sample, usual_dtype(op), math.inf)
    except Exception as error:
        return str(error) or repr(error)
    return ""


def _outline(op: OpDef, sample: Sample, dtype: DType, limit: float) -> Outline:
    specs = [(slot.name, spec) for slot, spec, _ in typed_inputs(op, sample, dtype)]
    if (largest := max((math.prod(x.shape) for _, x in specs), default=0)) > limit:
        return Outline(largest)
    affordable = min(limit, MAX_WORK)
    inputs: BySlot[Tensor] = {}
    for name, spec in specs:
        inputs.setdefault(name, []).append(placeholder(spec.shape, spec.dtype))

    def feeds(end: int) -> dict[Tensor, Array]:
        return {x: _filled(spec, end) for x, (_, spec) in zip(members(inputs), specs)}

    def read(x: Tensor) -> Array:
        # A call that is too much work is turned down whatever its outputs' sizes.
        is_small = work_of(topological_order([x])) <= affordable
        return evaluate([x], feeds(1))[0] if is_small else np.ones(x.shape, x.dtype)

    effects = Effects(read)
    outputs = members(op.trace(inputs, op.parse_attrs(typed_attrs(op, sample, dtype)), effects))
    nodes = topological_order([*outputs, *members(inputs)])
    work = math.inf if len(outputs) > MAX_OUTPUTS else work_of(nodes)
    conditions = [x for check in effects.checks for x in (check.failed, check.value)]
    if conditions and work <= affordable:
        reads_inputs = not {*members(inputs)}.isdisjoint(topological_order(conditions))
        # Sizes that were read from the greatest values do not fit the least.
        for end in (0, 1) if reads_inputs and not effects.reads_values else (1,):
            verify(effects.checks, evaluate(conditions, feeds(end)))
    return Outline(work, frozenset(x.shape for x in nodes), tuple(outputs), len(nodes))


def _filled(spec: Any, end: int) -> Array:
    if not isinstance(spec, Draw):
        return np.asarray(spec)
    assert spec.dtype is not None
    value = convert(np.array(ends(spec)[end]), spec.dtype)
    return spec.finished(np.broadcast_to(value, spec.shape))
