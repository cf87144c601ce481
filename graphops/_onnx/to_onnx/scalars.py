"""The IR's casts and scalar functions as ONNX nodes."""

import math
from collections.abc import Callable

import numpy as np

from ..._dtypes import (
    DType,
    bool_,
    compute_type,
    int32,
    is_float,
    is_integer,
    saturating_type,
)
from .builder import Builder, Declined, Value

UINT64 = np.dtype("uint64")


def cast(g: Builder, x: Value, dtype: DType) -> Value:
    """A float saturates on its way to an integer, and NaN gives 0."""
    if not (is_float(x.dtype) and is_integer(dtype)):
        return g.cast(x, dtype)
    x, wide = g.cast(x, compute_type(x.dtype)), saturating_type(dtype)
    limits = np.iinfo(wide)
    above, below = x >= float(limits.max + 1), x < float(limits.min)
    y = g.cast(g.Where(above | below | g.IsNaN(x), 0, x), wide)
    return g.cast(g.Where(above, limits.max, g.Where(below, limits.min, y)), dtype)


def widened(g: Builder, x: Value) -> Value:
    """Few of ONNX's ops take bool, and few providers have kernels for short integers."""
    return x if is_float(x.dtype) or x.dtype.itemsize >= 4 else g.cast(x, int32)


def apply(g: Builder, name: str, *args: Value) -> Value:
    """One row of the table of scalar functions. The result may be wider than the arguments."""
    if name == "where":
        return g.Where(args[0], *(widened(g, x) for x in args[1:]))
    if name in _LOGICAL:
        prefix = "" if args[0].dtype == bool_ else "Bitwise"
        return g.node(prefix + name.capitalize(), *args)[0]
    args = tuple(widened(g, x) for x in args)
    if name in _NODES:
        return g.node(_NODES[name], *args)[0]
    if name not in _FORMULAS:
        raise Declined(f"ONNX has nothing for {name}")
    return _FORMULAS[name](g, *args)


def _rounds_up(g: Builder, rest: Value, divisor: Value) -> Value:
    """Whether the truncated quotient that leaves this `rest` is above the true one."""
    return ~g.Equal(rest, 0) & ((rest < 0) ^ (divisor < 0))


def _safe(g: Builder, divisor: Value) -> Value:
    """A processor traps on an integer division by 0, and on that of the least integer by -1."""
    return g.Where(g.Equal(divisor, 0) | g.Equal(divisor, -1), 1, divisor)


def _mod(g: Builder, a: Value, b: Value) -> Value:
    if not is_float(a.dtype):
        return g.Mod(a, _safe(g, b))
    rest = g.Mod(a, b, fmod=1)
    return g.Where(_rounds_up(g, rest, b), rest + b, rest)


def _floordiv(g: Builder, a: Value, b: Value) -> Value:
    if not is_float(a.dtype):
        whole = a / (divisor := _safe(g, b))
        floor = whole - g.cast(_rounds_up(g, a - whole * divisor, b), a.dtype)
        return g.Where(g.Equal(b, -1), 0 - a, floor)
    rest = g.Mod(a, b, fmod=1)
    floor = g.Round((a - rest) / b - g.cast(_rounds_up(g, rest, b), a.dtype))
    return g.Where(g.Equal(b, 0), a / b, floor)


def _shift_right(g: Builder, x: Value, count: Value) -> Value:
    """Older opsets shift only unsigned numbers. The sign bits are flipped away, and back."""
    sign = 0 - g.cast(x < 0, x.dtype)
    is_beyond = (count < 0) | (count >= 8 * x.dtype.itemsize)
    bits = (g.cast(y, UINT64) for y in (g.BitwiseXor(x, sign), g.Where(is_beyond, 0, count)))
    shifted = g.cast(g.BitShift(*bits, direction="RIGHT"), x.dtype)
    return g.Where(is_beyond, sign, g.BitwiseXor(shifted, sign))


def _sign_bit(g: Builder, x: Value) -> Value:
    return (x < 0) | (1 / x < 0)


def _copysign(g: Builder, x: Value, y: Value) -> Value:
    return g.Abs(x) * (1 - 2 * g.cast(_sign_bit(g, y), x.dtype))


def _atan2(g: Builder, y: Value, x: Value) -> Value:
    rise, run = g.Abs(y), g.Abs(x)
    slope = g.Where(g.Equal(rise, run), g.Sign(rise), rise / run)
    angle = g.Atan(slope)
    return _copysign(g, g.Where(_sign_bit(g, x), math.pi - angle, angle), y)


def _expm1(g: Builder, x: Value) -> Value:
    """Kahan's: the error of exp(x) cancels in (u - 1) / log(u)."""
    u = g.Exp(x)
    near = g.Where(g.Equal(u, 1), x, (u - 1) * (x / g.Log(u)))
    return g.Where(g.Abs(x) < 1, near, u - 1)


def _log1p(g: Builder, x: Value) -> Value:
    """Kahan's: the error of 1 + x cancels in log(u) / (u - 1)."""
    log = g.Log(u := 1 + x)
    return g.Where(g.Equal(u, 1), x, g.Where(x > 1, log, log * (x / (u - 1))))


_LOGICAL = ("and", "or", "xor", "not")
_SAME_NAME = "abs add ceil cos div erf exp floor log mul neg pow sigmoid sign sin sqrt sub tanh"
_NODES = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "eq": "Equal",
    "le": "LessOrEqual",
    "lt": "Less",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
}
_FORMULAS: dict[str, Callable[..., Value]] = {
    "atan2": _atan2,
    "copysign": _copysign,
    "expm1": _expm1,
    "floordiv": _floordiv,
    "log1p": _log1p,
    "mod": _mod,
    "ne": lambda g, a, b: ~g.Equal(a, b),
    "shift_right": _shift_right,
}
