"""Elementwise ops, conversions and factories."""

import math
from typing import Any

import torch

from .... import formula as f
from .... import ops
from ...._program.variable import Variable
from ...._torch.arrays import TORCH_DTYPES
from ....formula import Tensor
from ...stubs import unsupported
from ..internals import find_op
from ..launch import Converter, own_dtype
from ..memory import host_view
from .table import composite, formulas, programs

SAME_NAME = "abs atan ceil cos exp floor log log10 log1p log2 reciprocal relu rsqrt sigmoid sign"
programs({name: getattr(ops, name) for name in SAME_NAME.split()}, promoted=(0,))
programs(
    {
        "sin": ops.sin,
        "sqrt": ops.sqrt,
        "tanh": ops.tanh,
        "silu": ops.silu,
        "mish": ops.mish,
        "bitwise_not": ops.bitwise_not,
        "round": lambda x: ops.round(x) if f.is_float(x.dtype) else x,
        "round.decimals": lambda x, decimals: ops.round(x, decimals=decimals),
        "gelu": lambda x, approximate: ops.gelu(x, approximate=approximate == "tanh"),
        "leaky_relu": lambda x, slope: ops.leaky_relu(x, alpha=slope),
        "softplus": lambda x, beta, threshold: ops.softplus(x, beta=beta, threshold=threshold),
        "hardswish": ops.hardswish,
        "hardsigmoid": lambda x: ops.hardsigmoid(x, slope=1 / 6),
    },
    promoted=(0,),
)
programs(
    {
        "isnan": ops.isnan,
        "logical_not": ops.logical_not,
        "logical_and": ops.logical_and,
        "logical_or": ops.logical_or,
        "logical_xor": ops.logical_xor,
    }
)


def _times(x: Variable, alpha: Any) -> Variable:
    """Not rounded to a half type, as it is only a part of the op."""
    return x if alpha == 1 else x._as(f.float32 if x.dtype in f.FLOATS[:2] else x.dtype) * alpha


def _divide(x: Variable, y: Variable, rounding: str | None = None) -> Any:
    if rounding == "floor":
        return ops.floor_divide(x, y)
    quotient = ops.divide(x, y)
    if rounding is None or not f.is_float(quotient.dtype):
        return quotient
    return ops.where(quotient < 0, ops.ceil(quotient), ops.floor(quotient))


programs(
    {
        "add.Tensor": lambda x, y, alpha: ops.add(x, _times(y, alpha)),
        "sub.Tensor": lambda x, y, alpha: ops.subtract(x, _times(y, alpha)),
        "mul.Tensor": ops.multiply,
        "div.Tensor div.Tensor_mode": _divide,
        "floor_divide": ops.floor_divide,
        "remainder.Tensor remainder.Scalar_Tensor": ops.remainder,
        "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar": ops.power,
        "maximum": ops.maximum,
        "minimum": ops.minimum,
        "bitwise_and.Tensor": ops.bitwise_and,
        "bitwise_or.Tensor": ops.bitwise_or,
        "bitwise_xor.Tensor": ops.bitwise_xor,
        "eq.Tensor eq.Scalar": ops.equal,
        "ne.Tensor ne.Scalar": ops.not_equal,
        "lt.Tensor lt.Scalar": ops.less_than,
        "le.Tensor le.Scalar": ops.less_equal,
        "gt.Tensor gt.Scalar": ops.greater_than,
        "ge.Tensor ge.Scalar": ops.greater_equal,
    },
    promoted=(0, 1),
)


def _clamp(x: Variable, low: Variable | None, high: Variable | None) -> Variable:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


programs({"clamp clamp.Tensor": _clamp}, promoted=(0, 1, 2))
programs({"where.self": ops.where}, promoted=(1, 2))


def _cosine(sine: Tensor) -> Tensor:
    return f.sqrt((1 - sine) * (1 + sine))


def _wide(x: Tensor) -> Tensor:
    """For formulas that would overflow or cancel in float32."""
    return f.cast(x, f.float64)


def _asinh(x: Tensor) -> Tensor:
    size = abs(_wide(x))
    near = f.log1p(size + size * size / (1 + f.sqrt(1 + size * size)))
    return f.sign(x) * f.where(size < 1e150, near, f.log(size) + math.log(2))


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    f.require_nonzero(y)
    return f.where(x < 0, -(-x % abs(y)), x % abs(y))


