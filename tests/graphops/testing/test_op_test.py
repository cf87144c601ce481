import unittest

import numpy as np
import pytest
from planted import Kernel, from_both_rounded_outputs, reciprocal, zeros

import graphops as go
from graphops.testing import (
    OpTest,
    OpTestWrapper,
    convert_float_to_uint16,
    convert_uint16_to_float,
    create_test_class,
    supported_dtypes,
)


class NormCases(OpTestWrapper):
    op_name = "norm"

    class TestNorm(OpTest):
        shape, axis = (2, 3, 4, 5), 1

        def setUp(self):
            is_bits = self.in_type == np.uint16
            x = np.random.random(self.shape).astype(np.float32 if is_bits else self.in_type)
            length = np.sqrt(np.sum(x**2, self.axis, keepdims=True) + 1e-8)
            self.op_type, self.attrs = "norm", {"axis": self.axis, "epsilon": 1e-8}
            self.inputs = {"X": convert_float_to_uint16(x) if is_bits else x}
            self.outputs = {"Out": x / length, "Norm": length}

        def test_output(self):
            self.check_output()

        def test_gradient(self):
            self.check_grad(["X"], "Out")

    class TestNormInSlabs(TestNorm):
        shape, axis = (40, 30, 14, 7), -2


for dtype in supported_dtypes("norm"):
    create_test_class(globals(), NormCases, dtype)


def described(op_type, inputs, outputs=None, **attrs):
    test = OpTest()
    test.op_type, test.inputs, test.outputs, test.attrs = op_type, inputs, outputs, attrs
    return test


X = np.random.default_rng(0).normal(size=(4, 9)).astype(np.float32)


def test_classes_are_named_for_their_case_and_dtype():
    assert globals()["TestNormInSlabs_bfloat16"].in_type is np.uint16
    assert globals()["TestNorm_float16"].in_type_str == "float16"


def test_bfloat16_bits_round_to_nearest_in_any_layout():
    values = np.array([[1.005859375, 1.01171875, -1.007]] * 2).T
    bits = convert_float_to_uint16(values)
    assert bits[:, 1].tolist() == [16257, 16258, 49025]
    assert convert_uint16_to_float(bits[:, 0].tolist()).tolist() == [
        1.0078125,
        1.015625,
        -1.0078125,
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_wrong_hand_written_outputs_fail_in_every_dtype(dtype):
    x = X.astype(dtype)
    y = np.tanh(x.astype(np.float64))
    described("tanh", {"X": x}, {"Out": y}).check_output()
    y[2, 3] *= 1.2
    with pytest.raises(AssertionError, match=r"in self.outputs.*1 of 36.*\[2, 3\]"):
        described("tanh", {"X": x}, {"Out": y}).check_output()


def test_a_tolerance_does_not_excuse_a_kernel():
    place = Kernel("tanh", "float32", lambda X, **_: np.tanh(X) * 1.0001)
    with pytest.raises(AssertionError, match="on planted"):
        described("tanh", {"X": X}, {"Out": np.tanh(X)}).check_output_with_place(place, atol=0.1)


def test_a_zero_softmax_gradient_fails():
    with pytest.raises(AssertionError, match="all are 0"):
        place = Kernel("softmax_grad", "float32", zeros)
        described("softmax", {"X": X}).check_grad_with_place(place, ["X"], "Out")


@pytest.mark.parametrize("axis", [0, -1])
def test_the_rule_of_a_sort_passes_among_many_ties(axis):
    x = np.floor(np.random.default_rng(0).random((100, 50, 10)) * 10)
    described("argsort", {"X": x}, axis=axis).check_grad(["X"], "Out")


def test_a_missing_kernel_is_a_skip_with_a_reason():
    with pytest.raises(unittest.SkipTest, match="no float32 norm_grad kernel"):
        place = Kernel("norm", "float32", reciprocal)
        described("norm", {"X": X}).check_grad_with_place(place, ["X"], "Out")


def test_user_defined_gradients_are_those_of_the_mean_or_of_the_given_cotangent():
    test, slope = described("tanh", {"X": X}), 1 - np.tanh(X) ** 2
    test.check_grad(["X"], "Out", user_defined_grads=[slope / X.size])
    test.check_grad(["X"], "Out", user_defined_grads=[slope * X], user_defined_grad_outputs=[X])
    with pytest.raises(AssertionError, match="in user_defined_grads"):
        test.check_grad(["X"], "Out", user_defined_grads=[slope])


def test_members_of_a_list_slot_go_by_their_names():
    inputs = {"X": [("a", X), ("b", X[:1] * 2)]}
    test = described("concat", inputs, {"Out": np.concatenate([X, X[:1] * 2])}, axis=0)
    test.check_output()
    test.check_grad({"b"}, "Out")


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"Out": X.T}, r"shape \[4, 9\], but the test gives \[9, 4\]"),
        ({"Out": X.astype(int)}, "is float32, but the test gives int64"),
        ({"Out": X.astype(np.float16)}, "is float32, but the test gives float16"),
        ({"Output": X}, "did you mean 'Out'"),
        ({}, "nothing to check"),
    ],
)
def test_bad_expected_outputs_are_errors(outputs, message):
    with pytest.raises(go.GraphOpsError, match=message):
        described("tanh", {"X": X}, outputs).check_output()


