"""Ops that change a tensor's shape or order, or that join tensors."""

import math
from collections.abc import Sequence

import numpy as np

from graphops import formula as f
from graphops import op, sample, slot
from graphops.formula import Array, Tensor

from .unary import EVERY_DTYPE


@op(
    type="reshape2",
    dtypes=EVERY_DTYPE,
    samples=[sample((2, 3, 4), shape=(0, -1)), sample((3, 4), shape=(-1, 2, 1, 2))],
)
def reshape(x: Tensor, *, shape: Sequence[int] = ()) -> Tensor:
    """X's elements in `shape`, where 0 keeps X's size on that axis and one -1 takes the rest.

    If X is empty and none of the sizes to keep is 0, each 0 is itself a size.
    """
    kept, free = ([i for i, size in enumerate(shape) if f.surely(size == n)] for n in (0, -1))
    if (
        f.surely(x.size == 0)
        and not free
        and all(f.surely(x.shape[i] > 0) for i in kept if i < x.ndim)
    ):
        return f.reshape(x, shape)
    f.require(
        max(kept, default=-1) < x.ndim, f"a 0 in {list(shape)} has no axis in {list(x.shape)}"
    )
    sizes = [x.shape[axis] if axis in kept else size for axis, size in enumerate(shape)]
    if kept and len(free) == 1:
        # Without the kept axes, the rest is known even for a batch that is -1 or empty.
        moved = math.prod(n for axis, n in enumerate(x.shape) if axis not in kept)
        given = math.prod(size for size in shape if not f.surely(size <= 0))
        f.require(moved % given == 0, f"cannot reshape {list(x.shape)} to {list(shape)}")
        sizes[free[0]] = moved // given
    return f.reshape(x, sizes)


@reshape.reference
def _(x: Array, *, shape: Sequence[int]) -> Array:
    if x.size == 0 and -1 not in shape and (0, 0) not in zip(x.shape, shape):
        return x.reshape(shape)
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)])


@op(
    type="transpose2",
    dtypes=EVERY_DTYPE,
    samples=[
        sample((5, 7), axis=(1, 0)),
        sample((2, 3, 4, 5), axis=(0, -1, 1, 2)),
        sample((2, 3, 2, 4, 3, 2), axis=(0, 1, 3, 2, 5, 4)),
    ],
    special={"axis": [(0, 1)]},
)
def transpose(x: Tensor, *, axis: Sequence[int]) -> Tensor:
    """Axis i of the result is axis `axis[i]` of X."""
    return f.transpose(x, axis)


transpose.reference(lambda x, *, axis: np.transpose(x, axis))


