import numpy as np
import pytest
from model_faults import right, whole_device

import graphops as go
from graphops import ops
from graphops._program.origin import origin_guard
from graphops.testing import check_model


@pytest.fixture
def model(main):
    """Its two layers make the same calls, but only the second has large values."""
    ids = go.data("ids", [-1, -1], "int64")
    rng, scope = np.random.default_rng(0), go.global_scope()
    scope["table"] = rng.standard_normal((50, 16), np.float32)
    x = ops.embedding(ids, go.create_parameter([50, 16], name="table"))
    for layer, scale in enumerate([0.1, 30]):
        scope[f"w{layer}"] = scale * rng.standard_normal((16, 16), np.float32)
        with origin_guard(f"node 'dense{layer}'"):
            x = x @ go.create_parameter([16, 16], name=f"w{layer}")
        with origin_guard(f"node 'tanh{layer}'"):
            x = ops.tanh(x)
    return go.Model(main, scope, [ids], [x])


def overflowing_tanh(inputs, outputs, attrs):
    with np.errstate(all="ignore"):
        grown = np.expm1(2 * inputs["X"])
        return {"Out": grown / (grown + 2)}


def test_a_right_device_passes_every_call(model):
    report = check_model(model, place=whole_device("dev"))
    assert report.ok and not report.lacking and report.first_wrong is None
    assert [(r.op, r.grade) for r in report.results] == [
        (op, "accurate") for op in ("lookup_table_v2", "matmul_v2", "tanh", "matmul_v2", "tanh")
    ]
    with pytest.raises(ValueError, match="no call is wrong"):
        report.save_test("test_call.py")


def test_a_fault_that_only_later_values_show_is_named(model, device):
    device.kernel("tanh", ["float32"])(overflowing_tanh)
    report = check_model(model, place=device)
    assert not report.ok and [r.origin for r in report.failures] == ["node 'tanh1'"]
    assert "the first wrong call is node 'tanh1'" in str(report)
    assert check_model(model, place=device, cases="tanh0").ok
    assert not check_model(model, place=device, cases=report.first_wrong.case).ok


@pytest.mark.parametrize("fail_fast", [False, True])
def test_the_first_is_by_the_models_order_and_not_by_kernel(model, device, fail_fast):
    device.kernel("matmul_v2")(lambda i, o, a: {"Out": i["X"] @ i["Y"].clip(-1, 1)})
    device.kernel("tanh")(lambda i, o, a: {"Out": i["X"]})
    report = check_model(model, place=device, fail_fast=fail_fast)
    assert report.first_wrong.origin == "node 'tanh0'"
    assert len(report.failures) == (1 if fail_fast else 3)


def test_what_a_device_lacks_is_listed_by_its_share_of_the_work(model, device):
    report = check_model(model, place=device)
    assert not report.ok
    assert [(x.kernel, x.calls) for x in report.lacking] == [
        ("float32 tanh", 2),
        ("float32 matmul_v2", 2),
        ("float32 lookup_table_v2", 1),
    ]
    assert sum(x.work for x in report.lacking) == pytest.approx(1)
    assert str(report).startswith("dev lacks the kernels for 100.0% of the model's work")


def test_a_call_that_a_kernel_declines_or_does_not_support_is_lacking(model, device):
    def declining(inputs, outputs, attrs):
        raise NotImplementedError("only matrices")

    device.kernel("matmul_v2")(declining)
    device.kernel("tanh", sizes={"X[-1]": [64]})(right("tanh"))
    device.kernel("lookup_table_v2")(right("lookup_table_v2"))
    report = check_model(model, place=device)
    assert report.ok and {x.kernel for x in report.lacking} == {"float32 matmul_v2", "float32 tanh"}


def test_inputs_are_generated_at_the_given_shape_or_taken_from_the_feed(model, device):
    seen = []

    @device.kernel("lookup_table_v2")
    def spy(inputs, outputs, attrs):
        seen.append(inputs["Ids"].copy())
        return {"Out": inputs["W"][inputs["Ids"]]}

    check_model(model, place=device, shapes={"ids": [3, 40]})
    assert seen[0].shape == (3, 40) and len(np.unique(seen[0])) > 30
    check_model(model, [[[7, 8]]], device)
    assert seen[-1].tolist() == [[7, 8]]


def test_a_zero_result_is_no_evidence_so_other_values_are_tried(main, device):
    mask = go.data("mask", [4], "int64")
    device.kernel("elementwise_sub")(lambda i, o, a: o["Out"].fill(0))
    report = check_model(go.Model(main, go.Scope(), [mask], [mask - mask]), place=device)
    assert "the model's values could show no fault here" in report.first_wrong.reason


@pytest.mark.parametrize("is_right", [True, False])
def test_a_call_on_empty_tensors_is_judged_by_the_ops_samples(main, device, is_right):
    x = go.data("x", [0, 4])
    device.kernel("tanh")(right("tanh" if is_right else "sigmoid"))
    report = check_model(go.Model(main, go.Scope(), [x], [ops.tanh(x)]), place=device)
    assert [result.status for result in report.results] == ["pass" if is_right else "fail"]


def test_a_loop_is_judged_in_its_first_steps_and_a_gradient_by_its_own_kernel(main, device):
    x = go.data("x", [5])
    _, y = go.while_loop(lambda i, y: i < 20, lambda i, y: (i + 1, ops.sin(y)), [0, x])
    device.kernel("sin")(right("sin"))
    device.kernel("sin_grad")(lambda i, o, a: {"X@GRAD": i["Out@GRAD"]})
    report = check_model(go.Model(main, go.Scope(), [x], go.gradients([y], [x])), place=device)
    assert [r.check for r in report.results if r.status == "pass"] == ["forward"] * 8
    assert [r.check for r in report.failures] == ["gradient"] * 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": None}, "expected a Model"),
        ({"feed": {"idz": [[1]]}}, "unknown input 'idz'"),
        ({"feed": {"ids": [[50]]}}, "index 50 is out of range"),
        ({"sizes": {"batch": 2}}, "unknown size 'batch'"),
        ({"shapes": {"ids": [4]}}, r"were generated: 'ids' \[4\]"),
        ({"shapes": {"ids": [2**23, 2**23]}}, "too large"),
        ({"cases": "nothing"}, "no call of the model matches"),
    ],
)
def test_bad_arguments(model, arguments, message):
    with pytest.raises(go.GraphOpsError, match=message):
        check_model(**{"model": model, "place": "reference", **arguments})
