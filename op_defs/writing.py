"""Ops that give a tensor with some of its elements replaced, or combined with other values."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Scalar, Tensor

from .creation import assign_value
from .indexing import INDEX, from_end, length
from .slicing import strided_slice

# Rows and columns of the target, and how many updates there are.
M, N, K = map(size, "MNK", (3, 5, 7))


def _positions(x: Tensor) -> Tensor:
    """Each element's row-major position. Sliced as `x` would be, it says where a slice lies."""
    return f.reshape(f.arange(x.size), x.shape)


def _written(x: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    values = f.broadcast_to(f.astype(values, x.dtype), positions.shape)
    flat, positions, values = (f.reshape(each, [each.size]) for each in (x, positions, values))
    return f.reshape(f.put_along_axis(flat, positions, values, 0), x.shape)


@op(type="fill_any", dtypes=f.ALL, samples=[sample((3, 7), value=3)])
def fill(x: Tensor, *, value: Scalar = 0.0) -> Tensor:
    """X with every element replaced by `value`, so its gradient is zero."""
    return f.full(x.shape, value, x.dtype)


fill.reference(lambda x, *, value: np.full_like(x, value))


@op(
    inputs=["X", "Y"],
    dtypes=f.ALL,
    samples=[
        sample((M, M + size("wider", 2)), (M,)),
        sample((M + size("taller", 0), N, M + 1), (N, M), offset=-1, dim1=2, dim2=0),
    ],
)
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, *, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """X with Y as its `diagonal` over the axes `dim1` and `dim2`."""
    diagonal = f.diagonal(_positions(x), offset, dim1, dim2)
    if y.ndim == 2 and diagonal.ndim != 2:
        # Paddle's Python API makes a lone diagonal a row.
        diagonal = f.reshape(diagonal, (math.prod(diagonal.shape[:-1]), diagonal.shape[-1]))
    f.require(
        f.shapes_agree(y.shape, diagonal.shape),
        f"Y must have the diagonal's shape, {list(diagonal.shape)}, got {list(y.shape)}",
    )
    return _written(x, diagonal, y)


@fill_diagonal_tensor.reference
def _(x: Array, y: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    out = x.copy()
    matrices = np.moveaxis(out, (dim1, dim2), (-2, -1))
    on_diagonal = np.eye(matrices.shape[-2], matrices.shape[-1], offset, np.bool_)
    matrices[..., on_diagonal] = y.reshape(matrices[..., on_diagonal].shape)
    return out


@op(
    inputs=["Input", "ValueTensor"],
    dtypes=f.ALL,
    samples=[
        sample((M, N + 2), (M, N), axes=(1,), starts=(1,), ends=(-1,), steps=(1,)),
        sample(
            *((4, M, 6), (M, 1, 3)),
            axes=(0, 2),
            starts=(2, -1),
            ends=(3, -9),
            steps=(1, -2),
            decrease_axes=(0,),
            none_axes=(2,),
        ),
        sample((M, 5), axes=(-1,), starts=(0,), ends=(4,), steps=(3,), values=(1, 0), shape=(2,)),
    ],
)
def set_value(
    input: Tensor,
    value_tensor: Tensor | None = None,
    *,
    axes: Sequence[int],
    starts: Sequence[int] = (),
    ends: Sequence[int] = (),
    steps: Sequence[int] = (),
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    values: Sequence[Scalar] = (),
    shape: Sequence[int] = (),
) -> Tensor:
    """Input after ValueTensor, or else `values` in `shape`, is assigned to a `strided_slice` of it.

    The value broadcasts to the slice, which loses `decrease_axes` and gains an axis of size one
    before each of Input's `none_axes`.
    """
    f.require(value_tensor is not None or len(values) > 0, "expected ValueTensor or values")
    f.require(
        all(0 <= axis <= input.ndim for axis in none_axes),
        f"none_axes must be from 0 to {input.ndim}, got {list(none_axes)}",
    )
    part = strided_slice(
        _positions(input),
        axes=axes,
        starts=starts,
        ends=ends,
        strides=steps,
        decrease_axis=decrease_axes,
    )
    removed = f.axes_of(decrease_axes, input.ndim)
    for axis in sorted(none_axes, reverse=True):
        part = f.expand_dims(part, axis - sum(each < axis for each in removed))
    if value_tensor is None:
        value_tensor = assign_value(shape=shape, values=values, dtype=input.dtype)
    return _written(input, part[(None,) * (value_tensor.ndim - part.ndim)], value_tensor)


@set_value.reference
def _(input: Array, value: Array | None, *, axes: Sequence[int], **a: Any) -> Array:
    keys: list[list[Any]] = [[slice(None)] for _ in input.shape]
    for axis, *bounds in zip(axes, a["starts"], a["ends"], a["steps"]):
        keys[axis] = [slice(*bounds)]
    for axis in a["decrease_axes"]:
        keys[axis] = [np.arange(input.shape[axis])[keys[axis][0]].item()]
    keys.append([...])
    for axis in a["none_axes"]:
        keys[axis].insert(0, None)
    out = input.copy()
    key = tuple(each for group in keys for each in group)
    out[key] = np.reshape(a["values"], a["shape"]) if value is None else value
    return out


@op(
    inputs=["X", INDEX, "AddValue"],
    dtypes=f.NUMBERS,
    samples=[
        sample((M, N), draw((K,), 0, M), (K, N)),
        sample((2, N, M), draw((K,), -N, N), (2, K, M), axis=-2),
    ],
)
def index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: int = 0) -> Tensor:
    """X with slice i of AddValue added to its slice Index[i], along `axis`."""
    count, axis = length(x, axis), f.axis_of(axis, x.ndim)
    expected = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    f.require(
        index.ndim == 1 and f.shapes_agree(add_value.shape, expected),
        f"expected a vector Index and AddValue of shape {list(expected)}, "
        f"got {list(index.shape)} and {list(add_value.shape)}",
    )
    along = f.reshape(from_end(index, count), f.iota(expected, axis).shape)
    return x + f.scatter_add(f.astype(add_value, x.dtype), along, axis, count)


@index_add.reference
def _(x: Array, index: Array, add_value: Array, *, axis: int) -> Array:
    out = x.copy()
    np.add.at(np.moveaxis(out, axis, 0), index, np.moveaxis(add_value, axis, 0))
    return out


_COMBINERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mul": operator.mul,
    "multiply": operator.mul,
    "amax": f.maximum,
    "amin": f.minimum,
}


