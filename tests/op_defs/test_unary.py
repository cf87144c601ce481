import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go

BIG = 2**62 + 1


@pytest.mark.parametrize(
    ("op", "x", "attrs", "expected"),
    [
        (
            "cast",
            np.float32([1.007]),
            {"out_dtype": "bfloat16"},
            np.array([1.0078125], ml_dtypes.bfloat16),
        ),
        (
            "cast",
            np.float32([-1.9, np.nan, 1e30]),
            {"out_dtype": "int32"},
            np.int32([-1, 0, 2**31 - 1]),
        ),
        ("cast", np.float32([-0.0, 0.25, np.nan]), {"out_dtype": "bool"}, np.bool_([0, 1, 1])),
        ("round", np.float32([0.5, 1.5, 2.5, -2.5]), {}, np.float32([0, 2, 2, -2])),
        ("round", np.float32([0.25, 3e38]), {"decimals": 1}, np.float32([0.2, 3e38])),
        ("round", np.float32([25, 35]), {"decimals": -1}, np.float32([20, 40])),
        ("log2", np.float32(2.0 ** np.arange(-99, 99)), {}, np.arange(-99, 99, dtype="float32")),
        ("log10", np.float64([0, 1, 1e3, 1e6]), {}, np.float64([-np.inf, 0, 3, 6])),
        ("floor", np.int64([BIG]), {}, np.int64([BIG])),
        ("scale", np.int64([BIG]), {"scale": 1.9, "bias": 2}, np.int64([BIG + 2])),
        ("increment", np.int64([BIG]), {}, np.int64([BIG + 1])),
        ("clip", np.int64([-5, BIG]), {"min": -2.5, "max": 1e30}, np.int64([-2, BIG])),
        (
            "clip",
            np.float32([np.nan, -np.inf, 9]),
            {"min": 0, "max": 1},
            np.float32([np.nan, 0, 1]),
        ),
        ("pow", np.int32([-1, 1, 2]), {"factor": -3}, np.int32([-1, 1, 0])),
        ("sign", np.float32([np.nan, -3, 0]), {}, np.float32([np.nan, -1, 0])),
        ("rsqrt", np.float32([0, -1, np.inf]), {}, np.float32([np.inf, np.nan, 0])),
    ],
)
def test_exact_values(op, x, attrs, expected, place):
    assert_array_equal(go.run_op(op, {"X": x}, attrs, place)["Out"], expected, strict=True)


@pytest.mark.parametrize(
    ("op", "attrs", "slope"),
    [("abs", {}, 0), ("pow", {"factor": 0}, 0), ("pow", {"factor": 1}, 1), ("clip", {"min": 0}, 1)],
)
def test_gradient_at_zero(op, attrs, slope, place):
    inputs = {"X": np.float32([0]), "Out@GRAD": np.float32([1])}
    assert_array_equal(go.run_op(f"{op}_grad", inputs, attrs, place)["X@GRAD"], [slope])


@pytest.mark.parametrize(
    ("op", "x", "attrs", "message"),
    [
        ("clip", np.float32([1]), {"min": 2, "max": 1}, "min must not exceed max"),
        ("round", np.float32([1]), {"decimals": 400}, "decimals must be -38 to 38"),
        ("scale", np.int8([1]), {"scale": 300}, "300 does not fit in int8"),
        ("scale", np.int32([1]), {"bias": np.inf}, "inf does not fit in int32"),
        ("pow", np.int32([0]), {"factor": -1}, "division by zero"),
    ],
)
def test_bad_input(op, x, attrs, message):
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op(op, {"X": x}, attrs, "reference")


@pytest.mark.parametrize(("dtype", "largest"), [("float16", 65504), ("bfloat16", 255 * 2.0**120)])
def test_nan_to_num_defaults_to_the_limits_of_the_dtype(dtype, largest, place):
    x = np.array([np.nan, np.inf, -np.inf, 2], dtype)
    out = go.run_op("nan_to_num", {"X": x}, place=place)["Out"]
    assert out.astype(float).tolist() == [0, largest, -largest, 2]
