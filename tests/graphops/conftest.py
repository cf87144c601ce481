import subprocess
import sys

import pytest

import graphops as go
from graphops._runtime.places import defined


@pytest.fixture(autouse=True)
def forget_defined_places():
    before = dict(defined)
    defined.clear()
    yield
    defined.clear()
    defined.update(before)


@pytest.fixture
def device():
    return go.CustomPlace("dev")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def python(folder):
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    return run
