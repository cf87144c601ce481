"""CPUPlace."""

import os
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

from graphops import Place
from graphops.backend import BadValue, Check, Graph, KernelRun, Runner, usable_cores

from ..schedule.bands import Banding, attention_in_bands
from ..schedule.channels_last import channels_last
from ..schedule.epilogues import fuse_epilogues
from ..schedule.matrix_vector import rows_times_vectors
from ..schedule.plan import Pass, Plan, make_plan, refined
from ..schedule.planes import in_planes
from ..schedule.rereads import transpose_rereads
from ..schedule.zeros import expect_zeros
from .compiler import find_compiler, named
from .linking import Unlinked, unlinked
from .machine import Machine, machine, runtime
from .prelude import prelude
from .runner import CompiledRunner
from .table import Kernels

# Each band packs the keys again, but a lower one skips more of a mask.
BANDING = Banding(queries=288, masked_queries=96, recomputed_keys=384, nests=True)
PASSES: dict[str, Pass] = {
    "channels_last": channels_last,
    "rereads": transpose_rereads,
    "attention": partial(attention_in_bands, BANDING),
    "matrix_vector": rows_times_vectors,
    "epilogues": fuse_epilogues,
    "zeros": expect_zeros,
    "planes": in_planes,
}
OPTIMISATIONS = ("constants", *PASSES)


class CPUPlace(Place):
    """Runs generated C kernels, on `threads` threads.

    By default that is `OMP_NUM_THREADS`, or else one for each core that the process may use.
    `without` names optimisations to switch off, to find the one that causes a fault or a delay.
    """

    name = "cpu"
    _overwrites = True
    _without: Collection[str] = ()

    def __init__(self, threads: int | None = None, *, without: Collection[str] = ()) -> None:
        if threads is not None and not (isinstance(threads, int) and threads > 0):
            raise BadValue(f"threads must be a positive integer, got {threads!r}")
        if not isinstance(without, Collection) or any(x not in OPTIMISATIONS for x in without):
            raise BadValue(f"without must list some of {', '.join(OPTIMISATIONS)}; got {without!r}")
        self.threads = threads or _default_threads()
        self._without = set(without)
        runtime(find_compiler())

    @cached_property
    def _machine(self) -> Machine:
        return machine(find_compiler(), self.threads)

    def compile(self, graph: Graph) -> Runner:
        return self.compile_all([graph])[0]

    def compile_all(self, graphs: Sequence[Graph]) -> list[Runner]:
        parts = [*map(self._unlinked, graphs)]
        kernels = self._kernels(parts)
        return [CompiledRunner(x, graph.checks, kernels) for x, graph in zip(parts, graphs)]

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        plan = self._plan(graph)
        outputs, seconds = self._runner(self._unlinked(graph, plan), graph.checks).timed(inputs)
        times = zip(plan.steps, seconds)
        return outputs, [KernelRun(step.ops, str(step), step.reason, time) for step, time in times]

    def footprint(self, graph: Graph) -> int:
        parts = self._unlinked(graph)
        scratch = max((x.scratch_bytes for code in parts.codes for x in code.launches), default=0)
        return parts.arena()[1] + self.threads * scratch + sum(x.nbytes for x in parts.results)

    def source(self, graph: Graph) -> str:
        sources = dict.fromkeys(x for code in self._unlinked(graph).codes for x in code.sources)
        return prelude().before([named(x, f"kernel{i}") for i, x in enumerate(sources)])

    @property
    def _planner(self) -> Callable[[Graph], Callable[[Sequence[Check]], Runner]] | None:
        # Someone who has replaced either method must see every graph.
        own = [getattr(x, "__func__", None) for x in (self.compile, self.compile_all)]
        if own != [CPUPlace.compile, CPUPlace.compile_all]:
            return None
        return lambda graph: partial(self._runner, self._unlinked(graph))

    def _plan(self, graph: Graph) -> Plan:
        plan = make_plan(graph, fold_constants="constants" not in self._without)
        return refined(plan, (x for name, x in PASSES.items() if name not in self._without))

    def _unlinked(self, graph: Graph, plan: Plan | None = None) -> Unlinked:
        own = self._machine._replace(threads=self.threads)
        return unlinked(graph, plan or self._plan(graph), own, self.compile)

    def _kernels(self, parts: Sequence[Unlinked]) -> Kernels:
        compiler = find_compiler()
        new = {code: None for x in parts for code in x.codes if code.encoded is None}
        addresses = compiler.kernels((x for code in new for x in code.sources), self.threads)
        return Kernels(addresses, runtime(compiler), self.threads)

    def _runner(self, parts: Unlinked, checks: Sequence[Check]) -> CompiledRunner:
        return CompiledRunner(parts, checks, self._kernels([parts]))


def _default_threads() -> int:
    # OpenMP allows a list, of which the first number is for the outermost level.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return usable_cores()
