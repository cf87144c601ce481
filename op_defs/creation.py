"""Ops that make a tensor from attributes alone, or from another's shape."""

from collections.abc import Sequence

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, DType, Scalar, Tensor


@op(inputs=[], dtypes=f.ALL, samples=[sample(shape=(3, 7), value=1), sample(value=3)])
def fill_constant(
    *, shape: Sequence[int] = (), value: Scalar = 0.0, dtype: DType = f.float32
) -> Tensor:
    """A tensor of `shape` that is `value` everywhere."""
    return f.full(shape, value, dtype)


@fill_constant.reference
def _(*, shape: Sequence[int], value: Scalar, dtype: DType) -> Array:
    return np.full(shape, value, dtype)


@op(dtypes=f.ALL, grad=False, samples=[sample((3, 7), value=3)])
def fill_any_like(x: Tensor, *, value: Scalar = 0.0, dtype: DType | None = None) -> Tensor:
    """A tensor of X's shape that is `value` everywhere, by default in X's dtype."""
    return f.full(x.shape, value, x.dtype if dtype is None else dtype)


@fill_any_like.reference
def _(x: Array, *, value: Scalar, dtype: DType | None) -> Array:
    return np.full_like(x, value, dtype)
