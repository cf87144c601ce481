"""Random ops. Seed 0 draws anew on each run; any other seed gives the same numbers every time."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Literal

import ml_dtypes
import numpy as np

from graphops import draw, intermediate, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, DType, Tensor

from .sorting import searchsorted

M, N = size("M", 3), size("N", 7)


def splitmix_uniform(shape: Sequence[int], dtype: DType, seed: int, nth: int = 1) -> Array:
    """For references: an op's `nth` array of numbers in [0, 1), from unsigned SplitMix64."""

    def mix(z: Array) -> Array:
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    gamma = 0x9E3779B97F4A7C15
    key = mix(mix(np.array([seed % 2**64], np.uint64)) + nth * gamma % 2**64)
    bits = mix(key + np.arange(math.prod(shape), dtype=np.uint64) * gamma)
    digits = 53 if dtype == np.float64 else 24
    return ((bits >> (64 - digits)) / 2**digits).reshape(shape)


def uniform(shape: Sequence[int], dtype: DType, seed: int) -> Tensor:
    f.require(f.is_float(dtype), f"dtype must be a float type, got {dtype}")
    return f.uniform(shape, dtype, seed)


@op(
    inputs=[],
    samples=[
        sample(shape=(5, 7), seed=1),
        sample(shape=(4, 4), min=2.0, max=5.0, seed=-7, diag_num=3, diag_step=4, diag_val=0.5),
    ],
)
def uniform_random(
    *,
    shape: Sequence[int] = (),
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: DType = f.float32,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    """Uniform numbers from `min` to `max`, which only rounding can reach. Seed 0 draws anew.

    The first `diag_num` elements that lie `diag_step` + 1 apart are set to `diag_val`.
    """
    unit = uniform(shape, dtype, seed)
    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    f.require(
        -largest <= min <= max <= largest,
        f"expected finite min <= max within {dtype}, got {min} and {max}",
    )
    # The span can overflow, and half of it cannot.
    is_wide = max - min > largest
    values = 2 * (min / 2 + (max / 2 - min / 2) * unit) if is_wide else min + (max - min) * unit
    if diag_num == 0:
        return values
    last = (diag_num - 1) * (diag_step + 1)
    f.require(
        diag_num > 0 and diag_step >= 0 and last < values.size,
        f"diag_num {diag_num} and diag_step {diag_step} do not fit shape {list(shape)}",
    )
    at = f.reshape(f.arange(values.size), shape)
    return f.where((at % (diag_step + 1) == 0) & (at <= last), diag_val, values)


@uniform_random.reference
def _(
    *,
    shape: Sequence[int],
    min: float,
    max: float,
    seed: int,
    dtype: DType,
    diag_num: int,
    diag_step: int,
    diag_val: float,
) -> Array:
    values = min + (max - min) * splitmix_uniform(shape, dtype, seed).ravel()
    values[np.arange(diag_num) * (diag_step + 1)] = diag_val
    return values.reshape(shape)


@op(
    inputs=[], samples=[sample(shape=(5, 7), seed=1), sample(shape=(9,), mean=3.0, std=0.5, seed=2)]
)
def gaussian_random(
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DType = f.float32,
) -> Tensor:
    """Normally distributed numbers, by the Box-Muller transform. Seed 0 draws anew."""
    f.require(std >= 0, f"std must be 0 or more, got {std}")
    radius = f.sqrt(-2 * f.log(1 - uniform(shape, dtype, seed)))
    cosine = f.cos(math.tau * uniform(shape, dtype, seed))
    # With so wide a spread a term can overflow though the sum does not.
    if std > 2.0**120:
        return 16 * (mean / 16 + std / 16 * radius * cosine)
    return mean + std * radius * cosine


@gaussian_random.reference
def _(*, shape: Sequence[int], mean: float, std: float, seed: int, dtype: DType) -> Array:
    u, v = (splitmix_uniform(shape, dtype, seed, nth) for nth in (1, 2))
    return mean + std * np.sqrt(-2 * np.log1p(-u)) * np.cos(2 * np.pi * v)


@op(
    inputs=[],
    samples=[
        sample(shape=(5, 7), seed=1),
        sample(shape=(9,), mean=3.0, std=0.5, a=1.0, b=2.0, seed=2),
    ],
)
def truncated_gaussian_random(
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    a: float = -2.0,
    b: float = 2.0,
    dtype: DType = f.float32,
) -> Tensor:
    """The normal distribution's numbers that lie from `a` to `b`. Seed 0 draws anew.

    That range must have at least a billionth of the probability.
    """
    f.require(f.is_float(dtype), f"dtype must be a float type, got {dtype}")
    f.require(0 < std < math.inf and a < b, f"expected std > 0 and a < b, got {std}, {a} and {b}")
    low, high = (math.erf((end - mean) / std / math.sqrt(2)) for end in (a, b))
    f.require(high - low >= 2e-9, f"{a} to {b} is too rare for mean {mean} and std {std}")
    # In float32 the tails would have few distinct values.
    share = low + (high - low) * uniform(shape, f.float64, seed)
    values = mean + std * math.sqrt(2) * f.erfinv(share)
    return f.cast(f.minimum(f.maximum(values, a), b), dtype)


@truncated_gaussian_random.reference
def _(*, shape: Sequence[int], mean: float, std: float, seed: int, **rest: Any) -> Any:
    normal = NormalDist(mean, std)
    low, high = normal.cdf(rest["a"]), normal.cdf(rest["b"])
    shares = low + (high - low) * splitmix_uniform(shape, f.float64, seed)
    return np.vectorize(normal.inv_cdf, otypes=[float])(shares)


@op(
    outputs=slot("Out", [f.int64]),
    grad=False,
    domain=(0, math.inf),
    samples=[
        sample(draw((M, N), 0.25, 2), num_samples=size("draws", 9), replacement=True, seed=1),
        sample(draw((N + 3,), 0.25, 2), num_samples=size("distinct", 3), seed=2),
    ],
)
def multinomial(
    x: Tensor, *, num_samples: int = 1, replacement: bool = False, seed: int = 0
) -> Tensor:
    """`num_samples` positions in a vector X, or in each row, drawn in proportion to their values.

    Without `replacement` each is drawn from those that are left. Seed 0 draws anew.
    """
    f.require(x.ndim in (1, 2), f"X must have one axis or two, got shape {list(x.shape)}")
    f.require(num_samples > 0, f"num_samples must be positive, got {num_samples}")
    needed = 1 if replacement else num_samples
    f.require(x.shape[-1] >= needed, f"cannot draw {num_samples} from {x.shape[-1]} positions")
    f.require((x >= 0) & (x < math.inf), "X must be finite, and cannot be negative")
    is_possible = x > 0
    f.require(
        f.sum(f.cast(is_possible, f.int64), -1) >= needed,
        f"each row of X needs {needed} or more positive values",
    )
    weights = f.cast(x, f.float64)
    if replacement:
        totals = f.cumsum(weights / f.max(weights, -1, keepdims=True), -1)
        draws = uniform((*x.shape[:-1], num_samples), f.float64, seed)
        return searchsorted(totals / totals[..., -1:], draws, right=True)
    # The first arrivals of Poisson processes that have the weights as their rates.
    waits = f.log(-f.log1p(-uniform(x.shape, f.float64, seed))) - f.log(weights)
    return f.narrow(f.argsort(f.where(is_possible, waits, math.inf), -1), -1, 0, num_samples)


@multinomial.reference
def _(x: Array, *, num_samples: int, replacement: bool, seed: int) -> Array:
    shares = x / x.max(-1, keepdims=True)
    shares /= shares.sum(-1, keepdims=True)
    if replacement:
        draws = splitmix_uniform((*x.shape[:-1], num_samples), f.float64, seed)
        return np.asarray((shares.cumsum(-1)[..., None, :-1] <= draws[..., None]).sum(-1))
    waits = -np.log1p(-splitmix_uniform(x.shape, f.float64, seed)) / shares
    return np.argsort(waits, kind="stable")[..., :num_samples]


@op(
    inputs=[],
    dtypes=f.INTEGERS,
    samples=[
        sample(shape=(5, 7), low=3, high=100, seed=1),
        sample(shape=(9,), low=0, high=2, seed=2),
    ],
)
def randint(
    *, low: int, high: int, shape: Sequence[int] = (), seed: int = 0, dtype: DType = f.int64
) -> Tensor:
    """Uniform integers from `low` to `high` - 1, at most 2**53 of them. Seed 0 draws anew."""
    f.require(dtype in f.INTEGERS, f"dtype must be an integer type, got {dtype}")
    limits = np.iinfo(dtype)
    f.require(
        limits.min <= low < high <= limits.max + 1 and high - low <= 2**53,
        f"expected low < high, within {dtype} and at most 2**53 apart, got {low} and {high}",
    )
    offset = f.cast(uniform(shape, f.float64, seed) * float(high - low), f.int64)
    return f.cast(low + offset, dtype)


@randint.reference
def _(*, low: int, high: int, shape: Sequence[int], seed: int, dtype: DType) -> Array:
    offset = np.floor(splitmix_uniform(shape, f.float64, seed) * (high - low))
    return (low + offset.astype(np.int64)).astype(dtype)


@op(
    inputs=[],
    dtypes=(*f.INDICES, f.float32, f.float64),
    samples=[sample(n=23, seed=1), sample(n=5, seed=2)],
)
def randperm(*, n: int, seed: int = 0, dtype: DType = f.int64) -> Tensor:
    """The numbers 0 to n - 1 in a random order. Seed 0 draws anew."""
    f.require(n >= 0, f"n must be 0 or more, got {n}")
    f.require(
        dtype.itemsize == 8
        or (dtype.itemsize == 4 and n <= 2 ** (24 if dtype.kind == "f" else 31)),
        f"dtype must have 32 or 64 bits and hold every number below {n}, got {dtype}",
    )
    return f.cast(f.argsort(uniform([n], f.float64, seed)), dtype)


@randperm.reference
def _(*, n: int, seed: int, dtype: DType) -> Array:
    return np.argsort(splitmix_uniform([n], f.float64, seed), kind="stable").astype(dtype)


@op(
    outputs=["Out", intermediate("Mask")],
    samples=[
        sample((5, 7), fix_seed=True, seed=1, dropout_implementation="upscale_in_train"),
        sample((3, 4, 5), fix_seed=True, dropout_prob=0.25),
        sample((5, 7), is_test=True, dropout_prob=0.25),
    ],
    special={"dropout_prob": [0.0, 1.0], "is_test": [True]},
)
def dropout(
    x: Tensor,
    *,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    dropout_implementation: Literal[
        "downgrade_in_infer", "upscale_in_train"
    ] = "downgrade_in_infer",
    fix_seed: bool = False,
    seed: int = 0,
) -> tuple[Tensor, Tensor]:
    """Zero each element with probability p = `dropout_prob`. Mask is 1 (uint8) where X is kept.

    "upscale_in_train" divides the rest by 1 - p; "downgrade_in_infer" instead multiplies by 1 - p
    under `is_test`, when nothing is dropped. With `fix_seed` every run has the mask of `seed`.
    """
    f.require(0 <= dropout_prob <= 1, f"dropout_prob must be from 0 to 1, got {dropout_prob}")
    upscale, share = dropout_implementation == "upscale_in_train", 1 - dropout_prob
    if is_test:
        return x if upscale else x * share, f.full(x.shape, 1, "uint8")
    kept = uniform(x.shape, f.float32, (seed or -1) if fix_seed else 0) >= dropout_prob
    return f.where(kept, x / share if upscale and share else x, 0), f.cast(kept, "uint8")


@dropout.reference
def _(
    x: Array,
    *,
    dropout_prob: float,
    is_test: bool,
    dropout_implementation: str,
    fix_seed: bool,
    seed: int,
) -> tuple[Array, Array]:
    kept = is_test | (splitmix_uniform(x.shape, f.float32, seed or -1) >= dropout_prob)
    if dropout_implementation == "upscale_in_train":
        x = x if is_test or dropout_prob == 1 else x / (1 - dropout_prob)
    elif is_test:
        x = x * (1 - dropout_prob)
    return np.where(kept, x, 0), np.asarray(kept, np.uint8)
