"""The examples in the README and the docs run, and print what the page says that they print."""

import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TRITON = ROOT / "docs/triton.md"
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```\n)?", re.M | re.S)


def assert_printed(examples, printed):
    for _, output in examples:
        # As in doctest, "..." stands for any text.
        assert re.search(".*".join(map(re.escape, output.split("..."))), printed, re.S), printed


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TRITON and EXAMPLE.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    examples = EXAMPLE.findall(page.read_text())
    script = tmp_path / "example.py"
    script.write_text("\n".join(code for code, _ in examples))
    for extra in ("torch", "onnx"):
        if extra in script.read_text():
            pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert_printed(examples, capsys.readouterr().out)


@pytest.mark.parametrize(
    "package, end",
    [
        pytest.param("triton", "## Keep it fixed", id="bugs"),
        pytest.param("triton", "## Liger-Kernel", id="fixed", marks=pytest.mark.full),
        pytest.param("liger_kernel", None, id="liger", marks=pytest.mark.full),
    ],
)
@pytest.mark.thorough
def test_triton_guide_runs(package, end, tmp_path):
    """In a new process, because the interpreter is chosen when Triton is first imported."""
    if not find_spec(package):
        pytest.skip(f"needs {package}")
    text = TRITON.read_text()
    examples = EXAMPLE.findall(text[: text.index(end)] if end else text)
    script = tmp_path / "example.py"
    script.write_text("\n".join(code for code, _ in examples))
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert_printed(examples, run.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
