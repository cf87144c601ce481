"""Gaussian elimination: a launch for each column, with a thread for each element to change."""

from graphops.backend import Pivots, Substitute, compute_type

from ..c_expr import TYPES
from ..schedule.layout import Axis, volume
from ..schedule.steps import MatrixStep
from .launch import Launch, dtype_of, pointwise, temporary, widened, with_dense
from .target import Target


def launch_matrix_step(target: Target, step: MatrixStep) -> list[Launch]:
    n, width = step.rows.extent, step.columns.extent
    a, out = step.operands[0], step.operands[-1]
    # What is copied and then worked on: the right-hand sides, or else the matrices themselves.
    b, dtype = step.operands[-2], compute_type(dtype_of(a))
    is_pivots = isinstance(step.primitive, Pivots)
    work = temporary(volume(step.batch) * n * n, dtype) if is_pivots else out
    # Two more offsets: the element's row and column.
    batch = [
        Axis(extent, (strides[0], *strides[-3:], 0, 0))
        for extent, strides in with_dense(step.batch, n * width)
    ]
    sizes = {"n": n, "width": width}
    for name, operand in (("a", 0), ("b", -2)):
        sizes[f"{name}_step"] = step.rows.strides[operand]
        sizes[f"{name}_lane"] = step.columns.strides[operand]

    def each(part: str, rows: int, columns: int, k: int = 0) -> Launch:
        """Over the last so many rows and columns."""
        return pointwise(
            target,
            "elimination",
            {"a": a, "b": b, "out_order": out, "out": work},
            ["a", "b", "order", "out", "i", "j"],
            [*batch, Axis(rows, (0, 0, 0, 0, 1, 0)), Axis(columns, (0, 0, 0, 0, 0, 1))],
            sizes | {"k": k, "first_row": n - rows, "first_column": width - columns},
            kind=step.kind,
            part=part,
            widen=(widened(a), widened(b)),
            T=TYPES[dtype],
        )

    launches = [each("copy", n, width)]
    for k, rest in enumerate(range(n - 1, 0, -1)):
        launches += [each("choose", 1, 1, k)] if is_pivots else []
        columns = width if isinstance(step.primitive, Substitute) else rest
        launches.append(each("subtract", rest, columns, k))
    return launches if is_pivots else [*launches, each("divide", n, width)]
