"""Branches and loops, against the same Python code run eagerly on PyTorch or NumPy."""

import json
import random
import signal
from collections import namedtuple
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops as o
from graphops import testing
from graphops._program.nested import MAX_DEPTH

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 2)), RNG.normal(size=(2, 2))


def run(fetches, place="reference", program=None, **feed):
    return go.Executor(place).run(program, feed, fetches)


def repeat(count, step, *state):
    return go.while_loop(lambda i, *_: i < count, lambda i, *s: [i + 1, *step(i, *s)], [0, *state])[
        1:
    ]


class Static:
    cond, repeat, concat = map(staticmethod, (go.cond, repeat, o.concat))

    @staticmethod
    def assign(x, target):
        o.assign(x, out=target[0])


class Eager:
    @staticmethod
    def cond(pred, true_fn, false_fn):
        return true_fn() if pred else false_fn()

    @staticmethod
    def repeat(count, step, *state):
        for i in range(count):
            state = step(i, *state)
        return state

    @staticmethod
    def concat(xs):
        return pytest.importorskip("torch").cat(xs)

    @staticmethod
    def assign(x, target):
        target[0] = x


def branch(m, x, w, n):
    a, b = m.cond(n > 1, lambda: (x @ w, x), lambda: (x.exp(), x * x))
    return a * b


def recurrence(m, x, w, n):
    return m.repeat(n, lambda i, h: [(h @ w + x[i]).tanh()], x[0])[0]


def swapping(m, x, w, n):
    """Only the third step brings `w` to the result."""
    return m.repeat(n, lambda i, a, b, c: [b, c, a @ w], x, x, x * 2)[0]


def nested(m, x, w, n):
    def outer(i, h):
        def inner(j, g):
            return [m.cond(g.sum() > 0, lambda: (g @ w).tanh() - 1, lambda: g * x[j] + 1)]

        return m.repeat(i + 1, inner, h * w[0])

    return m.cond(n > 0, lambda: m.repeat(n, outer, x[1])[0], lambda: w[1])


def growing(m, x, w, n):
    return m.repeat(n, lambda i, h: [m.concat([h @ w, x[: i + 1]])], x[:1])[0]


def overwriting(m, x, w, n):
    total = [x * 1]

    def step(i, h):
        m.cond(i > 0, lambda: m.assign(total[0] * h, total), lambda: None)
        return [h @ w + total[0]]

    return m.repeat(n, step, x)[0] + total[0]


def with_a_dead_end(m, x, w, n):
    """A zero cotangent for the second variable would give NaN."""
    return m.repeat(n, lambda i, h, dead: [h @ w, (h * 0).sqrt()], x, x)[0]


FORMULAS = [
    lambda a, b, w: a,
    lambda a, b, w: a - b,
    lambda a, b, w: (a * b).tanh(),
    lambda a, b, w: (a @ w).sigmoid() - b,
    lambda a, b, w: a.detach() * b.tanh(),
]
MODELS = [branch, recurrence, swapping, nested, growing, overwriting, with_a_dead_end]


def build(model):
    x, w, n = (
        go.data("x", [-1, 2], "float64"),
        go.data("w", [2, 2], "float64"),
        go.data("n", [], "int64"),
    )
    return x, w, model(Static, x, w, n)


def require_pytorchs(model, got, n):
    torch = pytest.importorskip("torch")
    x, w = (torch.tensor(a, requires_grad=True) for a in (X, W))
    y = model(Eager, x, w, n)
    right = [y, *torch.autograd.grad((y * y).sum(), [x, w], materialize_grads=True)]
    for ours, theirs in zip(got, right, strict=True):
        assert_allclose(ours, theirs.detach().numpy(), rtol=1e-10, atol=1e-13, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_values_and_gradients_survive_cloning_and_saving(model, main, tmp_path):
    x, w, y = build(model)
    names = [v.name for v in (y, *go.gradients(y * y, [x, w]))]
    assert names[1:] == ["x@GRAD", "w@GRAD"]
    go.save(tmp_path, main)
    loaded = go.load(tmp_path)
    assert str(loaded) == str(main.clone()) == str(main)
    for program, n in [(main, 0), (main, 1), (main, 3), (main.clone(), 2), (loaded, 3)]:
        require_pytorchs(model, run(names, program=program, x=X, w=W, n=n), n)
    assert "_grad" not in str(main.clone(for_test=True))
    assert ElementTree.fromstring(main._repr_svg_()) is not None


def random_model(seed):
    """Nested branches and loops over three values, which share, swap, drop and capture them."""
    rng = random.Random(seed)

    def function(depth):
        kind = rng.choice(["cond", "loop"] * depth + ["plain"])
        first, second = (None, None) if kind == "plain" else (function(depth - 1) for _ in "ab")
        formulas, picks = rng.choices(FORMULAS, k=3), [rng.choices(range(5), k=2) for _ in range(3)]
        count = rng.choice([0, 1, 2, None])

        def apply(m, state, outer, w, n):
            if kind == "cond":
                taken, other = (partial(f, m, state, outer, w, n) for f in (first, second))
                state = m.cond(state[0].sum() > 0.1, taken, other)
            elif kind == "loop":
                steps, before = n if count is None else count, state[:2]
                state = m.repeat(steps, lambda i, *s: first(m, s, before, w, n), *state)
                state = second(m, state, outer, w, n)
            values = [*state, *outer]
            return [f(values[i], values[j], w) for f, (i, j) in zip(formulas, picks)]

        return apply

    whole = function(3)

    def model(m, x, w, n):
        a, b, c = whole(m, [x, x.tanh(), x.detach()], [x @ w, x], w, n)
        return a + b * c + x * w.sum()

    return model


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.full)], ids=["few", "many"]
)
def test_random_programs(seeds):
    for seed in seeds:
        with go.program_guard(go.Program()):
            x, w, y = build(model := random_model(seed))
            got = run([y, *go.gradients(y * y, [x, w])], x=X, w=W, n=2)
        require_pytorchs(model, got, 2)


