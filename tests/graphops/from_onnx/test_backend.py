import re
import runpy
import unittest
from pathlib import Path

import numpy as np
import pytest
from onnx_text import floats, onnx, parsed, require_same

import graphops as go
from graphops.onnx import backend

X = floats(2, 3)


def test_a_users_place_runs_the_kernels():
    place = go.CustomPlace("for_onnx")
    place.kernel("tanh", ["float32"])(lambda inputs, outputs, attrs: {"Out": 2 * inputs["X"]})
    node = onnx.helper.make_node("Tanh", ["x"], ["y"])
    require_same([backend.on(place).run_node(node, [X])["y"]], [2 * X])
    with pytest.raises(go.GraphOpsError, match="node 'y'"):
        backend.run_node(onnx.helper.make_node("Exp", ["x"], ["y"]), [X], place=place)


def test_an_input_may_decide_an_axis():
    graph = "(float[M, N] x, int64[1] axes) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    prepared = backend.prepare(parsed(graph), place="reference")
    for x, axis in [(X, 0), (X, 1), (2 * X, 1), (X.T, 1)]:
        require_same(prepared.run({"axes": np.array([axis]), "x": x}), [x.sum(axis)])


def test_sequences_go_in_and_out():
    graph = "(seq(float[N]) s, float[N] x) => (seq(float[N]) t) { t = SequenceInsert(s, x) }"
    prepared = backend.prepare(parsed(graph), place="reference")
    for items in ([], [*X]):
        require_same(prepared.run([items, X[0]]).t, [*items, X[0]])
    with pytest.raises(NotImplementedError, match="'s' is a sequence"):
        go.onnx.import_model(parsed(graph))


def test_what_it_does_not_take():
    model = parsed("(float[2] x) => (float[2] y) { y = Neg(x) }")
    assert backend.is_compatible(model) and not backend.supports_device("CUDA")
    assert not backend.is_compatible(parsed("(float[2] x) => (float[2] y) { y = Imagined(x) }"))
    with pytest.raises(ValueError, match="pass place="):
        backend.prepare(model, "CUDA")
    with pytest.raises(ValueError, match="got 2 values"):
        backend.run_model(model, [X, X])


# Why a node test can get a result that it does not expect. docs/onnx.md explains each.
DIFFERENCES = "bernoulli|training_dropout|_small_lo|dft_inverse|4d_causal_fp16|3d_dilations_large"


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("any_size", [False, True])
def test_each_node_test_passes_or_is_refused(any_size):
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools/onnx_node_tests.py"))
    ours, passes, failures = backend.on("reference"), 0, []

    def prepare(given):
        model = onnx.load_from_string(given.SerializeToString())
        for x in model.graph.input if any_size else ():
            for dim in x.type.tensor_type.shape.dim:
                dim.dim_param = "any"
        return ours.prepare(model).run

    for test in tool["load_model_tests"](kind="node"):
        kind, reason = tool["outcome"](prepare, test)
        passes += kind == "passed"
        if kind == "error" or (kind == "differs" and not re.search(DIFFERENCES, test.name)):
            failures.append((test.name, reason))
    assert failures == [] and passes > 1900


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
def test_onnx_s_own_runner_takes_it():
    from onnx.backend.test import BackendTest

    suite = BackendTest(backend.on("cpu"), __name__).include(
        "^test_(conv_|loop|sequence_model).*_cpu"
    )
    suite.exclude("loop16").test_suite.run(result := unittest.TestResult())
    assert result.errors == result.failures == []
    assert result.testsRun - len(result.skipped) > 10
