import re

import numpy as np
import pytest

import graphops as go


def test_the_listing_shows_each_op_with_its_types(main):
    x = go.data("x", [-1, 3])
    go.ops.norm(x, axis=1, epsilon=1e-8)
    assert str(main).splitlines() == [
        "Program {",
        "  data x: float32[-1, 3]",
        "  norm_0.Out: float32[-1, 3], norm_0.Norm: float32[-1, 1] = "
        "norm(X=x, axis=1, epsilon=1e-08)",
        "}",
    ]


def test_append_op_takes_variables_and_names(main, place):
    block = main.global_block()
    block.create_var("x", [2], "float64")
    out = block.create_var("out")
    block.append_op(type="norm", inputs={"X": ["x"]}, outputs={"Out": out}, attrs={"epsilon": 0})
    [y] = go.Executor(place).run(main, {"x": [3, 4]}, ["out"])
    assert (out.shape, out.dtype, y.tolist()) == ((2,), "float64", [0.6, 0.8])


def test_a_slice_of_an_unknown_size_stays_unknown():
    head = go.op()(lambda x: x[:5])
    assert head(go.data("x", [-1, 7])).shape == (-1, 7)


OPERATORS = [
    lambda x, y: (x + y) * 2 - 1 / y,
    lambda x, y: 3 - x**2 + 2**y,
    lambda x, y: -x // y + x % y,
    lambda x, y: x @ y,
    lambda x, y: (x < y) + (x >= 3),
]


@pytest.mark.parametrize("formula", OPERATORS)
def test_operators_mean_what_they_do_in_numpy(formula, main, place):
    x, y = np.array([[1.0, 2.5], [3, -4]]), np.array([[2.0, 1], [0.5, 4]])
    out = formula(go.data("x", [2, 2], "float64"), go.data("y", [2, 2], "float64"))
    [got] = go.Executor(place).run(main, {"x": x, "y": y}, [out])
    np.testing.assert_allclose(got, formula(x, y), rtol=1e-15, strict=True)


def test_a_scalar_neither_widens_a_half_nor_is_rounded_to_one(main, place):
    out = go.data("x", [1], "float16") / 1e5
    [got] = go.Executor(place).run(main, {"x": [50000]}, [out])
    assert (got.dtype, got.item()) == ("float16", np.float16(49984 / 1e5))


def test_integers_divide_truly_and_promote_with_floats():
    n = go.data("n", [2], "int8")
    assert [x.dtype for x in (n + 1, n / 2, n * 0.5)] == ["int8", "float32", "float32"]


def test_writing_in_place_resizes_and_casts(main, place):
    x, out = go.data("x", [2, 2]), go.data("out", [3], "float64")
    assert go.ops.tanh(x, out=x) is x
    assert go.ops.tanh(x, out=out) is out
    feed = {"x": np.full((2, 2), 0.5, "float32"), "out": np.zeros(3)}
    [got] = go.Executor(place).run(main, feed, [out])
    assert (out.shape, got.dtype) == ((2, 2), "float64")
    np.testing.assert_allclose(got, np.tanh(np.tanh(np.full((2, 2), 0.5))), rtol=1e-6)
    assert (feed["x"] == 0.5).all()


REFUSED = [
    (lambda x: x.block.append_op("nrom", {"X": x}), ValueError, "did you mean 'norm'"),
    (lambda x: x.block.append_op("norm", {"x": x}), ValueError, "slot 'x'; did you mean 'X'"),
    (lambda x: x.block.append_op("norm", {}), ValueError, "input X is missing"),
    (lambda x: x.block.append_op("norm", {"X": x}, {"Output": "y"}), ValueError, "mean 'Out'"),
    (lambda x: go.ops.norm(x, axes=1), ValueError, "did you mean 'axis'"),
    (lambda x: go.ops.norm(x, axis=1.5), TypeError, "axis must be int, got 1.5"),
    (lambda x: go.ops.norm(x, axis=2), IndexError, "axis 2 .* rank 2; expected -2 to 1"),
    (lambda x: go.ops.norm(x, 1), TypeError, "attributes are passed by keyword"),
    (lambda x: go.ops.norm({}), TypeError, "must be a Variable"),
    (lambda x: go.ops.norm(x.astype("int32")), TypeError, "float64, got int32"),
    (lambda x: x + go.data("y", [4]), ValueError, r"\[-1, 3\] and \[4\] do not broadcast"),
    (lambda x: go.ops.tanh(x, out=go.data("n", [1], "int32")), TypeError, "'n' holds int32"),
    (lambda x: go.ops.fill_constant(shape=[2**40] * 2), MemoryError, "too large"),
]


@pytest.mark.parametrize(("build", "builtin", "message"), REFUSED)
def test_a_bad_op_is_refused_at_the_users_line(build, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        build(go.data("x", [-1, 3]))
    assert isinstance(caught.value, go.GraphOpsError)
    line = build.__code__.co_firstlineno
    assert re.match(rf"op \w+: .*test_program.py:{line}\)$", str(caught.value))


def test_a_refused_op_changes_nothing(main):
    x = go.data("x", [3])
    before = str(main), list(main.global_block().vars)
    with pytest.raises(go.GraphOpsError):
        go.ops.norm(x, axis=4)
    assert (str(main), list(main.global_block().vars)) == before


def test_variables_of_another_program_are_refused():
    x = go.data("x", [3])
    with go.program_guard(go.Program()), pytest.raises(ValueError, match="another Program"):
        go.data("y", [3]) + x


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [([-2], "float32", "list of sizes"), (3, "float32", "list of sizes"), ([1], "c8", "dtype")],
)
def test_bad_declarations_of_data_are_refused(shape, dtype, message):
    with pytest.raises(go.GraphOpsError, match=message):
        go.data("x", shape, dtype)


def test_unary_and_bit_operators(main, place):
    x, u = go.data("x", [3], "float32"), go.data("u", [3], "uint8")
    a, b = np.float32([-2, 0, 3]), np.uint8([0, 1, 200])

    def formulas(x, u):
        return [abs(x), -x, -u, ~u, ~(x > 0), (x < 1) & (u > 0), (x > 0) | (u < 1), 5 ^ u]

    results = go.Executor(place).run(main, {"x": a, "u": b}, formulas(x, u))
    for got, expected in zip(results, formulas(a, b), strict=True):
        assert (got.dtype, got.tobytes()) == (expected.dtype, expected.tobytes())
