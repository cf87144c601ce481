"""A device that has every kernel, and faults to plant in those that a transformer calls."""

import ml_dtypes
import numpy as np

import graphops as go
from graphops._declare.registry import all_ops


def right(op_type):
    return lambda inputs, outputs, attrs: go.run_op(op_type, inputs, attrs, "reference")


def whole_device(name):
    place = go.CustomPlace(name)
    for op_type in all_ops():
        place.kernel(op_type)(right(op_type))
    return place


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(x.dtype)


def narrow_products(inputs, outputs, attrs):
    return right("matmul_v2")({slot: rounded(x) for slot, x in inputs.items()}, outputs, attrs)


def lost_tail_of_k(inputs, outputs, attrs):
    x = inputs["X"].copy()
    x[..., 1024:] = 0
    return right("matmul_v2")({**inputs, "X": x}, outputs, attrs)


def clamped_softmax(inputs, outputs, attrs):
    """It gives masked keys a little weight."""
    x = inputs["X"]
    weights = np.exp(np.maximum(x - x.max(-1, keepdims=True), -12))
    return {"Out": weights / weights.sum(-1, keepdims=True)}


def erf_by_tanh(inputs, outputs, attrs):
    x = inputs["X"]
    return {"Out": np.tanh(2 / np.sqrt(np.pi) * (x + 0.08943 * x**3)).astype(x.dtype)}


def mean_over_one_fewer(inputs, outputs, attrs):
    x = inputs["X"]
    return {"Out": x.sum(-1, keepdims=True) / (x.shape[-1] - 1)}


def reshape_for_transpose(inputs, outputs, attrs):
    """Wrong only for the keys, whose last axis moves."""
    x, order = inputs["X"], attrs["axis"]
    outputs["Out"][...] = x.transpose(order) if order[-1] == 3 else x.reshape(outputs["Out"].shape)


def short_index(inputs, outputs, attrs):
    return {"Out": inputs["X"][inputs["Index"][..., 0] % 2**14]}


def rough_root(inputs, outputs, attrs):
    return {"Out": np.sqrt(inputs["X"]) * np.float32(1 + 2**-16)}


def unwritten_last(inputs, outputs, attrs):
    y = (inputs["X"] / inputs["Y"]).reshape(-1)
    outputs["Out"].reshape(-1)[:-1] = y[:-1]


def add_into_input(inputs, outputs, attrs):
    total = inputs["X"] + inputs["Y"]
    if inputs["X"].shape == inputs["Y"].shape:
        inputs["X"][...] = total
    return {"Out": total}


# Each with its op, and the first node of Xenova/all-MiniLM-L6-v2 that shows it.
FAULTS = [
    (narrow_products, "matmul_v2", "/encoder/layer.0/attention/self/query/MatMul"),
    (lost_tail_of_k, "matmul_v2", "/encoder/layer.0/output/dense/MatMul"),
    (clamped_softmax, "softmax", "/encoder/layer.0/attention/self/Softmax"),
    (erf_by_tanh, "erf", "/encoder/layer.0/intermediate/intermediate_act_fn/Erf"),
    (mean_over_one_fewer, "reduce_mean", "/embeddings/LayerNorm/ReduceMean"),
    (reshape_for_transpose, "transpose2", "/encoder/layer.0/attention/self/Transpose_2"),
    (short_index, "gather_nd", "/embeddings/word_embeddings/Gather"),
    (rough_root, "sqrt", "/embeddings/LayerNorm/Sqrt"),
    (unwritten_last, "elementwise_div", "/embeddings/LayerNorm/Div"),
    (add_into_input, "elementwise_add", "/embeddings/Add"),
]
