"""Matrix products, and the passes around them: layouts, epilogues and constants."""

import gc
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops import ops as o
from graphops._ir.evaluate import evaluate
from graphops._runtime.place import Graph
from graphops_codegen.cpu import matmul, prepared
from graphops_codegen.cpu.machine import Machine
from graphops_codegen.schedule.steps import FusedMatMul
from graphops_op_defs.convolution import convolve

RNG = np.random.default_rng(0)
SHARED = runpy.run_path(str(Path(__file__).with_name("test_random_graphs.py")))
RandomGraph, assert_close, seeds = map(SHARED.get, ["RandomGraph", "assert_close", "seeds"])


class RandomNetwork(RandomGraph):
    """Mostly convolutions, with any other move in between."""

    def __init__(self, seed):
        self.weights = set()
        rng = np.random.default_rng(seed)
        shape = [int(n) for n in (rng.choice([1, 2]), rng.choice([3, 8]), *rng.integers(3, 9, 2))]
        super().__init__(seed, 6, shape, first="convolve")

    def weight(self, shape):
        self.weights.add(x := self.input(shape))
        return x

    def do_convolve(self, x, axis):
        if x.ndim != 4 or not x.size:
            return x
        pick = self.rng.choice
        size, groups = pick([1, 3]), pick([1, 1, 2]) if x.shape[1] % 2 == 0 else 1
        w = self.weight([pick([8, 9, 20]) * groups, x.shape[1] // groups, size, size])
        w = pick([w, w / f.sqrt(f.sum(w * w, [1, 2, 3], keepdims=True))])
        y = convolve(x, w, [pick([1, 1, 2])], [size // 2], "EXPLICIT", [1], groups, "NCHW") / 4
        return pick([y, f.tanh(y + self.weight([y.shape[1], 1, 1])), y + self.partner(y)])

    do_convolve_2 = do_convolve_3 = do_convolve_4 = do_convolve_5 = do_convolve

    def do_block(self, x, axis):
        return self.do_convolve(self.do_convolve(x, axis), axis)

    do_block_2 = do_block_3 = do_block_4 = do_block

    def graph(self):
        constants = [i for i, x in enumerate(self.inputs) if x in self.weights]
        return Graph(list(self.inputs), self.outputs, constants=constants)


@pytest.mark.parametrize("seed", seeds(5, 200))
def test_random_networks_agree_with_numpy_and_across_threads(seed, monkeypatch):
    # Blocks so small that these sizes have several of each.
    for name, size in [("HEIGHT", 18), ("DEPTH", 32), ("STRIP_BYTES", 2048), ("WIDTH", 32)]:
        if seed % 2:
            monkeypatch.setattr(f"graphops_codegen.cpu.matmul.{name}", size)
    monkeypatch.setattr("graphops_codegen.schedule.lower.LARGEST_STORED_WINDOWS", seed % 3 << 20)
    monkeypatch.setattr("graphops_codegen.cpu.launch.SLICE_WORK", 64)
    network = RandomNetwork(seed)
    graph, values = network.graph(), list(network.inputs.values())
    one, three = (go.CPUPlace(threads).compile(graph)(values) for threads in (1, 3))
    assert_close(one, evaluate(network.outputs, network.inputs))
    assert [x.tobytes() for x in one] == [x.tobytes() for x in three]


@pytest.mark.full
@pytest.mark.parametrize("vectors", [(64, 32), (16, 32), (16, 16)], ids=["avx512", "neon", "sse"])
@pytest.mark.parametrize("seed", range(8))
def test_the_tiles_of_other_processors_are_right(seed, vectors):
    place, network = go.CPUPlace(), RandomNetwork(seed)
    place._machine = Machine(2, *vectors)
    results = place.compile(network.graph())(list(network.inputs.values()))
    assert_close(results, evaluate(network.outputs, network.inputs))


def stored(name, value, scope):
    scope[name] = value
    block = go.default_main_program().global_block()
    return block.create_var(name=name, shape=value.shape, dtype=value.dtype, persistable=True)


def test_a_residual_block_is_one_kernel_for_each_convolution(main):
    scope, x = go.Scope(), go.data("x", [2, 16, 6, 6], "float64")

    def layer(name, x):
        w = stored(name, RNG.normal(size=(16, 16, 1, 1)), scope)
        statistics = [stored(name + each, RNG.uniform(1, 2, 16), scope) for each in "sbmv"]
        return o.batch_norm(o.conv2d(x, w), *statistics, is_test=True)[0]

    y = o.relu(layer("b", o.relu(layer("a", x))) + x)
    feed = {"x": RNG.normal(size=x.shape)}
    assert len(go.Executor("cpu").profile(main, feed, [y], scope=scope).kernels) == 2
    plain = go.CPUPlace(without=["constants", "channels_last", "epilogues"])
    assert len(go.Executor(plain).profile(main, feed, [y], scope=scope).kernels) > 3
    got, *others = (
        go.Executor(p).run(main, feed, [y], scope=scope) for p in ("cpu", plain, "reference")
    )
    for other in others:
        assert_close(got, other)


def test_a_chain_of_convolutions_keeps_its_channels_innermost():
    x, w = (f.Tensor(go.backend.Input(), (), s, f.float64) for s in [(2, 8, 5, 5), (8, 8, 3, 3)])
    y = x
    for _ in range(3):
        y = f.tanh(convolve(y, w, [1], [1], "EXPLICIT", [1], 1, "NCHW"))
    plan = go.CPUPlace()._plan(Graph([x, w], [y]))
    products = [step for step in plan.steps if isinstance(step, FusedMatMul)]
    channel_strides = [[x.strides[0] for x in step.k if x.extent == 8] for step in products]
    assert channel_strides == [[1], [1], [1]]


def rectified_layers(seed, scope):
    """Small whole numbers, so that every order of summation gives the same."""
    rng, feed = np.random.default_rng(seed), {}
    channels, size, groups = (
        rng.choice([32, 40, 64, 136]),
        rng.choice([1, 3]),
        rng.choice([1, 1, 2]),
    )
    filters, rows = rng.choice([64, 120, 320]) * groups, rng.choice([1, 5, 15])
    feed["x"] = rng.integers(-2, 3, (2, 8, rows, 9)).astype("float32")
    y = go.data("x", feed["x"].shape)
    shapes = [(channels * groups, 8, 1, 1), (filters, channels, size, size)]
    first, second = (rng.integers(-2, 3, shape).astype("float32") for shape in shapes)
    y = [o.relu, o.relu6][seed % 2](o.conv2d(y, stored("first", first, scope)))
    window = {"paddings": [int(size) // 2] * 2, "groups": int(groups)}
    return feed, o.conv2d(y, stored("second", second, scope), **window) + 1


@pytest.mark.parametrize("seed", seeds(3, 60))
def test_skipping_zeros_changes_no_result(seed, main):
    scope, place = go.Scope(), go.CPUPlace(1 + seed % 3)
    place._machine = Machine(1, *[(32, 16), (64, 32)][seed % 5 == 4])
    feed, y = rectified_layers(seed, scope)
    got, want = (go.Executor(p).run(main, feed, [y], scope=scope)[0] for p in (place, "reference"))
    np.testing.assert_array_equal(got, want)


def test_a_zero_still_meets_an_infinite_weight_and_a_nan_is_not_skipped(main, monkeypatch):
    scope, place, x = go.Scope(), go.CPUPlace(), np.float32([[-1] * 64, [-1] * 63 + [np.nan]])
    place._machine = Machine(1, 32, 16)
    y = o.relu(go.data("x", x.shape)) @ stored("w", w := np.ones((64, 64), "float32"), scope)
    sparse, launch = [], matmul.launch_sparse
    monkeypatch.setattr(matmul, "launch_sparse", lambda p: sparse.append(launch(p)) or sparse[-1])
    executor = go.Executor(place)
    for value in (1, np.inf, 1):
        w[5, 7] = value
        scope["w"] = w
        [got] = executor.run(main, {"x": x}, [y], scope=scope)
        assert np.isnan(got[1]).all()
        assert np.flatnonzero(got[0]).tolist() == ([7] if value == np.inf else [])
    assert sparse[0]


def test_an_unknown_optimisation_is_named():
    with pytest.raises(ValueError, match=r"some of constants, .*; got \['epilog'\]"):
        go.CPUPlace(without=["epilog"])


class TestWeights:
    @pytest.fixture(autouse=True)
    def build(self, main, monkeypatch):
        self.scope, self.executor, self.packs = go.Scope(), go.Executor("cpu"), []
        self.w = stored("w", RNG.normal(size=(40, 24)), self.scope)
        self.y = go.data("x", [-1, 40], "float64") @ o.tanh(self.w)
        pack = prepared._pack

        def counted(*args):
            self.packs.append(weakref.ref(result := pack(*args)))
            return result

        monkeypatch.setattr(prepared, "_pack", counted)
        monkeypatch.setattr(prepared, "_RECIPES", weakref.WeakValueDictionary())

    def check(self, rows=5, scope=None):
        x, scope = RNG.normal(size=(rows, 40)), scope or self.scope
        [got] = self.executor.run(None, {"x": x}, [self.y], scope=scope)
        np.testing.assert_allclose(got, x @ np.tanh(scope["w"]), atol=1e-12)

    def test_they_are_packed_once_for_all_runs_and_shapes(self):
        for rows in (5, 5, 1, 700):
            self.check(rows)
        first, self.executor = self.executor, go.Executor(go.CPUPlace(1))
        self.check()
        assert first.place is not self.executor.place
        assert len(self.packs) == 1

    def test_a_loop_packs_them_once_for_all_its_steps(self):
        w, x = self.scope["w"], RNG.normal(size=(5, 40))
        _, y = go.while_loop(
            lambda i, y: i < 3,
            lambda i, y: [i + 1, y + o.sum(o.tanh(y @ self.w), reduce_all=True)],
            [o.fill_constant(shape=[], dtype="int64"), go.data("start", x.shape, "float64")],
        )
        [got] = self.executor.run(None, {"start": x}, [y], scope=self.scope)
        for _ in range(3):
            x = x + np.tanh(x @ w).sum()
        np.testing.assert_allclose(got, x)
        assert len(self.packs) == 1

    def test_a_new_value_is_seen_and_the_old_copy_freed(self):
        self.check()
        self.scope["w"] = RNG.normal(size=(40, 24))
        assert self.packs[0]() is None
        self.check()

    @pytest.mark.parametrize("trainer", ["cpu", "reference"])
    def test_an_update_in_place_by_another_program_is_seen(self, trainer):
        with go.program_guard(training := go.Program()):
            w = stored("w", self.scope["w"], self.scope)
            o.scale(w, scale=0.5, out=w)
        executor = self.executor if trainer == "cpu" else go.Executor(trainer)
        for _ in range(3):
            self.check()
            executor.run(training, scope=self.scope)
        self.check()

    def test_two_scopes_keep_a_copy_each(self):
        other = go.Scope()
        other["w"] = RNG.normal(size=(40, 24))
        for scope in (self.scope, other) * 2:
            self.check(scope=scope)
        assert len(self.packs) == 2

    def test_a_fed_weight_is_read_afresh(self):
        x, w = RNG.normal(size=(5, 40)), RNG.normal(size=(40, 24))
        for _ in range(2):
            w *= 2
            [got] = self.executor.run(None, {"x": x, "w": w}, [self.y], scope=self.scope)
            np.testing.assert_allclose(got, x @ np.tanh(w), atol=1e-12)

    def test_a_fetched_function_of_weights_is_the_callers(self):
        doubled = self.w * 2
        for _ in range(2):
            [got] = self.executor.run(fetch_list=[doubled], scope=self.scope)
            np.testing.assert_array_equal(got, self.scope["w"] * 2)
            got[:] = 0

    def test_the_copies_go_with_the_executor(self):
        self.check()
        del self.executor
        gc.collect()
        assert self.packs[0]() is None
