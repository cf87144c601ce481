import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphops as go
from graphops import ops


def test_ctc_counts_the_paths():
    """Of the 8 paths of three steps over a blank and "a", 6 give "a", and 1 gives "aa"."""
    inputs = {
        "Logits": np.zeros((3, 3, 2)),
        "Label": np.ones((3, 2), int),
        "LogitsLength": [3, 3, 2],
        "LabelLength": [1, 2, 2],
    }
    loss = go.run_op("warpctc", inputs, place="reference")["Loss"]
    assert_allclose(loss, -np.log([[6 / 8], [1 / 8], [1]]))


def summing(x, lengths=None):
    one, zero = np.ones((1, 1), "float32"), np.zeros(1, "float32")
    states, weights = [np.zeros((1, 2, 1), "float32")], [one, one, zero, zero]
    return ops.rnn(x, states, weights, lengths, mode="RNN_RELU", input_size=1, hidden_size=1)


def test_a_sequence_keeps_its_state_past_its_length(place):
    out, [state] = summing(go.data("x", [-1, 2, 1]), np.array([3, 1]))
    feed = {"x": np.ones((3, 2, 1), "float32")}
    out, state = go.Executor(place).run(feed=feed, fetch_list=[out, state])
    assert out[..., 0].tolist() == [[1, 1], [2, 0], [3, 0]]
    assert state.ravel().tolist() == [3, 1]


def test_too_many_steps_are_refused():
    with pytest.raises(go.GraphOpsError, match="up to 4096 steps, got 4097"):
        summing(go.data("x", [4097, 2, 1]))
