import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphops as go
from graphops._errors import Unsupported

torch = pytest.importorskip("torch", reason="needs the torch extra")

from graphops._torch import from_aten  # noqa: E402
from graphops._torch.from_aten.convert import convert  # noqa: E402


def test_it_imports_without_pytest_or_the_stubs():
    script = (
        "import sys; sys.modules['pytest'] = sys.modules['graphops._compat'] = None\n"
        "import graphops._torch.from_aten.convert"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_it_declares_no_op():
    """An op that only a converter knows would escape `graphops check`."""
    modules = [m for name, m in sys.modules.items() if name.startswith(from_aten.__name__)]
    assert len(modules) == len(list(Path(from_aten.__file__).parent.glob("*.py")))
    for module in modules:
        assert go.op not in vars(module).values()
        source = Path(module.__file__).read_text()
        assert not [word for word in ("OpDef", "Builder", "_declare") if word in source]


def test_several_calls_join_one_program():
    program, constants, meta = go.Program(), {}, torch.empty(3, device="meta")
    with go.program_guard(program, go.Program()):
        x = go.data("x", [3], "float32")
        y, (like,) = convert(from_aten.CONVERTERS["mul.Tensor"], (meta, 2), [x], constants)
        z, _ = convert(from_aten.CONVERTERS["fmod.Tensor"], (like, 3), [y], constants)
    feed = {"x": np.float32([-4, 1, 2.5]), **constants}
    assert go.Executor("reference").run(program, feed, [z])[0].tolist() == [-2, 2, 2]


def test_a_call_that_it_cannot_convert_is_an_error_and_no_skip():
    with pytest.raises(Unsupported, match="complex"):
        convert(from_aten.CONVERTERS["mul.Tensor"], (1, 1j), [], {})
