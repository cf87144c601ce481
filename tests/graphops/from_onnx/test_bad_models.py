import numpy as np
import pytest
from onnx_text import floats, onnx, parsed

import graphops as go
from graphops.onnx import import_model

ADD = "(float[N] x) => (float[N] y) { y = Add(x, w) }"


def refusal(model, kind=ValueError):
    with pytest.raises(go.GraphOpsError, match=r"^cannot import ") as error:
        import_model(model)
    assert isinstance(error.value, kind)
    return str(error.value)


def test_all_that_is_unsupported_is_in_one_error():
    graph = """(string[2] s, float[2] x, bool c) => (uint16[2] y) {
        a = StringConcat(s, s)  b = StringConcat(s, a)  [custom] d = vendor.Fused(x)
        e = If(c) <then_branch = yes () => (float[] p) { p = Imagined(x) },
                   else_branch = no () => (float[] q) { q = local.F(x) }>
        y = Cast<to=4>(e)
    }
    <domain: "local", opset_import: ["": 21]> F (x) => (y) { y = Cast<to=14>(x) }
    <domain: "local", opset_import: ["": 21]> Unused (x) => (y) { y = Absent(x) }"""
    assert refusal(parsed(graph), NotImplementedError).splitlines()[1:] == [
        "  dtype complex64: node 'y'",
        "  dtype string: input 's'",
        "  dtype uint16: output 'y' and 1 more",
        "  op 'Fused' of domain 'vendor': node 'custom'",
        "  op 'Imagined': node 'p'",
        "  op 'StringConcat': node 'a' and 1 more",
    ]


def test_so_are_the_forms_of_ops_that_are_not_supported():
    graph = """(uint32[2] u, float[2] x) => (uint32[2] y, int32[2] z) {
        a = Add(u, u)  y = Identity(a)  z = BitCast<to=6>(x)
    }"""
    first, second = refusal(parsed(graph, 26), NotImplementedError).splitlines()
    assert "Add node 'a'" in first and "got uint32" in first and "BitCast node 'z'" in second


def test_ops_and_forms_share_that_error():
    graph = """(uint32[2] u, float[2] x, string[2] s) => (uint32[2] y, float[2] z, string[2] t) {
        a = Imagined(x)  z = Neg(a)  t = Identity(s)  b = Cast<to=12>(w)  y = Add(u, b)
    }"""
    lines = refusal(parsed(graph, w=floats(1100, 2)), NotImplementedError).splitlines()
    _, dtype, op, form = lines
    assert "dtype string" in dtype and "op 'Imagined'" in op
    assert "Add node 'y'" in form and "got uint32" in form


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Neg(y)  y = Neg(a)", "graph is cyclic: node 'a' -> node 'y' -> node 'a'"),
        ("y = Add(x, y)", "graph is cyclic"),
        ("y = Neg(nothing)", "not a valid ONNX model.*nothing"),
        ("y = Neg<size=3>(x)", "not a valid ONNX model.*size"),
        ("y = MatMul(x, x)", r"MatMul node 'y'.*\[2, 3\]"),
        ("y = MaxPool<kernel_shape=[2]>(x)", r"kernel of \[2\].*does not fit"),
        ('y = Pad<mode="odd">(x, pads)', "Pad node 'y'.*odd"),
        ("y, z = Split<num_outputs=4000000000>(x)", "but it has 2 outputs"),
        ("y = Shape(x)", "declared as float, but its node gives int64"),
        ("y = ConstantOfShape(huge)", r"float32\[1048576, 1048576\], cannot be allocated"),
        ("y = Expand(x, vast)", "too large"),
    ],
)
def test_a_graph_that_makes_no_sense(body, cause):
    weights = {"pads": [1, 1, 1, 1], "huge": [2**20] * 2, "vast": [2**62, 2, 3]}
    with pytest.raises(ValueError, match=f"(?s){cause}"):
        import_model(parsed(f"(float[2, 3] x) => (float[] y) {{ {body} }}", **weights))


@pytest.mark.parametrize(
    ("dims", "cause"),
    [([2**40], "cannot be allocated"), ([5000], "does not fit"), ([-2], "negative size")],
)
def test_a_tensor_that_is_not_of_its_size(dims, cause):
    model = parsed(ADD, w=floats(2))
    model.graph.initializer[0].dims[:] = dims
    assert cause in refusal(model)


def test_an_input_that_cannot_be_allocated_or_has_no_rank():
    assert "cannot be allocated" in refusal(parsed(ADD.replace("N", str(2**44)), w=[1.0]))
    model = parsed(ADD.replace("[N] x", "[] x"), w=floats(1))
    assert "must declare its rank" in refusal(model, NotImplementedError)


def test_a_file_that_is_cut_short_or_damaged(tmp_path):
    whole, path = parsed(ADD, w=floats(1100)).SerializeToString(), tmp_path / "model.onnx"
    for length in (0, 1, 2, 3, 40, 2000, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)
    refused, rng = 0, np.random.default_rng(0)
    for at in [*range(70), *range(-50, 0)]:
        damaged = bytearray(whole)
        damaged[at] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            import_model(path)
        except go.GraphOpsError:
            refused += 1
    assert refused > 60


def test_what_is_no_model(tmp_path):
    assert "does not exist" in refusal(tmp_path / "absent.onnx", FileNotFoundError)
    assert "not a file" in refusal(tmp_path)
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "not an ONNX model" in refusal(tmp_path / "pointer.onnx")
    with pytest.raises(TypeError, match="path of an ONNX file"):
        import_model(b"\x08\x07")


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "'absent', which is missing"),
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "{root}/outside"}, "outside the model's folder"),
        ({"location": "data", "offset": "4"}, "is truncated"),
        ({"location": "data", "offset": "-4"}, "offset -4"),
        ({"location": "data", "length": "4"}, "needs 8 bytes, but has 4"),
    ],
)
def test_external_data(entries, cause, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for path in (folder / "data", tmp_path / "outside"):
        path.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "outside")
    model = parsed(ADD)
    tensor = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=1)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=value.format(root=tmp_path))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert cause in refusal(folder / "model.onnx", Exception)
    assert "pass the model's path" in refusal(model)


def nested(depth):
    body = "y0 = Neg(x)"
    for i in range(depth):
        body = f"""y{i + 1} = If(c) <then_branch = yes () => (float y{i}) {{ {body} }},
                       else_branch = no () => (float n{i}) {{ n{i} = Abs(x) }}>"""
    return parsed(f"(float x, bool c) => (float y{depth}) {{ {body} }}")


def test_the_limit_of_nesting():
    assert import_model(nested(16)).run([2.0, True], "reference") == [-2]
    assert "nested more than 16 deep" in refusal(nested(17))


@pytest.mark.parametrize(
    ("count", "body", "cause"),
    [
        (1, "y = local.F0(x)", "cyclic: 'F0' calls itself"),
        (70, "y = local.F{0}(x)", "functions are nested more than 64 deep"),
        (50, "a = local.F{0}(x) y = local.F{0}(a)", "more than 250,000 nodes"),
    ],
)
def test_functions_that_never_end(count, body, cause):
    head = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [f"{head} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(count)]
    model = parsed("(float x) => (float y) { y = local.F0(x) }" + "\n".join(functions))
    assert cause in refusal(model)


def test_a_newer_opset_is_not_guessed_at():
    opset = onnx.defs.onnx_opset_version() + 1
    assert f"opset {opset}" in refusal(parsed(ADD, opset, w=floats(1)), NotImplementedError)
