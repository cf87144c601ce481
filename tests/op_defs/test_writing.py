import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go

X = np.float32([[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("reduce", "with_own", "expected"),
    [
        ("assign", True, [1, 2, -5]),
        ("add", True, [1, 2, 2]),
        ("mean", False, [1, 2, -0.5]),
        ("mul", True, [1, 2, -60]),
        ("amax", False, [1, 2, 4]),
    ],
)
def test_put_along_axis_combines_the_values_for_one_element(reduce, with_own, expected):
    inputs = {"Input": X, "Index": [[2, -1]], "Value": np.float32([[4, -5]])}
    attrs = {"Axis": 1, "Reduce": reduce, "Include_self": with_own}
    result = go.run_op("put_along_axis", inputs, attrs, "reference")["Result"]
    assert_array_equal(result, [expected, X[1]])


def test_what_set_value_overwrites_has_no_gradient(place):
    inputs = {"Input": X, "ValueTensor": X[0, :1], "Out@GRAD": X}
    attrs = {"axes": [1], "starts": [2], "ends": [-9], "steps": [-2]}
    grads = go.run_op("set_value_grad", inputs, attrs, place)
    assert_array_equal(grads["Input@GRAD"], [[0, 2, 0], [0, 5, 0]])
    assert_array_equal(grads["ValueTensor@GRAD"], [14])


def test_a_mask_that_picks_nothing_takes_any_value():
    inputs = {"x": X, "indices": [np.zeros(2, bool)], "value": X}
    assert_array_equal(go.run_op("index_put", inputs, place="reference")["out"], X)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "words"),
    [
        ("index_add", {"X": X, "Index": [2], "AddValue": X[:1]}, {}, "2 is out of range"),
        ("put_along_axis", {"Input": X, "Index": [[0]] * 3, "Value": X[0, 0]}, {"Axis": 1}, "fit"),
        ("fill_diagonal_tensor", {"X": X, "Y": X[0]}, {}, "the diagonal's shape"),
        ("set_value", {"Input": X}, {"axes": []}, "expected ValueTensor or values"),
        ("index_put", {"x": X, "indices": [np.ones(3, bool)], "value": X[0]}, {}, "a mask of"),
    ],
)
def test_bad_input(op_type, inputs, attrs, words):
    with pytest.raises(go.GraphOpsError, match=words):
        go.run_op(op_type, inputs, attrs, "reference")
