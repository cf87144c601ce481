"""Random numbers. With a seed, each run draws the same ones."""

import struct
from collections.abc import Callable
from typing import Any

from ... import ops
from ..._dtypes import bool_
from ..._program.variable import Variable
from .dtypes import dtype_of
from .sizes import number, size, sizes, widened
from .table import converter, converters


def _seed(seed: float | None) -> int:
    """Our seed 0 means none."""
    return (
        0 if seed is None else 1 + int.from_bytes(struct.pack("<f", seed), "little") % (2**31 - 1)
    )


def _normal(shape: Any, dtype: Any, mean: float, scale: float, seed: Any = None) -> Variable:
    return ops.gaussian_random(shape=shape, mean=mean, std=scale, seed=_seed(seed), dtype=dtype)


def _uniform(shape: Any, dtype: Any, low: float, high: float, seed: Any = None) -> Variable:
    return ops.uniform_random(shape=shape, min=low, max=high, seed=_seed(seed), dtype=dtype)


def _shaped(draw: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda shape, dtype, **attrs: draw(shape, dtype_of(dtype), **attrs)


def _like(draw: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda x, dtype=0, **attrs: draw(
        sizes(x), dtype_of(dtype) if dtype else x.dtype, **attrs
    )


converters(
    {
        "RandomNormal": _shaped(_normal),
        "RandomNormalLike": _like(_normal),
        "RandomUniform": _shaped(_uniform),
        "RandomUniformLike": _like(_uniform),
    }
)


@converter("Bernoulli")
def _bernoulli(x: Variable, dtype: int = 0, seed: Any = None) -> Variable:
    hits = _uniform(sizes(x), widened(x).dtype, 0, 1, seed) < x
    return hits._as(dtype_of(dtype) if dtype else x.dtype)


@converter("Multinomial")
def _multinomial(logits: Variable, dtype: int, sample_size: int, seed: Any = None) -> Variable:
    totals = ops.softmax(widened(logits)).cumsum(1)[:, None]
    drawn = _uniform([size(logits, 0), sample_size, 1], totals.dtype, 0, 1, seed)
    return (totals[..., :-1] <= drawn * totals[..., -1:]).sum(-1)._as(dtype_of(dtype))


@converter("Dropout")
def _dropout(x: Variable, ratio: Any = None, training: Any = False, seed: Any = None) -> Any:
    if not number(training, "training_mode"):
        return x, ops.fill_any_like(x, value=True, dtype=bool_)
    y, mask = ops.dropout(
        x,
        dropout_prob=0.5 if ratio is None else number(ratio, "ratio"),
        dropout_implementation="upscale_in_train",
        fix_seed=seed is not None,
        seed=_seed(seed),
    )
    return y, mask._as(bool_)
