from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import initializer, ops, optimizer

START, TARGET = np.array([1.0, -2.0, 0.5]), np.array([0.25, 1.0, -1.0])


def started(place):
    executor = go.Executor(place)
    executor.run(go.default_startup_program())
    return executor


def quadratic():
    w = go.create_parameter([3], "float64", "w")
    return ops.mean(ops.square(w - go.data("target", [3], "float64")))


def sgd(w, g, state, t):
    return w - 0.1 * (g + 0.5 * w)


def nesterov(w, g, state, t):
    state[0] = 0.8 * state[0] + g
    return w - 0.1 * (g + 0.8 * state[0])


def adam(w, g, state, t):
    state[:] = 0.9 * state[0] + 0.1 * g, 0.999 * state[1] + 0.001 * g * g
    return w - 0.1 * state[0] / (1 - 0.9**t) / (np.sqrt(state[1] / (1 - 0.999**t)) + 1e-8)


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (lambda: optimizer.SGD(0.1, weight_decay=0.5), sgd),
        (lambda: optimizer.Momentum(0.1, 0.8, use_nesterov=True), nesterov),
        (lambda: optimizer.Adam(0.1), adam),
        (lambda: optimizer.AdamW(0.1, weight_decay=0.5), lambda w, *rest: adam(0.95 * w, *rest)),
        (lambda: optimizer.AdamW(0.1, apply_decay_param_fun=lambda name: name != "w"), adam),
    ],
)
def test_optimisers_follow_their_formulas(place, make, step):
    updates, [(parameter, gradient)] = make().minimize(quadratic())
    assert (len(updates), parameter.name, gradient.name) == (1, "w", "w@GRAD")
    executor, w, state = started(place), START, [0, 0]
    go.global_scope()["w"] = w
    for t in range(1, 6):
        executor.run(feed={"target": TARGET})
        w = step(w, 2 * (w - TARGET) / 3, state, t)
        assert_allclose(go.global_scope()["w"], w, rtol=1e-12)


def test_updates_use_the_gradients_of_the_old_values(place):
    a, b = (go.create_parameter([], default_initializer=initializer.Constant(x)) for x in (2, 3))
    optimizer.SGD(1.0).minimize(a * b)
    assert started(place).run(fetch_list=[a, b]) == [-1, 1]


def test_the_learning_rate_can_be_set_or_fed(place):
    a, b = (go.create_parameter([], is_bias=True) for _ in range(2))
    stored = optimizer.SGD(1.0)
    stored.minimize(a * 1)
    optimizer.SGD(go.data("rate", [])).minimize(b * 1)
    executor = started(place)
    assert executor.run(feed={"rate": 2}, fetch_list=[a, b]) == [-1, -2]
    stored.set_lr(0.25)
    assert executor.run(feed={"rate": 3}, fetch_list=[a, b]) == [-1.25, -5]


def test_frozen_and_unlisted_parameters_stay(main):
    a, b, c, d = (go.create_parameter([], name=name, is_bias=True) for name in "abcd")
    b.stop_gradient = True
    optimizer.SGD(1.0, parameters=[a, b, "c"]).minimize(a + b + c + d, no_grad_set={"c"})
    assert main.all_parameters() == [a, b, c, d]
    assert started("reference").run(fetch_list=[a, b, c, d]) == [-1, 0, 0, 0]


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1), (True, 1 - 2**-6)])
def test_a_master_copy_keeps_small_updates(place, multi_precision, expected):
    w = go.create_parameter([], "bfloat16", default_initializer=initializer.Constant(1))
    optimizer.SGD(2**-10, multi_precision=multi_precision).minimize(w * 1)
    executor = started(place)
    assert [executor.run(fetch_list=[w]) for _ in range(16)][-1] == [expected]


@pytest.mark.parametrize(
    ("start", "shape", "variance"),
    [
        (None, [100, 300], 2 / 400),
        (initializer.XavierNormal(gain=2), [40, 60, 3, 3], 8 / 900),
        (initializer.KaimingUniform(), [100, 300], 2 / 100),
        (initializer.KaimingNormal(negative_slope=1), [40, 60, 3, 3], 1 / 540),
        (initializer.Uniform(-3, 3), [30000], 3),
        (initializer.Normal(std=0.5), [30000], 0.25),
    ],
)
def test_initialisers_have_their_variance(start, shape, variance):
    twins = [go.create_parameter(shape, default_initializer=start) for _ in range(2)]
    go.seed(0)
    a, b = started("reference").run(fetch_list=twins)
    assert_allclose([np.mean(a * a), np.mean((a - b) ** 2) / 2], variance, rtol=0.05)


