"""Tests that add ops to a Block by hand, in Paddle's spelling."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from ..._declare.registry import find_op
from ..._declare.slots import Slot, members
from ..._errors import unknown_name
from ..._paddle.translate import Named, translate
from ..._program.operator import Operator
from ..._program.program import Block, default_main_program
from ..._program.variable import Variable
from ..stubs import Stub, skip_unsupported

_append_op = Block.append_op
# An op's types are inferred when it is added, so these have nothing left to do.
_INFERENCE = dict.fromkeys(["infer_shape", "infer_var_type"], lambda block: None)


def install(config: pytest.Config) -> None:
    """Tests get their Blocks from real Programs, so the class itself changes until the run ends."""
    patch = pytest.MonkeyPatch()
    patch.setattr(Block, "append_op", append_op)
    patch.setattr(Block, "desc", Stub("Block.desc", {}), raising=False)
    desc = Stub("Operator.desc", {"Operator.desc": _INFERENCE})
    patch.setattr(Operator, "desc", desc, raising=False)
    config.add_cleanup(patch.undo)


def append_op(
    self: Block,
    type: str,
    inputs: Mapping[str, Any] | None = None,
    outputs: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    stop_gradient: bool = False,
) -> Operator:
    sides = inputs or {}, outputs or {}
    # A variable has no value yet.
    sources, targets = ({slot: [(slot, None)] for slot in side} for side in sides)
    with skip_unsupported():
        type, sources, attrs, targets = translate(type, sources, dict(attrs or {}), targets)
    definition = find_op(type)
    inputs = _kept(sides[0], sources, definition.inputs)
    outputs = _kept(sides[1], targets, definition.outputs)
    op = _append_op(self, type, inputs, outputs, attrs)
    for name in members(op.outputs) if stop_gradient else ():
        self.var(name).stop_gradient = True
    return op


def _kept(given: Mapping[str, Any], left: Named, slots: Sequence[Slot]) -> dict[str, Any]:
    """What translation has left of the op's own slots. Paddle's Block ignores any other."""
    own = [slot.name for slot in slots]
    for slot in left.keys() - own:
        warnings.warn(f"append_op ignores an {unknown_name('slot', slot, own)}", stacklevel=3)
    return {slot: x for slot, x in given.items() if slot in left and slot in own}


class LayerHelper:
    def __init__(self, layer_type: str, **arguments: Any) -> None:
        self.main_program = default_main_program()

    def create_variable(self, *args: Any, **kwargs: Any) -> Variable:
        return self.main_program.global_block().create_var(*args, **kwargs)

    def create_variable_for_type_inference(
        self, dtype: Any, stop_gradient: bool = False, shape: Any = None
    ) -> Variable:
        return self.create_variable(stop_gradient=stop_gradient)

    def append_op(self, *args: Any, **kwargs: Any) -> Operator:
        return self.main_program.global_block().append_op(*args, **kwargs)

    def __getattr__(self, name: str) -> Stub:
        return Stub(f"LayerHelper.{name}", {})
