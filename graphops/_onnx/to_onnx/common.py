"""What the families of converters share.

A converter takes a Builder and then the arguments of the op's body. It gives None for an output
that ONNX's op lacks, and raises Declined for a call that the op does not fit. Those are lowered.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from ..._ir.dims import axis_of
from .builder import Builder, Value, only_if

Converter: TypeAlias = Callable[..., Any]
Rows: TypeAlias = dict[str, Converter]


def same(op_type: str) -> Converter:
    """For an op that has the inputs and the attributes of ONNX's."""
    return lambda g, *inputs, **attrs: g.node(op_type, *inputs, **attrs)[0]


def axis_in(x: Value, axis: int) -> int:
    """Unlike ours, ONNX's 0-d tensors have no axis 0."""
    only_if(x.ndim)
    return axis_of(axis, x.ndim)


def is_channels_last(layout: str) -> bool:
    return layout[1] != "C"


def channels_first(g: Builder, x: Value, layout: str) -> Value:
    if not is_channels_last(layout):
        return x
    order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    y = g.transpose(x, order)
    return Value(g, y.name, y.dtype, tuple(x.shape[axis] for axis in order))


def in_layout(g: Builder, y: Value, rank: int, layout: str) -> Value:
    return g.transpose(y, [0, *range(2, rank), 1]) if is_channels_last(layout) else y
