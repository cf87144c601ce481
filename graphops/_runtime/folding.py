"""Sizes that follow from shapes and constants are computed on the host, when a plan is made."""

import math
from collections.abc import Iterable, Sequence

from .._declare.registry import is_installed
from .._declare.slots import members
from .._dtypes import is_integer
from .._ir.dims import Shape
from .._program.operator import Operator
from .._program.sizes import SIZES
from .._program.variable import Variable

# Each run reads the constants that its sizes come from, to find its plan.
MAX_CONSTANT_SIZE = 64


def is_short_constant(x: Variable) -> bool:
    return _is_short((x._declared or x._type).shape) and (x.persistable or x._supply is not None)


def cut(ops: Sequence[Operator], constants: Iterable[str]) -> list[list[Operator]]:
    """An op with sub-blocks stands alone, and so does one whose shapes depend on data.

    So a new value of such data replans that one op, and the others only if their shapes change.
    """
    folded = set(constants)
    runs: list[list[Operator]] = [[]]
    for op in ops:
        if op._blocks or not folded.issuperset(_read(op)):
            runs += [[op], []]
        else:
            runs[-1].append(op)
        is_pure = not (op._blocks or op._draws)
        if _measures(op) or (is_pure and folded.issuperset(members(op.inputs))):
            folded.update(members(op.outputs))
        else:
            folded.difference_update(members(op.outputs))
    return [run for run in runs if run]


def deciding_inputs(ops: Sequence[Operator]) -> list[str]:
    """The variables whose values before these ops decide some shape among them."""
    needed: dict[str, None] = {}
    for op in reversed(ops):
        written = [name for name in members(op.outputs) if name in needed]
        for name in written:
            del needed[name]
        needed |= dict.fromkeys(members(op.inputs) if written and not _measures(op) else _read(op))
    return list(needed)


def only_for_sizes(ops: Sequence[Operator], outputs: Iterable[str]) -> set[Operator]:
    """The ops whose results end up in nothing but sizes. No place has to run them."""
    needed, spare = set(outputs), set()
    for op in reversed(ops):
        if needed.isdisjoint(members(op.outputs)):
            spare.add(op)
        else:
            needed.difference_update(members(op.outputs))
            needed.update(x for slot, names in op.inputs.items() if slot != SIZES for x in names)
    return spare


def measured_numbers(ops: Sequence[Operator]) -> dict[Operator, list[str]]:
    """By op, its single integers that follow from shapes alone. They become constants."""
    known: set[str] = set()
    measured: set[str] = set()
    found: dict[Operator, list[str]] = {}
    for op in ops:
        read, written = members(op.inputs), members(op.outputs)
        is_known = _measures(op) or (not op._draws and known.issuperset(read))
        is_measured = is_known and (_measures(op) or not measured.isdisjoint(read))
        # Arithmetic on long tensors is for kernels.
        is_short = all(_is_short(type.shape) for type in op._output_types.values())
        (known.update if is_known and is_short else known.difference_update)(written)
        (measured.update if is_measured else measured.difference_update)(written)
        for name, (shape, dtype) in op._output_types.items() if is_measured else ():
            if is_integer(dtype) and set(shape) <= {1}:
                found.setdefault(op, []).append(name)
    return found


def _is_short(shape: Shape) -> bool:
    return -1 not in shape and math.prod(shape) <= MAX_CONSTANT_SIZE


def _read(op: Operator) -> list[str]:
    return members(op.inputs) if op._reads_values else op.input(SIZES)


def _measures(op: Operator) -> bool:
    return op.type in ("shape", "size") and is_installed(op._definition)
