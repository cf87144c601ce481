"""A report is ok only on evidence about each kernel that the place claims."""

import json
import unittest
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from graphops._cli import main
from graphops.testing import check_op, generate_tests
from graphops.testing._calls.report import Report, Result

DECLINING = """
import numpy as np, graphops as go
place = go.CustomPlace("dev")
def decline(inputs, outputs, attrs): raise NotImplementedError("later")
place.kernel("tanh", ["float32"])(decline)
place.kernel("tanh_grad", ["float32"])(decline)
place.kernel("assign", ["float32"])(lambda i, o, a: {"Out": i["X"].copy()})
place.kernel("uniform_random", ["float32"])(lambda i, o, a: o["Out"].fill(0.5))
"""
PASS = Result("op", "dev", "float32", "forward", "a", "pass", grade="accurate")


def decline(inputs, outputs, attrs):
    raise NotImplementedError("later")


def tanh(inputs, outputs, attrs):
    return {"Out": np.tanh(inputs["X"])}


def check(*arguments):
    Path("dev.py").write_text(DECLINING)
    return main(["check", "dev.py", *arguments, "--case", "sample0"])


@pytest.mark.parametrize(
    ("forward", "lacking"),
    [(decline, "float32 forward, float32 gradient"), (tanh, "float32 gradient")],
)
def test_the_rule_does_not_vouch_for_a_kernel_that_declines(device, forward, lacking):
    device.kernel("tanh", ["float32"])(forward)
    device.kernel("tanh_grad", ["float32"])(decline)
    report = check_op("tanh", device, cases="sample*")
    assert {r.status for r in report.results if r.check == "rule"} == {"pass"}
    assert not report.ok and not json.loads(report.as_json())["ok"]
    assert str(report).splitlines()[0] == f"tanh on dev: not ok; no evidence for {lacking}"


def test_a_function_that_declines_is_not_ok():
    pytest.importorskip("torch")
    from graphops.torch import check_function

    assert not check_function("tanh", lambda x: decline(x, 0, 0), "float32", cases="sample0").ok


@pytest.mark.parametrize("status", ["no evidence", "skip", "unsupported", "dropped"])
@pytest.mark.parametrize("other", [{"op": "b"}, {"dtype": "int8"}, {"check": "gradient"}])
def test_one_kernel_does_not_vouch_for_another(status, other):
    assert Report.of([PASS, replace(PASS, status=status)]).ok
    assert Report.of([PASS, replace(PASS, status="not implemented", **other)]).ok
    assert not Report.of([PASS, replace(PASS, status=status, **other)]).ok


def test_the_generated_test_of_a_kernel_that_declines_fails(device):
    device.kernel("tanh", ["float32"])(decline)
    namespace, outcome = {}, unittest.TestResult()
    generate_tests(namespace, ["tanh"], device, cases="sample0")
    unittest.defaultTestLoader.loadTestsFromTestCase(namespace["Test_tanh_float32"]).run(outcome)
    [(_, message)] = outcome.failures
    assert "no evidence for float32 forward" in message and len(outcome.skipped) == 1


def test_the_exit_status_needs_every_kernel_unless_it_is_listed(folder, capfd):
    assert check("tanh") == check("tanh", "assign", "--report", "r.json") == 1
    assert "unproven: 1, pass: 1" in capfd.readouterr().out
    unproven = json.loads(Path("r.json").read_text())["unproven"]
    assert [kernel["check"] for kernel in unproven] == ["forward", "gradient"]
    Path("graphops.toml").write_text('[[known_failure]]\nop = "tanh"\nreason = "a stub"')
    assert (check("tanh", "assign"), check("tanh")) == (0, 1)


def test_a_random_kernel_is_named_and_neither_passes_nor_fails(folder, capfd):
    assert (check("uniform_random"), check("uniform_random", "assign")) == (1, 0)
    assert "on dev: skip; float32 forward cannot be judged" in capfd.readouterr().out


def test_one_pass_among_many_skips_is_ok_and_says_so(device):
    @device.kernel("softmax", ["float32"])
    def softmax(inputs, outputs, attrs):
        if inputs["X"].shape != (3, 7):
            raise NotImplementedError("only [3, 7]")
        e = np.exp(inputs["X"] - inputs["X"].max(attrs["axis"], keepdims=True))
        return {"Out": e / e.sum(attrs["axis"], keepdims=True)}

    report = check_op("softmax", device, ["float32"], cases=["sample*", "7to*"])
    skips = sum(result.status == "skip" for result in report.results)
    assert report.ok and skips > 5
    assert "pass 1 (" in str(report) and f"), skip {skips}\n" in str(report)


def test_the_summary_counts_what_was_not_shown():
    results = [
        replace(PASS, share=0.5, sizes={"M": 1, "K": 16}, elements=90, unjudged=4),
        replace(PASS, grade="imprecise", ulps=3.5, sizes={"M": 1, "K": 64}, elements=10),
        replace(PASS, status="no evidence", sizes={"M": 0, "K": 16}),
        replace(PASS, status="skip", reason="declined"),
        replace(PASS, status="unsupported", reason="K is 17", sizes={"M": 1, "K": 17}),
        replace(PASS, status="unsupported", reason="K is 33", sizes={"M": 1, "K": 33}),
        replace(PASS, status="dropped", reason="too large"),
    ]
    report = Report.of(results)
    assert str(report).splitlines() == [
        "op on dev: pass",
        "  float32   pass 2 (50% of bound), imprecise 1, no evidence 1, skip 1, "
        "unsupported 2, dropped 1",
        "  worst grade: imprecise, up to 3.5 ulps",
        "  elements not judged: 4 of 100",
        "  sizes passed: M 1, K 16 to 64",
        "  sizes unsupported: K 17 33",
        "  skipped: declined",
        "  unsupported: K is 17 (and 1 like it)",
        "  dropped: too large",
    ]
    document = json.loads(report.as_json())
    assert (len(document["results"]), document["dropped"][0]["reason"]) == (6, "too large")


def test_failures_are_shown_by_grade_and_then_by_error():
    kinds = {"d": ("imprecise", 9), "b": ("wrong", 2), "c": ("non-finite", np.inf)}
    failures = [
        replace(PASS, status="fail", case=case, grade=grade, share=share)
        for case, (grade, share) in (kinds | {"a": ("wrong", 50)}).items()
    ]
    text = str(Report.of(failures))
    assert "case a:" in text and text.endswith("3 more failures, worst first, in b c d")
