"""What ONNX's node tests leave out: sizes that vary, old opsets, and rare attributes."""

import numpy as np
import pytest
from onnx_text import floats, from_onnx_runtime, onnx, parsed, require_same

from graphops.onnx import import_model

IMAGES = [[floats(1, 2, 7, 6)], [floats(2, 2, 4, 9)]]
MATRICES = [[floats(1, 4)], [floats(3, 6)]]


def agree(model, feeds):
    imported = import_model(model)
    for feed in feeds:
        require_same(imported.run(feed, "reference"), from_onnx_runtime(model, feed))
    return imported


def ints(*values):
    return np.array(values, "int64")


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad="SAME_LOWER", strides=[2, 3]>(x, w)',
        "y = Conv<pads=[0, 2, 1, 0], dilations=[1, 2]>(x, w)",
        'y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)',
        "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 2]>(x, w)",
        'y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        "m, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2], pads=[1, 0, 1, 0]>(x) "
        "y = Cast<to=1>(i)",
        "y = AveragePool<kernel_shape=[2, 2], dilations=[2, 2], pads=[1, 1, 0, 1]>(x)",
        "y = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, pads=[1, 1, 1, 1], "
        "count_include_pad=1>(x)",
        'y = Resize<mode="linear">(x, "", twice)',
        'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">'
        '(x, "", twice)',
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'
        '(x, "", twice)',
        'y = Resize<mode="cubic", exclude_outside=1>(x, "", odd)',
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", odd)',
        's = Shape<end=2>(x) t = Concat<axis=0>(s, size) y = Resize<mode="linear">(x, "", "", t)',
        'y = Pad<mode="reflect">(x, pads)',
        "m = ReduceMax<keepdims=0>(x) y = Pad(x, pads, m)",
        "s = Shape(x) n = Sub(s, two) p = Concat<axis=0>(none, n) y = Pad(x, p)",
        "a, y = Split<axis=3, num_outputs=2>(x)",
        "y = Flatten<axis=-1>(x)",
    ],
)
def test_images_of_any_size(body):
    weights = {"w": floats(2, 2, 3, 2), "size": ints(5, 11), "pads": ints(0, 0, 2, -1, 0, 0, 1, 3)}
    weights |= {"twice": np.float32([1, 1, 2, 2]), "odd": np.float32([1, 1, 0.75, 1.5])}
    weights |= {"two": ints(0, 1, 6, 7), "none": ints(0, 0, 0, 0)}
    agree(parsed(f"(float[N, 2, H, W] x) => (float[] y) {{ {body} }}", **weights), IMAGES)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (11, "y = Softmax(x)"),
        (
            11,
            "r = ReduceSum<axes=[0]>(x) s = Squeeze<axes=[0]>(r) y = Unsqueeze<axes=[-1, 0]>(s)",
        ),
        (10, "y = Pad<pads=[0, 0, 1, 2, 0, 0, 0, 1], value=3.0>(x)"),
        (10, 'y = Resize<mode="linear">(x, scales)'),
        (10, "y = Resize(x, scales)"),
        (9, 'y = Upsample<mode="linear">(x, scales)'),
        (9, "y = Upsample(x, scales)"),
        (7, "s = Slice<starts=[1], ends=[99], axes=[2]>(x) y = Clip<min=-0.5>(s)"),
        (7, "y = Conv(x, large)"),
    ],
)
def test_old_opsets(opset, body):
    weights = {"scales": np.float32([1, 1, 3, 1.5]), "large": floats(130, 2, 2, 2)}
    agree(parsed(f"(float[N, 2, H, W] x) => (float[] y) {{ {body} }}", opset, **weights), IMAGES)


def test_shape_arithmetic_leaves_no_op_and_keeps_the_fixed_sizes():
    graph = """(float[N, 3, 8] x) => (float[] y) {
        s = Shape(x)  n = Gather(s, zero)  w = Gather(s, last)  h = Div(w, two)
        target = Concat<axis=0>(n, last, h)  y = Reshape(x, target)
    }"""
    model = parsed(graph, zero=ints(0), last=ints(-1), two=ints(2))
    imported = agree(model, [[floats(n, 3, 8)] for n in (1, 5)])
    block = imported.program.global_block()
    assert [op.type for op in block.ops] == ["reshape2"]
    assert block.var("y").shape == (-1, 6, 4)


