import numpy as np
import pytest

import graphops as go
from graphops.testing import check_grad, gradcheck

rng = np.random.default_rng(0)


def tanh_vjp(g, x):
    return g * (1 - np.tanh(x) ** 2)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def softmax_vjp(g, x):
    return softmax(x) * (g - (g * softmax(x)).sum(-1, keepdims=True))


RIGHT = {
    "tanh": (np.tanh, tanh_vjp),
    "softmax": (softmax, softmax_vjp),
    "relu": (lambda x: np.maximum(x, 0), lambda g, x: g * (x > 0)),
    "loss": (lambda x: np.sum(x * x), lambda g, x: 2 * g * x),
    "log": (lambda x: np.log(x * x + 0.1), lambda g, x: g * 2 * x / (x * x + 0.1)),
}


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize("shape", [(3, 5), (100, 300)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_right_gradient_passes_and_one_wrong_element_is_named(name, shape, dtype):
    fn, vjp = RIGHT[name]
    x = np.random.default_rng(1).normal(size=shape).astype(dtype)
    x[0, :2], x[2, 3] = 0, 1.5
    report = gradcheck(fn, vjp, x)
    assert report.ok, report

    def wrong(g, x):
        dx = vjp(g, x)
        dx[2, 3] *= 1.05
        return dx

    report = gradcheck(fn, wrong, x)
    assert (report.status, report.input, report.index) == ("wrong", 0, (2, 3)), report


def test_a_zero_softmax_gradient_is_wrong():
    assert gradcheck(softmax, lambda g, x: x * 0, rng.normal(size=(64, 64))).status == "wrong"


@pytest.mark.parametrize("size", [20, 5000])
def test_coarse_values_are_too_noisy_and_not_wrong(size):
    def coarse(x):
        return np.tanh(x).astype("bfloat16").astype(np.float64)

    assert gradcheck(coarse, tanh_vjp, rng.normal(size=size)).status == "too noisy"


def test_a_function_that_computes_in_float32_is_still_judged():
    def fn(x):
        return np.tanh(x.astype(np.float32))

    x = rng.normal(size=40)
    assert gradcheck(fn, tanh_vjp, x).ok
    assert gradcheck(fn, lambda g, x: tanh_vjp(g, x) * 1.05, x).status == "wrong"


def test_several_inputs_and_outputs():
    arrays = rng.normal(size=4), np.arange(4), rng.normal(size=4)

    def check(vjp):
        return gradcheck(lambda a, n, b: (a * b, b * n), vjp, *arrays)

    assert check(lambda g, a, n, b: (g[0] * b, None, g[0] * a + g[1] * n)).ok
    assert check(lambda g, a, n, b: (g[0] * b, None, g[0] * a)).input == 2
    with pytest.raises(go.GraphOpsError, match="must return 3 gradients"):
        check(lambda g, a, n, b: g[0] * b)
    with pytest.raises(go.GraphOpsError, match="needs a float array"):
        gradcheck(np.tanh, tanh_vjp, np.arange(3))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_whole_program(main, place, dtype):
    x, w = go.data("x", [-1, 6], dtype), go.data("w", [6, 4], dtype)
    hidden = go.ops.tanh(go.ops.matmul(x, w))
    out = go.ops.softmax(hidden) * hidden
    feed = {"x": rng.normal(size=(5, 6)).astype(dtype), "w": rng.normal(size=(6, 4)).astype(dtype)}
    before = str(main)
    report = check_grad(main, feed, out, [x, w], place)
    assert [result.status for result in report.results] == ["pass", "pass"], report
    assert str(main) == before


def test_a_program_whose_gradient_is_cut_fails(main):
    x = go.data("x", [5], "float64")
    factor = go.ops.tanh(x)
    factor.stop_gradient = True
    report = check_grad(main, {"x": rng.normal(size=5)}, x * factor, x, "reference")
    assert [failure.check for failure in report.failures] == ["rule"]
