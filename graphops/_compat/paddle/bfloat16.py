"""Paddle's tests carry bfloat16 as uint16."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._dtypes import Array, bfloat16

# Whether the running test has made any real bfloat16 data.
encoder = SimpleNamespace(was_used=False)


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> Array:
    """The top half of each float32. It truncates, as Paddle's does, so tests get the same data."""
    encoder.was_used = True
    return np.asarray(np.array(float_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def as_fetched(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == bfloat16 else array
