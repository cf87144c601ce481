import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import _saving, formula, ops

VERSION_1 = Path(__file__).parent / "saved_v1"
W, B = np.float32([[1, -2], [0.5, 0], [-1, 3]]), np.float32([0.25, -0.5])


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "model"))


def edit(folder, change):
    document = json.loads((folder / "program.json").read_text())
    change(document)
    (folder / "program.json").write_text(json.dumps(document))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_version_1_model_loads(place):
    x, scope = np.float32([[1, 2, 3], [0, -1, 0.5]]), go.Scope()
    program = go.load(VERSION_1, scope)
    [y] = go.Executor(place).run(program, {"x": x}, ["y"], scope=scope)
    assert_allclose(y, np.maximum(np.tanh(x @ W + B), -0.5), rtol=1e-6)
    assert [parameter.name for parameter in program.all_parameters()] == ["w", "b"]
    assert len(go.global_scope()) == 0


def test_training_resumes_exactly(place, main, tmp_path):
    x = go.data("x", [-1, 3])
    h = x @ go.create_parameter([3, 4])
    ops.tanh(h, out=h)
    loss = ops.mean(ops.square(ops.dropout(h)[0] - 1))
    go.optimizer.Adam(0.1).minimize(loss)
    executor, feed = go.Executor(place), {"x": W.T}
    executor.run(go.default_startup_program())
    executor.run(main, feed)
    go.save(tmp_path, main)

    def losses(program, scope):
        go.seed(3)
        return [executor.run(program, feed, [loss.name], scope=scope) for _ in range(4)]

    scope = go.Scope()
    loaded = go.load(tmp_path, scope)
    assert str(loaded) == str(main)
    assert losses(loaded, scope) == losses(main, go.global_scope())


@pytest.mark.parametrize("dtype", [*formula.ALL, "uint32", "uint64"], ids=str)
def test_values_keep_their_bits(main, tmp_path, dtype):
    arrays = {
        "ü/../x": W.astype(dtype),
        "scalar": np.array(1, dtype),
        "empty": np.ones((0, 2), dtype),
    }
    for name, array in arrays.items():
        main.global_block().create_parameter(name, array.shape, dtype)
    go.global_scope().update(arrays)
    go.save(tmp_path / "new" / "folder", main)
    scope = go.Scope()
    go.load(tmp_path / "new" / "folder", scope)
    for name, array in arrays.items():
        assert_array_equal(scope[name], array, strict=True)


def test_attributes_survive_as_strict_json(main, tmp_path):
    values = (np.inf, -np.inf, np.nan, -0.0, 0.1, 2**62 + 1, True)
    ops.assign_value(shape=[7], values=values, dtype="float64")
    go.save(tmp_path, main)
    json.loads((tmp_path / "program.json").read_text(), parse_constant=pytest.fail)
    assert str(go.load(tmp_path)) == str(main)


def test_saving_again_replaces_only_the_model(model):
    program = go.load(model)
    (model / "notes.txt").write_text("mine")
    for _ in range(2):
        go.global_scope()["b"] = B + 1
        go.save(model, program)
    go.global_scope().clear()
    go.load(model)
    assert_array_equal(go.global_scope()["b"], B + 1)
    assert sorted(path.suffix for path in model.iterdir()) == [".json", ".safetensors", ".txt"]


@pytest.mark.parametrize("renames", [0, 1])
def test_an_interrupted_save_changes_nothing(model, monkeypatch, renames):
    program, before = go.load(model), contents(model)
    go.global_scope()["b"] = B + 1
    allowed = [os.replace] * renames

    def replace(*paths):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()(*paths)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(KeyboardInterrupt):
        go.save(model, program)
    assert contents(model) == before


