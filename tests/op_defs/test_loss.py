import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go

INF = math.inf


def test_cross_entropy_with_distant_masked_and_ignored_logits(place, main):
    logits, label = go.data("logits", [-1, 3], "float32"), go.data("label", [-1], "int64")
    _, loss = go.ops.softmax_with_cross_entropy(logits, label)
    [slope] = go.gradients([loss], [logits])
    feed = {
        "logits": np.float32([[0, -200, -INF], [1e30, 1e30, -INF], [-INF] * 3]),
        "label": np.int64([1, 0, -100]),
    }
    found = go.Executor(place).run(main, feed, [loss, slope])
    assert_allclose(found[0], [[200], [math.log(2)], [0]], rtol=1e-6)
    assert_allclose(found[1], [[1, -1, 0], [-0.5, 0.5, 0], [0, 0, 0]], rtol=1e-6)


def test_a_soft_label_of_zero_cancels_a_masked_logit(place):
    inputs = {"Logits": np.float32([[0, 0, -INF]]), "Label": np.float32([[1, 0, 0]])}
    op, attrs = "softmax_with_cross_entropy", {"soft_label": True}
    assert_allclose(go.run_op(op, inputs, attrs, place)["Loss"], [[math.log(2)]], rtol=1e-6)
    grads = go.run_op(f"{op}_grad", inputs | {"Loss@GRAD": np.float32([[1]])}, attrs, place)
    assert_allclose(grads["Logits@GRAD"], [[-0.5, 0.5, 0]], rtol=1e-6)


@pytest.mark.parametrize("label", [3, -1])
@pytest.mark.parametrize(
    ("op", "slot"), [("softmax_with_cross_entropy", "Logits"), ("nll_loss", "X")]
)
def test_a_label_out_of_range_is_an_error(op, slot, label, place):
    with pytest.raises(IndexError, match=f"{op}.*index {label} is out of range"):
        go.run_op(
            op, {slot: np.zeros((2, 3), "float32"), "Label": np.int64([0, label])}, place=place
        )


def test_nll_loss_with_every_label_ignored(place):
    inputs = {"X": np.full((2, 3), -INF, "float32"), "Label": np.int64([-100, -100])}
    out = go.run_op("nll_loss", inputs, place=place)
    assert out["Out"] == out["Total_weight"] == 0


def test_sigmoid_cross_entropy_keeps_small_and_large_losses(place):
    inputs = {"X": np.float32([-50, 50, 1e30, INF, -INF]), "Label": np.float32([0, 1, 0, 1, 0])}
    out = go.run_op("sigmoid_cross_entropy_with_logits", inputs, place=place)["Out"]
    assert_allclose(out, [math.exp(-50), math.exp(-50), 1e30, 0, 0], rtol=1e-6)


def test_bce_loss_at_and_past_the_ends(place):
    x, label = np.float32([0, 1, 0, 1, np.nan]), np.float32([0, 1, 1, 0, 1])
    out = go.run_op("bce_loss", {"X": x, "Label": label}, place=place)["Out"]
    assert_array_equal(out, [0, 0, 100, 100, np.nan])
    with pytest.raises(ValueError, match="X must hold probabilities"):
        go.run_op("bce_loss", {"X": x + 0.5, "Label": label}, place=place)


def test_huber_loss_of_a_huge_residual(place):
    inputs = {"X": np.float32([0, 0]), "Y": np.float32([1e30, -INF])}
    assert_allclose(go.run_op("huber_loss", inputs, {"delta": 2}, place)["Out"], [2e30, INF], 1e-6)
    grads = go.run_op(
        "huber_loss_grad", inputs | {"Out@GRAD": np.float32([1, 1])}, {"delta": 2}, place
    )
    assert_array_equal(grads["X@GRAD"], [-2, 2])


@pytest.mark.parametrize(("target", "log_target"), [([1, 0], False), ([0, -INF], True)])
def test_kldiv_loss_skips_impossible_events(target, log_target, place):
    inputs = {"X": np.float32([-2, -INF]), "Target": np.float32(target)}
    attrs = {"reduction": "sum", "log_target": log_target}
    assert go.run_op("kldiv_loss", inputs, attrs, place)["Loss"] == 2


def test_accuracy_of_the_top_two(place, main):
    scores, label = go.data("scores", [-1, 3], "float32"), go.data("label", [-1, 1], "int64")
    outs = go.ops.accuracy(*go.ops.topk(scores, k=2), label)
    feed = {"scores": np.float32([[1, 2, 3]] * 4), "label": np.int64([[0], [1], [2], [2]])}
    assert go.Executor(place).run(main, feed, list(outs)) == [0.75, 3, 4]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, v: go.ops.huber_loss(x, v), r"Y must have shape \[3, 1\], got \[3\]"),
        (lambda x, v: go.ops.bce_loss(x, v), "Label must have shape"),
        (lambda x, v: go.ops.kldiv_loss(x, x, reduction="avg"), "reduction must be 'none' or"),
        (lambda x, v: go.ops.softmax_with_cross_entropy(x, v), "labels must be integers"),
        (lambda x, v: go.ops.nll_loss(x, v.astype("int64"), v), r"Weight must have shape \[1\]"),
        (lambda x, v: go.ops.label_smooth(x, v), "PriorDist must have 1 elements"),
        (lambda x, v: go.ops.label_smooth(x, epsilon=2), "epsilon must be 0 to 1"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [3, 1], "float32"), go.data("v", [3], "float32"))
