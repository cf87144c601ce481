"""Views, copies and factories. In a Program a view is a value like any other."""

from itertools import accumulate, pairwise
from typing import Any

from ... import formula as f
from ... import ops
from ..._program.variable import Variable
from .table import Like, Size, converters, detached, sizes_of

# Past the end of any axis.
_END = 2**62


def positions(count: Size) -> Any:
    return ops.cumsum(ops.fill_constant(shape=[count], value=1, dtype=f.int64), exclusive=True)


def windows(x: Variable, axis: int, count: Size, size: int, stride: int, dilation: int = 1) -> Any:
    """The axis becomes two: the window, and the place in it."""
    index = ops.unsqueeze(positions(count) * stride, axes=[1]) + positions(size) * dilation
    sizes, taken = sizes_of(x), ops.index_select(x, ops.flatten(index), dim=axis)
    return ops.reshape(taken, shape=[*sizes[:axis], count, size, *sizes[axis + 1 :]])


def _moved(x: Variable, a: int, b: int) -> Any:
    order = [*range(x.ndim)]
    if x.ndim > 1:
        order[a], order[b] = order[b], order[a]
    return ops.transpose(x, axis=order)


def _slice(x: Variable, dim: int, start: Size, end: Size, step: int = 1) -> Any:
    starts, ends = [0 if start is None else start], [_END if end is None else end]
    if step == 1:
        return ops.slice(x, axes=[dim], starts=starts, ends=ends)
    return ops.strided_slice(x, axes=[dim], strides=[step], starts=starts, ends=ends)


def _select(x: Variable, dim: int, index: Size) -> Any:
    return x[(*[slice(None)] * f.axis_of(dim, x.ndim), index)]


def _split(likes: list[Like], x: Variable, *args: Any) -> Any:
    dim = args[-1]
    edges = [0, *accumulate(like.shape[dim] for like in likes)]
    return [_slice(x, dim, start, end) for start, end in pairwise(edges)]


def _unfold(like: Like, x: Variable, dim: int, size: int, step: int) -> Any:
    dim = f.axis_of(dim, x.ndim)
    others = [axis for axis in range(x.ndim + 1) if axis != dim + 1]
    return ops.transpose(windows(x, dim, like.shape[dim], size, step), axis=[*others, dim + 1])


def _pad(x: Variable, widths: list[int], value: Any) -> Any:
    """PyTorch's widths begin at the last axis, and a negative one cuts."""
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + [*zip(widths[::2], widths[1::2])][::-1]
    x = ops.pad(x, paddings=[_at_least_0(n) for pair in pairs for n in pair], pad_value=value)
    for axis, (before, after) in enumerate(pairs):
        if any(isinstance(n, Variable) or n < 0 for n in (before, after)):
            x = _slice(x, axis, _at_least_0(-before), sizes_of(x)[axis] - _at_least_0(-after))
    return x


def _at_least_0(n: Size) -> Size:
    return ops.maximum(n, 0) if isinstance(n, Variable) else max(n, 0)


def _full(like: Like, value: Any) -> Any:
    if isinstance(value, Variable):
        return ops.expand(value._as(like.dtype), shape=like.shape)
    return ops.fill_constant(shape=like.shape, value=value, dtype=like.dtype)


def _steps(like: Like, start: Any, step: Any) -> Any:
    steps = positions(like.shape[0])
    return (steps.astype(f.float64) if isinstance(start + step, float) else steps) * step + start


converters(
    {
        "alias clone contiguous lift_fresh lift_fresh_copy positive": lambda x, *rest: x,
        "_to_copy to.dtype to.dtype_layout to.device to.other type_as": lambda x, *rest: x,
        "detach": detached,
        "permute": lambda x, dims: ops.transpose(x, axis=[dim % x.ndim for dim in dims]),
        "transpose.int": _moved,
        "t": lambda x: _moved(x, 0, -1),
        "slice.Tensor": _slice,
        "select.int": _select,
        "unbind.int": lambda x, dim: ops.unbind(x, axis=dim),
        "stack": lambda xs, dim: ops.stack(xs, axis=dim),
        "diagonal": lambda x, offset, a, b: ops.diagonal(x, offset=offset, axis1=a, axis2=b),
        "repeat": lambda x, counts: ops.tile(x, repeat_times=counts),
        "roll": lambda x, shifts, dims: ops.roll(x, shifts=shifts, axis=dims),
        "constant_pad_nd": _pad,
    },
    in_graphs=True,
)
converters(
    {
        """view _unsafe_view reshape view_as reshape_as flatten.using_ints unflatten.int
        squeeze squeeze.dim squeeze.dims unsqueeze""": lambda like, x, *rest: ops.reshape(
            x, shape=like.shape
        ),
        "expand expand_as broadcast_to": lambda like, x, *rest: ops.expand(x, shape=like.shape),
        "copy fill.Tensor fill.Scalar": lambda like, x, source, *rest: _full(like, source),
        "split.Tensor split_with_sizes chunk": _split,
        "unfold": _unfold,
        """zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty
        empty_strided new_empty_strided empty_permuted""": lambda like, *rest: _full(like, 0),
        "ones ones_like new_ones": lambda like, *rest: _full(like, 1),
        "scalar_tensor": lambda like, value, *rest: _full(like, value),
        "full full_like": lambda like, shape, value, *rest: _full(like, value),
        "new_full": lambda like, x, shape, value, *rest: _full(like, value),
        "arange": lambda like, *rest: positions(like.shape[0]),
        "arange.start": lambda like, start, *rest: _steps(like, start, 1),
        "arange.start_step": lambda like, start, end, step, *rest: _steps(like, start, step),
    },
    typed=True,
)
