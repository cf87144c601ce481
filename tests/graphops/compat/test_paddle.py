import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RECORDER = """
import json, pytest

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.when == "call" or not report.passed:
        expected = getattr(item.obj, "expected", getattr(item.cls, "expected", ("passed", "")))
        with open("outcomes", "a") as file:
            row = [item.nodeid, report.outcome, str(report.longrepr), *expected]
            print(json.dumps(row), file=file)
    return report
"""


def run(folder, *options, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--tb=short", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_file_in_paddles_form_ends_as_it_expects(tmp_path):
    shutil.copy(Path(__file__).parent / "paddle_style/ops.py", tmp_path / "test_ops.py")
    real = "raise ImportError('the stub must win')"
    result = run(
        tmp_path,
        "--graphops-compat=paddle",
        "--graphops-place=reference",
        conftest="import paddle\n" + RECORDER,
        paddle=real,
        op_test=real,
    )
    assert "1 deselected" in result.stdout and "ERROR" not in result.stdout, result.stdout
    rows = [*map(json.loads, (tmp_path / "outcomes").read_text().splitlines())]
    assert len(rows) == 68
    for name, outcome, message, expected, words in rows:
        assert outcome == expected and words in message, f"{name}: {message}"


DEVICE = """
import graphops as go

place = go.CustomPlace("mydev")

@place.kernel("square", dtypes=["float32", "int8"])
def square(inputs, outputs, attrs):
    return {"Out": inputs["X"] * 2}
"""
DEVICE_TEST = """
import numpy as np, paddle
from get_test_cover_info import get_xpu_op_support_types
from op_test import OpTest

assert set(get_xpu_op_support_types("square")) == {"float32", "int8"}

class TestSquare(OpTest):
    def setUp(self):
        x = np.arange(5, dtype="float32")
        self.op_type, self.inputs, self.outputs = "square", {"X": x}, {"Out": x * x}

    def test_device(self):
        self.check_output_with_place(paddle.XPUPlace(0))

    def test_gradient(self):
        self.check_grad(["X"], "Out")

    def test_host(self):
        self.check_output_with_place(paddle.CPUPlace())
"""


def test_the_chosen_place_is_the_device(tmp_path):
    options = "--graphops-compat=paddle", "--graphops-place=mydev", "-rs"
    result = run(tmp_path, *options, conftest=DEVICE, test_square=DEVICE_TEST)
    assert "1 failed, 1 passed, 1 skipped" in result.stdout, result.stdout
    assert "square, float32, on mydev: Out[5] is wrong in 3 of 5" in result.stdout
    assert "mydev has no float32 square_grad kernel" in result.stdout


NEIGHBOURLY = """
from op_test import OpTest
import shared_cases

def test_neighbours():
    import shared_cases as again
    from late.inner import N
    assert again is shared_cases and shared_cases.N == N == {name!r}
"""


def test_a_file_finds_its_own_neighbours_and_the_stubs_still_win(tmp_path):
    for name in "abc":
        (tmp_path / name / "late").mkdir(parents=True)
        files = {
            f"test_{name}": NEIGHBOURLY.format(name=name),
            "op_test": "raise ImportError('the stub must win')",
            **dict.fromkeys(["shared_cases", "late/__init__", "late/inner"], f"N = {name!r}"),
            **({"__init__": ""} if name != "b" else {}),
        }
        for file, text in files.items():
            (tmp_path / name / f"{file}.py").write_text(text)
    result = run(tmp_path, "--graphops-compat=paddle", "--graphops-place=reference")
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout


MEMBERS = """
import numpy as np
from op_test import OpTest
from op_test_xpu import XPUOpTest

class TestFirst(OpTest):
    def test(self):
        assert self.outputs == {} and self.dtype is None and self.input_shape_is_large is True
        for name in "call_once is_calc_ref check_prim check_prim_pir _check_cinn".split():
            assert getattr(self, name) is False
        self.op_type, self.inputs = "square", {"X": np.float32([2, 3])}
        self.outputs["Out"] = np.float32([4, 9])
        self.check_output(check_pir_onednn=self.check_pir_onednn)

class TestSecond(TestFirst, XPUOpTest):
    def test_xpu(self):
        assert (self.use_xpu, self.use_mkldnn, self.epsilon_xpu2xpu) == (True, False, 1e-8)
"""


def test_op_test_has_paddles_members_and_defaults(tmp_path):
    result = run(tmp_path, "--graphops-compat=paddle", "--graphops-place=reference", test_a=MEMBERS)
    assert result.returncode == 0 and "3 passed" in result.stdout, result.stdout


def test_paddles_conventions_need_neither_pytest_nor_the_checker():
    code = """
import sys, graphops._paddle.names, graphops._paddle.translate
assert not {"pytest", "graphops._compat", "graphops.testing"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_the_option_nothing_is_imported_or_replaced(tmp_path):
    test = """
import sys, paddle
def test():
    assert paddle.is_real and "graphops_pytest" in sys.modules
    assert not {"numpy", "graphops"} & sys.modules.keys()
"""
    result = run(tmp_path, test_plain=test, paddle="is_real = True")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--graphops-place=cpu"], "needs --graphops-compat"),
        (["--graphops-compat=paddle", "--graphops-place=referense"], "did you mean 'reference'"),
    ],
)
def test_bad_options_are_usage_errors(tmp_path, options, words):
    result = run(tmp_path, *options)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR and words in result.stderr
