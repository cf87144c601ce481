"""Sizes and axes, including the size that is -1 while a Program is built."""

import math
from collections.abc import Iterable, Sequence
from typing import NoReturn, Self, TypeAlias, cast

from .._errors import BadAxis, BadValue

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | Sequence[int] | None


class _Unknown:
    """A size that is known only at run time. It absorbs arithmetic and comparisons."""

    def _absorb(self, *other: object) -> Self:
        # A tensor on the other side takes over, and makes a constant of this size.
        return NotImplemented if other and hasattr(other[0], "shape") else self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _absorb
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _absorb
    __pow__ = __rpow__ = __floor__ = __ceil__ = _absorb
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _absorb  # type: ignore[assignment]
    __hash__ = object.__hash__

    # A condition that one side already decides is reported when the op is added.
    def __and__(self, other: object) -> Self | bool:
        return False if other is False else self._absorb(other)

    def __or__(self, other: object) -> Self | bool:
        return True if other is True else self._absorb(other)

    __rand__, __ror__ = __and__, __or__

    def _refuse(self) -> NoReturn:
        raise BadValue(
            "this needs a size that is -1 until run time; give that dimension a fixed size "
            "(in an op's body, test such a size with require() or surely())"
        )

    __bool__ = __index__ = _refuse

    def __float__(self) -> float:
        return math.nan

    def __repr__(self) -> str:
        return "-1"


UNKNOWN = cast(int, _Unknown())


def known(*sizes: object) -> bool:
    return id(UNKNOWN) not in map(id, sizes)


def surely(condition: object) -> bool:
    """True if a condition on sizes holds, and False if it fails or cannot be told yet."""
    return condition is not UNKNOWN and bool(condition)


def possibly(condition: object) -> bool:
    return condition is UNKNOWN or bool(condition)


def smaller(a: int, b: int) -> int:
    """`min` for sizes that may be unknown."""
    return min(a, b) if known(a, b) else UNKNOWN


def larger(a: int, b: int) -> int:
    """`max` for sizes that may be unknown."""
    return max(a, b) if known(a, b) else UNKNOWN


def identical(a: Shape, b: Shape) -> bool:
    return a is b or (len(a) == len(b) and all(m is n or surely(m == n) for m, n in zip(a, b)))


def shapes_agree(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether two shapes are equal wherever both sizes are known."""
    return len(a) == len(b) and all(possibly(m == n) for m, n in zip(a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            if size is so_far or (size is not UNKNOWN and size == 1):
                continue
            if so_far is UNKNOWN or so_far == 1:
                result[axis] = size
            elif surely(size != so_far):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise BadValue(f"shapes {listed} do not broadcast")
    return tuple(result)


def axis_of(axis: int, rank: int) -> int:
    """The non-negative spelling of an axis. A 0-d tensor accepts 0 and -1."""
    limit = max(rank, 1)
    if not -limit <= axis < limit:
        raise BadAxis(
            f"axis {axis} is out of range for a tensor of rank {rank}; "
            f"expected {-limit} to {limit - 1}"
        )
    return axis % limit


def axes_of(axes: Axes, rank: int) -> tuple[int, ...]:
    """Sorted, non-negative axes. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    listed = list(axes) if isinstance(axes, Iterable) else [axes]
    found = sorted(axis_of(axis, rank) for axis in listed)
    if len(set(found)) != len(found):
        raise BadValue(f"axes {listed} name the same axis twice")
    return tuple(found) if rank else ()


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with the leading ones that broadcasting implies."""
    return (1,) * (rank - len(shape)) + shape
