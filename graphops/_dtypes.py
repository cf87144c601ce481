"""The ten dtypes, as NumPy dtype objects, and the rules that combine them."""

from functools import reduce
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ._errors import BadDType

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]
Scalar: TypeAlias = bool | int | float

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
float16: DType = np.dtype("float16")
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

HALVES = (float16, bfloat16)
FLOATS = (*HALVES, float32, float64)
INDICES = (int32, int64)
INTEGERS = (uint8, int8, int16, *INDICES)
NUMBERS = (*INTEGERS, *FLOATS)
ALL = (bool_, *NUMBERS)

_FLOATS = frozenset(FLOATS)
_CANONICAL = {dtype: dtype for dtype in ALL} | {np.dtype("uint16"): bfloat16}


def as_dtype(spelling: Any) -> DType:
    """The dtype for a name, a NumPy type or a dtype. uint16 stands for bfloat16."""
    try:
        if spelling is not None:
            return _CANONICAL[np.dtype(spelling).newbyteorder("=")]
    except (KeyError, TypeError, ValueError):
        pass
    raise BadDType(f"unsupported dtype {spelling!r}; the dtypes are {names(ALL)}")


def names(dtypes: tuple[DType, ...]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def compute_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return float32 if dtype.itemsize == 2 and dtype in _FLOATS else dtype


def promote(*dtypes: DType) -> DType:
    """PyTorch's promotion: bool < integers < floats, and the wider type within a kind."""
    return reduce(_promote_pair, dtypes)


def _promote_pair(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    return _CANONICAL[np.promote_types(compute_type(a), compute_type(b))]


def promote_with_scalar(dtype: DType, value: Scalar) -> DType:
    """A Python scalar changes a tensor's dtype only when it is of a higher kind."""
    if isinstance(value, float):
        return dtype if is_float(dtype) else float32
    return int64 if dtype == bool_ and not isinstance(value, bool) else dtype


def convert(array: Array, dtype: DType) -> Array:
    """Cast as the kernels do. Floats round once, to nearest even.

    Floats become integers by truncation: NaN gives 0, and the value saturates at the range of
    int32 (int64 for that type) before it wraps into a narrower type.
    """
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        array = array.astype(compute_type(array.dtype), copy=False)
        if is_float(array.dtype) and dtype in INTEGERS:
            array = _truncate(array, int64 if dtype == int64 else int32)
        elif dtype == bfloat16 and array.dtype != float32:
            array = _to_float32_rounding_to_odd(array.astype(float64, copy=False))
        return array.astype(dtype, copy=False)


def _truncate(array: Array, dtype: DType) -> Array:
    limits = np.iinfo(dtype)
    edge = -float(limits.min)
    inside = np.where(np.abs(array) < edge, array, 0).astype(dtype)
    return np.where(array >= edge, limits.max, np.where(array <= -edge, limits.min, inside))


def _to_float32_rounding_to_odd(array: Array) -> Array:
    """An odd last bit records that digits were lost, so that rounding again is still exact."""
    nearest = array.astype(float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(array))
    return np.asarray(toward_zero | (nearest != array), np.uint32).view(float32)
