import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops

N = 100_000


def test_distributions(place):
    """Each bound is five standard errors or more."""
    draws = [
        ops.uniform_random(shape=[N], min=2, max=4),
        ops.gaussian_random(shape=[N], mean=1, std=2),
        ops.randint(shape=[N], low=-2, high=3),
        ops.randperm(n=N),
    ]
    go.seed(0)
    uniform, normal, integers, order = go.Executor(place).run(fetch_list=draws)
    assert_allclose(np.histogram(uniform, 10, (2, 4))[0] / N, 0.1, atol=0.005)
    assert_allclose([np.mean(normal < x) for x in (-3, 1, 3)], [0.0228, 0.5, 0.8413], atol=0.008)
    assert_allclose(np.bincount(integers + 2) / N, [0.2] * 5, atol=0.007)
    assert_array_equal(np.sort(order), np.arange(N))
    series = [uniform, np.roll(uniform, 1), normal, integers, order, np.arange(N)]
    assert_allclose(np.corrcoef(series), np.eye(6), atol=0.016)


def test_runs_differ_unless_seeded(place):
    draws = [ops.uniform_random(shape=[8]), ops.uniform_random(shape=[8], seed=5)]
    executor = go.Executor(place)
    go.seed(1)
    first, second = executor.run(fetch_list=draws), executor.run(fetch_list=draws)
    assert (first[0] != second[0]).all()
    assert_array_equal(first[1], second[1])
    go.seed(1)
    assert_array_equal(executor.run(fetch_list=draws), first)


def test_the_gradient_of_dropout_sees_the_same_mask(place):
    x = go.data("x", [-1])
    y, mask = ops.dropout(x, dropout_prob=0.75, dropout_implementation="upscale_in_train")
    fetches = [y, mask, *go.gradients(y, x)]
    go.seed(0)
    out, kept, gradient = go.Executor(place).run(None, {"x": np.ones(N, "float32")}, fetches)
    assert_allclose(kept.mean(), 0.25, atol=0.007)
    assert_array_equal(out, 4 * kept)
    assert_array_equal(gradient, 4 * kept)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ops.uniform_random(min=1, max=0), "min <= max"),
        (lambda: ops.uniform_random(dtype="int32"), "must be a float type"),
        (lambda: ops.uniform_random(shape=[-1, -1]), "shape"),
        (lambda: ops.gaussian_random(shape=[-1]), "shape"),
        (lambda: ops.gaussian_random(std=-1), "std must be"),
        (lambda: ops.randint(low=3, high=3), "low < high"),
        (lambda: ops.randint(low=0, high=300, dtype="uint8"), "within uint8"),
        (lambda: ops.randperm(n=2**25, dtype="float32"), "hold every number"),
        (lambda: ops.dropout(go.data("x", [3]), dropout_prob=1.5), "from 0 to 1"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build()


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_draws_in_proportion(replacement):
    x = np.tile(np.float32([0, 1, 0, 3, 0]), (4000, 1))
    attrs = {"num_samples": 2, "replacement": replacement, "seed": 1}
    first, second = go.run_op("multinomial", {"X": x}, attrs, "reference")["Out"].T
    assert {*first, *second} == {1, 3}
    assert np.mean(first == 3) == pytest.approx(3 / 4, abs=0.03)
    assert np.mean(first == second) == pytest.approx(10 / 16 * replacement, abs=0.03)


@pytest.mark.parametrize(
    ("x", "words"), [([1, -1, 2], "negative"), ([1, np.nan, 2], "finite"), ([0, 0, 2], "needs 2")]
)
def test_multinomial_refuses_what_is_no_distribution(x, words):
    with pytest.raises(go.GraphOpsError, match=words):
        go.run_op("multinomial", {"X": np.float32(x)}, {"num_samples": 2}, "reference")


def test_half_a_normal_distribution():
    attrs = {"shape": [20000], "a": 0.0, "b": np.inf, "seed": 1}
    y = go.run_op("truncated_gaussian_random", {}, attrs, "reference")["Out"]
    assert y.min() >= 0 and y.mean() == pytest.approx(np.sqrt(2 / np.pi), abs=0.02)
