"""Pooling. What `pool2d` and `pool3d` lack is done an axis at a time, by gathering windows."""

import math
from collections.abc import Iterator
from typing import Any

from ... import ops
from ..._dtypes import int64, is_float
from ..._program.variable import Variable
from .reductions import limits
from .sizes import (
    along,
    arange,
    are_numbers,
    larger,
    listed,
    positions,
    size,
    sizes,
    smaller,
    take,
    widened,
)
from .table import converter, converters, node
from .windows import Window, as_image, like, window_of


def _is_plain(x: Variable, window: Window) -> bool:
    if not (is_float(x.dtype) and x.ndim <= 5 and are_numbers(window.paddings)):
        return False
    fits = all(0 <= n < size for size, pair in zip(window.sizes, window.sides) for n in pair)
    return fits and window.spans == window.sizes


def _pooled(x: Variable, window: Window, **attrs: Any) -> Variable:
    attrs |= window.attrs() | {"ksize": [1] * (x.ndim == 3) + window.sizes}
    del attrs["dilations"]
    return like((ops.pool3d if x.ndim == 5 else ops.pool2d)(as_image(x), **attrs), x)


def _taps(x: Variable, window: Window, ceil_mode: int) -> Iterator[tuple[int, Any, Variable]]:
    """Each axis, the last first, with its length and the positions [window, tap] along it."""
    for i in reversed(range(x.ndim - 2)):
        length, stride, (before, after) = size(x, i + 2), window.strides[i], window.sides[i]
        room = before + length + after - window.spans[i]
        last = (
            smaller(-(-room // stride), (before + length - 1) // stride)
            if ceil_mode
            else room // stride
        )
        starts = arange(last + 1, 0, 2) * stride - before
        yield i + 2, length, starts + arange(window.sizes[i]) * window.dilations[i]


def _windows(x: Variable, axis: int, length: Any, at: Variable, fill: Any) -> Variable:
    """With the taps as a new axis after `axis`."""
    values = take(x, smaller(larger(at, 0), length - 1), axis)
    return ops.where(along((at >= 0) & (at < length), axis, values.ndim), values, fill)


def _sums(x: Variable, window: Window, ceil_mode: int) -> Variable:
    for axis, length, at in _taps(x, window, ceil_mode):
        x = _windows(x, axis, length, at, 0).sum(axis + 1)
    return x


@converter("MaxPool")
def _max_pool(x: Variable, ceil_mode: int, storage_order: int, **attrs: Any) -> Any:
    window = window_of(x, **attrs)
    if node().outputs == 1 and _is_plain(x, window):
        return _pooled(x, window, pooling_type="max", ceil_mode=bool(ceil_mode))
    order = [0, 1, *range(2, x.ndim)[:: -1 if storage_order else 1]]
    places = positions([size(x, axis) for axis in order]).transpose(order)
    for axis, length, at in _taps(x, window, ceil_mode):
        values = _windows(x, axis, length, at, limits(x)[0])
        # A tap in the padding wins only a tie, and then names the nearest element.
        places = take(places, smaller(larger(at, 0), length - 1), axis)
        best = values.argmax(axis + 1, True)
        x, places = (
            ops.take_along_axis(each, best, Axis=axis + 1).squeeze(axis + 1)
            for each in (values, places)
        )
    return x, places


@converter("AveragePool")
def _average_pool(x: Variable, ceil_mode: int, count_include_pad: int, **attrs: Any) -> Variable:
    window = window_of(x, **attrs)
    if _is_plain(x, window):
        options = {"ceil_mode": bool(ceil_mode), "exclusive": not count_include_pad}
        return _pooled(x, window, pooling_type="avg", **options)
    y = _sums(widened(x), window, ceil_mode)
    for axis, length, at in _taps(x, window, ceil_mode):
        before, after = window.sides[axis - 2] if count_include_pad else (0, 0)
        counts = ((at >= -before) & (at < length + after)).sum(1)
        y = y / along(counts._as(y.dtype), axis, y.ndim)
    return y._as(x.dtype)


@converter("LpPool")
def _norm_pool(x: Variable, p: int, ceil_mode: int = 0, **attrs: Any) -> Variable:
    return (_sums(abs(widened(x)) ** p, window_of(x, **attrs), ceil_mode) ** (1 / p))._as(x.dtype)


@converter("LRN")
def _local_response(x: Variable, size: int, alpha: float, beta: float, bias: float) -> Variable:
    if x.ndim == 4 and size % 2:
        return ops.lrn(x, n=size, k=bias, alpha=alpha / size, beta=beta)[0]
    length = sizes(x)[1]
    at = arange(length, 0, 2) + arange(size) - (size - 1) // 2
    total = _windows(widened(x).square(), 1, length, at, 0).sum(2)
    return (x / (bias + alpha / size * total) ** beta)._as(x.dtype)


def _global(x: Variable, reduce: Any) -> Any:
    return reduce(x, list(range(2, x.ndim)), keepdim=True) if x.ndim > 2 else x


converters(
    {
        "GlobalAveragePool": lambda x: _global(x, Variable.mean),
        "GlobalMaxPool": lambda x: _global(x, Variable.max),
        "GlobalLpPool": lambda x, p: (_global(abs(widened(x)) ** p, Variable.sum) ** (1 / p))._as(
            x.dtype
        ),
    }
)


@converter("MaxUnpool")
def _unpool(x: Variable, index: Variable, shape: Any = None, **attrs: Any) -> Variable:
    window = window_of(x, **attrs)
    axes = zip(sizes(x, 2), window.strides, window.sizes, window.sides)
    lengths = [(n - 1) * stride + k - before - after for n, stride, k, (before, after) in axes]
    shape = [*sizes(x, 0, 2), *lengths] if shape is None else listed(shape)
    zeros = ops.fill_constant(shape=[math.prod(shape)], dtype=x.dtype)
    return ops.index_put(zeros, [index._as(int64)], x).reshape(shape)
