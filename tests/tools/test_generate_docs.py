import ast
import inspect
import runpy
import sys
from pathlib import Path

import pytest

import graphops as go


@pytest.fixture
def tool():
    return runpy.run_path(Path(__file__).parents[2] / "tools/generate_docs.py")


def test_the_stub_has_the_parameters_that_builders_take(tool):
    reference, stub = tool["render"]().values()
    _, *functions = (node for node in ast.parse(stub).body if isinstance(node, ast.FunctionDef))
    assert {"norm", "conv2d", "any"} <= {function.name for function in functions}
    for function in functions:
        builder = getattr(go.ops, function.name)
        names = [argument.arg for argument in function.args.args + function.args.kwonlyargs]
        assert names == [*inspect.signature(builder).parameters, "out"]
        assert ast.get_docstring(function).startswith(inspect.getdoc(builder))
        assert f"### {function.name}\n" in reference


def test_check_fails_only_for_a_stale_file(tool, tmp_path, monkeypatch):
    (tmp_path / "tools").symlink_to(tool["ROOT"] / "tools")
    page = tmp_path / "ops.md"
    tool["main"].__globals__.update(ROOT=tmp_path, TARGETS={"ops.md.j2": page})
    for flags in ([], ["--check"]):
        monkeypatch.setattr(sys, "argv", ["generate_docs.py", *flags])
        tool["main"]()
    page.write_text("old")
    with pytest.raises(SystemExit, match=r"ops\.md is stale"):
        tool["main"]()
    assert page.read_text() == "old"
