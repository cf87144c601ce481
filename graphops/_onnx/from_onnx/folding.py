"""What is known of short tensors while a model is imported.

Exporters compute every shape with ops. Following them gives the axes and ranks that a Program needs
at once, and keeps the fixed sizes of a shape fixed where its other sizes are not.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._declare.slots import members
from ..._dtypes import INDICES, Array
from ..._errors import GraphOpsError
from ..._ir.tensor import topological_order
from ..._program.operator import Operator
from ..._program.program import Block
from ..._program.sizes import SIZES
from ..._program.variable import Variable
from ..._runtime.partition import Partition
from ..._runtime.reference import ReferencePlace
from .weights import SHORT

# These only move the elements of their first input.
_MOVING = {
    *("assign", "concat", "stack", "split", "gather", "slice", "strided_slice"),
    *("reshape2", "squeeze2", "unsqueeze2", "flatten_contiguous_range"),
}
_ELEMENTWISE = ("elementwise_", "logical_", "cast", "where", "equal", "less_", "greater_")
_MOST_ENTRIES = 64


@dataclass(frozen=True, eq=False)
class Unknown:
    """An element that only a run can tell: size `index` of `x`, or else element `index` of it."""

    x: Variable
    index: int
    is_size: bool = False


class Folder:
    def __init__(self) -> None:
        # An array of objects has an Unknown among its numbers.
        self._values: dict[Variable, Array] = {}
        self._writers: dict[Variable, Operator] = {}
        self._seen: set[Operator] = set()
        self._results: dict[object, list[Array]] = {}
        # Short parameters. One is no longer trained once its value has been asked for.
        self.offered: dict[Variable, Callable[[], Array]] = {}

    def value(self, x: Variable) -> Array | None:
        """If every element is known."""
        self._follow(x.block)  # type: ignore[arg-type]
        value = self._held(x)
        return None if value is None or value.dtype == object else value

    def is_literal(self, x: Variable) -> bool:
        """Whether it is one number, which an op makes from its attributes."""
        self._follow(x.block)  # type: ignore[arg-type]
        return x.ndim == 0 and x in self._writers and self._writers[x].type == "fill_constant"

    def entries(self, x: Variable) -> list[Any]:
        """A number or an Unknown for each element, of which there is a fixed count."""
        self.value(x)
        return list(self._partial(x).ravel().tolist())

    def freeze(self, x: Variable) -> None:
        if x in self.offered:
            self._values[x] = self.offered.pop(x)()
            x.is_parameter, x.stop_gradient = False, True

    def forget(self, x: Variable) -> None:
        """For a variable that will be overwritten."""
        self.value(x)
        self._values.pop(x, None)

    def sources(self, x: Variable) -> list[str]:
        """The inputs that keep its value from being known."""
        pending, seen = [x], {x}
        for y in pending:
            op = self._writers.get(y) if self.value(y) is None else None
            for name in members(op.inputs) if op else ():
                if (z := y.block.program._named(name)) not in seen:
                    pending.append(z)
                    seen.add(z)
        return [y.name for y in pending if y._declared and not (y.persistable or y._supply)]

    def _held(self, x: Variable) -> Array | None:
        return x._supply() if x._supply else self._values.get(x)

    def _partial(self, x: Variable) -> Array:
        if (value := self._held(x)) is not None:
            return value.astype(object)
        return _objects([Unknown(x, i) for i in range(math.prod(x.shape))], x.shape)

    def _follow(self, innermost: Block) -> None:
        for block in innermost._outermost_first():
            start = len(block.ops)
            while start and block.ops[start - 1] not in self._seen:
                start -= 1
            for op in block.ops[start:]:
                self._seen.add(op)
                inputs, outputs = ([*map(block.var, members(x))] for x in (op.inputs, op.outputs))
                self._writers |= dict.fromkeys(outputs, op)
                if not (op._blocks or op._draws or SIZES in op.inputs):
                    self._values.update(zip(outputs, self._folded(op, inputs, outputs)))

    def _folded(self, op: Operator, inputs: list[Variable], outputs: list[Variable]) -> list[Array]:
        held = [*map(self._held, inputs)]
        if op.type == "shape":
            [x] = inputs
            sizes = [Unknown(x, i, is_size=True) if n < 0 else n for i, n in enumerate(x.shape)]
            return [_settled(_objects(sizes, [x.ndim]), outputs[0])]
        if not any(map(_is_partial, held)):
            return self._evaluated(op, inputs, held)
        if all(x is None for x in held) or not all(map(_has_few_entries, inputs + outputs)):
            return []
        if op.type == "cast" and {inputs[0].dtype, outputs[0].dtype} <= {*INDICES}:
            return [self._partial(inputs[0])]
        if op.type in _MOVING:
            return self._moved(op, inputs, outputs)
        is_elementwise = op.type.startswith(_ELEMENTWISE) and op.type != "where_index"
        return self._mapped(op, inputs, outputs[0]) if is_elementwise else []

    def _moved(self, op: Operator, inputs: list[Variable], outputs: list[Variable]) -> list[Array]:
        """The op moves positions in a pool of the entries."""
        data = op.input(op._definition.inputs[0].name)
        pool: list[Any] = []
        arguments: list[Any] = []
        for x in inputs:
            if x.name in data:
                arguments.append(len(pool) + np.arange(math.prod(x.shape)).reshape(x.shape))
                pool += self._partial(x).ravel().tolist()
            elif _is_partial(self._held(x)):
                return []
            else:
                arguments.append(self._held(x))
        moved = zip(self._evaluated(op, inputs, arguments), outputs)
        return [_settled(_objects([pool[i] for i in at.flat], at.shape), y) for at, y in moved]

    def _mapped(self, op: Operator, inputs: list[Variable], y: Variable) -> list[Array]:
        """An element is known where those of all operands are."""
        arguments, is_unknown = [], np.zeros(y.shape, bool)
        for x in inputs:
            mask = _unknowns(values := self._partial(x))
            arguments.append(np.where(mask, 1, values).astype(x.dtype))
            is_unknown |= mask
        return [
            np.where(is_unknown, self._partial(y), result.astype(object))
            for result in self._evaluated(op, inputs, arguments)
        ]

    def _evaluated(self, op: Operator, inputs: list[Variable], arrays: list[Any]) -> list[Array]:
        """A model's layers repeat the same few calls."""
        if any(x.size > SHORT for x in arrays):
            return []
        slots = [(slot, len(names)) for slot, names in op.inputs.items()]
        key = (
            op._definition,
            repr((op.attrs, slots)),
            *((x.dtype, x.shape, x.tobytes()) for x in arrays),
        )
        if key not in self._results:
            self._results[key] = _evaluated(op, inputs, arrays)
        return self._results[key]


