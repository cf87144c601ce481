"""The interface between the Executor and whatever does the computing."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType
from .._errors import BadValue
from .._ir.effects import Check, Effects
from .._ir.evaluate import evaluate
from .._ir.tensor import Tensor, placeholder, topological_order
from .cgroup import cpu_quota
from .memory import HostMemory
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
    `calls` in order. `reusable` maps an output's position to an input whose memory a
    `StagedRunner` may take. The inputs at the positions in `constants` are weights: while one is
    the same NumPy object it has the same value, so what is derived from it can be kept.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    calls: Sequence[Call] = ()
    reusable: dict[int, int] = field(default_factory=dict)
    constants: Collection[int] = ()

    @property
    def checks(self) -> list[Check]:
        return [check for call in self.calls for check in call.effects.checks]

    @property
    def results(self) -> list[Tensor]:
        """The outputs, then the two tensors of each check."""
        return [*self.outputs, *(x for check in self.checks for x in (check.failed, check.value))]


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min(cores, cpu_quota() or cores)


def verify(checks: Sequence[Check], values: Sequence[Array]) -> None:
    """Raise for the first failed check, given the values that follow the outputs in `results`."""
    for check, failed, value in zip(checks, values[::2], values[1::2]):
        check.verify(failed, value)


# Takes the inputs and returns the outputs, as the place's arrays. Each output is C-contiguous and
# has memory of its own. It raises if a check fails, and then has changed no input.
Runner: TypeAlias = Callable[[Sequence[Any]], list[Any]]
# Takes a Graph whose sizes may be symbols. Gives a `functools.partial`, in whose arguments the
# symbols are replaced for each set of sizes. That makes the Runner, given the Graph's checks.
Planner: TypeAlias = Callable[[Graph], Callable[[Sequence[Check]], Runner]]
# Takes one op's inputs and, if it draws random numbers, their key. Gives every output, in memory
# of its own. Inputs and outputs are the place's arrays, and the key is NumPy's.
Step: TypeAlias = Callable[[BySlot[Any], Array | None], BySlot[Any]]


class BufferKernel(Protocol):
    """A kernel that works in buffers which the checker lays out, guards and poisons in `memory`."""

    @property
    def memory(self) -> HostMemory: ...

    @property
    def strided(self) -> bool: ...

    @property
    def in_place(self) -> Mapping[str, str]: ...

    def __call__(
        self, inputs: BySlot[Any], outputs: BySlot[Any], attrs: Mapping[str, Any]
    ) -> BySlot[Array | None]:
        """The arrays that it gave back, with None for each output that it filled."""


class Peer(Protocol):
    """The user's own specification of a place's kernel, run as that kernel is."""

    def results(
        self, call: Call, arrays: BySlot[Array], *, as_last_laid_out: bool
    ) -> BySlot[Array] | None:
        """On dense inputs, or with the strides of the kernel's last call. None if it fails."""


class Place(ABC):
    """Where ops run. By default its arrays are NumPy's, and it runs every op."""

    name = "unnamed"
    # Whether it runs a Graph's `calls`, and so needs a tensor of its own for every output.
    is_stepwise = False
    # The file that made it, if the command line loaded one.
    _defined_in = ""
    # The checked case in which its device stopped working, if it has.
    _stopped_in = ""
    _peer: Peer | None = None
    # Whether its random ops have a generator that is not graphops'.
    _draws_its_own = False
    # For reports: the names and versions of libraries that it runs in another process.
    _libraries: Sequence[str] = ()
    # Whether it compiles `Overwrite`, with which a variable grows without being copied.
    _overwrites = False

    @property
    def _planner(self) -> Planner | None:
        """The part of `compile` that can be done once for many sizes, if the place has one."""
        return None

    @abstractmethod
    def compile(self, graph: Graph) -> Runner:
        """Called once for each set of input shapes."""

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        """A compiler overrides this to share its start-up cost among many graphs."""
        return [*map(self.compile, graphs)]

    def step(self, call: Call) -> Step:
        """How to run one call by itself: by default, as a Graph of its own."""
        runners: list[Runner] = []

        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            # Tracing waits for the first values, because an output's shape may depend on them.
            if not runners:
                runners.append(self.compile(_retraced(self, call, inputs)))
            keys = [] if key is None else [self.upload(key)]
            results = iter(runners[0]([*members(inputs), *keys]))
            return {slot: [next(results) for _ in ys] for slot, ys in call.outputs.items()}

        return step

    def require_kernel(self, call: Call) -> None:  # noqa: B027 - a compiler runs any call
        """Raise if the place cannot run the call."""

    def buffer_kernel(self, call: Call) -> BufferKernel | None:
        """The call's kernel, if the checker may probe its use of memory."""
        return None

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        """The dtypes in which this place has a kernel for the op, or for `<type>_grad`."""
        try:
            return find_op(op_type).dtypes
        except BadValue:
            return ()

    def supported_sizes(self, op_type: str, dtype: DType) -> Mapping[str, Any]:
        """The values that the kernel supports for some of its sizes, as `check_op` takes them."""
        return {}

    def precision(self, op_type: str, dtype: DType) -> int | None:
        """The significand bits that the op keeps, if fewer than its dtype asks: 11 for TF32."""
        return None

    def ulps(self, op_type: str, dtype: DType) -> Mapping[str, float]:
        """The largest errors of the functions that the op's formula calls, as in `{"pow": 16}`."""
        return {}

    def flushes(self, op_type: str, dtype: DType) -> Collection[DType]:
        """The types in which the op's arithmetic may take or give zero for a subnormal number."""
        return ()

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

    def _wait(self) -> None:
        """Return when the device has done all that was started, as a copy to the host must."""
        self.download(self.upload(np.zeros(1, np.float32)))

    def _without_gradient(self, op_type: str) -> Collection[str]:
        """The op's slots whose gradients the place's gradient kernel neither takes nor gives."""
        return ()

    def _files(self, op_type: str) -> list[str]:
        """The files that another process must load to have the kernels of this op."""
        return [self._defined_in] if self._defined_in else []

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _retraced(place: Place, call: Call, values: BySlot[Any]) -> Graph:
    inputs = {slot: [placeholder(x.shape, x.dtype) for x in xs] for slot, xs in values.items()}

    def reader(x: Tensor) -> Array:
        return evaluate([x], dict(zip(members(inputs), map(place.download, members(values)))))[0]

    effects = Effects(reader)
    outputs = call.definition.trace(inputs, call.attrs, effects)
    # The walk has made the checks already.
    effects.reader, effects.checks = None, []
    own = replace(call, inputs=inputs, outputs=outputs, effects=effects)
    keys = [effects.rng_key] if effects.draws else []
    return Graph([*members(inputs), *keys], members(outputs), [own])
