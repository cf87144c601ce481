import numpy as np
import pytest

import graphops as go
from graphops import ops


def quantized(place, x, scale, zero_point=None, **attrs):
    inputs = {"X": np.float32(x), "Scale": np.float32(scale), "ZeroPoint": zero_point}
    return go.run_op("quantize_linear", inputs, attrs, place)["Y"]


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({}, [0, 0, 2, -2, 127, -128]),
        ({"qmax": 7}, [0, 0, 2, -2, 7, -8]),
        ({"round_type": 1}, [0, 1, 2, -3, 127, -127]),
        ({"bit_length": 4, "out_dtype": "uint8"}, [0, 0, 2, 0, 15, 0]),
        ({"out_dtype": "float8_e4m3fn"}, [0.5, 0.5, 1.5, -2.5, 288, -448]),
    ],
)
def test_halves_and_limits(attrs, expected, place):
    x = [0.49999997, 0.5, 1.5, -2.5, 300, -np.inf]
    out = quantized(place, x, 1, scale_is_step=True, **attrs)
    assert out.dtype == attrs.get("out_dtype", "float32")
    assert out.astype(float).tolist() == expected


def test_the_zero_point_is_added_after_rounding(place):
    out = quantized(place, [1, 3], 2, np.int8(1), scale_is_step=True, out_dtype="int8")
    assert out.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("dtype", "qmax"),
    [("int8", 127), ("uint8", 255), ("float8_e4m3fn", 448), ("float8_e5m2", 57344)],
)
def test_each_blocks_largest_value_becomes_qmax_and_comes_back(dtype, qmax, place):
    x, scale = [[3, 0, 0, 0, 8], [0, 5, 2, 0, 0]], np.float32([[3, 0, 8], [5, 2, 0]])
    codes = quantized(place, x, scale, block_shape=[2], out_dtype=dtype)
    assert codes.astype(float).tolist() == (qmax * np.sign(x)).tolist()
    back = go.run_op("dequantize_linear", {"X": codes, "Scale": scale}, {"block_shape": [2]}, place)
    assert back["Y"].tolist() == x


def test_a_scaled_product_mixes_formats_and_has_a_short_last_block(place):
    inputs = {
        "X": np.array([[448, 448, 1]], "float8_e4m3fn"),
        "Y": np.array([[512], [2**-9], [3]], "float8_e5m2"),
        "ScaleX": np.float32([[1, 10]]),
        "ScaleY": np.float32(2),
    }
    out = go.run_op("scaled_matmul", inputs, {"block_size": 2}, place)["Out"]
    assert out.tolist() == [[2 * (448 * 512 + 448 / 512 + 30)]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.quantize_linear(x(4, 6), x(6)), "each of the 4 channels"),
        (lambda x: ops.quantize_linear(x(4, 6), x(4), quant_axis=2), "X has 2 axes"),
        (lambda x: ops.quantize_linear(x(4, 6), x(4), quant_axis=-1), "must be one value"),
        (lambda x: ops.dequantize_linear(x(4, 6), x(4, 1), block_shape=[4]), r"shape \[4, 2\]"),
        (lambda x: ops.quantize_linear(x(4), x(1), block_shape=[0]), "positive sizes"),
        (lambda x: ops.quantize_linear(x(4), x(1), qmax=200, out_dtype="int8"), "not fit in int8"),
        (lambda x: ops.quantize_linear(x(4), x(1), qmin=5, qmax=5), "above qmin"),
        (lambda x: ops.scaled_matmul(*[x(4, 4).astype("int8")] * 2, x(3, 1), x()), "ScaleX must"),
    ],
)
def test_bad_input_is_refused(main, build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(lambda *shape: main.global_block().create_var(None, shape, "float32"))
