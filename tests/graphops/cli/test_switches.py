"""The flags of `graphops check` that shape a run, and what it writes."""

import json
import sys
import tomllib
from collections import deque
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphops._cli import main
from graphops.testing import _isolation as isolation
from graphops.testing import check_op
from graphops.testing._calls import progress
from graphops.testing._check import Job
from graphops.testing._options import Options

DEVICE = r"""
import numpy as np, graphops as go
place = go.CustomPlace("dev")
def tanh(inputs, outputs, attrs): raise NotImplementedError("later")
def sin(inputs, outputs, attrs): raise RuntimeError('\x1b[1m "bus" <error> \\ \x7f é\nagain')
place.kernel("assign", ["float32"])(lambda i, o, a: {"Out": i["X"].copy()})
place.kernel("relu", ["float32"])(lambda i, o, a: {"Out": np.fmax(i["X"], 0)})
place.kernel("tanh", ["float32"])(tanh)
place.kernel("sin", ["float32"])(sin)
"""
CASES = ["--case", "sample0", "--case", "nan-start", "--case", "nan-tail"]


@pytest.fixture(autouse=True)
def files(folder):
    Path("dev.py").write_text(DEVICE, "utf-8")


def check(*arguments):
    return main(["check", "dev.py", *arguments, "--dtype", "float32"])


def statuses():
    results = json.loads(Path("r.json").read_text())["results"]
    return [(r["op"], r["status"]) for r in results if r["check"] == "forward"]


def test_each_flag_reaches_the_jobs(monkeypatch):
    seen = []
    monkeypatch.setattr(Job, "results", lambda job: seen.append(job.options) or [])
    flags = "--strict --finite --forward-only --in-place --fail-fast --no-isolation --shape 4x64"
    check("relu", *flags.split(), "--shape", "X=2x16", "--size", "X[-1] = 16,32,...,8192")
    switches = {"strict": True, "finite": True, "in_place": True, "fail_fast": True}
    shapes, sizes = ["4x64", "X=2x16"], {"X[-1]": "16,32,...,8192"}
    assert seen == [Options(0, ["*"], shapes, sizes, backward=False, **switches)]


def test_among_several_ops_a_size_or_a_shape_is_for_those_that_have_it(monkeypatch):
    seen, flags = {}, "--place reference --size K=16,32 --shape M=4,K=32"
    monkeypatch.setattr(Job, "results", lambda job: seen.update({job.op.type: job.options}) or [])
    check("relu", "matmul_v2", "--no-isolation", *flags.split())
    assert {op: (own.shapes, own.sizes) for op, own in seen.items()} == {
        "relu": ([], {}),
        "matmul_v2": (["M=4,K=32"], {"K": "16,32"}),
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--size 16", "--size takes NAME=VALUES"),
        ("--size K=1 --size K=2", "names K twice"),
        ("assign --size K=16", "unknown size of relu 'K'"),
        ("assign --shape 4by4", "a shape is written as"),
        ("--budget 0", "seconds above 0"),
        ("--budget nan", "seconds above 0"),
        ("--write-known --config no/such.toml", "cannot write"),
    ],
)
def test_a_bad_flag_is_refused(capfd, words, message):
    assert check("relu", *words.split()) == 2
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("mode", [[], ["--no-isolation"]])
def test_fail_fast_stops_the_whole_run_but_not_at_a_known_failure(capfd, mode):
    words = ["relu", "assign", *CASES, "--fail-fast", "--report", "r.json", *mode]
    assert check(*words) == 1
    assert statuses() == [("relu", "pass"), ("relu", "fail")]
    assert "relu on dev: fail" in capfd.readouterr().out
    Path("graphops.toml").write_text('[[known_failure]]\nop="relu"\ncase="nan-start"\nreason="x"')
    assert check(*words) == 1
    assert statuses() == [("relu", "pass"), ("relu", "fail"), ("relu", "fail")]


