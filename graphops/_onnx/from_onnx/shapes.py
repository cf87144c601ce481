"""Ops that measure, reshape, cut, join, pad or create tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import ops
from ..._dtypes import bool_, float32, int64
from ..._errors import BadValue
from ..._ir.dims import axes_of, axis_of
from ..._program.variable import Variable
from .dtypes import dtype_of
from .sizes import (
    FAR,
    Size,
    arange,
    as_variable,
    constant,
    entries,
    fixed_size,
    is_size_of,
    known,
    larger,
    listed,
    number,
    reshaped,
    resolved,
    size,
    sizes,
    smaller,
    take,
)
from .table import converter, converters, node

converters(
    {
        "Shape": lambda x, start=0, end=None: ops.shape(x)._as(int64)[start:end],
        "Size": lambda x: (
            ops.size(x) if -1 in x.shape else as_variable(np.prod(x.shape, None, int64))
        ),
        "Transpose": lambda x, perm=None: x.T if perm is None else x.transpose(perm),
        "Concat": lambda *xs, axis: ops.concat(xs, axis=axis),
        "Tile": lambda x, repeats: x.tile(listed(repeats)),
        "Range": lambda start, limit, delta, stash_type=1: ops.arange(start, limit, delta),
        "Trilu": lambda x, k=None, *, upper: ops.tril_triu(
            x, diagonal=0 if k is None else listed(k)[0], lower=not upper
        ),
    }
)


@converter("Constant")
def _constant(**given: Any) -> Any:
    [(name, value)] = given.items()
    if name in ("value", "sparse_value"):
        return value
    return as_variable(np.array(value, int64 if "int" in name else float32))


@converter("ConstantOfShape")
def _filled(shape: Variable, value: Variable | None = None) -> Variable:
    fill, dtype = (0, float32) if value is None else (number(value, "value"), value.dtype)
    return ops.fill_constant(shape=listed(shape), value=fill, dtype=dtype)


@converter("EyeLike")
def _eye(x: Variable, k: int, dtype: int | None = None) -> Variable:
    rows, columns = sizes(x)
    diagonal = ops.equal(arange(rows, 0, 2) + k, arange(columns))
    return diagonal._as(x.dtype if dtype is None else dtype_of(dtype))


@converter("Reshape")
def _reshape(x: Variable, shape: Variable, allowzero: int = 0) -> Variable:
    wanted = entries(shape)
    if allowzero and 0 in wanted:
        return reshaped(x, [*map(resolved, wanted)])
    # A size that is kept is written as 0, which lets a -1 beside it be worked out now.
    kept = [
        x.shape[axis:] and x.shape[axis] < 0 and is_size_of(n, x, axis)
        for axis, n in enumerate(wanted)
    ]
    return x.reshape([0 if is_kept else resolved(n) for n, is_kept in zip(wanted, kept)])


@converter("Flatten")
def flattened(x: Variable, axis: int) -> Variable:
    """A matrix whose columns are the axes from `axis` on."""
    axis += x.ndim if axis < 0 else 0
    x = x.unsqueeze(-1) if axis == x.ndim else x.flatten(axis)
    return x.unsqueeze(0) if axis == 0 else x if axis == 1 else x.flatten(0, axis - 1)


@converter("Squeeze")
def _squeeze(x: Variable, axes: Any = None) -> Variable:
    axes = constant(axes, "axes") or [i for i in range(x.ndim) if fixed_size(x, i) == 1]
    if not (axes := axes_of(axes, x.ndim)):
        return x
    if all(x.shape[axis] == 1 for axis in axes):
        return x.squeeze(axes)
    # Unlike `squeeze`, a slice removes an axis of size -1, and refuses one that is not of size 1.
    count = len(axes)
    return ops.slice(x, axes=axes, starts=[0] * count, ends=[FAR] * count, decrease_axis=axes)


@converter("Unsqueeze")
def _unsqueeze(x: Variable, axes: Any) -> Variable:
    axes = np.ravel(constant(axes, "axes")).tolist()
    return x.unsqueeze(axes_of(axes, x.ndim + len(axes)))


@converter("Expand")
def _expand(x: Variable, shape: Variable) -> Variable:
    """A 1 in `shape` keeps X's size."""
    wanted = entries(shape)
    wanted = [1] * (x.ndim - len(wanted)) + wanted
    result = []
    for old, new in zip([1] * (len(wanted) - x.ndim) + [*x.shape], map(resolved, wanted)):
        if old == 1:
            result.append(new)
        elif not isinstance(new, Variable):
            result.append(-1 if new == 1 else new)
        else:
            result.append(ops.where(new == 1, -1, new) if old < 0 else -1)
    return x.expand(result)


