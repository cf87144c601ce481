"""Seeded random graphs of primitives: compiled, fused or not, against the NumPy evaluation."""

import dataclasses
import math
import random

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._ir.autodiff import vjp
from graphops._ir.effects import Effects, recording
from graphops._ir.evaluate import evaluate
from graphops._ir.symbols import symbol
from graphops._ir.tape import Unrepeatable, taping
from graphops._ir.tensor import placeholder, topological_order
from graphops._runtime.place import Graph
from graphops_codegen.schedule.layout import Buffer

SIZES = [1, 2, 3, 5, 8, 14, 33]


class RandomGraph:
    """Every step is well conditioned, so that float64 results agree closely."""

    def __init__(self, seed, steps=7, shape=None, first=None):
        self.rng = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.inputs = {}
        shape = shape or [self.rng.choice(SIZES) for _ in range(self.rng.randint(1, 3))]
        self.nodes = [self.input(shape)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        moves += [self.do_binary, self.do_reduce] * 3
        with recording(Effects()):
            while len(self.nodes) <= steps:
                x = self.rng.choice(self.nodes[-3:])
                x = x if x.ndim else x[None]
                move = getattr(self, f"do_{first}") if first else self.rng.choice(moves)
                y, first = move(x, self.rng.randrange(x.ndim)), None
                if y.size <= 4 * max(self.nodes[0].size, 5000) and y.ndim <= 5:
                    self.nodes.append(y)
            self.outputs = [self.nodes[-1], *self.rng.sample(self.nodes, 2)]
            floats = [x for x in self.inputs if f.is_float(x.dtype)]
            seeds = [(y, self.input(y.shape)) for y in self.outputs[:2]]
            self.outputs += [g for g in vjp(seeds, floats) if g is not None]

    def input(self, shape, below=None):
        value = (
            self.numbers.integers(below, size=shape) if below else self.numbers.normal(size=shape)
        )
        x = placeholder(tuple(shape), value.dtype)
        self.inputs[x] = value
        return x

    def run(self, place, outputs=None):
        graph = Graph(list(self.inputs), outputs or self.outputs)
        return place.compile(graph)(list(self.inputs.values()))

    def partner(self, x):
        def fits(y):
            return all(1 in (m, n) or m == n for m, n in zip(x.shape[::-1], y.shape[::-1]))

        fresh = self.rng.random() < 0.3
        shape = [self.rng.choice([1, n, n]) for n in x.shape][self.rng.randrange(x.ndim) :]
        return self.input(shape) if fresh else self.rng.choice([*filter(fits, self.nodes), x])

    def do_unary(self, x, axis):
        return self.rng.choice([f.tanh, f.sigmoid, lambda x: f.exp(-x * x), lambda x: 0.3 * x])(x)

    def do_binary(self, x, axis):
        y = self.partner(x)
        return self.rng.choice([x + y, x * f.tanh(y), x / (y * y + 1.5), x - 0.7 * y])

    def do_select(self, x, axis):
        return f.where(f.iota(x.shape, axis) % 3 == 0, x, self.partner(x))

    def do_reduce(self, x, axis):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim))
        return f.mean(x, axes, keepdims=self.rng.random() < 0.7) if x.size else f.sum(x, axes)

    def do_extreme(self, x, axis):
        # The noise parts values that are equal but for rounding.
        noisy = x + self.input(x.shape)
        return f.tanh(self.rng.choice([f.max, f.min])(noisy, axis, self.rng.random() < 0.7))

    def do_product(self, x, axis):
        return f.prod(f.sigmoid(x), axis, keepdims=True)

    def do_transpose(self, x, axis):
        return f.transpose(x, self.rng.sample(range(x.ndim), x.ndim))

    def do_reshape(self, x, axis):
        return f.reshape(
            x, self.rng.choice([x.shape[::-1], (x.size,), (*x.shape, 1), (1, *x.shape)])
        )

    def do_slice(self, x, axis):
        part = self.rng.choice([slice(1, None), slice(None, None, -1), slice(None, None, 2)])
        return x[(slice(None),) * axis + (part,)]

    def do_broadcast(self, x, axis):
        return f.broadcast_to(x, [3 if n == 1 else n for n in (1, *x.shape)])

    def do_concat(self, x, axis):
        return f.concat(
            [x, f.tanh(x), f.full(x.shape, 0.5, x.dtype)][: self.rng.randint(2, 3)], axis
        )

    def do_windows(self, x, axis):
        stride, dilation = self.rng.randint(1, 3), self.rng.randint(1, 2)
        return f.windows(f.pad(x, [(2, 3)]), [3], [stride], [dilation])

    def do_scan(self, x, axis):
        scan = self.rng.choice([f.cumsum, f.cumprod])
        flags = {"reverse": self.rng.random() < 0.5, "exclusive": self.rng.random() < 0.5}
        return scan(f.sigmoid(x), axis, **flags)

    def do_matmul(self, x, axis):
        x = f.moveaxis(x, axis, -1)
        weights = self.input([self.rng.choice(SIZES), x.shape[-1]])
        if x.size == x.shape[-1]:
            return f.matmul(x, f.transpose(weights, [1, 0]) / math.sqrt(x.shape[-1] + 1))
        return f.matmul(x, f.transpose(weights, [1, 0])) / math.sqrt(x.shape[-1] + 1)

    def do_gather(self, x, axis):
        return f.take(x, self.input([4], below=x.shape[axis]), axis) if x.size else x

    def do_put(self, x, axis):
        if not x.size:
            return x
        return f.put_along_axis(x, self.input(x.shape, below=x.shape[axis]), f.tanh(x), axis)

    def do_sort(self, x, axis):
        order = f.argsort(self.input(x.shape), axis, descending=self.rng.random() < 0.5)
        return f.take_along_axis(x, order, axis)


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11, strict=True)


