"""The templates under Oclgrind, a simulator that reports races and stray accesses.

PoCL runs a group's threads one after another, so a missing barrier can pass there.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pyopencl", reason="needs the opencl extra")
pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")

TESTS = Path(__file__).with_name("test_kernels.py")
# Without the pool each array is its own allocation, and so has its bounds checked.
SCRIPT = """
import sys, pyopencl.tools, pytest
from graphops import OpenCLPlace
pyopencl.tools.MemoryPool = lambda allocator: allocator
OpenCLPlace._build = lambda self, unit: unit.replace(*sys.argv[1:3]).encode()
sys.exit(pytest.main(sys.argv[3:]))
"""


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Run some of the kernel tests, with one replacement in every kernel's source."""
    monkeypatch.setenv("GRAPHOPS_CACHE", str(tmp_path))

    def run(selection, *options, planted=("", "")):
        command = ["oclgrind", "--data-races", "--max-errors", "5", sys.executable]
        command += ["-c", SCRIPT, *planted, TESTS, "-qs", "-pno:cacheprovider", *options]
        command += ["-k", f"opencl and ({selection})"]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param(["small_rows or large_tensors and not product"], id="quick"),
        pytest.param(["large_tensors", "--full"], id="all", marks=pytest.mark.full),
    ],
)
@pytest.mark.thorough
def test_there_is_no_race_and_no_stray_access(simulate, arguments):
    result = simulate(*arguments)
    assert (result.stderr, result.returncode) == ("", 0), result.stdout
    assert "skipped" not in result.stdout


@pytest.mark.parametrize(
    ("planted", "complaint"),
    [
        (("BARRIER;\n  return x;", "return x;"), "data race at local memory"),
        (("LEAST(own_row, r_count - 1)", "own_row"), "Invalid read"),
    ],
)
@pytest.mark.thorough
def test_planted_faults_are_seen(simulate, planted, complaint):
    assert complaint in simulate("small_rows", planted=planted).stderr
