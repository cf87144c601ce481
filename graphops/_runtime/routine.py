"""The ops of a block that some results need, cut into partitions."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from .._declare.slots import members
from .._program.operator import Operator
from .._program.program import Block
from .control_flow import STAGES, Log, Stage, Values
from .folding import cut, is_short_constant
from .growing import Growing, with_spare_room
from .partition import RNG_KEY, Partition
from .place import Place


class Routine:
    """It also computes the `stored` variables that it writes, in place unless they are `fed`."""

    def __init__(
        self,
        place: Place,
        block: Block,
        results: Sequence[Any],
        stored: Collection[str] = (),
        fed: Collection[str] = (),
        outer: "Routine | None" = None,
    ) -> None:
        self.place, self.results = place, results
        # The routines of sub-blocks at any depth. Each is asked for several times.
        self._planned: dict[Hashable, Routine] = outer._planned if outer else {}
        changing = {*fed, *(name for op in block.ops for name in members(op.outputs))}
        self._constants: set[str] = {*(outer._constants if outer else stored)} - changing
        self._stages: dict[Operator, Stage] = {}
        ops, self.growing = block.ops, list[Growing]()
        if stored and place._overwrites:
            ops, self.growing = with_spare_room(ops, {*stored} - {*fed})
            stored = {*stored} - {x.name for x in self.growing}
            stored.update(name for x in self.growing for name in x.after)
        self._stored = stored
        self.ops, sources = prune(ops, results, stored, self._narrowed)
        self.written = dict.fromkeys(name for op in self.ops for name in members(op.outputs))
        self.updates = [name for name in self.written if name in stored]
        kept = (block._find(x) for x in sources if x not in fed and x not in self.written)
        runs = cut(self.ops, (x.name for x in kept if x is not None and is_short_constant(x)))
        self.partitions = self._partitions(runs, [name for name in self.updates if name not in fed])
        draws = any(RNG_KEY in partition.inputs for partition in self.partitions)
        self.inputs: list[Any] = list(dict.fromkeys([*sources, *([RNG_KEY] if draws else [])]))

    def _narrowed(self, op: Operator, needed: Collection[Hashable]) -> Operator:
        """An op with sub-blocks, with only what it reads and writes for the sake of `needed`."""
        kept = [name for name in op.output("Out") if name in self._stored]
        stage = STAGES[op.type](self.place, op, dict.fromkeys([*needed, *kept]), self._plan)
        slots: dict[str, Any] = {"inputs": {"": stage.inputs}, "outputs": {"": stage.outputs}}
        narrowed = replace(op, **slots)
        self._stages[narrowed] = stage
        return narrowed

    def _plan(self, block: Block, results: tuple[Hashable, ...]) -> "Routine":
        if (key := (block, results)) not in self._planned:
            self._planned[key] = Routine(self.place, block, results, outer=self)
        return self._planned[key]

    def _partitions(
        self, runs: list[list[Operator]], in_place: list[str]
    ) -> list[Partition | Stage]:
        partitions: list[Partition | Stage] = []
        live = {*self.results, *self.updates}
        for ops in reversed(runs):
            written = dict.fromkeys(name for op in ops for name in members(op.outputs))
            outputs = [name for name in written if name in live]
            # Only the last partition overwrites parameters, so a failed run changes none.
            reusable = () if partitions else in_place
            partitions.append(
                self._stages.get(ops[0])
                or Partition(self.place, ops, outputs, reusable, self._constants)
            )
            live = live.difference(written).union(partitions[-1].inputs)
        return partitions[::-1]

    def run(self, values: Values, log: Log) -> list[Any]:
        """For a sub-block, which updates nothing in place. It adds to `values`."""
        for partition in self.partitions:
            inputs = [values[key] for key in partition.inputs]
            if log is None:
                values.update(zip(partition.outputs, partition.runner(inputs)(inputs)))
            else:
                values.update(zip(partition.outputs, partition.profile(log, inputs)))
        return [values[key] for key in self.results]


def prune(
    ops: Sequence[Operator],
    fetches: Sequence[str],
    persistable: Collection[str],
    narrowed: Callable[[Operator, Collection[str]], Operator] = lambda op, needed: op,
) -> tuple[list[Operator], list[str]]:
    """The ops that matter, and the variables whose values must exist before they run."""
    needed = dict.fromkeys(fetches)
    kept = []
    for op in reversed(ops):
        if any(name in needed or name in persistable for name in members(op.outputs)):
            kept.append(narrowed(op, needed) if op._blocks else op)
            for name in members(kept[-1].outputs):
                needed.pop(name, None)
            needed |= dict.fromkeys(members(kept[-1].inputs))
    return kept[::-1], list(needed)
