"""From a Plan to its steps' code, and from that to the table that a run goes through.

The first half may be given symbols. The second is done for each set of sizes, and so does little.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphops.backend import Graph, Runner, Shape, computed
from graphops.formula import DType

from ..schedule.memory import Lifetimes, lifetimes, offsets_in_arena
from ..schedule.plan import Plan
from ..schedule.steps import numbered
from .machine import Machine
from .prepared import Prepared, folding, together
from .step_code import StepCode
from .table import Kernels, Table


class Result(NamedTuple):
    """`reused` is the position of the input whose memory it takes, if any."""

    shape: Shape
    dtype: DType
    nbytes: int
    reused: int | None


class Unlinked(NamedTuple):
    """Buffers go by number: the inputs, the results, the others, then each step's workspace."""

    codes: list[StepCode]
    # For each step, its buffers and its workspace.
    uses: list[tuple[int, ...]]
    sizes: list[int]
    lifetimes: Lifetimes[int]
    input_count: int
    results: list[Result]
    folded: dict[int, Prepared]
    checked_after: int
    updates_from: int

    def arena(self) -> tuple[dict[int, int], int]:
        sizes = [*self.sizes, *[x.workspace_bytes or None for x in self.codes]]
        return offsets_in_arena(self.lifetimes, sizes.__getitem__)


def unlinked(
    graph: Graph, plan: Plan, machine: Machine, compile: Callable[[Graph], Runner]
) -> Unlinked:
    external = [*plan.inputs, *plan.results]
    operands = (x for step in plan.steps for x, _ in step.operands if x)
    buffers = list(dict.fromkeys([*external, *plan.folded, *operands]))
    numbers = {x: i for i, x in enumerate(buffers)}
    codes, uses = [], []
    for workspace, step in enumerate(plan.steps, len(buffers)):
        [bare], own = numbered([step])
        codes.append(computed(StepCode, bare, machine))
        uses.append((*map(numbers.__getitem__, own), workspace))
    first_temporary = len(external) + len(plan.folded)
    reused = plan.in_place | plan.overwritten
    return Unlinked(
        codes,
        uses,
        [x.nbytes for x in buffers],
        lifetimes([i for i in own if i >= first_temporary] for own in uses),
        len(plan.inputs),
        [
            Result(x.shape, x.storage, buffer.nbytes, reused.get(i))
            for i, (x, buffer) in enumerate(zip(graph.results, plan.results))
        ],
        {numbers[buffer]: folding(x, compile) for buffer, x in plan.folded.items()},
        plan.checked_after,
        plan.updates_from,
    )


def linked(parts: Unlinked, kernels: Kernels) -> tuple[Table, int, Prepared | None]:
    """The table, the arena's size, and the list of constants that are prepared.

    The arrays of a run are the inputs, the results, the arena, and those constants.
    """
    arena = parts.input_count + len(parts.results)
    offsets, arena_bytes = parts.arena()
    places = [(i, 0) for i in range(arena)] + [(arena, 0)] * (len(parts.sizes) + len(parts.codes))
    for number, start in offsets.items():
        places[number] = arena, start
    prepared: list[Prepared] = []

    def place_of(constant: Prepared) -> tuple[int, int]:
        prepared.append(constant)
        return arena + len(prepared), 0

    # One that is only packed is not kept.
    for number in _read(parts.codes, parts.uses) & parts.folded.keys() if parts.folded else ():
        places[number] = place_of(parts.folded[number])
    steps = []
    for code, numbers in zip(parts.codes, parts.uses):
        own = [places[i] for i in numbers]
        for packing in code.packings:
            source = numbers[packing.source]
            own.append(place_of(packing.of(parts.folded.get(source, source), kernels)))
        steps.append((code.encode(kernels), own))
    return Table(steps, kernels), arena_bytes, together(prepared) if prepared else None


def _read(codes: Sequence[StepCode], uses: Sequence[Sequence[int]]) -> set[int]:
    return {numbers[i] for code, numbers in zip(codes, uses) for i in code.read}
