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
    config.addinivalue_line("markers", "thorough: a longer test that runs with --full, and in CI")


def is_slow(item):
    return any(map(item.get_closest_marker, ("full", "thorough")))


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[x for x in items if is_slow(x)])
        items[:] = [x for x in items if not is_slow(x)]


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
