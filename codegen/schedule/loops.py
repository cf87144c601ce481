"""A fused group as scalar code over strided operands."""

from collections.abc import Callable

from graphops.backend import (
    Cast,
    Const,
    Gather,
    Map,
    Reduce,
    as_kind,
    compute_type,
    padded,
    scalars,
    with_size,
)
from graphops.formula import DType, Scalar, Tensor, int64, is_float

from .fusion import Group
from .layout import Axis, Buffer, Operand, Strides, frame, volume
from .lower import Write, address
from .steps import READS, Body, Loop, Value


def as_loop(group: Group, buffer_of: Callable[[Tensor], Buffer | None]) -> Loop:
    writer = _Writer(group, buffer_of)
    results = [writer.stored_form(node) for node in group.stores]
    stores = tuple((writer.destination(node), value) for node, value in zip(group.stores, results))

    shape = padded(group.shape, max(map(len, [group.shape, *writer.strides])))
    axes = [axis + len(shape) for axis in group.reduced]
    kept = frame(shape, writer.strides, [axis for axis in range(len(shape)) if axis not in axes])
    reduced = frame(shape, writer.strides, axes)
    # Rows of one element are classed by rank, so that a batch of one needs no other kernel.
    per_element = tuple(
        any(axis.strides[i] for axis in reduced) if reduced else bool(axes) and is_full
        for i, is_full in enumerate(writer.is_full)
    )
    body = Body(tuple(writer.values), stores)
    loop = Loop(writer.operands, kept, reduced, per_element, writer.scalars, body)
    if reduced and not kept and 0 not in axes:
        batch_strides = [
            (len(strides) == len(shape)) * (volume(reduced) if varies else 1)
            for strides, varies in zip(writer.strides, per_element)
        ]
        loop.batch_of_one = Axis(1, tuple(batch_strides))
    return loop


class _Writer:
    def __init__(self, group: Group, buffer_of: Callable[[Tensor], Buffer | None]) -> None:
        self.group = group
        self.buffer_of = buffer_of
        self.values: dict[Value, int] = {}
        self.scalars: list[Scalar] = []
        self.operands: list[Operand] = []
        self.strides: list[Strides] = []
        self.is_full: list[bool] = []
        self._done: dict[Tensor, int] = {}
        self._from_elements: list[bool] = []

    def stored_form(self, node: Tensor) -> int:
        """The node's value in its storage type."""
        if isinstance(node.primitive, Const):
            # Each use gets its own argument, or two attributes that are equal would make a
            # different kernel.
            return self._constant(node.primitive.value, node.storage)
        if node not in self._done:
            computed = node in self.group.computes
            self._done[node] = self._compute(node) if computed else self._load(node)
        return self._done[node]

    def destination(self, node: Tensor) -> int:
        is_full = self._from_elements[self._done[node]]
        if isinstance(write := node.primitive, Write):
            return self._operand(write.buffer, write.offset, write.strides, is_full)
        return self._operand(self.buffer_of(node), *address(node)[1:], is_full)

    def _compute(self, node: Tensor) -> int:
        primitive, dtype = node.primitive, node.storage
        if isinstance(primitive, Cast | Write) or primitive == scalars.copy:
            return self._as(node.args[0], dtype)
        if isinstance(primitive, Gather):
            base, offset, strides = address(node.args[0])
            distance = self.stored_form(node.args[1])
            if strides[primitive.axis] != 1:
                step = self._scalar(strides[primitive.axis], int64)
                distance = self._emit(Value("map", int64, (distance, step), scalars.mul))
            strides = with_size(strides, primitive.axis, 0)
            operand = self._operand(self.buffer_of(base), offset, strides, is_full=True)
            return self._emit(Value("gather", dtype, (distance,), operand))
        args = tuple([self._as(arg, compute_type(arg.storage)) for arg in node.args])
        if isinstance(primitive, Reduce):
            return self._emit(Value("reduce", dtype, args, primitive.combiner))
        assert isinstance(primitive, Map)
        return self._emit(Value("map", dtype, args, primitive))

    def _as(self, node: Tensor, dtype: DType) -> int:
        value = self.stored_form(node)
        if node.storage == dtype:
            return value
        wide = compute_type(node.storage)
        if wide != node.storage:
            value = self._emit(Value("cast", wide, (value,)))
        return value if wide == dtype else self._emit(Value("cast", dtype, (value,)))

    def _load(self, node: Tensor) -> int:
        base, offset, strides = address(node)
        buffer = self.buffer_of(base)
        operand = self._operand(buffer, offset, strides, node.ndim >= len(self.group.shape))
        return self._emit(Value("load" if buffer else "position", node.storage, (), operand))

    def _constant(self, value: Scalar, dtype: DType) -> int:
        if not isinstance(value, float) and value in (0, 1):
            return self._emit(Value("literal", dtype, (), int(value)))
        return self._scalar(value, dtype)

    def _scalar(self, value: Scalar, dtype: DType) -> int:
        self.scalars.append(
            as_kind(float, value) if is_float(dtype) else _as_int64(as_kind(int, value))
        )
        return self._emit(Value("scalar", dtype, (), len(self.scalars) - 1))

    def _operand(self, buffer: Buffer | None, offset: int, strides: Strides, is_full: bool) -> int:
        self.operands.append(Operand(buffer, offset))
        self.strides.append(strides)
        self.is_full.append(is_full)
        return len(self.operands) - 1

    def _emit(self, value: Value) -> int:
        number = self.values.setdefault(value, len(self.values))
        if number == len(self._from_elements):
            reads = value.kind in READS and self.is_full[-1]
            inherits = value.kind != "reduce" and any(self._from_elements[x] for x in value.args)
            self._from_elements.append(reads or inherits)
        return number


def _as_int64(value: int) -> int:
    """Integers reach a kernel as int64, and it casts them back."""
    return value - 2**64 if value >= 2**63 else value
