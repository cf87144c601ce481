"""Joining tensors, and indexing by tensors."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from ... import formula as f
from ... import ops
from ..._errors import Unsupported
from ..._program.variable import Variable
from .table import Size, converters, sizes_of


def _concat(xs: list[Variable], dim: int) -> Any:
    # PyTorch lets an empty vector join tensors of any shape.
    joined = [x for x in xs if x.shape != (0,)]
    return ops.concat(joined, axis=dim) if joined else xs[0]


converters(
    {
        "cat": _concat,
        "flip": lambda x, dims: ops.flip(x, axis=dims) if x.ndim else x,
        "tril": lambda x, diagonal: ops.tril_triu(x, diagonal=diagonal, lower=True),
        "triu": lambda x, diagonal: ops.tril_triu(x, diagonal=diagonal),
    }
)
converters({"nonzero": ops.nonzero, "masked_select": ops.masked_select}, infers=True)


Indices: TypeAlias = Sequence[Variable | None]


class _Selection(NamedTuple):
    """`indices`, all of one shape, index the leading axes of x once it is transposed by `order`."""

    order: list[int]
    indices: list[Variable]
    # From the axes of what they pick to PyTorch's, where adjacent indices keep their position.
    layout: list[int]


def _broadcast_sizes(xs: list[Variable]) -> list[Size]:
    if all(-1 not in x.shape for x in xs):
        return [*f.broadcast_shapes(*(x.shape for x in xs))]
    return sizes_of(reduce(ops.add, xs))


def _select(x: Variable, indices: Indices) -> _Selection:
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    others = [axis for axis in range(x.ndim) if axis not in indexed]
    if any(index.dtype == f.bool_ for index in indexed.values()):
        raise Unsupported("indexing by a mask, which gives a shape that depends on the data")
    shape = _broadcast_sizes([*indexed.values()])
    lead = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    rest = list(range(len(shape), len(shape) + len(others)))
    return _Selection(
        [*indexed, *others],
        [ops.expand(index._as(f.int64), shape=shape) for index in indexed.values()],
        [*rest[:lead], *range(len(shape)), *rest[lead:]],
    )


def _transposed_back(x: Variable, order: list[int]) -> Any:
    return ops.transpose(x, axis=[order.index(axis) for axis in range(len(order))])


def _index(x: Variable, indices: Indices) -> Any:
    order, leading, layout = _select(x, indices)
    picked = ops.gather_nd(ops.transpose(x, axis=order), ops.stack(leading, axis=-1))
    return ops.transpose(picked, axis=layout)


def _index_put(x: Variable, indices: Indices, values: Variable, adds: bool) -> Any:
    order, leading, layout = _select(x, indices)
    x = ops.transpose(x, axis=order)
    picked = (*sizes_of(leading[0]), *sizes_of(x)[len(leading) :])
    if values.ndim > len(picked):
        values = ops.squeeze(values, axes=range(values.ndim - len(picked)))
    values = _transposed_back(ops.expand(values, shape=[picked[i] for i in layout]), layout)
    return _transposed_back(ops.index_put(x, leading, values, accumulate=adds), order)


def _coordinates(index: Variable, dim: int, size: Size) -> list[Variable]:
    """The element that each entry of a gather's or scatter's index stands for."""
    # PyTorch refuses a negative entry, so it is moved out of reach of counting from the end.
    index = ops.where(index < 0, index - size, index)
    along, ones = f.axis_of(dim, index.ndim), ops.fill_any_like(index, value=1)
    return [
        index if axis == along else ops.cumsum(ones, axis=axis, exclusive=True)
        for axis in range(index.ndim)
    ]


def _with_an_axis(x: Variable) -> Any:
    return x if x.ndim else ops.unsqueeze(x, axes=[0])


def _gather(x: Variable, dim: int, index: Variable, sparse_grad: bool) -> Any:
    x, index = _with_an_axis(x), _with_an_axis(index)
    return _index(x, _coordinates(index, dim, sizes_of(x)[dim]))


def _scatter(x: Variable, dim: int, index: Variable, source: Any, adds: bool = False) -> Any:
    x, index = _with_an_axis(x), _with_an_axis(index)
    if 0 in index.shape:
        return x
    if isinstance(source, Variable):
        axes, starts = range(index.ndim), [0] * index.ndim
        source = ops.slice(_with_an_axis(source), axes=axes, starts=starts, ends=sizes_of(index))
    else:
        source = ops.fill_constant(value=source, dtype=x.dtype)
    return _index_put(x, _coordinates(index, dim, sizes_of(x)[dim]), source, adds)


def _search(
    edges: Variable, x: Any, int32: bool, right: bool, side: str | None, sorter: Any
) -> Any:
    """Counts the edges that come before each value, so their order does not matter."""
    if side not in (None, "left", "right"):
        raise RuntimeError(f"searchsorted(): side can only be 'left' or 'right' but got {side}")
    edges = ops.unsqueeze(edges, axes=[-2]) if edges.ndim > 1 else edges
    x = ops.unsqueeze(x, axes=[-1]) if isinstance(x, Variable) else x
    after = edges > x if right or side == "right" else edges >= x
    return ops.sum((~after).astype(f.int64), dim=[-1])


converters(
    {
        "index.Tensor": _index,
        "index_put": _index_put,
        "gather": _gather,
        "scatter.src scatter.value": _scatter,
        "scatter_add": partial(_scatter, adds=True),
        "searchsorted.Tensor searchsorted.Scalar": _search,
    }
)


def _put(x: Variable, indices: Indices, values: Variable, adds: bool) -> Any:
    """`x[mask] = 0` needs no shape that depends on the data."""
    mask, *others = indices
    if mask is None or mask.dtype != f.bool_ or others or values.ndim:
        return _index_put(x, indices, values, adds)
    mask = ops.unsqueeze(mask, axes=range(mask.ndim, x.ndim))
    return ops.where(mask, x + values if adds else values, x)


converters(
    {
        "_unsafe_index.Tensor": _index,
        "index_put _unsafe_index_put": _put,
        "index_select": lambda x, dim, index: ops.index_select(x, _with_an_axis(index), dim=dim),
    },
    in_graphs=True,
)
