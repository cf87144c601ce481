import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphops as go

nan, inf, EULER = np.nan, np.inf, np.euler_gamma


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "values"),
    [
        ("lgamma", {1: 0, 2: 0, 0: inf, -3: inf, inf: inf, -inf: inf}),
        ("lgamma", {n: math.log(math.factorial(n - 1)) for n in range(3, 14)}),
        ("lgamma", {0.5: math.log(math.pi) / 2, -0.5: math.log(4 * math.pi) / 2}),
        ("lgamma", {1 + 2**-20: -EULER * 2**-20 + math.pi**2 / 12 * 2**-40 - 0.400686 * 2**-60}),
        ("digamma", {1: -EULER, 0.5: -EULER - math.log(4), 4: 11 / 6 - EULER, 0: -inf, -2: nan}),
        ("digamma", {-0.75: 4 / 3 - EULER - math.pi / 2 - math.log(8), inf: inf, -inf: nan}),
        ("erfinv", {0: 0, 1: inf, -1: -inf, 1.5: nan, 2**-80: 2**-81 * math.sqrt(math.pi)}),
        ("erfinv", {0.5: 0.4769362762044699, -1 + 2**-24: -3.832506856900711}),
    ],
)
def test_known_values(op, values, dtype, place):
    out = go.run_op(op, {"X": np.array([*values], dtype)}, place=place)["Out"]
    assert_allclose(out, [*values.values()], rtol=8 * np.finfo(dtype).eps)


def test_logit_limits_its_input_unless_eps_is_zero(place):
    inputs = {"X": np.float64([-1, 0, 0.5, 2])}
    limited, plain = (go.run_op("logit", inputs, {"eps": eps}, place)["Out"] for eps in (0.25, 0))
    assert_allclose(limited, np.log([1 / 3, 1 / 3, 1, 3]))
    assert_allclose(plain, [nan, -inf, 0, nan])


def test_logit_has_no_gradient_where_it_has_no_value(place):
    inputs = {"X": np.float64([-1, 0, 0.5, 2]), "Out@GRAD": np.ones(4)}
    slope = go.run_op("logit_grad", inputs, {"eps": 0.0}, place)["X@GRAD"]
    assert_allclose(slope, [nan, inf, 4, nan])


@pytest.mark.parametrize("op", ["asinh", "atanh", "erfinv", "sinh"])
def test_an_odd_function_keeps_the_sign_of_zero(op, place):
    out = go.run_op(op, {"X": np.float32([0.0, -0.0])}, place=place)["Out"]
    assert out.tolist() == [0, 0] and np.signbit(out).tolist() == [False, True]