def test_a_killed_save_leaves_the_previous_model(model):
    script = """
import os, sys, graphops as go
program, rename = go.load(sys.argv[1]), os.replace
go.global_scope()["b"] += 1
os.replace = lambda a, b: os._exit(9) if b.name == "program.json" else rename(a, b)
go.save(sys.argv[1], program)
"""
    assert subprocess.run([sys.executable, "-c", script, model]).returncode == 9
    go.load(model)
    assert_array_equal(go.global_scope()["b"], B)


SAVER = """
import itertools, select, sys, numpy as np, graphops as go
program = go.Program()
program.global_block().create_parameter("w", [256, 256], "float32")
# Both savers keep returning to the same values, and so to the same file names.
for step in itertools.count():
    go.global_scope()["w"] = np.full((256, 256), step % 3, "float32")
    go.save(sys.argv[1], program)
    if step == 0:
        print(flush=True)
    if select.select([sys.stdin], [], [], 0)[0]:
        break
"""


@pytest.mark.parametrize("loads", [100, pytest.param(1000, marks=pytest.mark.full)])
def test_loads_race_with_two_savers(tmp_path, loads):
    command, pipe = [sys.executable, "-c", SAVER, tmp_path], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as first,
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as second,
    ):
        assert first.stdout.readline() and second.stdout.readline()
        seen = []
        while (len(seen) < loads or len(set(seen)) < 3) and first.poll() is second.poll() is None:
            go.load(tmp_path)
            [value] = np.unique(go.global_scope()["w"])
            seen.append(value)
    assert (first.returncode, second.returncode, set(seen)) == (0, 0, {0, 1, 2})
    go.load(tmp_path)
    assert len(contents(tmp_path)) == 2


@pytest.mark.parametrize(
    "moment", [(_saving.folder, "read_tensors"), (safetensors, "safe_open")], ids=["closed", "open"]
)
@pytest.mark.parametrize("returns", [False, True])
def test_a_load_survives_a_save_at_the_worst_moment(model, monkeypatch, moment, returns):
    """With `returns`, a second save brings back the very program.json that the load has read."""
    program, scope, read = go.load(model), go.Scope(), getattr(*moment)

    def save(b):
        go.global_scope()["b"] = b
        go.save(model, program)

    def late_read(*arguments):
        monkeypatch.undo()
        save(B + 1)
        try:
            return read(*arguments)
        finally:
            if returns:
                save(B)

    save(B)
    monkeypatch.setattr(*moment, late_read)
    go.load(model, scope)
    assert_array_equal(scope["b"], B if returns else B + 1)


def test_a_save_holds_one_tensor_and_a_load_the_model(main, tmp_path):
    for i in range(8):
        main.global_block().create_parameter(f"w{i}", [512, 512], "float32")
        go.global_scope()[f"w{i}"] = np.full((512, 512), i, "float32")

    def peak_mib(function, *arguments):
        tracemalloc.start()
        try:
            function(*arguments)
            return tracemalloc.get_traced_memory()[1] / 2**20
        finally:
            tracemalloc.stop()

    assert peak_mib(go.save, tmp_path, main) < 1.5
    assert 8 <= peak_mib(go.load, tmp_path, go.Scope()) < 8.5


def test_the_values_file_is_the_one_that_safetensors_writes(main, tmp_path):
    arrays = {"a": np.int8([1, 2, 3]), "é": W.T, "c": np.array(2.5), "d": np.float16([])}
    for name, array in arrays.items():
        main.global_block().create_parameter(name, array.shape, array.dtype)
    go.global_scope().update(arrays)
    go.save(tmp_path, main)
    [path] = tmp_path.glob("*.safetensors")
    assert path.read_bytes() == safetensors.numpy.save({k: x.copy() for k, x in arrays.items()})


def test_a_bad_path_or_scope_is_named(model, main):
    with pytest.raises(go.GraphOpsError, match="null character"):
        go.save("a\0b", main)
    with pytest.raises(go.GraphOpsError, match="scope must be a Scope, got int"):
        go.load(model, scope=3)


