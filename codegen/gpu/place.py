"""What the GPU places share: planning, the kernel cache, and running a plan."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeAlias

from graphops import Place
from graphops.backend import (
    BadValue,
    DiskCache,
    Graph,
    KernelRun,
    PlaceError,
    Runner,
    Shape,
    StagedRunner,
    digest,
    uint8,
    usable_cores,
)
from graphops.formula import DType

from ..schedule.bands import Banding, attention_in_bands
from ..schedule.layout import Buffer
from ..schedule.memory import plan_arena
from ..schedule.plan import Plan, make_plan, refined
from ..schedule.steps import AxisStep, Banded, Loop, MatMul, MatrixStep, Step
from .columns import launch_together
from .elimination import launch_matrix_step
from .launch import Launch
from .loop import launch_loop
from .matmul import Gemm, launch_matmul
from .scan_sort import launch_axis_step
from .target import Target

KERNELS_PER_UNIT = 16
# High enough that the products of a band fill a device.
BANDING = Banding(queries=1536, masked_queries=1536, recomputed_keys=2048, nests=False)

# Starts a kernel, given the memory of its operands.
Call: TypeAlias = Callable[[list[Any]], object]
# A step's calls, each with the slots of its operands' memory.
_Bound: TypeAlias = tuple[Step, list[tuple[Call, list[int]]]]


def schedule(target: Target, graph: Graph) -> tuple[Plan, list[list[Launch | Gemm]]]:
    """The plan, and the launches of each of its steps."""
    plan = refined(make_plan(graph), [partial(attention_in_bands, BANDING), _one_by_one])
    launches: list[list[Launch | Gemm]] = []
    while (index := len(launches)) < len(plan.steps):
        step, following = plan.steps[index], plan.steps[index + 1 : index + 2]
        if following and (pair := launch_together(target, step, *following)):
            launches += ([launch] for launch in pair)
        elif isinstance(step, Loop):
            launches.append([*launch_loop(target, step)])
        elif isinstance(step, AxisStep):
            launches.append([*launch_axis_step(target, step)])
        elif isinstance(step, MatrixStep):
            launches.append([*launch_matrix_step(target, step)])
        else:
            assert isinstance(step, MatMul)
            launches.append([*launch_matmul(target, step)])
    return plan, launches


def _one_by_one(plan: Plan) -> list[Step]:
    return [
        x for step in plan.steps for x in (step.apart() if isinstance(step, Banded) else [step])
    ]


def _sources(steps: Iterable[Iterable[Launch | Gemm]]) -> list[str]:
    return list(dict.fromkeys(x.source for step in steps for x in step if isinstance(x, Launch)))


def _arenas(
    plan: Plan, steps: Iterable[Iterable[Launch | Gemm]], limit: float
) -> Iterator[tuple[dict[Buffer, int], int]]:
    """For each arena, the byte offsets of its temporaries, and its size.

    Those that would end past `limit` go on to the next one. One that fits nowhere gets the start
    of an arena, for the driver to refuse.
    """
    uses = [launch.operands for step in steps for launch in step]
    while starts := plan_arena(plan.external, uses)[0]:
        kept = {x: at for x, at in starts.items() if at == 0 or at + x.nbytes <= limit}
        yield kept, max(1, *(at + x.nbytes for x, at in kept.items()))
        uses = [[x for x in operands if x.buffer not in kept] for operands in uses]


class GPUPlace(Place):
    """A subclass supplies the driver calls."""

    target: Target
    index: int
    # Tells the compiler and the device apart from others, in the cache.
    _identity: str
    _kernels: dict[str, Any]
    # In bytes. It may be far less than the device's memory.
    _largest_array: float = math.inf

    def compile(self, graph: Graph) -> Runner:
        return self.compile_all([graph])[0]

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        return [*self._runners(graphs)]

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        """Each step is waited for, so its time includes the latency of a launch."""
        [runner], log = self._runners([graph]), list[KernelRun]()
        outputs, finish = runner.stage(inputs, log)
        finish()
        return outputs, log

    def footprint(self, graph: Graph) -> int:
        plan, steps = schedule(self.target, graph)
        arenas = _arenas(plan, steps, self._largest_array)
        return sum(size for _, size in arenas) + sum(buffer.nbytes for buffer in plan.results)

    @classmethod
    def source(cls, graph: Graph) -> str:
        """A class method, because it needs no device."""
        steps = schedule(cls.target, graph)[1]
        kernels = [x.replace("NAME", f"kernel{i}") for i, x in enumerate(_sources(steps))]
        products = [x for step in steps for x in step if isinstance(x, Gemm)]
        notes = [f"// BLAS: {x.batch} x [{x.m}, {x.k}] @ [{x.k}, {x.n}]\n" for x in products]
        return cls.target.with_prelude(kernels + notes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.index})"

    def _choose(self, index: int, devices: Sequence[str]) -> None:
        name = type(self).__name__
        if not isinstance(index, int) or isinstance(index, bool):
            raise BadValue(f"{name} takes the number of a device, got {index!r}")
        if not 0 <= index < len(devices):
            choices = "; ".join(f"{i} is {device}" for i, device in enumerate(devices))
            raise PlaceError(f"{name} has no device {index}: {choices}")
        self.index = index

    def _runners(self, graphs: Sequence[Graph]) -> list["_Runner"]:
        planned = [schedule(self.target, graph) for graph in graphs]
        sources = _sources(step for _, steps in planned for step in steps)
        with self._driver():
            self._obtain(sources)
            return [_Runner(self, graph, *each) for graph, each in zip(graphs, planned)]

    def _obtain(self, sources: Sequence[str]) -> None:
        """Load kernels from the cache. Those not yet there are compiled together."""
        with_prelude = self.target.with_prelude
        unloaded = [x for x in sources if x not in self._kernels]
        keys = {x: digest(self._identity, with_prelude([x])) for x in unloaded}

        def build(batch: list[str]) -> bytes:
            return self._build(with_prelude([x.replace("NAME", f"k{keys[x]}") for x in batch]))

        binaries = DiskCache().obtain(keys, build, usable_cores(), KERNELS_PER_UNIT)
        for source, binary in binaries.items():
            self._kernels[source] = self._load(binary, f"k{keys[source]}")

    @abstractmethod
    def _driver(self) -> AbstractContextManager[object]:
        """Surrounds every call of the driver."""

    @abstractmethod
    def _wait(self) -> None:
        """Return when the device has done all that was started."""

    @abstractmethod
    def _build(self, unit: str) -> bytes: ...

    @abstractmethod
    def _load(self, built: bytes, name: str) -> Any: ...

    @abstractmethod
    def _bind(self, launch: Launch | Gemm, offsets: list[int]) -> Call:
        """`offsets` are those of the operands in their memory, in elements."""

    @abstractmethod
    def _empty(self, shape: Shape, dtype: DType) -> Any: ...

    @abstractmethod
    def _memory(self, array: Any) -> Any:
        """The elements in row-major order, aligned for packs: the array's own, or a copy."""