@pytest.mark.parametrize(("workers", "shares"), [(1, [20, 25, 0.001]), (2, [40, 50, 0.001])])
def test_the_time_left_is_shared_among_the_jobs_that_have_a_kernel(monkeypatch, workers, shares):
    plan = isolation.Planned([], {0, 1, 2}, [], {}, True, "")
    tasks, given = deque(map(isolation._Task, range(9))), []
    for now in (0, 10, 70):
        with monkeypatch.context() as patch:
            patch.setattr(isolation.time, "monotonic", lambda now=now: now)
            given.append(isolation._next_task(tasks, plan, workers, deadline=60).budget)
    assert given == shares


def test_a_log_gets_lines_of_progress_once_a_run_is_long(capfd, monkeypatch):
    check("assign", *CASES)
    assert capfd.readouterr().err == ""
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    check("assign", *CASES)
    assert " s, check 1 of 2: assign float32 forward, case 3\n" in capfd.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_check_op_shows_progress_on_a_terminal_alone(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "SECONDS_BEFORE_FIRST", 0)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert check_op("assign", "reference", "int8", cases="sample0").ok
    out, err = capsys.readouterr()
    assert (out, "assign int8 forward, case 1" in err) == ("", is_terminal)


def test_a_budget_leaves_cases_out_and_says_so(capfd):
    assert check("assign", "--budget", "0.001") == 0
    assert "skipped: the time budget ran out" in capfd.readouterr().out


def test_the_failures_that_are_written_down_are_known_and_no_others():
    mine = '# Mine.\r\n[[known_failure]]\r\nop = "relu"\r\ncase = "nan-tail"\r\nreason = "x" # Why.'
    Path("graphops.toml").write_bytes(mine.encode("utf-8-sig"))
    words = ["relu", "tanh", "sin", "assign", *CASES]
    assert check(*words, "--write-known") == 1
    written = Path("graphops.toml").read_bytes()
    assert written.startswith(mine.encode("utf-8-sig"))
    entries = tomllib.loads(written.decode("utf-8-sig"))["known_failure"]
    assert sorted(x["case"] for x in entries if x["op"] == "relu") == ["nan-start", "nan-tail"]
    assert check(*words, "--write-known") == 0
    assert Path("graphops.toml").read_bytes() == written
    assert check(*words, "--case", "nan-middle") == 1


def test_a_kernel_that_passes_nothing_gets_one_entry():
    assert check("tanh", "--write-known", "--config", "new.toml") == 1
    [entry] = tomllib.loads(Path("new.toml").read_text())["known_failure"]
    assert "case" not in entry and "later" in entry["reason"]


def test_a_list_that_cannot_be_added_to_is_left_alone(capfd):
    Path("graphops.toml").write_text("known_failure = []")
    assert check("relu", *CASES, "--write-known") == 2
    assert Path("graphops.toml").read_text() == "known_failure = []"


def test_junit_has_a_test_for_each_kernel():
    Path("graphops.toml").write_text('[[known_failure]]\nop="relu"\nreason="fmax"')
    assert check("relu", "tanh", "sin", "assign", *CASES, "--report", "r.xml") == 1
    root = ElementTree.parse("r.xml").getroot()
    tests = {x.get("classname"): x[0] for x in root.findall("*/testcase[@name='float32 forward']")}
    assert {name: (x.tag, x.get("type")) for name, x in tests.items()} == {
        "dev.assign": ("system-out", None),
        "dev.relu": ("skipped", None),
        "dev.sin": ("failure", "wrong"),
        "dev.tanh": ("failure", "unproven"),
    }
    assert '"bus" <error>' in tests["dev.sin"].get("message") and "replay:" in tests["dev.sin"].text
    assert [root.get(x) for x in ("tests", "failures", "errors", "skipped")] == [*"8205"]


def test_junit_is_not_green_when_nothing_ran():
    assert check("cos", "--report", "r.xml") == 1
    assert ElementTree.parse("r.xml").find(".//error").get("message") == "no kernel passed a case"
