"""Reductions, running totals and searches."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ..._dtypes import bool_, float64, is_float
from ..._ir.dims import axes_of
from ..._program.variable import Variable
from .shapes import flattened, padded
from .sizes import arange, constant, listed, number, size, sizes, widened
from .table import converter, converters, node

# Takes X, its axes, and whether they are kept.
Reduction = Callable[[Variable, list[int], bool], Variable]


def _sum(x: Variable, axes: list[int], keep: bool) -> Variable:
    return x.sum(axes, x.dtype, keep)


def _mean(x: Variable, axes: list[int], keep: bool) -> Variable:
    if is_float(x.dtype):
        return x.mean(axes, keep)
    return ops.divide(x.sum(axes, None, keep), math.prod(size(x, axis) for axis in axes))


def _extreme(x: Variable, axes: list[int], keep: bool, *, is_max: bool) -> Variable:
    if x.dtype == bool_:
        return (x.any if is_max else x.all)(axes, keep)
    # That of nothing is the value that loses to any other.
    x = padded(x, {axis: (0, 1) for axis in axes if x.shape[axis] == 0}, limits(x)[not is_max])
    return (x.max if is_max else x.min)(axes, keep)


def limits(x: Variable) -> tuple[Any, Any]:
    if is_float(x.dtype):
        return -math.inf, math.inf
    return np.iinfo(x.dtype).min, np.iinfo(x.dtype).max


def _real(x: Variable) -> Variable:
    return widened(x) if is_float(x.dtype) else x._as(float64)


def _reduction(reduce: Reduction) -> Callable[..., Variable]:
    def build(
        x: Variable, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Variable:
        axes = (
            constant(axes, "axes") if not isinstance(axes, Variable) or 0 not in axes.shape else []
        )
        if x.ndim == 0 or (axes in (None, []) and noop_with_empty_axes):
            return reduce(x[None], [0], False)._as(x.dtype)
        chosen = axes_of(None if axes == [] else axes, x.ndim)
        return reduce(x, [*chosen], bool(keepdims))._as(x.dtype)

    return build


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": Variable.prod,
    "ReduceMax": partial(_extreme, is_max=True),
    "ReduceMin": partial(_extreme, is_max=False),
    "ReduceL1": lambda x, axes, keep: _sum(abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: _sum(_real(x).square(), axes, keep).sqrt(),
    "ReduceSumSquare": lambda x, axes, keep: _sum(widened(x).square(), axes, keep),
    "ReduceLogSum": lambda x, axes, keep: _sum(_real(x), axes, keep).log(),
    "ReduceLogSumExp": lambda x, axes, keep: ops.logsumexp(_real(x), axis=axes, keepdim=keep),
}
converters({name: _reduction(reduce) for name, reduce in _REDUCTIONS.items()})


def _search(find: Callable[..., Variable]) -> Callable[..., Variable]:
    def build(x: Variable, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return size(x, axis) - 1 - find(ops.flip(x, axis=[axis]), axis, bool(keepdims))

    return build


def _by_rows(function: Callable[..., Variable]) -> Callable[..., Variable]:
    def build(x: Variable, axis: int) -> Variable:
        if node().opset >= 13 or axis in (-1, x.ndim - 1):
            return function(x, axis=axis)
        # Until then, a row was all the axes from `axis` on.
        return function(flattened(x, axis), axis=1).reshape(sizes(x))

    return build


def _hardmax(x: Variable, axis: int) -> Variable:
    return ops.equal(x.argmax(axis, True), arange(size(x, axis), axis, x.ndim))._as(x.dtype)


converters(
    {
        "ArgMax": _search(Variable.argmax),
        "ArgMin": _search(Variable.argmin),
        "Softmax": _by_rows(lambda x, axis: ops.softmax(x, axis=axis)),
        "LogSoftmax": _by_rows(lambda x, axis: ops.log_softmax(x, axis=axis)),
        "Hardmax": _by_rows(_hardmax),
        "CumSum": lambda x, axis, exclusive, reverse: ops.cumsum(
            x, axis=number(axis, "axis"), exclusive=bool(exclusive), reverse=bool(reverse)
        ),
        "CumProd": lambda x, axis, exclusive, reverse: ops.cumprod(
            x, dim=number(axis, "axis"), exclusive=bool(exclusive), reverse=bool(reverse)
        ),
        "LogCumSumExp": lambda x, axis: ops.logcumsumexp(x, axis=axis),
    }
)


@converter("TopK")
def _top(x: Variable, k: Variable, axis: int, largest: int, sorted: int) -> Any:
    return ops.topk(x, k=listed(k)[0], axis=axis, largest=bool(largest), sorted=bool(sorted))
