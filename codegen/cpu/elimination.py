"""Gaussian elimination: a task is one block of the columns of a matrix or of its right-hand sides.

A matrix is factored in as many phases as it has blocks. Each phase subtracts one finished block
from all those after it, and finishes the next.
"""

from functools import cache

from graphops.backend import Substitute, compute_type, uint8
from graphops.formula import DType

from ..c_expr import TYPES, cast
from ..rendering import reindented, render
from ..schedule.layout import Buffer, Operand, ceil_div, volume
from ..schedule.steps import MatrixStep
from .launch import Launch, tiled

# A row of a block stays in registers while other rows are subtracted from it.
VECTOR_BYTES = 32
VECTORS = 8
# Matrices up to this size do not fill vectors, which then run across a tile of their stack.
SMALL_SIDE = 7
STACK_TILE = 32


def launch_matrix_step(step: MatrixStep) -> Launch:
    n, width, count = step.rows.extent, step.columns.extent, len(step.operands)
    if step.batch and max(n, width) <= SMALL_SIDE:
        return _across_the_stack(step)
    matrices = step.operands[0].buffer
    assert matrices
    itemsize = compute_type(matrices.dtype).itemsize
    lanes = VECTOR_BYTES // itemsize
    tile = min(ceil_div(width, lanes), VECTORS) * lanes
    walk, phases = tiled(step.batch, width, tile, count), ceil_div(width, tile)
    phases = 1 if isinstance(step.primitive, Substitute) else phases
    # A block is followed by the row that each of its columns took as a pivot.
    block_bytes = n * tile * itemsize + tile * 8
    shared = Buffer(volume(walk) * block_bytes, uint8) if phases > 1 else None
    return Launch(
        _source("elimination", step.kind, step.dtypes),
        [*step.operands, Operand(shared, 0)],
        [*step.columns.strides, 0],
        [*step.rows.strides, 0],
        [n, width, tile, block_bytes],
        [walk],
        tasks=volume(walk),
        work=(step.volume // 4 + volume(walk) * n * (n + 32) * 8) // phases,
        phases=phases,
        scratch_bytes=0 if shared else block_bytes,
    )


def _across_the_stack(step: MatrixStep) -> Launch:
    *outer, stack = step.batch
    walk = tiled(outer, stack.extent, STACK_TILE, len(step.operands))
    return Launch(
        _source("small_matrices", step.kind, step.dtypes),
        step.operands,
        step.columns.strides,
        step.rows.strides,
        [step.rows.extent, step.columns.extent, stack.extent],
        [walk],
        tasks=volume(walk),
        work=4 * step.volume,
        scalars=stack.strides,
    )


@cache
def _source(template: str, kind: str, dtypes: tuple[DType, ...]) -> str:
    text = render(
        f"cpu/templates/{template}.c.j2",
        kind=kind,
        names=[*"ab"[: len(dtypes) - 1], "out"],
        types=[TYPES[x] for x in dtypes],
        widen=[cast("{}", x, compute_type(x)) for x in dtypes],
        T=TYPES[compute_type(dtypes[0])],
        VECTOR_BYTES=VECTOR_BYTES,
        VECTORS=VECTORS,
        LANES=VECTOR_BYTES // compute_type(dtypes[0]).itemsize,
        SIDE=SMALL_SIDE + 1,
        TILE=STACK_TILE,
    )
    return reindented(text)
