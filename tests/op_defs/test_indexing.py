import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go
from graphops import ops

X = np.arange(6, dtype="float32").reshape(3, 2)
ROW = np.ones((1, 2), "float32")


def test_duplicate_indices_add_their_gradients(place):
    inputs = {"X": [0.0, 0.0, 0.0], "Index": [2, 2, 0], "Out@GRAD": [1.0, 10.0, 100.0]}
    assert_array_equal(go.run_op("gather_grad", inputs, place=place)["X@GRAD"], [100, 0, 11])


def test_only_the_last_of_duplicate_writes_counts(place):
    inputs = {"X": [7.0, 8.0, 9.0], "Ids": [2, 2, 0], "Updates": [1.0, 2.0, 3.0]}
    assert_array_equal(go.run_op("scatter", inputs, place=place)["Out"], [3, 8, 2])
    grads = go.run_op("scatter_grad", inputs | {"Out@GRAD": [1.0, 10.0, 100.0]}, place=place)
    assert_array_equal(grads["X@GRAD"], [0, 10, 0])
    assert_array_equal(grads["Updates@GRAD"], [0, 100, 1])


@pytest.mark.parametrize("bad", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("gather", lambda i: {"X": X, "Index": [0, i]}, {}),
        ("index_select", lambda i: {"X": X, "Index": [0, i]}, {}),
        ("gather_nd", lambda i: {"X": X.T, "Index": [[0, i]]}, {}),
        ("index_sample", lambda i: {"X": X.T, "Index": [[0], [i]]}, {}),
        ("take_along_axis", lambda i: {"Input": X, "Index": [[0, i]]}, {"Axis": 0}),
        ("scatter", lambda i: {"X": X, "Ids": [i], "Updates": ROW}, {}),
        ("scatter_nd_add", lambda i: {"X": X, "Index": [[i]], "Updates": ROW}, {}),
        ("lookup_table_v2", lambda i: {"W": X, "Ids": [0, i]}, {}),
        ("one_hot_v2", lambda i: {"X": [0, i]}, {"depth": 3}),
    ],
)
def test_an_index_out_of_range_names_the_op_and_the_value(place, op_type, inputs, attrs, bad):
    with pytest.raises(IndexError, match=f"op {op_type}: index {bad} is out of range"):
        go.run_op(op_type, inputs(bad), attrs, place)


def test_a_negative_index_counts_from_the_end_but_an_id_does_not(place):
    assert_array_equal(go.run_op("gather", {"X": X, "Index": [-1]}, place=place)["Out"], [[4, 5]])
    with pytest.raises(IndexError, match="index -1"):
        go.run_op("lookup_table_v2", {"W": X, "Ids": [-1]}, place=place)


def test_an_empty_axis_has_no_valid_index(place):
    with pytest.raises(IndexError, match=r"index 0 .* size 0"):
        go.run_op("gather", {"X": X[:0], "Index": [0]}, place=place)


def test_masked_select_follows_each_feed(place):
    x = go.data("x", [-1, 2])
    y = ops.masked_select(x, x > 1.5)
    [dx] = go.gradients(y * y, x)
    assert y.shape == (-1,)
    executor = go.Executor(place)
    for rows in (X, -X, X + 2, X[:2], X[:0]):
        selected, gradient = executor.run(feed={"x": rows}, fetch_list=[y, dx])
        assert_array_equal(selected, rows[rows > 1.5], strict=True)
        assert_array_equal(gradient, 2 * rows * (rows > 1.5), strict=True)


@pytest.mark.parametrize("x", [[0.0, -0.0, np.nan, 0.25], 0.0, 2.0, np.ones((0, 3))])
def test_nonzero(place, x):
    out = go.run_op("where_index", {"Condition": x}, place=place)["Out"]
    assert_array_equal(out, np.argwhere(x), strict=True)


def test_updates_must_match_the_indices():
    with pytest.raises(ValueError, match=r"Updates must have shape \[2, 2\], got \[1, 2\]"):
        go.run_op("scatter", {"X": X, "Ids": [0, 1], "Updates": ROW}, place="reference")
