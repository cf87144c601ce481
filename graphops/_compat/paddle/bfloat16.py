"""Paddle's tests carry bfloat16 as uint16."""

from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import numpy as np

from ..._dtypes import Array, bfloat16

# Whether the running test's `in_type` is bfloat16, and whether it has made any real data in that.
encoder = SimpleNamespace(is_needed=False, was_used=False)


def require_real_bfloat16() -> None:
    """A file with no bfloat16 branch does integer arithmetic when `in_type` is uint16."""
    if encoder.is_needed and not encoder.was_used:
        raise SkipTest("the test casts its numbers to uint16, which does not make them bfloat16")


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> Array:
    """The top half of each float32. It truncates, as Paddle's does, so tests get the same data."""
    encoder.was_used = True
    return np.asarray(np.array(float_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def as_fetched(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == bfloat16 else array
