import json
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from graphops._cli import main
from graphops._reports.known import read_known_failures

DEVICE = """
import numpy as np
import graphops as go

place = go.CustomPlace("dev")
place.kernel("assign", ["int8", "float32"])(lambda i, o, a: {"Out": i["X"].copy()})
place.kernel("assign_grad", ["float32"])(lambda i, o, a: {"X@GRAD": i["Out@GRAD"].copy()})
place.kernel("relu", ["float32"])(lambda i, o, a: {"Out": np.fmax(i["X"], 0)})
"""
TESTS = """
from graphops.testing import generate_tests
from dev import place
generate_tests(globals(), ["relu", "assign"], place, cases=["sample0", "nan-start"])
"""
SELECTION = ["dev.py", "relu", "assign", "--case", "sample0", "--case", "nan-start"]
KNOWN = '[[known_failure]]\nop = "{}"\ncase = "nan-start"\nreason = "fmax drops NaN"\n'


@pytest.fixture(autouse=True)
def files(folder):
    Path("dev.py").write_text(DEVICE)
    Path("test_dev.py").write_text(TESTS)


def read(name):
    return json.loads(Path(name).read_text(), parse_constant=pytest.fail)


def test_a_known_failure_is_excused_until_it_passes(capfd):
    assert main(["check", *SELECTION]) == 1
    Path("graphops.toml").write_text(KNOWN.format("relu"), "utf-8-sig")
    assert main(["check", *SELECTION, "--report", "r.json"]) == 0
    assert "known failure: fmax drops NaN" in capfd.readouterr().out
    [failure] = [r for r in read("r.json")["results"] if r["status"] == "fail"]
    assert (failure["known"], failure["mismatch"]["expected"]) == ("fmax drops NaN", "nan")

    Path("dev.py").write_text(DEVICE.replace("fmax", "maximum"))
    assert main(["check", *SELECTION, "--report", "r.json", "--report", "r.html"]) == 1
    assert "but now passes" in capfd.readouterr().out
    assert [entry["op"] for entry in read("r.json")["now_passing"]] == ["relu"]
    assert 'class="fixed"' in Path("r.html").read_text()


def test_a_run_of_other_cases_does_not_call_a_known_failure_fixed():
    Path("graphops.toml").write_text('[[known_failure]]\nop = "relu"\nreason = "NaN"')
    assert main(["check", "dev.py", "relu", "--case", "sample0"]) == 0


def test_a_misspelt_op_is_pointed_out(capfd):
    Path("graphops.toml").write_text(KNOWN.format("Relu"))
    assert main(["check", *SELECTION]) == 1
    assert "names an unknown op 'Relu'; did you mean 'relu'?" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[known_failure]]\nop = "relu"', "known_failure 1: it has no reason"),
        (KNOWN + 'dtpye = "int8"', "did you mean 'dtype'"),
        (KNOWN + 'dtype = "fp16"', "unknown dtype 'fp16'"),
        (KNOWN + 'dtype = ["int8"]', "dtype must be one string"),
        (KNOWN.format("relu_grad"), 'write op = "relu" and check = "gradient"'),
        ("[[known_failures]]", "did you mean 'known_failure'"),
        ("[known_failure]", r"must start with \[\[known_failure"),
        ("op = relu", "graphops.toml: .*line 1"),
    ],
)
def test_a_bad_list_of_known_failures_names_the_cause(text, message):
    Path("graphops.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_known_failures(None)


@pytest.mark.parametrize(
    "bad",
    [["--report", "r.pdf"], ["--report", "no/r.html"], ["--timeout", "0"], ["--place", "deb"]],
)
def test_a_bad_command_leaves_the_last_report_alone(bad):
    Path("r.json").write_text("earlier")
    assert main(["check", *SELECTION, "--report", "r.json", *bad]) == 2
    assert Path("r.json").read_text() == "earlier"


def socket_worker(stack):
    """A server in a folder of its own, as on another machine."""
    home = stack.enter_context(tempfile.TemporaryDirectory())
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=home)
    stack.enter_context(process)
    stack.callback(process.kill)
    [port] = re.findall(r", (\d+)\)", process.stdout.readline())
    return ["--tx", f"socket=127.0.0.1:{port}"]


@pytest.mark.parametrize("workers", [pytest.param("local", marks=pytest.mark.full), "socket"])
def test_xdist_workers_give_the_report_of_a_serial_run(python, workers):
    pytest.importorskip("xdist")
    Path("graphops.toml").write_text(KNOWN.format("relu") + KNOWN.format("assign"))

    def run(name, *arguments):
        reports = [f"--graphops-report={name}.{kind}" for kind in ("json", "html")]
        done = python("-m", "pytest", Path("test_dev.py").absolute(), "-v", *reports, *arguments)
        assert "1 xfailed" in done.stdout and "but now passes" in done.stdout, done.stdout
        assert done.returncode == 1
        return done.stdout

    run("serial")
    with ExitStack() as stack:
        if workers == "local":
            output = run("parallel", "-n", "2")
        else:
            remote = [*socket_worker(stack), *socket_worker(stack)]
            output = run("parallel", "--dist=load", f"--rsyncdir={Path.cwd()}", *remote)
    assert "[gw0]" in output and "[gw1]" in output
    main(["check", *SELECTION, "--report", "command.json"])
    assert read("serial.json") == read("parallel.json") == read("command.json")
    serial, parallel = (
        re.sub("<time>.*?</time>|<dt>Command.*?</dd>", "", Path(name).read_text(), flags=re.S)
        for name in ("serial.html", "parallel.html")
    )
    assert serial == parallel and "CustomPlace(&#39;dev&#39;)" in serial


@pytest.mark.full
def test_a_kernel_that_kills_its_xdist_worker_is_in_the_report(python):
    pytest.importorskip("xdist")
    Path("dev.py").write_text("import os" + DEVICE.replace('np.fmax(i["X"], 0)', "os.abort()"))
    python("-m", "pytest", "test_dev.py", "-n", "2", "--graphops-report=r.json")
    results = read("r.json")["results"]
    [failure] = [r for r in results if r["status"] == "fail"]
    assert (failure["op"], failure["dtype"], failure["place"]) == ("relu", "float32", "dev")
    assert "crashed" in failure["reason"] and any(r["status"] == "pass" for r in results)
