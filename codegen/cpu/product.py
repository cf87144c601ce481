"""What the kernels for a matrix product share: its matrices, its tasks and its epilogue."""

from collections.abc import Sequence

from ..schedule.layout import (
    Axis,
    Operand,
    by_stride,
    ceil_div,
    contiguous,
    merged,
    selected,
    volume,
)
from ..schedule.steps import FusedMatMul, Loop
from .launch import Launch, Slot
from .loop import launch_epilogue
from .machine import Machine
from .packing import Matrix

# A task of fewer rows does not repay reading its part of b.
FEWEST_SHARED_ROWS = 24


class Product:
    """Vectors run along n, which is one axis to the epilogue."""

    def __init__(self, step: FusedMatMul, machine: Machine) -> None:
        self.step, self.machine = step, machine
        product = step.operands[2].buffer
        assert product
        self.dtype = product.dtype
        self.lanes = machine.vector_bytes // self.dtype.itemsize
        self.stored = 2 + step.body.stores[0][0]
        # The callees' view of the kernel's scratch space.
        self.part = Slot(0, self.dtype, location=(len(step.operands), 0))

        self.batch, self.n = list(step.batch), merged(by_stride(step.n, self.stored))
        while len(selected(self.n, range(3, len(step.operands)))) > 1:
            self.batch.append(self.n.pop(0))
        self.m, self.k = merged(by_stride(step.m, 0)), merged(by_stride(step.k, 0))
        self.a, self.b = (
            Matrix(step.operands[i], *(selected(axes, [i]) for axes in (self.batch, own, self.k)))
            for i, own in enumerate([self.m, self.n])
        )
        self.rows, self.columns, self.depth = map(volume, (self.m, self.n, self.k))
        self.b_is_weights = self.b.buffer.is_constant and not self.b.repeats

    def shared_out(self, down: int, across: int, panel: int) -> tuple[int, int]:
        """More blocks, until the threads get equal numbers of them."""
        threads, batches = self.machine.threads, volume(self.batch)
        while (tasks := batches * down * across) % threads and tasks < 8 * threads:
            height, width = self.rows // down, self.columns // across
            if height <= FEWEST_SHARED_ROWS and width <= panel:
                break
            if height > max(width, FEWEST_SHARED_ROWS) or width <= panel:
                down += 1
            else:
                across += 1
        return down, across

    def blocks(self, height: int, width: int) -> list[Axis]:
        """The walk of the tasks: offsets in a and b, the batch's number, a row and a column."""
        counts = contiguous(tuple(x.extent for x in self.batch))
        return [
            *(Axis(n, (*own[:2], count, 0, 0)) for (n, own), count in zip(self.batch, counts)),
            Axis(ceil_div(self.rows, height), (0, 0, 0, height, 0)),
            Axis(ceil_div(self.columns, width), (0, 0, 0, 0, width)),
        ]

    @property
    def work(self) -> int:
        points = max(self.rows, 8) * max(self.columns, 16) * (self.depth + 16)
        return volume(self.batch) * points // 4

    def epilogue(self, strip: int, *, turns: bool = False) -> Launch:
        """A task is a row of a strip of columns. The sums are in `part`, `strip` to a row."""
        step = self.step
        operands = [
            Operand(Slot(0, x.buffer.dtype, location=(i, 0)), 0) if x.buffer else x
            for i, x in enumerate(step.operands[2:], 2)
        ]
        operands[0] = Operand(self.part, 0)

        def own(axes: Sequence[Axis], unit: int) -> list[Axis]:
            counts = contiguous(tuple(x.extent for x in axes))
            return merged(
                Axis(n, (unit * count, *strides[3:])) for (n, strides), count in zip(axes, counts)
            )

        outer, lanes = own(self.batch, 0), own(self.n, 1) or [Axis(1, (1,) * len(operands))]
        axes, per_element = [*outer, *own(self.m, strip), *lanes], (False,) * len(operands)
        loop = Loop(operands, axes, [], per_element, step.scalars, step.body)
        return launch_epilogue(loop, len(outer), strip, turns=turns)


def even_part(size: int, parts: int, unit: int) -> int:
    """The size of each part, in whole units."""
    return ceil_div(size, parts * unit) * unit
