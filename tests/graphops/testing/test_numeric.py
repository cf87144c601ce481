import numpy as np
import pytest

import graphops as go
from graphops._declare.registry import find_op
from graphops.testing import numeric_gradient
from graphops.testing._calls.invocation import Invocation
from graphops.testing._gradients.numeric import Differences, Objective

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 3, 4, 5), 1), ((7,), 0), ((301, 9, 20), 1), ((130, 300), 0)]
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_norm_matches_its_formula_in_float64(shape, axis, dtype):
    stored, g = normal(*shape).astype(dtype), normal(*shape)
    x = stored.astype(np.float64)
    length = np.sqrt((x * x).sum(axis, keepdims=True) + 1e-10)
    expected = (g - x * (x * g).sum(axis, keepdims=True) / length**2) / length
    got = numeric_gradient("norm", {"X": stored}, {"axis": axis}, "X", {"Out": g})
    assert got.dtype == np.float64
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-8)


def test_axes_are_followed_through_transposes_and_products():
    x, y, g = normal(2, 5, 3), normal(5, 4), normal(2, 3, 4)
    arguments = "matmul_v2", {"X": x, "Y": y}, {"trans_x": True}
    dx, dy = (numeric_gradient(*arguments, slot, {"Out": g}) for slot in "XY")
    np.testing.assert_allclose(dx, np.einsum("bmn,kn->bkm", g, y), atol=1e-8)
    np.testing.assert_allclose(dy, np.einsum("bmn,bkm->kn", g, x), atol=1e-8)


def test_a_list_slot_gives_a_list():
    xs = [np.array([3.0, 4.0]), np.zeros(0), np.array(-2.0)]
    got = numeric_gradient("foreach_norm", {"X": xs}, None, "X", {"Out": [2.0, 1.0, 1.0]})
    assert [np.round(dx, 8).tolist() for dx in got] == [[1.2, 1.6], [], -1.0]


@pytest.mark.parametrize(
    ("op_type", "attrs", "size"),
    [("tanh", {}, 1), ("norm", {"axis": 1}, 5), ("layer_norm", {}, 30), ("mean", {}, 120)],
)
def test_a_group_holds_just_the_elements_that_interact(op_type, attrs, size):
    invocation = Invocation(find_op(op_type), {"X": [normal(4, 5, 6)]}, attrs)
    objective = Objective.of(invocation, invocation.cotangents(rng))
    assert Differences(objective, invocation.inputs["X"][0]).group_size == size


@pytest.mark.parametrize(
    ("x", "wrt", "grads", "message"),
    [
        (np.ones(3, int), "X", {"Out": np.ones(3)}, "only floats"),
        (np.ones(3), "Y", {"Out": np.ones(3)}, "unknown input slot"),
        (np.ones(3), "X", {"Out": np.ones(4)}, "must have the shapes"),
        (np.ones(3), "X", {}, "expected the gradient of Out"),
    ],
)
def test_bad_requests_are_errors(x, wrt, grads, message):
    with pytest.raises(go.GraphOpsError, match=message):
        numeric_gradient("tanh", {"X": x}, {}, wrt, grads)
