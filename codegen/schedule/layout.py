"""Buffers, and strided ways through them. Offsets and strides count elements."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphops.backend import Shape, cached_by_size
from graphops.formula import DType

Strides = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """A constant is a weight, or is computed from weights ahead of the run."""

    size: int
    dtype: DType
    is_constant: bool = False

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass
class Numbered(Buffer):
    """Stands for a buffer in steps that are then equal wherever they differed only in buffers."""

    number: int = field(kw_only=True)

    def __hash__(self) -> int:
        return self.number


class Operand(NamedTuple):
    """Where a step starts to read or write. With no buffer, the address itself is the value."""

    buffer: Buffer | None
    offset: int


class Axis(NamedTuple):
    """One loop of a step, with the stride of each operand along it."""

    extent: int
    strides: Strides

    def crosses(self, lanes: "Axis") -> bool:
        """Whether an operand is contiguous along this axis but not `lanes`, as in a transpose."""
        return any(abs(a) == 1 and abs(b) > 8 for a, b in zip(self.strides, lanes.strides))


@cached_by_size
def contiguous(shape: Shape) -> Strides:
    """Row-major strides. An axis of size one gets stride 0, so that it broadcasts."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(0 if size == 1 else step)
        step *= size
    return tuple(reversed(strides))


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The same iteration in the fewest loops, outermost first."""
    result: list[Axis] = []
    for axis in axes:
        if axis.extent == 1:
            continue
        if result and result[-1].strides == tuple([s * axis.extent for s in axis.strides]):
            axis = Axis(result.pop().extent * axis.extent, axis.strides)
        result.append(axis)
    return result


def selected(axes: Iterable[Axis], operands: Sequence[int]) -> list[Axis]:
    """The same iteration for some of the operands alone."""
    return merged(Axis(extent, tuple(strides[i] for i in operands)) for extent, strides in axes)


def by_stride(axes: Iterable[Axis], operand: int) -> list[Axis]:
    """In the order of an operand's memory, after those along which it does not move."""
    return sorted(axes, key=lambda axis: -abs(axis.strides[operand]) or -math.inf)


def split_at(axes: Iterable[Axis], operand: int, strides: Iterable[int]) -> list[Axis]:
    """The same iteration, with a loop of its own for each of these strides of an operand.

    An axis that passes such a stride unevenly stays whole.
    """
    result = list(axes)
    for stride in strides:
        for at in reversed(range(len(result))):
            extent, own = result[at]
            step = abs(own[operand])
            if 0 < step < stride < step * extent and stride % step == step * extent % stride == 0:
                inner = stride // step
                outer = Axis(extent // inner, tuple(s * inner for s in own))
                result[at : at + 1] = outer, Axis(inner, own)
    return result


def frame(shape: Shape, strides: Sequence[Strides], axes: Iterable[int]) -> list[Axis]:
    """The loops over some axes of `shape`, for operands whose strides align with its end."""
    rank = len(shape)
    aligned = [((0,) * rank + own)[len(own) :] for own in strides]
    columns = [*zip(*aligned)] or [()] * rank
    return merged([Axis(shape[axis], columns[axis]) for axis in axes])


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


def restrided(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    """The strides after a reshape, or None if it needs a copy."""
    runs = frame(shape, [strides], range(len(shape)))
    result: list[int] = []
    left, step = 1, 0
    for size in reversed(new_shape):
        if size > 1 and left == 1:
            left, (step,) = runs.pop()
        if left % size:
            return None
        result.append(0 if size == 1 else step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def is_injective(axes: Iterable[tuple[int, int]]) -> bool:
    """Whether these (extent, stride) pairs surely reach no element twice."""
    reach = 0
    for extent, stride in sorted(axes, key=lambda axis: abs(axis[1])):
        if abs(stride) <= reach:
            return False
        reach += (extent - 1) * abs(stride)
    return True


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def stride_class(stride: int) -> int | None:
    """0 and 1 are compiled in, because they vectorise best. Any other is a run-time argument."""
    return stride if stride in (0, 1) else None
