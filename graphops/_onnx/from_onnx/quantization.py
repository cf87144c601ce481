"""Quantised tensors, and the products of them."""

from typing import Any

import numpy as np
from onnx import TensorProto

from ... import ops
from ..._dtypes import FLOAT8, float32, float64, int32, is_float
from ..._errors import Unsupported
from ..._ir.dims import axis_of
from ..._program.variable import Variable
from .dtypes import CODES, Coded, dtype_of, name_of, type_of
from .layers import convolve
from .sizes import along
from .table import converter


def _values(x: Any) -> Any:
    return x.values if isinstance(x, Coded) else x


def _layout(x: Variable, scale: Variable, axis: int, block_size: int) -> dict[str, Any]:
    if block_size:
        blocks = [block_size if i == axis_of(axis, x.ndim) else 1 for i in range(x.ndim)]
        return {"block_shape": blocks, "scale_is_step": True}
    is_one = scale.shape in ((), (1,))
    return {"quant_axis": -1 if is_one else axis_of(axis, x.ndim), "scale_is_step": True}


@converter("QuantizeLinear")
def _quantize(
    x: Variable,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Variable | Coded:
    type = output_dtype or (TensorProto.UINT8 if zero is None else type_of(zero))
    dtype = CODES[type].carrier if type in CODES else dtype_of(type)
    options = _layout(x, scale := _values(scale), axis, block_size)
    if dtype not in FLOAT8:
        if is_float(dtype):
            raise Unsupported(f"quantising to {name_of(type)} is not supported")
        bits = CODES[type].bits if type in CODES else np.iinfo(dtype).bits
        least = 0 if name_of(type).startswith("u") else -(2 ** (bits - 1))
        options |= {"bit_length": bits, "qmin": least, "qmax": least + 2**bits - 1}
    x = x if is_float(x.dtype) else x._as(float32)
    y = ops.quantize_linear(x, scale, _values(zero), out_dtype=dtype, **options)
    return Coded(y, type) if type in CODES else y


@converter("DequantizeLinear")
def _dequantize(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    x, scale = _values(x), _values(scale)
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = scale._as(dtype) if dtype.itemsize > scale.dtype.itemsize else scale
    y = ops.dequantize_linear(x, scale, _values(zero), **_layout(x, scale, axis, block_size))
    return y._as(dtype)


def _centred(x: Variable, zero: Variable | None, axis: int, dtype: Any) -> Variable:
    return x._as(dtype) if zero is None else x._as(dtype) - _per(zero, axis, x)._as(dtype)


def _per(values: Variable, axis: int, x: Variable) -> Variable:
    """One value, or one for each index of `axis`, or an array that already broadcasts."""
    return along(values, axis, x.ndim) if values.ndim == 1 and x.ndim > 1 else values


@converter("MatMulInteger")
def _integer_product(a: Variable, b: Variable, a_zero: Any = None, b_zero: Any = None) -> Variable:
    dtype = float32 if a.dtype in FLOAT8 else int32
    return ops.matmul(_centred(a, a_zero, -2, dtype), _centred(b, b_zero, -1, dtype))


@converter("ConvInteger")
def _integer_convolution(
    x: Variable, weight: Variable, x_zero: Any = None, w_zero: Any = None, **attrs: Any
) -> Any:
    """Convolution takes only floats, and float64 holds these sums exactly."""
    x, weight = _centred(x, x_zero, 1, float64), _centred(weight, w_zero, 0, float64)
    return convolve(x, weight, **attrs)._as(int32)


@converter("QLinearMatMul")
def _quantized_product(*inputs: Variable) -> Any:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    step = _per(a_scale, -2, a)._as(float32) * b_scale
    return _quantize(_integer_product(a, b, a_zero, b_zero) * step, scale, zero)


@converter("QLinearConv")
def _quantized_convolution(*inputs: Variable, **attrs: Any) -> Any:
    x, x_scale, x_zero, weight, w_scale, w_zero, scale, zero, *bias = inputs
    y = _integer_convolution(x, weight, x_zero, w_zero, **attrs)
    y = y + _per(bias[0], 1, y) if bias else y
    return _quantize(y * _per(x_scale * w_scale, 1, y), scale, zero)
