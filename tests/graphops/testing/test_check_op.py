import gc
import pickle
import shlex
import unittest
from functools import partial

import numpy as np
import pytest
from planted import Kernel, a_thousandth_too_large, tail_left_zero

import graphops as go
from graphops import formula as f
from graphops._cli import main as command
from graphops._declare import registry
from graphops.testing import check_op, generate_tests


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_declared", registry.all_ops())


def declare(body, reference=None, shape=(3, 7)):
    builder = go.op(type="trial", dtypes=["float64"], samples=[go.sample(shape)])(body)
    if reference:
        builder.reference(reference)


def failures(cases="*"):
    report = check_op("trial", "reference", cases=cases)
    return {(result.check, result.case): result for result in report.failures}


def test_a_right_declaration_passes_and_says_how_its_rule_was_checked():
    declare(
        lambda x: x * f.sum(x, -1, keepdims=True),
        lambda x: x * x.sum(-1, keepdims=True),
        shape=(3, 700),
    )
    check = partial(check_op, "trial", "reference", cases=["sample0", "3to*"])
    report = check()
    assert report.ok, report
    assert all(word in str(report) for word in ("every element", "sampled", "dense probe"))
    assert pickle.loads(pickle.dumps(report)) == report == check()


def test_a_wrong_body_disagrees_with_its_reference():
    declare(lambda x: x * 0.3333333, lambda x: x / 3)
    assert "disagrees with its reference" in failures("sample0")["forward", "sample0"].reason


def test_a_check_sees_a_reference_that_has_changed_since_the_last():
    factors = [2]
    declare(lambda x: x * 2, lambda x: x * factors[-1])
    assert not failures("sample0")
    factors.append(3)
    assert failures("sample0").keys() == {("forward", "sample0")}


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_check_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        check_op("relu", "reference", ["float32"], cases="sample0")
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_body_that_overflows_is_caught():
    declare(lambda x: f.log1p(f.exp(x)), lambda x: np.logaddexp(x, 0))
    assert failures(["sample0", "thousands"]).keys() == {("forward", "thousands")}


@pytest.mark.parametrize(
    ("body", "case"),
    [
        (lambda x: f.custom_gradient(f.sin(x), (x, lambda g, y: g * f.cos(x) * 1.0001)), "sample0"),
        (lambda x: x / f.stop_gradient(f.sum(x * x, -1, keepdims=True)), "sample0"),
        (lambda x: f.custom_gradient(f.flip(x), (x, lambda g, y: g)), "large"),
        (lambda x: f.sqrt(f.sum(x * x, -1)), "zeros"),
        (
            lambda x: f.custom_gradient(
                abs(x), (x, lambda g, y: g * f.where(x == 0, 2, f.sign(x)))
            ),
            "ties",
        ),
        (
            lambda x: f.custom_gradient(
                f.max(x, -1, keepdims=True), (x, lambda g, y: f.where(x == y, g, 0))
            ),
            "ties",
        ),
    ],
    ids=["factor", "stopped", "permuted", "nan-at-zero", "kink", "ties"],
)
def test_a_wrong_rule_disagrees_with_finite_differences(body, case):
    declare(body)
    assert "finite differences" in failures(case)["rule", case].reason


def test_a_rule_with_a_wrong_derivative_of_its_own_fails_at_second_order():
    declare(lambda x: f.custom_gradient(f.exp(x), (x, lambda g, y: g * f.stop_gradient(y))))
    assert failures("sample0").keys() == {("second order", "sample0")}


def test_cases_that_zeros_would_pass_are_no_evidence():
    report = check_op("relu", "reference", ["float32"], cases="3to0")
    assert {r.status for r in report.results if r.check == "forward"} == {"no evidence"}
    declare(lambda x: (x + 1e30) - 1e30, shape=(3,))
    report = check_op("trial", Kernel("trial", "float64", lambda X, **_: X * 0), cases="sample0")
    assert not report.ok and not report.failures


