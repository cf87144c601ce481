"""Sequences and optionals exist only during the import: as a list, and as its value or None."""

from typing import Any

import numpy as np

from ... import ops
from ..._errors import BadIndex, Unsupported
from ..._program.variable import Variable
from .sizes import as_variable, fixed_size, listed, number
from .table import converter, converters
from .weights import SHORT


def _position(items: list[Variable], position: Any, *, inserts: bool = False) -> int:
    at: int = number(position, "the position")
    if not -len(items) <= at < len(items) + inserts:
        raise BadIndex(f"position {at} is out of range for a sequence of {len(items)}")
    return at + len(items) if at < 0 else at


@converter("SequenceInsert")
def _insert(items: list[Variable], x: Variable, position: Any = None) -> list[Variable]:
    at = len(items) if position is None else _position(items, position, inserts=True)
    return [*items[:at], x, *items[at:]]


@converter("SequenceErase")
def _erase(items: list[Variable], position: Any = -1) -> list[Variable]:
    at = _position(items, position)
    return items[:at] + items[at + 1 :]


@converter("SplitToSequence")
def _split(x: Variable, split: Any = None, *, axis: int, keepdims: int) -> list[Variable]:
    if split is not None and split.ndim:
        return ops.split(x, sections=listed(split), axis=axis)
    length = fixed_size(x, axis)
    if split is None and not keepdims:
        return ops.unstack(x, axis=axis, num=length)
    each = 1 if split is None else number(split, "split")
    if len(starts := range(0, length, each)) > SHORT:
        raise Unsupported(f"a sequence can have up to {SHORT} parts, got {len(starts)}")
    return ops.split(x, sections=[min(each, length - at) for at in starts], axis=axis)


@converter("SequenceMap")
def _map(items: list[Variable], *others: Any, body: Any) -> Any:
    if not items:
        return NotImplemented
    columns = [x if isinstance(x, list) else [x] * len(items) for x in (items, *others)]
    return tuple(map(list, zip(*(body(*row) for row in zip(*columns, strict=True)))))


@converter("OptionalGetElement")
def _element(x: Any) -> Any:
    if x is None:
        raise BadIndex("the optional is empty")
    return x


converters(
    {
        "SequenceEmpty": lambda dtype=0: [],
        "SequenceConstruct": lambda *items: list(items),
        "SequenceAt": lambda items, position: items[_position(items, position)],
        "SequenceLength": lambda items: as_variable(np.array(len(items), np.int64)),
        "ConcatFromSequence": lambda items, axis, new_axis: (ops.stack if new_axis else ops.concat)(
            items, axis=axis
        ),
        "Optional": lambda x=None, type=None: x,
        "OptionalHasElement": lambda x=None: as_variable(np.array(x is not None)),
    }
)