def _combined_by_index(index: Tensor, values: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """Both sorted by index along axis 0, with each value combined with those before it in its run.

    Each pass doubles the length of the runs that are done.
    """
    order = f.argsort(index, 0, stable=True)
    index, values = (f.take_along_axis(x, order, 0) for x in (index, values))
    step = 1
    while f.surely(step < index.shape[0]):
        earlier, later = values[:-step], values[step:]
        joined = f.where(index[:-step] == index[step:], _COMBINERS[reduce](earlier, later), later)
        values, step = f.concat([values[:step], joined], 0), 2 * step
    return index, values


def _sharing_ties(out: Tensor, x: Tensor, counts: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """The gradient of an extreme goes in equal parts to all that reach it: `x` where it counts."""
    own, theirs = counts & (x == out), values == f.take_along_axis(out, index, 0)
    ties = f.cast(own, f.int64) + f.scatter_add(f.cast(theirs, f.int64), index, 0, x.shape[0])
    ties = f.maximum(ties, 1)
    return f.custom_gradient(
        out,
        (x, lambda g, y: f.where(own, g / ties, 0)),
        (values, lambda g, y: f.where(theirs, f.take_along_axis(g / ties, index, 0), 0)),
    )


def _put_in_rows(x: Tensor, index: Tensor, values: Tensor, reduce: str, with_x: bool) -> Tensor:
    if reduce == "assign":
        return f.put_along_axis(x, index, values, 0)
    hits = f.scatter_add(f.full(index.shape, 1, f.int64), index, 0, x.shape[0])
    counts = (hits == 0) | with_x
    if reduce in ("add", "mean"):
        total = f.where(counts, x, 0) + f.scatter_add(values, index, 0, x.shape[0])
        terms = hits + f.cast(counts, f.int64)
        if reduce == "add":
            return total
        return total / terms if f.is_float(x.dtype) else f.cast(total // terms, x.dtype)
    is_extreme = reduce in ("amax", "amin") and f.is_float(x.dtype)
    # The gradient finds the winners by comparing them with the result, which is rounded.
    values = f.cast(values, x.dtype) if is_extreme else values
    out = f.put_along_axis(x, *_combined_by_index(index, values, reduce), axis=0)
    if with_x:
        out = f.where(hits > 0, _COMBINERS[reduce](x, out), x)
    return _sharing_ties(out, x, counts, index, values) if is_extreme else out


@op(
    inputs=["Input", INDEX, "Value"],
    outputs="Result",
    dtypes=f.NUMBERS,
    samples=[
        sample((M, N), draw((M, K), 0, N), (M, K), Axis=1),
        sample((N, M + 1), draw((K, M), -N, N), (K, 1), Axis=0, Reduce="add"),
        sample((M, N), draw((M, K), 0, N), (M, K), Axis=-1, Reduce="mean", Include_self=False),
        sample((M, N), draw((M, 4), 0, N), (M, 4), Axis=1, Reduce="mul"),
        sample((M, N), draw((M, K), 0, N), (M, K), Axis=1, Reduce="amax"),
    ],
)
def put_along_axis(
    input: Tensor,
    index: Tensor,
    value: Tensor,
    *,
    Axis: int,
    Reduce: Literal["assign", "add", "mean", "mul", "multiply", "amax", "amin"] = "assign",
    Include_self: bool = True,
) -> Tensor:
    """Input with Value[i, j] sent to [i, Index[i, j]], for Axis 1. Value broadcasts to Index.

    Values for one element are combined by `Reduce`, together with Input's own if `Include_self`;
    under "assign" the last wins. An integer mean rounds down. On its other axes Index may be
    shorter than Input.
    """
    count, axis = length(input, Axis), f.axis_of(Axis, input.ndim)
    problem = f"Index {list(index.shape)} does not fit Input {list(input.shape)}"
    f.require(index.ndim == input.ndim, problem)
    value = f.broadcast_to(f.astype(value, input.dtype), index.shape)
    index = from_end(index, count)
    others = (f.moveaxis(each, axis, 0).shape[1:] for each in (input, index))
    if Reduce == "add" and Include_self and all(f.surely(a == b) for a, b in zip(*others)):
        return input + f.scatter_add(value, index, axis, count)
    x, index, value = (f.moveaxis(each, axis, 0) for each in (input, index, value))
    for own, whole in zip(index.shape[1:], x.shape[1:]):
        f.require(own <= whole, problem)

    def corner(y: Tensor) -> Tensor:
        for other in range(1, y.ndim):
            y = f.narrow(y, other, 0, index.shape[other])
        return y

    out = _put_in_rows(corner(x), index, value, Reduce, Include_self)
    if not f.surely(out.size == x.size):
        out = _written(x, corner(_positions(x)), out)
    return f.moveaxis(out, 0, axis)


@put_along_axis.reference
def _(
    input: Array, index: Array, value: Array, *, Axis: int, Reduce: str, Include_self: bool
) -> Array:
    arriving: dict[tuple[int, ...], list[Any]] = {}
    for at, each in np.ndenumerate(np.broadcast_to(value, index.shape)):
        place = list(at)
        place[Axis] = int(index[at]) % input.shape[Axis]
        arriving.setdefault(tuple(place), [input[*place]] * Include_self).append(each)
    divide = np.divide if input.dtype.kind == "f" else np.floor_divide
    reducers: dict[str, Callable[[Array], Any]] = {
        "assign": lambda xs: xs[-1],
        "add": np.sum,
        "mean": lambda xs: divide(xs.sum(dtype=xs.dtype), np.int64(len(xs))),
        "amax": np.max,
        "amin": np.min,
    }
    out = input.copy()
    for target, group in arriving.items():
        result = reducers.get(Reduce, np.prod)(np.array(group, input.dtype))
        out[target] = np.asarray(result).astype(input.dtype)
    return out