class _Runner(StagedRunner):
    """The memory of a run is that of the inputs, the results, and the arenas."""

    def __init__(
        self, place: GPUPlace, graph: Graph, plan: Plan, steps: list[list[Launch | Gemm]]
    ) -> None:
        self._place = place
        self._checks = graph.checks
        self._output_count = len(graph.outputs)
        self._allocations = [
            (x.shape, x.storage, plan.in_place.get(i)) for i, x in enumerate(graph.results)
        ]
        slot_of = {buffer: i for i, buffer in enumerate([*plan.inputs, *plan.results])}
        starts: dict[Buffer, int] = {}
        for own, size in _arenas(plan, steps, place._largest_array):
            starts |= own
            slot_of |= dict.fromkeys(own, len(plan.inputs) + len(self._allocations))
            self._allocations.append(((size,), uint8, None))

        def bound(launch: Launch | Gemm) -> tuple[Call, list[int]]:
            located = [(x, at) for x, at in launch.operands if x]
            offsets = [at + starts.get(x, 0) // x.dtype.itemsize for x, at in located]
            return place._bind(launch, offsets), [slot_of[x] for x, _ in located]

        calls = [(step, [*map(bound, launches)]) for step, launches in zip(plan.steps, steps)]
        self._before = calls[: plan.checked_after]
        self._after = calls[plan.checked_after : plan.updates_from]
        self._updates = calls[plan.updates_from :]

    def stage(
        self, inputs: Sequence[Any], log: list[KernelRun] | None = None
    ) -> tuple[list[Any], Callable[[], None]]:
        place = self._place
        with place._driver():
            results = [
                place._empty(shape, dtype) if reused is None else inputs[reused]
                for shape, dtype, reused in self._allocations
            ]
            memory = [*map(place._memory, inputs), *map(place._memory, results)]
            self._start(self._before, memory, log)
            flags = results[self._output_count :]
            for check, failed, value in zip(self._checks, flags[::2], flags[1::2]):
                if flag := place.download(failed):
                    check.verify(flag, place.download(value))
            self._start(self._after, memory, log)

        def finish() -> None:
            if self._updates:
                with place._driver():
                    self._start(self._updates, memory, log)

        return results[: self._output_count], finish

    def _start(self, steps: list[_Bound], memory: list[Any], log: list[KernelRun] | None) -> None:
        for step, calls in steps:
            if log is not None:
                self._place._wait()
                start = time.perf_counter()
            for call, slots in calls:
                call([memory[slot] for slot in slots])
            if log is not None:
                self._place._wait()
                log.append(KernelRun(step.ops, str(step), step.reason, time.perf_counter() - start))
