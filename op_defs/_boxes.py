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


def images_of(rois_num: Tensor | None, count: int) -> tuple[Tensor, int]:
    """Each box's image, when each image takes the next `rois_num` boxes, and how many there are."""
    if rois_num is None:
        return f.full((count,), 0, f.int64), 1
    f.require(rois_num.ndim == 1, f"RoisNum must be a vector, got shape {list(rois_num.shape)}")
    counts = f.cast(rois_num, f.int64)
    f.require(counts >= 0, "RoisNum cannot be negative")
    f.require(f.sum(counts) == count, f"RoisNum must add up to the {count} boxes")
    ending = f.scatter_add(f.full(counts.shape, 1, f.int64), f.cumsum(counts, 0), 0, count + 1)
    return f.narrow(f.cumsum(ending, 0), 0, 0, count), counts.shape[0]
