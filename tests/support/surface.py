"""The public surface, as facts by owner. Run this file to record additions in the snapshot.

A fact that starts with "needs" is a demand on the caller, such as a required argument. Those may
only go, and all others may only come.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import graphops as go
import graphops_pytest
from graphops import testing
from graphops._cli import main
from graphops._declare.attributes import REQUIRED, show_value
from graphops._declare.registry import all_ops, is_installed
from graphops.testing._cases.derive import cases_of

SNAPSHOT = Path(__file__).parent.parent / "public_surface.json"
MODULES = (
    "",
    ".formula",
    ".initializer",
    ".nn",
    ".onnx",
    ".onnx.backend",
    ".optimizer",
    ".optimizer.lr",
    ".testing",
    ".torch",
)
WRONG_KERNEL = """
import graphops as go
go.CustomPlace("surface").kernel("tanh", ["float32"])(lambda i, o, a: {"Out": 2 * i["X"]})
"""


def breaks(released, current):
    """What a program written against `released` could miss in `current`."""
    found = []
    for owner, facts in released.items():
        if owner not in current:
            found.append(f"{owner} is gone")
            continue
        old, new = set(facts), set(current[owner])
        found += [f"{owner} lost: {x}" for x in sorted(old - new) if not x.startswith("needs ")]
        found += [f"{owner} now {x}" for x in sorted(new - old) if x.startswith("needs ")]
    return found


def surface():
    facts = {}
    for suffix in MODULES:
        module = import_module(f"graphops{suffix}")
        for name in _exported(module):
            facts |= _described(f"{module.__name__}.{name}", getattr(module, name))
    facts |= _described("graphops.TorchPlace", go.TorchPlace)
    for name, value in _returned_objects().items():
        facts |= _class(name, type(value))
    for op in filter(is_installed, all_ops().values()):
        facts[f"op {op.type}"] = _op(op)
        facts[f"cases {op.type}"] = [case.id for case in cases_of(op)]
    header = (Path(go.CustomPlace.include_dir) / "graphops.h").read_text()
    facts["graphops.h"] = _header(header)
    return facts | _flags() | _files()


def _exported(module):
    own = [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and getattr(value, "__module__", None) == module.__name__
    ]
    return getattr(module, "__all__", own)


def _described(name, value):
    if inspect.isclass(value) and value.__module__.startswith("graphops"):
        constructor = [] if issubclass(value, Exception) else parameters(value)
        return _class(name, value) | {f"{name}()": constructor}
    if inspect.isfunction(value):
        return {name: parameters(value)}
    return {name: [" ".join(map(str, value))] if isinstance(value, tuple) else []}


def _class(name, cls):
    fields = [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    own = [base for base in cls.__mro__ if base.__module__.startswith("graphops")]
    members = {*fields, *(member for base in own for member in vars(base))}
    public = sorted(member for member in members if not member.startswith("_"))
    abstract = [f"needs {member}" for member in sorted(getattr(cls, "__abstractmethods__", ()))]
    methods = {m: getattr(cls, m) for m in public if inspect.isroutine(getattr(cls, m, None))}
    return {name: public + abstract} | {f"{name}.{m}": parameters(x) for m, x in methods.items()}


def parameters(function):
    facts = []
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            facts.append("*" if p.kind is p.VAR_POSITIONAL else "**")
            continue
        facts += [p.name] if p.kind is p.KEYWORD_ONLY else [p.name, f"{position}: {p.name}"]
        default = re.sub(r" at 0x\w+", "", repr(p.default))
        facts.append(f"needs {p.name}" if p.default is p.empty else f"{p.name}={default}")
    return facts


def _op(op):
    facts = [f"ops.{op.name}", *(dtype.name for dtype in op.dtypes)]
    for side, slots in (("in", op.inputs), ("out", op.outputs)):
        facts += [f"{side} {i}: {s.name}{'*' * s.is_list}" for i, s in enumerate(slots)]
    facts += [f"needs {slot.name}" for slot in op.inputs if not slot.is_optional]
    for x in op.attributes:
        has_default = x.default is not REQUIRED
        facts += [x.name, f"{x.name}={show_value(x.default)}" if has_default else f"needs {x.name}"]
    return facts


def _header(text):
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.S)
    bodies = re.findall(r"typedef (?:enum|struct)[^{]*{(.*?)} *(\w+);", text, re.S)
    return [
        f"{name} {position}: {' '.join(member.split())}"
        for body, name in bodies
        for position, member in enumerate(filter(str.strip, re.split("[,;]", body)))
    ]


def _returned_objects():
    """One of each class that users get from a call, and cannot name."""
    program, feed, seen = go.Program(), {"x": np.ones(2, "float32")}, {}
    with go.program_guard(program, go.Program()):
        y = go.ops.tanh(go.data("x", [2], "float32"))

    class Spy(go.ReferencePlace):
        def compile(self, graph):
            seen.update({"Graph": graph, "Call": graph.calls[0]})
            return super().compile(graph)

    profile = go.Executor(Spy()).profile(program, feed, [y])
    report = testing.check_op("tanh", "reference", ["float32"], cases="sample0")
    return seen | {
        "Operator": program.global_block().ops[0],
        "Profile": profile,
        "Report": report,
        "Result": report.results[0],
        "GradientReport": testing.gradcheck(lambda x: x, lambda g, x: g, np.ones(2)),
        "PlaceComparison": testing.compare_places(program, feed, [y], "reference", "reference"),
    }


def _output_of(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        main(arguments)
    return output.getvalue()


def _flags():
    commands = re.search(r"{(.*?)}", _output_of("--help"))[1].split(",")
    flags = {
        f"graphops {name}": sorted({*re.findall(r"^  (--[\w-]+)", _output_of(name, "-h"), re.M)})
        for name in commands
    }
    options = flags["pytest"] = []
    group = SimpleNamespace(addoption=lambda name, **_: options.append(name))
    graphops_pytest.pytest_addoption(SimpleNamespace(getgroup=lambda name: group))
    return flags


def _files():
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        Path("wrong.py").write_text(WRONG_KERNEL)
        _output_of("check", "wrong.py", "tanh", "--case", "sample0", "--report", "report.json")
        program, startup, scope = go.Program(), go.Program(), go.Scope()
        with go.program_guard(program, startup):
            go.data("x", [2], "float32") * go.create_parameter([2], "float32", name="w")
        go.Executor("reference").run(startup, scope=scope)
        go.save("model", program, scope)
        files = {"report JSON": "report.json", "saved model": "model/program.json"}
        return {k: sorted(_keys(json.loads(Path(x).read_text()))) for k, x in files.items()}


def _keys(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, path)}
    items = value.items() if isinstance(value, dict) else ()
    return {key for name, x in items for key in (path + name, *_keys(x, f"{path}{name}."))}


if __name__ == "__main__":
    current = surface()
    if SNAPSHOT.exists() and (found := breaks(json.loads(SNAPSHOT.read_text()), current)):
        raise SystemExit("\n".join(found))
    lines = (f"{json.dumps(owner)}: {json.dumps(facts)}" for owner, facts in current.items())
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