@pytest.mark.parametrize(
    "name", ["cpu", "torch:cpu", pytest.param("opencl", marks=pytest.mark.full)]
)
def test_other_places(name):
    pytest.importorskip("torch")
    x, w, y = build(nested)
    fetches = [y, *go.gradients(y * y, [x, w])]
    require_pytorchs(nested, run(fetches, name, x=X, w=W, n=3), 3)


def test_only_the_chosen_branch_runs():
    x, i = go.data("x", [2]), go.data("i", [], "int64")
    y = go.cond(i < 2, lambda: x[i], lambda: 0)
    assert [run(y, x=[5, 6], i=i)[0] for i in (1, 9)] == [6, 0] and y.dtype == "float32"


def test_structures_are_kept():
    pair, x = namedtuple("Pair", "a b"), go.data("x", [])
    got = go.cond(
        x > 0,
        lambda: {"p": pair(x, [None, x + 1]), "q": np.ones(2)},
        lambda: {"q": np.zeros(2), "p": (-x, (None, 7))},
    )
    assert got["p"].b[0] is None and go.cond(x > 0) is None
    assert [y.tolist() for y in run([got["p"].a, got["p"].b[1], got["q"]], x=-2)] == [2, 7, [0, 0]]
    [state] = go.while_loop(lambda s: s["x"] < 9, lambda s: {"x": s["x"] * 2}, [{"x": x}])
    assert run(state["x"], x=1) == [16]


def test_a_size_that_changes_is_unknown_to_the_body(main):
    seen = []

    def body(i, h):
        seen.append(h.shape)
        return [o.concat([h, h]) * go.create_parameter([], name="w")]

    [y] = repeat(2, body, go.data("x", [1, 3]))
    assert seen == [(1, 3), (-1, 3)] and y.shape == (-1, 3)
    assert len(main.all_parameters()) == len(go.default_startup_program().global_block().ops) == 1


def test_pruning_reaches_inside():
    x, label = go.data("x", []), go.data("label", [])
    h, loss = repeat(3, lambda i, h, loss: [h * 2, loss + h * label], x, 0.0)
    assert run(h, x=1) == [8] and run(loss, x=1, label=1) == [7]
    with pytest.raises(ValueError, match="no value for 'label'"):
        run(loss, x=1)


def test_what_has_no_gradient():
    x, frozen, unused = (go.data(name, []) for name in ("x", "frozen", "unused"))
    frozen.stop_gradient = True
    y, _ = repeat(2, lambda i, h, k: [h * frozen * x.detach(), k * unused], x, x)
    dx, *others = go.gradients(y, [x, frozen, unused])
    assert others == [None, None] and run(dx, x=2, frozen=3) == [36]
    with pytest.raises(go.GraphOpsError, match=r"while \(added at .* differentiated again"):
        go.gradients(dx, x)


def test_a_variable_that_is_overwritten_after_the_loop():
    x = go.data("x", [2])
    w = x * 2
    [y] = repeat(2, lambda i, h: [h * w], x)
    o.concat([w, w], out=w)
    assert run(go.gradients(y, x), x=[1, 2])[0].tolist() == [12, 48]


def test_a_half_parameters_gradient_is_summed_in_float32():
    w = go.data("w", [], "bfloat16")
    [y] = repeat(300, lambda i, total: [total + w], 0.0)
    [g] = run(go.gradients(y, w), w=1)
    assert (g.dtype, g) == ("bfloat16", 300)


