"""The functions that Paddle's test files import from the modules beside them."""

import os
import unittest
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..._dtypes import Array
from ..._errors import BadValue

T = TypeVar("T")


def skip_check_grad_ci(reason: str | None = None) -> Callable[[T], T]:
    """It exempts a class from a policy of Paddle's, and skips nothing."""
    if not isinstance(reason, str):
        raise BadValue("skip_check_grad_ci needs a reason")
    return unchanged


def unchanged(decorated: T) -> T:
    return decorated


def big_shape_test(device: str) -> Callable[[T], T]:
    flag = f"FLAGS_{device}_big_shape_test"
    return unittest.skipUnless(os.environ.get(flag) == "true", f"needs {flag}=true")  # type: ignore[return-value]


def randomize_probability(batch_size: int, class_num: int, dtype: Any = "float32") -> Array:
    weights = np.random.uniform(0.1, 1, (batch_size, class_num)).astype(dtype)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def stable_softmax(x: Array) -> Array:
    powers = np.exp(x - np.max(x))
    return np.asarray(powers / np.sum(powers))


def adaptive_start_index(index: int, input_size: int, output_size: int) -> int:
    return index * input_size // output_size


def adaptive_end_index(index: int, input_size: int, output_size: int) -> int:
    return -(-(index + 1) * input_size // output_size)
