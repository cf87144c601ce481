import numpy as np
import pytest

import graphops as go


@pytest.mark.parametrize(
    ("op", "inputs", "slot", "expected"),
    [
        ("norm", {"X": [0, 4]}, "Norm", np.float32([4])),
        ("mean_grad", {"X": np.ones(2, "float32"), "Out@GRAD": 1}, "X@GRAD", np.float32([0.5] * 2)),
        ("tanh_grad", {"X": np.zeros(1), "Out@GRAD": [0.1]}, "X@GRAD", np.float64([0.1])),
        ("elementwise_add", {"X": np.float16([1]), "Y": 2.0}, "Out", np.float16([3])),
        ("elementwise_add", {"X": 2, "Y": np.int8([1])}, "Out", np.int8([3])),
        ("elementwise_add", {"X": np.int8([1]), "Y": 0.5}, "Out", np.float32([1.5])),
        ("gather", {"X": np.ones(3), "Index": []}, "Out", np.float64([])),
    ],
)
def test_python_numbers_take_a_dtype_that_suits_the_call(op, inputs, slot, expected):
    result = go.run_op(op, inputs, place="reference")[slot]
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("gather", {"X": np.ones(3), "Index": [0.5]}), "do not fit int"),
        (("tanh", np.ones(3)), "inputs must be a dict by slot, got ndarray"),
        (("norm", {"X": np.ones(3)}, [0]), "attributes must be a dict by name, got list"),
        (("any", {"X": np.ones(3)}), "ops.any adds the type 'reduce_any'"),
    ],
)
def test_a_bad_call_is_explained(arguments, message):
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op(*arguments, place="reference")
