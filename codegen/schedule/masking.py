"""Proving that a block of scores is masked by position, so that it adds nothing to any result.

Each value of each loop is bounded over the block. Data are taken to be finite, as padding allows:
a masked NaN does not reach the queries that cannot see it.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from graphops.backend import Map, identity
from graphops.formula import DType, Scalar, int64, is_float

from .layout import Buffer
from .squares import Attention, Member
from .steps import Loop

# The lowest and the highest value, if they are known. Of floats only these two are followed.
_Bounds: TypeAlias = tuple[Scalar, Scalar] | None
_ZERO, _MASKED = (0, 0), (-math.inf, -math.inf)
_FALSE, _TRUE = (False, False), (True, True)


def is_masked(attention: Attention, queries: range, keys: range) -> bool:
    block = {attention.width: queries, 1: keys}
    held: dict[Buffer | None, _Bounds] = {}
    for member in attention.members:
        step, square = member.step, member.step.operands[member.at].buffer
        if isinstance(step, Loop):
            if not _passes(step, member, attention, block, held):
                return False
        elif square not in step.written and held.get(square) != _ZERO:
            return False
    return True


def _passes(
    loop: Loop,
    member: Member,
    attention: Attention,
    block: dict[int, range],
    held: dict[Buffer | None, _Bounds],
) -> bool:
    """Whether the loop changes only squares in the block. `held` gets what it stores in those."""
    found: list[_Bounds] = []
    for value in loop.body.values:
        args, bounds = [found[x] for x in value.args], None
        match value.kind:
            case "load":
                bounds = held.get(loop.operands[value.operand].buffer)
            case "position":
                bounds = _addresses(member, value.operand, block)
            case "literal":
                bounds = _exactly(value.operand, value.dtype)
            case "scalar":
                bounds = _exactly(loop.scalars[value.operand], value.dtype)
            case "cast":
                types = value.dtype, loop.body.values[value.args[0]].dtype
                bounds = args[0] if all(is_float(x) and x.itemsize > 1 for x in types) else None
            case "map":
                assert isinstance(value.detail, Map)
                bounds = _mapped(value.detail.name, args, value.dtype)
            case "reduce" if args[0] != (identity(value.detail, value.dtype),) * 2:  # type: ignore[arg-type]
                return False
        found.append(bounds)
    for operand, number in loop.body.stores:
        if (buffer := loop.operands[operand].buffer) in attention.squares:
            held[buffer] = found[number]
        elif member.axis(1).strides[operand]:
            return False
    return True


def _addresses(member: Member, operand: int, block: dict[int, range]) -> _Bounds:
    low = high = member.step.operands[operand].offset
    for extent, strides in (x for axes in member.step.roles for x in axes):
        indices = block.get(strides[member.at], range(extent))
        ends = indices[0] * strides[operand], indices[-1] * strides[operand]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _exactly(x: Scalar, dtype: DType) -> _Bounds:
    return (x, x) if not is_float(dtype) or (x, x) in (_ZERO, _MASKED) else None


def _mapped(function: str, args: Sequence[_Bounds], dtype: DType) -> _Bounds:
    a, b = args[0], args[-1]
    match function:
        case "where":
            return args[1] if a == _TRUE or args[1] == b else b if a == _FALSE else None
        case "lt" if a and b:
            return a[1] < b[0], a[0] < b[1]
        case "le" if a and b:
            return a[1] <= b[0], a[0] <= b[1]
        case "add" | "sub" if a and b and dtype == int64:
            low, high = (
                (a[0] + b[0], a[1] + b[1]) if function == "add" else (a[0] - b[1], a[1] - b[0])
            )
            return (low, high) if max(-low, high) < 2**63 else None
        case "and" if _FALSE in args:
            return _FALSE
        case "add" if _MASKED in args:
            return _MASKED
        case "sub" if a == _MASKED and b != _MASKED:
            return _MASKED
        case "exp" if a == _MASKED:
            return _ZERO
        case "mul" if _ZERO in args and _MASKED not in args:
            return _ZERO
        case "div" if a == _ZERO and b is None:
            return _ZERO
    return None
