"""Ops that lay boxes over an image, and read what lies in them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample, size, slot
from graphops.formula import Array, Tensor

from ._boxes import (
    ROIS_NUM,
    WIDE_FLOATS,
    count_of,
    draw_boxes,
    draw_counts,
    images_of,
)
from ._sliding import channels_first, clamped

# Images, channels, height and width; each image's boxes, and bins along a side of one.
N, C, H, W, R, P, Q = map(size, "NCHWRPQ", (2, 3, 5, 7, 3, 2, 2))
# In sides of the image. Where a region's size sets its points, this bounds the work.
LARGEST_REGION = 8
HIGHEST_LEVEL = 31


def _taps(
    start: Tensor, extent: Tensor, length: int, bins: int, points: int
) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each bin blends and their weights: [region, bin, tap].

    `start` and `extent` have the axes [region, bin, point, side].
    """
    count: Tensor | int = points
    if points <= 0:
        fits = abs(extent) <= LARGEST_REGION * length
        f.require(
            fits,
            f"without a sampling_ratio, regions must be finite and at most {LARGEST_REGION} times "
            "the size of X; is spatial_scale right?",
        )
        span = f.where(fits, extent, 0) / bins
        # Bins of whole pixels are common, and leave the checker no doubt about the count.
        count = f.where(span == f.floor(span), f.rint(span), f.ceil(span))
        points = f.larger(f.read(f.max(f.cast(count, f.int64))), 1)
    axes = 1, bins, points, 2
    point, side = f.astype(f.iota(axes, 2), start.dtype) + 0.5, f.iota(axes, 3)
    share = 1 / f.maximum(f.astype(count, start.dtype), 1)
    at = start + extent / bins * (f.iota(axes, 1) + point * share)
    is_used = (point < count) & (at >= -1) & (at <= length)
    at = f.where(is_used, f.minimum(f.maximum(at, 0), length - 1), 0)
    low = f.floor(at)
    pixels = f.where(is_used, f.minimum(f.cast(low, f.int64) + side, length - 1), -1)
    weights = f.where(side == 1, at - low, 1 - (at - low)) * share
    shape = start.shape[0], bins, 2 * points
    return f.reshape(pixels, shape), f.reshape(weights, shape)


