import ctypes
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import graphops as go
from graphops._cli import main
from graphops._declare.registry import all_ops
from graphops._device.starter import starter
from graphops._dtypes import DTYPES

X = np.float32([[0.5, -1, 2], [3, 0, -0.25]])
SCALE = """
#include <graphops.h>
const char *twice(const go_call *call) {
  const float *x = call->inputs->data;
  for (int i = 0; i < call->inputs->size; i++) ((float *)call->outputs->data)[i] = 2 * x[i];
  return NULL;
}
"""


def compile_c(*arguments):
    subprocess.run(["cc", "-I", go.CustomPlace.include_dir, *arguments], check=True)


@pytest.mark.parametrize("form", ["text", "file", "library"])
def test_a_c_kernel_comes_as_text_a_file_or_a_library(device, folder, form):
    Path("a b.c").write_text(SCALE)
    if form == "library":
        compile_c("-shared", "-fPIC", "a b.c", "-o", "k.so")
    where = {"text": {"source": SCALE}, "file": {"source": "a b.c"}, "library": {"library": "k.so"}}
    device.c_kernel("scale", ["float32"], symbol="twice", **where[form])
    np.testing.assert_array_equal(go.run_op("scale", {"X": X}, place=device)["Out"], 2 * X)


@pytest.mark.parametrize("cc", ["env cc", "nice -n 1 cc -O0", " "])
def test_cc_may_start_with_a_launcher(device, monkeypatch, cc):
    monkeypatch.setenv("CC", cc)
    device.c_kernel("scale", ["float32"], symbol="twice", source=SCALE)
    np.testing.assert_array_equal(go.run_op("scale", {"X": X}, place=device)["Out"], 2 * X)


@pytest.mark.parametrize(("cc", "message"), [("cc '", "not a command"), ("nocc", "not found")])
def test_a_bad_cc_is_named(device, monkeypatch, cc, message):
    monkeypatch.setenv("CC", cc)
    device.c_kernel("scale", ["float32"], symbol="twice", source=SCALE)
    with pytest.raises(go.GraphOpsError, match=f"CC is .*{message}"):
        go.run_op("scale", {"X": X}, place=device)


@pytest.mark.skipif(not hasattr(os, "ST_NOEXEC"), reason="needs Linux")
def test_c_runs_though_the_temporary_folder_is_noexec(device, folder, monkeypatch):
    def load(path, real=ctypes.CDLL):
        if not Path(path).is_relative_to(folder):
            raise OSError("failed to map segment from shared object")
        return real(path)

    monkeypatch.setenv("GRAPHOPS_CACHE", str(folder))
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    monkeypatch.setattr(ctypes, "CDLL", load)
    device.c_kernel("scale", ["float32"], symbol="twice", source=SCALE + "// not yet compiled")
    np.testing.assert_array_equal(go.run_op("scale", {"X": X}, place=device)["Out"], 2 * X)


def test_c_sees_every_kind_of_slot_and_attribute(device):
    from collections.abc import Sequence

    from graphops.formula import DType, Tensor

    @go.op(inputs=["X", "Absent"], dtypes=DTYPES, grad=False)
    def everything(
        x: list[Tensor],
        absent: Tensor | None,
        *,
        big: int = -(2**40),
        real: float = float("inf"),
        flag: bool = True,
        mode: str = "näh",
        sizes: Sequence[int] = (4, 5),
        nothing: int | None = None,
        dtype: DType | None = None,
    ) -> Tensor:
        return x[0]

    codes = ", ".join(f"GO_{dtype.name.upper()}" for dtype in DTYPES)
    source = f"""
    #include <graphops.h>
    #include <math.h>
    #define A(name) go_attribute(call, #name)
    #define REQUIRE(x) if (!(x)) return #x
    const char *everything_kernel(const go_call *call) {{
      const go_tensor *x = go_find(call->inputs, "X");
      const int codes[] = {{{codes}}};
      REQUIRE(go_count(call->inputs, "X") == 2 && !go_find(call->inputs, "Absent"));
      REQUIRE(x->rank == 2 && x->size == 6 && x->shape[1] == 3 && x->strides[0] == 3);
      REQUIRE(x->dtype == codes[x[1].size] && A(dtype)->ints[0] == x->dtype);
      REQUIRE(A(big)->ints[0] == -(1LL << 40) && isinf(A(real)->floats[0]) && A(flag)->ints[0]);
      REQUIRE(!strcmp(A(mode)->text, "näh") && A(nothing)->count == 0 && !A(unknown));
      REQUIRE(A(sizes)->count == 2 && A(sizes)->ints[1] == 5 && A(sizes)->floats[0] == 4);
      return "all is well";
    }}"""
    device.c_kernel("everything", list(DTYPES), source=source)
    for position, dtype in enumerate(DTYPES):
        inputs = {"X": [np.zeros((2, 3), dtype), np.zeros(position, dtype)]}
        with pytest.raises(go.GraphOpsError, match="everything_kernel returned 'all is well'"):
            go.run_op("everything", inputs, {"dtype": dtype}, device)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"source": "int oops = ;"}, "does not compile:\n.*error"),
        ({"source": SCALE}, "has no function scale_kernel"),
        ({"source": "gone.c"}, "No such file .*gone.c"),
        ({"library": "gone.so"}, "cannot load scale_kernel: .*gone.so"),
    ],
)
def test_c_that_cannot_be_loaded_names_the_kernel_and_the_cause(device, folder, where, message):
    device.c_kernel("scale", ["float32"], **where)
    with pytest.raises(go.GraphOpsError, match=message) as caught:
        go.run_op("scale", {"X": X}, place=device)
    assert "the float32 scale kernel of place dev" in str(caught.value)


def test_the_starter_runs_as_its_own_comment_says(folder, capfd):
    assert main(["show", "norm", "--starter"]) == 0
    text = capfd.readouterr().out
    Path("norm.c").write_text(text)
    setup = [line.removeprefix("//   ") for line in text.splitlines()[2:6]]
    Path("mydev.py").write_text("\n".join(setup))
    assert main(["check", "mydev.py", "--case", "sample0", "--dtype", "float32"]) == 1
    assert capfd.readouterr().out.count("this kernel is not written yet") == 2


@pytest.mark.parametrize("op_type", ["my-op", "3d.pool", "ns::a/b", 'a "b"\n\\', "größe²"])
def test_the_starter_works_for_names_that_c_does_not_allow(folder, op_type):
    @go.op(type=op_type, inputs=['a"b', "NULL"])
    def mine(x, y, *, linux: int = 1):
        return x * y

    text = starter(all_ops()[op_type], np.dtype("float32"))
    Path(text.partition("Save this as ")[2].partition(",")[0]).write_text(text)
    setup = {}
    exec("\n".join(line.removeprefix("//   ") for line in text.splitlines()[2:6]), setup)
    with pytest.raises(go.GraphOpsError, match="this kernel is not written yet"):
        go.run_op(op_type, {'a"b': X, "NULL": X}, place=setup["place"])


def test_the_starter_of_every_op_compiles(folder):
    Path("all.c").write_text("\n".join(starter(op, op.dtypes[-1]) for op in all_ops().values()))
    compile_c("-fsyntax-only", "-Wall", "-Werror", "-Wno-unused-variable", "all.c")
