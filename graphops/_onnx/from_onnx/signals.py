"""Fourier transforms, as products with a matrix: a line of n points costs n * n."""

import math
from typing import Any

from ... import ops
from ..._dtypes import float64, int64
from ..._errors import BadValue
from ..._ir.dims import axis_of
from ..._program.variable import Variable
from .dtypes import dtype_of
from .sizes import Size, arange, as_dtype, fixed_size, larger, listed, number, size, smaller, take
from .table import converter


def _transformed(x: Variable, length: Size, inverse: int, onesided: int) -> Variable:
    """Along axis -2. The last axis has the real part, and perhaps the imaginary one."""
    half, is_complex = length // 2 + 1, fixed_size(x, -1) == 2
    inputs = smaller(size(x, -2), half if onesided and inverse else length)
    n, k = arange(inputs, 0, 2), arange(half if onesided and not inverse else length)
    angles = (n * k % length)._as(float64) * (math.tau if inverse else -math.tau) / length
    cos, sin = ops.cos(angles), ops.sin(angles)
    y = x[..., :inputs, :]._as(float64)
    if onesided and inverse:
        # Each frequency also stands for its mirror image, unless it is its own.
        y = ops.where(2 * n % length == 0, y, 2 * y)
    real, imaginary = y[..., 0] @ cos, y[..., 0] @ sin
    if is_complex:
        real, imaginary = real - y[..., 1] @ sin, imaginary + y[..., 1] @ cos
    y = ops.stack([real] if onesided and inverse else [real, imaginary], axis=-1)
    return (y / length if inverse else y)._as(x.dtype)


@converter("DFT")
def _dft(
    x: Variable, length: Any = None, axis: Any = -2, *, inverse: int, onesided: int
) -> Variable:
    order, axis = list(range(x.ndim)), axis_of(number(axis, "axis"), x.ndim)
    if axis == x.ndim - 1:
        raise BadValue("the last axis holds the parts of a number, and cannot be transformed")
    order[axis], order[-2] = order[-2], order[axis]
    count = 2 * (size(x, axis) - 1) if onesided and inverse else size(x, axis)
    count = count if length is None else listed(length)[0]
    return _transformed(x.transpose(order), count, inverse, onesided).transpose(order)


@converter("STFT")
def _stft(
    signal: Variable, step: Variable, window: Any = None, length: Any = None, *, onesided: int
) -> Variable:
    signal = signal if signal.ndim == 3 else signal[..., None]
    total, [stride] = size(signal, 1), listed(step)
    count = (
        size(window, 0) if window is not None else total if length is None else listed(length)[0]
    )
    frames = take(signal, arange((total - count) // stride + 1, 0, 2) * stride + arange(count), 1)
    return _transformed(frames if window is None else frames * window[:, None], count, 0, onesided)


@converter("MelWeightMatrix")
def _mel_weights(
    bands: Any, length: Any, rate: Any, low: Variable, high: Variable, output_datatype: int
) -> Any:
    """Triangles between points that are evenly spaced in log(1 + hertz / 700)."""
    [bands], [length] = listed(bands), listed(length)
    first, last = (ops.log1p(hertz._as(float64) / 700) for hertz in (low, high))
    hertz = 700 * ops.expm1(first + arange(bands + 2) * (last - first) / (bands + 2))
    points = ops.floor(hertz * (length + 1) / as_dtype(rate, int64))
    left, peak, right, at = points[:-2], points[1:-1], points[2:], arange(length // 2 + 1, 0, 2)
    gaps = ops.where(at < peak, peak - left, right - peak)
    return larger(1 - abs(at - peak) / larger(gaps, 1), 0)._as(dtype_of(output_datatype))
