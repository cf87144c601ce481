"""Gaussian elimination: a task is one matrix, or a tile of its right-hand sides."""

from functools import cache

from graphops.backend import Pivots, Substitute, compute_type
from graphops.formula import DType

from ..c_expr import TYPES, cast
from ..rendering import reindented, render
from ..schedule.layout import volume
from ..schedule.steps import MatrixStep
from .launch import Launch, tiled

TILE = 64
# Columns that are eliminated together, so that the rest of a matrix is passed over less often.
PANEL = 32


def launch_matrix_step(step: MatrixStep) -> Launch:
    n, width = step.rows.extent, step.columns.extent
    tile = TILE if isinstance(step.primitive, Substitute) else width
    walk = tiled(step.batch, width, tile, len(step.operands))
    matrices = step.operands[0].buffer
    assert matrices
    work_bytes = n * n * compute_type(matrices.dtype).itemsize
    return Launch(
        _source(step.kind, step.dtypes),
        step.operands,
        step.columns.strides,
        step.rows.strides,
        [n, width],
        [walk],
        tasks=volume(walk),
        work=step.volume,
        scratch_bytes=work_bytes if isinstance(step.primitive, Pivots) else 0,
    )


@cache
def _source(kind: str, dtypes: tuple[DType, ...]) -> str:
    text = render(
        "cpu/templates/elimination.c.j2",
        kind=kind,
        names=[*"ab"[: len(dtypes) - 1], "out"],
        types=[TYPES[x] for x in dtypes],
        widen=[cast("{}", x, compute_type(x)) for x in dtypes],
        T=TYPES[compute_type(dtypes[0])],
        tile=TILE,
        panel=PANEL,
    )
    return reindented(text)
