"""Imports run one way, between packages and between modules."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Each part of graphops may import only those before it.
ORDER = """
    _errors _arguments _c_compiler _kernel_cache
    _dtypes _ir formula _declare initializer _program ops _runtime nn optimizer backend
    _device _saving _model testing._cases testing._oracle testing._calls testing._gradients testing
    _torch torch _onnx onnx _paddle _compat _reports _cli _pytest_plugin __main__
""".split()  # noqa: SIM905


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {
    name_of(x): x for top in ("graphops", "codegen", "op_defs") for x in (ROOT / top).rglob("*.py")
}


def imports_of(module):
    package = name_of(FILES[module].parent / "__init__.py")
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                member = f"{source}.{alias.name}"
                yield member if member in FILES else source


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def rank(module):
    parts = module.split(".")[1:]
    return ORDER.index(next(x for x in (".".join(parts[:2]), parts[0]) if x in ORDER))


def test_graphops_imports_downward():
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if module.startswith("graphops.") and other.startswith("graphops")
        if not other.startswith("graphops.") or rank(other) > rank(module)
    ]
    assert upward == []


@pytest.mark.parametrize("package", ["codegen", "op_defs"])
def test_the_plug_ins_use_public_names_alone(package):
    used = {x for module, others in IMPORTS.items() if module.startswith(package) for x in others}
    assert [x for x in used if x.startswith("graphops") and "_" in x] == []


def test_no_module_is_in_a_cycle():
    TopologicalSorter({module: others - {module} for module, others in IMPORTS.items()}).prepare()


def test_the_checker_asks_a_place_and_never_tests_its_kind():
    for module in (x for x in FILES if x.startswith("graphops.testing")):
        for node in ast.walk(ast.parse(FILES[module].read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance":
                kinds = ast.unparse(node.args[1])
                assert not re.search(r"(Place|Wrapper|Fallback)\b", kinds), module
    readers = [module for module, x in FILES.items() if ".is_stepwise" in x.read_text()]
    assert readers == ["graphops._runtime.partition"]
