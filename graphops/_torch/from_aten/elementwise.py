"""Elementwise ops, conversions and factories."""

from typing import Any

import torch

from ... import formula as f
from ... import ops
from ..._errors import Unsupported
from ..._program.variable import Variable
from ..arrays import TORCH_DTYPES
from .table import converters, derived, own_dtype, unrounded

SAME_NAME = """
    abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp expm1 floor hardswish log
    log10 log1p log2 mish reciprocal relu rsqrt sigmoid sign silu sin sinh sqrt tan tanh trunc
"""
converters(
    {
        **{name: getattr(ops, name) for name in SAME_NAME.split()},
        "neg": lambda x: -x,
        "exp2": lambda x: 2.0**x,
        # The difference would cancel in float32.
        "erfc": lambda x: 1 - ops.erf(x._as(f.float64)),
        "round": lambda x: ops.round(x) if f.is_float(x.dtype) else x,
        "round.decimals": lambda x, decimals: ops.round(x, decimals=decimals),
        "gelu": lambda x, approximate: ops.gelu(x, approximate=approximate == "tanh"),
        "leaky_relu": lambda x, slope: ops.leaky_relu(x, alpha=slope),
        "softplus": lambda x, beta, threshold: ops.softplus(x, beta=beta, threshold=threshold),
        "hardsigmoid": lambda x: ops.hardsigmoid(x, slope=1 / 6),
    },
    promoted=(0,),
)
converters(
    {
        "isnan": ops.isnan,
        "signbit": lambda x: (x < 0) | (1 / x < 0),
        "softshrink_backward": derived(lambda x, edge: ops.softshrink(x, lambda_=edge)),
        "hardshrink_backward": derived(lambda x, edge: ops.hardshrink(x, threshold=edge)),
        "logical_not": ops.logical_not,
        "logical_and": ops.logical_and,
        "logical_or": ops.logical_or,
        "logical_xor": ops.logical_xor,
    }
)


def _times(x: Variable, alpha: Any) -> Variable:
    return x if alpha == 1 else unrounded(x) * alpha


def _divide(x: Variable, y: Variable, rounding: str | None = None) -> Any:
    if rounding == "floor":
        return ops.floor_divide(x, y)
    quotient = ops.divide(x, y)
    return quotient if rounding is None else ops.trunc(quotient)


def _fmod(x: Variable, y: Variable) -> Any:
    return ops.where(x < 0, -(-x % abs(y)), x % abs(y))


converters(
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
        "fmax": lambda x, y: ops.where(ops.isnan(x) | (y > x), y, x),
        "fmin": lambda x, y: ops.where(ops.isnan(x) | (y < x), y, x),
        "fmod.Tensor": _fmod,
        "atan2": ops.atan2,
        "__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor": ops.bitwise_left_shift,
        "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor": ops.bitwise_right_shift,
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
converters(
    {
        "add.Scalar": lambda x, y, alpha: ops.add(x, _times(y, alpha)),
        "sub.Scalar": lambda x, y, alpha: ops.subtract(x, _times(y, alpha)),
        "rsub.Scalar rsub.Tensor": lambda x, y, alpha: ops.subtract(y, _times(x, alpha)),
        "mul.Scalar": ops.multiply,
        "div.Scalar div.Scalar_mode": _divide,
        "remainder.Scalar": ops.remainder,
    },
    promoted=(0, 1),
    in_graphs=True,
)
# As decomposed, these have gradients that are NaN for large inputs, or that round more often.
converters(
    {
        "elu": lambda x, alpha, scale, inner: (
            ops.selu(x, scale=scale, alpha=alpha)
            if inner == 1
            else scale * ops.where(x > 0, x, ops.elu(x * inner, alpha=alpha))
        ),
        "celu": lambda x, alpha: ops.celu(x, alpha=alpha),
        "log_sigmoid": ops.log_sigmoid,
        "square": ops.square,
    },
    promoted=(0,),
    in_graphs=True,
)


def _clamp(x: Variable, low: Variable | None, high: Variable | None) -> Variable:
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


converters({"clamp clamp.Tensor": _clamp}, promoted=(0, 1, 2))
converters({"where.self": ops.where}, promoted=(1, 2))

converters({"to.dtype": lambda x, to, *options: ops.cast(x, out_dtype=own_dtype(to))}, infers=True)


def _arange(start: Any, end: Any, step: Any, *options: Any) -> Any:
    dtype = f.int64 if isinstance(start + end + step, int) else f.float64
    return ops.arange(*(ops.fill_constant(value=x, dtype=dtype) for x in (start, end, step)))


def _drawn(x: Variable, generator: Any, dtype: Any = None) -> dict[str, Any]:
    if generator is not None:
        raise Unsupported("a torch.Generator")
    return {"shape": x.shape, "dtype": x.dtype if dtype is None else dtype}


def _whole_numbers(x: Variable, low: int, high: int | None, generator: Any) -> Any:
    # Beyond this a value could round up to `high`, or the range be more than `randint` takes.
    limit = 1 / torch.finfo(TORCH_DTYPES[x.dtype if f.is_float(x.dtype) else f.float64]).eps
    if high is None or max(-low, high) > limit:
        raise Unsupported(f"random_ from {low} to {high} in {x.dtype}")
    return ops.randint(low=low, high=high, **_drawn(x, generator, f.int64))


converters(
    {
        "arange.start_step": _arange,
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
