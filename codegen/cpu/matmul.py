"""Matrix products.

They are generated like the other kernels, not left to BLAS: a threaded BLAS gives different bits
for different thread counts, and its threads compete with ours. Here k is always summed in the
same order, however the result is cut into tasks.
"""

from functools import cache
from typing import NamedTuple

from graphops.formula import DType

from ..c_expr import TYPES
from ..rendering import reindented, render
from ..schedule.epilogues import as_fused
from ..schedule.layout import (
    Buffer,
    Operand,
    ceil_div,
    volume,
)
from ..schedule.steps import FusedMatMul, MatMul, cost
from .launch import Launch, Slot
from .loop import TURNED_TILE
from .machine import Machine
from .packing import Matrix, launch_pack
from .product import Product, even_part
from .sparse import launch_sparse

# A tile of ROWS rows stays in registers. A task passes up to HEIGHT rows over one strip of b after
# another, and a strip stays in the L2 cache meanwhile.
ROWS = 6
HEIGHT = 516
WIDTH = 1024
DEPTH = 512
STRIP_BYTES = 192 << 10
BYTES_PER_ROW = 3 << 10
# The panels that a single row reads at once.
STREAMS = 4
# A result that is stored across its rows is held until it fills whole cache lines.
TURNED_ROWS = 24
# Up to this many rows do not repay packing b, and so read it in place, a few steps of k at a time.
FEW_ROWS = 12
STEPS_IN_PLACE = 16
# Nor does a b that fits the L1 cache as it lies.
COMPACT_BYTES = 16 << 10
# A b that several tasks would pack is packed ahead of them, unless it is larger than this.
MOST_PACKED_BYTES = 16 << 20


class _Sizes(NamedTuple):
    """The kernel's arguments. `b_row` is the stride of a b that is read in place, or else 0.

    The epilogue waits until at least `held` rows are ready.
    """

    m: int
    n: int
    k: int
    m_block: int
    n_block: int
    k_block: int
    strip: int
    held: int
    b_row: int
    packs_a: bool
    packs_b: bool
    sums_size: int
    operands: int


def launch_matmul(step: MatMul, machine: Machine) -> list[Launch]:
    """The product, after the packing of b if that is done apart."""
    fused = as_fused(step)
    if fused.has_zeros and (launches := launch_sparse(Product(fused, machine))):
        return launches
    ways = (_Dense(each, machine) for each in (fused, fused.transposed()))
    return min(ways, key=_Dense.cycles).launches()


