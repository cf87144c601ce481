"""Real crashes and hangs, in C, under `graphops check`."""

import json
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from graphops._cli import main
from graphops.testing import _isolation as isolation

DEVICE = """
import ctypes
import graphops as go

SOURCE = '''
#include <graphops.h>
#include <math.h>
#include <stdlib.h>
const char *tanh_kernel(const go_call *call) {
  const volatile float *x = call->inputs->data;
  int64_t size = call->inputs->size;
  for (int64_t i = 0; i < size; i++) ((float *)call->outputs->data)[i] = tanhf(x[i]);
  BUG;
  return NULL;
}'''

class Memory:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    def allocate(self, nbytes): return self.libc.malloc(nbytes)
    def free(self, address): self.libc.free(ctypes.c_void_p(address))
    def write(self, address, data): ctypes.memmove(address, data.ctypes.data, data.size)
    def read(self, address, data): ctypes.memmove(data.ctypes.data, address, data.size)

place = go.CustomPlace("dev", memory=MEMORY)
place.c_kernel("tanh", ["float32"], source=SOURCE)
place.kernel("assign", ["float32"])(lambda i, o, a: {"Out": place.download(i["X"]).copy()})
"""
CASES = ["--case", "sample0", "--case", "*to0", "--case", "0-d", "--dtype", "float32"]


def write_device(bug, memory=None):
    Path("dev.py").write_text(DEVICE.replace("BUG", bug).replace("MEMORY", str(memory)))


def check(*arguments):
    status = main(["check", "dev.py", "tanh", "assign", *arguments, "--report", "r.json"])
    results = json.loads(Path("r.json").read_text())["results"]
    return status, {(r["op"], r["case"]): r for r in results if r["check"] == "forward"}


@pytest.mark.parametrize(
    ("bug", "memory", "reason"),
    [
        ("*(volatile int *)0 = 1", None, "crashed with SIGSEGV"),
        ("abort()", "Memory()", "crashed with SIGABRT"),
        ("exit(0)", None, "exited with status 0"),
        ("for (;;) x[0]", "Memory()", "timed out: it did not return within 1 s"),
    ],
)
def test_a_death_fails_its_case_alone_and_can_be_replayed(folder, capfd, bug, memory, reason):
    write_device(f"if (call->inputs->rank == 0) {bug}", memory)
    status, results = check(*CASES, "--timeout", "1")
    failure = results.pop(("tanh", "0-d"))
    assert status == 1
    assert failure["reason"].startswith(f"the float32 tanh kernel of place dev {reason}")
    assert {r["status"] for r in results.values()} == {"pass", "no evidence"}
    assert results["assign", "0-d"]["status"] == "pass"
    if "time" not in reason:
        capfd.readouterr()
        assert main(shlex.split(failure["replay"])[1:]) == 1
        assert reason in capfd.readouterr().out


def test_every_case_has_the_result_that_it_has_without_the_crashes(folder):
    write_device("")
    _, healthy = check(*CASES)
    write_device("if (size == 0) abort()")
    _, results = check(*CASES)
    assert results.keys() == healthy.keys()
    changed = {key for key in results if results[key] != healthy[key]}
    assert changed == {key for key in results if key[0] == "tanh" and key[1].endswith("to0")}
    assert check(*CASES[:2], *CASES[4:], "--no-isolation")[0] == 0


def test_several_children_give_what_one_gives(folder, capfd):
    write_device("if (size == 0) abort()")
    runs = []
    for jobs in ([], ["--jobs", "3"]):
        check(*CASES, "--seeds", "2", *jobs)
        runs.append((capfd.readouterr().out, Path("r.json").read_text()))
    assert runs[0] == runs[1] and "SIGABRT" in runs[0][0]


