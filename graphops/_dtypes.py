"""The table of dtypes, which are NumPy dtype objects, and the rules that combine them."""

from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, Literal, NamedTuple, TypeAlias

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
float8_e4m3fn: DType = np.dtype(ml_dtypes.float8_e4m3fn)
float8_e5m2: DType = np.dtype(ml_dtypes.float8_e5m2)


class DTypeInfo(NamedTuple):
    """One dtype. `abi_code` is its value in `go_dtype` of graphops.h, and never changes."""

    dtype: DType
    kind: Literal["bool", "signed", "unsigned", "float"]
    c_name: str
    abi_code: int
    safetensors: str
    # The type that its arithmetic is done in, if not itself.
    compute: DType | None = None


_ROWS = (
    DTypeInfo(bool_, "bool", "bool", 0, "BOOL"),
    DTypeInfo(uint8, "unsigned", "u8", 1, "U8"),
    DTypeInfo(int8, "signed", "i8", 2, "I8"),
    DTypeInfo(int16, "signed", "i16", 3, "I16"),
    DTypeInfo(int32, "signed", "i32", 4, "I32"),
    DTypeInfo(int64, "signed", "i64", 5, "I64"),
    DTypeInfo(float16, "float", "f16", 6, "F16", compute=float32),
    DTypeInfo(bfloat16, "float", "bf16", 7, "BF16", compute=float32),
    DTypeInfo(float32, "float", "f32", 8, "F32"),
    DTypeInfo(float64, "float", "f64", 9, "F64"),
    DTypeInfo(np.dtype("uint32"), "unsigned", "u32", 10, "U32"),
    DTypeInfo(np.dtype("uint64"), "unsigned", "u64", 11, "U64"),
    DTypeInfo(float8_e4m3fn, "float", "e4m3", 12, "F8_E4M3", compute=float32),
    DTypeInfo(float8_e5m2, "float", "e5m2", 13, "F8_E5M2", compute=float32),
)
DTYPES = {row.dtype: row for row in _ROWS}

# These groups never grow, because ops declare them: an op opts in to a further dtype by name.
FLOATS = (float16, bfloat16, float32, float64)
INDICES = (int32, int64)
INTEGERS = (uint8, int8, int16, *INDICES)
NUMBERS = (*INTEGERS, *FLOATS)
ALL = (bool_, *NUMBERS)
FLOAT8 = (float8_e4m3fn, float8_e5m2)

_FLOATS = frozenset(row.dtype for row in _ROWS if row.kind == "float")
_INTEGERS = frozenset(row.dtype for row in _ROWS if row.kind in ("signed", "unsigned"))
_WIDENED = {row.dtype: row.compute for row in _ROWS if row.compute is not None}
_CANONICAL = {dtype: dtype for dtype in DTYPES} | {np.dtype("uint16"): bfloat16}


def as_dtype(spelling: Any) -> DType:
    """The dtype for a name, a NumPy type or a dtype. uint16 stands for bfloat16."""
    try:
        if spelling is not None:
            return _CANONICAL[np.dtype(spelling).newbyteorder("=")]
    except (KeyError, TypeError, ValueError):
        pass
    raise BadDType(f"unsupported dtype {spelling!r}; the dtypes are {names(DTYPES)}")


def names(dtypes: Iterable[DType]) -> str:
    return ", ".join(dtype.name for dtype in dtypes)


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGERS


def is_narrow(dtype: DType) -> bool:
    """Whether it is narrower than its compute type, as the half types are."""
    return dtype in _WIDENED


def compute_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    return _WIDENED.get(dtype, dtype)


@cache
def limits_of(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type, or of bool."""
    return (0, 1) if dtype == bool_ else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def saturating_type(dtype: DType) -> DType:
    """The integer type at whose range a float saturates on its way into `dtype`."""
    return int32 if dtype.itemsize < int32.itemsize else dtype


def claimed_by_default(dtypes: tuple[DType, ...]) -> tuple[DType, ...]:
    """Of an op's dtypes, those meant by a kernel or a test that names none: it must opt in too."""
    return tuple(dtype for dtype in dtypes if dtype in ALL) or dtypes


@cache
def promote(*dtypes: DType) -> DType:
    """PyTorch's promotion: bool < integers < floats, and the wider type within a kind."""
    return reduce(_promote_pair, dtypes)


def _promote_pair(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if is_float(a) != is_float(b) and a not in FLOAT8 and b not in FLOAT8:
        return a if is_float(a) else b
    if a not in ALL or b not in ALL:
        raise BadDType(f"{a} and {b} have no common dtype; cast one of them")
    return _CANONICAL[np.promote_types(compute_type(a), compute_type(b))]


def promote_with_scalar(dtype: DType, value: Scalar) -> DType:
    """A Python scalar changes a tensor's dtype only when it is of a higher kind."""
    if isinstance(value, float):
        return dtype if is_float(dtype) else float32
    return int64 if dtype == bool_ and not isinstance(value, bool) else dtype


def convert(array: Array, dtype: DType) -> Array:
    """Cast as the kernels do. Floats round once, to nearest even.

    They overflow to infinity, or to NaN in float8_e4m3fn, which has none.

    Floats become integers by truncation: NaN gives 0, and the value saturates at the type's
    range. For a type narrower than int32, it saturates at int32's and then wraps.
    """
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        array = array.astype(compute_type(array.dtype), copy=False)
        if is_float(array.dtype) and is_integer(dtype):
            array = _truncate(array, saturating_type(dtype))
        elif is_narrow(dtype) and float32 != array.dtype and dtype != float16:
            # ml_dtypes converts by way of float32, where NumPy rounds once.
            array = _to_float32_rounding_to_odd(array.astype(float64, copy=False))
        return array.astype(dtype, copy=False)


def _truncate(array: Array, dtype: DType) -> Array:
    least, most = limits_of(dtype)
    low, high = float(least), float(most + 1)
    if array.size and low < array.min() and array.max() < high:
        return array.astype(dtype)
    inside = np.where((low < array) & (array < high), array, 0).astype(dtype)
    return np.where(array >= high, most, np.where(array <= low, least, inside))


def _to_float32_rounding_to_odd(array: Array) -> Array:
    """An odd last bit records that digits were lost, so that rounding again is still exact."""
    nearest = array.astype(float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(array))
    return np.asarray(toward_zero | (nearest != array), np.uint32).view(float32)
