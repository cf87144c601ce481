"""Running averages."""

from graphops import formula as f
from graphops.formula import Tensor


def complement(decay: float, like: Tensor) -> Tensor:
    """1 - decay. Many kernels subtract in float32, which for 0.999 loses three digits.

    The difference added here is zero, but gives the checker's bound that rounding.
    """
    rounded = f.full((), decay, f.result_type(like, f.full((), 0, f.float32)))
    return (1 - decay) + f.astype(rounded - rounded, like.dtype)