def test_each_step_draws_anew_and_its_gradient_sees_the_same_numbers():
    x = go.data("x", [64])
    [y] = repeat(3, lambda i, total: [total + o.dropout(x)[0]], x * 0)
    fetches, ones = [y, *go.gradients(y, x)], np.ones(64, "float32")
    go.seed(0)
    kept, slope = run(fetches, x=ones)
    assert_array_equal(kept, slope)
    assert set(kept) == {0, 1, 2, 3} and (kept != run(y, x=ones)[0]).any()


def test_statistics_are_updated_by_each_step_but_not_by_a_test_clone(main):
    x, norm = go.data("x", [2, 1]), go.nn.BatchNorm2D(1, momentum=0.5, name="norm")
    [y] = repeat(2, lambda i, h: [h + norm(x)], x)
    run(None, program=go.default_startup_program())
    run(None, x=[[2], [6]])
    [got] = run(y, program=main.clone(for_test=True), x=[[3], [3]])
    assert go.global_scope()["norm.mean"] == [3] and got.tolist() == [[3], [3]]


def test_an_optimiser_in_a_branch():
    flag = go.data("flag", [], "bool")
    w = go.create_parameter([], name="w", default_initializer=go.initializer.Constant(4))
    square = w * w

    def train(loss):
        go.optimizer.SGD(0.25).minimize(loss)

    go.cond(flag, lambda: train(square * 1), lambda: train(square * -0.5))
    run(None, program=go.default_startup_program())
    assert [run(w, flag=flag)[0] for flag in (True, False, True)] == [2, 2.5, 1.25]


def test_a_gradient_inside_a_loop():
    def newton(i, x):
        error = x * x - 2
        return [x - error / go.gradients(error, x)[0]]

    assert_allclose(run(repeat(6, newton, go.data("x", [], "float64")), x=1), 2**0.5, rtol=1e-15)


def test_a_result_never_shares_memory_with_a_parameter():
    w = go.create_parameter([2], name="w", default_initializer=go.initializer.Constant(1))
    before, again = go.cond(w.sum() > 0, lambda: (w, w), lambda: (-w, w))
    o.assign(w + 1, out=w)
    executor = go.Executor("cpu")
    executor.run(go.default_startup_program())
    first, second = executor.run(fetch_list=[before, again])
    executor.run()
    assert first.tolist() == [1, 1] and not np.shares_memory(first, second)


def test_an_endless_loop_is_interrupted_and_leaves_the_scope_whole(place):
    w = go.create_parameter([2], name="w", default_initializer=go.initializer.Constant(1))
    limit = go.data("limit", [], "int64")
    o.assign(w * 2, out=w)
    go.while_loop(lambda i, _: i < limit, lambda i, _: [i + 1, o.assign(w + 1, out=w)], [0, w])
    executor = go.Executor(place)
    executor.run(go.default_startup_program())
    executor.run(feed={"limit": 1})
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            executor.run(feed={"limit": 2**62})
    finally:
        signal.signal(signal.SIGALRM, before)
    assert go.global_scope()["w"].tolist() == [3, 3]


def deep(x, levels):
    return go.cond(x > 0, lambda: deep(x, levels - 1), lambda: x) if levels else x * x


def test_the_deepest_nesting():
    x = go.data("x", [])
    assert run(go.gradients(deep(x, MAX_DEPTH), x), x=3) == [6]


def leak(x):
    inside = []
    go.cond(x.sum() > 0, lambda: inside.append(x + 1))
    return inside[0] * 2


def gradient_of_outer_dropout(x):
    y = o.dropout(x)[0]
    go.cond(x.sum() > 0, lambda: go.gradients(y, x), lambda: [x])


