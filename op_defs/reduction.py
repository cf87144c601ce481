"""Reductions and vector norms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, DType, Tensor

SAMPLES = [
    sample((5, 7)),
    sample((3, 7), dim=[-1], keep_dim=True),
    sample((2, 3, 4, 5), dim=[1, 3]),
    sample((3, 4), reduce_all=True),
    sample((2, 3), dim=[], keep_dim=True),
]
# Nearly every random number is true, which would hide a wrong `any` or `all`.
_MIXED_TRUTH = sample(np.array([[0.0, 0.0, 0.0], [0.0, 2.0, 0.0], [1.0, 3.0, 1.0]]), dim=[1])

reduction = partial(op, dtypes=f.ALL, samples=SAMPLES)


def _axes(x: Tensor, dim: Sequence[int], reduce_all: bool) -> tuple[int, ...]:
    return f.axes_of(None if reduce_all or not dim else dim, x.ndim)


def _nonempty(x: Tensor, axes: tuple[int, ...], result: str) -> tuple[int, ...]:
    for axis in axes:
        f.require(x.shape[axis] > 0, f"axis {axis} of {list(x.shape)} is empty and has no {result}")
    return axes


def _numpy_axes(x: Array, dim: Sequence[int], reduce_all: bool) -> tuple[int, ...] | None:
    return tuple(dim) if dim and x.ndim and not reduce_all else None


def reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A reference that applies a NumPy reduction under Paddle's attributes."""

    def reference(x: Array, *, dim: Sequence[int], keep_dim: bool, reduce_all: bool) -> Any:
        return function(x, _numpy_axes(x, dim, reduce_all), keepdims=keep_dim)

    return reference


@reduction(type="reduce_sum", samples=[*SAMPLES, sample((3, 7), dim=[1], out_dtype="float64")])
def sum(
    x: Tensor,
    *,
    dim: Sequence[int] = (0,),
    keep_dim: bool = False,
    reduce_all: bool = False,
    out_dtype: DType | None = None,
) -> Tensor:
    """The sum over `dim`; over all axes if `dim` is empty or `reduce_all` is set.

    X is first cast to `out_dtype`, which for bool and integers defaults to int64.
    """
    if out_dtype is None:
        out_dtype = x.dtype if f.is_float(x.dtype) else f.int64
    return f.sum(f.cast(x, out_dtype), _axes(x, dim, reduce_all), keep_dim)


@sum.reference
def _(x: Array, *, out_dtype: DType | None, **attrs: Any) -> Any:
    if out_dtype is not None:
        x = x.astype(out_dtype)
    return reducing(np.sum)(x.astype(np.int64 if x.dtype.kind in "biu" else np.float64), **attrs)


