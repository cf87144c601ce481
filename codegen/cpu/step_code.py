"""The launches of a step, apart from where its buffers lie, so that equal steps can share them."""

from collections.abc import Sequence

from graphops.backend import Scatter

from ..schedule.layout import Buffer, Numbered
from ..schedule.memory import plan_arena
from ..schedule.steps import AxisStep, Banded, Loop, MatMul, MatrixStep, Nest, Step
from .elimination import launch_matrix_step
from .launch import Launch
from .loop import launch_loop
from .machine import Machine
from .matmul import launch_matmul
from .nest import launch_nest
from .prepared import Packing, is_preparation
from .scan_sort import launch_axis_step
from .scatter import launch_scatter
from .table import Encoded, Kernels, encoded


def launches_of(step: Step, machine: Machine) -> list[Launch]:
    if isinstance(step, Loop):
        return [launch_loop(step, machine)]
    if isinstance(step, AxisStep) and isinstance(step.primitive, Scatter):
        return [launch_scatter(step, machine.threads)]
    if isinstance(step, AxisStep):
        return [launch_axis_step(step)]
    if isinstance(step, MatrixStep):
        return [launch_matrix_step(step)]
    if isinstance(step, Banded):
        return _in_turn(step.steps, machine)
    if isinstance(step, Nest):
        alone = machine._replace(threads=1)
        return [launch_nest(step, [_in_turn(group, alone) for group in step.groups])]
    assert isinstance(step, MatMul)
    return launch_matmul(step, machine)


def _in_turn(steps: Sequence[Step], machine: Machine) -> list[Launch]:
    return [launch for step in steps for launch in launches_of(step, machine)]


class StepCode:
    """For a step whose buffers are Numbered.

    Its launches number those, then a workspace for the step's own temporaries, and then the
    results of its `packings`. `read` has the numbers that a run needs.
    """

    def __init__(self, step: Step, machine: Machine) -> None:
        every = launches_of(step, machine)
        self.sources = [source for launch in every for source in launch.sources]
        self.launches = [x for x in every if not is_preparation(x)]
        self.packings = [Packing(x) for x in every if is_preparation(x)]
        own = {x for x, _ in step.operands if x}
        offsets, self.workspace_bytes = plan_arena(own, (x.operands for x in self.launches))
        self._places = {x: (len(own), start) for x, start in offsets.items()}
        self._places |= {x.result: (i, 0) for i, x in enumerate(self.packings, len(own) + 1)}
        self.read = {x.number for y in self.launches for x, _ in y.operands if type(x) is Numbered}
        self.encoded: list[Encoded] | None = None

    def encode(self, kernels: Kernels) -> list[Encoded]:
        if self.encoded is None:
            self.encoded = [encoded(x, self._locate, kernels) for x in self.launches]
        return self.encoded

    def _locate(self, buffer: Buffer) -> tuple[int, int]:
        return (buffer.number, 0) if isinstance(buffer, Numbered) else self._places[buffer]
