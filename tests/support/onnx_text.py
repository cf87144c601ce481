"""Small models in ONNX's text form, and what ONNX Runtime gives for them."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx", reason="needs the onnx extra")


def parsed(graph, opset=21, **weights):
    """`graph` is its signature and body, and then any functions of the domain `local`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> model '
    model = onnx.parser.parse_model(header + graph)
    tensors = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    model.graph.initializer.extend(tensors)
    return model


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def from_onnx_runtime(model, feed):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: np.asarray(y) for x, y in zip(session.get_inputs(), feed)})


def require_same(results, expected):
    assert len(results) == len(expected)
    for result, right in zip(results, expected):
        np.testing.assert_allclose(result, right, rtol=1e-4, atol=1e-5, strict=True)
