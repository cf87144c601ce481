"""What a user writes either means what it says, or is refused."""

import inspect
import math

import numpy as np
import pytest

import graphops as go
from graphops import ops as o

BIG = 2**53 + 1


def run(y, place="reference", **feed):
    return go.Executor(place).run(feed=feed, fetch_list=y)[0].tolist()


def test_equality_with_a_number_is_elementwise():
    x = go.data("x", [2])
    assert run(x * (x == 1), x=[1, 2]) == [1, 0]
    assert run(x * (np.float32(1) != x), x=[1, 2]) == [0, 2]
    assert run(x == np.ones(2), x=[1, 2]) == [True, False]
    for mistake in (lambda: bool(x == 1), lambda: x != [1, 2]):
        with pytest.raises(go.GraphOpsError, match=r"ops\.where|feed it"):
            mistake()


def test_equality_between_variables_is_identity():
    x, y = go.data("x", [2]), go.data("y", [2])
    assert (x == x) is True and (x == y) is False and (x != y) is True
    assert [None, "x", y, x].index(x) == 3 and {x: 1, y: 2}[y] == 2
    with pytest.warns(UserWarning, match=r"ops\.equal"):
        x * (x == y)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x / x.shape[0],
        lambda x: x * (1 / x.shape[0]),
        lambda x: x / (x.shape[0] * x.shape[1]),
        lambda x: x / math.prod(x.shape),
        lambda x: x / float(x.shape[0]),
        lambda x: x * x.shape[0] ** -0.5,
        lambda x: x + -x.shape[0] * 0.5,
        lambda x: o.scale(x, scale=1 / x.shape[0]),
        lambda x: o.slice(x, axes=[0], starts=[0], ends=[x.shape[0]]),
        lambda x: o.fill_constant(shape=[x.shape[0] + 3]),
        lambda x: o.expand(go.data("row", [1, 2]), shape=x.shape),
        lambda x: go.data("y", [x.shape[0] * x.shape[0]]),
    ],
)
def test_computing_with_an_unknown_size_is_refused(mistake):
    with pytest.raises(go.GraphOpsError, match=r"ops\.shape"):
        mistake(go.data("x", [-1, 2]))


def test_an_unknown_size_is_still_minus_one():
    x = go.data("x", [-1, 2])
    assert x.shape == (-1, 2) and str(x.shape) == "(-1, 2)" and math.prod(x.shape) < 0
    assert go.data("y", x.shape).shape == (-1, 2)
    assert run(o.reshape(x / x.shape[1], shape=[x.shape[0], 1, 2]), x=[[2, 4]]) == [[[1, 2]]]


def test_a_feed_cannot_change_a_rank():
    y = o.squeeze(go.data("x", [-1, 3]), axes=[0])
    assert run(o.sum(y, dim=[0]), x=[[1, 2, 3]] * 2) == [2, 4, 6]
    with pytest.raises(go.GraphOpsError, match=r"squeeze2.*float32\[-1, 3\].*shape \[3\]"):
        run(y, x=[[1, 2, 3]])


def test_true_division_takes_any_integer():
    x = go.data("x", [1], "int8")
    assert run(x / 200, x=[100]) == [0.5] and run(300 / x, x=[100]) == [3]


@pytest.mark.parametrize(
    "build",
    [
        lambda x: o.scale(x, bias=BIG),
        lambda x: o.scale(x + 1, scale=BIG),
        lambda x: o.increment(x, step=np.int64(BIG)),
        lambda x: o.clip(x, min=BIG),
        lambda x: o.clip(x + 2**60, max=BIG),
        lambda x: x + BIG,
    ],
)
def test_an_integer_attribute_is_not_rounded(build, place, main, tmp_path):
    y = build(go.data("x", [1], "int64"))
    assert run(y, place, x=[0]) == [BIG]
    go.save(tmp_path / "model", main)
    assert go.Executor(place).run(go.load(tmp_path / "model"), {"x": [0]}, y.name)[0] == BIG