@op(
    type="squeeze2",
    dtypes=f.ALL,
    samples=[sample((3, 1, 5, 1), axes=(1, 2)), sample((3, 1, 5, 1))],
)
def squeeze(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """Remove those of `axes`, by default all, that have size one.

    A size of -1 stays. If it is among `axes` and is fed as one, the run is refused.
    """
    chosen = {f.axis_of(axis, x.ndim) for axis in axes} or range(x.ndim)
    return f.squeeze(x, [axis for axis in chosen if x.ndim and f.surely(x.shape[axis] == 1)])


@squeeze.reference
def _(x: Array, *, axes: Sequence[int]) -> Array:
    if not axes or x.ndim == 0:
        return x.squeeze()
    return x.squeeze(tuple({axis % x.ndim for axis in axes if x.shape[axis] == 1}))


@op(
    type="unsqueeze2",
    dtypes=f.ALL,
    samples=[sample((3, 7), axes=(1,)), sample((3, 7), axes=(0, -1, 0))],
)
def unsqueeze(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """Insert an axis of size one at each of `axes`, one after another."""
    for axis in axes:
        x = f.expand_dims(x, axis)
    return x


@unsqueeze.reference
def _(x: Array, *, axes: Sequence[int]) -> Array:
    for axis in axes:
        x = np.expand_dims(x, axis)
    return x


@op(
    type="flatten_contiguous_range",
    dtypes=f.ALL,
    samples=[sample((2, 3, 4, 5), start_axis=1, stop_axis=-2), sample((3, 7))],
)
def flatten(x: Tensor, *, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    start, end = f.axis_of(start_axis, x.ndim), f.axis_of(stop_axis, x.ndim) + 1
    f.require(start < end, f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return f.reshape(x, (*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:]))


@flatten.reference
def _(x: Array, *, start_axis: int, stop_axis: int) -> Array:
    before, after = x.shape[:start_axis], x.shape[stop_axis:][1:]
    merged = x.shape[len(before) : x.ndim - len(after)]
    return x.reshape(*before, math.prod(merged), *after)


@op(dtypes=f.ALL, samples=[sample((2, 3, 4, 5), axis=2), sample((3, 7), axis=0)])
def flatten2(x: Tensor, *, axis: int = 1) -> Tensor:
    """X as a matrix, whose rows are the axes before `axis`."""
    f.require(0 <= axis <= x.ndim, f"axis must be from 0 to {x.ndim}, got {axis}")
    return f.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


flatten2.reference(
    lambda x, *, axis: x.reshape([*map(math.prod, (x.shape[:axis], x.shape[axis:]))])
)


@op(
    dtypes=f.ALL,
    samples=[sample([(2, 7), (3, 7)]), sample([(3, 2, 4), (3, 0, 4), (3, 5, 4)], axis=-2)],
)
def concat(x: list[Tensor], *, axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    return f.concat(x, axis)


concat.reference(lambda x, *, axis: np.concatenate(x, axis))


@op(
    outputs="Y",
    dtypes=f.ALL,
    samples=[sample([(3, 7), (3, 7)]), sample([(2, 5), (2, 5), (2, 5)], axis=-1)],
)
def stack(x: list[Tensor], *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    for each in x:
        f.require(
            f.shapes_agree(each.shape, x[0].shape),
            f"expected tensors of one shape, got {list(x[0].shape)} and {list(each.shape)}",
        )
    return f.concat([f.expand_dims(each, axis) for each in x], axis)


stack.reference(lambda x, *, axis: np.stack(x, axis))


@op(
    type="expand_v2",
    dtypes=f.ALL,
    samples=[sample((3, 1, 5), shape=(-1, 4, 5)), sample((3, 1), shape=(2, -1, 7))],
)
def expand(x: Tensor, *, shape: Sequence[int] = ()) -> Tensor:
    """Broadcast X to `shape`, where -1 keeps X's size."""
    own = (-1,) * (len(shape) - x.ndim) + x.shape
    return f.broadcast_to(x, [old if f.surely(new == -1) else new for new, old in zip(shape, own)])


@expand.reference
def _(x: Array, *, shape: Sequence[int]) -> Array:
    return np.broadcast_to(
        x, [x.shape[i] if n < 0 else n for i, n in enumerate(shape, -len(shape))]
    )


@op(
    type="expand_as_v2",
    inputs=["X", slot("Y", f.ALL, grad=False)],
    dtypes=f.ALL,
    samples=[sample((3, 1, 5), (3, 4, 5)), sample((3, 1), target_shape=(2, 3, 7))],
)
def expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: Sequence[int] = ()) -> Tensor:
    """Broadcast X to Y's shape, or without Y to `target_shape`."""
    return f.broadcast_to(x, target_shape if y is None else y.shape)


@expand_as.reference
def _(x: Array, y: Array | None, *, target_shape: Sequence[int]) -> Array:
    return np.broadcast_to(x, target_shape if y is None else y.shape)


@op(
    dtypes=f.ALL,
    samples=[sample((3, 5), repeat_times=(2, 1, 3)), sample((2, 3, 4), repeat_times=(2,))],
)
def tile(x: Tensor, *, repeat_times: Sequence[int] = ()) -> Tensor:
    """Repeat the whole of X along its last axes. Further counts add leading axes."""
    for count in repeat_times:
        f.require(count >= 0, f"cannot repeat {list(repeat_times)} times")
    sizes = (1,) * (len(repeat_times) - x.ndim) + x.shape
    pairs = list(zip((*[1] * (x.ndim - len(repeat_times)), *repeat_times), sizes))
    spaced = f.reshape(x, [n for size in sizes for n in (1, size)])
    repeated = f.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return f.reshape(repeated, [count * size for count, size in pairs])


tile.reference(lambda x, *, repeat_times: np.tile(x, repeat_times))


@op(dtypes=f.ALL, samples=[sample([(3,), (7,)]), sample([(2,), (), (5,)])])
def meshgrid(x: list[Tensor]) -> list[Tensor]:
    """Grids of one shape, in which vector i runs along axis i."""
    f.require(all(v.ndim <= 1 for v in x), f"expected vectors, got {[list(v.shape) for v in x]}")
    shape = [v.size for v in x]
    return [
        f.broadcast_to(f.reshape(v, (v.size, *[1] * (len(x) - axis - 1))), shape)
        for axis, v in enumerate(x)
    ]


meshgrid.reference(lambda x: list(np.meshgrid(*x, indexing="ij")))


@op(dtypes=f.ALL, samples=[sample((3, 7), axis=(1,)), sample((2, 3, 4), axis=(0, -2))])
def flip(x: Tensor, *, axis: Sequence[int]) -> Tensor:
    """Reverse the order along each of `axis`."""
    return f.flip(x, axis)


flip.reference(lambda x, *, axis: np.flip(x, axis) if x.ndim else x)


@op(
    dtypes=f.ALL,
    samples=[sample((3, 7), shifts=(2,)), sample((4, 3, 5), shifts=(-1, 7), axis=(0, -1))],
)
def roll(x: Tensor, *, shifts: Sequence[int] = (), axis: Sequence[int] = ()) -> Tensor:
    """Move elements forward along each axis, wrapping around. With no axis, X counts as flat."""
    f.require(
        len(shifts) == max(len(axis), 1),
        f"expected one shift per axis, or one and no axis, got {list(shifts)} and {list(axis)}",
    )
    y = x if axis and x.ndim else f.reshape(x, [-1])
    moves = [(shift, f.axis_of(along, y.ndim)) for shift, along in zip(shifts, axis or [0])]
    for start in range(0, len(moves), 2):
        y = _rolled(y, moves[start : start + 2])
    return f.reshape(y, x.shape)


def _rolled(x: Tensor, moves: Sequence[tuple[int, int]]) -> Tensor:
    """Each corner is cut from `x` itself, and so is copied once."""
    (shift, axis), *rest = moves
    if rest and rest[0][1] == axis:
        return _rolled(x, [(shift + rest[0][0], axis)])
    size = x.shape[axis]
    cut = -shift % f.larger(size, 1)
    parts = f.narrow(x, axis, cut, size - cut), f.narrow(x, axis, 0, cut)
    return f.concat([_rolled(part, rest) if rest else part for part in parts], axis)


@roll.reference
def _(x: Array, *, shifts: Sequence[int], axis: Sequence[int]) -> Array:
    return np.roll(x, shifts, axis or None) if x.ndim else x


@op(inputs="Input", dtypes=f.ALL, grad=False, samples=[sample((3, 7, 2))])
def shape(input: Tensor) -> Tensor:
    """Input's sizes, as an int32 vector."""
    sizes = [f.full([1], size, f.int32) for size in input.shape]
    return f.concat(sizes, 0) if sizes else f.full([0], 0, f.int32)


shape.reference(lambda input: np.array(input.shape, np.int32))


@op(inputs="Input", dtypes=f.ALL, grad=False, samples=[sample((3, 7, 2))])
def size(input: Tensor) -> Tensor:
    """The number of elements, as a 0-d int64."""
    return f.full((), input.size, f.int64)


size.reference(lambda input: np.array(input.size))
