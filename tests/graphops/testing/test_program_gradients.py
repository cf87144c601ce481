import math

import numpy as np
import pytest
from transformer import transformer

import graphops as go
from graphops import formula as f
from graphops import ops
from graphops.testing import check_grad

rng = np.random.default_rng(0)
WIDTHS = [12, pytest.param(384, marks=pytest.mark.full)]


def with_only_gelu_grad(factor):
    place = go.CustomPlace("lone")

    @place.kernel("gelu_grad")
    def gelu_grad(inputs, outputs, attrs):
        x, g = inputs["X"].astype(float), inputs["Out@GRAD"].astype(float)
        below = np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2
        density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        outputs["X@GRAD"][...] = factor * g * (below + x * density)

    return place.with_fallback()


def doubling(op_type, origin=""):
    pytest.importorskip("torch", reason="needs the torch extra")

    class Doubling(go.TorchPlace):
        def step(self, call):
            right = super().step(call)
            if call.op_type != op_type or not call.origin.endswith(origin):
                return right
            return lambda inputs, key: {
                slot: [self.upload(self.download(y) + self.download(y)) for y in ys]
                for slot, ys in right(inputs, key).items()
            }

    return Doubling()


def odd_one(x):
    return ops.gelu(x)


ODD_LINE = f"test_program_gradients.py:{odd_one.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("width", WIDTHS)
def test_a_doubled_gradient_in_a_transformer_layer_is_named(width, dtype):
    *network, [x, *_] = transformer(width, dtype, [odd_one])
    [failure] = check_grad(*network, x, doubling("gelu_grad", ODD_LINE)).failures
    assert failure.check == "gradient"
    assert "op gelu_grad" in failure.reason and ODD_LINE in failure.reason
    report = check_grad(*network, x, go.TorchPlace())
    assert report.ok, report


@pytest.mark.parametrize("width", WIDTHS)
def test_a_place_with_fallback_is_judged_by_its_own_kernels(width):
    network = transformer(width, "float32", [odd_one])
    [failure] = check_grad(*network, with_only_gelu_grad(2)).failures
    assert "op gelu_grad" in failure.reason and ODD_LINE in failure.reason
    report = check_grad(*network, with_only_gelu_grad(1))
    assert report.ok and "not checked, and run on the CPU: float32 layer_norm" in str(report)


@pytest.mark.full
@pytest.mark.parametrize("layer", [0, 5])
def test_the_layer_is_named_in_a_deep_network(layer):
    activations = [odd_one if i == layer else ops.gelu for i in range(6)]
    report = check_grad(*transformer(384, "float32", activations), doubling("gelu_grad", ODD_LINE))
    assert ODD_LINE in report.failures[0].reason


def test_forward_kernels_and_fallbacks_are_no_evidence(main):
    place = go.CustomPlace("forward")
    place.kernel("tanh")(lambda i, o, a: {"Out": np.tanh(i["X"])})
    x = go.data("x", [5], "float32")
    arguments = main, {"x": rng.normal(size=5).astype("float32")}, ops.tanh(x), x
    report = check_grad(*arguments, place.with_fallback())
    assert [result.status for result in report.results] == ["no evidence", "pass"]
    assert not report.ok
    [result] = check_grad(*arguments, place).results
    assert result.status == "skip" and "float32 tanh_grad" in result.reason


@pytest.mark.parametrize(("dtype", "gain"), [("float32", 0), ("float16", 1e-8), ("float32", 1e-30)])
@pytest.mark.parametrize("factor", [1, 2])
def test_vanishing_cotangents_hide_nothing(main, dtype, gain, factor):
    x = go.data("x", [4, 5], dtype)
    out = x + ops.scale(ops.gelu(x), scale=gain)
    feed = {"x": rng.normal(size=(4, 5)).astype(dtype)}
    report = check_grad(main, feed, out, x, with_only_gelu_grad(factor))
    assert (report.ok, bool(report.failures)) == (factor == 1, factor == 2), report


def test_a_forward_kernels_allowed_error_is_not_blamed_on_the_gradient_kernel(main):
    place = go.CustomPlace("rough")
    place.kernel("exp", precision=11)(
        lambda i, o, a: {"Out": np.exp(i["X"]).astype("float16").astype("float32")}
    )
    place.kernel("exp_grad")(lambda i, o, a: {"X@GRAD": i["Out"] * i["Out@GRAD"]})
    x = go.data("x", [9], "float32")
    report = check_grad(main, {"x": rng.normal(size=9).astype("float32")}, ops.exp(x), x, place)
    assert report.ok, report


