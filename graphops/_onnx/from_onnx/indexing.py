"""Gathering and scattering."""

from typing import Any

from ... import ops
from ..._dtypes import bool_, int64, uint8
from ..._errors import BadValue
from ..._ir.dims import axis_of
from ..._program.variable import Variable
from .sizes import along, arange, fixed_size, listed, positions, size, sizes, take
from .table import converter, converters

_REDUCTIONS: dict[str, Any] = {
    "none": "assign",
    "add": "add",
    "mul": "mul",
    "mean": "mean",
    "max": "amax",
    "min": "amin",
}

converters(
    {
        "Gather": lambda x, index, axis: take(x, index, axis),
        "NonZero": lambda x: ops.nonzero(x).T,
    }
)


@converter("GatherElements")
def _gather_elements(x: Variable, index: Variable, axis: int) -> Variable:
    """On the other axes the index may be shorter than X, and does not broadcast."""
    others = [i for i in range(x.ndim) if i != axis_of(axis, x.ndim)]
    if axes := [i for i in others if x.shape[i] < 0 or x.shape[i] != index.shape[i]]:
        x = ops.slice(x, axes=axes, starts=[0] * len(axes), ends=[size(index, i) for i in axes])
    return ops.take_along_axis(x, index, Axis=axis)


def _coordinates(index: Variable) -> list[Variable]:
    return ops.unstack(index, axis=-1, num=fixed_size(index, -1))


@converter("GatherND")
def _gather_nd(x: Variable, index: Variable, batch_dims: int = 0) -> Variable:
    fixed_size(index, -1)
    if not batch_dims:
        return ops.gather_nd(x, index)
    batches = [arange(size(index, axis), axis, index.ndim - 1) for axis in range(batch_dims)]
    return x[(*batches, *_coordinates(index))]


@converter("ScatterElements Scatter")
def _scatter_elements(
    x: Variable, index: Variable, updates: Variable, axis: int, reduction: str = "none"
) -> Variable:
    numbers = x._as(uint8) if x.dtype == bool_ else x
    combine = _REDUCTIONS[reduction]
    y = ops.put_along_axis(numbers, index, updates._as(numbers.dtype), Axis=axis, Reduce=combine)
    return y._as(x.dtype)


@converter("ScatterND")
def _scatter_nd(
    x: Variable, index: Variable, updates: Variable, reduction: str = "none"
) -> Variable:
    if not fixed_size(index, -1):
        x, index = x[None], ops.pad(index, paddings=[0] * (2 * index.ndim - 1) + [1])
        return _scatter_nd(x, index, updates, reduction)[0]
    if reduction in ("none", "add"):
        return ops.index_put(x, _coordinates(index), updates, accumulate=reduction == "add")
    targets = ops.gather_nd(positions(sizes(x)), index)
    flat = _scatter_elements(x.flatten(), targets.flatten(), updates.flatten(), 0, reduction)
    return flat.reshape(sizes(x))


@converter("TensorScatter")
def _update_cache(
    cache: Variable, update: Variable, starts: Variable | None = None, *, axis: int, mode: str
) -> Variable:
    at = arange(size(update, axis), axis, cache.ndim)
    at = at if starts is None else at + along(starts, 0, cache.ndim)
    at = at % size(cache, axis) if mode == "circular" else at
    return _scatter_elements(cache, ops.expand_as(at, update), update, axis)


@converter("Compress")
def _compress(x: Variable, condition: Variable, axis: int | None = None) -> Variable:
    chosen = ops.nonzero(condition)[:, 0]
    return take(x.flatten(), chosen, 0) if axis is None else take(x, chosen, axis)


@converter("OneHot")
def _one_hot(index: Variable, depth: Variable, values: Variable, axis: int) -> Variable:
    [count] = listed(depth._as(int64))
    index = index._as(int64).unsqueeze(axis)
    is_hot = ops.equal(ops.where(index < 0, index + count, index), arange(count, axis, index.ndim))
    return ops.where(is_hot, values[1], values[0])


@converter("ReverseSequence")
def reversed_within(x: Variable, lengths: Variable, batch_axis: int, time_axis: int) -> Variable:
    if {batch_axis, time_axis} != {0, 1}:
        raise BadValue(f"the axes must be 0 and 1, got {batch_axis} and {time_axis}")
    at = arange(size(x, time_axis), time_axis, x.ndim)
    lengths = along(lengths._as(int64), batch_axis, x.ndim)
    source = ops.where(at < lengths, lengths - 1 - at, at)
    source = source if source.ndim == x.ndim else source[None]
    return ops.take_along_axis(x, source, Axis=time_axis)


@converter("Unique")
def _unique(x: Variable, sorted: int, axis: int | None = None) -> Any:
    return ops.unique(
        x,
        axis=() if axis is None else [axis],
        is_sorted=bool(sorted),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