@pytest.mark.parametrize(
    ("mistake", "builtin", "message"),
    [
        (
            lambda x, p: go.cond(p, lambda: x, lambda: x[:1]),
            ValueError,
            r"shape .*\[2\] and .*\[1\]",
        ),
        (lambda x, p: go.cond(p, lambda: x, lambda: x[0]), ValueError, "differ in shape"),
        (lambda x, p: go.cond(p, lambda: x, lambda: x > 0), TypeError, "dtype .*float32.* bool"),
        (lambda x, p: go.cond(p, lambda: [x, x], lambda: x), ValueError, "false_fn returns Var"),
        (lambda x, p: go.cond(p, lambda: x), ValueError, "false_fn returns None"),
        (lambda x, p: go.cond(x > 0), ValueError, r"pred must be one bool, got bool\[2\]"),
        (lambda x, p: go.cond(x[0]), TypeError, "pred must be one bool"),
        (lambda x, p: go.cond(x == x), TypeError, r"x\.equal"),
        (lambda x, p: go.cond(p, x, x), TypeError, "true_fn must be a function"),
        (lambda x, p: go.cond(p, lambda: o.concat([x, x], out=x)), ValueError, "cannot resize"),
        (lambda x, p: repeat(2, lambda i, h: [h > 0], x), TypeError, "dtype at position 1"),
        (lambda x, p: repeat(2, lambda i, h: [h[None]], x), ValueError, "shape at position 1"),
        (lambda x, p: repeat(2, lambda i, h: [], x), ValueError, r"body returns \[Variable\]"),
        (lambda x, p: go.while_loop(lambda: p, abs, [x]), TypeError, "function of 1 arg"),
        (lambda x, p: go.while_loop(abs, abs, [x]), ValueError, "cond must be one bool"),
        (lambda x, p: go.while_loop(abs, abs, x), TypeError, "loop_vars must be a list"),
        (lambda x, p: go.while_loop(lambda y: o.assign(p, out=p), abs, [x]), ValueError, "writes"),
        (lambda x, p: deep(x[0], MAX_DEPTH + 1), ValueError, f"nested {MAX_DEPTH} deep"),
        (lambda x, p: leak(x), ValueError, "only inside its branch or loop"),
        (lambda x, p: gradient_of_outer_dropout(x), ValueError, "must be taken outside"),
    ],
)
def test_mistakes_are_refused_with_the_cause(mistake, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        mistake(go.data("x", [2]), go.data("p", [], "bool"))
    assert isinstance(caught.value, go.GraphOpsError)


def test_a_refused_branch_changes_nothing(main):
    x, p = go.data("x", [2]), go.data("p", [], "bool")
    before = str(main)
    with pytest.raises(ZeroDivisionError):
        go.cond(p, lambda: go.nn.Linear(2, 2)(x), lambda: 1 / 0)
    assert str(main) == before and main.current_block() is main.global_block()


def test_a_predicate_of_unknown_size_is_checked_in_the_run():
    y = go.cond(go.data("p", [-1], "bool"), lambda: 1, lambda: 2)
    assert run(y, p=[False]) == [2]
    with pytest.raises(ValueError, match=r"op cond: pred must be one bool, got bool\[2\]"):
        run(y, p=[True, True])


def test_the_listing_and_the_picture_show_the_blocks(main):
    x = go.data("x", [])
    go.while_loop(lambda h: h < x, o.exp, [x])
    assert str(main).splitlines()[3:6] == [
        "    body(loop_1):",
        "      exp_0.Out: float32[] = exp(X=loop_1)",
        "      return exp_0.Out",
    ]
    assert "exp in body of while" in main.to_dot()


def test_the_checker_looks_inside(main, device):
    x, w, y = build(recurrence)
    feed = {"x": X, "w": W, "n": 2}
    assert testing.check_grad(main, feed, y, [x, w], "reference").ok
    device.kernel("tanh", ["float64"])(lambda inputs, outputs, attrs: {"Out": inputs["X"]})
    assert testing.compare_places(main, feed, y, device, "reference").op == "tanh"


def test_check_grad_finds_a_wrong_backward_pass_through_a_loop(main, monkeypatch):
    x, w, y = build(recurrence)
    monkeypatch.setattr("graphops._runtime.control_flow.reversed", iter, raising=False)
    report = testing.check_grad(main, {"x": X, "w": W, "n": 3}, y, [x, w], "reference")
    assert "disagrees with finite differences" in str(report)


def test_only_what_needs_it_is_saved_as_version_2(main, tmp_path):
    def version():
        go.save(tmp_path, main)
        return json.loads((tmp_path / "program.json").read_text())["version"]

    x = go.data("x", [-1])
    y = x[1:] * np.float32([2])
    assert version() == 1
    go.cond(y.sum() > 0)
    assert version() == 2


def test_nonsense_in_a_saved_loop_loads_or_is_a_graphops_error(main, tmp_path):
    x, n = go.data("x", [1]), go.data("n", [], "int64")
    [y] = go.while_loop(lambda h: h < x, lambda h: h.reshape([n]).exp(), [x])
    go.gradients(y, x)
    go.save(tmp_path, main)
    document = json.loads((tmp_path / "program.json").read_text())
    containers, refused = [document["ops"]], 0
    for container in containers:
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            original = container[key]
            containers += [original] if isinstance(original, dict | list) else []
            for container[key] in (-2, "n", [], {"size": 3}):
                (tmp_path / "program.json").write_text(json.dumps(document))
                try:
                    run("x@GRAD", program=go.load(tmp_path), x=[1], n=1)
                except go.GraphOpsError:
                    refused += 1
            container[key] = original
    assert refused > 400
