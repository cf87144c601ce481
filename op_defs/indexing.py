"""Ops that read or write at positions given by a tensor.

A negative index counts from the end, except for ids and classes. One out of range is an IndexError.
"""

import math

import numpy as np

from graphops import draw, op, sample, slot
from graphops import formula as f
from graphops.formula import Array, DType, Tensor

INDEX = slot("Index", f.INDICES)


def from_end(index: Tensor, size: int) -> Tensor:
    """An index below -size stays as it is, so that the error shows what the user gave."""
    index = f.cast(index, f.int64)
    return f.where((index < 0) & (index >= -size), index + size, index)


def length(x: Tensor, axis: int) -> int:
    f.require(x.ndim > 0, "cannot index a 0-d tensor")
    return x.shape[f.axis_of(axis, x.ndim)]


def listed(index: Tensor) -> Tensor:
    """One index or a list of them. Paddle also writes a list as a column."""
    f.require(
        index.ndim < 2 or (index.ndim == 2 and index.shape[1] == 1),
        f"expected indices of shape [], [N] or [N, 1], got {list(index.shape)}",
    )
    return f.reshape(index, index.shape[:1])


@op(
    inputs=["X", INDEX],
    dtypes=f.ALL,
    samples=[
        sample((5, 7), draw((8,), 0, 5)),
        sample((3, 6, 4), draw((5, 1), -6, 6), axis=1),
        sample((3, 7), draw((), 0, 7), axis=-1),
    ],
)
def gather(x: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """The slices of X at Index along `axis`. A 0-d Index removes the axis.

    An Index [N, 1] counts as [N], and a negative index counts from the end.
    """
    return f.take(x, from_end(listed(index), length(x, axis)), axis)


@gather.reference
def _(x: Array, index: Array, *, axis: int) -> Array:
    return np.take(x, index[:, 0] if index.ndim == 2 else index, axis)


@op(
    inputs=["X", INDEX],
    dtypes=f.ALL,
    samples=[sample((5, 7), draw((8,), 0, 5)), sample((3, 6, 4), draw((5,), -6, 6), dim=-2)],
)
def index_select(x: Tensor, index: Tensor, *, dim: int = 0) -> Tensor:
    """The slices of X at Index along `dim`."""
    return f.take(x, from_end(f.reshape(listed(index), [-1]), length(x, dim)), dim)


@index_select.reference
def _(x: Array, index: Array, *, dim: int) -> Array:
    return np.take(x, index.ravel(), dim)


@op(
    inputs=["Input", INDEX],
    outputs="Result",
    dtypes=f.ALL,
    samples=[
        sample((3, 7), draw((3, 9), 0, 7), Axis=1),
        sample((3, 5, 4), draw((3, 2, 1), -5, 5), Axis=-2),
    ],
)
def take_along_axis(input: Tensor, index: Tensor, *, Axis: int) -> Tensor:
    """Result[i, j] = Input[i, Index[i, j]] for Axis 1. The other axes broadcast."""
    return f.take_along_axis(input, from_end(index, length(input, Axis)), Axis)


@take_along_axis.reference
def _(input: Array, index: Array, *, Axis: int) -> Array:
    return np.take_along_axis(input, index, Axis)


@op(inputs=["X", INDEX], dtypes=f.ALL, samples=[sample((3, 7), draw((3, 9), 0, 7))])
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Out[i, j] = X[i, Index[i, j]], for indices of 0 or more."""
    f.require(
        x.ndim == index.ndim == 2 and x.shape[0] == index.shape[0],
        f"expected shapes [N, M] and [N, K], got {list(x.shape)} and {list(index.shape)}",
    )
    return f.take_along_axis(x, index, 1)


index_sample.reference(lambda x, index: x[np.arange(len(x))[:, None], index])


def as_rows(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """X with its indexed axes merged into one, and each coordinate tuple's position along it."""
    f.require(
        index.ndim > 0 and index.shape[-1] <= x.ndim,
        f"the last axis of Index, {list(index.shape)}, must hold coordinates in {list(x.shape)}",
    )
    depth = index.shape[-1]
    position = f.full(index.shape[:-1], 0, f.int64)
    for axis, size in enumerate(x.shape[:depth]):
        position = position * size + f.checked_index(from_end(index[..., axis], size), size)
    return f.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), position


def coordinates(index: Array) -> tuple[Array, ...]:
    """For references: subscripts of `x[None]`, which also serve when a tuple is empty."""
    return np.zeros(index.shape[:-1], int), *np.moveaxis(index, -1, 0)


