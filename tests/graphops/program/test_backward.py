import numpy as np
import pytest

import graphops as go

X = np.array([[0.5, -1.0, 2.0], [0.1, 0.2, -0.3]])


@pytest.fixture
def x():
    return go.data("x", [-1, 3], "float64")


@pytest.fixture
def run(main, place):
    return lambda out, **feed: go.Executor(place).run(main, {"x": X, **feed}, [out])[0]


def test_uses_of_a_variable_add_up_under_paddles_names(x, run, main):
    [dx] = go.gradients([go.ops.mean(x * x + go.ops.tanh(x))], [x])
    assert dx.name == "x@GRAD"
    assert "tanh_grad" in [op.type for op in main.global_block().ops]
    np.testing.assert_allclose(run(dx), (2 * X + np.cosh(X) ** -2) / 6)


@pytest.mark.parametrize("rows", [1, 2])
def test_broadcasting_is_undone_for_the_sizes_that_are_fed(rows, x, run):
    y = go.data("y", [-1, 3], "float64")
    [dy] = go.gradients(x * y, y, target_gradients=x)
    expected = (X * X).sum(0, keepdims=True) if rows == 1 else X * X
    np.testing.assert_allclose(run(dy, y=np.ones((rows, 3))), expected, strict=True)


def test_gradients_of_gradients(x, run):
    y = x * x * x * x
    for expected in (4 * X**3, 12 * X**2, 24 * X, np.full_like(X, 24)):
        [y] = go.gradients(y, x)
        np.testing.assert_allclose(run(y), expected)


def test_an_overwritten_variable_gets_the_gradient_of_its_first_value(x, run):
    go.ops.tanh(x, out=x)
    go.ops.multiply(x, x, out=x)
    np.testing.assert_allclose(run(go.gradients(x, x)[0]), 2 * np.tanh(X) / np.cosh(X) ** 2)


def test_stopped_and_unused_inputs_have_no_gradient(x, run):
    frozen, unused = x * 2, go.data("unused", [1])
    frozen.stop_gradient = True
    dx, nothing = go.gradients(frozen * x, [x, unused])
    assert nothing is None
    assert go.gradients(x * 3, x, no_grad_set={"x"}) == [None]
    np.testing.assert_allclose(run(dx), 2 * X)


def test_an_intermediate_output_refuses_a_gradient(x):
    out, length = go.ops.norm(x)
    for target in (length, out * length):
        with pytest.raises(ValueError, match="intermediate output Norm of op norm"):
            go.gradients(target, x)


def test_integers_refuse_a_gradient():
    n = go.data("n", [2], "int32")
    with pytest.raises(TypeError, match="'n' is int32"):
        go.gradients(n * 0.5, n)


def test_run_op_runs_a_gradient_op(place):
    inputs = {"X": np.array([3.0, 4.0]), "Out@GRAD": np.array([1.0, 0.0])}
    result = go.run_op("norm_grad", inputs, {"epsilon": 0}, place)
    np.testing.assert_allclose(result["X@GRAD"], [16 / 125, -12 / 125])
    with pytest.raises(ValueError, match=r"must have the shape of Out, \[2\], got \[3\]"):
        go.run_op("norm_grad", inputs | {"Out@GRAD": np.ones(3)}, place=place)


@pytest.mark.parametrize("length", [1200, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_chain_longer_than_the_recursion_limit(length, x, run):
    y, value, slope = x, X, 1
    for _ in range(length):
        y, value = go.ops.tanh(y), np.tanh(value)
        slope = slope * (1 - value**2)
    np.testing.assert_allclose(run(go.gradients(y, x)[0]), slope, rtol=1e-9)


@pytest.mark.parametrize("barrier", ["stop_gradient", "no_grad_set", "integers"])
def test_ops_behind_a_barrier_are_left_out(barrier, x, run):
    _, length = go.ops.norm(x, epsilon=0)
    held = go.ops.tanh(x) * 4 + length
    expected = np.tanh(X) * 4 + np.linalg.norm(X, axis=1, keepdims=True)
    held.stop_gradient = barrier == "stop_gradient"
    if barrier == "integers":
        held, expected = held.astype("int32").astype("float64"), np.trunc(expected)
    [dx] = go.gradients(held * x, x, no_grad_set=held if barrier == "no_grad_set" else None)
    np.testing.assert_allclose(run(dx), expected)


def test_append_backward_serves_inputs_that_ask_for_a_gradient(x, run, main):
    y = go.data("y", [3], "float64")
    weight = go.create_parameter([3], "float64", name="w")
    go.global_scope()["w"] = np.array([1.0, 2.0, 3.0])
    x.stop_gradient = False
    pairs = go.append_backward(go.ops.mean(x * y * weight), weight)
    assert [(p.name, g.name) for p, g in pairs] == [("w", "w@GRAD")]
    assert not main.global_block().has_var("y@GRAD")
    np.testing.assert_allclose(run("x@GRAD", y=[6, 6, 6]), [[1, 2, 3]] * 2)


def test_the_gradient_of_a_target_itself_has_its_dtype(x, run):
    [dx] = go.gradients(x, x, go.data("g", [-1, 3], "int32"))
    np.testing.assert_array_equal(run(dx, g=[[1, 2, 3]] * 2), [[1.0, 2, 3]] * 2, strict=True)
