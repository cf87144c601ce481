"""A matrix times a vector reuses nothing, and a reduction reads the matrix at full speed."""

from graphops.backend import scalars

from .layout import by_stride, merged, volume
from .plan import Plan
from .steps import Body, Loop, MatMul, Step, Value

# A batch of products with no more multiplications than this each is summed likewise.
TINY = 128


def rows_times_vectors(plan: Plan) -> list[Step]:
    return [
        as_reduction(x) if isinstance(x, MatMul) and _fills_no_tile(x) else x for x in plan.steps
    ]


def _fills_no_tile(step: MatMul) -> bool:
    """Weights are packed to suit the tiles, and rows of whole vectors suit them as they lie."""
    if not step.k or any(x and x.is_constant for x, _ in step.operands):
        return False
    if step.m and step.n:
        return bool(step.batch) and volume([*step.m, *step.n, *step.k]) <= TINY
    return step.k[-1].strides[0 if step.m else 1] == 1 or volume([*step.m, *step.n]) % 8 != 0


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
