"""Turning what users pass into arrays that kernels can read."""

from typing import Any

import numpy as np

from .._dtypes import (
    Array,
    DType,
    as_dtype,
    bfloat16,
    bool_,
    compute_type,
    convert,
    float32,
    float64,
    int64,
    is_float,
    limits_of,
    promote,
    promote_with_scalar,
)
from .._errors import BadDType, BadValue
from . import dlpack

_NUMBERS = {bool, int, float, np.float64}


def as_array(value: object, dtype: DType | None = None) -> Array:
    """An aligned, C-contiguous array in native byte order. uint16 is read as bfloat16's bits.

    An array keeps its dtype. Lists and Python scalars take `dtype` if they fit it; with none
    given, they take that of the arrays in them, and Python floats become float32.
    """
    if not isinstance(value, list | tuple | range | int | float):
        return _of_array(value)
    if dtype is None and type(value) is np.float64:
        return np.array(value)
    # This refuses a ragged or endless list before it is walked.
    array = to_numpy(value)
    typed: list[DType] = []
    numbers = _as_numbers(value, dtype, typed)
    array = to_numpy(numbers) if typed else array
    if array.dtype.kind not in "biuf":
        array = _as_float64(array)
    if dtype is None:
        dtype = _own_dtype(numbers, array, typed)
    return convert(array, dtype) if is_float(dtype) else _exactly(numbers, array, dtype)


def _of_array(value: object) -> Array:
    if _is_on_a_device(value):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise BadValue(f"this {kind} is in another device's or context's memory; copy it to NumPy")
    array = to_numpy(value)
    own = as_dtype(array.dtype)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"]).view(own)


def _is_on_a_device(value: object) -> bool:
    """NumPy would read such an array one element at a time, and give objects."""
    if not (hasattr(value, "get") and hasattr(value, "dtype")):
        return False
    return not (hasattr(value, "__array__") or dlpack.is_cpu_tensor(value))


def to_numpy(value: object, dtype: Any = None) -> Array:
    try:
        return np.asarray(dlpack.view_of(value) if dlpack.is_cpu_tensor(value) else value, dtype)
    except (ValueError, TypeError, RuntimeError, BufferError, OverflowError) as error:
        raise BadValue(f"cannot make an array of this {type(value).__name__}: {error}") from None


def _as_numbers(value: Any, dtype: DType | None, typed: list[DType]) -> Any:
    """The arrays in a list become ones that NumPy combines by value. `typed` gets their dtypes."""
    if isinstance(value, list | tuple):
        is_flat = _NUMBERS.issuperset(map(type, value))
        return value if is_flat else [_as_numbers(x, dtype, typed) for x in value]
    if isinstance(value, range | int | float):
        return value
    array = _of_array(value)
    if getattr(value, "dtype", None) == np.uint16 and dtype is not None and dtype != bfloat16:
        raise BadDType(f"uint16 is the bits of bfloat16; for {dtype}, convert it with astype()")
    typed.append(array.dtype)
    return array.astype(compute_type(array.dtype), copy=False)


def _as_float64(huge_integers: Array) -> Array:
    try:
        return huge_integers.astype(float64)
    except OverflowError:
        raise BadValue("an integer here is too large for any dtype") from None


def _own_dtype(numbers: Any, array: Array, typed: list[DType]) -> DType:
    if typed:
        dtype = promote(*typed)
        if np.array_equal(convert(array, dtype), array, equal_nan=True) or is_float(dtype):
            return dtype
        return promote_with_scalar(dtype, 0.5) if is_float(array.dtype) else int64
    if not is_float(array.dtype):
        return as_dtype(array.dtype)
    # NumPy makes floats of integers that no one integer type holds.
    if array.size and all(isinstance(x, int) for x in np.array(numbers, object).flat):
        return int64
    overflows = np.isinf(convert(array, float32)) & np.isfinite(array)
    return float64 if overflows.any() else float32


def _exactly(numbers: Any, array: Array, dtype: DType) -> Array:
    result = convert(array, dtype)
    if is_float(array.dtype) and np.isfinite(array).all() and (np.abs(array) >= 2**53).any():
        # NumPy has rounded the integers among these, and Python compares them exactly.
        array = np.array(numbers, object)
        least, most = limits_of(dtype)
        whole = [min(max(int(x), least), most) for x in array.flat]
        result = np.array(whole, dtype).reshape(array.shape)
    if not np.array_equal(result, array):
        kind = "True and False" if dtype == bool_ else "whole numbers in its range"
        raise BadDType(f"these values do not fit {dtype}, which holds {kind}")
    return result
