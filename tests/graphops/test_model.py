import numpy as np
import pytest

import graphops as go
from graphops.testing import check_model


@pytest.fixture
def model():
    main, scope = go.Program(), go.Scope()
    with go.program_guard(main):
        x, y = go.data("x", [-1]), go.data("y", [-1])
        weight = main.global_block().create_parameter("weight", [])
        out = x * weight - y
    scope["weight"] = np.float32(3)
    return go.Model(main, scope, [x, "y"], [out, x])


def test_the_feed_is_by_name_or_in_order(model):
    assert model.inputs == ["x", "y"]
    for feed in ({"y": [1, 1], "x": [1, 2]}, [[1, 2], [1, 1]]):
        assert np.array_equal(model.run(feed, "reference"), [[2, 5], [1, 2]])


def test_a_run_does_not_train_a_model_that_has_gained_an_optimiser(model):
    startup, executor = go.Program(), go.Executor("reference")
    with go.program_guard(model.program, startup):
        loss = (model.program.global_block().var(model.outputs[0]) * go.data("label", [1])).sum()
        go.optimizer.SGD(learning_rate=1).minimize(loss)
    executor.run(startup, scope=model.scope)
    feed = {"x": [1], "y": [0]}
    assert [model.run(feed, "reference")[0] for _ in range(2)] == [3, 3]
    executor.run(model.program, feed | {"label": [1]}, scope=model.scope)
    assert [model.run(feed, "reference")[0] for _ in range(2)] == [2, 2]
    assert check_model(model, place=go.CPUPlace()).ok
    # One that is made with the optimiser is a training step.
    step = go.Model(model.program, model.scope, ["x", "y", "label"], [loss])
    assert [step.run([[1], [0], [1]], "reference")[0] for _ in range(2)] == [2, 1]


def test_runs_at_one_place_share_a_plan(model):
    graphs = []

    class Counting(go.ReferencePlace):
        def compile(self, graph):
            graphs.append(graph)
            return super().compile(graph)

    place = Counting()
    model.run([[1], [2]], place)
    model.run([[3], [4]], place)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.run([[1]]), r"inputs are \['x', 'y'\], but got 1"),
        (lambda m: m.run(np.ones((2, 1))), "a dict or a list"),
        (lambda m: m.run({"x": [1]}), "no value for 'y'"),
        (lambda m: m.run([[1], [2]], ["cpu"]), "expected a place"),
        (lambda m: go.Model(m.program, {}, [], []), "needs a Scope"),
        (lambda m: go.Model(m.program, m.scope, "x", []), "inputs must be a list"),
        (lambda m: go.Model(m.program, m.scope, [], ["z"]), "unknown variable 'z'"),
    ],
)
def test_bad_arguments(model, call, message):
    with pytest.raises(go.GraphOpsError, match=message):
        call(model)
