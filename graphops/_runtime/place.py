"""The interface between the Executor and whatever does the computing."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._declare.slots import BySlot
from .._dtypes import Array, DType
from .._errors import BadValue
from .._ir.effects import Check, Effects
from .._ir.tensor import Tensor, topological_order
from .profile import KernelRun


@dataclass(frozen=True)
class Call:
    """One op of a Graph, with the tensors in its slots."""

    definition: OpDef
    inputs: BySlot[Tensor]
    outputs: BySlot[Tensor]
    attrs: dict[str, Any]
    effects: Effects
    origin: str

    @property
    def op_type(self) -> str:
        return self.definition.type


@dataclass(frozen=True)
class Graph:
    """A computation with every size known, seen both as primitives and as op calls.

    A compiler follows the tensors from `outputs` to `inputs`. A place with a kernel per op runs
    `calls` in order. `reusable` maps an output's position to an input whose memory it may take.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    calls: Sequence[Call] = ()
    reusable: dict[int, int] = field(default_factory=dict)

    @property
    def checks(self) -> list[Check]:
        return [check for call in self.calls for check in call.effects.checks]

    @property
    def results(self) -> list[Tensor]:
        """The outputs, then the two tensors of each check."""
        return [*self.outputs, *(x for check in self.checks for x in (check.failed, check.value))]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def verify(checks: Sequence[Check], values: Sequence[Array]) -> None:
    """Raise for the first failed check, given the values that follow the outputs in `results`."""
    for check, failed, value in zip(checks, values[::2], values[1::2]):
        check.verify(failed, value)


# Takes the inputs and returns the outputs, as the place's arrays. Each output is C-contiguous and
# has memory of its own. It raises if a check fails, and then has changed no input.
Runner: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Place(ABC):
    """Where ops run. By default its arrays are NumPy's, and it runs every op."""

    name = "unnamed"
    # Whether it runs a Graph's `calls`, and so needs a tensor of its own for every output.
    is_stepwise = False

    @abstractmethod
    def compile(self, graph: Graph) -> Runner:
        """Called once for each set of input shapes."""

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        """A compiler overrides this to share its start-up cost among many graphs."""
        return [*map(self.compile, graphs)]

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        """The dtypes in which this place has a kernel for the op, or for `<type>_grad`."""
        try:
            return find_op(op_type).dtypes
        except BadValue:
            return ()

    def precision(self, op_type: str, dtype: DType) -> int | None:
        """The significand bits that the op keeps, if fewer than its dtype asks: 11 for TF32."""
        return None

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        """Run the graph once, timing each kernel. By default it all counts as one."""
        runner, start = self.compile(graph), time.perf_counter()
        outputs = runner(inputs)
        ops = [call.op_type for call in graph.calls]
        return outputs, [KernelRun(ops, "all", "", time.perf_counter() - start)]

    def footprint(self, graph: Graph) -> int:
        """An upper bound on the bytes that running the graph allocates."""
        return sum(x.size * x.storage.itemsize for x in topological_order(graph.outputs) if x.args)

    def source(self, graph: Graph) -> str | None:
        """The code that this place generates for the graph, if it generates any."""
        return None

    def holds(self, value: object) -> bool:
        """Whether `value` is an array in this place's own memory, with a shape and a dtype."""
        return False

    def upload(self, array: Array) -> Any:
        return array

    def download(self, value: Any) -> Array:
        """The value on the host. It may share memory with `value`."""
        return value  # type: ignore[no-any-return]

    def duplicate(self, value: Any) -> Any:
        return value.copy()

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
