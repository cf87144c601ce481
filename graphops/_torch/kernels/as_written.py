"""Ops as kernels are usually written, where the declared op has a more accurate formula.

The bounds follow the formula, and a kernel that follows PyTorch's documentation is not wrong.
"""

import math
from collections.abc import Callable
from typing import Any

from ... import formula as f
from ..._ir.tensor import Tensor


def _gelu(declared: Any, x: Tensor, *, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + f.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + f.erf(x * math.sqrt(0.5)))


def _softmax(declared: Any, x: Tensor, *, axis: int) -> Any:
    """Autograd sends the largest element the sum of all the gradients, which is zero but for
    rounding, unless the maximum that a kernel subtracts is detached.
    """
    peak = f.max(x, axis, keepdims=True)
    rules = (x, lambda g, y: g), (peak, lambda g, y: -f.sum(g, axis, keepdims=True))
    return declared(f.custom_gradient(x, *rules), axis=axis)


# Each takes the declared op's body before its arguments.
AS_WRITTEN: dict[str, Callable[..., Any]] = {
    "gelu": _gelu,
    "softmax": _softmax,
    "log_softmax": _softmax,
}
