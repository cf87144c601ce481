"""Elementwise ops of two operands, with Paddle's broadcasting rule."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample
from graphops.formula import Array, Tensor

SAMPLES = [
    sample((3, 7), (3, 7)),
    sample((2, 3, 4, 5), (3, 4), axis=1),
    sample((4, 1), (3, 1, 5)),
    sample((3, 7), ()),
]


binary = partial(op, inputs=["X", "Y"], dtypes=f.NUMBERS, samples=SAMPLES)


def aligned(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The operand of lower rank starts at `axis` of the other; -1 aligns their ends."""
    spare = abs(x.ndim - y.ndim)
    if axis == -1:
        return x, y
    f.require(
        0 <= axis <= spare,
        f"axis must be -1 to {spare} for shapes {list(x.shape)} and {list(y.shape)}, got {axis}",
    )
    tail = (..., *[None] * (spare - axis))
    return (x, y[tail]) if x.ndim > y.ndim else (x[tail], y)


def broadcasting(function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    """A reference that applies `function` under the same rule."""

    def reference(x: Array, y: Array, *, axis: int) -> Any:
        rank = max(x.ndim, y.ndim)
        if axis != -1:
            x, y = (
                a if a.ndim == rank else a.reshape(a.shape + (1,) * (rank - axis - a.ndim))
                for a in (x, y)
            )
        return function(x, y)

    return reference


@binary(type="elementwise_add", dtypes=f.ALL)
def add(x: Tensor, y: Tensor, *, axis: int = -1) -> Tensor:
    """X + Y."""
    x, y = aligned(x, y, axis)
    return x + y


add.reference(broadcasting(np.add))
