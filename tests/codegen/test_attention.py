"""Attention in bands, against the reference place."""

import random
from functools import partial

import numpy as np
import pytest

import graphops as go
from graphops import ops as o
from graphops._runtime.partition import Partition
from graphops._runtime.routine import prune
from graphops_codegen.cpu.place import PASSES
from graphops_codegen.gpu.place import schedule
from graphops_codegen.schedule.bands import Banding, attention_in_bands
from graphops_codegen.schedule.steps import Banded, MatMul, Nest

MIB = 1 << 20


def graph_of(program, fetches):
    block, names = program.global_block(), [x.name for x in fetches]
    partition = Partition(go.CPUPlace(), prune(block.ops, names, set())[0], names)
    return partition.trace([block.var(x)._type for x in partition.inputs], [])[0]


def by_hand(q, k, v, mask=None, *, is_causal):
    """As exporters spell it."""
    scores = o.matmul(q, o.transpose(k, axis=[0, 1, 3, 2])) / 2
    if is_causal:
        scores = scores + o.tril_triu(
            o.fill_any_like(scores, value=-np.inf), diagonal=1, lower=False
        )
    return o.matmul(o.softmax(scores if mask is None else scores + mask), v)


@pytest.fixture
def small_bands(monkeypatch):
    monkeypatch.setitem(PASSES, "attention", partial(attention_in_bands, Banding(12, 12, 40, True)))
    monkeypatch.setattr("graphops_codegen.gpu.place.BANDING", Banding(12, 12, 40, False))
    monkeypatch.setattr("graphops_codegen.schedule.squares.SMALLEST_SQUARE", 0)
    monkeypatch.setattr("graphops_codegen.schedule.squares.FEWEST_QUERIES", 2)
    monkeypatch.setattr("graphops_codegen.cpu.launch.SLICE_WORK", 64)


def random_attention(seed):
    """A feed and a fetch list."""
    pick, numbers, feed = random.Random(seed).choice, np.random.default_rng(seed), {}

    def data(*shape):
        feed[name := f"x{len(feed)}"] = numbers.normal(size=shape)
        return go.data(name, shape, "float64")

    attend = pick([o.scaled_dot_product_attention] * 2 + [by_hand])
    batch, heads, group = pick([1, 2]), pick([1, 3]), 1 if attend is by_hand else pick([1, 2])
    queries, keys = pick([(50, 50), (37, 37), (25, 61), (61, 35)])
    q = data(batch, heads * group, queries, 8)
    k, v = data(batch, heads, keys, 8), data(batch, heads, keys, pick([8, 5]))
    masks = pick([[], [], [(batch, 1, 1, keys)], [(batch, heads * group, queries, keys)]])
    y = attend(q, k, v, *(data(*shape) for shape in masks), is_causal=seed % 2 == 0)
    # A cotangent that depends on the result parts the backward pass from the forward one.
    gradients = go.gradients(y, [q, k, v], pick([data(*y.shape), o.tanh(y)]))
    return feed, pick([[y], [y, *gradients], [y, *gradients], gradients])


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_random_attention_is_right_in_a_gpus_bands(seed, main, small_bands):
    try:
        executor = go.Executor("opencl")
    except go.GraphOpsError as error:
        pytest.skip(str(error))
    feed, fetches = random_attention(seed)
    expected = go.Executor("reference").run(main, feed, fetches)
    for got, want in zip(executor.run(main, feed, fetches), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)


def test_a_gpu_never_holds_all_the_scores(main):
    q, k, v = (go.data(name, [1, 2, 32768, 16]) for name in "qkv")
    y = o.scaled_dot_product_attention(q, k, v)
    graph = graph_of(main, [y, *go.gradients(o.mean(y * y), [q, k, v])])
    plan, _ = schedule(go.CUDAPlace.target, graph)
    assert max(x.size for step in plan.steps for x in step.written) <= 2 * 1536 * 32768


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 150))]
)
def test_random_attention_is_right_on_any_number_of_threads(seed, main, small_bands):
    feed, fetches = random_attention(seed)
    expected, one, three = (
        go.Executor(place).run(main, feed, fetches)
        for place in ("reference", go.CPUPlace(1), go.CPUPlace(3))
    )
    for got, again, want in zip(one, three, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-11)
        assert got.tobytes() == again.tobytes()


@pytest.mark.parametrize("attend", [o.scaled_dot_product_attention, by_hand])
def test_memory_is_linear_and_masked_blocks_are_skipped_both_ways(attend, main):
    q, k, v = (go.data(name, [1, 8, 4096, 16]) for name in "qkv")
    y = attend(q, k, v, is_causal=True)
    graph = graph_of(main, [y, *go.gradients(o.mean(y * y), [q, k, v])])
    # The scores alone are 512 MiB.
    assert go.CPUPlace(2).footprint(graph) < 40 * MIB
    banded = [step for step in go.CPUPlace()._plan(graph).steps if isinstance(step, Banded)]
    nests = [step for each in banded for step in each.steps if isinstance(step, Nest)]
    steps = [step for nest in nests for group in nest.groups for step in group]
    work = sum(step.volume for step in steps if isinstance(step, MatMul))
    # Two products going forward, and five going back.
    assert len(nests) == 2 and 0.5 < work / (7 * 4096 * 4096 * 16) < 0.53


@pytest.mark.parametrize("is_causal", [False, pytest.param(True, marks=pytest.mark.full)])
def test_many_heads_go_by_bands_at_any_length(is_causal, main):
    q, k = (go.data(name, [1, 8, -1, 4], "float64") for name in "qk")
    y, rng = o.scaled_dot_product_attention(q, k, k, is_causal=is_causal), np.random.default_rng(0)
    reference, cpu = go.Executor("reference"), go.Executor("cpu")
    for queries, keys in (2, 3), (4, 4), (8, 2), (5, 19):
        feed = {"q": rng.normal(size=(1, 8, queries, 4)), "k": rng.normal(size=(1, 8, keys, 4))}
        np.testing.assert_allclose(*(x.run(main, feed, [y])[0] for x in (cpu, reference)), 1e-9)
        assert len(cpu.profile(main, feed, [y]).kernels) <= 2


def test_a_nan_reaches_every_query_that_sees_it(small_bands):
    inputs = {name: np.ones((1, 4, 50, 8)) for name in "QKV"}
    inputs["K"][0, 1, 30, 0] = inputs["V"][0, 2, 17, 3] = np.nan
    out = go.run_op("scaled_dot_product_attention", inputs, {"is_causal": True}, "cpu")["Out"]
    assert np.isnan(out[0, 1, 30:]).all() and np.isnan(out[0, 2, 17:, 3]).all()
    assert np.isfinite(out[0, 1, :30]).all() and np.isfinite(out[0, [0, 3]]).all()
