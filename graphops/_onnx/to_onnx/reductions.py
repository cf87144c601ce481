"""Reductions, running totals, sorting and matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import DType, bool_, int64, is_float
from ..._ir.dims import axes_of
from . import scalars
from .builder import Builder, Size, Value, only_if
from .common import Converter, Rows, axis_in, same

_NORMS = {1: "ReduceL1", 2: "ReduceL2"}


def _reduced(
    g: Builder, op_type: str, x: Value, rank: int, axes: Sequence[int], keep: bool, every: bool
) -> Value:
    only_if(rank)
    return g.node(op_type, x, axes_of(None if every or not axes else axes, rank), keepdims=keep)[0]


def _reduction(op_type: str, dtype: DType | None = None) -> Converter:
    def converter(g: Builder, x: Value, *, dim: Any, keep_dim: bool, reduce_all: bool) -> Value:
        own = x if dtype is None else g.cast(x, dtype)
        return _reduced(g, op_type, own, x.ndim, dim, keep_dim, reduce_all)

    return converter


def _mean(g: Builder, x: Value, **attrs: Any) -> Any:
    # ONNX leaves the mean of nothing open.
    only_if(0 not in x.shape)
    return _reduction("ReduceMean")(g, x, **attrs)


def _sum(
    g: Builder, x: Value, *, dim: Any, keep_dim: bool, reduce_all: bool, out_dtype: DType | None
) -> Value:
    if out_dtype is None:
        out_dtype = x.dtype if is_float(x.dtype) else int64
    own = scalars.cast(g, x, out_dtype)
    return _reduced(g, "ReduceSum", own, x.ndim, dim, keep_dim, reduce_all)


def _p_norm(
    g: Builder, x: Value, *, porder: float, axis: int, keepdim: bool, asvector: bool, epsilon: float
) -> Value:
    only_if(porder in _NORMS)
    return _reduced(g, _NORMS[int(porder)], x, x.ndim, [axis], keepdim, asvector)


def _foreach_norm(g: Builder, xs: list[Value], *, ord: float, dtype: DType | None) -> list[Value]:
    only_if(ord in _NORMS and dtype is None)
    return [_reduced(g, _NORMS[int(ord)], x, x.ndim, [], keep=False, every=True) for x in xs]


def _position(op_type: str) -> Converter:
    def converter(
        g: Builder, x: Value, *, axis: int, keepdims: bool, flatten: bool, dtype: DType
    ) -> Value:
        if not flatten:
            return g.node(op_type, x, axis=axis_in(x, axis), keepdims=keepdims)[0]
        return g.reshape(g.node(op_type, g.Reshape(x, [-1]))[0], [1] * x.ndim * keepdims)

    return converter


def _top_k(g: Builder, x: Value, *, k: Size, axis: int, largest: bool, sorted: bool = True) -> Any:
    return tuple(g.node("TopK", x, [k], count=2, axis=axis_in(x, axis), largest=largest))


def _argsort(g: Builder, x: Value, *, axis: int, descending: bool, stable: bool) -> Any:
    axis = axis_in(x, axis)
    return _top_k(g, x, k=g.sizes(x)[axis], axis=axis, largest=descending)


def _cumsum(g: Builder, x: Value, *, axis: int, flatten: bool, **direction: bool) -> Value:
    x, axis = (g.Reshape(x, [-1]), 0) if flatten else (x, axis_in(x, axis))
    return g.CumSum(x, np.array(axis), **direction)


def _matmul(g: Builder, x: Value, y: Value, *, trans_x: bool, trans_y: bool) -> Value:
    def turned(a: Value, wanted: bool) -> Value:
        order = [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
        return g.transpose(a, order) if wanted and a.ndim > 1 else a

    if x.ndim == y.ndim == 2 and (trans_x or trans_y):
        return g.Gemm(x, y, transA=trans_x, transB=trans_y)
    return g.MatMul(turned(x, trans_x), turned(y, trans_y))


def _addmm(g: Builder, input: Value, x: Value, y: Value, *, Beta: float, Alpha: float) -> Value:
    only_if(input.dtype == x.dtype)
    return g.Gemm(x, y, input if Beta else None, alpha=Alpha, beta=Beta)


def _einsum(g: Builder, operands: list[Value], *, equation: str) -> Value:
    # ONNX wants each ellipsis to stand for as many axes as the others.
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    only_if(len({x.ndim - len(term) for x, term in zip(operands, terms) if "..." in term}) < 2)
    return g.Einsum(*operands, equation=equation)


ROWS: Rows = {
    "foreach_norm": _foreach_norm,
    "logsumexp": lambda g, x, axis, keepdim, reduce_all: _reduced(
        g, "ReduceLogSumExp", x, x.ndim, axis, keepdim, reduce_all
    ),
    "mean": lambda g, x: _mean(g, x, dim=(), keep_dim=False, reduce_all=True),
    "p_norm": _p_norm,
    "reduce_all": _reduction("ReduceMin", bool_),
    "reduce_amax": _reduction("ReduceMax"),
    "reduce_amin": _reduction("ReduceMin"),
    "reduce_any": _reduction("ReduceMax", bool_),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_mean": _mean,
    "reduce_min": _reduction("ReduceMin"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_sum": _sum,
    "squared_l2_norm": lambda g, x: g.ReduceSumSquare(g.Reshape(x, [-1])),
    "arg_max": _position("ArgMax"),
    "arg_min": _position("ArgMin"),
    "argsort": _argsort,
    "cumprod": lambda g, x, dim, **direction: g.CumProd(x, np.array(axis_in(x, dim)), **direction),
    "cumsum": _cumsum,
    "top_k_v2": _top_k,
    "addmm": _addmm,
    "bmm": same("MatMul"),
    "determinant": same("Det"),
    "einsum": _einsum,
    "matmul_v2": _matmul,
}
