"""Convolution, pooling, resampling and other ops on images."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from .common import (
    Function,
    Rows,
    Tensor,
    alike,
    channels_first,
    from_int64,
    in_layout,
    in_steps,
    only_if,
    promoting,
)

Ints: TypeAlias = Sequence[int]


def _per_axis(values: Ints, count: int) -> list[int]:
    return list(values) * (count // len(values))


def _margins(
    x: Tensor, sizes: Ints, strides: Ints, paddings: Ints, algorithm: str
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    count = x.ndim - 2
    if algorithm == "SAME":
        spans = zip(x.shape[2:], sizes, _per_axis(strides, count))
        totals = [max(size - 1 - (length - 1) % stride, 0) for length, size, stride in spans]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0)] * count
    if len(paddings) == 2 * count:
        return list(zip(paddings[::2], paddings[1::2]))
    return [(size, size) for size in _per_axis(paddings, count)]


def _even(margins: list[tuple[int, int]]) -> list[int]:
    only_if(all(before == after for before, after in margins), "uneven padding")
    return [before for before, _ in margins]


def _convolution(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    dilations: Ints,
    groups: int,
    data_format: str,
) -> Tensor:
    x, weight = alike(channels_first(x, data_format), weight)
    margins = _margins(x, weight.shape[2:], strides, paddings, padding_algorithm)
    # PyTorch pads both sides alike, so the difference is added first.
    x = F.pad(x, [side - min(pair) for pair in reversed(margins) for side in pair])
    dilations = [1] if padding_algorithm == "SAME" else dilations
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    y = convolve(x, weight, None, strides, [*map(min, margins)], dilations, groups)
    return in_layout(y, data_format)


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints,
    paddings: Ints,
    output_padding: Ints,
    output_size: Ints,
    padding_algorithm: str,
    groups: int,
    dilations: Ints,
    data_format: str,
) -> Tensor:
    x, weight, bias = alike(channels_first(x, data_format), weight, bias)
    sides = _even(_margins(x, weight.shape[2:], strides, paddings, padding_algorithm))
    rank = x.ndim - 2
    dilations = _per_axis([1] if padding_algorithm == "SAME" else dilations, rank)
    if output_size:
        spans = zip(x.shape[2:], weight.shape[2:], _per_axis(strides, rank), dilations, sides)
        natural = [(n - 1) * s + (k - 1) * d + 1 - 2 * p for n, k, s, d, p in spans]
        output_padding = [size - least for size, least in zip(output_size, natural)]
    bias = None if bias is None else bias.flatten()
    convolve = F.conv_transpose2d if rank == 2 else F.conv_transpose3d
    y = convolve(x, weight, bias, strides, sides, output_padding or 0, groups, dilations)
    return in_layout(y, data_format)


def _pool(
    x: Tensor,
    *,
    pooling_type: str,
    ksize: Ints,
    strides: Ints,
    paddings: Ints,
    padding_algorithm: str,
    ceil_mode: bool,
    exclusive: bool,
    global_pooling: bool,
    adaptive: bool,
    data_format: str,
    **options: bool,
) -> Any:
    x, rank = channels_first(x, data_format), x.ndim - 2
    sizes = _per_axis([1] if global_pooling else ksize, rank)
    if global_pooling or adaptive:
        pool = getattr(F, f"adaptive_{pooling_type}_pool{rank}d")
        y = pool(x, sizes, **options)
    else:
        sides = _even(_margins(x, sizes, strides, paddings, padding_algorithm))
        only_if(all(2 * p <= size for p, size in zip(sides, sizes)), "padding over half a window")
        if pooling_type == "avg":
            only_if(
                rank == 2 or all(map(int.__ge__, x.shape[2:], sizes)),
                "a window over the volume's size",
            )
            options["count_include_pad"] = not exclusive
        pool = getattr(F, f"{pooling_type}_pool{rank}d")
        y = pool(x, sizes, strides, sides, ceil_mode=ceil_mode, **options)
    return in_layout(y, data_format)


def _pool_with_index(x: Tensor, **attrs: Any) -> tuple[Tensor, Tensor]:
    attrs |= {"padding_algorithm": "EXPLICIT", "exclusive": True, "data_format": "NCHW"}
    y, index = _pool(x, pooling_type="max", return_indices=True, **attrs)
    return y, from_int64(index, torch.int32)


def _interpolate(
    x: Tensor,
    *,
    out_h: int,
    out_w: int,
    out_d: int,
    scale: Sequence[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    data_layout: str,
) -> Tensor:
    x, count = channels_first(x, data_layout), x.ndim - 2
    if scale and min(scale) > 0:
        options: dict[str, Any] = {"scale_factor": list(scale) * (count // len(scale))}
    else:
        only_if(not scale or max(scale) <= 0, "a scale on one axis and a size on another")
        options = {"size": (out_d, out_h, out_w)[-count:]}
    if interp_method == "nearest":
        only_if(not align_corners, "nearest pixels with align_corners")
    else:
        only_if(align_corners or align_mode == 0 or interp_method == "bicubic", "align_mode 1")
        options["align_corners"] = align_corners
    return in_layout(F.interpolate(x, mode=interp_method, **options), data_layout)


def _affine_grid(theta: Tensor, *, output_shape: Ints, align_corners: bool) -> Tensor:
    return F.affine_grid(theta, [len(theta), 1, *output_shape[2:]], align_corners)


def _shuffling(function: Function) -> Function:
    def counterpart(x: Tensor, *, data_format: str, **factor: int) -> Tensor:
        return in_layout(function(channels_first(x, data_format), *factor.values()), data_format)

    return counterpart


def _patches(*, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> list[Ints]:
    top, left, bottom, right = _per_axis(paddings, 4)
    sides = _even([(top, bottom), (left, right)])
    return [_per_axis(values, 2) for values in (kernel_sizes, dilations, sides, strides)]


def _fold(x: Tensor, *, output_sizes: Ints, **attrs: Ints) -> Tensor:
    return F.fold(x, _per_axis(output_sizes, 2), *_patches(**attrs))


def _affine_channel(x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: str) -> Tensor:
    inner = [1] * (x.ndim - 2) * (data_layout == "NCHW")
    return torch.addcmul(bias.reshape(len(bias), *inner), x, scale.reshape(len(scale), *inner))


def _local_response(
    x: Tensor, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> tuple[Tensor, Tensor]:
    x = channels_first(x, data_format)
    squares = F.pad(x * x, [0, 0, 0, 0, n // 2, n // 2]).unfold(1, n, 1)
    y = F.local_response_norm(x, n, alpha * n, beta, k)
    return in_layout(y, data_format), in_layout(k + alpha * squares.sum(-1), data_format)


ROWS: Rows = {
    "conv2d": _convolution,
    "conv3d": _convolution,
    "depthwise_conv2d": _convolution,
    "conv2d_transpose": _transposed,
    "conv3d_transpose": _transposed,
    "depthwise_conv2d_transpose": _transposed,
    "pool2d": _pool,
    "pool3d": _pool,
    "max_pool2d_with_index": _pool_with_index,
    "max_pool3d_with_index": _pool_with_index,
    "linear_interp_v2": _interpolate,
    "bilinear_interp_v2": _interpolate,
    "trilinear_interp_v2": _interpolate,
    "bicubic_interp_v2": _interpolate,
    "nearest_interp_v2": _interpolate,
    "grid_sampler": promoting(F.grid_sample),
    "affine_grid": _affine_grid,
    "pixel_shuffle": _shuffling(F.pixel_shuffle),
    "pixel_unshuffle": _shuffling(F.pixel_unshuffle),
    "channel_shuffle": _shuffling(F.channel_shuffle),
    "unfold": lambda x, **attrs: F.unfold(x, *_patches(**attrs)),
    "fold": _fold,
    "affine_channel": in_steps(_affine_channel),
    "lrn": in_steps(_local_response),
}
