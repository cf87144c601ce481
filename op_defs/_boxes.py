"""What the ops on boxes share. A box is (left, top, right, bottom)."""

from typing import Any

import numpy as np

from graphops import draw, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

# A half type cannot tell apart the pixels of an image, or hold a label beside them.
WIDE_FLOATS = [f.float32, f.float64]
ROIS_NUM = slot("RoisNum", [f.int32])


def draw_boxes(*shape: int, low: float | None = None, high: float | None = None) -> Any:
    """A sample input [*shape, 4] whose boxes end after they begin, and lie about in the range."""

    def ordered(x: Array) -> Array:
        if x.shape[-1:] != (4,):
            return x
        starts, sides = x[..., :2] / 2, np.abs(x[..., 2:]) * 0.625
        with np.errstate(invalid="ignore"):
            return np.concatenate([starts, starts + sides], -1)

    return draw((*shape, 4), low, high, then=ordered)


def draw_counts(images: int, each: int) -> Any:
    """A sample RoisNum that shares `images * each` boxes out unevenly."""

    def uneven(counts: Array) -> Array:
        places = np.arange(counts.size).reshape(counts.shape)
        return np.asarray(counts + np.sign(2 * places + 1 - counts.size))

    return draw((images,), each, each + 1, then=uneven)


def count_of(name: str, boxes: Tensor) -> int:
    f.require(
        boxes.ndim == 2 and boxes.shape[1] == 4,
        f"{name} must have the shape [count, 4], got {list(boxes.shape)}",
    )
    return boxes.shape[0]


def membership(rois_num: Tensor | None, count: int) -> Tensor:
    """[image, box]: whether it is that image's, when each takes the next `rois_num` boxes."""
    if rois_num is None:
        return f.full((1, count), True, f.bool_)
    f.require(rois_num.ndim == 1, f"RoisNum must be a vector, got shape {list(rois_num.shape)}")
    counts = f.cast(rois_num, f.int64)[:, None]
    f.require(counts >= 0, "RoisNum cannot be negative")
    f.require(f.sum(counts) == count, f"RoisNum must add up to the {count} boxes")
    ends = f.cumsum(counts, 0)
    return (ends - counts <= f.arange(count)) & (f.arange(count) < ends)


def row_counts(mask: Tensor) -> Tensor:
    return f.sum(f.cast(mask, f.int32), range(1, mask.ndim))


def constants(values: list[float], dtype: f.DType) -> Tensor:
    return f.concat([f.astype(value, dtype)[None] for value in values], 0)
