"""A matrix times a vector reuses nothing, and a reduction reads the matrix at full speed."""

from graphops.backend import scalars

from .layout import by_stride, merged
from .plan import Plan
from .steps import Body, Loop, MatMul, Step, Value


def rows_times_vectors(plan: Plan) -> list[Step]:
    """For a matrix that is contiguous along k. A constant one is better packed the other way."""

    def is_by_rows(step: MatMul) -> bool:
        matrix = 0 if step.m else 1
        buffer = step.operands[matrix].buffer
        if (step.m and step.n) or not step.k or (buffer and buffer.is_constant):
            return False
        return step.k[-1].strides[matrix] == 1

    return [as_reduction(x) if isinstance(x, MatMul) and is_by_rows(x) else x for x in plan.steps]


def as_reduction(step: MatMul) -> Loop:
    a, b, c = (x.buffer.dtype for x in step.operands if x.buffer)
    values = (
        Value("load", a, (), 0),
        Value("load", b, (), 1),
        Value("cast", c, (0,)),
        Value("cast", c, (1,)),
        Value("map", c, (2, 3), scalars.mul),
        Value("reduce", c, (4,), "sum"),
    )
    kept, body = merged(by_stride([*step.batch, *step.m, *step.n], 2)), Body(values, ((2, 5),))
    varying = True, True, False
    return Loop(step.operands, kept, step.k, varying, [], body, ops=step.ops, reason=step.reason)
