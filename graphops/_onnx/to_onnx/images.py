"""Convolutions, pooling, and the ops that rearrange, resize and warp images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import float32, int64
from .builder import Builder, Value, fits_float32, only_if
from .common import Converter, Rows, channels_first, in_layout


def _each(values: Sequence[Any], count: int) -> list[Any]:
    """One value may serve every axis."""
    return [*values] * (count // len(values))


def _pads(algorithm: str, paddings: Sequence[int], rank: int) -> list[int]:
    """ONNX lists every size before, and then every size after."""
    if algorithm == "VALID":
        return [0] * 2 * rank
    if len(paddings) == 2 * rank:
        return [*paddings[::2], *paddings[1::2]]
    return _each(paddings, rank) * 2


def _window(
    rank: int, strides: Sequence[int], paddings: Sequence[int], padding_algorithm: str, **more: Any
) -> dict[str, Any]:
    attributes: dict[str, Any] = {"strides": _each(strides, rank)}
    if padding_algorithm == "SAME":
        return attributes | {"auto_pad": "SAME_UPPER"}
    attributes["pads"] = _pads(padding_algorithm, paddings, rank)
    return attributes | {name: _each(values, rank) for name, values in more.items()}


def _conv(g: Builder, x: Value, w: Value, *, groups: int, data_format: str, **window: Any) -> Value:
    y = g.Conv(channels_first(g, x, data_format), w, group=groups, **_window(x.ndim - 2, **window))
    return in_layout(g, y, x.ndim, data_format)


def _conv_transpose(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    output_padding: Sequence[int],
    output_size: Sequence[int],
    groups: int,
    data_format: str,
    **window: Any,
) -> Value:
    only_if(window["padding_algorithm"] != "SAME")
    x, rank = channels_first(g, x, data_format), x.ndim - 2
    own = _window(rank, **window)
    if output_size:
        only_if(-1 not in (*x.shape[2:], *w.shape))
        spans = (np.array(x.shape[2:]) - 1) * own["strides"] - own["pads"][:rank]
        reach = (np.array(w.shape[2:]) - 1) * own["dilations"] + 1 - own["pads"][rank:]
        output_padding = (output_size - spans - reach).tolist()
    bias = None if bias is None else g.Reshape(bias, [-1])
    y = g.ConvTranspose(x, w, bias, group=groups, output_padding=output_padding or None, **own)
    return in_layout(g, y, x.ndim, data_format)


def _pooling(
    x: Value,
    *,
    ksize: Sequence[int],
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool,
    **window: Any,
) -> dict[str, Any]:
    lengths, rank = x.shape[2:], x.ndim - 2
    if global_pooling or adaptive:
        counts = _each([1] if global_pooling else ksize, rank)
        only_if(all(n > 0 and n % count == 0 for n, count in zip(lengths, counts)))
        sizes = [n // count for n, count in zip(lengths, counts)]
        return {"kernel_shape": sizes, "strides": sizes}
    own = _window(rank, **window) | {"kernel_shape": _each(ksize, rank)}
    # Older opsets keep a last window that starts in the padding.
    return own | ({"ceil_mode": 1, "since": 22} if ceil_mode and "pads" in own else {})


def _pool(
    g: Builder, x: Value, *, pooling_type: str, exclusive: bool, data_format: str, **attrs: Any
) -> Value:
    x, is_max = channels_first(g, x, data_format), pooling_type == "max"
    if attrs["global_pooling"] or (attrs["adaptive"] and set(attrs["ksize"]) == {1}):
        y = g.GlobalMaxPool(x) if is_max else g.GlobalAveragePool(x)
    elif is_max:
        y = g.MaxPool(x, **_pooling(x, **attrs))
    else:
        y = g.AveragePool(x, count_include_pad=not exclusive, **_pooling(x, **attrs))
    return in_layout(g, y, x.ndim, data_format)


def _max_pool_with_index(g: Builder, x: Value, **attrs: Any) -> Any:
    """ONNX counts the positions through the whole batch."""
    y, at = g.node("MaxPool", x, count=2, **_pooling(x, padding_algorithm="EXPLICIT", **attrs))
    return y, g.Mod(at, math.prod(g.sizes(x)[2:]))


def _resize(mode: str) -> Converter:
    def converter(
        g: Builder,
        x: Value,
        *,
        scale: Sequence[float],
        align_corners: bool,
        align_mode: int,
        data_layout: str,
        **out: Any,
    ) -> Value:
        x, rank = channels_first(g, x, data_layout), x.ndim - 2
        is_centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
        rule = "align_corners" if align_corners else "half_pixel" if is_centred else "asymmetric"
        attributes = {"mode": mode, "coordinate_transformation_mode": rule}
        attributes["nearest_mode"] = "round_prefer_ceil" if align_corners else "floor"
        if any(factor > 0 for factor in scale):
            # With corners aligned, ONNX would not round the size down to find the step.
            only_if(
                all(n > 0 and fits_float32(n) and (n % 1 == 0 or not align_corners) for n in scale)
            )
            target: list[Any] = [np.array([1, 1, *_each(scale, rank)], float32)]
        else:
            sizes = [out["out_d"], out["out_h"], out["out_w"]][-rank:]
            target = [None, [*g.sizes(x)[:2], *sizes]]
        return in_layout(g, g.Resize(x, None, *target, **attributes), x.ndim, data_layout)

    return converter


def _pixel_shuffle(g: Builder, x: Value, *, upscale_factor: int, data_format: str) -> Value:
    y = g.DepthToSpace(channels_first(g, x, data_format), blocksize=upscale_factor, mode="CRD")
    return in_layout(g, y, 4, data_format)


def _pixel_unshuffle(g: Builder, x: Value, *, downscale_factor: int, data_format: str) -> Value:
    """ONNX puts the channels of one pixel side by side, where we put the pixels of one channel."""
    x, r = channels_first(g, x, data_format), downscale_factor
    only_if(x.shape[1] >= 0)
    order = np.arange(r * r * x.shape[1]).reshape(r * r, x.shape[1]).T.ravel()
    return in_layout(g, g.Gather(g.SpaceToDepth(x, blocksize=r), order, axis=1), 4, data_format)


def _fold(
    g: Builder, x: Value, *, output_sizes: Any, kernel_sizes: Any, paddings: Any, **steps: Any
) -> Value:
    attributes = {name: _each(values, 2) for name, values in steps.items()}
    image, block = _each(output_sizes, 2), _each(kernel_sizes, 2)
    return g.Col2Im(x, image, block, pads=_each(paddings, 4), **attributes)


def _affine_grid(g: Builder, theta: Value, *, output_shape: Any, align_corners: bool) -> Value:
    # With corners aligned, ONNX leaves open where a lone pixel lies.
    only_if(not (align_corners and 1 in output_shape[2:]))
    size = [g.sizes(theta)[0], 1, *output_shape[2:]]
    return g.AffineGrid(theta, size, align_corners=align_corners)


def _grid_sample(g: Builder, x: Value, grid: Value, *, mode: str, **attrs: Any) -> Value:
    return g.GridSample(x, grid, mode=mode.removeprefix("bi"), since=20, **attrs)


def _deformable_conv(
    g: Builder,
    x: Value,
    offset: Value,
    w: Value,
    mask: Value | None = None,
    *,
    groups: int,
    deformable_groups: int,
    **window: Any,
) -> Value:
    own = _window(2, padding_algorithm="EXPLICIT", **window)
    return g.DeformConv(
        x, w, offset, None, mask, group=groups, offset_group=deformable_groups, **own
    )


def _roi_align(
    g: Builder, x: Value, rois: Value, counts: Value | None, *, aligned: bool, **attrs: Any
) -> Value:
    regions = g.sizes(rois)[:1]
    images = g.full(regions, 0, int64)
    if counts is not None:
        ends = g.Unsqueeze(g.CumSum(g.cast(counts, int64), 0), [1])
        is_past = g.Range(0, g.reshape(g.Identity(regions), []), 1) >= ends
        images = g.ReduceSum(g.cast(is_past, int64), [0], keepdims=0)
    return g.RoiAlign(
        x,
        rois,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=attrs["pooled_height"],
        output_width=attrs["pooled_width"],
        sampling_ratio=max(attrs["sampling_ratio"], 0),
        spatial_scale=attrs["spatial_scale"],
    )


def _nms(g: Builder, boxes: Value, *, iou_threshold: float) -> Value:
    """ONNX would swap the corners of a box that is inside out, where we take it as empty."""
    only_if(iou_threshold <= 1)
    starts, ends = g.node("Split", boxes, count=2, axis=1, num_outputs=2)
    corners = g.Unsqueeze(g.Concat(starts, g.Max(starts, ends), axis=1), [0])
    count = g.sizes(boxes)[:1]
    ranks = g.CumSum(g.full([1, 1, *count], 1, float32), np.array(2), reverse=1)
    kept = g.NonMaxSuppression(corners, ranks, count, np.array([iou_threshold], float32))
    return g.Gather(kept, 2, axis=1)


ROWS: Rows = {
    **dict.fromkeys(("conv2d", "conv3d", "depthwise_conv2d"), _conv),
    **dict.fromkeys(
        ("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"), _conv_transpose
    ),
    **dict.fromkeys(("deformable_conv", "deformable_conv_v1"), _deformable_conv),
    **dict.fromkeys(("pool2d", "pool3d"), _pool),
    **dict.fromkeys(("max_pool2d_with_index", "max_pool3d_with_index"), _max_pool_with_index),
    **{f"{kind}linear_interp_v2": _resize("linear") for kind in ("", "bi", "tri")},
    "bicubic_interp_v2": _resize("cubic"),
    "nearest_interp_v2": _resize("nearest"),
    "affine_grid": _affine_grid,
    "fold": _fold,
    "grid_sampler": _grid_sample,
    "nms": _nms,
    "roi_align": _roi_align,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
}
