"""Which inputs of an op each of its outputs can pass a gradient to."""

from collections.abc import Collection, Mapping

from .._declare.slots import members
from .._dtypes import is_float
from .nested import ControlDef, SubBlock
from .operator import Operator


class Dependence:
    """An input is given by its position among all the op's inputs. X comes first, if it has one.

    An intermediate output counts as dependent, so that a gradient through it is met and refused.
    """

    def __init__(self, frozen: Collection[str]) -> None:
        self.frozen = frozen
        self._known: dict[Operator, dict[str, set[int]]] = {}

    def of(self, op: Operator) -> dict[str, set[int]]:
        if op not in self._known:
            own = op._definition
            is_control = isinstance(own, ControlDef)
            self._known[op] = self._of_control(op) if is_control else self._of_plain(op)
        return self._known[op]

    def _of_plain(self, op: Operator) -> dict[str, set[int]]:
        own = op._definition
        sources = {slot.name for slot in own.differentiable_inputs}
        slots = [slot for slot, names in op.inputs.items() for _ in names]
        positions = {i for i in _floats(op) if slots[i] in sources}
        return {
            name: positions
            for slot in own.outputs
            for name in op.output(slot.name)
            if (slot.differentiable or slot.is_intermediate)
            and is_float(op._output_types[name].dtype)
        }

    def _of_control(self, op: Operator) -> dict[str, set[int]]:
        outputs, floats = op.output("Out"), _floats(op)
        if op.type.endswith("_grad"):
            return dict.fromkeys(outputs, floats)
        names, count = members(op.inputs), len(op.input("X"))
        captured = {names[i]: {i} for i in floats if i >= count}
        if op.type == "cond":
            true, false = (self._through(block, captured) for block in op._blocks)
            return dict(zip(outputs, map(set.union, true, false)))
        body, state = op._blocks[0], [{i} & floats for i in range(count)]
        while True:
            stepped = self._through(body, captured | dict(zip(body._arguments, state)))
            if all(map(set.issuperset, state, stepped)):
                return dict(zip(outputs, state))
            state = [*map(set.union, state, stepped)]

    def _through(self, block: SubBlock, start: Mapping[str, set[int]]) -> list[set[int]]:
        """For each result, all that the names on which it depends had at the start."""
        found = {name: own for name, own in start.items() if name not in self.frozen}
        for op in block.ops:
            sources = [found.get(name, set()) for name in members(op.inputs)]
            for name in members(op.outputs):
                positions = () if name in self.frozen else self.of(op).get(name, ())
                found[name] = set().union(*(sources[i] for i in positions))
        return [found.get(name, set()) for name in block._results]


def _floats(op: Operator) -> set[int]:
    return {i for i, x in enumerate(members(op.inputs)) if is_float(op._input_types[x].dtype)}