def _evaluated(op: Operator, inputs: list[Variable], arrays: Sequence[Any]) -> list[Array]:
    """Nothing if a value is long, or if the op fails: it may lie in a branch that never runs."""
    place = ReferencePlace()
    partition = Partition(place, [op], members(op.outputs))
    by_name = {x.name: array for x, array in zip(inputs, arrays)}
    values = [by_name[name] for name in partition.inputs]
    try:
        graph, _ = partition.trace([(x.shape, x.dtype) for x in values], values)
        is_short = all(y.size <= SHORT for y in topological_order(graph.outputs))
        return place.compile(graph)(values) if is_short else []
    except GraphOpsError:
        return []


def _is_partial(value: Array | None) -> bool:
    return value is None or value.dtype == object


def _has_few_entries(x: Variable) -> bool:
    return -1 not in x.shape and math.prod(x.shape) <= _MOST_ENTRIES


def _objects(entries: Sequence[Any], shape: Sequence[int]) -> Array:
    return np.array(entries, object).reshape(shape)


def _unknowns(values: Array) -> Array:
    return np.array([isinstance(x, Unknown) for x in values.flat], bool).reshape(values.shape)


def _settled(values: Array, y: Variable) -> Array:
    return values if _unknowns(values).any() else values.astype(y.dtype)
