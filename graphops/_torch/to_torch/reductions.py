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


def _scan(function: Function, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    y = torch.atleast_1d(x.flip(axis) if reverse else x)
    if exclusive and x.numel():
        start = torch.full_like(y.narrow(axis, 0, 1), function is torch.cumprod)
        y = torch.cat([start, y.narrow(axis, 0, y.shape[axis] - 1)], axis)
    y = function(y, axis).flip(axis) if reverse else function(y, axis)
    return from_int64(y if x.ndim else y.squeeze(0), x.dtype)


def _cumsum(x: Tensor, *, axis: int, flatten: bool, **order: bool) -> Tensor:
    return _scan(torch.cumsum, x.flatten() if flatten else x, 0 if flatten else axis, **order)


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


def _einsum(operands: list[Tensor], *, equation: str) -> Any:
    operands, einsum = alike(*operands), partial(torch.einsum, equation)
    y = in_steps(einsum)(operands) if len(operands) > 2 else einsum(operands)
    return y if operands[0].is_floating_point() else from_int64(y, operands[0].dtype)


def _addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float, alpha: float) -> Tensor:
    input, vec1, vec2 = alike(input, vec1, vec2)
    kind = float if input.is_floating_point() else int
    return torch.addr(input, vec1, vec2, beta=kind(beta), alpha=kind(alpha))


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
    "cumsum": _cumsum,
    "cumprod": lambda x, dim, **order: _scan(torch.cumprod, x, dim, **order),
    "arg_max": _position(torch.argmax),
    "arg_min": _position(torch.argmin),
    "argsort": lambda x, axis, descending, stable: x.sort(
        dim=axis, descending=descending, stable=True
    ),
    "top_k_v2": lambda x, k, axis, largest, sorted: x.topk(k, axis, largest),
    "addmm": lambda *xs, Beta, Alpha: torch.addmm(*alike(*xs), beta=Beta, alpha=Alpha),
    "addr": _addr,
    "bmm": lambda *xs: torch.bmm(*alike(*xs)),
    "einsum": _einsum,
    "inverse": torch.linalg.inv,
    "matmul_v2": _matmul,
    "mul": _mul,
    "scaled_dot_product_attention": _attention,
}
