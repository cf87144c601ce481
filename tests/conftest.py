import os

import pytest

import graphops as go
from graphops._declare import registry

# ONNX Runtime would report each session to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow, exhaustive sweeps")


def pytest_configure(config):
    config.addinivalue_line("markers", "full: a slow sweep that runs only with --full")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("full")])
        items[:] = [x for x in items if not x.get_closest_marker("full")]


@pytest.fixture(params=["reference", "cpu"])
def place(request):
    return go.Executor(request.param).place


@pytest.fixture(autouse=True)
def main():
    """Each test has its own default programs and scope."""
    program = go.Program()
    with go.program_guard(program, go.Program()), go.scope_guard(go.Scope()):
        yield program


@pytest.fixture(autouse=True)
def forget_declared_ops():
    """Ops that a test declares do not leak into the next one."""
    before = registry.all_ops()
    yield
    registry._declared.clear()
    registry._declared.update(before)