@pytest.mark.parametrize(("error", "grade"), [(1e-6, "imprecise"), (1e-4, "wrong")])
def test_digits_lost_in_small_elements_are_told_from_a_wrong_gradient(main, error, grade):
    place = go.CustomPlace("rough")
    place.kernel("square_grad")(lambda i, o, a: {"X@GRAD": (2 * i["X"] + error) * i["Out@GRAD"]})
    x = go.data("x", [4], "float32")
    feed = {"x": np.array([1, -1, 0.5, 1e-6], "float32")}
    report = check_grad(main, feed, ops.square(x), x, place.with_fallback())
    assert (report.results[0].grade, report.ok) == (grade, grade == "imprecise")


def test_a_kernel_that_is_wrong_only_once_is_not_forgiven(main):
    factors = iter([2])

    class Flaky(go.ReferencePlace):
        def compile(self, graph):
            run = super().compile(graph)
            factor = next(factors, 1) if graph.calls[0].op_type == "tanh_grad" else 1
            return lambda inputs: [factor * y for y in run(inputs)]

    x = go.data("x", [5], "float32")
    report = check_grad(main, {"x": np.ones(5, "float32")}, ops.tanh(x), x, Flaky())
    assert "op tanh_grad" in report.failures[0].reason


def test_every_wrong_op_is_listed_but_no_unused_gradient(main):
    place = go.CustomPlace("sloppy")
    place.kernel("elementwise_add_grad")(
        lambda i, o, a: {"X@GRAD": i["Out@GRAD"].copy(), "Y@GRAD": 2 * i["Out@GRAD"]}
    )
    x, y = (go.data(name, [5], "float32") for name in "xy")
    arguments = main, dict.fromkeys("xy", np.ones(5, "float32")), ops.tanh(x + y)
    assert check_grad(*arguments, x, place.with_fallback()).ok
    place.kernel("tanh")(lambda i, o, a: o["Out"].fill(0))
    [failure] = check_grad(*arguments, y, place.with_fallback()).failures
    first, *_, last = failure.reason.splitlines()
    assert "op tanh (" in first and "op elementwise_add_grad" in last


def test_a_wrong_accumulation_is_named(main):
    place = go.CustomPlace("forgetful")
    place.kernel("sum")(lambda i, o, a: {"Out": i["X"][0].copy()})
    x = go.data("x", [5], "float32")
    feed, out = {"x": rng.normal(size=5).astype("float32")}, ops.tanh(x) * ops.sin(x)
    [failure] = check_grad(main, feed, out, x, place.with_fallback()).failures
    assert "op sum" in failure.reason


@pytest.mark.parametrize("width", WIDTHS)
def test_a_wrong_custom_gradient_is_named(width):
    @go.op()
    def steep(x):
        return f.custom_gradient(f.tanh(x), (x, lambda g, y: 2 * g * (1 - y * y)))

    [failure] = check_grad(*transformer(width, "bfloat16", [steep, ops.gelu]), "reference").failures
    assert failure.check == "rule" and "op steep_grad" in failure.reason


def test_a_rule_that_is_wrong_only_in_an_earlier_use_is_named(main):
    @go.op()
    def squared(x):
        return f.custom_gradient(x * x, (x, lambda g, y: 2 * g * f.maximum(x, 0)))

    x = go.data("x", [6], "float32")
    feed = {"x": np.linspace(-1, 1, 6, dtype="float32")}
    [failure] = check_grad(main, feed, squared(squared(x)), x, "reference").failures
    assert "op squared_grad" in failure.reason


@pytest.mark.parametrize("width", WIDTHS)
def test_a_branch_that_is_cut_deep_in_a_network_fails(width):
    def gated(x):
        gate = ops.sigmoid(x)
        gate.stop_gradient = True
        return x * gate

    [failure] = check_grad(*transformer(width, "float32", [ops.gelu, gated]), "reference").failures
    assert failure.check == "rule" and "the backward pass disagrees" in failure.reason


def test_a_fault_that_only_fusion_shows_is_found(main):
    class Fusing(go.ReferencePlace):
        def compile(self, graph):
            run, factor = super().compile(graph), 2 if len(graph.calls) > 1 else 1
            return lambda inputs: [factor * y for y in run(inputs)]

    x = go.data("x", [5], "float32")
    report = check_grad(main, {"x": np.ones(5, "float32")}, ops.tanh(x), x, Fusing())
    assert "each op is right alone" in report.failures[0].reason


def test_a_training_program_with_dropout_and_kinks(main):
    w, b = go.create_parameter([6, 4], name="w"), go.create_parameter([4], name="b", is_bias=True)
    hidden = ops.relu(go.data("x", [-1, 6], "float32") @ w + b)
    loss = ops.mean(ops.dropout(hidden)[0])
    go.optimizer.SGD(0.1).minimize(loss)
    go.Executor("reference").run(go.default_startup_program())
    before, x = go.global_scope()["w"].copy(), rng.normal(size=(5, 6)).astype("float32")
    x[0] = 0
    report = check_grad(main, {"x": x}, loss, place="reference")
    assert report.ok, report
    np.testing.assert_array_equal(go.global_scope()["w"], before)
