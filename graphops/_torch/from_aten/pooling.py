"""Pooling over two or three axes. PyTorch turns pooling over one into pooling over two."""

import math
from functools import partial
from typing import Any

from ... import ops
from ..._errors import Unsupported
from ..._program.variable import Variable
from .table import Like, converters, derived
from .views import windows


def per_axis(values: list[int], rank: int) -> list[int]:
    return [*values] * rank if len(values) == 1 else [*values]


def _batched(x: Variable, rank: int) -> Any:
    return x if x.ndim == rank + 2 else ops.unsqueeze(x, axes=[0])


def _window(rank: int, size: list[int], strides: list[int], paddings: list[int]) -> dict[str, Any]:
    given = {"ksize": size, "strides": strides or size, "paddings": paddings}
    return {name: per_axis(values, rank) for name, values in given.items()}


def _pool(rank: int, x: Variable, **attrs: Any) -> Any:
    return (ops.pool2d if rank == 2 else ops.pool3d)(_batched(x, rank), **attrs)


def _with_index(rank: int, x: Variable, **attrs: Any) -> Any:
    pool = ops.max_pool2d_with_index if rank == 2 else ops.max_pool3d_with_index
    return pool(_batched(x, rank), **attrs)


def _average(rank: int, x: Variable, *args: Any) -> Any:
    *window, ceil_mode, counts_padding, divisor = args
    if divisor is not None:
        raise Unsupported(f"divisor_override in avg_pool{rank}d")
    attrs = _window(rank, *window) | {"ceil_mode": ceil_mode, "exclusive": not counts_padding}
    return _pool(rank, x, pooling_type="avg", **attrs)


def _adaptive_average(rank: int, x: Variable, size: Any) -> Any:
    return _pool(rank, x, pooling_type="avg", ksize=size, adaptive=True)


def _maximum(rank: int, like: Like, x: Variable, *args: Any) -> Any:
    *given, dilations, ceil_mode = args
    window = _window(rank, *given)
    if max(dilations) == 1 and rank > 1:
        return _pool(rank, x, pooling_type="max", ceil_mode=ceil_mode, **window)
    for axis, size, stride, padding, dilation in zip(
        range(x.ndim - rank, x.ndim), *window.values(), per_axis(dilations, rank)
    ):
        # One stride more holds the last window of `ceil_mode`.
        sides = [0, 0] * axis + [padding, padding + stride] + [0, 0] * (x.ndim - axis - 1)
        padded = ops.pad(x, paddings=sides, pad_value=-math.inf)
        x = ops.max(windows(padded, axis, like.shape[axis], size, stride, dilation), dim=[axis + 1])
    return x


def _maximum_with_index(rank: int, x: Variable, *args: Any) -> Any:
    *window, dilations, ceil_mode = args
    if max(dilations) > 1:
        raise Unsupported("the indices of a dilated maximum")
    return _with_index(rank, x, ceil_mode=ceil_mode, **_window(rank, *window))


converters(
    {
        "avg_pool2d": partial(_average, 2),
        "avg_pool2d_backward": derived(partial(_average, 2)),
        "_adaptive_avg_pool2d adaptive_avg_pool2d": partial(_adaptive_average, 2),
        "_adaptive_avg_pool2d_backward": lambda g, x: derived(partial(_adaptive_average, 2))(
            g, x, g.shape[-2:]
        ),
    }
)
converters(
    {
        "avg_pool3d": partial(_average, 3),
        "adaptive_avg_pool1d": lambda x, size: _adaptive_average(2, x.unsqueeze(-2), [1, *size]),
        "_adaptive_avg_pool3d adaptive_avg_pool3d": partial(_adaptive_average, 3),
        "max_pool2d_with_indices": partial(_maximum_with_index, 2),
        "max_pool3d_with_indices": partial(_maximum_with_index, 3),
        "adaptive_max_pool2d": lambda x, size: _with_index(2, x, ksize=size, adaptive=True),
        "adaptive_max_pool3d": lambda x, size: _with_index(3, x, ksize=size, adaptive=True),
    },
    in_graphs=True,
)
converters({f"max_pool{rank}d": partial(_maximum, rank) for rank in (1, 2, 3)}, typed=True)
