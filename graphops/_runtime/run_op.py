"""Running one op without building a Program by hand."""

from collections.abc import Mapping
from typing import Any

from .._arguments import entry_point
from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._declare.slots import BySlot, Slot, as_given, by_slot, members
from .._dtypes import Array, DType, float32, float64, is_float, promote, promote_with_scalar
from .._program.operator import Operator
from .._program.origin import error_context
from .._program.program import Program
from .executor import Executor
from .feeds import as_array
from .place import Place

_NUMBERS = {bool, int, float, range}


@entry_point
def run_op(
    op_type: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    place: Place | str | None = None,
) -> dict[str, Any]:
    """Run one op. Inputs and outputs are arrays by slot, and lists of arrays for a list slot.

    `"<type>_grad"` takes the forward inputs and `"Out@GRAD"`, and returns `"X@GRAD"` and so on.
    """
    with error_context(op_type):
        definition = find_op(op_type)
        arrays = input_arrays(definition, inputs)
    program, feed, op = one_op_program(definition, arrays, attrs)
    results = iter(Executor(place).run(program, feed, members(op.outputs)))
    outputs = {slot: [next(results) for _ in names] for slot, names in op.outputs.items()}
    return as_given(definition.outputs, outputs)


def input_arrays(definition: OpDef, inputs: Mapping[str, Any]) -> BySlot[Array]:
    """Arrays keep their dtypes. Lists and Python scalars take ones that suit the call."""
    if isinstance(inputs, Mapping):
        lists = {slot.name for slot in definition.inputs if slot.is_list}
        # Outside a list slot, a Python list is one tensor.
        inputs = {name: x if name in lists or x is None else [x] for name, x in inputs.items()}
    groups = by_slot("input", definition.inputs, inputs)
    slots = [slot for slot in definition.inputs if slot.name in groups]
    arrays = {name: [*map(as_array, group)] for name, group in groups.items()}
    typed = {
        slot: [a.dtype for x, a in zip(groups[slot.name], arrays[slot.name]) if not _is_plain(x)]
        for slot in slots
    }
    floats = float64 if any(float64 in dtypes for dtypes in typed.values()) else float32
    peers = [dtype for slot in slots if slot.dtypes is None for dtype in typed[slot]]

    def dtype_for(slot: Slot, value: Any, own: DType) -> DType:
        allowed = slot.dtypes or definition.dtypes
        if peers and slot.dtypes is None and isinstance(value, int | float):
            own = promote_with_scalar(promote(*peers), value)
        elif is_float(own):
            own = floats
        return next(dtype for dtype in (own, floats, *allowed[::-1]) if dtype in allowed)

    for slot in slots:
        group = arrays[slot.name]
        for i, value in enumerate(groups[slot.name]):
            if _is_plain(value):
                group[i] = as_array(value, dtype_for(slot, value, group[i].dtype))
    return arrays


def _is_plain(value: object) -> bool:
    """Whether it is Python's own numbers, which have no dtype."""
    if isinstance(value, list | tuple):
        return _NUMBERS.issuperset(map(type, value)) or all(map(_is_plain, value))
    return type(value) in _NUMBERS


def one_op_program(
    definition: OpDef, arrays: BySlot[Array], attrs: Mapping[str, Any] | None
) -> tuple[Program, dict[str, Array], Operator]:
    """A Program for the op, its feed, and the op in it.

    The forward outputs that a gradient op was not given come from its forward op.
    """
    program = Program()
    block = program.global_block()
    feed: dict[str, Array] = {}
    names: BySlot[str] = {}
    for slot, group in arrays.items():
        names[slot] = [slot] if len(group) == 1 else [f"{slot}.{i}" for i in range(len(group))]
        for name, array in zip(names[slot], group):
            feed[block.create_var(name, array.shape, array.dtype).name] = array
    if isinstance(definition, GradientDef) and any(s.name not in names for s in definition.saved):
        forward = block._append(definition.forward, definition.forward_inputs(names), {}, attrs)
        names = {slot.name: forward.output(slot.name) for slot in definition.saved} | names
    return program, feed, block._append(definition, names, {}, attrs, stream=0)