@pytest.mark.parametrize(
    ("op_type", "x", "inputs", "output", "message"),
    [
        ("tanh", X.astype(np.int32), ["X"], "Out", "only floats have gradients"),
        ("tanh", X, ["x"], "Out", "did you mean 'X'"),
        ("tanh", X, [], "Out", "at least one input"),
        ("norm", X, ["X"], "Norm", "Norm carries no gradient"),
    ],
)
def test_bad_gradient_requests_are_errors(op_type, x, inputs, output, message):
    with pytest.raises(go.GraphOpsError, match=message):
        described(op_type, {"X": x}).check_grad(inputs, output)


@pytest.mark.parametrize(
    "shape", [(8, 64, 14, 14), pytest.param((128, 1024, 14, 14), marks=pytest.mark.full)]
)
def test_one_gradient_element_five_percent_off_is_named(shape):
    index = (shape[0] - 2, 41, 5, 9)

    def kernel(**arguments):
        dx = from_both_rounded_outputs(**arguments)
        dx[index] *= 1.05
        return dx

    test = described("norm", {"X": np.random.default_rng(1).random(shape, np.float32)}, axis=2)
    with pytest.raises(AssertionError, match="wrong in 1 of") as failure:
        test.check_grad_with_place(Kernel("norm_grad", "float32", kernel), ["X"], "Out")
    assert f"worst at {list(index)}" in str(failure.value)


@pytest.mark.parametrize("group", [list, tuple])
@pytest.mark.parametrize("number", [float, np.float32])
def test_a_list_slot_takes_plain_sequences(group, number):
    case = OpTest()
    case.op_type = "foreach_norm"
    case.inputs = {"X": group([np.float32([3, 4]), np.float32([5, 12])])}
    case.outputs = {"Out": [number(5), number(13)]}
    case.check_output_with_place("reference")
    case.outputs = {"Out": [number(5), number(12)]}
    with pytest.raises(AssertionError, match=r"self\.outputs"):
        case.check_output_with_place("reference")


@pytest.mark.filterwarnings("error")
def test_a_misspelt_option_is_reported_and_paddles_own_are_not():
    test = described("tanh", {"X": X}, {"Out": np.tanh(X)})
    test.check_output(check_pir=True, equal_nan=True, inplace_atol=0, check_dygraph=False)
    test.check_grad(["X"], "Out", numeric_place=None, atol=1, only_check_prim=False)
    with pytest.warns(UserWarning, match="did you mean user_defined_grads="):
        test.check_grad(["X"], "Out", user_defined_grad=[X])
    with pytest.warns(UserWarning, match="did you mean no_check_set="):
        test.check_output(no_check_sets=["Out"])
