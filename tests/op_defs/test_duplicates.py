import numpy as np
import pytest

import graphops as go
from graphops import ops

X = np.array([3, 3, 1, 3, 2, 2])


@pytest.mark.parametrize(
    ("op_type", "attrs", "expected"),
    [
        ("unique", {}, {"Out": [3, 1, 2], "Index": [0, 0, 1, 0, 2, 2]}),
        (
            "unique",
            {"is_sorted": True, "return_index": True, "return_counts": True},
            {"Out": [1, 2, 3], "Indices": [2, 4, 0], "Counts": [1, 2, 3]},
        ),
        (
            "unique_consecutive",
            {"return_inverse": True, "return_counts": True},
            {"Out": [3, 1, 3, 2], "Index": [0, 0, 1, 2, 3, 3], "Counts": [2, 1, 1, 2]},
        ),
    ],
)
def test_repeats_are_removed(op_type, attrs, expected):
    results = go.run_op(op_type, {"X": X}, attrs, "reference")
    assert {slot: y.tolist() for slot, y in results.items()} == expected


def test_runs_are_restored_from_their_counts_at_any_length(place):
    x = go.data("x", [-1], "int64")
    firsts, _, counts = ops.unique_consecutive(x, return_counts=True)
    restored, executor = ops.repeat_interleave(firsts, counts), go.Executor(place)
    for fed in (X, X[:0]):
        assert executor.run(feed={"x": fed}, fetch_list=[restored])[0].tolist() == fed.tolist()


def test_negative_repeats_are_refused():
    with pytest.raises(go.GraphOpsError, match="cannot be negative"):
        go.run_op("repeat_interleave", {"X": X, "RepeatsTensor": X - 2}, place="reference")
