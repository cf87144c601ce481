"""Random numbers, for sizes that only a run gives.

Otherwise the op is lowered, and so draws the numbers that it draws on every other place.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import DType
from .builder import Builder, Size, Value, only_if
from .common import Rows


def _template(g: Builder, shape: Sequence[Size], seed: int, dtype: DType) -> Value:
    only_if(seed == 0 and any(isinstance(size, Value) for size in shape))
    return g.full(shape, 0, dtype)


def _gaussian(g: Builder, *, mean: float, std: float, **like: Any) -> Value:
    return g.RandomNormalLike(_template(g, **like), mean=mean, scale=std)


def _uniform(g: Builder, *, shape: Sequence[Size], seed: int, dtype: DType, **attrs: Any) -> Value:
    only_if(attrs["diag_num"] == 0)
    return g.RandomUniformLike(
        _template(g, shape, seed, dtype), low=attrs["min"], high=attrs["max"]
    )


def _dropout(g: Builder, x: Value, *, dropout_prob: float, is_test: bool, **attrs: Any) -> Any:
    only_if(attrs["dropout_implementation"] == "upscale_in_train")
    if is_test:
        return g.Dropout(x), None
    only_if(-1 in x.shape and dropout_prob < 1 and not attrs["fix_seed"])
    return tuple(g.node("Dropout", x, dropout_prob, np.array(True), count=2))


ROWS: Rows = {"dropout": _dropout, "gaussian_random": _gaussian, "uniform_random": _uniform}
