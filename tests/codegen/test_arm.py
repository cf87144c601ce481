"""Kernels built for 64-bit Arm, and run under QEMU."""

import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest

import graphops as go
from graphops_codegen.cpu.compiler import FLAGS, named
from graphops_codegen.cpu.machine import Machine
from graphops_codegen.cpu.prelude import prelude
from graphops_codegen.cpu.step_code import launches_of
from graphops_codegen.schedule.memory import plan_arena

CC, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
MAIN = """
#include <stdio.h>
int main(void) {
  enum { COUNT = sizeof(sizes) / sizeof(*sizes) };
  char *data[COUNT], *arrays[COUNT];
  for (int i = 0; i < COUNT; i++) data[i] = malloc(sizes[i] + 1), arrays[i] = (char *)&data[i];
  for (int i = 0; i < INPUTS; i++) fread(data[i], 1, sizes[i], stdin);
  if (run(launches, sizeof(launches) / sizeof(*launches), arrays, COUNT, 0, 3, NULL, 1e9)) return 1;
  for (int i = INPUTS; i < COUNT - 1; i++) fwrite(data[i], 1, sizes[i], stdout);
}
"""


class Emulated(go.Place):
    def __init__(self, folder):
        self.folder = folder

    def compile(self, graph):
        plan = go.CPUPlace()._plan(graph)
        launches = [x for step in plan.steps for x in launches_of(step, Machine(3, 16, 32))]
        names = {
            source: f"k{i}" for i, source in enumerate({s for x in launches for s in x.sources})
        }
        addresses = {source: f"(int64_t){name}" for source, name in names.items()}
        offsets, arena = plan_arena(plan.external, (x.operands for x in launches))
        external = [*plan.inputs, *plan.results]

        def locate(buffer):
            return (
                (external.index(buffer), 0)
                if buffer in external
                else (len(external), offsets[buffer])
            )

        main = [files("graphops_codegen.cpu").joinpath("templates/runtime.c").read_text()]
        main += [f"Kernel {name};" for name in names.values()]
        rows = []
        for i, x in enumerate(launches):
            words = ", ".join(map(str, x.arguments(locate, addresses)))
            main.append(f"int64_t a{i}[] = {{{words}}};")
            rows += [f"{{{names[x.source]}, a{i}, {str(piece)[1:-1]}}}" for piece in x.pieces(3)]
        main.append(
            f"Launch launches[] = {{{', '.join(rows)}}}; enum {{ INPUTS = {len(plan.inputs)} }};"
        )
        main.append(f"long sizes[] = {{{str([x.nbytes for x in external] + [arena])[1:-1]}}};")
        kernels = [named(source, name) for source, name in names.items()]
        (self.folder / "main.c").write_text("\n".join([*main, MAIN]))
        (self.folder / "kernels.c").write_text(prelude().before(kernels))
        flags = [flag for flag in FLAGS if flag != "-shared"]
        build = [CC, *flags, "-static", "main.c", "kernels.c", "-pthread", "-lm"]
        subprocess.run(build, cwd=self.folder, check=True)

        def run(inputs):
            data = b"".join(x.tobytes() for x in inputs)
            printed = subprocess.check_output([QEMU, self.folder / "a.out"], input=data)
            starts = np.cumsum([0, *(x.nbytes for x in plan.results)])
            return [
                np.frombuffer(printed, y.storage, y.size, start).reshape(y.shape)
                for y, start in zip(graph.outputs, starts)
            ]

        return run


CALLS = [
    ("tanh", {"X": [1001]}, {}),
    ("sin", {"X": [1001]}, {}),
    ("layer_norm", {"X": [3, 300]}, {}),
    ("gelu_grad", {"X": [1001], "Out@GRAD": [1001]}, {}),
    ("norm", {"X": [9, 14, 14]}, {"axis": 1}),
    ("log_softmax", {"X": [2, 70_001]}, {}),
    (
        "conv2d_grad",
        {"Input": [2, 3, 9, 9], "Filter": [4, 3, 3, 3], "Output@GRAD": [2, 4, 7, 7]},
        {},
    ),
    ("cumsum", {"X": [5, 33]}, {}),
    ("top_k_v2_grad", {"X": [5, 33], "Out@GRAD": [5, 3]}, {"k": 3}),
]


@pytest.mark.full
@pytest.mark.skipif(not all(map(shutil.which, [CC, QEMU])), reason=f"needs {CC} and {QEMU}")
@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 2**-10), ("f4", 2e-6), ("f8", 1e-14)])
@pytest.mark.parametrize(("op_type", "shapes", "attrs"), CALLS, ids=[call[0] for call in CALLS])
def test_arm_agrees_with_numpy(op_type, shapes, attrs, dtype, tolerance, tmp_path):
    rng = np.random.default_rng(0)
    inputs = {slot: rng.normal(size=shape).astype(dtype) for slot, shape in shapes.items()}
    results = go.run_op(op_type, inputs, attrs, Emulated(tmp_path))
    for slot, expected in go.run_op(op_type, inputs, attrs, "reference").items():
        atol = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(results[slot], expected, rtol=0, atol=atol, strict=True)
