"""Quantisation to integers and to float8, per tensor, channel or block, and its matrix product."""

from collections.abc import Sequence
from typing import Any, Literal

import ml_dtypes
import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, DType, Tensor

E4M3, E5M2 = f.FLOAT8
_LARGEST = {E4M3: 448, E5M2: 57344}
_CODES = ("int8", E5M2, E4M3)
# Rows, columns and the product's depth; then counts of blocks, and their heights and widths.
M, N, K = size("M", 3), size("N", 7), size("K", 5)
R, C, BR, BC = size("R", 2), size("C", 3), size("BR", 2), size("BC", 4)

_ZERO_POINT = slot("ZeroPoint", (*f.NUMBERS, *f.FLOAT8))


def _scales(*shape: int) -> Any:
    return draw(shape, 0.5, 4, "float32")


def _zero_points(*shape: int) -> Any:
    return draw(shape, 1, 9, "int32")


_LAYOUTS = [
    sample((M, N), _scales(M)),
    sample((M, N), _scales(1), _zero_points(1), quant_axis=-1, bit_length=4),
    sample((M, N, K), _scales(N), _zero_points(N), quant_axis=1, scale_is_step=True),
    sample((R * BR, C * BC), _scales(R, C), block_shape=(BR, BC)),
    sample((M, C * BC - 1), _scales(M, C), _zero_points(M, C), block_shape=(BC,)),
]


