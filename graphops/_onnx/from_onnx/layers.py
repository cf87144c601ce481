"""Matrix products, convolutions and normalisation."""

from dataclasses import replace
from typing import Any

from ... import ops
from ..._dtypes import is_float
from ..._errors import BadValue, Unsupported
from ..._program.variable import Variable
from .shapes import padded
from .sizes import are_numbers, fixed_size, size, widened
from .table import converter, converters, node
from .windows import Window, as_image, halves, like, window_of

converters(
    {
        "MatMul": lambda a, b: ops.matmul(a, b),
        "Einsum": lambda *xs, equation: ops.einsum(xs, equation=equation),
        "Det": lambda x: ops.det(x),
    }
)


@converter("Gemm")
def _gemm(
    a: Variable, b: Variable, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Variable:
    def scaled(x: Variable, factor: float) -> Variable:
        return (
            x if factor == 1 else x * (factor if is_float(x.dtype) or factor % 1 else int(factor))
        )

    y = scaled(ops.matmul(a, b, trans_x=bool(transA), trans_y=bool(transB)), alpha)
    return (y if c is None or beta == 0 else y + scaled(c, beta))._as(a.dtype)


def _window(x: Variable, weight: Variable, kernel_shape: Any = None, **attrs: Any) -> Window:
    lengths = kernel_shape or [fixed_size(weight, axis) for axis in range(2, weight.ndim)]
    if any(n not in (-1, k) for n, k in zip(weight.shape[2:], lengths)):
        raise BadValue(f"kernel_shape is {lengths}, but the weights are {weight!r}")
    return window_of(x, lengths, **attrs)


def _is_explicit(window: Window) -> bool:
    return are_numbers(window.paddings) and min(window.paddings) >= 0


def _unpadded(window: Window) -> Window:
    return replace(window, sides=[(0, 0)] * len(window.sides))


def _biased(y: Variable, bias: Variable | None) -> Variable:
    return y if bias is None else ops.add(y, bias, axis=1)


@converter("Conv")
def convolve(x: Variable, weight: Variable, bias: Any = None, *, group: int, **attrs: Any) -> Any:
    window = _window(x, weight, **attrs)
    if not _is_explicit(window):
        x, window = padded(x, dict(enumerate(window.sides, 2))), _unpadded(window)
    build = ops.conv3d if x.ndim == 5 else ops.conv2d
    y = build(as_image(x), as_image(weight), groups=group, **window.attrs())
    return _biased(like(y, x), bias)


@converter("ConvTranspose")
def _transposed(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    *,
    group: int,
    auto_pad: str,
    output_padding: Any = (),
    output_shape: Any = (),
    **attrs: Any,
) -> Variable:
    window, rank = _window(x, weight, **attrs), x.ndim - 2
    extras = output_padding or [0] * rank
    for i, (stride, span) in enumerate(zip(window.strides, window.spans)):
        if output_shape:
            total = stride * (size(x, i + 2) - 1) + span + extras[i] - output_shape[i - rank]
            window.sides[i] = halves(total, auto_pad)
        elif auto_pad.startswith("SAME"):
            window.sides[i] = halves(span + extras[i] - stride, auto_pad)
    crops = [(-before, extra - after) for (before, after), extra in zip(window.sides, extras)]
    is_direct = _is_explicit(window) and not any(extras)
    build = ops.conv3d_transpose if x.ndim == 5 else ops.conv2d_transpose
    options = (window if is_direct else _unpadded(window)).attrs()
    y = like(build(as_image(x), as_image(weight), groups=group, **options), x)
    return _biased(y if is_direct else padded(y, dict(enumerate(crops, 2))), bias)


@converter("DeformConv")
def _deformed(
    x: Variable,
    weight: Variable,
    offset: Variable,
    bias: Variable | None = None,
    mask: Variable | None = None,
    *,
    group: int,
    offset_group: int,
    **attrs: Any,
) -> Variable:
    if x.ndim != 4:
        raise Unsupported("only images are supported")
    window = _window(x, weight, **attrs)
    x, options = padded(x, dict(enumerate(window.sides, 2))), window.attrs()
    del options["paddings"]
    y = ops.deformable_conv(
        x, offset, weight, mask, groups=group, deformable_groups=offset_group, **options
    )
    return _biased(y, bias)


@converter("BatchNormalization")
def _batch_norm(
    x: Variable, *statistics: Variable, epsilon: float, momentum: float, training_mode: int = 0
) -> Any:
    is_test = not training_mode and node().outputs == 1
    y, mean, variance, _, _ = ops.batch_norm(
        x if x.ndim > 1 else x[:, None],
        *statistics,
        is_test=is_test,
        epsilon=epsilon,
        momentum=momentum,
    )
    return y if x.ndim > 1 else y[:, 0], mean, variance


def _covers(x: Variable, axis: int, *weights: Variable | None) -> bool:
    """Whether the weights have one element for each of those that are normalised together."""
    inner = x.shape[axis:]
    return all(w is None or (w.shape == inner and w.dtype == x.dtype) for w in weights)


# Statistics are never narrower than float32, whatever `stash_type` asks.
@converter("LayerNormalization")
def _layer_norm(
    x: Variable, scale: Variable, bias: Any = None, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    if node().outputs > 1 or not _covers(x, axis, scale, bias):
        return NotImplemented
    return ops.layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=axis)[0]


@converter("RMSNormalization")
def _rms_norm(x: Variable, scale: Variable, axis: int, epsilon: float, stash_type: int) -> Any:
    if not _covers(x, axis, scale):
        return NotImplemented
    return ops.rms_norm(x, scale, epsilon=epsilon, begin_norm_axis=axis)


@converter("LpNormalization")
def _normalised(x: Variable, axis: int, p: int) -> Variable:
    length = ops.p_norm(widened(x), porder=p, axis=axis, keepdim=True)
    return (x / ops.where(length == 0, 1, length))._as(x.dtype)


converters(
    {
        "InstanceNormalization": lambda x, scale, bias, epsilon: ops.instance_norm(
            x, scale, bias, epsilon=epsilon
        )[0],
        "GroupNormalization": lambda x, scale, bias, num_groups, epsilon, stash_type: (
            ops.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)[0]
        ),
    }
)
