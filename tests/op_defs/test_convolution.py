"""Convolution, pooling and resampling."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops
from graphops.testing import check_op

rng = np.random.default_rng(0)


def test_grouped_dilated_convolution_for_any_batch(place):
    x, w = go.data("x", [-1, 4, 5, 5], "float64"), go.data("w", [2, 2, 2, 2], "float64")
    y = ops.conv2d(x, w, groups=2, dilations=[2, 2], strides=[2, 2])
    [dw] = go.gradients(y, w)
    assert y.shape == (-1, 2, 2, 2)
    executor = go.Executor(place)
    for batch in (3, 1, 0):
        xs, ws = rng.normal(size=(batch, 4, 5, 5)), rng.normal(size=w.shape)
        out, gradient = np.zeros((batch, 2, 2, 2)), np.zeros(w.shape)
        for n, group, i, j in np.ndindex(out.shape):
            met = xs[n, 2 * group : 2 * group + 2, 2 * i : 2 * i + 3 : 2, 2 * j : 2 * j + 3 : 2]
            out[n, group, i, j] = (met * ws[group]).sum()
            gradient[group] += met
        for got, want in zip(executor.run(None, {"x": xs, "w": ws}, [y, dw]), [out, gradient]):
            assert_allclose(got, want, strict=True)


@pytest.mark.parametrize("rank", [2, 3])
def test_transposed_convolution_is_the_adjoint_of_convolution(rank):
    x, w = rng.normal(size=(2, 4, *[8, 7, 6][:rank])), rng.normal(size=(6, 2, *[3, 2, 2][:rank]))
    attrs = {"strides": [2, 3, 2], "paddings": [1, 0, 2], "dilations": [1, 2, 1]}
    attrs = {name: values[:rank] for name, values in attrs.items()} | {"groups": 2}
    y = go.run_op(f"conv{rank}d", {"Input": x, "Filter": w}, attrs, "reference")["Output"]
    attrs["output_size"] = x.shape[2:]
    back = go.run_op(f"conv{rank}d_transpose", {"Input": y, "Filter": w}, attrs, "reference")
    assert_allclose(np.vdot(x, back["Output"]), np.vdot(y, y))


def test_a_transposed_convolution_holds_little_but_its_products():
    inputs = {"Input": np.ones((2, 8, 12, 12, 12)), "Filter": np.ones((8, 8, 3, 3, 3))}
    tracemalloc.start()
    go.run_op("conv3d_transpose", inputs, {"strides": 2}, "reference")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 27 * inputs["Input"].nbytes


def test_the_mask_of_max_pooling_names_the_first_maximum_and_never_padding(place):
    x = np.float32([[[[-np.inf, 5, 5], [-np.inf, 7, 7]]]])
    attrs = {"ksize": 2, "strides": [1, 2], "paddings": 1}
    mask = go.run_op("max_pool2d_with_index", {"X": x}, attrs, place)["Mask"]
    assert_array_equal(mask, np.int32([[[[0, 1], [0, 4], [3, 4]]]]), strict=True)


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_no_window_starts_past_the_edge(place, kind):
    attrs = {"pooling_type": kind, "ksize": 1, "strides": 2, "ceil_mode": True}
    out = go.run_op("pool2d", {"X": np.ones((1, 1, 4, 4), "float32")}, attrs, place)["Out"]
    assert_array_equal(out, np.ones((1, 1, 2, 2), "float32"), strict=True)


def test_max_pooling_keeps_nan_and_gives_a_tie_to_the_first(place):
    x = np.float32([[[[1, 5, 9, 2], [5, 5, np.nan, 3]]]])
    attrs = {"pooling_type": "max", "ksize": 2, "strides": 2}
    assert_array_equal(go.run_op("pool2d", {"X": x}, attrs, place)["Out"], [[[[5, np.nan]]]])
    grads = go.run_op("pool2d_grad", {"X": x, "Out@GRAD": [[[[1.0, 10.0]]]]}, attrs, place)
    assert_array_equal(grads["X@GRAD"], [[[[0, 1, 0, 0], [0, 0, 10, 0]]]])


def test_nearest_positions_are_exact(place):
    """In floating point, 49 * (2 / 98) is just below 1."""
    attrs = {"out_h": 1, "out_w": 98, "align_corners": False}
    out = go.run_op("nearest_interp_v2", {"X": [[[[0.0, 1.0]]]]}, attrs, place)["Out"]
    assert_array_equal(out.ravel(), [0] * 49 + [1] * 49)


@pytest.mark.parametrize(("padding", "far"), [("zeros", [0, 0]), ("border", [2, 1])])
def test_grid_points_may_be_far_away_or_nan(place, padding, far):
    inputs = {"X": [[[[1.0, 2.0]]]], "Grid": [[[[1e30, 0], [-1e30, 0], [np.nan, 0], [0, 0]]]]}
    out = go.run_op("grid_sampler", inputs, {"padding_mode": padding}, place)["Output"]
    assert_array_equal(out.ravel(), [*far, np.nan, 1.5])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, w: ops.conv2d(x, w, groups=2), "does not fit 4 channels in 2 groups"),
        (lambda x, w: ops.conv2d(x, w, groups=0), "0 groups"),
        (lambda x, w: ops.conv2d(x, w, strides=[0, 1]), "strides must be 2 positive"),
        (lambda x, w: ops.conv2d(x, w, paddings=[1, 1, 1]), "paddings must be"),
        (lambda x, w: ops.conv2d(x, w, dilations=3), "does not fit in"),
        (lambda x, w: ops.conv2d(x, w, paddings=2**40), "too large"),
        (lambda x, w: ops.conv3d(x, w), "expected NCDHW data"),
        (lambda x, w: ops.conv2d_transpose(x, w, output_size=[9, 9]), r"exceed \[7, 7\]"),
        (lambda x, w: ops.pool2d(x, pooling_type="max", ksize=6), "does not fit"),
        (lambda x, w: ops.pool2d(x, pooling_type="avg", ksize=2, paddings=2), "less than ksize"),
        (lambda x, w: ops.pool2d(x, pooling_type="avg"), "ksize must be"),
        (lambda x, w: ops.bilinear_interp(x, out_h=3), "give out_w or scale"),
        (lambda x, w: ops.nearest_interp(x, scale=np.inf), "finite"),
        (lambda x, w: ops.grid_sample(x, w), "expected X"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [-1, 4, 5, 5]), go.data("w", [4, 4, 3, 3]))


@pytest.mark.parametrize("case", ["sample0", "sample1", "sample3"])
def test_a_grid_sample_is_judged_at_nearly_every_element(case):
    for result in check_op("grid_sampler", "reference", ["float32"], cases=case).results[:2]:
        assert result.status == "pass" and result.unjudged < result.elements / 10