def _per_block(scale: Tensor, shape: Sequence[int], blocks: Sequence[int], name: str) -> Tensor:
    """`scale` with each value repeated over its block. The last block of an axis may be short."""
    counts = [-(-n // block) for n, block in zip(shape, blocks)]
    f.require(
        f.shapes_agree(scale.shape, counts),
        f"{name} must have shape {counts} for blocks of {list(blocks)} in {list(shape)}, "
        f"got {list(scale.shape)}",
    )
    axes = [(count, f.smaller(block, n)) for count, block, n in zip(counts, blocks, shape)]
    spaced = f.reshape(scale, [each for count in counts for each in (count, 1)])
    repeated = f.broadcast_to(spaced, [each for axis in axes for each in axis])
    scale = f.reshape(repeated, [count * block for count, block in axes])
    for axis, n in enumerate(shape):
        scale = f.narrow(scale, axis, 0, n)
    return scale


def _spread(
    values: Tensor, name: str, x: Tensor, quant_axis: int, block_shape: Sequence[int]
) -> Tensor:
    """Scales or zero points, in a shape that broadcasts to X's."""
    if block_shape:
        f.require(
            len(block_shape) <= x.ndim and min(block_shape) > 0,
            f"block_shape needs up to {x.ndim} positive sizes, got {list(block_shape)}",
        )
        return _per_block(values, x.shape, [*[1] * x.ndim, *block_shape][-x.ndim :], name)
    if quant_axis < 0 or f.surely(values.size == 1):
        f.require(values.size == 1, f"{name} must be one value, got shape {list(values.shape)}")
        return f.reshape(values, ())
    f.require(quant_axis < x.ndim, f"quant_axis is {quant_axis}, but X has {x.ndim} axes")
    f.require(
        f.shapes_agree(values.shape, x.shape[quant_axis : quant_axis + 1]),
        f"{name} must be one value, or one for each of the {x.shape[quant_axis]} channels, "
        f"got shape {list(values.shape)}",
    )
    return values[(..., *[None] * (x.ndim - quant_axis - 1))]


def _limits(dtype: DType, bit_length: int, qmin: int | None, qmax: int | None) -> tuple[int, int]:
    f.require(2 <= bit_length <= 24, f"bit_length must be 2 to 24, got {bit_length}")
    is_signed = dtype.kind != "u"
    high = _LARGEST.get(dtype, 2 ** (bit_length - is_signed) - 1) if qmax is None else qmax
    is_symmetric = dtype in f.FLOAT8 or high in _LARGEST.values()
    low = qmin if qmin is not None else -high if is_symmetric else (-high - 1) * is_signed
    f.require(
        low < high and high > 0, f"qmax must be positive and above qmin, got {high} and {low}"
    )
    return low, high


def _numpy_spread(values: Array | None, x: Array, axis: int, block_shape: Sequence[int]) -> Any:
    if values is None:
        return 0
    for each, block in enumerate(block_shape, -len(block_shape)):
        values = np.repeat(values, block, each).take(range(x.shape[each]), each)
    if block_shape or values.size == 1:
        return values.reshape(x.shape if block_shape else ()).astype(np.float64)
    return values.reshape(-1, *[1] * (x.ndim - axis - 1)).astype(np.float64)


def _numpy_qmax(dtype: DType, bit_length: int, qmax: int | None) -> int:
    return qmax or _LARGEST.get(dtype) or (1 << bit_length - (dtype.kind != "u")) - 1


@op(
    inputs=["X", slot("Scale", f.FLOATS), _ZERO_POINT],
    outputs=slot("Y", (*f.NUMBERS, *f.FLOAT8)),
    grad=False,
    samples=[
        *_LAYOUTS,
        sample((M, N), _scales(M), out_dtype="int8", round_type=1),
        sample((M, N), _scales(M), _zero_points(M), out_dtype="uint8"),
        sample((M, N), _scales(M), out_dtype=E4M3),
        sample((M, N), _scales(), qmin=-57344, qmax=57344),
    ],
)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    quant_axis: int = 0,
    block_shape: Sequence[int] = (),
    scale_is_step: bool = False,
    bit_length: int = 8,
    qmin: int | None = None,
    qmax: int | None = None,
    round_type: Literal[0, 1] = 0,
    out_dtype: DType | None = None,
) -> Tensor:
    """round(X / Scale * qmax) + ZeroPoint, limited to [qmin, qmax], in X's dtype or `out_dtype`.

    Scale is the value that becomes qmax, as in Paddle. With `scale_is_step` it is the one that
    becomes 1, as in ONNX and PyTorch. Scale and ZeroPoint have one value, or one for each index of
    `quant_axis`, or one for each block of `block_shape` on the last axes.

    qmax defaults to the largest value of `bit_length` bits, or of float8, and qmin to the matching
    least. For a float8 `out_dtype`, or a qmax of 448 or 57344, rounding is to that format. Halves
    go to even; with `round_type` 1 they go away from zero, and no value falls below -qmax.
    """
    out_dtype = x.dtype if out_dtype is None else out_dtype
    f.require(out_dtype != f.bool_, "out_dtype must be a type of numbers, got bool")
    low, high = _limits(out_dtype, bit_length, qmin, qmax)
    if out_dtype in f.FLOAT8 or not f.is_float(out_dtype):
        most = _LARGEST.get(out_dtype) or np.iinfo(out_dtype).max
        least = 0 if out_dtype.kind == "u" else -most - (out_dtype.kind == "i")
        f.require(least <= low and high <= most, f"{low} to {high} does not fit in {out_dtype}")
    low = max(low, -high) if round_type else low

    dtype = f.result_type(x, scale, f.full((), 0, f.float32))
    x, scale = f.astype(x, dtype), _spread(scale, "Scale", x, quant_axis, block_shape)
    # A channel of zeros has a scale of zero.
    y = f.where((x == 0) & (scale == 0), x, x / scale if scale_is_step else x / scale * high)
    offset: Tensor | int = 0
    if zero_point is not None:
        offset = f.astype(_spread(zero_point, "ZeroPoint", x, quant_axis, block_shape), dtype)

    def limited(y: Tensor) -> Tensor:
        return f.minimum(f.maximum(y if zero_point is None else y + offset, low), high)

    grid = out_dtype if out_dtype in f.FLOAT8 else {n: t for t, n in _LARGEST.items()}.get(high)
    if grid is not None:
        return f.cast(f.cast(limited(y), grid), out_dtype)
    nearest = f.rint(y)
    if round_type:
        nearest = f.where(abs(y - nearest) == 0.5, y + f.copysign(0.5, y), nearest)
    return f.cast(limited(nearest), out_dtype)


@quantize_linear.reference
def _(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    *,
    quant_axis: int,
    block_shape: Sequence[int],
    scale_is_step: bool,
    bit_length: int,
    qmin: int | None,
    qmax: int | None,
    round_type: int,
    out_dtype: DType | None,
) -> Any:
    dtype = x.dtype if out_dtype is None else out_dtype
    scale, offset = (
        _numpy_spread(each, x, quant_axis, block_shape) for each in (scale, zero_point)
    )
    high = _numpy_qmax(dtype, bit_length, qmax)
    y = x / np.where((x == 0) & (scale == 0), 1, scale) * (1 if scale_is_step else high)
    if dtype in f.FLOAT8 or high in (448, 57344):
        y = np.clip(y + offset, -high if qmin is None else qmin, high)
        grid = ml_dtypes.finfo(dtype if dtype in f.FLOAT8 else E4M3 if high == 448 else E5M2)  # type: ignore[no-untyped-call]
        step = 2.0 ** (np.maximum(np.frexp(y)[1] - 1, grid.minexp) - grid.nmant)
        return np.rint(y / step) * step
    low = (0 if dtype.kind == "u" else ~high) if qmin is None else qmin
    whole = np.trunc(y + np.copysign(0.5, y)) if round_type else np.rint(y)
    y = np.clip(whole + offset, max(low, -high) if round_type else low, high)
    return y if f.is_float(dtype) else np.nan_to_num(y).astype(dtype)


@op(
    inputs=["X", slot("Scale", f.FLOATS), _ZERO_POINT],
    outputs=slot("Y", f.FLOATS),
    dtypes=(*f.NUMBERS, *f.FLOAT8),
    grad=False,
    # The reference sees float8 as float64, so it could not tell the default of qmax.
    samples=[sample(*x.inputs, **x.attrs, qmax=100 - i) for i, x in enumerate(_LAYOUTS)],
)
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    quant_axis: int = 0,
    block_shape: Sequence[int] = (),
    scale_is_step: bool = False,
    bit_length: int = 8,
    qmin: int | None = None,
    qmax: int | None = None,
) -> Tensor:
    """(X - ZeroPoint) * Scale / qmax, in Scale's dtype: the inverse of `quantize_linear`.

    With `scale_is_step` there is no division. qmin has no effect.
    """
    _, high = _limits(x.dtype, bit_length, qmin, qmax)
    dtype = f.result_type(scale, f.full((), 0, f.float32))
    y = f.astype(x, dtype)
    if zero_point is not None:
        y = y - f.astype(_spread(zero_point, "ZeroPoint", x, quant_axis, block_shape), dtype)
    y = y * _spread(scale, "Scale", x, quant_axis, block_shape)
    return f.astype(y if scale_is_step else y / high, scale.dtype)


