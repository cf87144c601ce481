import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go


def run(op, x, y, place, **attrs):
    return go.run_op(f"elementwise_{op}", {"X": x, "Y": y}, attrs, place)["Out"]


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("div", [-3, -3, 3, 2**61, -(2**63)]),
        ("floordiv", [-4, -4, 3, 2**61, -(2**63)]),
        ("mod", [1, -1, -1, 1, 0]),
    ],
)
def test_integer_division(op, expected, place):
    x, y = np.int64([-7, 7, -7, 2**62 + 1, -(2**63)]), np.int64([2, -2, -2, 2, -1])
    assert_array_equal(run(op, x, y, place), np.int64(expected), strict=True)
    with pytest.raises(ZeroDivisionError, match=f"elementwise_{op}"):
        run(op, x, np.int64([1, 1, 0, 1, 1]), place)


def test_integer_powers(place):
    x, y = np.int32([2, -1, 3, 0]), np.int32([-1, -3, 4, 0])
    assert_array_equal(run("pow", x, y, place), [0, -1, 81, 1])
    with pytest.raises(ZeroDivisionError):
        run("pow", x, y - 1, place)


def test_a_float_over_an_integer_zero_is_infinite(place):
    out = run("div", np.float32([1, 0]), np.int32([0, 0]), place)
    assert_array_equal(out, np.float32([np.inf, np.nan]), strict=True)


def test_axis_aligns_either_operand_under_an_unknown_batch(place, main):
    x, y = go.data("x", [-1, 3, 2], "float32"), go.data("y", [3], "float32")
    outs = [go.ops.subtract(x, y, axis=1), go.ops.subtract(y, x, axis=1)]
    assert [out.shape for out in outs] == [(-1, 3, 2)] * 2
    a, b = np.arange(24, dtype="float32").reshape(4, 3, 2), np.float32([100, 200, 300])
    found = go.Executor(place).run(main, {"x": a, "y": b}, outs)
    assert_array_equal(found, [a - b[:, None], b[:, None] - a])


@pytest.mark.parametrize("op", ["max", "min"])
def test_extremes_propagate_nan_and_share_ties(op, place):
    assert np.isnan(run(op, np.float32([np.nan, 1]), np.float32([1, np.nan]), place)).all()
    inputs = dict.fromkeys(["X", "Y", "Out@GRAD"], np.float32([4]))
    grads = go.run_op(f"elementwise_{op}_grad", inputs, place=place)
    assert grads["X@GRAD"] == grads["Y@GRAD"] == 2


def test_add_n_rounds_once(place):
    terms = [np.float16([2048]), np.float16([1]), np.float16([1])]
    assert go.run_op("sum", {"X": terms}, place=place)["Out"] == 2050


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x, y: go.ops.add(x, y), "do not broadcast"),
        (lambda x, y: go.ops.add(x, y, axis=2), "axis must be -1 to 1"),
        (lambda x, y: go.ops.add_n([x, y]), "must have one shape"),
        (lambda x, y: go.ops.where(x, x, x), "Condition must be one of bool"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [2, 3], "float32"), go.data("y", [2], "float32"))


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("fmax", [1, 2, np.nan, 5]),
        ("fmin", [1, 2, np.nan, -0.0]),
        ("heaviside", [1, np.nan, np.nan, 5]),
    ],
)
def test_nan_on_either_side(op, expected, place):
    x, y = np.float32([1, np.nan, np.nan, -0.0]), np.float32([np.nan, 2, np.nan, 5])
    assert_array_equal(run(op, x, y, place), np.float32(expected), strict=True)


def test_copysign_reads_the_sign_of_a_zero(place):
    inputs = {"x": np.float16([2, -2, np.inf]), "y": np.float16([-0.0, 0.0, -1])}
    assert go.run_op("copysign", inputs, place=place)["out"].tolist() == [-2, 2, -np.inf]
