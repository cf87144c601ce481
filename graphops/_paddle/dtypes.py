"""Paddle's dtype codes."""

from enum import IntEnum
from typing import Any

import numpy as np

from .._dtypes import DType, as_dtype, bfloat16
from .._errors import BadDType, Unsupported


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
        raise Unsupported(f"graphops does not support {dtype.name}")
    return as_dtype(dtype)
