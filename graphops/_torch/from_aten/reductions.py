"""Reductions, scans and sorting."""

import math
from collections.abc import Callable
from typing import Any

import torch

from ... import formula as f
from ... import ops
from ..._program.variable import Variable
from .table import converters, own_dtype, sizes_of, unrounded


def _reducing(builder: Callable[..., Any]) -> Callable[..., Any]:
    """`keepdim` and `dtype` need no work here, as the result takes PyTorch's shape and dtype."""

    def build(x: Variable, dim: Any = None, *rest: Any) -> Any:
        dims = [dim] if isinstance(dim, int) else dim if isinstance(dim, list) else []
        return builder(x, dim=dims, reduce_all=not dims)

    return build


def _logical(builder: Callable[..., Any]) -> Callable[..., Any]:
    """Unlike other reductions, these take an empty list to mean no axis."""
    return lambda x, dim=None, *rest: x.astype("bool") if dim == [] else _reducing(builder)(x, dim)


def _position(builder: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, keepdim: builder(x, axis=dim or 0, flatten=dim is None)


def _foreach_norm(xs: list[Variable], ord: float, dtype: torch.dtype | None) -> Any:
    return ops.foreach_norm(xs, ord=ord, dtype=dtype and own_dtype(dtype))


converters(
    {
        "sum.dim_IntList": _reducing(ops.sum),
        "mean.dim": _reducing(ops.reduce_mean),
        "prod prod.dim_int": _reducing(ops.prod),
        "cumsum": lambda x, dim, dtype: ops.cumsum(x, axis=dim),
        "cumprod": lambda x, dim, dtype: ops.cumprod(x, dim=dim),
        "_softmax": lambda x, dim, widens: ops.softmax(x, axis=dim),
        "_log_softmax": lambda x, dim, widens: ops.log_softmax(x, axis=dim),
        "linalg_vector_norm": lambda x, ord, dim, *rest: (
            ops.p_norm(x, porder=ord, asvector=True) if not dim else _norm(x, ord, dim)
        ),
    },
    promoted=(0,),
)
converters(
    {
        "max amax": _reducing(ops.max),
        "min amin": _reducing(ops.min),
        "any any.dim any.dims": _logical(ops.any),
        "all all.dim all.dims": _logical(ops.all),
        "argmax": _position(ops.argmax),
        "argmin": _position(ops.argmin),
        "max.dim": lambda x, dim, keepdim: (ops.max(x, dim=[dim]), ops.argmax(x, axis=dim)),
        "min.dim": lambda x, dim, keepdim: (ops.min(x, dim=[dim]), ops.argmin(x, axis=dim)),
        "sort.stable": lambda x, stable, dim, down: ops.argsort(x, axis=dim, descending=down),
        "topk": lambda x, k, dim, largest, sorted: ops.topk(
            x, k=k if x.ndim else 1, axis=dim, largest=largest
        ),
        "_foreach_norm.Scalar": _foreach_norm,
    }
)


def _norm(x: Variable, ord: float, dims: list[int]) -> Any:
    reduced = f.axes_of(dims, x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    moved = ops.transpose(x, axis=[*kept, *reduced])
    return ops.p_norm(ops.flatten(moved, start_axis=len(kept)), porder=ord)


def _variance(x: Variable, dim: list[int] | None, correction: float | None, keepdim: bool) -> Any:
    x, axes = unrounded(x), f.axes_of(dim or None, x.ndim)
    sizes = sizes_of(x)
    count = math.prod(sizes[axis] for axis in axes) - (1 if correction is None else correction)
    deviations = x - ops.reduce_mean(x, dim=axes, keep_dim=True)
    return ops.sum(ops.square(deviations), dim=axes) / (count * (count > 0))


converters({"var.correction": _variance})
converters(
    {
        "sum": _reducing(ops.sum),
        "mean": _reducing(ops.reduce_mean),
        "softmax.int": lambda x, dim, dtype: ops.softmax(x, axis=dim),
        "log_softmax.int": lambda x, dim, dtype: ops.log_softmax(x, axis=dim),
        "logsumexp": lambda x, dims, keepdim: ops.logsumexp(x, axis=dims),
    },
    promoted=(0,),
    in_graphs=True,
)
converters({"sort": lambda x, dim, down: ops.argsort(x, axis=dim, descending=down)}, in_graphs=True)
