"""Random numbers as a hash of a key and each element's position, equal on every place."""

import math
from collections.abc import Sequence

from .._dtypes import DType, compute_type, float32, int32, int64
from .._ir.effects import current_effects
from .._ir.primitives.movement import reshape
from .._ir.primitives.scalars import arange, astype, const
from .._ir.tensor import Tensor


def _signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _top(x: Tensor, bits: int) -> Tensor:
    return (x >> (64 - bits)) & ((1 << bits) - 1)


def _mix(x: Tensor) -> Tensor:
    """The output function of SplitMix64 (Steele, Lea and Flood, with Stafford's constants)."""
    x = (x ^ _top(x, 34)) * _signed(0xBF58476D1CE4E5B9)
    x = (x ^ _top(x, 37)) * _signed(0x94D049BB133111EB)
    return x ^ _top(x, 33)


_GOLDEN = _signed(0x9E3779B97F4A7C15)


def uniform(shape: Sequence[int], dtype: DType, seed: int = 0) -> Tensor:
    """Floats in [0, 1). Seed 0 draws anew on each run; any other seed always gives the same.

    A half result has float32's digits until it is rounded, which can give 1.
    """
    effects = current_effects()
    effects.draws += 1
    source = const(_signed(seed), int64) if seed else effects.rng_key
    key = _mix(_mix(source) + _signed(effects.draws * _GOLDEN))
    bits = _mix(key + reshape(arange(math.prod(shape)), shape) * _GOLDEN)
    # Most vector units convert only 32-bit integers.
    digits, whole = (24, int32) if compute_type(dtype) == float32 else (53, int64)
    return astype(astype(_top(bits, digits), whole), dtype) * 2.0**-digits
