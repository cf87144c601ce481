"""ONNX's element types."""

from typing import NamedTuple

from onnx import TensorProto, helper

from ..._dtypes import DTYPES, DType, float16, float32, int8, int32, uint8
from ..._errors import Unsupported
from ..._program.variable import Variable

# uint16 is left out, since an array of it would be taken for bfloat16.
OWN = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in DTYPES}


class Code(NamedTuple):
    """A type of quantised values that we lack. `carrier` holds each of its values exactly."""

    carrier: DType
    bits: int


_CODES = {
    "UINT16": Code(int32, 16),
    "INT4": Code(int8, 4),
    "UINT4": Code(uint8, 4),
    "INT2": Code(int8, 2),
    "UINT2": Code(uint8, 2),
    "FLOAT4E2M1": Code(float16, 4),
    "FLOAT8E4M3FNUZ": Code(float16, 8),
    "FLOAT8E5M2FNUZ": Code(float16, 8),
    "FLOAT8E8M0": Code(float32, 8),
}
CODES = {number: _CODES[name] for name, number in TensorProto.DataType.items() if name in _CODES}


class Coded(NamedTuple):
    """A tensor of one of `CODES`, in its carrier. Only quantisation and casts take it."""

    values: Variable
    type: int


def name_of(type: int) -> str:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return str(names.get(type, type)).lower()


def dtype_of(type: int) -> DType:
    if type not in OWN:
        raise Unsupported(f"the dtype {name_of(type)} is not supported")
    return OWN[type]


def type_of(x: Variable | Coded) -> int:
    return x.type if isinstance(x, Coded) else int(helper.np_dtype_to_tensor_dtype(x.dtype))


def numpy_dtype(type: int) -> DType:
    dtype: DType = helper.tensor_dtype_to_np_dtype(type)
    return dtype
