"""Arithmetic, comparisons, activations and casts."""

import math
from functools import reduce
from typing import Any

import ml_dtypes

from ... import ops
from ..._dtypes import FLOAT8, DType, bool_, float32, float64, int64, is_float, is_integer
from ..._errors import Unsupported
from ..._program.variable import Variable
from .dtypes import Coded, dtype_of, type_of
from .sizes import known, widened
from .table import converter, converters

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor HardSwish IsNaN Log
    Log1p Mish Reciprocal Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh Where
"""
converters({name: getattr(ops, name.lower()) for name in _SAME_NAME.split()})
converters(
    {
        "Add": ops.add,
        "Sub": ops.subtract,
        "Mul": ops.multiply,
        "Div": ops.divide,
        "And": ops.logical_and,
        "Or": ops.logical_or,
        "Xor": ops.logical_xor,
        "Not": ops.logical_not,
        "BitwiseAnd": ops.bitwise_and,
        "BitwiseOr": ops.bitwise_or,
        "BitwiseXor": ops.bitwise_xor,
        "BitwiseNot": ops.bitwise_not,
        "Greater": ops.greater_than,
        "GreaterOrEqual": ops.greater_equal,
        "Less": ops.less_than,
        "LessOrEqual": ops.less_equal,
    }
)
converters(
    {
        "Identity": lambda x: x,
        "Neg": lambda x: ops.multiply(x, -1),
        "Erf": lambda x: ops.erf(x)._as(x.dtype),
        "Max": lambda *xs: reduce(ops.maximum, xs),
        "Min": lambda *xs: reduce(ops.minimum, xs),
        "Sum": lambda *xs: reduce(ops.add, map(widened, xs))._as(xs[0].dtype),
        "Mean": lambda *xs: (reduce(ops.add, map(widened, xs)) / len(xs))._as(xs[0].dtype),
        "Relu": lambda x: ops.relu(x) if is_float(x.dtype) else ops.maximum(x, 0),
        "LeakyRelu": lambda x, alpha: ops.leaky_relu(x, alpha=alpha),
        "PRelu": lambda x, slope: ops.where(x < 0, x * slope, x),
        "ThresholdedRelu": lambda x, alpha: ops.thresholded_relu(x, threshold=alpha),
        "Elu": lambda x, alpha: ops.elu(x, alpha=alpha),
        "Celu": lambda x, alpha: ops.celu(x, alpha=alpha),
        "Selu": lambda x, alpha, gamma: ops.selu(x, scale=gamma, alpha=alpha),
        "Gelu": lambda x, approximate: ops.gelu(x, approximate=approximate == "tanh"),
        "Swish": lambda x, alpha: ops.silu(x) if alpha == 1 else NotImplemented,
        "HardSigmoid": lambda x, alpha, beta: ops.hardsigmoid(x, slope=alpha, offset=beta),
    }
)


def scalar(x: Variable) -> Any:
    """Its value, if it is one known number that can be an attribute."""
    value = known(x) if x.ndim == 0 else None
    return None if value is None else value.item()


@converter("Pow")
def _power(x: Variable, y: Variable) -> Variable:
    if is_float(x.dtype) and (factor := scalar(y)) is not None:
        return ops.pow(x, factor=factor)
    if is_integer(y.dtype):
        return ops.power(x, y._as(int64))._as(x.dtype)
    return ops.power(x if is_float(x.dtype) else x._as(float64), y)._as(x.dtype)


@converter("Mod")
def _modulo(x: Variable, y: Variable, fmod: int) -> Variable:
    if not fmod:
        return ops.remainder(x, y)
    if is_float(x.dtype):
        return ops.copysign(ops.remainder(abs(x), abs(y)), x)
    return x - ops.divide(x, y) * y


@converter("BitShift")
def _shift(x: Variable, y: Variable, direction: str) -> Any:
    return {"LEFT": ops.bitwise_left_shift, "RIGHT": ops.bitwise_right_shift}[direction](x, y)


@converter("IsInf")
def _is_infinite(x: Variable, detect_negative: int, detect_positive: int) -> Variable:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    if detect_negative or detect_positive:
        return ops.equal(x, math.inf if detect_positive else -math.inf)
    return ops.fill_any_like(x, dtype=bool_)


@converter("Clip")
def _clip(x: Variable, low: Variable | None = None, high: Variable | None = None) -> Variable:
    least = -math.inf if low is None else scalar(low)
    most = math.inf if high is None else scalar(high)
    if is_float(x.dtype) and None not in (least, most) and least <= most:
        return ops.clip(x, min=least, max=most)
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def cast(x: Variable | Coded, dtype: DType, saturate: int = 1) -> Variable:
    x = x.values if isinstance(x, Coded) else x
    if dtype in FLOAT8 and saturate:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = ops.clip(x if x.dtype == float64 else x._as(float32), min=-largest, max=largest)
    return x._as(dtype)


# `round_mode` is only for a dtype that we lack.
converters(
    {
        "Cast": lambda x, to, saturate=1, round_mode="": cast(x, dtype_of(to), saturate),
        "CastLike": lambda x, like, saturate=1, round_mode="": cast(
            x, dtype_of(type_of(like)), saturate
        ),
    }
)


@converter("BitCast")
def _bit_cast(x: Variable, to: int) -> Variable:
    dtype = dtype_of(to)
    if dtype != x.dtype and (is_float(dtype) or is_float(x.dtype)):
        raise Unsupported("reading the bits of a float is not supported")
    return x._as(dtype)
