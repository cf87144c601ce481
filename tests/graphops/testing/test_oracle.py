import tracemalloc

import numpy as np
import pytest

from graphops._declare.registry import find_op
from graphops._declare.slots import members
from graphops.testing._calls.instance import instantiate
from graphops.testing._calls.invocation import Invocation
from graphops.testing._calls.judge import Answer, judge_kernel, oracle_for
from graphops.testing._cases.derive import cases_of
from graphops.testing._oracle.compare import unrounded


@pytest.mark.parametrize(
    "op_type", ["layer_norm", "conv2d", "pool2d", "gather", "matmul_v2", "cumprod", "mean", "pad"]
)
def test_chunks_give_the_values_and_bounds_of_the_whole(op_type, monkeypatch):
    op = find_op(op_type)
    forward = instantiate(op, cases_of(op)[0], np.dtype("float16"), 0).invocation
    for invocation in (forward, forward.backward(forward.cotangents(np.random.default_rng(0)))):
        roots = [*map(unrounded, members(invocation.outputs))]
        whole = [*map(oracle_for(invocation).whole, roots)]
        with monkeypatch.context() as patch:
            patch.setattr("graphops.testing._oracle.oracle.CHUNK", 2)
            invocation.oracles.clear()
            pieced = [*map(oracle_for(invocation).whole, roots)]
        for a, b in zip(whole, pieced):
            np.testing.assert_allclose(b.value, a.value, rtol=1e-12, atol=1e-14)
            np.testing.assert_allclose(b.radius, a.radius, rtol=1e-6)


@pytest.mark.parametrize(("op_type", "formula"), [("tanh", np.tanh), ("mean", np.mean)])
def test_the_memory_of_a_comparison_does_not_grow_with_the_tensor(op_type, formula):
    peaks = []
    for rows in (256, 4096):
        x = np.random.default_rng(0).random((rows, 1000), np.float32)
        invocation = Invocation(find_op(op_type), {"X": [x]}, {})
        answer = Answer("Out", invocation.outputs["Out"][0], np.asarray(formula(x)))
        tracemalloc.start()
        verdict = judge_kernel([answer], oracle_for(invocation), invocation.feeds)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert verdict.is_evidence and not verdict.problem
    assert peaks[1] < 1.2 * peaks[0]