@converter("Split")
def _split(x: Variable, split: Any = None, *, axis: int, num_outputs: int = 0) -> tuple[Any, ...]:
    if split is None:
        if num_outputs not in (0, count := node().outputs):
            raise BadValue(f"num_outputs is {num_outputs}, but it has {count} outputs")
        split = [(size(x, axis) + count - 1) // count] * (count - 1) + [-1]
    return tuple(ops.split(x, sections=listed(split), axis=axis))


@converter("Slice")
def _slice(x: Variable, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Variable:
    bounds: dict[str, Any] = {"starts": listed(starts), "ends": listed(ends)}
    axes = constant(axes, "axes") or list(range(len(bounds["starts"])))
    steps = constant(steps, "steps") or [1]
    if set(steps) == {1}:
        return ops.slice(x, axes=axes, **bounds)
    return ops.strided_slice(x, axes=axes, strides=steps, **bounds)


@converter("Pad")
def _pad(x: Variable, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Variable:
    axes = [axis_of(axis, x.ndim) for axis in constant(axes, "axes") or range(x.ndim)]
    widths = listed(pads)
    if len(widths) != 2 * len(axes):
        raise BadValue(f"{len(axes)} axes need {2 * len(axes)} pads, got {len(widths)}")
    sides = dict(zip(axes, zip(widths, widths[len(axes) :])))
    if mode != "constant":
        for axis, (before, after) in sides.items():
            x = _extended(x, axis, before, after, mode)
        return x
    if value is None or known(value) is not None:
        return padded(x, sides, 0 if value is None else number(value, "the value"))
    inside = padded(ops.fill_any_like(x, value=True, dtype=bool_), sides, False)
    return ops.where(inside, padded(x, sides, 0), value.reshape([]))


def padded(x: Variable, sides: dict[int, tuple[Size, Size]], value: Any = 0) -> Variable:
    """A negative width crops."""
    widths = [larger(n, 0) for axis in range(x.ndim) for n in sides.get(axis, (0, 0))]
    if not _are_zero(widths):
        x = ops.pad(x, paddings=widths, pad_value=value)
    for axis, (before, after) in sides.items():
        x = _cropped(x, axis, before, after)
    return x


def _are_zero(values: Sequence[Size]) -> bool:
    return all(not isinstance(n, Variable) and n == 0 for n in values)


def _cropped(x: Variable, axis: int, before: Size, after: Size) -> Variable:
    before, after = smaller(before, 0), smaller(after, 0)
    if _are_zero([before, after]):
        return x
    return ops.slice(x, axes=[axis], starts=[-before], ends=[size(x, axis) + after])


def _extended(x: Variable, axis: int, before: Size, after: Size, mode: str) -> Variable:
    x = _cropped(x, axis, before, after)
    before, after = larger(before, 0), larger(after, 0)
    if _are_zero([before, after]):
        return x
    last = size(x, axis) - 1
    at = arange(before + last + 1 + after) - before
    source = {
        "edge": lambda: smaller(larger(at, 0), last),
        "wrap": lambda: at % (last + 1),
        "reflect": lambda: last - abs(last - at % larger(2 * last, 1)),
    }
    return take(x, source[mode](), axis)


@converter("DepthToSpace")
def _depth_to_space(x: Variable, blocksize: int, mode: str) -> Variable:
    x = ops.channel_shuffle(x, groups=blocksize**2) if mode == "DCR" else x
    return ops.pixel_shuffle(x, upscale_factor=blocksize)


@converter("SpaceToDepth")
def _space_to_depth(x: Variable, blocksize: int, mode: str = "DCR") -> Variable:
    y = ops.pixel_unshuffle(x, downscale_factor=blocksize)
    return ops.channel_shuffle(y, groups=fixed_size(x, 1)) if mode == "DCR" else y
