"""The ops that hold sub-blocks: `cond`, `while`, and their gradients.

A sub-block binds its arguments, runs its ops and gives its results. Any other name that it reads
is an enclosing block's. The blocks of each type of op are:

- `cond`: the true and the false branch. Tape is the position of the one that ran.
- `while`: the body and the condition, which both take the state X. Tape counts the steps.
- `cond_grad`: for each branch, one from the cotangents X to the gradients.
- `while_grad`: one that takes the state X back through one step.

A gradient's block lies within the forward block, and sees what that held at the end of the step.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .._declare.opdef import OpDef
from .._declare.slots import BySlot, Slot, members
from .._dtypes import bool_, int64
from .._errors import BadDType, BadValue, unknown_name
from .._ir.effects import Effects
from .._ir.tensor import Tensor, no_rule
from .variable import Variable, VarType

MAX_DEPTH = 16

_X, _INPUT, _OUT = (Slot(name, is_list=True, is_optional=True) for name in ("X", "Input", "Out"))
_TAPE = Slot("Tape", differentiable=False)
# By type: the inputs, the outputs, and what each block is called.
_FORMS = {
    "cond": ((_INPUT, Slot("Cond")), (_OUT, _TAPE), ("true_fn", "false_fn")),
    "while": ((_X, _INPUT), (_OUT, _TAPE), ("body", "cond")),
    "cond_grad": ((_X, _INPUT, _TAPE), (_OUT,), ("true_fn", "false_fn")),
    "while_grad": ((_X, _INPUT, _TAPE), (_OUT,), ("body",)),
}


class SubBlock(Protocol):
    ops: list[Any]
    vars: dict[str, Variable]
    _arguments: list[str]
    _results: list[str]

    def var(self, name: str) -> Variable: ...


def roles_of(type: str) -> tuple[str, ...]:
    if type not in _FORMS:
        raise unknown_name("op with blocks", type, _FORMS)
    return _FORMS[type][2]


class ControlDef(OpDef):
    """Each use of such an op has a definition of its own, which holds its blocks."""

    def __init__(self, type: str, blocks: Sequence[SubBlock]) -> None:
        inputs, outputs, self.roles = _FORMS[type]
        super().__init__(type, no_rule, inputs, outputs, attributes=(), dtypes=())
        self.blocks = tuple(blocks)
        self.is_loop, self.is_gradient = type.startswith("while"), type.endswith("_grad")

    def captured(self) -> list[str]:
        """The outer variables whose values on entry the blocks read."""
        found: dict[str, None] = {}
        for block in self.blocks:
            bound = set(block._arguments)
            for op in block.ops:
                found |= dict.fromkeys(name for name in members(op.inputs) if name not in bound)
                bound.update(members(op.outputs))
            found |= dict.fromkeys(name for name in block._results if name not in bound)
        return list(found)

    def infer(
        self, inputs: BySlot[Tensor], attrs: Mapping[str, Any], effects: Effects
    ) -> BySlot[Tensor]:
        given = [*map(VarType.of, inputs.get("X", ()))]
        for role, block in zip(self.roles, self.blocks):
            require_alike("X", given, f"the arguments of {role}", argument_types(block))
        if self.is_loop:
            body, *test = self.blocks
            types = argument_types(body)
            require_alike("the loop variables", types, "the results of body", result_types(body))
            for block in test:
                require_predicate("the result of cond", result_types(block))
        else:
            true, false = map(result_types, self.blocks)
            require_alike("the results of true_fn", true, "those of false_fn", false)
            types = [*map(either, true, false)]
        for x in inputs.get("Cond", ()):
            require_predicate("pred", [VarType.of(x)])
        effects.draws = any(op._draws for block in self.blocks for op in block.ops)
        outputs = {"Out": [type.tensor() for type in types]} if types else {}
        return outputs if self.is_gradient else outputs | {"Tape": [VarType((), int64).tensor()]}


def argument_types(block: SubBlock) -> list[VarType]:
    arguments = map(block.var, block._arguments)
    return [(x._declared if x.name in block.vars else None) or x._type for x in arguments]


def result_types(block: SubBlock) -> list[VarType]:
    return [block.var(name)._type for name in block._results]


def either(a: VarType, b: VarType) -> VarType:
    """`a`, with -1 for each size in which the two differ."""
    return VarType(tuple(m if m == n else -1 for m, n in zip(a.shape, b.shape)), a.dtype)


def require_alike(
    name: str,
    types: Sequence[VarType],
    other_name: str,
    others: Sequence[VarType],
    *,
    sizes: bool = True,
) -> None:
    if len(types) != len(others):
        raise BadValue(f"{name} and {other_name} differ in number: {len(types)} and {len(others)}")
    for position, (a, b) in enumerate(zip(types, others)):
        clash = sizes and any(m != n and min(m, n) >= 0 for m, n in zip(a.shape, b.shape))
        if a.dtype != b.dtype or len(a.shape) != len(b.shape) or clash:
            error, cause = (BadValue, "shape") if a.dtype == b.dtype else (BadDType, "dtype")
            raise error(
                f"{name} and {other_name} differ in {cause} at position {position}: {a} and {b}"
            )


def require_predicate(name: str, types: Sequence[VarType]) -> None:
    is_one = len(types) == 1 and all(size in (1, -1) for size in types[0].shape)
    if not is_one or types[0].dtype != bool_:
        got = ", ".join(map(str, types)) or "nothing"
        raise (BadDType if is_one else BadValue)(f"{name} must be one bool, got {got}")
