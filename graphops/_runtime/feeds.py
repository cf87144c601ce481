"""Turning what users pass into arrays that kernels can read."""

from contextlib import suppress

import numpy as np

from .._dtypes import Array, DType, as_dtype, bool_, convert, float32, is_float, is_integer
from .._errors import BadDType, BadValue
from . import dlpack


def as_array(value: object, dtype: DType | None = None) -> Array:
    """An aligned, C-contiguous array in native byte order. uint16 is read as bfloat16's bits.

    An array keeps its dtype. Lists and Python scalars take `dtype` if they fit it; with none
    given, Python floats become float32.
    """
    if _is_on_a_device(value):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise BadValue(f"this {kind} is in another device's or context's memory; copy it to NumPy")
    try:
        array = dlpack.view_of(value) if dlpack.is_cpu_tensor(value) else np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise BadValue(f"cannot make an array of this {type(value).__name__}: {error}") from None
    own = as_dtype(array.dtype)
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A"]).view(own)
    if not isinstance(value, list | tuple | range | int | float):
        return array
    if dtype is None:
        return convert(array, float32) if is_float(own) and type(value) is not np.float64 else array
    result = convert(array, dtype)
    if not is_float(dtype) and not np.array_equal(result, array):
        kind = "True and False" if dtype == bool_ else "whole numbers in its range"
        raise BadDType(f"these values do not fit {dtype}, which holds {kind}")
    if is_float(own) and is_integer(dtype):
        # NumPy rounds a list to float64 if it holds integers on both sides of 2^63.
        with suppress(OverflowError):
            return np.array(value, dtype)
    return result


def _is_on_a_device(value: object) -> bool:
    """NumPy would read such an array one element at a time, and give objects."""
    if not (hasattr(value, "get") and hasattr(value, "dtype")):
        return False
    return not (hasattr(value, "__array__") or dlpack.is_cpu_tensor(value))
