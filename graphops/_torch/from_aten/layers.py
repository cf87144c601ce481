"""Matrix products, convolutions, pooling and normalisation."""

from typing import Any

from ... import ops
from ..._errors import Unsupported
from ..._program.backward import gradients
from ..._program.variable import Variable
from .table import converters, derived

converters(
    {
        "mm dot": ops.matmul,
        "bmm": ops.bmm,
        "addmm": lambda c, a, b, beta, alpha: ops.addmm(c, a, b, Beta=beta, Alpha=alpha),
        "addr": lambda c, a, b, beta, alpha: ops.addr(c, a, b, beta=beta, alpha=alpha),
    }
)


def _convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    window: dict[str, Any] = {"strides": strides, "paddings": paddings, "dilations": dilations}
    if transposed:
        if x.ndim != 4:
            raise Unsupported("a transposed convolution of volumes")
        y = ops.conv2d_transpose(x, weight, output_padding=output_padding, groups=groups, **window)
    else:
        y = (ops.conv2d if x.ndim == 4 else ops.conv3d)(x, weight, groups=groups, **window)
    return y if bias is None else ops.add(y, bias, axis=1)


def _convolution_backward(g: Variable, x: Variable, weight: Variable, *rest: Any) -> Any:
    *options, wanted = rest
    x.stop_gradient = weight.stop_gradient = False
    results = gradients([_convolution(x, weight, None, *options)], [x, weight], [g])
    results.append(ops.sum(g, dim=[0, *range(2, g.ndim)]))
    return tuple(y if is_wanted else None for y, is_wanted in zip(results, wanted))


def _images(x: Variable) -> Any:
    return x if x.ndim == 4 else ops.unsqueeze(x, axes=[0])


def _pair(sizes: list[int]) -> list[int]:
    return [sizes[0], sizes[-1]]


def _average(
    x: Variable,
    size: list[int],
    strides: list[int],
    paddings: list[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Any:
    if divisor is not None:
        raise Unsupported("divisor_override in avg_pool2d")
    return ops.pool2d(
        _images(x),
        pooling_type="avg",
        ksize=_pair(size),
        strides=_pair(strides or size),
        paddings=_pair(paddings),
        ceil_mode=ceil_mode,
        exclusive=not counts_padding,
    )


def _adaptive_average(x: Variable, size: Any) -> Any:
    return ops.pool2d(_images(x), pooling_type="avg", ksize=size, adaptive=True)


def _grid_sample(x: Variable, grid: Variable, mode: int, padding: int, align_corners: bool) -> Any:
    if mode == 2:
        raise Unsupported("bicubic grid sampling")
    return ops.grid_sample(
        x,
        grid,
        mode=("bilinear", "nearest")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )


def _layer_norm(x: Variable, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    first = x.ndim - len(shape)
    y, mean, variance = ops.layer_norm(x, weight, bias, epsilon=epsilon, begin_norm_axis=first)
    return y, mean, ops.rsqrt(variance + epsilon)


converters(
    {
        "convolution_overrideable": _convolution,
        "convolution_backward_overrideable": _convolution_backward,
    },
    infers=True,
)
converters(
    {
        # Its decomposition would round halves at each step.
        "mish_backward": derived(ops.mish),
        # PyTorch's generic kernel would give a half input the dtype of its weights.
        "native_layer_norm": _layer_norm,
        "avg_pool2d": _average,
        "avg_pool2d_backward": derived(_average),
        "_adaptive_avg_pool2d adaptive_avg_pool2d": _adaptive_average,
        "_adaptive_avg_pool2d_backward": lambda g, x: derived(_adaptive_average)(
            g, x, g.shape[-2:]
        ),
        "grid_sampler_2d grid_sampler_3d": _grid_sample,
        "grid_sampler_2d_backward grid_sampler_3d_backward": derived(
            lambda *args: _grid_sample(*args[:-1]), inputs=2
        ),
    }
)
