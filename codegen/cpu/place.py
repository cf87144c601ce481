"""CPUPlace."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphops import Place
from graphops.backend import BadValue, Check, Graph, KernelRun, Runner, Shape, usable_cores
from graphops.formula import DType

from ..schedule.memory import plan_arena
from ..schedule.plan import Plan, make_plan
from ..schedule.steps import AxisStep, Loop, MatMul, MatrixStep, Step
from .compiler import find_compiler, named
from .elimination import launch_matrix_step
from .launch import Launch
from .loop import launch_loop
from .matmul import launch_matmul
from .prelude import prelude
from .runner import CompiledRunner, runtime
from .scan_sort import launch_axis_step


class CPUPlace(Place):
    """Runs generated C kernels, on `threads` threads.

    By default that is `OMP_NUM_THREADS`, or else one for each core that the process may use.
    """

    name = "cpu"

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise BadValue(f"threads must be a positive integer, got {threads!r}")
        self.threads = threads or _default_threads()
        runtime(find_compiler())

    def compile(self, graph: Graph) -> Runner:
        return self.compile_all([graph])[0]

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        return [*self._bind(graphs, [*map(self._plan, graphs)])]

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        plan, launches = self._plan(graph)
        [runner] = self._bind([graph], [(plan, launches)])
        outputs, seconds = runner.timed(inputs)
        times = zip(plan.steps, seconds)
        return outputs, [KernelRun(step.ops, str(step), step.reason, time) for step, time in times]

    def footprint(self, graph: Graph) -> int:
        plan, launches = self._plan(graph)
        _, arena_bytes = plan_arena(plan, (x.operands for x in launches))
        return arena_bytes + sum(buffer.nbytes for buffer in plan.results)

    def source(self, graph: Graph) -> str:
        sources = dict.fromkeys(launch.source for launch in self._plan(graph)[1])
        return prelude().before([named(x, f"kernel{i}") for i, x in enumerate(sources)])

    @property
    def _planner(self) -> Callable[[Graph], Callable[[Sequence[Check]], Runner]] | None:
        # Someone who has replaced either method must see every graph.
        own = [getattr(x, "__func__", None) for x in (self.compile, self.compile_all)]
        if own != [CPUPlace.compile, CPUPlace.compile_all]:
            return None
        return lambda graph: partial(self._runner, make_plan(graph), _types(graph))

    def _runner(
        self, plan: Plan, types: list[tuple[Shape, DType]], checks: Sequence[Check]
    ) -> Runner:
        compiler, launches = find_compiler(), [*map(self._launch, plan.steps)]
        addresses = compiler.kernels((x.source for x in launches), self.threads)
        run = runtime(compiler)
        return CompiledRunner(types, checks, plan, launches, addresses, run, self.threads)

    def _bind(
        self, graphs: Sequence[Graph], planned: Sequence[tuple[Plan, list[Launch]]]
    ) -> list[CompiledRunner]:
        compiler = find_compiler()
        sources = (launch.source for _, launches in planned for launch in launches)
        addresses = compiler.kernels(sources, self.threads)
        return [
            CompiledRunner(
                _types(graph),
                graph.checks,
                plan,
                launches,
                addresses,
                runtime(compiler),
                self.threads,
            )
            for graph, (plan, launches) in zip(graphs, planned)
        ]

    def _plan(self, graph: Graph) -> tuple[Plan, list[Launch]]:
        plan = make_plan(graph)
        return plan, [*map(self._launch, plan.steps)]

    def _launch(self, step: Step) -> Launch:
        if isinstance(step, Loop):
            return launch_loop(step)
        if isinstance(step, AxisStep):
            return launch_axis_step(step)
        if isinstance(step, MatrixStep):
            return launch_matrix_step(step)
        assert isinstance(step, MatMul)
        return launch_matmul(step, self.threads)


def _types(graph: Graph) -> list[tuple[Shape, DType]]:
    return [(x.shape, x.storage) for x in graph.results]


def _default_threads() -> int:
    # OpenMP allows a list, of which the first number is for the outermost level.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return usable_cores()