@op(
    inputs=["X", INDEX],
    dtypes=f.ALL,
    samples=[
        sample((4, 5, 3), draw((6, 2), 0, 4)),
        sample((4, 5), draw((2, 3, 2), -4, 4)),
        sample((3, 4), draw((2, 0), 0, 1)),
    ],
)
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """Out[i] = X[tuple(Index[i])]: the last axis of Index holds coordinates."""
    return f.take(*as_rows(x, index), 0)


gather_nd.reference(lambda x, index: x[None][coordinates(index)])


def rows_of(updates: Tensor, index: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """A list of rows of X and a column of their indices, from one update per index."""
    expected = (*index.shape, *x.shape[1:])
    f.require(
        f.shapes_agree(updates.shape, expected),
        f"Updates must have shape {list(expected)}, got {list(updates.shape)}",
    )
    rows = f.reshape(f.astype(updates, x.dtype), (index.size, *x.shape[1:]))
    return rows, f.reshape(index, (index.size, *[1] * (x.ndim - 1)))


@op(
    inputs=["X", slot("Ids", f.INDICES), "Updates"],
    dtypes=f.NUMBERS,
    samples=[
        sample((6, 4), draw((7,), 0, 6), (7, 4)),
        sample((6, 2, 3), draw((7, 1), -6, 6), (7, 2, 3), overwrite=False),
        sample((5, 3), draw((), 0, 5), (3,)),
    ],
)
def scatter(x: Tensor, ids: Tensor, updates: Tensor, *, overwrite: bool = True) -> Tensor:
    """X with row Ids[i] replaced by Updates[i].

    Of several updates to one row the last wins, or without `overwrite` their sum does.
    """
    size = length(x, 0)
    rows, index = rows_of(updates, from_end(listed(ids), size), x)
    if overwrite:
        return f.put_along_axis(x, index, rows, 0)
    hits = f.scatter_add(f.full(index.shape, 1, f.int64), index, 0, size)
    return f.where(hits > 0, f.scatter_add(rows, index, 0, size), x)


@scatter.reference
def _(x: Array, ids: Array, updates: Array, *, overwrite: bool) -> Array:
    out = x.copy()
    out[ids.ravel()] = 0
    for row, update in zip(ids.ravel(), updates.reshape(ids.size, *x.shape[1:])):
        out[row] = update if overwrite else out[row] + update
    return out


@op(
    inputs=["X", INDEX, "Updates"],
    dtypes=f.NUMBERS,
    samples=[
        sample((3, 4, 5), draw((9, 2), 0, 3), (9, 5)),
        sample((4, 5), draw((2, 3, 2), -4, 4), (2, 3)),
        sample((3, 4), draw((2, 0), 0, 1), (2, 3, 4)),
    ],
)
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    """X with Updates[i] added at tuple(Index[i]): the last axis of Index holds coordinates."""
    merged, position = as_rows(x, index)
    added = f.scatter_add(*rows_of(updates, position, merged), 0, merged.shape[0])
    return x + f.reshape(added, x.shape)


@scatter_nd_add.reference
def _(x: Array, index: Array, updates: Array) -> Array:
    out = x[None].copy()
    np.add.at(out, coordinates(index), updates)
    return out[0]


def _where_true(mask: Tensor, x: Tensor, axis: int) -> list[Tensor]:
    """An index for each axis of `x` that the mask covers, from `axis` on."""
    f.require(
        mask.ndim > 0 and f.shapes_agree(mask.shape, x.shape[axis : axis + mask.ndim]),
        f"a mask of shape {list(mask.shape)} does not fit {list(x.shape)} at axis {axis}",
    )
    found = nonzero(mask)
    return [found[:, each] for each in range(mask.ndim)]


@op(
    inputs=["x", slot("indices", (*f.INDICES, f.bool_)), "value"],
    outputs="out",
    dtypes=f.ALL,
    samples=[
        sample((6, 4), [draw((7,), -6, 6, "int64")], (7, 4)),
        sample(
            (3, 4, 5),
            [draw((6, 1), 0, 3, "int32"), draw((2,), -4, 4, "int32")],
            (5,),
            accumulate=True,
        ),
        sample((3, 4, 5), [draw((3, 4), dtype="bool")], (5,)),
    ],
)
def index_put(
    x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool = False
) -> Tensor:
    """x after `x[*indices] = value`, for masks and integer indices. They and `value` broadcast.

    Of several values for one element the last wins, or with `accumulate` all are added to it.
    With a mask that picks nothing, `value` may have any shape.
    """
    by_axis: list[Tensor] = []
    for index in indices:
        by_axis += _where_true(index, x, len(by_axis)) if index.dtype == f.bool_ else [index]
    shape = f.broadcast_shapes(*(index.shape for index in by_axis))
    if any(index.dtype == f.bool_ for index in indices) and f.surely(math.prod(shape) == 0):
        return x
    columns = [f.broadcast_to(f.cast(index, f.int64), shape)[..., None] for index in by_axis]
    merged, position = as_rows(x, f.concat(columns, len(shape)))
    rows, index = rows_of(f.broadcast_to(value, (*shape, *merged.shape[1:])), position, merged)
    if accumulate and x.dtype == f.bool_:
        hits = f.scatter_add(f.cast(rows, f.int64), index, 0, merged.shape[0])
        return x | f.reshape(hits > 0, x.shape)
    if accumulate:
        return x + f.reshape(f.scatter_add(rows, index, 0, merged.shape[0]), x.shape)
    return f.reshape(f.put_along_axis(merged, index, rows, 0), x.shape)


@index_put.reference
def _(x: Array, indices: list[Array], value: Array, *, accumulate: bool) -> Array:
    out = x.copy()
    if any(index.dtype == bool and not index.any() for index in indices):
        return out
    if accumulate:
        np.add.at(out, tuple(indices), value)
    else:
        out[tuple(indices)] = value
    return out


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions at which a bool tensor is True."""
    mask = f.reshape(mask, [-1])
    ones, positions = f.cast(mask, f.int64), f.arange(mask.size)
    # Each True is sent to a slot of its own. The Falses share the first 16, as adding to one alone
    # would make each wait for the last.
    slots = f.where(mask, f.cumsum(ones, 0) + 15, positions & 15)
    return f.scatter_add(positions, slots, 0, f.read(f.sum(ones)) + 16)[16:]


@op(
    inputs=["X", slot("Mask", [f.bool_])],
    outputs="Y",
    dtypes=f.ALL,
    samples=[sample((5, 7), (5, 7)), sample((3, 1, 5), (4, 5))],
)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """The elements of X where Mask is True, as a vector. The two broadcast."""
    shape = f.broadcast_shapes(x.shape, mask.shape)
    elements = f.reshape(f.broadcast_to(x, shape), [-1])
    return f.take(elements, true_positions(f.broadcast_to(mask, shape)), 0)


@masked_select.reference
def _(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


@op(
    type="where_index",
    inputs="Condition",
    dtypes=f.ALL,
    grad=False,
    samples=[sample(draw((3, 4, 5), dtype="bool")), sample((5, 7)), sample(np.array([0, 2, 0, 1]))],
)
def nonzero(condition: Tensor) -> Tensor:
    """The coordinates of the non-zero elements, as int64 [count, rank]."""
    position = true_positions(f.cast(condition, f.bool_))[:, None]
    columns = []
    for size in reversed(condition.shape):
        columns.append(position % f.larger(size, 1))
        position = position // f.larger(size, 1)
    return f.concat(columns[::-1], 1) if columns else position[:, :0]


nonzero.reference(lambda condition: np.argwhere(condition))


@op(
    type="lookup_table_v2",
    inputs=[slot("Ids", f.INTEGERS), "W"],
    samples=[sample(draw((9,), 0, 6), (6, 5)), sample(draw((3, 4), 0, 4), (4, 5), padding_idx=2)],
)
def embedding(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    """Row Ids[i] of the table W. Row `padding_idx` reads as zeros; -1 means that there is none."""
    f.require(w.ndim == 2, f"W must be a matrix, got shape {list(w.shape)}")
    f.require(
        (padding_idx >= -1) & (padding_idx < w.shape[0]),
        f"padding_idx must be -1 or one of the {w.shape[0]} rows, got {padding_idx}",
    )
    rows = f.take(w, ids, 0)
    if padding_idx == -1:
        return rows
    return f.where(f.cast(ids, f.int64)[..., None] == padding_idx, 0, rows)


@embedding.reference
def _(ids: Array, w: Array, *, padding_idx: int) -> Array:
    return np.where(ids[..., None].astype(int) == padding_idx, 0, w[ids])


@op(
    type="one_hot_v2",
    dtypes=f.INDICES,
    grad=False,
    samples=[
        sample(draw((3, 4), 0, 7), depth=7),
        sample(draw((9,), -2, 7), depth=5, dtype="int32", allow_out_of_range=True),
    ],
)
def one_hot(
    x: Tensor, *, depth: int = -1, dtype: DType = f.float32, allow_out_of_range: bool = False
) -> Tensor:
    """A new last axis of `depth` zeros, with a one at position X."""
    f.require(depth > 0, f"depth must be positive, got {depth}")
    classes = x if allow_out_of_range else f.checked_index(x, depth)
    return f.cast(classes[..., None] == f.arange(depth), dtype)


@one_hot.reference
def _(x: Array, *, depth: int, dtype: DType, allow_out_of_range: bool) -> Array:
    return np.equal.outer(x, np.arange(depth)).astype(dtype)
