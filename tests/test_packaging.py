"""Installed copies work outside the checkout, beside a `codegen` package of the user's."""

import configparser
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_every_package_is_listed():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = dict(
        line.split(" = ") for line in config["options"]["package_dir"].strip().split("\n")
    )
    listed = set()
    for name in config["options"]["packages"].split():
        top, *rest = name.split(".")
        listed.add(ROOT.joinpath(folders[top], *rest))
    found = {x.parent for top in folders.values() for x in (ROOT / top).rglob("__init__.py")}
    assert listed == found


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_checks_norm(source, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", requirement)
        [requirement] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", requirement)
    (tmp_path / "codegen").mkdir()
    (tmp_path / "codegen" / "__init__.py").write_text("raise SystemExit('the wrong codegen')")
    for command in (["env/bin/graphops"], ["env/bin/python", "-m", "graphops"]):
        assert "bfloat16" in run(*command, "check", "norm", "--place", "cpu")
