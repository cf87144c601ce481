"""Matrix products.

They are generated like the other kernels, not left to BLAS: a threaded BLAS gives different bits
for different thread counts, and its threads compete with ours. Here k is always summed in the
same order, however the result is cut into tasks.
"""

from collections.abc import Sequence
from functools import cache

from graphops.formula import DType

from ..c_expr import TYPES, cast
from ..rendering import reindented, render
from ..schedule.layout import Axis, ceil_div, merged, volume
from ..schedule.steps import MatMul
from .launch import Launch

# A task packs HEIGHT x DEPTH of a, for the L2 cache, then passes strips of b over it.
ROWS = 6
HEIGHT = 264
DEPTH = 256
WIDTH = 1024
STRIP = 128
_MAX_VECTOR_BYTES = 64


def launch_matmul(step: MatMul, threads: int) -> Launch:
    a, b, m, n = 0, 1, step.m, step.n
    # Vectors run along n, so that should be the role along which the result is contiguous.
    if m and (not n or m[-1].strides[2] == 1):
        a, b, m, n = b, a, n, m
    order = a, b, 2
    rows, columns, depth, batches = volume(m), volume(n), volume(step.k), volume(step.batch)
    m_block, n_block = _blocks(rows, columns, batches, threads)
    blocks = [
        *(Axis(extent, (*strides, 0, 0)) for extent, strides in _for(step.batch, order)),
        Axis(ceil_div(columns, n_block), (0, 0, 0, 0, n_block)),
        Axis(ceil_div(rows, m_block), (0, 0, 0, m_block, 0)),
    ]
    dtypes = [step.dtypes[i] for i in order]
    itemsize = step.written[0].dtype.itemsize
    return Launch(
        _source(*dtypes),
        [step.operands[i] for i in order],
        [0, 0, 0],
        [0, 0, 0],
        [rows, columns, depth, m_block, n_block, ceil_div(depth, ceil_div(depth, DEPTH))],
        [blocks, _for(m, (a, 2)), _for(n, (b, 2)), _for(step.k, (a, b))],
        tasks=volume(blocks),
        work=batches * max(rows, 16) * max(columns, 16) * depth // 4,
        scratch_bytes=(DEPTH + 1) * STRIP * itemsize
        + m_block * (DEPTH * itemsize + _MAX_VECTOR_BYTES),
    )


def _for(axes: Sequence[Axis], operands: Sequence[int]) -> list[Axis]:
    return merged(Axis(extent, tuple(strides[i] for i in operands)) for extent, strides in axes)


def _blocks(rows: int, columns: int, batches: int, threads: int) -> tuple[int, int]:
    """Even blocks, as large as the caches allow, that share out well among the threads."""
    down, across = ceil_div(rows, HEIGHT), ceil_div(columns, WIDTH)
    while (tasks := batches * down * across) % threads and tasks < 8 * threads:
        if max(rows // down, columns // across) <= 32:
            break
        if rows // down > columns // across:
            down += 1
        else:
            across += 1
    return ceil_div(rows, down * ROWS) * ROWS, ceil_div(columns, across * 32) * 32


@cache
def _source(a: DType, b: DType, c: DType) -> str:
    text = render(
        "cpu/templates/matmul.c.j2",
        A=TYPES[a],
        B=TYPES[b],
        T=TYPES[c],
        widen_a=cast("{}", a, c),
        widen_b=cast("{}", b, c),
        ROWS=ROWS,
        HEIGHT=HEIGHT,
        DEPTH=DEPTH,
        WIDTH=WIDTH,
        STRIP=STRIP,
    )
    return reindented(text)
