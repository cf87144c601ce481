import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go

INF, NAN = math.inf, math.nan
# Each op's values, then its slopes, at minus and plus infinity.
LIMITS = {
    "tanh": (-1, 1, 0, 0),
    "sigmoid": (0, 1, 0, 0),
    "logsigmoid": (-INF, 0, 1, 0),
    "softplus": (0, INF, 0, 1),
    "softsign": (-1, 1, 0, 0),
    "relu": (0, INF, 0, 1),
    "relu6": (0, 6, 0, 0),
    "brelu": (0, 24, 0, 0),
    "leaky_relu": (-INF, INF, 0.02, 1),
    "thresholded_relu": (0, INF, 0, 1),
    "elu": (-1, INF, 0, 1),
    "celu": (-1, INF, 0, 1),
    "selu": (-1.7580993, INF, 0, 1.050701),
    "gelu": (0, INF, 0, 1),
    "silu": (0, INF, 0, 1),
    "swish": (0, INF, 0, 1),
    "mish": (0, INF, 0, 1),
    "hard_sigmoid": (0, 1, 0, 0),
    "hard_swish": (0, INF, 0, 1),
    "softshrink": (-INF, INF, 1, 1),
    "hard_shrink": (-INF, INF, 1, 1),
}


@pytest.mark.parametrize("op", LIMITS)
def test_limits_and_nan(op, place, main):
    x = go.data("x", [-1], "float32")
    y = getattr(go.ops, op)(x)
    [dx] = go.gradients([y], [x])
    feed = {"x": np.float32([-INF, INF, NAN, -3e38, 3e38])}
    values, slopes = go.Executor(place).run(main, feed, [y, dx])
    assert_allclose(values[:3], [*LIMITS[op][:2], NAN], rtol=1e-6)
    assert np.isfinite(values[3:]).all()
    assert_allclose(slopes[[0, 1, 3, 4]], LIMITS[op][2:] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("op", "slope", "curvature"),
    [
        ("softplus", 0.5, 0.25),
        ("logsigmoid", 0.5, -0.25),
        ("silu", 0.5, 0.5),
        ("gelu", 0.5, math.sqrt(2 / math.pi)),
        ("mish", 0.6, 0.64),
        ("relu", 0, 0),
    ],
)
def test_derivatives_at_zero(op, slope, curvature, main):
    x = go.data("x", [1], "float64")
    [first] = go.gradients([getattr(go.ops, op)(x)], [x])
    [second] = go.gradients([first], [x])
    found = go.Executor("reference").run(main, {"x": np.zeros(1)}, [first, second])
    assert_allclose(found, [[slope], [curvature]], rtol=1e-12)


def test_tanh_saturates_and_keeps_the_sign_of_zero(place):
    out = go.run_op("tanh", {"X": np.float32([60, -60, INF, -0.0, 1e-42])}, place=place)["Out"]
    assert out.tobytes() == np.float32([1, -1, 1, -0.0, 1e-42]).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_tanh_over_every_magnitude(dtype, place):
    sizes = np.concatenate([np.geomspace(1e-38, 3e7, 4001), np.linspace(0, 12, 4001)])
    with np.errstate(over="ignore"):
        x = np.concatenate([sizes, -sizes]).astype(dtype).reshape(2, -1, 2)
    out = go.run_op("tanh", {"X": x}, place=place)["Out"]
    assert out.dtype == dtype
    limits = ml_dtypes.finfo(dtype)
    rtol = float(limits.eps) * (4 if dtype is np.float32 else 0.51)
    assert_allclose(
        out.astype(float), np.tanh(x.astype(float)), rtol, float(limits.smallest_subnormal)
    )


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64"])
def test_tanh_of_integers_is_float32(dtype, place):
    out = go.run_op("tanh", {"X": np.array([0, 1], dtype)}, place=place)["Out"]
    assert out.dtype == np.float32
    assert_allclose(out, [0, math.tanh(1)], rtol=1e-6)


def test_tanh_in_place(place, main):
    x = go.data("x", [-1, 3], "float32")
    assert go.ops.tanh(x, out=x) is x
    fed = np.float32([[-214748, 0.5, 3450]])
    [out] = go.Executor(place).run(main, {"x": fed}, [x])
    assert_allclose(out, [[-1, math.tanh(0.5), 1]], rtol=1e-6)
    assert_array_equal(fed, [[-214748, 0.5, 3450]])


def test_prelu_keeps_the_dtype_of_x_and_a_finite_slope_gradient(place):
    inputs = {"X": np.float16([[-2, INF]]), "Alpha": np.float32([0.25, 0.5])}
    attrs = {"mode": "channel"}
    out = go.run_op("prelu", inputs, attrs, place)["Out"]
    assert_array_equal(out, np.float16([[-0.5, INF]]), strict=True)
    grads = go.run_op("prelu_grad", inputs | {"Out@GRAD": np.ones_like(out)}, attrs, place)
    assert_array_equal(grads["Alpha@GRAD"], [-2, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: go.ops.celu(x, alpha=0), "alpha cannot be 0"),
        (lambda x: go.ops.softplus(x, beta=0), "beta cannot be 0"),
        (lambda x: go.ops.softshrink(x, lambda_=-1), "lambda cannot be negative"),
        (lambda x: go.ops.hardtanh(x, t_min=2, t_max=1), "t_min must not exceed"),
        (lambda x: go.ops.hardswish(x, scale=0), "scale must be positive"),
        (lambda x: go.ops.prelu(x, x, mode="channel"), "needs 3 slopes, got 6"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [2, 3], "float32"))
