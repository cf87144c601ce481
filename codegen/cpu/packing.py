"""An operand of a matrix product as panels: [batch, block of k, panel, k, lane]."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from graphops.formula import DType

from ..c_expr import TYPES, cast
from ..rendering import reindented, render
from ..schedule.layout import Axis, Buffer, Operand, ceil_div, is_injective, volume
from .launch import Launch

# Lanes are copied together in groups of this many, if they are contiguous.
GROUP = 8
# Steps of k that are far apart are fetched this far ahead, as the hardware does not follow them.
AHEAD = 8


class Flagged(Buffer):
    """Packed weights, and one more element, which is 1 if they are all finite."""


class Matrix(NamedTuple):
    """The axes have this operand's strides alone."""

    operand: Operand
    batch: Sequence[Axis]
    lanes: Sequence[Axis]
    k: Sequence[Axis]

    @property
    def buffer(self) -> Buffer:
        assert self.operand.buffer
        return self.operand.buffer

    @property
    def repeats(self) -> bool:
        """Whether panels would be larger than the operand, as those of windows are."""
        return not is_injective((n, stride) for n, (stride,) in (*self.batch, *self.lanes, *self.k))

    def cycles_to_pack(self) -> float:
        """Roughly, for each element."""
        if self.lanes and (last := self.lanes[-1]).strides == (1,):
            broken = min(GROUP / last.extent, 1) if last.extent % GROUP else 0
            return 0.2 + broken
        return 0.5 if self.k and self.k[-1].strides == (1,) else 1.2

    def packed_size(self, width: int, k_block: int) -> int:
        panels, k_blocks = ceil_div(volume(self.lanes), width), ceil_div(volume(self.k), k_block)
        return volume(self.batch) * k_blocks * panels * k_block * width


def launch_pack(matrix: Matrix, packed: Buffer, width: int, k_block: int) -> Launch:
    lanes, k = volume(matrix.lanes), volume(matrix.k)
    size = matrix.packed_size(width, k_block)
    return Launch(
        _source(matrix.buffer.dtype, packed.dtype, width),
        [matrix.operand, Operand(packed, 0)],
        [0, 0],
        [0, 0],
        [lanes, k, k_block, ceil_div(lanes, width), ceil_div(k, k_block)],
        [matrix.batch, matrix.lanes, matrix.k],
        tasks=size // (width * k_block),
        work=2 * size,
    )


@cache
def _source(source: DType, packed: DType, width: int) -> str:
    text = render(
        "cpu/templates/pack.c.j2",
        S=TYPES[source],
        T=TYPES[packed],
        INDEX=f"i{8 * packed.itemsize}",
        widen=cast("{}", source, packed),
        WIDTH=width,
        AHEAD=AHEAD,
        GROUP=width if width % GROUP else GROUP,
    )
    return reindented(text)
