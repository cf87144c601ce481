"""A device that stops working, or hangs late, fails only the case that caused it."""

import json
import runpy
from pathlib import Path

import pytest

from graphops._cli import main
from graphops.testing import check_op

# As in CUDA, a kernel returns at once, and its fault shows in the calls that follow.
DEVICE = """
import ctypes, os, time
import numpy as np
import graphops as go

open(f"{os.getpid()}.pid", "w").close()

class Memory:
    def __init__(self): self.blocks, self.error, self.hangs_in = {}, None, None
    def enter(self, call):
        if call == self.hangs_in: time.sleep(60)
        if self.error and call != "free": raise RuntimeError(self.error)
    def allocate(self, nbytes):
        self.enter("allocate")
        block = np.empty(nbytes, "uint8")
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data
    def free(self, address): self.enter("free"); del self.blocks[address]
    def write(self, to, data): self.enter("write"); ctypes.memmove(to, data.ctypes.data, data.size)
    def read(self, at, data): self.enter("read"); ctypes.memmove(data.ctypes.data, at, data.size)

def elements(x):
    if isinstance(x, np.ndarray): return x
    return np.frombuffer((ctypes.c_char * x.nbytes).from_address(x.address), x.dtype)

device = Memory()
place = go.CustomPlace("dev", memory=MEMORY)

@place.kernel("tanh", ["float32"])
def tanh(inputs, outputs, attrs):
    device.enter("launch")
    x, out = inputs["X"], elements(outputs["Out"])
    out[...] = np.tanh(elements(x))
    BUG
    if isinstance(x, np.ndarray): device.enter("copy back")

@place.kernel("floor", ["float32"])
def floor(inputs, outputs, attrs):
    device.enter("launch")
    elements(outputs["Out"])[...] = np.floor(elements(inputs["X"]))
"""
CASES = ["sample0", "7to31", "0-d"]
STICKY = "if x.shape == (3, 7): device.error = 'illegal address'"


def write_device(bug, memory="device"):
    Path("dev.py").write_text(DEVICE.replace("BUG", bug).replace("MEMORY", memory))


def check(*arguments):
    """The failures by op and case. All of the other cases must have passed."""
    cases = [f"--case={case}" for case in CASES]
    main(["check", "dev.py", "tanh", "floor", *cases, *arguments, "--report", "r.json"])
    results = json.loads(Path("r.json").read_text())["results"]
    own = [r for r in results if (r["check"], r["dtype"]) == ("forward", "float32")]
    assert sorted(r["case"] for r in own) == sorted(2 * CASES)
    return {(r["op"], r["case"]): r for r in own if r["status"] != "pass"}


@pytest.mark.parametrize("memory", ["device", "None"])
def test_a_sticky_error_fails_one_case(folder, memory):
    write_device(STICKY, memory)
    [(key, failure)] = check().items()
    assert (key, failure["status"]) == (("tanh", "sample0"), "fail")
    assert "illegal address" in failure["reason"]
    # Smaller inputs failed too, but only because the device had stopped.
    assert failure["smallest"] == "X[3, 7]"
    assert len([*folder.glob("*.pid")]) == 2


def test_a_sticky_error_while_shrinking_spoils_nothing(folder):
    write_device("out += x.shape == (3, 7); device.error = x.shape == (3, 1) and 'illegal address'")
    [(key, failure)] = check().items()
    assert key == ("tanh", "sample0") and failure["mismatch"] and failure["smallest"] == "X[3, 7]"


@pytest.mark.parametrize("bug", ["misspelt", "return {}", "out[x.size]"])
def test_a_mistake_in_the_hosts_code_costs_no_new_process(folder, bug):
    write_device(bug, "None")
    assert check().keys() == {("tanh", case) for case in CASES}
    assert len([*folder.glob("*.pid")]) == 1


@pytest.mark.parametrize("call", ["read", "write", "allocate", "free"])
def test_a_hang_in_a_memory_call_is_timed(folder, call):
    write_device(f"if x.shape == (): device.hangs_in = {call!r}")
    [(key, failure)] = check("--timeout", "1").items()
    assert key == ("tanh", "0-d") and "timed out" in failure["reason"]


def test_in_one_process_the_later_cases_are_skips_that_name_the_cause(folder):
    write_device(STICKY)
    names = runpy.run_path("dev.py")

    def run(op):
        return check_op(op, names["place"], "float32", cases=CASES, backward=False)

    failure, *rest = (*run("tanh").results, *(later := run("floor")).results)
    assert (failure.case, failure.status, later.ok) == ("sample0", "fail", False)
    reason = "the device stopped working in case sample0 of float32 tanh, and needs a new process"
    assert [(r.status, r.reason) for r in rest] == [("skip", reason)] * 5

    names["device"].error = None
    assert run("floor").ok
    # With no failure on record to explain it, a dead device must not pass as skips.
    names["device"].error = "unplugged"
    [failure] = run("floor").failures
    assert failure.reason.startswith("the device had stopped working before this case")


def test_an_error_that_does_not_stick_is_shrunk_and_the_rest_run(folder):
    write_device("if x.size >= 6: raise RuntimeError('too many')")
    report = check_op("tanh", runpy.run_path("dev.py")["place"], "float32", cases=CASES)
    assert {r.case: r.status for r in report.results if r.check == "forward"}["0-d"] == "pass"
    assert report.failures[0].smallest == "X[3, 2]"
