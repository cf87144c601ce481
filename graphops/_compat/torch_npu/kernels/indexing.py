"""Joining tensors, and indexing by tensors."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .... import formula as f
from .... import ops
from ...._program.variable import Variable
from ....formula import Tensor
from .table import KERNELS, composite, formulas, programs


def _concat(xs: list[Variable], dim: int) -> Any:
    # PyTorch lets an empty vector join tensors of any shape.
    joined = [x for x in xs if x.shape != (0,)]
    return ops.concat(joined, axis=dim) if joined else xs[0]


programs(
    {
        "cat": _concat,
        "flip": lambda x, dims: ops.flip(x, axis=dims) if x.ndim else x,
        "tril": lambda x, diagonal: ops.tril_triu(x, diagonal=diagonal, lower=True),
        "triu": lambda x, diagonal: ops.tril_triu(x, diagonal=diagonal),
    }
)
programs({"nonzero": ops.nonzero, "masked_select": ops.masked_select}, infers=True)


class _Selection(NamedTuple):
    """`rows` has the indexed axes merged into its first. `picks` indexes that."""

    order: list[int]
    rows: Tensor
    picks: Tensor
    # From the axes of `rows[picks]` to PyTorch's, where adjacent indices keep their position.
    layout: list[int]


def _select(x: Tensor, indices: Sequence[Tensor | None]) -> _Selection:
    indexed = {axis: index for axis, index in enumerate(indices) if index is not None}
    others = [axis for axis in range(x.ndim) if axis not in indexed]
    flat = f.full((), 0, f.int64)
    for axis, index in indexed.items():
        size = x.shape[axis]
        flat = flat * size + f.checked_index(f.where(index < 0, index + size, index), size)
    order, count = [*indexed, *others], math.prod(x.shape[axis] for axis in indexed)
    rows = f.reshape(f.transpose(x, order), (count, *(x.shape[axis] for axis in others)))
    lead = min(indexed) if max(indexed) - min(indexed) < len(indexed) else 0
    rest = list(range(flat.ndim, flat.ndim + len(others)))
    return _Selection(order, rows, flat, [*rest[:lead], *range(flat.ndim), *rest[lead:]])


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    _, rows, index, layout = _select(x, indices)
    return f.transpose(f.take(rows, index, 0), layout)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool) -> Tensor:
    order, rows, index, layout = _select(x, indices)
    picked = (*index.shape, *rows.shape[1:])
    values = f.squeeze(values, range(values.ndim - len(picked)))
    values = f.transpose(f.broadcast_to(values, [picked[i] for i in layout]), _inverse(layout))
    values = f.reshape(values, (index.size, *rows.shape[1:]))
    index = f.reshape(index, (index.size, *[1] * (rows.ndim - 1)))
    if adds:
        rows = rows + f.scatter_add(values, index, 0, rows.shape[0])
    else:
        rows = f.put_along_axis(rows, index, values, 0)
    return f.transpose(f.reshape(rows, [x.shape[axis] for axis in order]), _inverse(order))


def _coordinates(index: Tensor, dim: int, size: int) -> list[Tensor]:
    """The element that each entry of a gather's or scatter's index stands for."""
    along = f.axis_of(dim, index.ndim)
    return [
        f.checked_index(index, size) if axis == along else f.iota(index.shape, axis)
        for axis in range(index.ndim)
    ]


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x[None]


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    return _index(x, _coordinates(index, dim, x.shape[dim]))


def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, adds: bool = False) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    if not index.size:
        return x
    if isinstance(source, Tensor):
        source = _with_an_axis(source)[tuple(map(slice, index.shape))]
    return _index_put(x, _coordinates(index, dim, x.shape[dim]), f.astype(source, x.dtype), adds)


def _search(
    edges: Tensor, x: Tensor, int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    """Counts the edges that come before each value, so their order does not matter."""
    if side not in (None, "left", "right"):
        raise RuntimeError(f"searchsorted(): side can only be 'left' or 'right' but got {side}")
    edges = edges[..., None, :] if edges.ndim > 1 else edges
    x = f.astype(x, f.result_type(edges, x))[..., None]
    after = edges > x if right or side == "right" else edges >= x
    return f.sum(f.cast(~after, f.int64), -1)


formulas(
    {
        "index.Tensor": _index,
        "index_put": _index_put,
        "gather": _gather,
        "scatter.src scatter.value": _scatter,
        "scatter_add": lambda *args: _scatter(*args, adds=True),  # type: ignore[misc]
        "searchsorted.Tensor searchsorted.Scalar": _search,
    }
)
_take_rows, _put_rows = KERNELS["index.Tensor"], KERNELS["index_put"]


def _positions(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> list[Any]:
    """Indices on the device, with each mask replaced by the coordinates that it selects."""
    result: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            result.append(None if index is None else index.to(x.device))
            continue
        if index.shape != x.shape[len(result) :][: index.ndim]:
            shapes = f"{list(index.shape)} does not match the indexed tensor {list(x.shape)}"
            raise IndexError(f"The shape of the mask {shapes}")
        result += index.to(x.device).nonzero().unbind(1)
    return result


@composite("index.Tensor")
def _index_by_any(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> Any:
    return _take_rows(x, _positions(x, indices))


@composite("index_put _index_put_impl")
def _put_by_any(x: torch.Tensor, indices: Any, values: Any, adds: bool, *unsafe: bool) -> Any:
    return _put_rows(x, _positions(x, indices), values, adds)


@composite("index_fill.int_Tensor")
def _fill_by_tensor(x: torch.Tensor, dim: int, index: torch.Tensor, value: torch.Tensor) -> Any:
    """The decomposition takes only a value of the same dtype."""
    return x.index_fill(dim, index, value.to(x.dtype).item())