@reduction(dtypes=f.FLOATS)
def reduce_mean(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The mean over `dim`; over all axes if `dim` is empty or `reduce_all` is set."""
    return f.mean(x, _axes(x, dim, reduce_all), keep_dim)


reduce_mean.reference(reducing(np.mean))


@op(samples=[sample((3, 7))])
def mean(x: Tensor) -> Tensor:
    """The mean of all elements, as a 0-d tensor. It is NaN if there are none."""
    return f.mean(x)


mean.reference(lambda x: x.sum() / x.size)


@reduction(type="reduce_prod", dtypes=f.NUMBERS)
def prod(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The product over `dim`; over all axes if `dim` is empty or `reduce_all` is set."""
    return f.prod(x, _axes(x, dim, reduce_all), keep_dim)


prod.reference(reducing(lambda x, axes, keepdims: np.prod(x, axes, x.dtype, keepdims=keepdims)))


@reduction(type="reduce_max")
def max(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The largest value over `dim`. NaN wins, and ties share the gradient."""
    return f.max(x, _nonempty(x, _axes(x, dim, reduce_all), "maximum"), keep_dim)


max.reference(reducing(np.max))


@reduction(type="reduce_min")
def min(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The smallest value over `dim`. NaN wins, and ties share the gradient."""
    return f.min(x, _nonempty(x, _axes(x, dim, reduce_all), "minimum"), keep_dim)


min.reference(reducing(np.min))


@reduction(type="reduce_amax")
def amax(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The same as `max`, under Paddle's other name for it."""
    return f.max(x, _nonempty(x, _axes(x, dim, reduce_all), "maximum"), keep_dim)


amax.reference(reducing(np.max))


@reduction(type="reduce_amin")
def amin(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """The same as `min`, under Paddle's other name for it."""
    return f.min(x, _nonempty(x, _axes(x, dim, reduce_all), "minimum"), keep_dim)


amin.reference(reducing(np.min))


@reduction(type="reduce_any", grad=False, samples=[*SAMPLES, _MIXED_TRUTH])
def any(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """Whether any element over `dim` is non-zero. NaN is true, and an empty axis gives False."""
    return f.any(x, _axes(x, dim, reduce_all), keep_dim)


any.reference(reducing(np.any))


@reduction(type="reduce_all", grad=False, samples=[*SAMPLES, _MIXED_TRUTH])
def all(
    x: Tensor, *, dim: Sequence[int] = (0,), keep_dim: bool = False, reduce_all: bool = False
) -> Tensor:
    """Whether every element over `dim` is non-zero. NaN is true, and an empty axis gives True."""
    return f.all(x, _axes(x, dim, reduce_all), keep_dim)


all.reference(reducing(np.all))


@op(
    samples=[
        sample((3, 7)),
        sample((3, 7), axis=[-1], keepdim=True),
        sample((2, 3, 4), axis=[0, 2]),
        sample((3, 4), axis=[1], reduce_all=True),
    ]
)
def logsumexp(
    x: Tensor, *, axis: Sequence[int] = (), keepdim: bool = False, reduce_all: bool = False
) -> Tensor:
    """log(sum(exp(X))) over `axis`, by default over all axes, without overflow."""
    axes = _axes(x, axis, reduce_all)
    peak = f.stop_gradient(f.max(x, axes, keepdims=True))
    peak = f.where(abs(peak) == math.inf, 0, peak)
    out = f.log(f.sum(f.exp(x - peak), axes, keepdims=True)) + peak
    return out if keepdim else f.squeeze(out, axes)


@logsumexp.reference
def _(x: Array, *, axis: Sequence[int], keepdim: bool, reduce_all: bool) -> Any:
    return reducing(np.logaddexp.reduce)(x, dim=axis, keep_dim=keepdim, reduce_all=reduce_all)


def vector_norm(x: Tensor, p: float, axes: tuple[int, ...]) -> Tensor:
    """The p-norm, with `axes` kept. Zero elements get a zero gradient."""
    f.require(not math.isnan(p), "the order of a norm cannot be NaN")
    if p < 0 or p == math.inf:
        _nonempty(x, axes, f"norm of order {p:g}")
    if p == 0:
        return f.sum(f.astype(x != 0, x.dtype), axes, keepdims=True)
    if p == 1:
        return f.sum(abs(x), axes, keepdims=True)
    if p == 2:
        length = f.sqrt(f.sum(x * x, axes, keepdims=True))
        return f.custom_gradient(length, (x, lambda g, y: x * (g / f.where(y == 0, math.inf, y))))

    dominant = (f.max if p > 0 else f.min)(abs(x), axes, keepdims=True)
    if math.isinf(p):
        return dominant

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        flat = (x == 0) | (y == 0)
        ratio = f.where(flat, 1, abs(x) / f.where(y == 0, 1, y))
        return f.where(flat, 0, g * f.sign(x) * ratio ** (p - 1))

    # In units of the dominant element, no power overflows.
    unit = f.where((dominant > 0) & (dominant < math.inf), dominant, 1)
    length = unit * f.sum((abs(x) / unit) ** p, axes, keepdims=True) ** (1 / p)
    return f.custom_gradient(length, (x, gradient))


_ORDERS = [0.0, 1.0, 0.5, -1.0, math.inf, -math.inf]


@op(
    samples=[
        sample((3, 7)),
        sample((2, 5, 4), porder=3, axis=1, keepdim=True),
        sample((3, 4), porder=1, asvector=True),
    ],
    special={"porder": _ORDERS},
)
def p_norm(
    x: Tensor,
    *,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    """sum(|X| ** porder) ** (1 / porder) along `axis`, or over all axes with `asvector`.

    Order 0 counts the non-zeros, inf is the largest |X|, and -inf the smallest. The gradient at
    zero is 0 without help from `epsilon`, which has no effect.
    """
    axes = _axes(x, [axis], asvector)
    out = vector_norm(x, porder, axes)
    return out if keepdim else f.squeeze(out, axes)


@p_norm.reference
def _(x: Array, *, porder: float, axis: int, epsilon: float, keepdim: bool, asvector: bool) -> Any:
    if asvector or x.ndim == 0:
        return np.full((1,) * x.ndim * keepdim, np.linalg.norm(x.ravel(), porder))
    return np.linalg.norm(x, porder, axis, keepdim)


@op(
    samples=[
        sample([(3, 7), (5,), ()]),
        sample([(4, 5), (9,)], ord=3),
        sample([(3, 7)], ord=1, dtype="float64"),
    ],
    special={"ord": _ORDERS},
)
def foreach_norm(xs: list[Tensor], *, ord: float = 2, dtype: DType | None = None) -> list[Tensor]:
    """The norm of each tensor of a list, over all its elements, as PyTorch's `_foreach_norm`.

    Order 0 counts the non-zeros, inf is the largest |X|, and -inf the smallest. `dtype` is the
    type of the results, and may only widen.
    """
    norms = []
    for x in xs:
        wide = x.dtype if dtype is None else dtype
        f.require(
            wide == x.dtype or (f.is_float(wide) and wide.itemsize > x.dtype.itemsize),
            f"dtype may only widen its input, got {wide} for {x.dtype}",
        )
        norms.append(f.reshape(vector_norm(f.astype(x, wide), ord, tuple(range(x.ndim))), ()))
    return norms


foreach_norm.reference(lambda xs, *, ord, dtype: [np.linalg.norm(x.ravel(), ord) for x in xs])


@op(samples=[sample((3, 7))])
def squared_l2_norm(x: Tensor) -> Tensor:
    """The sum of the squares of all elements, with shape [1]."""
    return f.reshape(f.sum(x * x), (1,))


squared_l2_norm.reference(lambda x: np.array([np.vdot(x, x)]))
