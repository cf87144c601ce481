"""Converting float16 a block at a time.

Compilers do not vectorise a loop into the hardware's conversions, and doing them with integers
costs more than tanh. So a contiguous float16 operand passes through a float32 buffer.
"""

from collections.abc import Collection

from graphops.formula import float16, float32

from ..schedule.steps import Body, Value


def buffered(body: Body, contiguous: Collection[int]) -> tuple[Body, set[int]]:
    """The body with some of the `contiguous` operands as float32, and those operands."""
    values, operands = list(body.values), set()
    for number, value in enumerate(body.values):
        source = body.values[value.args[0]] if value.kind == "cast" else value
        is_widened_load = source is not value and source.kind == "load" and source.dtype == float16
        is_also_copied = is_widened_load and any(x == value.args[0] for _, x in body.stores)
        if is_widened_load and not is_also_copied and source.operand in contiguous:
            values[number] = Value("load", float32, (), source.operand)
            operands.add(source.operand)
    stores = []
    for operand, number in body.stores:
        value = values[number]
        is_narrowed = value.kind == "cast" and value.dtype == float16
        if is_narrowed and operand in contiguous and values[value.args[0]].dtype == float32:
            number = value.args[0]
            operands.add(operand)
        stores.append((operand, number))
    return _without_unused(values, stores), operands


def _without_unused(values: list[Value], stores: list[tuple[int, int]]) -> Body:
    used = {number for _, number in stores}
    for number in reversed(range(len(values))):
        if number in used:
            used.update(values[number].args)
    new = {old: number for number, old in enumerate(sorted(used))}
    return Body(
        tuple(values[old]._replace(args=tuple(new[x] for x in values[old].args)) for old in new),
        tuple((operand, new[number]) for operand, number in stores),
    )
