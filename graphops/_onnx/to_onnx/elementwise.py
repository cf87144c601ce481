"""Unary and binary ops, comparisons, activations and quantisation."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._dtypes import DType, bool_, int8, is_float, uint8
from . import scalars
from .builder import Builder, Value, only_if
from .common import Converter, Rows, is_channels_last, same


def _binary(op_type: str) -> Converter:
    def converter(g: Builder, x: Value, y: Value, *, axis: int = -1) -> Value:
        # Pow would take two dtypes, and give the first.
        only_if(x.dtype == y.dtype)
        if axis != -1:
            tail = range(axis - abs(x.ndim - y.ndim), 0)
            x, y = (x, g.unsqueeze(y, tail)) if x.ndim > y.ndim else (g.unsqueeze(x, tail), y)
        return g.node(op_type, x, y)[0]

    return converter


def _logical(op_type: str) -> Converter:
    return lambda g, *xs: g.node(op_type, *(g.cast(x, bool_) for x in xs))[0]


def _shift(direction: str) -> Converter:
    def converter(g: Builder, x: Value, y: Value, *, is_arithmetic: bool) -> Value:
        only_if(x.dtype == y.dtype)
        if direction == "RIGHT" and is_arithmetic and x.dtype.kind == "i":
            # From this opset on, a count that is out of range leaves only the sign.
            return g.BitShift(x, y, direction=direction, since=28)
        width, count = 8 * x.dtype.itemsize, scalars.widened(g, y)
        bits = np.dtype("uint8" if width == 8 else "uint64")
        own = g.cast(x, bits) if width in (8, 64) else g.BitwiseAnd(g.cast(x, bits), 2**width - 1)
        is_inside = (count >= 0) & (count < width)
        shifted = g.BitShift(own, g.cast(g.Where(is_inside, count, 0), bits), direction=direction)
        return g.cast(shifted, x.dtype) * g.cast(is_inside, x.dtype)

    return converter


def _remainder(g: Builder, x: Value, y: Value, *, axis: int) -> Value:
    only_if(axis == -1)
    return g.Mod(x, y, since=28) if is_float(x.dtype) else g.Mod(x, y)


def _round(g: Builder, x: Value, *, decimals: int) -> Value:
    only_if(decimals == 0)
    return g.Round(x)


def _power(g: Builder, x: Value, *, factor: float) -> Value:
    only_if(is_float(x.dtype) and float(np.array(factor).astype(x.dtype)) == factor)
    return g.Pow(x, factor)


def _softplus(g: Builder, x: Value, *, beta: float, threshold: float) -> Value:
    only_if(beta == 1)
    return g.Where(x > threshold, x, g.Softplus(x))


def _mish(g: Builder, x: Value, *, threshold: float) -> Value:
    # From 20 on, tanh rounds to 1 with or without a threshold.
    only_if(threshold >= 20)
    return g.Mish(x)


def _hard_swish(g: Builder, x: Value, *, threshold: float, scale: float, offset: float) -> Value:
    only_if((threshold, scale, offset) == (6, 6, 3))
    return g.HardSwish(x)


def _thresholded_relu(g: Builder, x: Value, *, threshold: float, value: float) -> Value:
    only_if(value == 0)
    return g.ThresholdedRelu(x, alpha=threshold)


def _prelu(g: Builder, x: Value, alpha: Value, *, data_format: str, mode: str) -> Value:
    ones = [] if is_channels_last(data_format) else [1] * (x.ndim - 2)
    shape = {"all": [], "channel": [-1, *ones], "element": g.sizes(x)[1:]}[mode]
    return g.PRelu(x, g.reshape(alpha, shape))


def _swiglu(g: Builder, x: Value, y: Value | None) -> Value:
    halves = g.node("Split", x, count=2, axis=-1, num_outputs=2) if y is None else [x, y]
    return g.SwiGLU(*halves)


def _clip(g: Builder, x: Value, *, min: Any, max: Any) -> Value:
    if not is_float(x.dtype):
        limits = np.iinfo(x.dtype)
        min, max = (int(sorted([limits.min, bound, limits.max])[1]) for bound in (min, max))
    return g.Clip(x, min, max)


def _hard_shrink(g: Builder, x: Value, *, threshold: float) -> Value:
    only_if(0 < threshold < math.inf)
    return g.Shrink(x, lambd=threshold)


def _per_axis(
    g: Builder, scale: Value, zero: Value | None, dtype: DType, attrs: Mapping[str, Any]
) -> list[Value]:
    """A scale and a zero point as ONNX takes them: one of each, or one for each channel."""
    only_if(attrs["scale_is_step"] and not attrs["block_shape"] and dtype.itemsize == 1)
    only_if(zero is None or zero.shape == scale.shape)
    shape = [] if attrs["quant_axis"] < 0 or math.prod(scale.shape) == 1 else g.sizes(scale)
    zero = g.full(shape, 0, dtype) if zero is None else g.reshape(zero, shape)
    return [g.reshape(scale, shape), zero]


def _quantize(g: Builder, x: Value, scale: Value, zero: Value | None, **attrs: Any) -> Value:
    dtype = attrs["out_dtype"]
    only_if(dtype in (int8, uint8) and attrs["bit_length"] == 8 and attrs["round_type"] == 0)
    only_if(attrs["qmin"] in (None, np.iinfo(dtype).min))
    only_if(attrs["qmax"] in (None, np.iinfo(dtype).max))
    only_if(zero is None or zero.dtype == dtype)
    return g.QuantizeLinear(x, *_per_axis(g, scale, zero, dtype, attrs), axis=attrs["quant_axis"])


def _dequantize(g: Builder, x: Value, scale: Value, zero: Value | None, **attrs: Any) -> Value:
    parameters = _per_axis(g, scale, zero, x.dtype, attrs)
    return g.DequantizeLinear(x, *parameters, axis=attrs["quant_axis"])


_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Log Log1p
    Reciprocal Relu Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh Where
"""
_BINARY = {
    "elementwise_add": "Add",
    "elementwise_sub": "Sub",
    "elementwise_mul": "Mul",
    "elementwise_div": "Div",
    "elementwise_pow": "Pow",
    "elementwise_max": "Max",
    "elementwise_min": "Min",
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_CONNECTIVES = ("And", "Or", "Xor", "Not")
ROWS: Rows = {
    **{name.lower(): same(name) for name in _SAME_NAME.split()},
    **{op: _binary(name) for op, name in _BINARY.items()},
    **{f"logical_{name.lower()}": _logical(name) for name in _CONNECTIVES},
    **{f"bitwise_{name.lower()}": same(f"Bitwise{name}") for name in _CONNECTIVES},
    "assign": same("Identity"),
    "bitwise_left_shift": _shift("LEFT"),
    "bitwise_right_shift": _shift("RIGHT"),
    "cast": lambda g, x, out_dtype: scalars.cast(g, x, out_dtype),
    "clip": _clip,
    "dequantize_linear": _dequantize,
    "quantize_linear": _quantize,
    "elementwise_mod": _remainder,
    "isinf_v2": same("IsInf"),
    "isnan_v2": same("IsNaN"),
    "pow": _power,
    "round": _round,
    "sum": lambda g, xs: g.Sum(*xs),
    "brelu": lambda g, x, t_min, t_max: g.Clip(x, t_min, t_max),
    "gelu": lambda g, x, approximate: g.Gelu(x, approximate="tanh" if approximate else "none"),
    "hard_shrink": _hard_shrink,
    "hard_sigmoid": lambda g, x, slope, offset: g.HardSigmoid(x, alpha=slope, beta=offset),
    "hard_swish": _hard_swish,
    "leaky_relu": same("LeakyRelu"),
    "mish": _mish,
    "prelu": _prelu,
    "relu6": lambda g, x: g.Clip(x, 0, 6),
    "selu": lambda g, x, scale, alpha: g.Selu(x, alpha=alpha, gamma=scale),
    "silu": same("Swish"),
    "softplus": _softplus,
    "softshrink": lambda g, x, lambda_: g.Shrink(x, lambd=lambda_, bias=lambda_),
    "swiglu": _swiglu,
    "swish": same("Swish"),
    "thresholded_relu": _thresholded_relu,
}
