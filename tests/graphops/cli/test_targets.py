"""The place that is tested is the one that the user's file makes."""

import shlex
from pathlib import Path

import pytest

from graphops._cli import main

ZEROS = """
import numpy as np, graphops as go
class Zeros({}):
    def compile(self, graph):
        return lambda inputs: [np.zeros(y.shape, y.dtype) for y in graph.outputs]
    def compile_all(self, graphs):
        return [*map(self.compile, graphs)]
"""
CUSTOM = """
import graphops as go
def make():
    place = go.CustomPlace("dev")
    place.kernel("tanh", ["float32"])(lambda i, o, a: o["Out"].fill(0))
    return place
"""
STEPWISE = """
import numpy as np, graphops as go
class Zeros(go.StepwisePlace):
    def step(self, call):
        return lambda inputs, key: {"Out": [*map(np.zeros_like, inputs["X"])]}
"""
PLAIN = ZEROS.format("go.Place")


def check(source, *arguments):
    Path("dev.py").write_text(source)
    selection = ["--dtype", "float32", "--case", "sample0", "--forward-only"]
    return main(["check", "dev.py", "tanh", *selection, *arguments])


@pytest.mark.parametrize(
    ("source", "arguments", "name"),
    [
        (PLAIN + "place = Zeros()", [], "unnamed"),
        (ZEROS.format("type(go.CPUPlace())") + "place = Zeros()", [], "cpu"),
        (ZEROS.format("type(go.CPUPlace())") + "place = Zeros()", ["--place", "cpu"], "cpu"),
        (ZEROS.format("go.ReferencePlace") + "place = Zeros()", [], "reference"),
        ("from zeros_library import Zeros\nplace = Zeros()", [], "unnamed"),
        (PLAIN + "helper = go.ReferencePlace()\nplace = Zeros()", [], "unnamed"),
        (PLAIN + "first = Zeros()\nsecond = Zeros()", ["--place", "second"], "second"),
        (STEPWISE + "place = Zeros().with_fallback()", [], "unnamed"),
        (CUSTOM + "place = make()\nlenient = place.with_fallback()", [], "dev"),
        (CUSTOM + "make()", [], "dev"),
    ],
)
def test_a_place_of_zeros_fails_and_so_does_its_replay(folder, capfd, source, arguments, name):
    Path("zeros_library.py").write_text(PLAIN)
    assert check(source, *arguments) == 1
    output = capfd.readouterr().out
    assert output.startswith(f"tanh on {name}: fail\n")
    replay = output.partition("replay: ")[2].splitlines()[0]
    assert main([*shlex.split(replay)[1:], "--forward-only"]) == 1
    assert capfd.readouterr().out.startswith(f"tanh on {name}: fail\n")


def test_a_place_that_was_defined_before_its_file_is_loaded(folder, device):
    assert check(CUSTOM + "place = make()") == 1


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("import graphops as go\nplace = go.ReferencePlace()", []),
        (PLAIN + "place = Zeros()", ["--place", "reference"]),
    ],
)
def test_a_built_in_place_can_be_chosen(folder, capfd, source, arguments):
    assert check(source, *arguments) == 0
    assert capfd.readouterr().out.startswith("tanh on reference: pass\n")


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (PLAIN, [], "add: place = Zeros()"),
        (PLAIN + "a = Zeros()\nb = Zeros()", [], "define a and b; choose one with --place"),
        (PLAIN + "a = Zeros()\nb = Zeros()", ["--place", "unnamed"], "define a and b"),
        (PLAIN + CUSTOM + "a = Zeros()\nmake()", [], "define dev and unnamed"),
    ],
)
def test_no_place_is_guessed(folder, capfd, source, arguments, message):
    assert check(source, *arguments) == 2
    assert message in capfd.readouterr().err