def test_save_refuses_what_it_would_lose(model, tmp_path):
    program = go.load(model)
    with pytest.raises(ValueError, match="no value for 'w'; run the startup program"):
        go.save(model, program, go.Scope())
    (tmp_path / "program.json").write_text('{"concerts": []}')
    with pytest.raises(ValueError, match="not a saved Program"):
        go.save(tmp_path, program)
    with pytest.raises(ValueError, match="it is a file"):
        go.save(tmp_path / "program.json", program)
    assert (tmp_path / "program.json").read_text() == '{"concerts": []}'
    assert contents(model) == contents(VERSION_1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3, novel=1), "version 3, which is newer"),
        (lambda d: d.update(version="1"), "must be a positive integer"),
        (lambda d: d.pop("format"), "not a saved Program"),
        (lambda d: d.pop("ops"), '"ops" is missing'),
        (lambda d: d.pop("values"), "no value for 'w'"),
        (lambda d: d["ops"][2].update(type="tanhh"), r"ops\[2\]: unknown op 'tanhh'.*'tanh'"),
        (lambda d: d["ops"][2].update(type="os.system"), "unknown op"),
        (lambda d: d["ops"][0].update(atrs={}), "did you mean 'attrs'"),
        (lambda d: d["ops"][0]["attrs"].update(trans_x="no"), "trans_x must be bool"),
        (lambda d: d["ops"].reverse(), "unknown variable"),
        (lambda d: d["variables"][0].update(shape=[2**40] * 2), "too large"),
        (lambda d: d["variables"][0].update(dtype="object"), "unknown dtype"),
        (lambda d: d["variables"][2].update(shape=[1]), r"float32\[2\] for b: float32\[1\]"),
        (lambda d: d["values"].update(file="../x.safetensors"), "in the same folder"),
        (lambda d: d["values"].update(file="x.safetensors"), "x.safetensors does not exist"),
    ],
)
def test_an_edited_program_is_refused_with_the_cause(model, change, message):
    edit(model, change)
    with pytest.raises(go.GraphOpsError, match=message):
        go.load(model)
    assert len(go.global_scope()) == 0


def test_nonsense_anywhere_loads_or_is_a_graphops_error(model):
    document = json.loads((model / "program.json").read_text())
    containers, refused = [document], 0
    for container in containers:
        for key in list(container) if isinstance(container, dict) else range(len(container)):
            original = container[key]
            containers += [original] if isinstance(original, dict | list) else []
            for container[key] in (None, -2, 1e400, 10**30, "", "(,", [], [[None]], {"a": {}}):
                (model / "program.json").write_text(json.dumps(document))
                try:
                    go.load(model)
                except go.GraphOpsError:
                    refused += 1
            container[key] = original
    assert refused > 500


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
@pytest.mark.parametrize("kept", [0, 5, 100, -3])
def test_a_truncated_file_is_named(model, pattern, kept):
    [path] = model.glob(pattern)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(go.GraphOpsError, match=f"{path.name}: it is cut short"):
        go.load(model)


@pytest.mark.parametrize(
    ("text", "message"),
    [("[" * 100_000, "not valid JSON"), ('{"a": 1, "a": 2}', "given twice")],
    ids=["deep", "repeated"],
)
def test_odd_json_is_refused(model, text, message):
    (model / "program.json").write_text(text)
    with pytest.raises(go.GraphOpsError, match=message):
        go.load(model)


def test_changed_values_load_only_without_the_checksum(model):
    [path] = model.glob("*.safetensors")
    safetensors.numpy.save_file({"w": W, "b": -B}, path, {"writer": "another tool"})
    with pytest.raises(ValueError, match="damaged or was edited"):
        go.load(model)
    edit(model, lambda document: document["values"].pop("sha256"))
    go.load(model)
    assert_array_equal(go.global_scope()["b"], -B)


def test_a_missing_model_is_file_not_found(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot load .*absent.* does not exist"):
        go.load(tmp_path / "absent")
