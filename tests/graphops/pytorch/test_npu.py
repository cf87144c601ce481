import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the torch extra")


def run_cases(*options, before=""):
    """PyTorch cannot take a device back, so each run has its own process."""
    script = f"import sys, pytest\n{before}\nsys.exit(pytest.main(sys.argv[1:]))"
    cases = Path(__file__).with_name("npu_cases.py")
    arguments = ["--graphops-compat=torch_npu", "-q", "--tb=short", "-pno:cacheprovider", *options]
    command = [sys.executable, "-c", script, *arguments, cases]
    return subprocess.run(command, capture_output=True, text=True)


@needs_torch
@pytest.mark.parametrize("name", ["reference", pytest.param("cpu", marks=pytest.mark.full)])
def test_the_device_and_the_stubs(name):
    result = run_cases(f"--graphops-place={name}")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_another_version_of_pytorch_is_refused(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.4.1'")
    result = run_cases(before=f"sys.path.insert(0, {str(tmp_path)!r})")
    assert "this is 2.4.1; run: pip install 'torch==2.13.*'" in result.stderr


def test_a_missing_pytorch_is_explained():
    result = run_cases(before="sys.modules['torch'] = None")
    assert "pip install 'graphops[torch]'" in result.stderr


def test_importing_graphops_does_not_import_pytorch():
    script = (
        "import sys, graphops.testing; from graphops import *; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
