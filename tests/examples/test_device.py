"""The example device, and the walk through docs/devices.md."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/device"


def run(*command, cwd, status=0):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_the_guide_finds_the_bug_and_its_fix_passes(tmp_path):
    guide, source = (ROOT / "docs/devices.md").read_text(), (EXAMPLE / "fast_tanh.py").read_text()
    command = [sys.executable, "-m", "graphops", "check", "fast_tanh.py", "tanh", "--dtype=float32"]
    command += ["--case=sample0", "--case=7to31"]
    (tmp_path / "fast_tanh.py").write_text(source)
    printed = run(*command, cwd=tmp_path, status=1)
    shown = guide.partition("```text\n")[2].partition("  replay:")[0]
    assert shown and all(line.strip() in " ".join(printed.split()) for line in shown.splitlines())

    diff = guide.partition("```diff\n")[2].partition("\n```")[0]
    old, new = (line[1:] for line in diff.splitlines())
    (tmp_path / "fast_tanh.py").write_text(source.replace(old, new))
    run(*command, cwd=tmp_path)


@pytest.mark.full
def test_the_kernels_of_the_toy_device_pass():
    command = [sys.executable, "-m", "graphops", "check", "toy_device/__init__.py"]
    assert "pass: 7" in run(*command, cwd=EXAMPLE)


@pytest.mark.full
def test_the_toy_device_is_checked_by_name_in_a_fresh_environment(tmp_path):
    # Building writes into the source folder.
    litter = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    copy = shutil.copytree(ROOT, tmp_path / "source", ignore=litter)
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", copy, copy / "examples/device", cwd=tmp_path)
    shutil.rmtree(copy)
    reports = ["--report", "toy.json", "--report", "toy.html"]
    run("env/bin/graphops", "check", "--place", "toy", *reports, cwd=tmp_path)
    results = json.loads((tmp_path / "toy.json").read_text())["results"]
    passes = {(r["op"], r["dtype"]) for r in results if r["status"] == "pass"}
    assert len(passes) == 7 * 3
