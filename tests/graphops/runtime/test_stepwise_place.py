"""A third party's place, written with public names alone."""

import shlex
from dataclasses import dataclass

import numpy as np
import pytest

import graphops as go
from graphops.testing import check_op

KERNELS = {
    "scale": lambda X, scale, bias, bias_after_scale: {
        "Out": X * scale + bias if bias_after_scale else (X + bias) * scale
    },
    "tanh": lambda X: {"Out": np.tanh(X)},
    "tanh_grad": lambda X, **saved: {"X@GRAD": saved["Out@GRAD"] / np.cosh(X) ** 2},
}


@dataclass
class Foreign:
    hidden: np.ndarray
    shape = property(lambda self: self.hidden.shape)
    dtype = property(lambda self: self.hidden.dtype)


class Library(go.StepwisePlace):
    name = "library"

    def __init__(self, **replaced):
        self.kernels = KERNELS | replaced

    def supported_dtypes(self, op_type):
        return (np.dtype("float64"),) if op_type in self.kernels else ()

    def step(self, call):
        def run(inputs, key):
            arrays = {slot: x.hidden for slot, [x] in inputs.items()}
            with np.errstate(all="ignore"):
                results = self.kernels[call.op_type](**arrays, **call.attrs)
            return {slot: [Foreign(np.asarray(y))] for slot, y in results.items()}

        return run

    def holds(self, value):
        return isinstance(value, Foreign)

    def upload(self, array):
        return Foreign(array.copy())

    def download(self, value):
        return value.hidden

    def duplicate(self, value):
        return self.upload(value.hidden)


def test_it_is_checked_forward_and_backward():
    right, wrong = Library(), Library(tanh_grad=lambda X, **saved: {"X@GRAD": saved["Out@GRAD"]})
    report = check_op("tanh", right, cases="sample*")
    assert report.ok and {"forward", "gradient"} < {r.check for r in report.results}
    assert {r.check for r in check_op("tanh", wrong, cases="sample*").failures} == {"gradient"}


def test_it_runs_a_program_on_its_own_arrays():
    x = go.data("x", [2], "float64")
    y = go.ops.sqrt(go.ops.scale(go.ops.tanh(x), scale=4))
    executor = go.Executor(Library().with_fallback())
    with pytest.warns(UserWarning, match="no float64 sqrt kernel"):
        [result] = executor.run(feed={"x": [0, 50]}, fetch_list=[y], return_numpy=False)
    assert result.hidden.tolist() == [0, 2]


def test_a_result_of_another_type_names_the_op_and_the_slot():
    place = Library(tanh=lambda X: {"Out": np.zeros(2, "float32")})
    with pytest.raises(go.GraphOpsError, match=r"op tanh: place library gave float32\[2\] for Out"):
        go.run_op("tanh", {"X": np.ones(2)}, place=place)


@pytest.mark.parametrize("result", [None, np.ones(2), {"Out": np.ones(2)}, {"Y": [np.ones(2)]}])
def test_a_result_of_another_form_is_explained(result):
    place, message = Library(), "must return a dict in which 'Out' is a list of length 1"
    place.step = lambda call: lambda inputs, key: result
    assert message in check_op("tanh", place, "float64", cases="sample0").failures[0].reason
    with pytest.raises(go.GraphOpsError, match=message):
        go.run_op("tanh", {"X": np.ones(2)}, place=place)


def test_the_command_line_checks_the_place_that_a_file_makes(folder, python):
    source = """
import numpy as np, graphops as go
class Sines(go.StepwisePlace):
    name = "sines"
    def supported_dtypes(self, op_type):
        return (np.dtype("float64"),) * (op_type == "tanh")
    def step(self, call):
        return lambda inputs, key: {"Out": [*map(np.sin, inputs["X"])]}
"""
    command = ["-m", "graphops", "check", "sines.py", "tanh", "--case", "sample0"]
    (folder / "sines.py").write_text(source)
    assert "add: place = Sines()" in python(*command).stderr
    (folder / "sines.py").write_text(source + "place = Sines()")
    replay = python(*command).stdout.partition("replay: ")[2].splitlines()[0]
    assert "tanh on sines: fail" in python("-m", *shlex.split(replay)).stdout
