import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go

INF, NAN = math.inf, math.nan


def run(op, x, place, **attrs):
    return go.run_op(op, {"X": x}, attrs, place)["Out"]


def gradient(op, x, upstream, place, **attrs):
    return go.run_op(f"{op}_grad", {"X": x, "Out@GRAD": upstream}, attrs, place)["X@GRAD"]


@pytest.mark.parametrize(
    ("values", "some", "every"),
    [([0.0, -0.0], False, False), ([0.25], True, True), ([], False, True), ([NAN, 0], True, False)],
)
def test_truth_of_floats(values, some, every, place):
    assert_array_equal(run("reduce_any", np.float32(values), place), some, strict=True)
    assert_array_equal(run("reduce_all", np.float32(values), place), every, strict=True)


@pytest.mark.parametrize("shape", [(), (1024,), (32, 1024), (8, 4, 8, 1024)])
def test_any_finds_a_lone_true(shape, place):
    x = np.zeros(shape, bool)
    assert not run("reduce_any", x, place, reduce_all=True)
    x.flat[-1] = True
    assert_array_equal(run("reduce_any", x, place, reduce_all=True), True, strict=True)
    for keep in (False, True):
        expected = x.any(-1, keepdims=keep) if shape else x
        assert_array_equal(
            run("reduce_any", x, place, dim=-1, keep_dim=keep), expected, strict=True
        )


@pytest.mark.parametrize("old_shape", [[4, 6], [6], []])
def test_any_resizes_its_out(old_shape, place, main):
    x, out = go.data("x", [-1, 6], "bool"), go.data("out", old_shape, "bool")
    go.ops.any(x, dim=1, out=out)
    feed = {"x": np.eye(4, 6, 3, dtype=bool), "out": np.ones(old_shape, bool)}
    [found] = go.Executor(place).run(main, feed, [out])
    assert out.shape == (-1,)
    assert found.tolist() == [True, True, True, False]


@pytest.mark.parametrize("op", ["reduce_max", "reduce_min"])
def test_nan_survives_at_every_length_and_position(op, place):
    for length in [*range(1, 35), 63, 64, 65, 257]:
        lone = np.eye(length, dtype=bool)
        assert np.isnan(run(op, np.float32(np.where(lone, NAN, 7)), place, dim=1)).all()
        assert np.isnan(run(op, np.float32(np.where(lone, NAN, 7)), place, dim=0)).all()
    assert np.isnan(run(op, np.float32([NAN, NAN, NAN, 7]), place))


def test_products_have_a_gradient_at_zero(place):
    x = np.float32([2, 0, 5])
    assert_array_equal(gradient("reduce_prod", x, np.float32(1), place), [0, 10, 0])
    assert_array_equal(gradient("cumprod", x, np.ones_like(x), place, dim=0), [1, 12, 0])


def test_sum_of_a_transposed_view(place):
    x = np.float32([[0, 1, 2], [3, 4, 5]]).T
    assert_array_equal(run("reduce_sum", x, place, dim=1), [3, 5, 7])


def test_sums_are_wider_than_their_terms(place):
    assert_array_equal(run("reduce_sum", np.int8([100] * 3), place), np.int64(300), strict=True)
    assert run("reduce_sum", np.ones(1024, ml_dtypes.bfloat16), place) == 1024
    assert run("cumsum", np.ones(1024, ml_dtypes.bfloat16), place)[-1] == 1024
    assert run("mean", np.full(100_000, 3, "float16"), place) == 3


def test_logsumexp_at_the_extremes(place):
    x = np.float32([[1000, 1000], [-INF, -INF], [INF, 0], [-INF, -1000], [NAN, 0]])
    expected = [1000 + math.log(2), -INF, INF, -1000, NAN]
    assert_allclose(run("logsumexp", x, place, axis=1), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("tensors", "ord", "expected"),
    [
        ([[3, 4], [], [5, 12]], 2, [5, 0, 13]),
        ([[2, 3, 6], [1, 0]], -1, [1, 0]),
        ([[0, NAN, -2], []], 0, [2, 0]),
        ([[1, -7], [1, NAN]], INF, [7, NAN]),
        ([[3, -2], [1, NAN]], -INF, [2, NAN]),
        ([[300, 400], [0, 0], [INF, 1], []], 20, [400 * (1 + 0.75**20) ** 0.05, 0, INF, 0]),
    ],
)
def test_foreach_norm_orders(tensors, ord, expected, place):
    out = run("foreach_norm", [*map(np.float32, tensors)], place, ord=ord)
    assert_allclose(out, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "ord", "expected"),
    [
        ([5, -5, 1], INF, [0.5, -0.5, 0]),
        ([0, 0, 0], 2, [0, 0, 0]),
        ([0, 0, 0], 3, [0, 0, 0]),
        ([-2, 0, 3], 1, [-1, 0, 1]),
        ([4, 0, -4], 0.5, [2, 0, -2]),
        ([4, 0, -4], 0, [0, 0, 0]),
    ],
)
def test_foreach_norm_gradient_at_ties_and_zeros(x, ord, expected, place):
    [found] = gradient("foreach_norm", [np.float32(x)], [np.float32(1)], place, ord=ord)
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "ord"), [("float32", 2), ("float16", 1), ("bfloat16", 2)])
def test_foreach_norm_of_many_tensors_in_float32(dtype, ord, place):
    rng = np.random.default_rng(0)
    xs = [rng.normal(size=rng.integers(1, 100, 2)).astype(dtype) for _ in range(50)]
    out = run("foreach_norm", xs, place, ord=ord, dtype="float32")
    assert {(y.shape, y.dtype.name) for y in out} == {((), "float32")}
    assert_allclose(out, [(np.abs(x.astype(float)) ** ord).sum() ** (1 / ord) for x in xs], 1e-5)


def test_foreach_norm_rounds_each_tensor_to_its_own_dtype(place):
    xs = [np.float16([300] * 4), np.float16([60000] * 4), np.float64([60000] * 4)]
    out = run("foreach_norm", xs, place)
    assert [(y.item(), y.dtype) for y in out] == [(600, "f2"), (INF, "f2"), (120000, "f8")]


@pytest.mark.parametrize(
    ("op", "x", "attrs", "message"),
    [
        ("reduce_any", np.ones((2, 3)), {"dim": [2]}, "axis 2 is out of range"),
        ("reduce_sum", np.ones((2, 3)), {"dim": [1, -1]}, "same axis twice"),
        ("reduce_max", np.ones((0, 3)), {}, "is empty and has no maximum"),
        ("p_norm", np.ones(3), {"porder": NAN}, "cannot be NaN"),
        ("foreach_norm", [], {}, "empty list"),
        ("foreach_norm", [np.int32([1])], {}, "got int32"),
        ("foreach_norm", [np.ones(0)], {"ord": INF}, "no norm of order inf"),
        ("foreach_norm", [np.ones(1)], {"dtype": "float32"}, "may only widen"),
        ("foreach_norm", [np.float16([1])], {"dtype": "bfloat16"}, "may only widen"),
    ],
)
def test_bad_input(op, x, attrs, message):
    with pytest.raises(go.GraphOpsError, match=message):
        run(op, x, "reference", **attrs)