@pytest.mark.parametrize(
    ("start", "stop", "right"),
    [
        (0, BIG, [0, BIG // 2, BIG]),
        (BIG, BIG + 2, [BIG, BIG + 1, BIG + 2]),
        (-(2**63), 2**63 - 1, [-(2**63), 0, 2**63 - 1]),
        (-5, 0, [-5, -2, 0]),
        (-1e308, 1e308, [-1e308, 0, 1e308]),
    ],
)
def test_linspace_loses_no_digit_and_does_not_overflow(start, stop, right, place):
    inputs = {"Start": np.array(start), "Stop": np.array(stop), "Num": np.array(3)}
    assert go.run_op("linspace", inputs, place=place)["Out"].tolist() == right


def test_uniform_numbers_stay_in_their_range(place):
    wide = np.array(run(o.uniform_random(shape=[64], min=-3e38, max=3e38, seed=1), place))
    unit = np.array(run(o.uniform_random(shape=[64], seed=1), place))
    np.testing.assert_allclose(wide / 3e38, unit, atol=1e-6)
    with pytest.raises(go.GraphOpsError, match="within float16"):
        o.uniform_random(shape=[4], min=0, max=1e6, dtype="float16")


def test_a_wide_range_does_not_overflow_on_the_way(place):
    ends = dict(zip(["Start", "End", "Step"], np.float32([-3e38, 3e38, 1.6e38])))
    got = go.run_op("range", ends, place=place)["Out"]
    np.testing.assert_allclose(got, [-3e38, -1.4e38, 0.2e38, 1.8e38], rtol=1e-5)
    unit = np.array(run(o.gaussian_random(shape=[4], seed=1), place))
    wide = run(o.gaussian_random(shape=[4], mean=-3e38, std=2e38, seed=1), place)
    right = -3e38 + 2e38 * unit
    np.testing.assert_allclose(wide, np.where(right < -3.4e38, -np.inf, right), rtol=1e-5)


def test_uint16_is_bits_as_an_operand_and_as_a_value():
    bits = np.uint16([0x3F80, 0x4000])
    y = o.assign_value(shape=[2], values=bits, dtype="bfloat16")
    assert run(y + bits[1] + o.fill_constant(value=bits[0], dtype="bfloat16")) == [4, 5]


def test_a_clip_to_one_point_has_no_gradient(place):
    x = go.data("x", [3])
    [g] = go.gradients(o.clip(x, min=0.5, max=0.5), x)
    assert run(g, place, x=[0.2, 0.5, 0.9]) == [0, 0, 0]


def declare_impostors():
    with pytest.warns(UserWarning, match="replaces"):
        for type in ("cast", "fill_any_like", "fill_constant", "elementwise_mul", "sgd"):
            go.op(type=type)(lambda x: x * 100)

        @go.op()
        def sum(x: list[go.formula.Tensor]):
            return x[0] * 100


@pytest.mark.parametrize("when", ["built", "loaded"])
def test_a_users_op_does_not_change_a_gradient(when, main, tmp_path):
    if when == "built":
        declare_impostors()
    x = go.data("x", [2], "float16")
    y = (x * x + x).astype("float32") if when == "built" else o.tanh(x) + x
    [g] = go.gradients(y, x)
    right = [1, 1] if when == "built" else [2, 2]
    assert run(g, x=[0, 0]) == right
    go.save(tmp_path / "model", main)
    if when == "loaded":
        declare_impostors()
    loaded = go.load(tmp_path / "model")
    assert go.Executor("reference").run(loaded, {"x": [0, 0]}, g.name)[0].tolist() == right


def test_a_users_op_does_not_change_an_optimiser():
    declare_impostors()
    assert run(o.add_n([go.data("x", [1])] * 2), x=[2]) == [4]
    w = go.create_parameter([1], name="w", default_initializer=go.initializer.Constant(3))
    go.optimizer.SGD(0.25).minimize(w * w)
    go.Executor("reference").run(go.default_startup_program())
    assert run(w) == [1.5]


def test_an_error_in_a_helper_names_its_caller_too():
    def layer(x, rows):
        return o.gather(x, rows) @ x

    x, rows = go.data("x", [2, 2]), go.data("rows", [1], "int64")
    y, line = layer(x, rows), inspect.currentframe().f_lineno
    with pytest.raises(IndexError, match=rf"called from .*:{line}\) \(added at .*:{line - 3}\)"):
        run(y, x=np.eye(2, dtype="float32"), rows=[5])
    with pytest.raises(go.GraphOpsError, match=rf"called from .*:{line + 4}\)"):
        layer(go.data("z", [2, 3]), rows)


def test_a_call_that_is_refused_before_it_adds_an_op_names_its_line():
    for call in (lambda: o.relu(1, 2), lambda: go.run_op("missing", {})):
        line = rf"\(added at .*test_no_silent_value\.py:{call.__code__.co_firstlineno}\)"
        with pytest.raises(go.GraphOpsError, match=line):
            call()
