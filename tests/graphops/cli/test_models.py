"""`graphops check MODEL` and `graphops run`."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphops as go
from graphops._cli import main as command

onnx = pytest.importorskip("onnx")

NAME = "</code><b>$(x) '''\"\"\"\n*"
WEIGHTS = np.random.default_rng(0).standard_normal((9, 70), np.float32)
DEVICE = """
import os, numpy as np, graphops as go
place = go.CustomPlace("dev")
place.kernel("relu", ["float32"])(lambda i, o, a: {{"Out": np.maximum(i["X"], 0)}})
place.kernel("tanh", ["float32"])(lambda i, o, a: {{"Out": {}}})
"""


@pytest.fixture(autouse=True)
def files(folder):
    helper = onnx.helper
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"], "dense"),
        helper.make_node("Tanh", ["a"], ["b"], NAME),
        helper.make_node("Relu", ["b"], ["file"], "last"),
    ]
    x, y = (helper.make_tensor_value_info(n, 1, ["batch", k]) for n, k in [("x", 9), ("file", 70)])
    graph = helper.make_graph(nodes, "g", [x], [y], [onnx.numpy_helper.from_array(WEIGHTS, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), "m.onnx")
    np.savez("in.npz", x=np.full((3, 9), 0.1, "float32"))
    Path("dev.py").write_text(DEVICE.format('np.tanh(i["X"])'))


def test_a_check_lists_what_is_lacking_and_then_passes(capsys):
    assert command(["check", "m.onnx", "dev.py", "--size", "batch=5", "--report", "r.json"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("dev lacks") and printed.count("float32 matmul_v2") == 1
    assert "2 of 3 calls judged on dev: pass" in printed
    results = json.loads(Path("r.json").read_text())["results"]
    assert {r["call"] for r in results if r["status"] == "pass"} == {"X[5, 70]"}


def test_a_failure_is_named_replayed_and_saved_as_a_test_without_the_model(capsys, python, folder):
    Path("dev.py").write_text(DEVICE.format('i["X"].clip(-1, 1)'))
    words = ["--inputs", "in.npz", "--report", "r.html", "--save-test", "test_call.py"]
    assert command(["check", "m.onnx", "dev.py", *words]) == 1
    printed, page = capsys.readouterr().out, Path("r.html").read_text()
    assert f"the first wrong call is node {NAME!r}" in printed
    listing = page.partition('<ol id="calls">')[2]
    assert listing.index("not implemented") < listing.index(">wrong") < listing.index(">accurate")
    assert "</code><b>$(x)" not in page and "&lt;/code&gt;&lt;b&gt;$(x)" in listing

    assert command(shlex.split(printed.partition("replay: graphops")[2].splitlines()[0])) == 1
    assert "1 of 1 calls judged" in capsys.readouterr().out
    Path("m.onnx").unlink()
    assert "float32 tanh   FAIL 1 of 1" in python("test_call.py").stderr
    Path("dev.py").write_text(DEVICE.format('np.tanh(i["X"])'))
    shutil.rmtree("__pycache__", ignore_errors=True)
    assert python("test_call.py").returncode == 0


def test_a_model_does_not_show_that_a_known_failure_is_fixed():
    Path("graphops.toml").write_text('[[known_failure]]\nop = "tanh"\nreason = "NaN"\n')
    assert command(["check", "m.onnx", "dev.py", "tanh"]) == 0


def test_a_crash_fails_only_its_call(capsys):
    Path("dev.py").write_text(DEVICE.format("os._exit(3)"))
    assert command(["check", "m.onnx", "dev.py"]) == 1
    printed = capsys.readouterr().out
    assert f"node {NAME!r}" in printed and "exited with status 3" in printed
    assert "float32 relu   pass 1" in printed


def test_run_writes_the_outputs_and_totals_by_op_type(capsys):
    words = ["--inputs", "in.npz", "--output", "out.npz", "--profile", "--fallback"]
    with pytest.warns(UserWarning, match="no float32 matmul_v2 kernel"):
        assert command(["run", "m.onnx", "dev.py", *words]) == 0
    assert_allclose(np.load("out.npz")["file"][1], np.tanh(WEIGHTS.sum(0) / 10).clip(0), atol=1e-6)
    first, _, _, *rows = capsys.readouterr().out.splitlines()
    assert first.startswith("file: float32[3, 70], from 0 to 0.")
    assert sorted(row.split(None, 2)[2] for row in rows) == [
        *("1  matmul_v2", "1  relu", "1  tanh", "3  in all")
    ]


def test_run_takes_a_saved_program(main, capsys):
    hidden = go.data("x", [-1, 9]) @ WEIGHTS
    y = go.ops.mean(hidden)
    go.save("saved", main)
    words = ["run", "saved", "--inputs", "in.npz", "--output", "out.npz", "--place", "reference"]
    assert command(words) == 0
    assert_allclose(np.load("out.npz")[y.name], WEIGHTS.sum(0).mean() / 10, 1e-4)
    assert command([*words, "--fetch", hidden.name]) == 0
    assert np.load("out.npz").files == [hidden.name]


def test_run_asks_what_to_fetch_from_a_training_step(main, capsys):
    with go.program_guard(main, startup := go.Program()):
        go.optimizer.SGD().minimize((go.data("x", [-1, 9]) * go.create_parameter([9])).mean())
    go.Executor("reference").run(startup, scope=(scope := go.Scope()))
    go.save("saved", main, scope)
    assert command(["run", "saved", "--inputs", "in.npz"]) == 2
    assert "name one with --fetch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run m.onnx", "--inputs must have an array for"),
        ("run m.onnx in.npz", "the model's inputs go in --inputs"),
        ("run m.onnx --inputs none.npz", "cannot read none.npz"),
        ("run m.onnx --inputs dev.py", "not an .npz file"),
        ("run m.onnx --inputs objects.npz", "not an .npz file of numbers"),
        ("run m.onnx --inputs in.npz --output none/out.npz", "cannot write"),
        ("run m.onnx --inputs in.npz --fetch none", "unknown variable 'none'"),
        ("run m.onnx dev.py --inputs in.npz", "has no float32 matmul_v2 kernel"),
        ("check none.onnx", "none.onnx"),
        ("check m.onnx --size batch=2x3", "written as in batch=4"),
        ("check m.onnx --size bach=2", "did you mean 'batch'"),
        ("check m.onnx --save-test call.txt", "must be named *.py"),
        ("check m.onnx --dtype int8", "no case matches"),
        ("check tanh --inputs in.npz", "go with MODEL.onnx"),
    ],
)
def test_bad_input(words, message, capsys):
    np.savez("objects.npz", x=np.array([None]))
    assert command(words.split()) == 2
    assert message in capsys.readouterr().err
