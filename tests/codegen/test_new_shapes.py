"""A plan that was made for other sizes is the one that a fresh trace gives."""

import gc
import random
import weakref

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops._runtime.partition import Partition
from graphops._runtime.plan_cache import PLANS_KEPT, PlanCache

o = go.ops


class Afresh(go.CPUPlace):
    def compile(self, graph):
        return super().compile(graph)


@pytest.fixture
def traces(monkeypatch):
    """The partitions that have been traced for a CPUPlace, once for each time."""
    seen, trace = [], Partition.trace

    def counted(self, *args):
        seen.extend([self.ops] * (type(self.place) is go.CPUPlace))
        return trace(self, *args)

    monkeypatch.setattr(Partition, "trace", counted)
    return seen


def same_bits(outputs, shapes):
    """Runs each set of shapes, with the same Executor and with one that always traces."""
    reusing, fresh, rng = (
        go.Executor(go.CPUPlace()),
        go.Executor(Afresh()),
        np.random.default_rng(0),
    )
    for each in shapes:
        feed = {name: rng.normal(size=shape).astype("float32") for name, shape in each.items()}
        got, want = (x.run(feed=feed, fetch_list=outputs) for x in (reusing, fresh))
        assert [(x.shape, x.tobytes()) for x in got] == [(x.shape, x.tobytes()) for x in want]


def test_decoding_is_traced_once(traces):
    x, past = go.data("x", [1, 8]), go.data("past", [2, -1, 4])
    keys = o.concat([past, x.reshape([2, 1, 4])], axis=1)
    length = o.shape(keys)[1]
    position = o.arange(0, length, 1).astype("float32") / o.sqrt(length.astype("float32"))
    weights = o.softmax(x.reshape([2, 1, 4]) @ keys.transpose([0, 2, 1]) + position)
    outputs = [weights @ keys, keys.reshape([length, -1])[-2:], o.mean(keys)]
    same_bits(outputs, [{"x": (1, 8), "past": (2, n, 4)} for n in [*range(40, 50), 1000]])
    assert len(traces) == 1
    # Here the length meets the other sizes.
    same_bits(outputs, [{"x": (1, 8), "past": (2, n, 4)} for n in [9, 7, 3, 1]])


def test_products_with_weights_and_attention_in_bands_are_traced_once(traces):
    rng, x = np.random.default_rng(1), go.data("x", [-1, 8])
    weights = go.default_main_program().global_block().create_parameter("w", [8, 32])
    go.global_scope()["w"] = rng.normal(size=(8, 32)).astype("float32")
    heads = o.tanh(x @ (weights * 0.5)).reshape([-1, 4, 8]).transpose([1, 0, 2])
    y = o.softmax(heads @ heads.transpose([0, 2, 1])) @ heads
    # The last has more bands than the others.
    same_bits([y], [{"x": (n, 8)} for n in (130, 131, 192, 600)])
    assert len(traces) == 1


MOVES = [
    lambda x, n: o.softmax(x),
    lambda x, n: x - o.reduce_mean(x, dim=[0], keep_dim=True),
    lambda x, n: x @ x.T,
    lambda x, n: x.T,
    lambda x, n: x.reshape([-1, n[0]]),
    lambda x, n: o.concat([x, x[::2]], axis=0),
    lambda x, n: x[: n[0] // 2 + 1],
    lambda x, n: x * o.cast(n[0] * n[1] % 5, out_dtype="float32"),
    lambda x, n: x + o.arange(0, n[1], 1).astype("float32"),
    lambda x, n: o.tril_triu(x, diagonal=n[1] - n[0]),
]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.full) for n in range(2, 40))]
)
def test_random_programs_give_the_bits_of_a_fresh_plan(seed):
    rng = random.Random(seed)
    x = y = go.data("x", [-1, -1])
    for move in rng.choices(MOVES, k=3):
        y = o.tanh(move(y, o.shape(y)))
    shapes = [{"x": (rng.randint(33, 38), rng.randint(33, 38))} for _ in range(8)]
    same_bits([y, *go.gradients(y, x)], shapes)


@pytest.mark.parametrize(
    "scale",
    [
        lambda n: 2 if type(n) is int and n > 5 else 3,
        lambda n: len(str(n)),
        lambda n: int(repr(n)),
        lambda n: sum(range(n)) if isinstance(n, int) else 0,
    ],
)
def test_a_users_op_may_do_anything_with_a_size(scale):
    @go.op()
    def odd(x):
        return x * float(scale(x.shape[0]))

    y, executor = o.odd(go.data("x", [-1])), go.Executor("cpu")
    for n in range(3, 12):
        [result] = executor.run(feed={"x": np.ones(n, "float32")}, fetch_list=[y])
        assert result.tolist() == [scale(n)] * n


def test_a_users_op_shares_its_plan_too(traces):
    @go.op()
    def centred(x):
        f.require(x.shape[0] > 1, f"expected several rows, got {x.shape[0]}")
        return x - f.sum(x) / x.shape[0]

    same_bits([o.centred(go.data("x", [-1]))], [{"x": (n,)} for n in range(3, 9)])
    assert len(traces) == 1


def test_errors_quote_the_sizes_of_the_run_that_failed():
    x, index = go.data("x", [-1]), go.data("index", [1], "int64")
    y, executor = o.gather(x, index) + o.sum(x.reshape([2, -1]), dim=[0]), go.Executor("cpu")

    def run(size, at):
        return executor.run(feed={"x": np.ones(size, "float32"), "index": [at]}, fetch_list=[y])

    assert run(12, 9)[0].tolist() == [3] * 6
    with pytest.raises(IndexError, match=r"gather: index 9 is out of range for an axis of size 8 "):
        run(8, 9)
    with pytest.raises(ValueError, match=r"cannot reshape \[11\]"):
        run(11, 9)


def test_a_plan_keeps_no_feed_alive():
    x, index = go.data("x", [-1]), go.data("index", [1], "int64")
    executor, value = go.Executor("cpu"), np.ones(5, "float32")
    executor.run(feed={"x": value, "index": [0]}, fetch_list=[o.gather(x, index)])
    held = weakref.ref(value)
    del value
    gc.collect()
    assert held() is None


def test_a_cycle_through_too_many_sizes_loses_few_plans():
    cache, misses = PlanCache(), 0
    for size in [*range(PLANS_KEPT + 1)] * 11:
        misses += cache[size].runner is None
        cache[size].runner = list
    assert len(cache._cells) == PLANS_KEPT and misses < 1.5 * PLANS_KEPT
