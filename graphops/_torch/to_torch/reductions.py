"""Reductions, scans, sorting and matrix products."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from ..arrays import TORCH_DTYPES
from .common import Function, Rows, Tensor, alike, from_int64, in_steps, only_if, wide


def _axes(x: Tensor, dim: Sequence[int], reduce_all: bool) -> list[int]:
    return list(range(x.ndim) if reduce_all or not dim else dim)


def _reducing(function: Function) -> Function:
    return lambda x, dim, keep_dim, reduce_all: function(x, _axes(x, dim, reduce_all), keep_dim)


def _logical(function: Function) -> Function:
    """PyTorch answers for uint8 in uint8."""

    def counterpart(x: Tensor, axes: list[int], keep: bool) -> Any:
        y = function(x, axes, keep)
        return y.bool() if x.dtype == torch.uint8 else y

    return counterpart


def _sum(x: Tensor, *, dim: Any, keep_dim: bool, reduce_all: bool, out_dtype: Any) -> Tensor:
    return x.sum(_axes(x, dim, reduce_all), keep_dim, dtype=TORCH_DTYPES.get(out_dtype))


def _logsumexp(x: Tensor, *, axis: Sequence[int], keepdim: bool, reduce_all: bool) -> Tensor:
    return x.logsumexp(_axes(x, axis, reduce_all) or 0, keepdim)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    """PyTorch takes one axis only."""
    if len(axes) <= 1:
        return from_int64(x.prod(axes[0], keep) if axes else x.prod(), x.dtype)
    y = x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1).prod(0)
    y = y[(None,) * len(axes)].movedim(list(range(len(axes))), axes) if keep else y
    return from_int64(y, x.dtype)


_IDENTITIES: dict[Function, float] = {
    torch.cumsum: 0,
    torch.cumprod: 1,
    torch.logcumsumexp: -math.inf,
}


def _scan(function: Function, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    y = torch.atleast_1d(x.flip(axis) if reverse else x)
    if exclusive and x.numel():
        start = torch.full_like(y.narrow(axis, 0, 1), _IDENTITIES[function])
        y = torch.cat([start, y.narrow(axis, 0, y.shape[axis] - 1)], axis)
    y = function(y, axis).flip(axis) if reverse else function(y, axis)
    return from_int64(y if x.ndim else y.squeeze(0), x.dtype)


def _running(function: Function, x: Tensor, *, axis: int, flatten: bool, **order: bool) -> Tensor:
    return _scan(function, x.flatten() if flatten else x, 0 if flatten else axis, **order)


def _extremes(function: Function, x: Tensor, *, axis: int, dtype: Any) -> tuple[Tensor, Tensor]:
    values, indices = function(x, axis)
    return values, from_int64(indices, TORCH_DTYPES[dtype])


def _bincount(x: Tensor, weights: Tensor | None, *, minlength: int) -> Tensor:
    counts = torch.bincount(x, weights, minlength)
    if weights is None:
        return counts
    # It sums other weights than float32 in float64, and gives int64 if there are none.
    return counts.to(weights.dtype if weights.is_floating_point() else torch.float64)


def _position(function: Function) -> Function:
    return lambda x, axis, keepdims, flatten, dtype: from_int64(
        function(x, None if flatten else axis, keepdims), TORCH_DTYPES[dtype]
    )


def _matmul(x: Tensor, y: Tensor, *, trans_x: bool, trans_y: bool) -> Tensor:
    x, y = alike(x, y)
    return (x.mT if trans_x and x.ndim > 1 else x) @ (y.mT if trans_y and y.ndim > 1 else y)


def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    def matrix(a: Tensor, rows: int) -> Tensor:
        return a.reshape(math.prod(a.shape[:rows]), math.prod(a.shape[rows:]))

    product = torch.mm(*alike(matrix(x, x_num_col_dims), matrix(y, y_num_col_dims)))
    return product.unflatten(1, y.shape[y_num_col_dims:]).unflatten(0, x.shape[:x_num_col_dims])


def _dot(x: Tensor, y: Tensor) -> Any:
    x, y = alike(x, y)
    return x.dot(y) if x.ndim == 1 else torch.bmm(x[:, None], y[..., None])[:, 0, 0]


def _cross(x: Tensor, y: Tensor, *, dim: int | None) -> Any:
    return torch.linalg.cross(*alike(x, y), dim=x.shape.index(3) if dim is None else dim)


def _trace(x: Tensor, *, offset: int, axis1: int, axis2: int) -> Tensor:
    return from_int64(x.diagonal(offset, axis1, axis2).sum(-1), x.dtype)


def _triangular_solve(
    x: Tensor, y: Tensor, *, upper: bool, transpose: bool, unitriangular: bool
) -> Any:
    x, y = alike(x.mT if transpose else x, y)
    return torch.linalg.solve_triangular(
        x, y, upper=upper != transpose, unitriangular=unitriangular
    )


def _einsum(operands: list[Tensor], *, equation: str) -> Any:
    operands, einsum = alike(*operands), partial(torch.einsum, equation)
    y = in_steps(einsum)(operands) if len(operands) > 2 else einsum(operands)
    return y if operands[0].is_floating_point() else from_int64(y, operands[0].dtype)


def _addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float, alpha: float) -> Tensor:
    input, vec1, vec2 = alike(input, vec1, vec2)
    kind = float if input.is_floating_point() else int
    return torch.addr(input, vec1, vec2, beta=kind(beta), alpha=kind(alpha))


def _scaled_matmul(
    x: Tensor, y: Tensor, rows: Tensor, columns: Tensor, bias: Tensor | None, **attrs: Any
) -> Any:
    only_if(x.is_floating_point() and y.is_floating_point(), "a scaled product of int8")
    only_if(len(x) and y.shape[1], "an empty scaled product")
    is_per_tensor = rows.numel() == columns.numel() == 1
    is_per_row = rows.shape == (len(x), 1) and columns.shape == (1, y.shape[1])
    only_if(is_per_tensor or is_per_row, "these scales")
    dtype = TORCH_DTYPES[attrs["out_dtype"]]
    only_if(bias is None or (bias.dtype, bias.shape) == (dtype, y.shape[1:]), "such a bias")
    # On a GPU it needs the columns of Y to be dense.
    return torch._scaled_mm(x, y.T.contiguous().T, rows, columns, bias, out_dtype=dtype)


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *, is_causal: bool, scale: float | None
) -> Any:
    only_if(mask is None or not is_causal, "a mask together with is_causal")
    q, k, v = alike(q, k, v)
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        mask = mask.to(wide(q).dtype)
    is_grouped = any(min(q.ndim, x.ndim) > 2 and 1 < x.shape[-3] < q.shape[-3] for x in (k, v))
    only_if(not is_grouped or min(k.ndim, v.ndim) > 2, "grouped heads beside a K or V with none")
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped
    )


ROWS: Rows = {
    "reduce_all": _reducing(_logical(torch.all)),
    "reduce_any": _reducing(_logical(torch.any)),
    "reduce_max": _reducing(torch.amax),
    "reduce_amax": _reducing(torch.amax),
    "reduce_min": _reducing(torch.amin),
    "reduce_amin": _reducing(torch.amin),
    "reduce_mean": _reducing(torch.mean),
    "reduce_prod": _reducing(_product),
    "reduce_sum": _sum,
    "mean": torch.mean,
    "logsumexp": _logsumexp,
    "p_norm": lambda x, porder, axis, keepdim, asvector, **_: torch.linalg.vector_norm(
        x, porder, None if asvector else axis, keepdim
    ),
    "foreach_norm": lambda xs, ord, dtype: torch.ops.aten._foreach_norm(
        xs, ord, TORCH_DTYPES.get(dtype)
    ),
    "squared_l2_norm": in_steps(lambda x: x.square().sum()[None]),
    "cumsum": partial(_running, torch.cumsum),
    "logcumsumexp": partial(_running, torch.logcumsumexp),
    "cummax": partial(_extremes, torch.cummax),
    "cummin": partial(_extremes, torch.cummin),
    "cumprod": lambda x, dim, **order: _scan(torch.cumprod, x, dim, **order),
    "arg_max": _position(torch.argmax),
    "arg_min": _position(torch.argmin),
    "argsort": lambda x, axis, descending, stable: x.sort(
        dim=axis, descending=descending, stable=True
    ),
    "top_k_v2": lambda x, k, axis, largest, sorted: x.topk(k, axis, largest),
    "kthvalue": lambda x, k, axis, keepdim: x.kthvalue(k, axis, keepdim),
    "searchsorted": lambda *xs, **attrs: torch.searchsorted(*alike(*xs), **attrs),
    "bincount": _bincount,
    "addmm": lambda *xs, Beta, Alpha: torch.addmm(*alike(*xs), beta=Beta, alpha=Alpha),
    "addr": _addr,
    "bmm": lambda *xs: torch.bmm(*alike(*xs)),
    "cholesky": torch.linalg.cholesky,
    "cross": _cross,
    "determinant": torch.linalg.det,
    "diag_embed": torch.diag_embed,
    "dot": _dot,
    "einsum": _einsum,
    "kron": lambda *xs: torch.kron(*alike(*xs)),
    "solve": lambda *xs: torch.linalg.solve(*alike(*xs)),
    "trace": _trace,
    "triangular_solve": _triangular_solve,
    "inverse": torch.linalg.inv,
    "matmul_v2": _matmul,
    "mul": _mul,
    "scaled_matmul": _scaled_matmul,
    "scaled_dot_product_attention": _attention,
}
