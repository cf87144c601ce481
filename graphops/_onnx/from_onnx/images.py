"""Sampling images, and detection."""

import math
from typing import Any

from ... import ops
from ..._dtypes import int32, int64
from ..._errors import Unsupported
from ..._program.variable import Variable
from .sizes import arange, constant, listed, number, size, take
from .table import converter


@converter("GridSample")
def _grid_sample(
    x: Variable, grid: Variable, mode: Any, padding_mode: Any, align_corners: int
) -> Variable:
    if "cubic" in mode or x.ndim not in (4, 5):
        raise Unsupported("only linear and nearest sampling of images and volumes is supported")
    mode = "bilinear" if mode == "linear" else mode
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": bool(align_corners)}
    return ops.grid_sample(x, grid, **options)


@converter("Col2Im")
def _columns_to_image(
    x: Variable, image: Any, block: Any, strides: Any = 1, pads: Any = 0, dilations: Any = 1
) -> Variable:
    image, block = constant(image, "image_shape"), constant(block, "block_shape")
    if len(image) != 2:
        raise Unsupported("only two spatial axes are supported")
    return ops.fold(
        x,
        output_sizes=image,
        kernel_sizes=block,
        strides=strides,
        paddings=pads,
        dilations=dilations,
    )


@converter("RoiAlign")
def _roi_align(
    x: Variable,
    regions: Variable,
    images: Variable,
    *,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Variable:
    """The op wants each image's regions together."""
    _, order = ops.argsort(images, stable=True)
    y = ops.roi_align(
        x,
        take(regions, order, 0),
        ops.equal(arange(size(x, 0), 0, 2), images).sum(1)._as(int32),
        pooled_height=output_height,
        pooled_width=output_width,
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=coordinate_transformation_mode == "half_pixel",
    )
    return take(y, ops.argsort(order)[1], 0)


@converter("NonMaxSuppression")
def _suppress(
    boxes: Variable,
    scores: Variable,
    most: Any = None,
    overlap: Any = 0.0,
    least_score: Any = -math.inf,
    *,
    center_point_box: int,
) -> Variable:
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (ops.minimum(a, b), ops.maximum(a, b))
    found, rows, _ = ops.multiclass_nms(
        ops.concat([a, b], axis=-1),
        scores,
        score_threshold=number(least_score, "score_threshold"),
        nms_threshold=0.0 if overlap is None else number(overlap, "iou_threshold"),
        nms_top_k=-1,
        keep_top_k=-1,
        background_label=-1,
    )
    rows, labels, count = rows[:, 0]._as(int64), found[:, 0]._as(int64), size(boxes, 1)
    # The rows of one image and class are together, the best first.
    groups = rows // count * size(scores, 1) + labels
    ranks = arange(size(groups, 0)) - ops.searchsorted(groups, groups)
    triples = ops.stack([rows // count, labels, rows % count], axis=1)
    return triples[ranks < (0 if most is None else listed(most)[0])]