def seeds(quick, full):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.full) for n in range(quick, full))]


@pytest.mark.parametrize("seed", seeds(20, 400))
def test_compiled_graphs_agree_with_numpy(seed):
    graph = RandomGraph(seed)
    assert_close(graph.run(go.CPUPlace()), evaluate(graph.outputs, graph.inputs))


@pytest.mark.parametrize("seed", seeds(5, 200))
def test_windows_may_be_added_a_tap_at_a_time(seed, monkeypatch):
    monkeypatch.setattr("graphops_codegen.schedule.lower.LARGEST_STORED_WINDOWS", 0)
    graph = RandomGraph(seed, first="windows")
    assert_close(graph.run(go.CPUPlace()), evaluate(graph.outputs, graph.inputs))


@pytest.mark.parametrize("seed", seeds(4, 60))
def test_unfused_graphs_agree_with_fused_ones(seed):
    graph, place = RandomGraph(seed), go.CPUPlace()
    values = dict(graph.inputs)
    for node in topological_order(graph.outputs, graph.inputs):
        if node not in values:
            args = {arg: placeholder(arg.shape, arg.storage) for arg in node.args}
            alone = f.Tensor(
                node.primitive, tuple(map(args.get, node.args)), node.shape, node.dtype
            )
            [values[node]] = place.compile(Graph([*args.values()], [alone]))(
                [*map(values.get, args)]
            )
    assert_close(graph.run(place), [values[x] for x in graph.outputs])


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_large_graphs_give_the_same_bits_on_any_number_of_threads(seed, monkeypatch):
    # So that kernels are also run in many pieces, as very long ones are.
    monkeypatch.setattr("graphops_codegen.cpu.launch.PIECE_WORK", 1 << (17 + seed % 2 * 12))
    shapes = [[300_007], [3, 70_001], [70_001, 3], [14, 1200, 14], [500, 700], [40, 90, 70]]
    graph = RandomGraph(seed, 5, shapes[seed % len(shapes)])
    one, *others = (graph.run(go.CPUPlace(threads)) for threads in (1, 2, 7))
    assert_close(one, evaluate(graph.outputs, graph.inputs))
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in one]


class Images(RandomGraph):
    def do_pool(self, x, axis):
        x = f.pad(x[(None,) * (3 - x.ndim)], [(1, 1), (2, 0)])
        windows = f.windows(x, [2, 3], [self.rng.randint(1, 2)] * 2, [1, 1])
        return f.sum(windows * self.input([*x.shape[-3:-2], 2, 3, 1, 1]), [-4, -3]) / 6

    def do_resize(self, x, axis):
        return f.take(f.tanh(x), self.input([11], below=x.shape[-1]), -1) if x.size else x


class Singles(Images):
    """Shuffles and plain gathers are for elements of four bytes."""

    def input(self, shape, below=None):
        x = super().input(shape, below)
        if below:
            return x
        single = placeholder(x.shape, f.float32)
        self.inputs[single] = self.inputs.pop(x).astype("float32")
        return single


@pytest.mark.parametrize("seed", seeds(3, 200))
def test_random_graphs_agree_with_numpy_in_planes(seed, small_planes):
    graph = Images(seed, 4, [2, 3, 9, 18], first=["pool", "resize"][seed % 2])
    assert_close(graph.run(go.CPUPlace()), evaluate(graph.outputs, graph.inputs))


@pytest.mark.parametrize("seed", seeds(3, 200))
def test_random_graphs_agree_with_numpy_in_float32(seed):
    graph = Singles(seed, 4, [5, 12, 35], first=["pool", "resize", "transpose"][seed % 3])
    for got, want in zip(graph.run(go.CPUPlace()), evaluate(graph.outputs, graph.inputs)):
        np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(initial=1), strict=True)


class Unfed(RandomGraph):
    def input(self, shape, below=None):
        x = placeholder(tuple(shape), f.int64 if below else f.float64)
        self.inputs[x] = None
        return x


def spelled(x, numbers):
    """With each buffer numbered where it first appears."""
    if isinstance(x, Buffer):
        return numbers.setdefault(x, len(numbers)), x.size, x.dtype
    if isinstance(x, list | tuple):
        return [spelled(item, numbers) for item in x]
    if dataclasses.is_dataclass(x) and not callable(x):
        return type(x), spelled([getattr(x, each.name) for each in dataclasses.fields(x)], numbers)
    return repr(x)


@pytest.mark.parametrize("seed", seeds(12, 400))
def test_a_plan_for_other_sizes_has_the_steps_of_a_fresh_one(seed):
    def plan(*shape):
        graph = Unfed(seed, shape=shape)
        return go.CPUPlace()._plan(Graph(list(graph.inputs), graph.outputs))

    rng = random.Random(seed)
    first = rng.sample([4, 6, 9, 20, 40], rng.randint(1, 3))
    with taping(first) as tape:
        replay = tape.replayer(plan(*(symbol(tape, i) for i in range(len(first)))))
    assert spelled(replay(first), {}) == spelled(plan(*first), {})
    for _ in range(12):
        sizes = [rng.choice([n, n + 1, n + 2, 2 * n, 3, 8, *first]) for n in first]
        try:
            reused = replay(sizes)
        except Unrepeatable:
            continue
        assert spelled(reused, {}) == spelled(plan(*sizes), {})