@op(
    inputs=["X", slot("ROIs", f.FLOATS, grad=False), ROIS_NUM],
    samples=[
        sample(
            (N, C, H, H + 1),
            draw_boxes(N * R, low=-3, high=2 * H + 4),
            draw_counts(N, R),
            pooled_height=P,
            pooled_width=3,
            spatial_scale=0.5,
        ),
        sample(
            (1, C, H, W),
            draw_boxes(R, low=-2, high=H + 1),
            pooled_height=3,
            pooled_width=Q,
            sampling_ratio=size("sampling_ratio", 2),
            aligned=True,
        ),
    ],
)
def roi_align(
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Cut each region of the images X into bins, and average points read between the pixels.

    ROIs are (left, top, right, bottom) / `spatial_scale`, and RoisNum says how many are each
    image's. A bin has `sampling_ratio` points along a side, or else one for each pixel or part of
    one; a region can then be at most 8 times the image's size. Points more than a pixel outside
    read 0. `aligned` regions move back half a pixel, and others are at least one pixel in size.
    """
    batch, channels, height, width = channels_first(x, "NCHW").shape
    regions = count_of("ROIs", rois)
    f.require(
        (min(pooled_height, pooled_width) > 0) & (0 < spatial_scale < math.inf),
        "pooled_height, pooled_width and spatial_scale must be positive, "
        f"got {pooled_height}, {pooled_width} and {spatial_scale}",
    )
    f.require(height * width > 0, f"cannot sample images of size {[height, width]}")
    image, images = images_of(rois_num, regions)
    f.require(images == batch, f"RoisNum must give a count for each of {batch} images")

    edges = f.astype(rois, f.result_type(rois, x))[:, None, None] * spatial_scale
    taps = []
    for axis, length, bins in ((1, height, pooled_height), (0, width, pooled_width)):
        start, end = edges[..., axis, None], edges[..., axis + 2, None]
        start, extent = (
            (start - 0.5, end - start) if aligned else (start, f.maximum(end - start, 1))
        )
        taps.append(_taps(start, extent, length, bins, sampling_ratio))

    # All have the axes [region, bin down, bin across, tap down, tap across, channel].
    rows, down = (each[:, :, None, :, None, None] for each in taps[0])
    columns, across = (each[:, None, :, None, :, None] for each in taps[1])
    is_used, weights = (rows >= 0) & (columns >= 0), f.astype(down * across, x.dtype)
    index = f.where(is_used, (image[:, *[None] * 5] * height + rows) * width + columns, 0)
    index = clamped(index, batch * height * width)
    pixels = f.reshape(f.moveaxis(x, 1, -1), (batch * height * width, channels))
    values = f.take_along_axis(pixels[None, None, None, None], index, 4)
    y = f.sum(f.where(is_used, values * weights, 0), (3, 4), keepdims=True)

    # The derived gradient would first give each bin a copy of all the images.
    def gradient(g: Tensor, y: Tensor) -> Tensor:
        terms = f.reshape(f.where(is_used, g * weights, 0), (index.size, channels))
        return f.scatter_add(terms, f.reshape(index, (index.size, 1)), 0, pixels.shape[0])

    return f.moveaxis(f.squeeze(f.custom_gradient(y, (pixels, gradient)), (3, 4)), -1, 1)


@roi_align.reference
def _(x: Array, rois: Array, rois_num: Array | None, *, aligned: bool, **attrs: Any) -> Array:
    bins = attrs["pooled_height"], attrs["pooled_width"]
    out = np.zeros((len(rois), x.shape[1], *bins))
    images = np.repeat(np.arange(len(x)), len(rois) if rois_num is None else rois_num)
    for y, image, box in zip(out, images, rois * attrs["spatial_scale"] - 0.5 * aligned):
        part = x[image]
        for axis, count, (start, end) in zip((1, 2), bins, (box[1::2], box[::2])):
            rows, extent = np.moveaxis(part, axis, 0), end - start
            extent = extent if aligned else np.maximum(extent, 1)
            each = max(attrs["sampling_ratio"], 0) or max(math.ceil(extent / count), 0)
            at = start + (np.arange(count * each) + 0.5) * extent / (count * each)
            inside = np.flatnonzero((at >= -1) & (at <= len(rows)))
            weight, low = np.modf(at[inside].clip(0, len(rows) - 1)[:, None, None])
            below, above = (rows.take(low.astype(int).ravel() + i, 0, mode="clip") for i in (0, 1))
            means = np.zeros((count, *rows.shape[1:]))
            np.add.at(means, inside // each, (below * (1 - weight) + above * weight) / each)
            part = np.moveaxis(means, 0, axis)
        y[...] = part
    return out


@op(
    inputs=["FpnRois", ROIS_NUM],
    outputs=["MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex"],
    dtypes=WIDE_FLOATS,
    grad=False,
    samples=[
        sample(
            draw_boxes(N * size("R", 7), low=0, high=40),
            draw_counts(N, size("R", 7)),
            min_level=2,
            max_level=5,
            refer_level=4,
            refer_scale=12,
        ),
        sample(
            draw_boxes(size("R", 7), low=0, high=40),
            min_level=0,
            max_level=2,
            refer_level=1,
            refer_scale=9,
        ),
    ],
)
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor], Tensor]:
    """Share boxes out among the levels of a feature pyramid, keeping their order.

    A box's level is refer_level + floor(log2(sqrt(area) / refer_scale + 1e-6)), or the nearest that
    exists. Each level gets its boxes, and how many are each image's. RestoreIndex is each box's
    row among those of all the levels. `pixel_offset` adds one to the sides.
    """
    f.require(
        0 <= min_level <= max_level <= HIGHEST_LEVEL and 0 <= refer_level <= HIGHEST_LEVEL,
        f"min_level, max_level and refer_level must be from 0 to {HIGHEST_LEVEL}, with the first "
        f"two in order, got {min_level}, {max_level} and {refer_level}",
    )
    f.require(refer_scale > 0, f"refer_scale must be positive, got {refer_scale}")
    count = count_of("FpnRois", fpn_rois)
    (image, images), sides = images_of(rois_num, count), fpn_rois[:, 2:] - fpn_rois[:, :2]
    area = f.where(f.all(sides >= 0, 1), f.prod(sides + int(pixel_offset), 1), 0)
    scale = f.sqrt(area) / refer_scale + 1e-6
    level = f.full((count,), min_level, f.int32)
    for higher in range(min_level + 1, max_level + 1):
        level = f.where(scale >= 2.0 ** (higher - refer_level), higher, level)

    masks = [level == each for each in range(min_level, max_level + 1)]
    order, boxes, start = f.argsort(level, stable=True), [], 0
    for length in (f.read(f.sum(f.cast(mask, f.int64))) for mask in masks):
        boxes.append(f.take(fpn_rois, f.narrow(order, 0, start, length), 0))
        start += length
    restore = f.scatter_add(f.cast(f.arange(count), f.int32), order, 0, count)
    counts = [f.scatter_add(f.cast(mask, f.int32), image, 0, images) for mask in masks]
    return boxes, counts, restore[:, None]


@distribute_fpn_proposals.reference
def _(boxes: Array, rois_num: Array | None, **attrs: Any) -> tuple[list[Array], list[Array], Array]:
    counts = [len(boxes)] if rois_num is None else rois_num
    images, (width, height) = np.arange(len(counts)).repeat(counts), (boxes[:, 2:] - boxes[:, :2]).T
    offset, lowest, highest = (attrs[x] for x in ("pixel_offset", "min_level", "max_level"))
    areas = np.where((width >= 0) & (height >= 0), (width + offset) * (height + offset), 0)
    levels = np.floor(np.log2(np.sqrt(areas) / attrs["refer_scale"] + 1e-6)) + attrs["refer_level"]
    levels = np.fmin(np.fmax(levels, lowest), highest)
    rows = [np.flatnonzero(levels == level) for level in range(lowest, highest + 1)]
    return (
        [boxes[each] for each in rows],
        [np.bincount(images[each], minlength=len(counts)).astype("int32") for each in rows],
        np.concatenate(rows).argsort().astype("int32")[:, None],
    )


def _constants(values: list[float], dtype: f.DType) -> Tensor:
    return f.concat([f.astype(value, dtype)[None] for value in values], 0)


@op(
    inputs=["Input", "Image"],
    outputs=["Boxes", "Variances"],
    grad=False,
    samples=[
        sample(
            (2, 2, H, W),
            (2, 1, 3 * H, 2 * W + 1),
            min_sizes=(2.0, 4.0),
            max_sizes=(5.0, 7.0),
            aspect_ratios=(2.0, 0.5, 3.0),
        ),
        sample(
            (1, 2, H, W),
            (1, 1, 2 * H, 3 * W),
            min_sizes=(3.0,),
            aspect_ratios=(1.0, 1.5),
            variances=(0.5, 0.25, 1.0, 2.0),
            flip=False,
            clip=False,
            step_w=2.5,
            step_h=1.5,
            offset=0.25,
        ),
    ],
)
def prior_box(
    input: Tensor,
    image: Tensor,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """SSD's default boxes [H, W, priors, 4] for the feature map Input, as fractions of the Image.

    Each of `min_sizes` gives a square, a box of that area for each of the other `aspect_ratios`
    (and its inverse, with `flip`), and a square of area min_size * max_size, which
    `min_max_aspect_ratios_order` puts second. Cell i has its centre at (i + offset) * step. If a
    step is 0, the cells span the Image. Variances repeats `variances` for every box.
    """
    cells, whole = (channels_first(x, "NCHW").shape[2:] for x in (input, image))
    f.require(
        math.prod([*cells, *whole]) > 0, f"cannot lay {list(cells)} cells over {list(whole)} pixels"
    )
    f.require(
        len(min_sizes) > 0 and len(max_sizes) in (0, len(min_sizes)) and len(variances) == 4,
        "expected some min_sizes, as many max_sizes or none, and 4 variances, "
        f"got {len(min_sizes)}, {len(max_sizes)} and {len(variances)}",
    )
    f.require(
        all(0 < x < math.inf for x in (*min_sizes, *max_sizes, *aspect_ratios)),
        "min_sizes, max_sizes and aspect_ratios must be positive and finite",
    )
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    priors = []
    for least, most in itertools.zip_longest(min_sizes, max_sizes):
        own = [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
        if most is not None:
            side = math.sqrt(least * most)
            own.insert(1 if min_max_aspect_ratios_order else len(own), (side, side))
        priors += own

    shape, dtype = (*cells, len(priors), 4), input.dtype
    sides = f.reshape(_constants([side for prior in priors for side in prior], dtype), (-1, 2))
    steps = (step_h, step_w) if step_h and step_w else [a / b for a, b in zip(whole, cells)]
    y, x = ((f.astype(f.iota(shape, axis), dtype) + offset) * steps[axis] for axis in (0, 1))
    is_across = f.arange(4) % 2 == 0
    edges = f.where(is_across, x, y) + 0.5 * f.concat([-sides, sides], 1)
    boxes = f.where(is_across, edges / whole[1], edges / whole[0])
    if clip:
        boxes = f.minimum(f.maximum(boxes, 0), 1)
    return boxes, f.broadcast_to(_constants([*variances], dtype), shape)


@prior_box.reference
def _(input: Array, image: Array, *, max_sizes: Any, **attrs: Any) -> tuple[Array, Array]:
    ratios, priors = [1.0], []
    for ratio in attrs["aspect_ratios"]:
        if np.abs(np.subtract(ratios, ratio)).min() >= 1e-6:
            ratios += [ratio, 1 / ratio][: 1 + attrs["flip"]]
    for i, least in enumerate(attrs["min_sizes"]):
        small, *others = [(least**2, ratio) for ratio in ratios]
        large = [(least * most, 1.0) for most in max_sizes[i : i + 1]]
        priors += [
            small,
            *(large + others if attrs["min_max_aspect_ratios_order"] else others + large),
        ]
    halves = np.sqrt([(area * ratio, area / ratio) for area, ratio in priors]) / 2
    whole, steps = np.array(image.shape[:1:-1]), np.array([attrs["step_w"], attrs["step_h"]])
    cells = np.moveaxis(np.indices(input.shape[2:])[::-1], 0, -1)[:, :, None]
    centres = (cells + attrs["offset"]) * (steps if steps.all() else whole / input.shape[:1:-1])
    boxes = np.concatenate([(centres - halves) / whole, (centres + halves) / whole], -1)
    variances = np.broadcast_to(attrs["variances"], boxes.shape)
    return boxes.clip(0, 1) if attrs["clip"] else boxes, variances
