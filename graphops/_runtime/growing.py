"""A persistable variable that each run extends, such as a key-value cache, is not copied.

Its Scope keeps it at the front of a larger array. A run writes the new part behind it, where
nothing can see it until the run has succeeded and the Scope has the new length.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._declare.attributes import Attribute
from .._declare.opdef import OpDef
from .._declare.registry import find_builtin
from .._declare.slots import Slot, members
from .._dtypes import DTYPES, Array, DType, bool_
from .._ir.dims import Shape, axis_of, with_size
from .._ir.primitives.movement import Overwrite, concat, narrow
from .._ir.primitives.scalars import astype, cast
from .._ir.symbols import computed
from .._ir.tensor import Tensor
from .._program.operator import Operator
from .._program.variable import VarType
from ..formula import full


class Grown(NamedTuple):
    """The first `length` places of `store` along `axis`."""

    store: Array
    axis: int
    length: int

    @property
    def shape(self) -> Shape:
        return with_size(self.store.shape, self.axis, self.length)

    @property
    def dtype(self) -> DType:
        return self.store.dtype

    def dense(self) -> Array:
        return self.store[tuple(map(slice, self.shape))].copy()


class Growing(NamedTuple):
    """In a run, two variables stand for it: its store, and an empty array of shape [length, 0].

    So the length is a size like any other, for which plans are made and found.
    """

    name: str
    axis: int

    @property
    def before(self) -> list[str]:
        return [f"{self.name}@STORE", f"{self.name}@LENGTH"]

    @property
    def after(self) -> list[str]:
        return [f"{name}@GROWN" for name in self.before]

    def parts(self, value: Any) -> tuple[Array, Array]:
        """A value that has grown along another axis has no room along this one."""
        store = value
        if isinstance(value, Grown):
            store = value.store if value.axis == self.axis else value.dense()
        return store, np.empty((value.shape[self.axis], 0), bool_)

    def whole(self, store: Any, length: Any) -> Grown:
        return Grown(store, self.axis, len(length))


def _capacity(length: int) -> int:
    """At most a quarter more, or 16. It follows from the length, so history changes no result."""
    step = 1 << max(length.bit_length() - 3, 4)
    return (length // step + 1) * step


def _front(parts: list[Tensor], *, axis: int) -> Tensor:
    store, length = parts
    return narrow(store, axis, 0, length.shape[0])


def _extended(parts: list[Tensor], pieces: list[Tensor], *, axis: int) -> list[Tensor]:
    store, old = parts[0], _front(parts, axis=axis)
    start, length = old.shape[axis], concat([old, *pieces], axis).shape[axis]
    new = cast(concat([astype(x, store.dtype) for x in pieces], axis), store.dtype)
    capacity = computed(_capacity, length)
    if capacity == store.shape[axis] and new.size:
        grown = Tensor(Overwrite(axis, start), (store, new), store.shape, store.dtype, store.dtype)
    else:
        room = full(with_size(store.shape, axis, capacity - length), 0, store.dtype)
        grown = concat([old, new, room], axis)
    return [grown, full((length, 0), False, bool_)]


_PARTS, _AXIS = Slot("Parts", is_list=True), (Attribute("axis", int),)
_FRONT = OpDef("slice", _front, (_PARTS,), (Slot("Out"),), _AXIS, (*DTYPES,))
_EXTENDED = OpDef(
    "concat", _extended, (_PARTS, Slot("X", is_list=True)), (_PARTS,), _AXIS, (*DTYPES,)
)


def with_spare_room(
    ops: Sequence[Operator], stored: Collection[str]
) -> tuple[list[Operator], list[Growing]]:
    """Rewrites each `x = concat([x, ...])` that is the only write to a `stored` variable."""
    writes = Counter(name for op in ops for name in members(op.outputs))
    joins: dict[Operator, Growing] = {}
    # For each variable, the op that computed its value.
    sources: dict[str, Operator] = {}
    for op in ops:
        is_copy = op._definition is find_builtin("assign")
        source = sources.get(op.inputs["X"][0], op) if is_copy else op
        sources |= dict.fromkeys(members(op.outputs), source)
        if source._definition is find_builtin("concat"):
            [name], (first, *pieces) = op.outputs["Out"], source.inputs["X"]
            if first == name and pieces and name in stored and writes[name] == 1:
                rank = len(op._output_types[name].shape)
                joins[source] = Growing(name, axis_of(source.attrs["axis"], rank))

    rewritten = []
    unread = {x.name: x for x in joins.values()}
    for op in ops:
        for name in members(op.inputs):
            if x := unread.pop(name, None):
                rewritten.append(_reading(op, x, x.before, name, op._input_types[name]))
        if x := joins.get(op):
            [(result, type)] = op._output_types.items()
            rewritten += [_extending(op, x, type), _reading(op, x, x.after, result, type)]
        else:
            rewritten.append(op)
    return rewritten, list(joins.values())


def _reading(op: Operator, x: Growing, parts: list[str], name: str, type: VarType) -> Operator:
    types = _types(x, parts, type)
    inputs, outputs = {"Parts": parts}, {"Out": [name]}
    return Operator(
        _FRONT, inputs, outputs, {"axis": x.axis}, op._origin, 0, False, False, types, {name: type}
    )


def _extending(op: Operator, x: Growing, type: VarType) -> Operator:
    return replace(
        op,
        _definition=_EXTENDED,
        inputs={"Parts": x.before, "X": op.inputs["X"][1:]},
        outputs={"Parts": x.after},
        attrs={"axis": x.axis},
        _input_types=op._input_types | _types(x, x.before, type),
        _output_types=_types(x, x.after, type),
    )


def _types(x: Growing, parts: list[str], type: VarType) -> dict[str, VarType]:
    store = VarType(with_size(type.shape, x.axis, -1), type.dtype)
    return dict(zip(parts, [store, VarType((-1, 0), bool_)]))