def test_unnamed_parameters_of_two_models_do_not_collide():
    names = set()
    for _ in range(2):
        with go.program_guard(go.Program(), go.Program()):
            names.add(go.create_parameter([2]).name)
    assert len(names) == 2


def test_a_refused_parameter_leaves_no_trace(main):
    with pytest.raises(ValueError, match="must be a float type"):
        go.create_parameter([2], "int32", "w")
    assert main.list_vars() == go.default_startup_program().list_vars() == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: go.create_parameter([-1, 2]), "must be known"),
        (lambda: go.create_parameter([2], default_initializer=0.5), "expected an Initializer"),
        (lambda: [go.create_parameter([2], name="w") for _ in "ab"], "already exists"),
        (lambda: optimizer.SGD(-1), "learning_rate must be at least 0"),
        (lambda: optimizer.Adam(beta1=1), "beta1 must be at least 0 and below 1"),
        (lambda: optimizer.SGD().minimize(go.data("x", []) * 2), "no trainable parameter"),
        (lambda: go.Executor("reference").run(None, {}, go.create_parameter([2])), "startup"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(go.GraphOpsError, match=message):
        call()


def test_a_test_clone_neither_drops_out_nor_trains(place, main):
    w = go.create_parameter([4], name="w", default_initializer=initializer.Constant(2))
    y, _ = ops.dropout(go.data("x", [-1, 4]) * w, dropout_implementation="upscale_in_train")
    [(_, gradient)] = go.append_backward(ops.mean(y))
    optimizer.Adam().apply_gradients([(w, ops.clip_by_norm(gradient, max_norm=1))])
    later = w + y
    before, test = str(main), main.clone(for_test=True)

    types = [op.type for op in test.global_block().ops]
    assert types == ["elementwise_mul", "dropout", "mean", "elementwise_add"]
    assert [x.name for x in test.list_vars() if x.persistable] == ["w"]
    assert str(main) == before
    assert_array_equal(started(place).run(test, {"x": [[1, 2, 3, 4]]}, later), [[[4, 6, 8, 10]]])
    assert_array_equal(go.global_scope()["w"], [2] * 4)


def test_a_plain_clone_is_equal_and_independent(main):
    loss = quadratic()
    optimizer.Momentum().minimize(loss)
    copy, listing = main.clone(), str(main)
    assert str(copy) == listing
    with go.program_guard(copy):
        ops.tanh(loss)
    assert str(main) == listing != str(copy)


def test_a_loss_may_hold_a_gradient(place):
    """For y = tanh(w x), the slope is w sech^2(w x)."""
    x = go.data("x", [], "float64")
    w = go.create_parameter([], "float64", default_initializer=initializer.Constant(0.5))
    [slope] = go.gradients(ops.tanh(w * x), x)
    optimizer.SGD(1.0).minimize(slope)
    [after] = started(place).run(feed={"x": 3}, fetch_list=[w])
    assert_allclose(after, 0.5 - (1 - 3 * np.tanh(1.5)) / np.cosh(1.5) ** 2)


def test_drawings_show_every_op_and_edge_and_keep_names_as_text(main):
    name = '"]; <b>&amp;\\\n\0'
    x = go.data(name, [-1, 3])
    ops.tanh(ops.tanh(x)) + x
    source = main.to_dot()
    assert source.count(" -> ") == 4
    assert r'[label="\"]; <b>&amp;amp;\\\\n\\x00\nfloat32[-1, 3]"' in source
    picture = ElementTree.fromstring(main._repr_svg_())
    texts = [element.text for element in picture.findall("{*}text")]
    assert texts[::2] == ['"]; <b>&amp;\\\\n\\x00', "tanh", "tanh", "elementwise_add"]


def test_a_large_program_is_not_drawn_inline(main):
    x = go.data("x", [])
    for _ in range(600):
        x = ops.tanh(x)
    assert "to_dot()" in main._repr_svg_()
    assert main.to_dot().count(" -> ") == 600
