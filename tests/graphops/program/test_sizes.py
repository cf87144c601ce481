"""Sizes that are the values of Variables, against NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops as o

X = np.arange(24, dtype="float32").reshape(4, 6)


class Counting(go.ReferencePlace):
    plans = 0

    def compile(self, graph):
        self.plans += 1
        return super().compile(graph)


@pytest.mark.parametrize(
    ("build", "right"),
    [
        (lambda x, n: x.reshape([n, -1, 2]), lambda n: X.reshape(n, -1, 2)),
        (lambda x, n: x[:1].expand([n, 6]), lambda n: X[[0] * n]),
        (lambda x, n: x.tile([n, 1]), lambda n: np.tile(X, [n, 1])),
        (lambda x, n: x[n:, :-n], lambda n: X[n:, :-n]),
        (lambda x, n: x[n::-2], lambda n: X[n::-2]),
        (lambda x, n: x.split([n, -1], 1)[1], lambda n: X[:, n:]),
        (lambda x, n: o.topk(x, k=n)[0], lambda n: X[:, : -n - 1 : -1]),
        (lambda x, n: o.pad(x, paddings=[0, n, 1, 0]), lambda n: np.pad(X, [(0, n), (1, 0)])),
        (lambda x, n: o.roll(x, shifts=n, axis=1), lambda n: np.roll(X, n, 1)),
        (lambda x, n: o.tril_triu(x, diagonal=n), lambda n: np.triu(X, n)),
        (lambda x, n: o.fill_constant(shape=[n, 2], value=7), lambda n: np.full([n, 2], 7)),
        (lambda x, n: o.eye(num_rows=n, num_columns=n + 1), lambda n: np.eye(n, n + 1)),
        (lambda x, n: o.one_hot(np.array([1, 0]), depth=n), lambda n: np.eye(n)[[1, 0]]),
        (lambda x, n: o.arange(1, n * 3, 2), lambda n: np.arange(1, n * 3, 2)),
        (
            lambda x, n: o.nearest_interp(x[None, None], out_h=4 * n, out_w=6, align_corners=False),
            lambda n: X.repeat(n, 0)[None, None],
        ),
    ],
)
def test_a_fed_size(build, right):
    y = build(go.data("x", [4, 6]), go.data("n", [], "int64"))
    executor = go.Executor("reference")
    for n in (2, 3, 2):
        [got] = executor.run(feed={"x": X, "n": n}, fetch_list=[y])
        assert_array_equal(got, right(n))
        assert all(built in (-1, size) for built, size in zip(y.shape, got.shape, strict=True))


def causal_sums():
    """As exporters write it: every size is arithmetic on a shape and on constants."""
    x = go.data("x", [-1, -1, 6])
    shape = o.shape(x).astype("int64")
    length = o.gather(shape, np.array(1))
    heads = x.reshape(o.concat([shape[:2], np.array([2, -1])]))
    positions = o.arange(0, length, 1)
    mask = (positions[:, None] >= positions).astype("float32").expand([shape[0], 2, length, length])
    y = mask @ heads.transpose([0, 2, 1, 3]) + o.fill_constant(shape=[length, 1], value=1)
    y = y[:, :, : (length.astype("float32") * np.array(0.5, "float32")).astype("int64") + 1]
    return [y.name, go.gradients(y, x)[0].name]


def require_causal_sums(executor, program, fetches, batch, length):
    x = np.random.default_rng(0).normal(size=(batch, length, 6)).astype("float32")
    y, dx = executor.run(program, {"x": x}, fetches)
    kept = length // 2 + 1
    right = x.reshape(batch, length, 2, 3).transpose(0, 2, 1, 3).cumsum(2)[:, :, :kept] + 1
    assert_allclose(y, right, atol=1e-5, strict=True)
    assert_array_equal(dx, np.broadcast_to((kept - np.arange(length)[:, None]).clip(0), x.shape))


@pytest.mark.parametrize(
    "name", ["cpu", "torch:cpu", pytest.param("opencl", marks=pytest.mark.full)]
)
def test_arithmetic_on_shapes(main, name):
    if name.startswith("torch"):
        pytest.importorskip("torch")
    fetches, executor = causal_sums(), go.Executor(name)
    for sizes in [(2, 5), (3, 4)]:
        require_causal_sums(executor, main, fetches, *sizes)


def test_it_is_one_plan_for_each_shape_even_after_loading(main, tmp_path):
    fetches = causal_sums()
    go.save(tmp_path, main)
    assert json.loads((tmp_path / "program.json").read_text())["version"] == 2
    for program in (main, main.clone(), go.load(tmp_path)):
        executor = go.Executor(Counting())
        for sizes in [(2, 5), (1, 1), (2, 5)]:
            require_causal_sums(executor, program, fetches, *sizes)
        assert executor.place.plans == 2


def test_a_stored_size_can_be_changed(main):
    n = main.global_block().create_var("n", [], "int64", persistable=True)
    y, executor = (go.data("x", [4, 6]) + 1)[: n + 1], go.Executor("reference")
    for go.global_scope()["n"] in map(np.int64, (1, 2)):
        [got] = executor.run(feed={"x": X}, fetch_list=[y])
        assert_array_equal(got, X[: go.global_scope()["n"] + 1] + 1)


def test_a_size_from_data_replans_only_its_own_op():
    x, i = go.data("x", [4, 6]), go.data("i", [], "int64")
    y, executor = (x * 2)[i : i + 1].sum(), go.Executor(Counting())
    for row in range(4):
        assert executor.run(feed={"x": X, "i": row}, fetch_list=[y]) == [2 * X[row].sum()]
    assert executor.place.plans == 2 + 4


@pytest.mark.parametrize(
    ("size", "message"),
    [
        (lambda: go.data("n", []), "a size must be an integer"),
        (lambda: [go.data("n", [2], "int64")], "a size must be one number"),
        (lambda: go.data("n", [-1], "int64"), "first size must be known"),
    ],
)
def test_what_cannot_be_a_size(main, size, message):
    x = go.data("x", [4, 6])
    with pytest.raises(go.GraphOpsError, match=message):
        x.reshape(size())
    assert not main.global_block().ops


@pytest.mark.parametrize("n", [5, -2, 2**62])
def test_a_size_that_does_not_fit_is_refused_by_the_run(n):
    y = go.data("x", [4, 6]).reshape([go.data("n", [], "int64"), 2])
    with pytest.raises(go.GraphOpsError, match="op reshape2"):
        go.Executor("reference").run(feed={"x": X, "n": n}, fetch_list=[y])


def test_no_place_runs_the_ops_that_only_make_sizes(main):
    device = go.CustomPlace("only_reshape")
    device.kernel("reshape2", ["float32"])(lambda i, _, a: {"Out": i["X"].reshape(a["shape"])})
    x = go.data("x", [-1, -1])
    sizes = o.shape(x)
    y, beyond = (x.reshape([o.gather(sizes, np.array(i)) * 2, -1]) for i in (0, 2))
    assert_array_equal(go.Executor(device).run(main, {"x": X}, y)[0], X.reshape(8, 3))
    with pytest.raises(IndexError, match="op gather"):
        go.Executor(device).run(main, {"x": X}, beyond)