def _shift_left(x: Tensor, bits: Tensor) -> Tensor:
    return f.where(bits < 0, 0, x * 2**bits)


formulas(
    {
        "neg": lambda x: -x,
        "trunc": lambda x: f.where(x < 0, f.ceil(x), f.floor(x)) if f.is_float(x.dtype) else x,
        "exp2": lambda x: 2.0**x,
        "expm1": f.expm1,
        "erf": f.erf,
        "erfc": lambda x: 1 - f.erf(_wide(x)),
        "tan": lambda x: f.sin(x) / f.cos(x),
        "asin": lambda x: f.atan2(x, _cosine(x)),
        "acos": lambda x: f.atan2(_cosine(x), x),
        "sinh": lambda x: (f.expm1(_wide(x)) - f.expm1(-_wide(x))) / 2,
        "cosh": lambda x: (f.exp(_wide(x)) + f.exp(-_wide(x))) / 2,
        "asinh": _asinh,
        "acosh": lambda x: f.log(_wide(x) + f.sqrt(_wide(x) - 1) * f.sqrt(_wide(x) + 1)),
        "atanh": lambda x: (f.log1p(x) - f.log1p(-x)) / 2,
    },
    promoted=(0,),
)
formulas(
    {"softshrink_backward hardshrink_backward": lambda g, x, edge: f.where(abs(x) <= edge, 0, g)}
)
formulas({"signbit": lambda x: (x < 0) | (1 / x < 0)})
formulas(
    {
        "atan2": f.atan2,
        "fmod.Tensor": _fmod,
        "fmax": lambda x, y: f.where((x != x) | (y > x), y, x),
        "fmin": lambda x, y: f.where((x != x) | (y < x), y, x),
        "__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor": _shift_left,
        "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor": lambda x, n: x >> n,
    },
    promoted=(0, 1),
)

_cast = Converter(
    find_op("to.dtype"), lambda x, to: ops.cast(x, out_dtype=own_dtype(to)), infers=True
)


@composite("_copy_from")
def _copy(source: torch.Tensor, target: torch.Tensor, non_blocking: bool) -> torch.Tensor:
    # A conversion is arithmetic, so it is the device's work even on the way in or out.
    if source.dtype != target.dtype:
        source = _cast(source.to("npu"), target.dtype)
    host_view(target).copy_(host_view(source))
    return target


def _arange(start: Any, end: Any, step: Any, *options: Any) -> Any:
    positions = f.arange(math.ceil((end - start) / step))
    is_whole = isinstance(start + step, int)
    return start + step * (positions if is_whole else _wide(positions))


def _drawn(x: Variable, generator: Any, dtype: Any = None) -> dict[str, Any]:
    if generator is not None:
        unsupported("a torch.Generator on the npu device")
    return {"shape": x.shape, "dtype": x.dtype if dtype is None else dtype}


def _whole_numbers(x: Variable, low: int, high: int | None, generator: Any) -> Any:
    # Beyond this a value could round up to `high`, or the range be more than `randint` takes.
    limit = 1 / torch.finfo(TORCH_DTYPES[x.dtype if f.is_float(x.dtype) else f.float64]).eps
    if high is None or max(-low, high) > limit:
        unsupported(f"random_ from {low} to {high} in {x.dtype}")
    return ops.randint(low=low, high=high, **_drawn(x, generator, f.int64))


formulas({"arange.start_step": _arange})
programs(
    {
        "uniform": lambda x, low, high, rng: ops.uniform_random(
            min=low, max=high, **_drawn(x, rng)
        ),
        "normal_functional": lambda x, mean, std, rng: ops.gaussian_random(
            mean=mean, std=std, **_drawn(x, rng)
        ),
        # From the top of the range, so that both forms of dropout keep the same elements.
        "bernoulli.p bernoulli.Tensor": lambda x, p, rng: (
            ops.uniform_random(min=0, **_drawn(x, rng, f.float32)) >= 1 - p
        ),
        "random.from": _whole_numbers,
        "randperm.generator": lambda n, rng, *options: ops.randperm(n=n),
    }
)
