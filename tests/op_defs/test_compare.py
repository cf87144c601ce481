import numpy as np
import pytest

import graphops as go

VALUES = np.float32([np.nan, -np.inf, -0.0, 0.25, np.inf])


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("equal", "00100"),
        ("not_equal", "11011"),
        ("less_than", "01000"),
        ("less_equal", "01100"),
        ("greater_than", "00011"),
        ("greater_equal", "00111"),
        ("logical_or", "11011"),
    ],
)
def test_special_values_against_zero(op, expected, place):
    out = go.run_op(op, {"X": VALUES, "Y": np.zeros(5, "float32")}, place=place)["Out"]
    assert out.tolist() == [digit == "1" for digit in expected]


def test_large_integers_are_compared_exactly(place):
    inputs = {"X": np.int64([2**62]), "Y": np.int64([2**62 + 1])}
    assert go.run_op("less_than", inputs, place=place)["Out"].all()


def test_bitwise_ops_refuse_floats():
    with pytest.raises(TypeError, match=r"bitwise_not.*got float32"):
        go.run_op("bitwise_not", {"X": VALUES})


@pytest.mark.parametrize(
    ("is_arithmetic", "expected"), [(True, [-128, -64, -1, -1, -1]), (False, [-128, 64, 1, 0, 0])]
)
def test_a_right_shift_fills_with_the_sign_or_with_zeros(is_arithmetic, expected, place):
    inputs = {"x": np.int8([-128]), "y": np.int8([0, 1, 7, 8, -128])}
    out = go.run_op("bitwise_right_shift", inputs, {"is_arithmetic": is_arithmetic}, place)["out"]
    assert out.tolist() == expected