def test_a_failure_says_where_how_and_what_to_run():
    report = check_op("tanh", Kernel("tanh", "float32", tail_left_zero), ["float32"], 5)
    first = report.failures[0]
    assert (first.mismatch.count, first.smallest) == (5, "X[1, 1]")
    assert first.mismatch.pattern == "only in the last 1 of axis 0; all are 0"
    assert first.mismatch.picture[2] == (0, 0, 1, 1, 1, 1, 1)
    assert first.replay.endswith("tanh --place planted --dtype float32 --case sample0 --seed 5")
    place = Kernel("tanh_grad", "float32", lambda **given: -a_thousandth_too_large(**given))
    assert "sign is flipped" in str(check_op("tanh", place, ["float32"], cases="sample0"))


def test_a_place_may_raise_decline_or_lack_a_kernel():
    def kernel(X, **_):
        raise NotImplementedError("no scalars") if X.ndim == 0 else RuntimeError("bus error")

    report = check_op("tanh", Kernel("tanh", "float32", kernel), "float32", cases=["0-d", "7to1"])
    assert {r.status for r in report.results} == {"skip", "fail", "not implemented"}
    assert "bus error" in str(report) and "no scalars" in str(report)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dtypes": ["int8"]}, "has the dtypes"),
        ({"dtypes": []}, "has the dtypes"),
        ({"cases": "smaple0"}, "did you mean 'sample0'"),
    ],
)
def test_a_selection_of_nothing_is_an_error(arguments, message):
    with pytest.raises(go.GraphOpsError, match=message):
        check_op("norm", **arguments)


def test_generated_tests_fail_and_skip_under_unittest():
    namespace, outcome = {}, unittest.TestResult()
    generate_tests(namespace, ["tanh"], Kernel("tanh", "float32", tail_left_zero), cases="sample0")
    unittest.defaultTestLoader.loadTestsFromTestCase(namespace["Test_tanh_float32"]).run(outcome)
    assert (len(outcome.failures), len(outcome.skipped), outcome.errors) == (1, 1, [])


def test_the_replay_command_of_a_users_op_fails_again(tmp_path, capsys):
    path = tmp_path / "my op.py"
    path.write_text(
        "import graphops as go\n"
        "@go.op(dtypes=['float32'])\n"
        "def double(x): return x * 2\n"
        "double.reference(lambda x: x * 3)\n"
    )
    assert command(["check", str(path), "--place", "reference", "--case", "sample0"]) == 1
    replay = capsys.readouterr().out.split("replay: graphops ")[1].splitlines()[0]
    assert command(shlex.split(replay)) == 1
    assert "disagrees with its reference" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("ops norm", 0, "X -> Out, Norm~"),
        ("show norm", 0, "return x / length, length"),
        ("show norm --source gradient --dtype bfloat16", 0, "#pragma omp simd"),
        ("show norm --source numeric-gradient", 0, "sqrt_f64("),
        ("show norm --target reference", 2, "generates no source"),
        ("check norm --dtype float16 --case sample* --seeds 2", 0, "float16   pass 4"),
        ("check nrom", 2, "did you mean 'norm'"),
        ("check norm --case nothing", 2, "unknown case"),
    ],
)
def test_the_command_line(words, status, text, capsys):
    assert command(words.split()) == status
    assert text in "".join(capsys.readouterr())


def test_a_structured_input_is_tried_at_other_sizes():
    place = go.CustomPlace("blocks")

    @place.kernel("inverse", dtypes=["float32"])
    def of_the_first_block(inputs, outputs, attrs):
        outputs["Output"][...] = 0
        outputs["Output"][..., :16, :16] = np.linalg.inv(inputs["Input"][..., :16, :16])

    assert check_op("inverse", place, ["float32"], cases="sample*").ok
    assert not check_op("inverse", place, ["float32"], cases="5to17").ok


def test_a_graph_too_deep_for_chunks_is_judged_whole():
    def body(x):
        for _ in range(400):
            x = f.flip(x) - f.max(x)
        return x

    declare(body, shape=(70_000,))
    assert check_op("trial", "reference", cases="sample0", backward=False).ok
