"""Unary and binary ops, comparisons and activations."""

from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F

from ..arrays import TORCH_DTYPES
from .common import (
    Function,
    Rows,
    Tensor,
    alike,
    channels_first,
    in_layout,
    in_steps,
    like,
    only_if,
    promoting,
)


def _binary(function: Function) -> Function:
    def counterpart(x: Tensor, y: Tensor, *, axis: int = -1) -> Any:
        # PyTorch would let a 0-d operand count for less in promotion.
        x, y = alike(x, y)
        if axis != -1:
            tail = (..., *[None] * (abs(x.ndim - y.ndim) - axis))
            x, y = (x, y[tail]) if x.ndim > y.ndim else (x[tail], y)
        return function(x, y)

    return counterpart


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def _heaviside(x: Tensor, y: Tensor) -> Tensor:
    only_if(not (x.requires_grad or y.requires_grad), "the gradient of heaviside")
    return torch.heaviside(x, y)


def _clip(x: Tensor, *, min: float, max: float) -> Tensor:
    if not x.is_floating_point():
        limits = torch.iinfo(x.dtype)
        min, max = (int(sorted([limits.min, bound, limits.max])[1]) for bound in (min, max))
    return x.clamp(min, max)


def _power(x: Tensor, *, factor: float) -> Tensor:
    only_if(x.is_floating_point() or factor > -1, "a negative power of an integer")
    return x.pow(like(x, factor))


def _scale(x: Tensor, *, scale: float, bias: float, bias_after_scale: bool) -> Tensor:
    scale, bias = like(x, scale), like(x, bias)
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    only_if(is_arithmetic, "a logical shift")
    return torch.bitwise_right_shift(*alike(x, y))


def _swiglu(x: Tensor, y: Tensor | None) -> Any:
    halves = x.tensor_split(2, -1) if y is None else alike(x, y)
    return in_steps(lambda gate, value: F.silu(gate) * value)(*halves)


def _hard_sigmoid(x: Tensor, *, slope: float, offset: float) -> Any:
    if (slope, offset) == (1 / 6, 0.5):
        return F.hardsigmoid(x)
    return in_steps(lambda x: F.hardtanh(x * slope + offset, 0, 1))(x)


def _hard_swish(x: Tensor, *, threshold: float, scale: float, offset: float) -> Any:
    only_if((threshold, scale, offset) == (6, 6, 3), "hardswish with other constants")
    return F.hardswish(x)


def _mish(x: Tensor, *, threshold: float) -> Any:
    # From 20 on, tanh rounds to 1 with or without a threshold.
    only_if(threshold >= 20, "mish with a threshold")
    return F.mish(x)


def _prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str) -> Any:
    alpha = alpha.flatten()
    if mode == "channel":
        return in_layout(F.prelu(channels_first(x, data_format), alpha), data_format)
    if mode == "element":
        return F.prelu(x.reshape(len(x), len(alpha)), alpha).reshape(x.shape)
    return F.prelu(x, alpha)


_SAME_NAME = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp expm1
    floor lgamma log log10 log1p log2 logical_not nan_to_num reciprocal relu rsqrt sigmoid sign sin
    sinh sqrt square tan tanh trunc
"""
_BINARY = {
    "elementwise_add": torch.add,
    "elementwise_sub": torch.sub,
    "elementwise_mul": torch.mul,
    "elementwise_div": _divide,
    "elementwise_floordiv": torch.floor_divide,
    "elementwise_mod": torch.remainder,
    "elementwise_pow": torch.pow,
    "elementwise_max": torch.maximum,
    "elementwise_min": torch.minimum,
    "elementwise_fmax": torch.fmax,
    "elementwise_fmin": torch.fmin,
    "elementwise_heaviside": _heaviside,
    "atan2": torch.atan2,
    "copysign": torch.copysign,
    "equal": torch.eq,
    "not_equal": torch.ne,
    "less_than": torch.lt,
    "less_equal": torch.le,
    "greater_than": torch.gt,
    "greater_equal": torch.ge,
    **{
        f"{kind}_{name}": getattr(torch, f"{kind}_{name}")
        for kind in ("logical", "bitwise")
        for name in ("and", "or", "xor")
    },
}
ROWS: Rows = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{
        name: getattr(F, name)
        for name in ["celu", "elu", "logsigmoid", "relu6", "silu", "softplus"]
    },
    **{f"{name}_v2": getattr(torch, name) for name in ("isfinite", "isinf", "isnan")},
    **{name: _binary(function) for name, function in _BINARY.items()},
    "assign": torch.clone,
    "bitwise_left_shift": lambda x, y, is_arithmetic: torch.bitwise_left_shift(*alike(x, y)),
    "bitwise_right_shift": _right_shift,
    "cast": lambda x, out_dtype: x.to(TORCH_DTYPES[out_dtype]),
    "clip": _clip,
    "increment": lambda x, step: x + like(x, step),
    "isclose": lambda *xs, **tolerances: torch.isclose(*alike(*xs), **tolerances),
    "lerp": lambda *xs: torch.lerp(*alike(*xs)),
    "logit": lambda x, eps: torch.logit(x, eps or None),
    "pow": _power,
    "round": torch.round,
    "scale": in_steps(_scale),
    "sum": lambda xs: in_steps(partial(reduce, torch.add))(alike(*xs)),
    "where": lambda condition, x, y: torch.where(condition, *alike(x, y)),
    "brelu": lambda x, t_min, t_max: F.hardtanh(x, t_min, t_max),
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "hard_shrink": lambda x, threshold: F.hardshrink(x, threshold),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": _hard_swish,
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "mish": _mish,
    "prelu": promoting(_prelu),
    "selu": lambda x, scale, alpha: torch.ops.aten.elu(x, alpha, scale),
    "softshrink": lambda x, lambda_: F.softshrink(x, lambda_),
    "softsign": in_steps(F.softsign),
    "swiglu": _swiglu,
    "swish": F.silu,
    "thresholded_relu": F.threshold,
}
