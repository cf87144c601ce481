import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go


def test_norm_computes_past_the_range_of_float16(place):
    out = go.run_op("norm", {"X": np.float16([[300, 400], [0, 0]])}, place=place)
    assert_array_equal(out["Out"], np.float16([[0.6, 0.8], [0, 0]]), strict=True)
    assert out["Norm"][0] == 500


def test_clip_by_norm_survives_squares_that_overflow(place):
    out = go.run_op("clip_by_norm", {"X": np.float32([3e20, 4e20])}, {"max_norm": 1}, place)
    assert_allclose(out["Out"], [0.6, 0.8], rtol=1e-6)


def test_log_softmax_has_no_floor(place):
    out = go.run_op("log_softmax", {"X": np.float32([0, -100, -np.inf])}, place=place)["Out"]
    assert_allclose(out, [0, -100, -np.inf], atol=1e-40, rtol=0)


def test_softmax_accumulates_past_bfloat16(place):
    out = go.run_op("softmax", {"X": np.zeros(1024, ml_dtypes.bfloat16)}, place=place)["Out"]
    assert (out == 1 / 1024).all()


@pytest.mark.parametrize(
    ("op", "shape", "extra", "attrs"),
    [
        ("layer_norm", (1, 3), {}, {}),
        ("group_norm", (1, 3), {}, {"groups": 1}),
        ("instance_norm", (1, 1, 3), {}, {}),
        ("batch_norm", (3, 1), {"Mean": np.float32([0]), "Variance": np.float32([1])}, {}),
    ],
)
def test_a_large_mean_does_not_cancel_the_variance(op, shape, extra, attrs, place):
    x = np.float32([50000, 50002, 50004]).reshape(shape)
    y = go.run_op(op, {"X": x, **extra}, attrs, place)["Y"]
    assert_allclose(y.ravel(), [-1.2247, 0, 1.2247], atol=1e-4)


def test_float16_input_with_float32_parameters_and_statistics(place):
    inputs = {"X": np.float16([[-300, 300]]), "Scale": np.float32([2, 3])}
    out = go.run_op("layer_norm", inputs, place=place)
    assert_array_equal(out["Y"], np.float16([[-2, 3]]), strict=True)
    assert_array_equal(out["Variance"], np.float32([90000]), strict=True)
    y = go.run_op("rms_norm", inputs, place=place)["Y"]
    assert_array_equal(y, np.float16([[-2, 3]]), strict=True)


def test_batch_norm_tracks_statistics_in_place(place, main):
    x = go.data("x", [-1, 1], "float32")
    mean, variance = go.data("mean", [1], "float32"), go.data("variance", [1], "float32")
    y, *_ = go.ops.batch_norm(
        x, None, None, mean, variance, momentum=0.75, out=(None, mean, variance)
    )
    executor, feed = go.Executor(place), {"mean": np.float32([8]), "variance": np.float32([12])}
    found = executor.run(main, feed | {"x": np.float32([[2], [6]])}, [y, mean, variance])
    assert_allclose(found[0], [[-1], [1]], rtol=1e-5)
    assert_allclose(found[1:], [[7], [10]])
    after_no_rows = executor.run(main, feed | {"x": np.zeros((0, 1), "float32")}, [mean, variance])
    assert_allclose(after_no_rows, [[8], [12]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, v: go.ops.layer_norm(x, v), r"Scale must have 20 elements, got \[3\]"),
        (lambda x, v: go.ops.rms_norm(x, epsilon=-1), "epsilon cannot be negative"),
        (lambda x, v: go.ops.group_norm(x, groups=3), "4 channels do not split into 3 groups"),
        (lambda x, v: go.ops.group_norm(x, groups=0), "groups must be positive"),
        (lambda x, v: go.ops.instance_norm(v), "needs a batch axis and a channel axis"),
        (lambda x, v: go.ops.batch_norm(x, None, None, v, v), "Mean must have 4 elements"),
        (lambda x, v: go.ops.clip_by_norm(x, max_norm=0), "max_norm must be positive"),
        (lambda x, v: go.ops.softmax(x, axis=3), "axis 3 is out of range"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [-1, 4, 5], "float32"), go.data("v", [3], "float32"))
