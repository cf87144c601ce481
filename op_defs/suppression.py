"""Ops that thin out overlapping boxes. Their outputs' lengths depend on the data."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Tensor

from ._boxes import (
    ROIS_NUM,
    WIDE_FLOATS,
    count_of,
    draw_boxes,
    draw_counts,
    images_of,
)
from .indexing import true_positions

# Images, classes and boxes; a feature map's anchors and width.
N, C, M, A, H, W = map(size, "NCMAHW", (2, 3, 12, 2, 3, 5))
# A proposal is at most this many times as wide or high as its anchor.
LARGEST_GROWTH = 1000 / 16


def _survivors(
    boxes: Tensor, eligible: Tensor | bool, threshold: float, eta: float = 1, offset: bool = False
) -> Tensor:
    """Each box that is kept scales a threshold above 0.5 by `eta`."""
    f.require(threshold >= 0, f"the threshold for overlaps cannot be negative, got {threshold}")
    f.require(eta > 0, f"eta must be positive, got {eta}")
    if offset:
        boxes = f.where(f.arange(4) >= 2, boxes + 1, boxes)
    if eta >= 1 or not 0.5 < threshold < math.inf:
        return f.non_max_suppression(boxes, threshold, eligible)
    steps = f.minimum(f.arange(boxes.shape[-2]), math.ceil(math.log(0.5 / threshold, eta)))
    return f.non_max_suppression(boxes, threshold * eta ** f.astype(steps, boxes.dtype), eligible)


def _reference_survivors(
    boxes: Array, order: Any, threshold: float, eta: float = 1, offset: bool = False
) -> list[int]:
    starts, ends = boxes[:, :2], boxes[:, 2:] + offset
    areas, kept = (ends - starts).prod(1), list[int]()
    for i in order:
        sides = np.minimum(ends[kept], ends[i]) - np.maximum(starts[kept], starts[i])
        shared = sides.clip(0).prod(1)
        if not (shared / (areas[kept] + areas[i] - shared) > threshold).any():
            kept.append(i)
            threshold *= eta if eta < 1 and threshold > 0.5 else 1
    return kept


def _best_first(scores: Tensor, eligible: Tensor | bool, count: int) -> Tensor:
    """The places of the `count` best eligible scores of each row, or of all if it is negative."""
    order = f.argsort(f.where(eligible, scores, -math.inf), descending=True, stable=True)
    return order if count < 0 else f.narrow(order, -1, 0, f.smaller(count, order.shape[-1]))


def _counts(kept: Tensor) -> Tensor:
    return f.sum(f.cast(kept, f.int32), range(1, kept.ndim))


def _flat(x: Tensor, *inner: int) -> Tensor:
    return f.reshape(x, (x.size // math.prod(inner), *inner))


@op(
    inputs="Boxes",
    outputs="KeepBoxesIdxs",
    grad=False,
    samples=[sample(draw_boxes(size("M", 20)), iou_threshold=0.15)],
    special={"iou_threshold": [0, 0.7]},
)
def nms(boxes: Tensor, *, iou_threshold: float = 1.0) -> Tensor:
    """Non-maximum suppression of Boxes [count, 4], which come best first: the int64 rows to keep.

    A box is (left, top, right, bottom). It is dropped if its intersection over union with a box
    kept before it exceeds `iou_threshold`. One that is empty or not finite overlaps nothing.
    """
    count_of("Boxes", boxes)
    return true_positions(_survivors(boxes, True, iou_threshold))


@nms.reference
def _(boxes: Array, *, iou_threshold: float) -> Array:
    return np.array(_reference_survivors(boxes, range(len(boxes)), iou_threshold), "int64")


@op(
    type="multiclass_nms3",
    inputs=["BBoxes", "Scores", ROIS_NUM],
    outputs=["Out", "Index", "NmsRoisNum"],
    dtypes=WIDE_FLOATS,
    grad=False,
    samples=[
        sample(
            draw_boxes(N, M, low=0, high=1),
            (N, C, M),
            score_threshold=-1.5,
            nms_top_k=size("nms_top_k", 8),
            keep_top_k=size("keep_top_k", 9),
        ),
        sample(
            draw_boxes(N * M, C, low=0, high=6),
            draw((N * M, C), 0, 1),
            draw_counts(N, M),
            score_threshold=0.1,
            nms_top_k=-1,
            keep_top_k=20,
            nms_threshold=0.6,
            normalized=False,
            nms_eta=0.9,
            background_label=-1,
        ),
    ],
    special={"nms_top_k": [-1], "keep_top_k": [-1], "background_label": [1]},
)
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`nms` for each image and class but the background: rows of (class, score, *box).

    It takes the `nms_top_k` best boxes that score above `score_threshold`, and then keeps each
    image's `keep_top_k` best; -1 means all. Of equal scores the earlier is the better. Each kept
    box scales an `nms_threshold` above 0.5 by `nms_eta`. Unless `normalized`, a box includes the
    pixels at its right and bottom edges.

    With BBoxes [N, M, 4] and Scores [N, C, M], rows go by image, class and rank. With BBoxes
    [M, C, 4], Scores [M, C] and each image's RoisNum, they go by image, class and box. Index is
    the row of the flattened BBoxes, and NmsRoisNum counts each image's rows.
    """
    is_shared = scores.ndim == 3
    f.require(
        scores.ndim in (2, 3)
        and f.shapes_agree(bboxes.shape, (*scores.shape[:: 1 + is_shared], 4)),
        "expected BBoxes [N, M, 4] with Scores [N, C, M], or [M, C, 4] with [M, C], "
        f"got {list(bboxes.shape)} and {list(scores.shape)}",
    )
    f.require(bboxes.size <= 2**33, f"int32 cannot index BBoxes of shape {list(bboxes.shape)}")
    # All have the axes [image, class, box].
    rows = f.reshape(f.arange(bboxes.size // 4), bboxes.shape[:2])
    if is_shared:
        rows, eligible = rows[:, None], scores > score_threshold
    else:
        rows, scores = f.transpose(rows, (1, 0))[None], f.transpose(scores, (1, 0))[None]
        image, images = images_of(rois_num, bboxes.shape[0])
        eligible = (scores > score_threshold) & (image == f.arange(images)[:, None, None])
    eligible &= f.iota(scores.shape, 1) != background_label

    boxes, order = _flat(bboxes, 4), _best_first(scores, eligible, nms_top_k)
    rows, scores, eligible = (f.take_along_axis(x, order, 2) for x in (rows, scores, eligible))
    kept = _survivors(f.take(boxes, rows, 0), eligible, nms_threshold, nms_eta, not normalized)
    if keep_top_k >= 0:
        by_image = kept.shape[0], kept.shape[1] * kept.shape[2]
        best = _best_first(f.reshape(scores, by_image), f.reshape(kept, by_image), keep_top_k)
        picks = f.scatter_add(f.full(best.shape, 1, f.int32), best, 1, by_image[1])
        kept &= f.reshape(picks, kept.shape) > 0
    if not is_shared:
        by_box = f.argsort(order)
        rows, scores, kept = (f.take_along_axis(x, by_box, 2) for x in (rows, scores, kept))

    at = true_positions(kept)
    labels = f.broadcast_to(f.astype(f.iota(kept.shape, 1), boxes.dtype), kept.shape)
    label, score, row = (f.take(_flat(x, 1), at, 0) for x in (labels, scores, rows))
    out = f.concat([label, score, f.take(boxes, row[:, 0], 0)], 1)
    return out, f.cast(row, f.int32), _counts(kept)


@multiclass_nms.reference
def _(bboxes: Array, scores: Array, rois_num: Array | None, **attrs: Any) -> tuple[Array, ...]:
    def first(items: list[Any], name: str) -> list[Any]:
        return items[: attrs[name]] if attrs[name] >= 0 else items

    boxes, rows = bboxes.reshape(-1, 4), np.arange(bboxes.size // 4).reshape(bboxes.shape[:2])
    if scores.ndim == 3:
        images = [[(own, x) for x in image] for own, image in zip(rows, scores)]
    else:
        spans = np.cumsum([0, *([len(scores)] if rois_num is None else rois_num)])
        images = [[*zip(rows[a:b].T, scores[a:b].T)] for a, b in pairwise(spans)]
    rule = attrs["nms_threshold"], attrs["nms_eta"], not attrs["normalized"]
    results, counts = [], []
    for image in images:
        found = []
        for label, (own, x) in enumerate(image):
            order = [i for i in np.argsort(-x, kind="stable") if x[i] > attrs["score_threshold"]]
            if label != attrs["background_label"]:
                kept = _reference_survivors(boxes[own], first(order, "nms_top_k"), *rule)
                found += [(label, x[i], own[i]) for i in kept]
        found = first(sorted(found, key=lambda each: -each[1]), "keep_top_k")
        results += sorted(found, key=lambda each: each[0] if scores.ndim == 3 else each[::2])
        counts.append(len(found))
    table = np.reshape(results, (-1, 3))
    index = table[:, 2:].astype("int32")
    return np.hstack([table[:, :2], boxes[index[:, 0]]]), index, np.array(counts, "int32")


def _distinct(scores: Array) -> Array:
    """Paddle's kernels do not agree on the order of equal scores."""
    ranks = scores.argsort(None, kind="stable").argsort().reshape(scores.shape)
    return np.asarray((ranks + 1) / (scores.size + 1))


@op(
    type="generate_proposals_v2",
    inputs=["Scores", "BboxDeltas", "ImShape", "Anchors", "Variances"],
    outputs=["RpnRois", "RpnRoiProbs", "RpnRoisNum"],
    dtypes=WIDE_FLOATS,
    grad=False,
    samples=[
        sample(
            draw((N, A, H, W), 0, 1, then=_distinct),
            draw((N, 4 * A, H, W), -1, 1),
            draw((N, 2), 24, 32),
            draw_boxes(H, W, A, low=-4, high=36),
            draw((H, W, A, 4), 0.1, 0.5),
            pre_nms_topN=size("pre_nms_topN", 20),
            post_nms_topN=size("post_nms_topN", 9),
            nms_thresh=0.3,
            min_size=2.5,
        ),
        sample(
            draw((N, A, H, W), 0, 1, then=_distinct),
            draw((N, 4 * A, H, W), -1, 6),
            draw((N, 2), 40, 60),
            draw_boxes(H * W * A, low=0, high=12),
            draw((H * W * A, 4), 0.5, 1),
            nms_thresh=0.7,
            eta=0.9,
            pixel_offset=False,
        ),
    ],
    special={"pre_nms_topN": [0], "post_nms_topN": [0], "nms_thresh": [0], "min_size": [99]},
)
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_topN: int = 6000,
    post_nms_topN: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Faster R-CNN's proposals: each image's boxes, best first, their scores, and their number.

    The `pre_nms_topN` best Anchors [H, W, A, 4] by Scores [N, A, H, W] are moved and scaled by
    Variances * BboxDeltas [N, 4 * A, H, W], and cut to the (height, width) in ImShape. Those with a
    side below `min_size` or 1 are dropped. If `nms_thresh` is positive, `post_nms_topN` of the rest
    are chosen as in `multiclass_nms`. A count of 0 means all, and an image with no box left gets
    one of zeros. With `pixel_offset`, a box includes the pixels at its right and bottom edges.
    """
    f.require(scores.ndim == 4, f"expected Scores [N, A, H, W], got {list(scores.shape)}")
    images, each, *lengths = scores.shape
    count = each * math.prod(lengths)
    for name, x, shapes in (
        ("BboxDeltas", bbox_deltas, [[images, 4 * each, *lengths]]),
        ("ImShape", im_shape, [[images, 2]]),
        ("Anchors", anchors, [[*lengths, each, 4], [count, 4]]),
        ("Variances", variances, [[*lengths, each, 4], [count, 4]]),
    ):
        f.require(
            any(f.shapes_agree(x.shape, shape) for shape in shapes),
            f"expected {name} {' or '.join(map(str, shapes))}, got {list(x.shape)}",
        )
    scores = f.reshape(f.moveaxis(scores, 1, -1), (images, count))
    order = _best_first(scores, True, pre_nms_topN or -1)
    scores = f.take_along_axis(scores, order, 1)
    deltas = f.reshape(f.moveaxis(bbox_deltas, 1, -1), (images, count, 4))
    deltas = f.take_along_axis(deltas, order[..., None], 1) * f.take(_flat(variances, 4), order, 0)
    anchors = f.take(_flat(anchors, 4), order, 0)

    offset = int(pixel_offset)
    sides = anchors[..., 2:] - anchors[..., :2] + offset
    centres = anchors[..., :2] + sides * (0.5 + deltas[..., :2])
    reach = 0.5 * sides * f.exp(f.minimum(deltas[..., 2:], math.log(LARGEST_GROWTH)))
    last = im_shape[:, None, ::-1] - offset
    starts, ends = (
        f.maximum(f.minimum(x, last), 0) for x in (centres - reach, centres + reach - offset)
    )
    boxes = f.concat([starts, ends], 2)

    # A box beyond the image is cut to exactly nothing, which leaves the checker in no doubt.
    spans = f.where(ends == starts, 0, ends - starts)
    kept = f.all(spans >= max(min_size, 1) - offset, 2)
    if nms_thresh > 0:
        kept = _survivors(boxes, kept, nms_thresh, eta, pixel_offset)
        if post_nms_topN > 0:
            kept &= f.cumsum(f.cast(kept, f.int64), 1) <= post_nms_topN
    kept = f.concat([kept, ~f.any(kept, 1, keepdims=True)], 1)
    at = true_positions(kept)
    boxes, scores = (f.pad(x, [(0, 1), (0, 0)]) for x in (boxes, scores[..., None]))
    return f.take(_flat(boxes, 4), at, 0), f.take(_flat(scores, 1), at, 0), _counts(kept)


@generate_proposals.reference
def _(
    scores: Array, deltas: Array, im_shape: Array, anchors: Array, variances: Array, **attrs: Any
) -> tuple[Array, Array, Array]:
    offset, parts = attrs["pixel_offset"], []
    left, top, right, bottom = anchors.reshape(-1, 4).T
    width, height = right - left + offset, bottom - top + offset
    for own, moves, (rows, columns) in zip(scores, deltas, im_shape):
        score = own.transpose(1, 2, 0).ravel()
        dx, dy, dw, dh = (moves.transpose(1, 2, 0).reshape(-1, 4) * variances.reshape(-1, 4)).T
        x, y = left + width / 2 + dx * width, top + height / 2 + dy * height
        w, h = width * np.minimum(np.exp(dw), 62.5), height * np.minimum(np.exp(dh), 62.5)
        boxes = np.stack([x - w / 2, y - h / 2, x + w / 2 - offset, y + h / 2 - offset], 1)
        boxes = np.minimum(boxes, np.tile([columns, rows], 2) - offset).clip(0)
        shortest = (boxes[:, 2:] - boxes[:, :2]).min(1) + offset
        order = np.argsort(-score, kind="stable")[: max(attrs["pre_nms_topN"], 0) or None]
        kept = [i for i in order if shortest[i] >= max(attrs["min_size"], 1)]
        if attrs["nms_thresh"] > 0:
            kept = _reference_survivors(boxes, kept, attrs["nms_thresh"], attrs["eta"], offset)
            kept = kept[: max(attrs["post_nms_topN"], 0) or None]
        parts.append(np.c_[boxes, score][kept] if kept else np.zeros((1, 5)))
    table = np.concatenate([np.zeros((0, 5)), *parts])
    return table[:, :4], table[:, 4:], np.array([*map(len, parts)], "int32")