def test_on_macos_children_are_spawned_and_give_the_same_results(folder, monkeypatch):
    write_device("if (call->inputs->rank == 0) abort()")
    with open("dev.py", "a") as file:
        file.write("import sys; print('pytest' in sys.modules, file=open('inherits', 'a'))")
    forked = check(*CASES)
    assert Path("inherits").read_text().split() == ["True"] * 2
    Path("inherits").unlink()
    monkeypatch.setattr(isolation, "sys", SimpleNamespace(platform="darwin"))
    assert check(*CASES) == forked
    assert Path("inherits").read_text().split() == ["False"] * 2
    assert "SIGABRT" in forked[1]["tanh", "0-d"]["reason"]


@pytest.mark.parametrize("jobs", [1, 3])
def test_there_is_a_child_for_each_of_the_jobs_asked_for(jobs, folder):
    # No crash here, as the number of restarts depends on which child meets one last.
    write_device("")
    with open("dev.py", "a") as file:
        file.write("import os; open(f'{os.getpid()}.pid', 'w').close()")
    check(*CASES, "--seeds", "2", "--jobs", str(jobs))
    assert len([*folder.glob("*.pid")]) == jobs


@pytest.mark.full
def test_a_kernel_that_always_hangs_is_given_up_on(folder):
    write_device("for (;;) x[0]")
    _, results = check("--dtype", "float32", "--timeout", "1")
    own = [r for (op, _), r in results.items() if op == "tanh"]
    assert [r["status"] for r in own] == ["fail"] * 2 + ["skip"] * (len(own) - 2)
    assert own[-1]["reason"] == "the kernel has hung in 2 other cases"


@pytest.mark.parametrize(("bug", "side"), [("x[size]", "after"), ("x[-1]", "before")])
def test_a_stray_read_is_caught_although_its_value_is_dropped(folder, bug, side):
    write_device(bug)
    reason = check("--case", "sample0")[1]["tanh", "sample0"]["reason"]
    assert reason.startswith(f"with a protected page just {side} each buffer") and "SEGV" in reason


def test_a_crash_while_shrinking_keeps_the_failure(folder):
    write_device("if (size < 8) abort(); else *(float *)call->outputs->data = 9")
    assert check("--case", "sample0")[1]["tanh", "sample0"]["mismatch"]["got"] == 9


def test_bad_kernels_are_named_and_the_others_still_run(folder, capfd):
    write_device("this is not C")
    Path("dev.py").write_text(Path("dev.py").read_text() + "place.kernel('tnah')(print)")
    status, results = check("--case", "sample0", "--dtype", "float32")
    assert (status, results["assign", "sample0"]["status"]) == (1, "pass")
    assert "its C does not compile" in results["tanh", "sample0"]["reason"]
    assert "the tnah kernel of place dev" in capfd.readouterr().out


def test_a_file_that_kills_the_process_is_bad_input(folder, capfd):
    Path("dev.py").write_text("import os; os.abort()")
    assert main(["check", "dev.py"]) == 2
    assert "ended the process: it crashed with SIGABRT" in capfd.readouterr().err


@pytest.mark.parametrize(
    "number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)]
)
def test_an_interrupted_run_leaves_its_reports(folder, number):
    write_device("for (;;) x[0]")
    command = [sys.executable, "-m", "graphops", "check", "dev.py", "assign", "tanh", *CASES]
    command += ["--report", "r.json", "--report", "r.html"]
    # A script's background job inherits SIGINT as ignored, and so would this child.
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        first_line = process.stdout.readline()
        process.send_signal(number)
        # The pipe closes only when the hung child is gone too.
        process.communicate()
    assert first_line == "assign on dev: pass\n"
    report = json.loads(Path("r.json").read_text())
    assert (process.returncode, report["complete"], report["ok"]) == (130, False, False)
    assert {r["op"] for r in report["results"]} == {"assign"}
    assert "did not finish" in Path("r.html").read_text()
    assert sorted(path.name for path in folder.glob("*r.*")) == ["r.html", "r.json"]
