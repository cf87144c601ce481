import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go

X = np.float32([1, np.nan, 3, 0.0, 3, -0.0, np.inf, np.nan])


@pytest.mark.parametrize(
    ("op", "attrs", "order"),
    [
        ("argsort", {}, [3, 5, 0, 2, 4, 6, 1, 7]),
        ("argsort", {"descending": True}, [1, 7, 6, 2, 4, 0, 3, 5]),
        ("top_k_v2", {"k": 4}, [1, 7, 6, 2]),
        ("top_k_v2", {"k": 3, "largest": False}, [3, 5, 0]),
        ("top_k_v2", {"k": 0}, []),
    ],
)
def test_nan_is_largest_and_ties_keep_their_order(op, attrs, order, place):
    out = go.run_op(op, {"X": X}, attrs, place)
    assert out["Indices"].tolist() == order
    assert_array_equal(out["Out"], X[order])


@pytest.mark.parametrize(("op", "expected"), [("arg_max", [1, 1, 0]), ("arg_min", [0, 1, 0])])
def test_the_first_extreme_or_nan_is_found(op, expected, place):
    x = np.float32([[1, 3, 3, 1], [9, np.nan, 0, np.nan], [-np.inf] * 4])
    assert go.run_op(op, {"X": x}, place=place)["Out"].tolist() == expected


def test_topk_over_an_unknown_batch(place, main):
    x = go.data("x", [-1, 2], "float32")
    values, _ = go.ops.topk(x, k=2, axis=0)
    [dx] = go.gradients([values * values], [x])
    assert values.shape == (2, 2)
    executor, fed = go.Executor(place), np.float32([[1, 6], [2, 5], [3, 4]])
    assert executor.run(main, {"x": fed}, [dx])[0].tolist() == [[0, 12], [4, 10], [6, 0]]
    with pytest.raises(ValueError, match="k is 2, but axis 0 has only 1"):
        executor.run(main, {"x": fed[:1]}, [values])


@pytest.mark.parametrize(
    ("op", "x", "attrs", "message"),
    [
        ("top_k_v2", X, {"k": -1}, "k cannot be negative"),
        ("argsort", X, {"axis": 1}, "axis 1 is out of range"),
        ("arg_max", X, {"dtype": "int8"}, "dtype must be int32 or int64"),
        ("arg_min", X[:0], {}, "an empty axis has no argmin"),
    ],
)
def test_bad_input(op, x, attrs, message):
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op(op, {"X": x}, attrs, "reference")


@pytest.mark.parametrize(("right", "expected"), [(False, [0, 1, 3, 4, 0]), (True, [0, 3, 4, 5, 1])])
def test_searchsorted_at_ties_and_at_the_ends(right, expected, place):
    inputs = {
        "SortedSequence": np.float32([0, 2, 2, np.inf, np.nan]),
        "Values": np.float32([-np.inf, 2, np.inf, np.nan, -0.0]),
    }
    assert go.run_op("searchsorted", inputs, {"right": right}, place)["Out"].tolist() == expected


@pytest.mark.parametrize(("x", "message"), [([3, -1], "negative"), ([2**60], "too large")])
def test_bincount_refuses_what_it_cannot_count(x, message, place):
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op("bincount", {"X": np.int64(x)}, place=place)