class _Dense(Product):
    def __init__(self, step: FusedMatMul, machine: Machine) -> None:
        super().__init__(step, machine)
        self.panel = machine.tile_vectors * self.lanes
        self.packs_a = not self._reads_a_in_place()
        self.turns = self.panel <= TURNED_TILE and self._stores_columns()
        self.b_row = 0 if self.b_is_weights else self._row_of_b_in_place()

    def _reads_a_in_place(self) -> bool:
        """If the steps of k share cache lines. Far apart, they also compete for few cache sets."""
        is_close = self.depth <= 32 or abs(self.a.k[-1].strides[0]) <= 4
        return is_close and self.a.buffer.dtype == self.dtype

    def _stores_columns(self) -> bool:
        """As for an image with its channels first."""
        down, across = (axes[-1].strides[self.stored] if axes else 0 for axes in (self.m, self.n))
        return down == 1 and abs(across) > 8

    def _row_of_b_in_place(self) -> int:
        b = self.b
        is_plain = [x.strides for x in b.lanes] == [(1,)] and len(b.k) == 1
        fills_tiles = self.columns % (self.panel // 2) == 0
        if not (is_plain and fills_tiles and b.buffer.dtype == self.dtype):
            return 0
        [(depth, (stride,))] = b.k
        is_compact = depth * abs(stride) * self.dtype.itemsize <= COMPACT_BYTES
        return stride if self.rows <= FEW_ROWS or is_compact else 0

    def cycles(self) -> float:
        """A rough count, to tell the better of the two ways round."""
        m, n, k, half = self.rows, self.columns, self.depth, self.panel // 2
        total = max(m, 4) * max(ceil_div(n, half), 1.4) * k / 2 + 16 * m
        if self.packs_a:
            total += m * k * 2 * self.a.cycles_to_pack()
        if not (self.b_is_weights or self.b_row):
            total += n * k * self.b.cycles_to_pack()
        if self.n and abs(self.n[-1].strides[self.stored]) != 1:
            total += m * n * ((0.5 if self.turns else 1.5) + cost(self.step.body.values) / 8)
        return volume(self.batch) * total

    def launches(self) -> list[Launch]:
        sizes, before = self._sizes(), []
        operands, part = list(self.step.operands), self.part
        callees = [self.epilogue(sizes.strip, turns=self.turns)]
        if sizes.packs_a:
            callees.append(launch_pack(_in_slot(self.a, 0), part, ROWS, sizes.k_block))
        if sizes.packs_b:
            callees.append(launch_pack(_in_slot(self.b, 1), part, self.panel, sizes.k_block))
        elif not sizes.b_row:
            size = self.b.packed_size(self.panel, sizes.k_block)
            operands[1] = Operand(packed := Buffer(size, self.dtype, self.b_is_weights), 0)
            before.append(launch_pack(self.b, packed, self.panel, sizes.k_block))

        blocks = self.blocks(sizes.m_block, sizes.n_block)
        packed_lanes = sizes.packs_a * sizes.m_block + sizes.packs_b * sizes.strip
        product = Launch(
            _source(self.dtype, self.machine.vector_bytes, self.machine.tile_vectors),
            operands,
            [0] * len(operands),
            [0] * len(operands),
            [],
            [blocks, self.a.lanes, self.a.k],
            tasks=volume(blocks),
            work=self.work,
            scalars=[*map(int, sizes)],
            scratch_bytes=(sizes.sums_size + packed_lanes * sizes.k_block) * self.dtype.itemsize,
            callees=callees,
        )
        return [*before, product]

    def _sizes(self) -> _Sizes:
        m, n, k, itemsize = self.rows, self.columns, self.depth, self.dtype.itemsize
        row_bytes = abs(self.b_row) * itemsize
        most = min(max(COMPACT_BYTES // row_bytes, STEPS_IN_PLACE), DEPTH) if row_bytes else DEPTH
        k_block = even_part(k, ceil_div(k, most), 4)
        unit = self.panel * (STREAMS if m == 1 else 1)
        # The first strip cannot be fetched ahead, and few rows do not hide the wait for a wide one.
        strip_bytes = STRIP_BYTES if m == 1 or self.b_row else min(m * BYTES_PER_ROW, STRIP_BYTES)
        most = TURNED_TILE if self.turns else WIDTH
        widest = max(min(strip_bytes // (k_block * itemsize), most) // unit, 1) * unit
        # Each task packs its own rows of a, and so should use them for many strips.
        down, across = ceil_div(m, HEIGHT), ceil_div(n, WIDTH if self.packs_a else widest)
        down, across = self.shared_out(down, across, unit)
        m_block, n_block = even_part(m, down, ROWS), even_part(n, across, unit)
        strip = even_part(n_block, ceil_div(n_block, widest), unit)
        n_block = ceil_div(n_block, strip) * strip

        fits = self.b.packed_size(self.panel, k_block) * itemsize <= MOST_PACKED_BYTES
        packed_apart = self.b_is_weights or (m > m_block and fits and not self.b.repeats)
        packs_b = not (self.b_row or packed_apart)
        held = TURNED_ROWS if self.turns else 1
        sums = m_block * n_block if k > k_block else (held + ROWS - 1) * strip
        blocks = m_block, n_block, k_block, strip, held
        return _Sizes(
            m, n, k, *blocks, self.b_row, self.packs_a, packs_b, sums, len(self.step.operands)
        )


def _in_slot(matrix: Matrix, slot: int) -> Matrix:
    return matrix._replace(operand=Operand(Slot(0, matrix.buffer.dtype, location=(slot, 0)), 0))


@cache
def _source(dtype: DType, vector_bytes: int, vectors: int) -> str:
    text = render(
        "cpu/templates/matmul.c.j2",
        T=TYPES[dtype],
        VECTOR_BYTES=vector_bytes,
        VECTORS=vectors,
        PANEL=vectors * vector_bytes // dtype.itemsize,
        ROWS=ROWS,
        STREAMS=STREAMS,
        sizes=_Sizes._fields,
    )
    return reindented(text)