@dequantize_linear.reference
def _(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    *,
    quant_axis: int,
    block_shape: Sequence[int],
    scale_is_step: bool,
    bit_length: int,
    qmin: int | None,
    qmax: int | None,
) -> Any:
    scale, offset = (
        _numpy_spread(each, x, quant_axis, block_shape) for each in (scale, zero_point)
    )
    high = 1 if scale_is_step else _numpy_qmax(x.dtype, bit_length, qmax)
    return (x.astype(np.float64) - offset) * scale / high


def _over_matrix(scale: Tensor, matrix: Tensor, block_size: int, name: str) -> Tensor:
    if f.surely(scale.size == 1):
        return f.reshape(scale, (1, 1))
    f.require(scale.ndim == 2, f"{name} must be one value or a matrix, got {list(scale.shape)}")
    axes = [
        (own, 1) if f.surely((own == 1) | (own == n)) else (n, block_size)
        for own, n in zip(scale.shape, matrix.shape)
    ]
    return _per_block(scale, [n for n, _ in axes], [block for _, block in axes], name)


@op(
    inputs=[
        "X",
        # Its own slot, so that the two formats of float8 can be mixed.
        slot("Y", _CODES),
        slot("ScaleX", [f.float32]),
        slot("ScaleY", [f.float32]),
        slot("Bias", f.FLOATS),
    ],
    outputs=slot("Out", f.FLOATS),
    dtypes=_CODES,
    grad=False,
    samples=[
        sample((M, K), (K, N), _scales(M, 1), _scales(1, N)),
        sample((M, K), (K, N), _scales(), _scales(), (N,), out_dtype="bfloat16"),
        sample((M, C * BC), (C * BC, R * BC), _scales(M, C), _scales(C, R), block_size=BC),
    ],
)
def scaled_matmul(
    x: Tensor,
    y: Tensor,
    scale_x: Tensor,
    scale_y: Tensor,
    bias: Tensor | None = None,
    *,
    block_size: int = 128,
    out_dtype: DType = f.float32,
) -> Tensor:
    """(X * ScaleX) @ (Y * ScaleY) + Bias, for int8 or float8 matrices, summed in float32.

    Along each axis of its matrix, a scale has one value, or one for each element, or one for each
    `block_size` of them.
    """
    f.require(
        x.ndim == y.ndim == 2, f"X and Y must be matrices, got {list(x.shape)} and {list(y.shape)}"
    )
    f.require(block_size > 0, f"block_size must be positive, got {block_size}")
    f.require(
        out_dtype in f.FLOATS, f"out_dtype must be a float of 16 bits or more, got {out_dtype}"
    )
    rows = _over_matrix(scale_x, x, block_size, "ScaleX")
    columns = _over_matrix(scale_y, y, block_size, "ScaleY")
    x, y = f.cast(x, f.float32), f.cast(y, f.float32)
    if f.surely((rows.shape[1] == 1) & (columns.shape[0] == 1)):
        product = f.matmul(x, y) * rows * columns
    else:
        product = f.matmul(x * rows, y * columns)
    if bias is not None:
        product = product + f.broadcast_to(f.astype(bias, f.float32), product.shape)
    return f.astype(product, out_dtype)


@scaled_matmul.reference
def _(
    x: Array,
    y: Array,
    scale_x: Array,
    scale_y: Array,
    bias: Array | None,
    *,
    block_size: int,
    out_dtype: DType,
) -> Any:
    def scaled(matrix: Array, scale: Array) -> Any:
        scale = scale.reshape(1, 1) if scale.size == 1 else scale
        for axis, n in enumerate(matrix.shape):
            if scale.shape[axis] not in (1, n):
                scale = np.repeat(scale, block_size, axis).take(range(n), axis)
        return matrix * scale

    return scaled(x, scale_x) @ scaled(y, scale_y) + (0 if bias is None else bias)
