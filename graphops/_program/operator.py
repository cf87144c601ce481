"""One use of an op in a Program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._arguments import entry_point
from .._declare.attributes import show_value
from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.slots import GRAD, BySlot, members
from .._errors import unknown_name
from .nested import ControlDef, roles_of
from .variable import Variable, VarType


@dataclass(frozen=True, eq=False)
class Operator:
    """One use of an op. `inputs` and `outputs` map slots to lists of variable names."""

    _definition: OpDef
    inputs: BySlot[str]
    outputs: BySlot[str]
    attrs: dict[str, Any]
    _origin: str
    # Keys the op's random numbers. A gradient op has its forward op's, so it sees the same ones.
    _stream: int
    _reads_values: bool
    _draws: bool
    # The types that its variables had at this point, before any later write resized them.
    _input_types: dict[str, VarType] = field(repr=False)
    _output_types: dict[str, VarType] = field(repr=False)

    @property
    def type(self) -> str:
        return self._definition.type

    @property
    def _blocks(self) -> tuple[Any, ...]:
        return self._definition.blocks if isinstance(self._definition, ControlDef) else ()

    @property
    def _is_gradient(self) -> bool:
        """Whether it is a gradient op, or holds one."""
        own = self._definition
        if not isinstance(own, ControlDef):
            return isinstance(own, GradientDef)
        return own.is_gradient or any(op._is_gradient for block in own.blocks for op in block.ops)

    @entry_point
    def input(self, slot: str) -> list[str]:
        return list(self.inputs.get(slot, ()))

    @entry_point
    def output(self, slot: str) -> list[str]:
        return list(self.outputs.get(slot, ()))

    @entry_point
    def attr(self, name: str) -> Any:
        if name not in self.attrs:
            raise unknown_name("attribute", name, self.attrs)
        return self.attrs[name]

    def __repr__(self) -> str:
        results = ", ".join(f"{name}: {type}" for name, type in self._output_types.items())
        arguments = [
            f"{slot}={names[0] if len(names) == 1 else '[' + ', '.join(names) + ']'}"
            for slot, names in self.inputs.items()
        ]
        arguments += [
            f"{a.name}={show_value(self.attrs[a.name])}"
            for a in self._definition.attributes
            if show_value(self.attrs[a.name]) != show_value(a.default)
        ]
        return f"{results} = {self.type}({', '.join(arguments)})"

    def _listing(self) -> list[str]:
        lines = [repr(self)]
        for role, block in zip(roles_of(self.type) if self._blocks else (), self._blocks):
            inner = [line for op in block.ops for line in op._listing()]
            inner.append(f"return {', '.join(block._results)}".rstrip())
            lines += [f"  {role}({', '.join(block._arguments)}):", *(f"    {x}" for x in inner)]
        return lines


def names_used(ops: Sequence[Operator]) -> set[str]:
    return {name for op in ops for name in (*members(op.inputs), *members(op.outputs))}


def forward_ops(ops: Sequence[Operator], variables: Mapping[str, Variable]) -> list[Operator]:
    kept = []
    backward = {name for name in variables if GRAD in name and variables[name]._declared is None}
    for op in ops:
        read, written = members(op.inputs), members(op.outputs)
        if op._is_gradient or backward.intersection(read + written):
            # A parameter keeps its value when its update is left out.
            backward.update(name for name in written if not variables[name].persistable)
        else:
            kept.append(op)
    return kept
