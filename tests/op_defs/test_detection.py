"""What the generated cases do not say about the ops on boxes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops
from graphops._declare.registry import find_op
from graphops._ir.primitives.boxes import Suppress
from graphops.testing import check_op
from graphops.testing._calls.invocation import Invocation
from graphops.testing._calls.judge import oracle_for


def kept(boxes, threshold, place):
    inputs = {"Boxes": np.array(boxes, "float32").reshape(-1, 4)}
    return go.run_op("nms", inputs, {"iou_threshold": threshold}, place)["KeepBoxesIdxs"].tolist()


def chain(count):
    """Each box overlaps its neighbours by a third, and no other."""
    return np.arange(count, dtype="float32")[:, None] * [1, 0, 1, 0] + [0, 0, 2, 1]


def test_only_a_kept_box_suppresses(place):
    assert kept(chain(5), 0.3, place) == [0, 2, 4]


def test_an_overlap_must_exceed_the_threshold(place):
    assert kept([[0, 0, 2, 1], [0, 0, 1, 1]], 0.5, place) == [0, 1]


def test_empty_and_non_finite_boxes_overlap_nothing(place):
    odd = [[0, 0, np.nan, 1], [0, 0, np.inf, 1], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert kept([*odd, [0, 0, 1, 1], *odd, [0, 0, 1, 1]], 0, place) == [*range(9)]
    assert kept([], 0, place) == []


def test_many_boxes_are_counted_by_compiled_kernels(monkeypatch):
    keep, executor = ops.nms(go.data("boxes", [-1, 4]), iou_threshold=0.3), go.Executor("cpu")
    monkeypatch.setattr(Suppress, "evaluate", None)
    for step in (1, 2):
        boxes = chain(1001 * step)[::step].astype("float32")
        [rows] = executor.run(feed={"boxes": boxes}, fetch_list=[keep])
        assert_array_equal(rows, np.arange(0, 1001, 3 - step))


def test_a_kernel_that_lets_dropped_boxes_suppress_fails():
    place = go.CustomPlace("hasty")

    @place.kernel("nms", dtypes=["float32"])
    def nms(inputs, outputs, attrs):
        a, b = inputs["Boxes"][:, None], inputs["Boxes"]
        sides = np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2]
        shared = sides.clip(0).prod(-1)
        overlaps = shared / (shared.diagonal() + shared.diagonal()[:, None] - shared)
        is_dropped = np.triu(overlaps > attrs["iou_threshold"], 1).any(0)
        return {"KeepBoxesIdxs": np.flatnonzero(~is_dropped)}

    cases = ["from0:M=2", "from0:M=64"]
    report = check_op("nms", place, ["float32"], cases=cases)
    assert {x.case: x.status for x in report.results} == dict(zip(cases, ["pass", "fail"]))


def test_a_choice_that_rounding_could_turn_is_not_judged():
    def is_judged(threshold):
        boxes = {"Boxes": [chain(3).astype("float32")]}
        call = Invocation(find_op("nms"), boxes, {"iou_threshold": threshold})
        return not oracle_for(call).whole(call.outputs["KeepBoxesIdxs"][0]).radius.any()

    assert [is_judged(1 / 3 + gap) for gap in (-1e-5, -1e-8, 1e-8, 1e-5)] == [1, 0, 0, 1]


def test_each_kept_box_lowers_an_adaptive_threshold(place):
    # The last two overlap by 0.6, and their turn comes after the threshold has fallen to 0.567.
    boxes = np.array([[[9, 9, 10, 10], [0, 0, 5, 1], [0, 0, 3, 1]]], "float32")
    inputs = {"BBoxes": boxes, "Scores": np.array([[[0.75, 0.5, 0.25]]], "float32")}
    attrs = {"score_threshold": 0, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    for eta, count in ((1, 3), (0.9, 2)):
        rule = {"nms_threshold": 0.7, "nms_eta": eta}
        got = go.run_op("multiclass_nms3", inputs, attrs | rule, place)
        assert_array_equal(got["Out"], np.c_[[0, 0, 0], [0.75, 0.5, 0.25], boxes[0]][:count])
        assert_array_equal(got["NmsRoisNum"], [count])


def test_proposals_feed_a_pyramid_for_any_batch(place):
    scores, deltas = go.data("scores", [-1, 2, 1, 1]), go.data("deltas", [-1, 8, 1, 1])
    shapes, anchors, x = (
        go.data("shapes", [-1, 2]),
        go.data("a", [2, 4]),
        go.data("x", [-1, 1, 8, 8]),
    )
    rois, _, counts = ops.generate_proposals(
        scores, deltas, shapes, anchors, anchors, pixel_offset=False
    )
    levels, per_image, restore = ops.distribute_fpn_proposals(
        rois, counts, min_level=0, max_level=1, refer_level=1, refer_scale=4, pixel_offset=False
    )
    pooled = [ops.roi_align(x, *level) for level in zip(levels, per_image)]
    assert rois.shape == (-1, 4) and pooled[0].shape == (-1, 1, 1, 1)
    feed = {
        "scores": np.tile([[[1]], [[2]]], (2, 1, 1, 1)),
        "deltas": np.zeros((2, 8, 1, 1)),
        "shapes": [[8, 8], [0.5, 0.5]],
        "a": [[1, 1, 3, 3], [0, 0, 6, 6]],
        "x": np.arange(8) + np.reshape([0, 100], (2, 1, 1, 1)) + np.zeros((8, 1)),
    }
    feed = {name: np.array(value, "float32") for name, value in feed.items()}
    got = go.Executor(place).run(feed=feed, fetch_list=[rois, restore, *pooled])
    assert_array_equal(got[0], [[0, 0, 6, 6], [1, 1, 3, 3], [0, 0, 0, 0]])
    assert_array_equal(got[1].ravel(), [2, 0, 1])
    # The mean of a ramp is its value at the region's centre.
    assert_allclose(np.concatenate(got[2:]).ravel(), [2, 100.5, 3], rtol=1e-6)


@pytest.mark.parametrize(
    ("box", "counts", "message"),
    [
        ([0, 0, 1, 1], [1, 1], "add up to the 1 boxes"),
        ([0, 0, 1, 1], [2, -1], "cannot be negative"),
        ([0, 0, 1, 1], [1], "each of 2 images"),
        ([0, 0, 1e30, 1], [1, 0], "at most 8 times"),
        ([0, np.nan, 1, 1], [1, 0], "must be finite"),
    ],
)
def test_bad_regions_are_refused(place, box, counts, message):
    inputs = {"X": np.ones((2, 1, 3, 3), "float32"), "ROIs": np.array([box], "float32")}
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op("roi_align", {**inputs, "RoisNum": np.array(counts, "int32")}, {}, place)


LEVELS = {"refer_level": 4, "refer_scale": 224}
COUNTS = {"score_threshold": 0, "nms_top_k": 1, "keep_top_k": 1}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, b: ops.nms(x), r"shape \[count, 4\]"),
        (lambda x, b: ops.nms(b, iou_threshold=-1), "cannot be negative"),
        (lambda x, b: ops.multiclass_nms(b, b, **COUNTS), "expected BBoxes"),
        (lambda x, b: ops.generate_proposals(x, x, b, b, b), "expected BboxDeltas"),
        (lambda x, b: ops.roi_align(x, b, pooled_height=0), "must be positive"),
        (
            lambda x, b: ops.distribute_fpn_proposals(b, min_level=0, max_level=99, **LEVELS),
            "to 31",
        ),
        (lambda x, b: ops.prior_box(x, x, min_sizes=[1], max_sizes=[2, 3]), "as many max_sizes"),
        (lambda x, b: ops.prior_box(x, x, min_sizes=[1], aspect_ratios=[0]), "must be positive"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [-1, 3, 5, 5]), go.data("b", [-1, 4]))
