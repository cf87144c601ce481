"""One call of an op as ONNX nodes."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..._declare.gradient import GradientDef
from ..._declare.opdef import OpDef
from ..._declare.registry import is_installed
from ..._declare.slots import BySlot, members
from ..._ir.tensor import Tensor
from ..._program.variable import VarType
from ..._runtime.place import Call
from . import elementwise, images, layers, movement, random, reductions
from .builder import Builder, Declined, Value
from .common import Converter
from .lowering import lower

CONVERTERS: dict[str, Converter] = {
    op_type: converter
    for family in (elementwise, images, layers, movement, random, reductions)
    for op_type, converter in family.ROWS.items()
}


def convert(
    g: Builder,
    op: OpDef,
    inputs: BySlot[Value],
    attrs: Mapping[str, Any],
    wanted: BySlot[Tensor],
    lowered: Callable[[list[str]], BySlot[Value]],
) -> BySlot[Value]:
    """The `wanted` outputs. `lowered` gives the slots that no converter does."""
    found: BySlot[Any] = {}
    # A user's op of the same name may mean something else.
    if op.type in CONVERTERS and not isinstance(op, GradientDef) and is_installed(op):
        with suppress(Declined):
            found = op.call(partial(CONVERTERS[op.type], g), inputs, attrs)
    if rest := [slot for slot in wanted if None in found.get(slot, [None])]:
        found |= lowered(rest)
    return {slot: [*map(partial(_typed, g), found[slot], ys)] for slot, ys in wanted.items()}


def _typed(g: Builder, value: Value, like: Tensor) -> Value:
    return replace(g.cast(value, like.dtype), shape=VarType.of(like).shape)


def lower_call(
    g: Builder, call: Call, inputs: BySlot[Value], key: Value, slots: Collection[str]
) -> BySlot[Value]:
    """Some outputs of a call whose sizes are all known. Its random numbers come from `key`."""
    given = dict(zip(members(call.inputs), members(inputs))) | {call.effects.rng_key: key}
    results = iter(lower(g, [y for slot in slots for y in call.outputs[slot]], given))
    return {slot: [next(results) for _ in call.outputs[slot]] for slot in slots}
