"""Non-maximum suppression. No formula expresses it, as each choice depends on all before it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._dtypes import Array
from ..rounding import Format
from ..tensor import Args, Tensor
from .reductions import AlongAxis


@dataclass(frozen=True)
class Suppress(AlongAxis):
    """Visit a line of boxes in order, and keep each that overlaps no kept box too much.

    The arguments have one shape: the left, top, right and bottom edges, the limits, and whether
    each box is eligible. Limit k is in force while k boxes have been kept.

    The result is each box's largest overlap with those kept before it, less the limit, or 1 if it
    is not eligible. So a box is kept unless its result is positive, and the checker can see by
    how much. An overlap is the intersection over the union, or 0 where that is NaN.
    """

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        *edges, limits, pending = (np.moveaxis(x, self.axis, -1) for x in args)
        excess, worst = np.ones(limits.shape, limits.dtype), np.zeros(limits.shape, limits.dtype)
        boxes, places = _Boxes(edges), np.arange(limits.shape[-1])
        # In each round, every line keeps its next box.
        for count in places:
            if not pending.any():
                break
            gaps = worst - limits[..., count, None]
            is_free = pending & ~(gaps > 0)
            pick = np.where(is_free.any(-1), is_free.argmax(-1), places[-1])[..., None]
            np.copyto(excess, gaps, where=pending)
            pending = pending & (places > pick)
            worst = np.fmax(worst, boxes.overlaps(pick))
        return np.moveaxis(excess, -1, self.axis)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> None:
        return None

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array:
        *edges, limits, eligible = (np.moveaxis(x.value, self.axis, -1) for x in args)
        *radii, limit_errors, doubts = (np.moveaxis(x.radius, self.axis, -1) for x in args)
        excess, boxes = np.moveaxis(value, self.axis, -1), _Boxes(edges)
        is_kept = ~(excess > 0)
        before = is_kept.cumsum(-1) - is_kept
        limit, limit_error = (np.take_along_axis(x, before, -1) for x in (limits, limit_errors))

        # One less the overlap is a metric, so each box of a pair adds its own drift to the error.
        drift, highest = boxes.drift(radii, format), np.zeros(excess.shape)
        picks = np.argsort(~is_kept, -1, kind="stable")
        for count in range(before.max()):
            pick = picks[..., count, None]
            reach = np.fmax(boxes.overlaps(pick), 0) + np.take_along_axis(drift, pick, -1)
            np.maximum(highest, reach, out=highest, where=before > count)
        worst = excess + limit
        rounding = format.rounding(worst, 10) + 3 * format.tiny / boxes.area
        error = np.abs(highest - worst) + drift + np.where(worst > 0, rounding, 0)
        error = np.where(doubts > 0, np.inf, np.where(eligible, error + limit_error, 0))

        is_close = (error > 0) & ~(np.abs(excess) > error)
        return np.moveaxis(np.where(is_close.cumsum(-1) > 0, np.inf, error), -1, self.axis)

    def cost(self, node: Tensor) -> float:
        return 4 * node.size * node.shape[self.axis]


class _Boxes:
    """Lines of boxes, along the last axis."""

    def __init__(self, edges: Sequence[Array]) -> None:
        self._edges = left, top, right, bottom = [*map(np.ascontiguousarray, edges)]
        self._width, self._height = right - left, bottom - top
        self.area = self._width * self._height

    def overlaps(self, pick: Array) -> Array:
        """Of each box with the one picked from its line."""
        left, top, right, bottom = self._edges
        *other, area = (np.take_along_axis(x, pick, -1) for x in (*self._edges, self.area))
        width = np.maximum(np.minimum(right, other[2]) - np.maximum(left, other[0]), 0)
        height = np.maximum(np.minimum(bottom, other[3]) - np.maximum(top, other[1]), 0)
        shared = width * height
        return np.asarray(shared / (self.area + area - shared))

    def drift(self, radii: Sequence[Array], format: Format) -> Array:
        """How far below one a box's overlap with itself may be, as a kernel has it."""
        inner, outer = (
            np.maximum(self._width + side * (radii[0] + radii[2]), 0)
            * np.maximum(self._height + side * (radii[1] + radii[3]), 0)
            for side in (-1, 1)
        )
        drift = np.where(2 * outer < format.largest, 1 - inner / outer, 1)
        is_unknown = np.isinf(sum(radii))
        return np.where(is_unknown | ((outer > 0) & np.isfinite(self.area)), drift, 0)
