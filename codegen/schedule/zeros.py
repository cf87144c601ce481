"""About half of what a ReLU gives is zero, and a product with finite weights can skip that."""

from dataclasses import replace

from graphops.backend import scalars

from .epilogues import as_fused
from .layout import Buffer
from .plan import Plan
from .steps import FusedMatMul, Loop, MatMul, Step


def expect_zeros(plan: Plan) -> list[Step]:
    rectified: set[Buffer | None] = set()
    steps = []
    for step in plan.steps:
        if isinstance(step, MatMul):
            a, b = (x for x, _ in step.operands[:2])
            if a in rectified and b and b.is_constant:
                step = replace(as_fused(step), has_zeros=True)
            elif b in rectified and a and a.is_constant:
                step = replace(as_fused(step).transposed(), has_zeros=True)
        if isinstance(step, Loop | FusedMatMul):
            own = step.operands if isinstance(step, Loop) else step.operands[2:]
            rectified.update(own[i].buffer for i, x in step.body.stores if _is_rectified(step, x))
        steps.append(step)
    return steps


def _is_rectified(step: Loop | FusedMatMul, number: int) -> bool:
    """Whether the value is `x <= 0 ? 0 : y` or `max(x, 0)`, perhaps with an upper limit."""
    values = step.body.values
    function, args = values[number].detail, values[number].args

    def is_zero(number: int) -> bool:
        value = values[number]
        if value.kind == "scalar":
            return bool(step.scalars[value.operand] == 0)
        return value.kind == "literal" and value.detail == 0

    if function == scalars.where:
        test = values[args[0]]
        return (
            test.detail in (scalars.le, scalars.lt) and is_zero(test.args[1]) and is_zero(args[1])
        )
    if function == scalars.minimum:
        return any(_is_rectified(step, x) for x in args)
    return function == scalars.maximum and any(map(is_zero, args))
