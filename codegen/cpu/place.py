"""CPUPlace."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias

from graphops import Place
from graphops.backend import BadValue, Check, Graph, KernelRun, Runner, Shape, usable_cores
from graphops.formula import DType

from ..schedule.bands import attention_in_bands
from ..schedule.channels_last import channels_last
from ..schedule.epilogues import fuse_epilogues
from ..schedule.matrix_vector import rows_times_vectors
from ..schedule.memory import plan_arena
from ..schedule.plan import Pass, Plan, make_plan, refined
from ..schedule.steps import AxisStep, Loop, MatMul, MatrixStep, Nest, Step
from .compiler import find_compiler, named
from .elimination import launch_matrix_step
from .launch import Launch
from .loop import launch_loop
from .machine import Machine, machine, runtime
from .matmul import launch_matmul
from .nest import launch_nest
from .prelude import prelude
from .prepared import is_preparation, prepare
from .runner import CompiledRunner
from .scan_sort import launch_axis_step
from .table import Kernels

PASSES: dict[str, Pass] = {
    "matrix_vector": rows_times_vectors,
    "channels_last": channels_last,
    "attention": attention_in_bands,
    "epilogues": fuse_epilogues,
}
OPTIMISATIONS = ("constants", *PASSES)

# A plan, and the launches of each of its steps.
_Planned: TypeAlias = tuple[Plan, list[list[Launch]]]
_Types: TypeAlias = list[tuple[Shape, DType]]


class CPUPlace(Place):
    """Runs generated C kernels, on `threads` threads.

    By default that is `OMP_NUM_THREADS`, or else one for each core that the process may use.
    `without` names optimisations to switch off, to find the one that causes a fault or a delay.
    """

    name = "cpu"
    _overwrites = True

    def __init__(self, threads: int | None = None, *, without: Collection[str] = ()) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise BadValue(f"threads must be a positive integer, got {threads!r}")
        if not isinstance(without, Collection) or any(x not in OPTIMISATIONS for x in without):
            raise BadValue(f"without must list some of {', '.join(OPTIMISATIONS)}; got {without!r}")
        self.threads = threads or _default_threads()
        self._without = set(without)
        self._machine = machine(find_compiler(), self.threads)

    def compile(self, graph: Graph) -> Runner:
        return self.compile_all([graph])[0]

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        return [*self._bind(graphs, [*map(self._plan, graphs)])]

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        plan, steps = self._plan(graph)
        [runner] = self._bind([graph], [(plan, steps)])
        outputs, seconds = runner.timed(inputs)
        times = zip(plan.steps, seconds)
        return outputs, [KernelRun(step.ops, str(step), step.reason, time) for step, time in times]

    def footprint(self, graph: Graph) -> int:
        plan, steps = self._plan(graph)
        launches = [x for step in steps for x in step]
        _, arena_bytes = plan_arena(plan.external, (x.operands for x in launches))
        scratch_bytes = self.threads * max((x.scratch_bytes for x in launches), default=0)
        return arena_bytes + scratch_bytes + sum(buffer.nbytes for buffer in plan.results)

    def source(self, graph: Graph) -> str:
        sources = _sources([self._plan(graph)])
        return prelude().before([named(x, f"kernel{i}") for i, x in enumerate(sources)])

    @property
    def _planner(self) -> Callable[[Graph], Callable[[Sequence[Check]], Runner]] | None:
        # Someone who has replaced either method must see every graph.
        own = [getattr(x, "__func__", None) for x in (self.compile, self.compile_all)]
        if own != [CPUPlace.compile, CPUPlace.compile_all]:
            return None
        return lambda graph: partial(self._from_draft, self._draft(graph), _types(graph))

    def _from_draft(self, draft: Plan, types: _Types, checks: Sequence[Check]) -> Runner:
        planned = self._finished(draft)
        return self._runner(planned, types, checks, self._kernels([planned]))

    def _bind(self, graphs: Sequence[Graph], planned: Sequence[_Planned]) -> list[CompiledRunner]:
        kernels = self._kernels(planned)
        return [self._runner(x, _types(g), g.checks, kernels) for g, x in zip(graphs, planned)]

    def _kernels(self, planned: Sequence[_Planned]) -> Kernels:
        compiler = find_compiler()
        addresses = compiler.kernels(_sources(planned), self.threads)
        return Kernels(addresses, runtime(compiler), self.threads)

    def _runner(
        self, planned: _Planned, types: _Types, checks: Sequence[Check], kernels: Kernels
    ) -> CompiledRunner:
        plan, steps = planned
        prepared = prepare(plan, [x for step in steps for x in step], kernels, self.compile)
        each_run = [[x for x in step if not is_preparation(x)] for step in steps]
        return CompiledRunner(types, checks, plan, each_run, prepared, kernels)

    def _plan(self, graph: Graph) -> _Planned:
        return self._finished(self._draft(graph))

    def _draft(self, graph: Graph) -> Plan:
        return make_plan(graph, fold_constants="constants" not in self._without)

    def _finished(self, draft: Plan) -> _Planned:
        plan = refined(draft, (x for name, x in PASSES.items() if name not in self._without))
        own = self._machine._replace(threads=self.threads)
        return plan, [_launches(step, own) for step in plan.steps]


def _launches(step: Step, machine: Machine) -> list[Launch]:
    if isinstance(step, Loop):
        return [launch_loop(step)]
    if isinstance(step, AxisStep):
        return [launch_axis_step(step)]
    if isinstance(step, MatrixStep):
        return [launch_matrix_step(step)]
    if isinstance(step, Nest):
        alone = machine._replace(threads=1)
        groups = [[x for each in group for x in _launches(each, alone)] for group in step.groups]
        return [launch_nest(step, groups)]
    assert isinstance(step, MatMul)
    return launch_matmul(step, machine)


def _sources(planned: Sequence[_Planned]) -> list[str]:
    launches = (launch for _, steps in planned for step in steps for launch in step)
    return list(dict.fromkeys(source for launch in launches for source in launch.sources))


def _types(graph: Graph) -> _Types:
    return [(x.shape, x.storage) for x in graph.results]


def _default_threads() -> int:
    # OpenMP allows a list, of which the first number is for the outermost level.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return usable_cores()
