"""Paddle's dtype codes, and bfloat16 carried as uint16."""

from enum import IntEnum
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._dtypes import Array, DType, as_dtype, bfloat16
from ..._errors import BadDType
from ..stubs import unsupported


class VarType(IntEnum):
    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    UINT8 = 20
    INT8 = 21
    BF16 = 22
    COMPLEX64 = 23
    COMPLEX128 = 24

    @property
    def dtype(self) -> DType:
        """NumPy reads this, so a member serves wherever a dtype does."""
        return np.dtype(self.name.replace("FP", "float").replace("BF", "bfloat").lower())


def var_type(spelling: Any) -> VarType:
    """The member for a code, a name or a NumPy type."""
    for member in VarType:
        if isinstance(spelling, int | np.integer):
            if member == spelling:
                return member
        elif member.dtype == spelling or (member.dtype == bfloat16 and np.dtype("u2") == spelling):
            return member
    raise BadDType(f"unknown dtype {spelling!r}")


def dtype_of(spelling: Any) -> DType | None:
    """None for -1, which means that the op decides."""
    if spelling is None or (isinstance(spelling, int) and spelling == -1):
        return None
    dtype = var_type(spelling).dtype
    if dtype.kind == "c":
        unsupported(dtype.name)
    return as_dtype(dtype)


# Whether the running test has made any real bfloat16 data.
encoder = SimpleNamespace(was_used=False)


def convert_float_to_uint16(float_list: Any, data_format: str = "NCHW") -> Array:
    """The top half of each float32. It truncates, as Paddle's does, so tests get the same data."""
    encoder.was_used = True
    return np.asarray(np.array(float_list, np.float32).view(np.uint32) >> 16).astype(np.uint16)


def as_fetched(array: Array) -> Array:
    return array.view(np.uint16) if array.dtype == bfloat16 else array