@pytest.mark.parametrize(
    "body",
    [
        # Each of the two has a 1 in one feed, where the other has not.
        "t = Transpose(x) s = Shape(t) c = Slice(t, zero, one, one) y = Expand(c, s)",
        "s = Shape<end=1>(x) t = Concat<axis=0>(s, one) y = Expand(x, t)",
        "c = Slice(x, zero, one) y = Squeeze(c, zero)",
        "c = Slice(x, zero, zero) s = Shape(c) t = Slice(s, last, far, zero, last) "
        "y = Reshape<allowzero=1>(c, t)",
        "i = ArgMax<axis=1>(x) j = Slice(i, zero, one) y = GatherElements<axis=1>(x, j)",
        "m = Greater(x, half) i = NonZero(m) j = Transpose(i) y = GatherND(x, j)",
        "y = Mod<fmod=1>(x, half)",
    ],
)
def test_matrices_of_any_size(body):
    weights = {"zero": ints(0), "one": ints(1), "last": ints(-1), "far": ints(-9)}
    model = parsed(f"(float[M, N] x) => (float[] y) {{ {body} }}", half=np.float32(0.5), **weights)
    agree(model, MATRICES)


@pytest.mark.parametrize(
    ("op", "gates", "attributes", "peepholes"),
    [
        ("LSTM", 4, "", ""),
        ("LSTM", 4, ", clip=0.7", ', "", p'),
        ("GRU", 3, ", linear_before_reset=1", ""),
        ("GRU", 3, "", ""),
        ("RNN", 1, ', activations=["Relu", "LeakyRelu"], activation_alpha=[0.3]', ""),
    ],
)
def test_recurrent_layers_with_lengths(op, gates, attributes, peepholes):
    graph = f"""(float[T, N, 3] x, int32[N] n) => (float[] y, float[] h) {{
        y, h = {op}<direction="bidirectional", hidden_size=2{attributes}>
            (x, w, r, b, n, ""{peepholes})
    }}"""
    weights = {"w": floats(2, 2 * gates, 3), "r": floats(2, 2 * gates, 2), "p": floats(2, 6)}
    feeds = [[floats(4, 2, 3), np.int32([4, 2])], [floats(2, 1, 3), np.int32([2])]]
    agree(parsed(graph, b=floats(2, 4 * gates), **weights), feeds)


@pytest.mark.parametrize("type", ["INT4", "UINT4", "UINT16", "INT8"])
def test_quantised_weights_and_activations(type):
    graph = """(float[N, 4] x) => (float[] y) {
        w = DequantizeLinear<axis=0, block_size=2>(codes, scales)
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  y = MatMul(d, w)
    }"""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(type))
    codes = (np.arange(4 * 300).reshape(4, 300) % 7).astype(dtype)
    weights = {"codes": codes, "scales": abs(floats(2, 300)), "zero": np.array(3).astype(dtype)}
    agree(parsed(graph, step=np.float32(0.125), **weights), [[floats(5, 4)]])


def test_half_weights():
    graph = "(float[N, 4] x) => (float[] y) { v = Cast<to=1>(w) y = MatMul(x, v) }"
    imported = agree(parsed(graph, w=floats(4, 300).astype("float16")), [[floats(2, 4)]])
    assert imported.scope["w"].dtype == np.float16


def test_local_functions_take_attributes():
    graph = """(float[M, N] x) => (float[] y) { a = local.F<s=0.5>(x) y = local.G(a) }
    <domain: "local", opset_import: ["": 21]> F <s> (x) => (y) { y = LeakyRelu<alpha: float=@s>(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]> G (x) => (y) { y = local.F<s=3.0>(x) }
    """
    agree(parsed(graph), MATRICES)


def test_random_numbers_have_their_distribution():
    graph = """(float[N] x, float[1, 3] logits) => (float[] a, float[] b, float[] c, int32[] d) {
        a = RandomNormalLike<mean=2.0, scale=3.0, seed=1.0>(x)
        b = RandomUniform<shape=[4000], low=1.0, high=2.0, seed=0.0>()
        c = Bernoulli<seed=2.0>(x)
        d = Multinomial<sample_size=4000, seed=3.0>(logits)
    }"""
    feed = [np.full(4000, 0.2, "float32"), np.log(np.float32([[0.1, 0.6, 0.3]]))]
    a, b, c, d = import_model(parsed(graph)).run(feed, "reference")
    found = [a.mean() / 3, a.std() / 3, b.min(), b.max(), c.mean(), *np.bincount(d[0]) / 4000]
    np.testing.assert_allclose(found, [2 / 3, 1, 1, 2, 0.2, 0.1, 0.6, 0.3], atol=0.05)
