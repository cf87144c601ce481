"""The passes that a kernel makes over a row.

A value's stage is the number of reductions on its longest path. Pass `s` computes the reductions
of stage `s + 1`, and stores the elements of stage `s`. Softmax has three: max, sum, scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphops.backend import Map

from .steps import READS, Body


@dataclass
class Stage:
    """Numbers of values, in the order to compute them.

    A costly element is computed once: one pass `keeps` it in scratch, and later ones `recall` it.
    """

    per_row: list[int] = field(default_factory=list)
    recalls: list[int] = field(default_factory=list)
    per_element: list[int] = field(default_factory=list)
    keeps: list[int] = field(default_factory=list)
    reductions: list[int] = field(default_factory=list)
    stores: list[tuple[int, int]] = field(default_factory=list)


def varying(body: Body, operands: Sequence[bool], *, reductions: bool) -> list[bool]:
    """The values that vary along some axes, given the operands that do, and if reductions do."""
    result: list[bool] = []
    for value in body.values:
        if value.kind == "reduce":
            result.append(reductions)
        else:
            own = value.kind in READS and operands[value.operand]
            result.append(own or any(result[arg] for arg in value.args))
    return result


def split_into_stages(
    body: Body, per_element: Sequence[bool], *, keep: bool = True
) -> tuple[list[Stage], list[tuple[int, int]]]:
    """The stages, and the stores that happen once per row. The last stage reduces nothing."""
    is_element = varying(body, per_element, reductions=False)
    depth: list[int] = []
    for value in body.values:
        depth.append(max((depth[arg] for arg in value.args), default=0) + (value.kind == "reduce"))
    stages = [Stage() for _ in range(max(depth) + 1)]

    for number, value in enumerate(body.values):
        if value.kind == "reduce":
            stages[depth[number] - 1].reductions.append(number)
        if not is_element[number]:
            stages[depth[number]].per_row.append(number)
    row_stores: list[tuple[int, int]] = []
    for operand, number in body.stores:
        in_pass = per_element[operand] or is_element[number]
        (stages[depth[number]].stores if in_pass else row_stores).append((operand, number))

    computed_in: dict[int, Stage] = {}
    for stage in stages:
        wanted = {body.values[number].args[0] for number in stage.reductions}
        wanted |= {number for _, number in stage.stores}
        for number in reversed(range(len(body.values))):
            if number not in wanted or not is_element[number]:
                continue
            function = body.values[number].detail
            if keep and isinstance(function, Map) and function.costly and number in computed_in:
                stage.recalls.insert(0, number)
                if number not in computed_in[number].keeps:
                    computed_in[number].keeps.append(number)
            else:
                stage.per_element.insert(0, number)
                computed_in[number] = stage
                wanted.update(body.values[number].args)
    return stages, row_stores
