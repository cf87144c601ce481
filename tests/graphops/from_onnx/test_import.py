"""An imported model is an ordinary Program."""

import subprocess
import sys

import numpy as np
import pytest
from onnx_text import floats, onnx, parsed, require_same

import graphops as go
from graphops.onnx import import_model

LAYER = """(float[batch, 40] x) => (float[batch, 30] y) {
    [first] h = Gemm(x, w, b)  s = Mul(h, half)  y = Tanh(s)
}"""
WEIGHTS = {"w": floats(40, 30) / 6, "b": floats(30), "half": np.float32(0.5)}
X = floats(5, 40)
Y = np.tanh((X @ WEIGHTS["w"] + WEIGHTS["b"]) / 2)


@pytest.mark.parametrize("external", [False, True])
def test_a_file(external, tmp_path, place):
    path = tmp_path / "model.onnx"
    onnx.save(parsed(LAYER, **WEIGHTS), path, save_as_external_data=external, size_threshold=0)
    model = import_model(path)
    assert (model.inputs, model.outputs) == (["x"], ["y"])
    require_same(model.run({"x": X}, place), [Y])


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir(), snapshot.mkdir()
    onnx.save(parsed(LAYER, **WEIGHTS), blobs / "m", save_as_external_data=True, location="data")
    for name in ("m", "data"):
        (snapshot / name).symlink_to(blobs / name)
    require_same(import_model(snapshot / "m").run([X], "reference"), [Y])


def test_it_trains_and_leaves_the_proto_alone():
    proto = parsed(LAYER, **WEIGHTS)
    before, model = proto.SerializeToString(), import_model(proto)
    assert [x.name for x in model.program.all_parameters()] == ["w", "b"]
    startup, executor = go.Program(), go.Executor("reference")
    with go.program_guard(model.program, startup):
        loss = model.program.global_block().var("y").square().mean()
        go.optimizer.SGD(1.0).minimize(loss)
    executor.run(startup, scope=model.scope)
    executor.run(model.program, {"x": X}, scope=model.scope)
    step = X.T @ (Y * (1 - Y**2) / Y.size)
    np.testing.assert_allclose(model.scope["w"], WEIGHTS["w"] - step, atol=1e-6)
    assert proto.SerializeToString() == before


def test_ops_and_variables_keep_their_names():
    model = import_model(parsed(LAYER, **WEIGHTS))
    inner = go.Model(model.program, model.scope, ["x"], ["h"])
    require_same(inner.run([X], "reference"), [X @ WEIGHTS["w"] + WEIGHTS["b"]])
    with pytest.raises(ValueError, match="read by op matmul_v2 at node 'first'"):
        model.run([X.T])


def test_outputs_that_are_inputs_weights_or_each_other():
    graph = """(float[2] x, float[2] unused, float[2] w) => (float[2] x, float[2] w, float[2] a,
        float[2] b, float[2] a, int64[1] s) { a = Neg(x)  b = Identity(a)  s = Shape(x) }"""
    model, x = import_model(parsed(graph, w=floats(2) + 1)), floats(2)
    assert (model.inputs, model.outputs) == (["x", "unused"], [*"xwabas"])
    require_same(model.run({"x": x}, "reference"), [x, x + 1, -x, -x, -x, np.array([2])])


def test_nodes_out_of_order_and_a_sparse_weight():
    model = parsed("(float[2, 2] x) => (float[2, 2] y) { y = Neg(a)  a = Add(x, w) }")
    parts = map(onnx.numpy_helper.from_array, (np.float32([5]), np.array([[1, 0]])), ("w", ""))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 2]))
    assert import_model(model).run([[[1, 2], [3, 4]]], "reference")[0].tolist() == [
        [-1, -2],
        [-8, -4],
    ]


def test_sizes_and_constants():
    model = parsed("(float[N, 3] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    with pytest.raises(NotImplementedError, match=r"axes must be constant.*depends on 'axes'"):
        import_model(model)
    fixed = import_model(model, sizes={"N": 2}, constants={"axes": [1]})
    assert repr(fixed) == "Model(x: float32[2, 3] -> y: float32[2, 1])"
    for options, message in [
        ({"sizes": {"M": 2}}, "unknown size 'M'"),
        ({"sizes": {"N": -2}}, "size 'N' must be from 0"),
        ({"sizes": [2]}, "sizes must be a dict"),
        ({"constants": {"axis": [1]}}, "did you mean 'axes'"),
        ({"constants": {"axes": [0, 1]}}, r"is int64\[1\], but its constant is int64\[2\]"),
    ]:
        with pytest.raises(go.GraphOpsError, match=message):
            import_model(model, **options)


def test_a_weight_that_decides_a_shape_is_not_trained():
    graph = '(float[1, 1, 2] x) => (float[] y) { y = Resize(x, "", scales) }'
    assert import_model(parsed(graph, scales=np.float32([1, 1, 2]))).program.all_parameters() == []


def test_names_stay_text(tmp_path):
    name = '*/ #error "\n<script>{0}{value}%s\\'
    node = onnx.helper.make_node("Gather", [name, "i"], [name * 2], name)
    model = parsed("(float[2] x, int64 i) => (float y) { }")
    model.graph.node.append(node)
    model.graph.input[0].name, model.graph.output[0].name = name, name * 2
    imported = import_model(model)
    assert imported.run([[1, 2], 1], "cpu") == [2]
    with pytest.raises(IndexError) as error:
        imported.run([[1, 2], 5], "cpu")
    assert repr(name) in str(error.value)
    assert "<script>" not in imported.program._repr_svg_()
    go.save(tmp_path, imported.program, imported.scope)
    assert go.load(tmp_path).global_block().has_var(name * 2)


PEAK = """
import re, sys, graphops.onnx
def kib(field): return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kib("VmRSS")
model = graphops.onnx.import_model(sys.argv[1])
print(1024 * (kib("VmHWM") - before))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_is_held_once(tmp_path):
    weight = np.ones((4096, 4096), "float32")
    graph = "(float[N, 4096] x) => (float[] y) { y = MatMul(x, w) }"
    onnx.save(parsed(graph, w=weight), tmp_path / "model.onnx")
    peak = subprocess.check_output([sys.executable, "-c", PEAK, tmp_path / "model.onnx"])
    assert weight.nbytes < int(peak) < 1.5 * weight.nbytes
