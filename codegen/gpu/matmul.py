"""Matrix products: by the vendor's BLAS where there is one, and otherwise by a tiled kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from graphops.formula import FLOAT8, DType, is_float

from ..c_expr import TYPES, cast
from ..rendering import render
from ..schedule.layout import Axis, Operand, ceil_div, contiguous, merged, volume
from ..schedule.matrix_vector import as_reduction
from ..schedule.steps import Body, Loop, MatMul, Value
from .launch import Launch, Walk, launch, temporary, walk
from .loop import launch_loop
from .target import Target

TILE = 64
# Operands that are not plain matrices, such as a convolution's windows, are copied for BLAS if
# the product has at least this many multiplications and the copies are at most this large.
WORTH_COPYING = 1 << 22
MOST_COPIED_BYTES = 1 << 31
_LARGEST_INT = (1 << 31) - 1


class Matrix(NamedTuple):
    """Row-major, unless `transposed`. `leading` is the stride that is not 1."""

    transposed: bool
    leading: int
    batch_stride: int


@dataclass
class Gemm:
    """`c = a @ b` for BLAS. `c` is not transposed."""

    operands: list[Operand]
    matrices: list[Matrix]
    batch: int
    m: int
    n: int
    k: int


def launch_matmul(target: Target, step: MatMul) -> Sequence[Launch | Gemm]:
    dtypes = [x.buffer.dtype for x in step.operands if x.buffer]
    if not step.m or not step.n:
        return launch_loop(target, as_reduction(step))
    if target.has_blas and is_float(dtypes[2]) and (calls := _by_blas(target, step, dtypes)):
        return calls

    walks, sizes = [], dict[str, int]()
    for counter, axes in zip(("batch", "m", "n", "k"), (step.batch, step.m, step.n, step.k)):
        each, own = walk(counter, "abc", axes)
        walks.append(each)
        sizes |= own
    down, across = ceil_div(volume(step.m), TILE), ceil_div(volume(step.n), TILE)
    sizes |= {"down_extent": down, "across_extent": across}
    for i, (name, free) in enumerate([("a", step.m), ("b", step.n)]):
        along_k = bool(step.k) and abs(step.k[-1].strides[i]) < abs(free[-1].strides[i])
        sizes[f"{name}_along_k"] = along_k
    operands = dict(zip("abc", step.operands))
    blocks = volume(step.batch) * down * across
    return [launch(target, _body(*walks, *dtypes), operands, sizes, written="c", blocks=blocks)]


@cache
def _body(batch: Walk, m: Walk, n: Walk, k: Walk, a: DType, b: DType, c: DType) -> str:
    return render(
        "gpu/templates/matmul.j2",
        batch=batch,
        m=m,
        n=n,
        k=k,
        widen={"a": cast("{}", a, c), "b": cast("{}", b, c)},
        # Unsigned integers wrap.
        T=TYPES[c] if is_float(c) else "u64" if c.itemsize == 8 else "u32",
        is_float=is_float(c),
    )


def _by_blas(target: Target, step: MatMul, dtypes: list[DType]) -> list[Launch | Gemm] | None:
    order, m, n = [0, 1, 2], step.m, step.n
    if m[-1].strides[2] == 1:
        order, m, n = [1, 0, 2], n, m
    roles = [(step.batch, m, step.k), (step.batch, step.k, n), (step.batch, m, n)]
    factor = dtypes[0] if dtypes[0] == dtypes[1] not in FLOAT8 else dtypes[2]
    gemm = Gemm([], [], *map(volume, (step.batch, m, n, step.k)))

    before, after, copied = list[Loop](), list[Loop](), 0
    for i, role, dtype in zip(order, roles, [factor, factor, dtypes[2]]):
        operand = step.operands[i]
        own = [merged(Axis(x.extent, (x.strides[i],)) for x in axes) for axes in role]
        matrix = _as_matrix(*own) if dtypes[i] == dtype else None
        if matrix is None or (i == 2 and matrix.transposed):
            copy, matrix, operand = _dense_copy(operand, dtype, own, is_result=i == 2)
            (after if i == 2 else before).append(copy)
            copied += volume(copy.kept) * dtype.itemsize
        gemm.operands.append(operand)
        gemm.matrices.append(matrix)

    is_slight = gemm.batch * gemm.m * gemm.n * gemm.k < WORTH_COPYING
    largest = max(gemm.batch, gemm.m, gemm.n, gemm.k, *(x.leading for x in gemm.matrices))
    if (copied and is_slight) or copied > MOST_COPIED_BYTES or largest > _LARGEST_INT:
        return None
    packs, unpacks = (
        [x for c in copies for x in launch_loop(target, c)] for copies in (before, after)
    )
    return [*packs, gemm, *unpacks]


def _as_matrix(batch: list[Axis], rows: list[Axis], columns: list[Axis]) -> Matrix | None:
    if len(batch) > 1 or len(rows) != 1 or len(columns) != 1:
        return None
    [(height, (down,))], [(width, (across,))] = rows, columns
    batch_stride = batch[0].strides[0] if batch else 0
    if batch_stride >= 0 and across == 1 and down >= width:
        return Matrix(False, down, batch_stride)
    if batch_stride >= 0 and down == 1 and across >= height:
        return Matrix(True, across, batch_stride)
    return None


def _dense_copy(
    operand: Operand, dtype: DType, role: list[list[Axis]], *, is_result: bool
) -> tuple[Loop, Matrix, Operand]:
    """A plain matrix to stand in for an operand, and the copy into it or, for a result, out."""
    assert operand.buffer
    batch, rows, columns = role
    # The copy keeps the operand's fastest axis fastest.
    steps = [abs(axes[-1].strides[0]) if axes else 0 for axes in (rows, columns)]
    transposed = not is_result and steps[0] < steps[1]
    slow, fast = (columns, rows) if transposed else (rows, columns)
    axes = [*batch, *slow, *fast]
    dense = temporary(volume(axes), dtype)
    both = zip(axes, contiguous(tuple(axis.extent for axis in axes)))
    kept = [Axis(extent, (own, stride)) for (extent, (own,)), stride in both]
    if is_result:
        kept.sort(key=lambda axis: -axis.strides[0])
    values = (Value("load", operand.buffer.dtype, (), int(is_result)), Value("cast", dtype, (0,)))
    body = Body(values, ((int(not is_result), 1),))
    copy = Loop([operand, dense], merged(kept), [], (False, False), [], body)
    return copy, Matrix(transposed, volume(fast), volume(slow) * volume(fast)), dense
