"""Holding a user's op to the trace that a general plan was made from.

A body can tell a symbol from an int, by `type` or `str`, and can read things that change. So for
each new set of sizes it is traced again by itself, which costs little beside planning a Program.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from .._declare.opdef import OpDef
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType
from .._ir.autodiff import CustomGradient
from .._ir.dims import Shape
from .._ir.effects import Effects
from .._ir.symbols import computed
from .._ir.tape import Unrepeatable
from .._ir.tensor import Input, Tensor, placeholder, topological_order


def is_built_in(definition: OpDef) -> bool:
    """The tests hold each of these to its outline."""
    return str(definition.body.__module__).startswith(("graphops_op_defs.", "graphops._runtime."))


def require_same_trace(
    definition: OpDef, inputs: BySlot[Tensor], attrs: Mapping[str, Any], read: Sequence[Any]
) -> None:
    """A guard: with plain sizes, the body does what it does with symbols. It reads `read`."""
    types = {slot: [(x.shape, x.dtype) for x in xs] for slot, xs in inputs.items()}
    call = definition.trace, types, dict(attrs), read
    if not computed(operator.eq, _outline(*call), computed(_outline, *call)):
        raise Unrepeatable(f"op {definition.type} tells symbols from numbers")


def _outline(
    trace: Callable[..., BySlot[Tensor]],
    types: BySlot[tuple[Shape, DType]],
    attrs: Mapping[str, Any],
    read: Sequence[Any],
) -> list[object]:
    """Each node of the op's graph, and then the numbers of those that it gives, reads or checks."""
    inputs = {slot: [placeholder(*type) for type in group] for slot, group in types.items()}
    asked: list[Tensor] = []

    def reader(x: Tensor) -> Array:
        asked.append(x)
        return np.fromiter([read[len(asked) - 1]], object)

    effects = Effects(reader)
    outputs = members(trace(inputs, attrs, effects))
    roots = [outputs, asked, [x for c in effects.checks for x in (c.failed, c.value)]]
    nodes = topological_order([*members(inputs), effects.rng_key, *chain(*roots)])
    number = {x: i for i, x in enumerate(nodes)}.__getitem__
    rows = [
        (
            None if isinstance(x.primitive, Input | CustomGradient) else x.primitive,
            (*map(number, x.args),),
            *(x.shape, x.dtype, x.storage),
        )
        for x in nodes
    ]
    return [*rows, *((*map(number, group),) for group in roots)]
