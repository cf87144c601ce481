import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go

nan, inf = np.nan, np.inf


@pytest.mark.parametrize(("op", "sign"), [("cummax", 1), ("cummin", -1)])
def test_the_latest_of_equal_extremes_wins_and_nan_beats_all(op, sign, place):
    x = sign * np.float32([1, 3, 2, 3, 0, nan, 9, nan])
    result = go.run_op(op, {"x": x}, place=place)
    assert result["indices"].tolist() == [0, 1, 1, 3, 3, 5, 5, 7]
    assert_array_equal(result["out"], x[result["indices"]])
    gradient = go.run_op(f"{op}_grad", {"x": x, "out@GRAD": np.ones_like(x)}, place=place)
    assert gradient["x@GRAD"].tolist() == [1, 2, 0, 2, 0, 2, 0, 1]


def test_logcumsumexp_keeps_what_precedes_a_far_larger_value(place):
    x = np.float32([-inf, -1000, -1000, 1000, -inf, inf, 0])
    out = go.run_op("logcumsumexp", {"X": x}, place=place)["Out"]
    assert_allclose(out, [-inf, -1000, np.log(2) - 1000, 1000, 1000, inf, inf], rtol=1e-7)


def test_a_masked_start_gets_no_gradient(place):
    inputs = {"X": np.array([-inf, 0, 0]), "Out@GRAD": np.ones(3)}
    assert go.run_op("logcumsumexp_grad", inputs, place=place)["X@GRAD"].tolist() == [0, 1.5, 0.5]
