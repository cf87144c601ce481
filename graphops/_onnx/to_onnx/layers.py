"""Normalisations, attention, recurrent layers and losses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._dtypes import bool_, float64, int32, int64
from .builder import Builder, Size, Value, only_if
from .common import Converter, Rows, axis_in, channels_first, in_layout

# By mode: ONNX's op, our gates in its order, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", [0], {"activations": ["Tanh"]}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu"]}),
}


def _affine(
    g: Builder, x: Value, scale: Value | None, bias: Value | None, shape: Sequence[Size]
) -> list[Value]:
    """Scale and Bias in this shape, with ones and zeros for those that are absent."""
    # ONNX would take the statistics of float64 in float32.
    only_if(x.dtype != float64)
    return [
        g.full(shape, neutral, x.dtype) if given is None else g.reshape(given, shape)
        for given, neutral in ((scale, 1), (bias, 0))
    ]


def _softmax(op_type: str) -> Converter:
    return lambda g, x, axis: g.node(op_type, x, axis=axis_in(x, axis))[0]


def _layer_norm(
    g: Builder, x: Value, *affine: Value | None, epsilon: float, begin_norm_axis: int
) -> Any:
    axis, sizes = axis_in(x, begin_norm_axis), g.sizes(x)
    weights = _affine(g, x, affine[0], affine[1], sizes[axis:])
    y, mean = g.node("LayerNormalization", x, *weights, count=2, axis=axis, epsilon=epsilon)
    return y, g.reshape(mean, sizes[:axis]), None


def _rms_norm(
    g: Builder, x: Value, scale: Value | None, *, epsilon: float, begin_norm_axis: int
) -> Value:
    axis = axis_in(x, begin_norm_axis)
    scale, _ = _affine(g, x, scale, None, g.sizes(x)[axis:])
    only_if(scale.dtype == x.dtype)
    return g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)


def _group_norm(
    g: Builder, x: Value, *affine: Value | None, groups: int, epsilon: float, data_layout: str
) -> Any:
    x = channels_first(g, x, data_layout)
    weights = _affine(g, x, affine[0], affine[1], g.sizes(x)[1:2])
    y = g.GroupNormalization(x, *weights, num_groups=groups, epsilon=epsilon)
    return in_layout(g, y, x.ndim, data_layout), None, None


def _instance_norm(g: Builder, x: Value, *affine: Value | None, epsilon: float) -> Any:
    only_if(x.ndim > 2)
    weights = _affine(g, x, affine[0], affine[1], g.sizes(x)[1:2])
    return g.InstanceNormalization(x, *weights, epsilon=epsilon), None, None


def _batch_norm(
    g: Builder,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *running: Value,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Any:
    only_if(0 not in x.shape)
    x = channels_first(g, x, data_layout)
    channels = g.sizes(x)[1:2]
    inputs = [x, *_affine(g, x, scale, bias, channels), *(g.reshape(y, channels) for y in running)]
    if use_global_stats or (is_test and not trainable_statistics):
        y = g.BatchNormalization(*inputs, epsilon=epsilon)
    else:
        training: dict[str, Any] = {"epsilon": epsilon, "momentum": momentum, "training_mode": 1}
        y, *updated = g.node("BatchNormalization", *inputs, count=3, **training)
        running = tuple(g.reshape(new, g.sizes(old)) for new, old in zip(updated, running))
    return in_layout(g, y, x.ndim, data_layout), *running, None, None


def _lrn(
    g: Builder, x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> Any:
    y = g.LRN(channels_first(g, x, data_format), size=n, bias=k, alpha=alpha * n, beta=beta)
    return in_layout(g, y, x.ndim, data_format), None


def _attention(
    g: Builder, q: Value, k: Value, v: Value, mask: Value | None, *, is_causal: bool, scale: Any
) -> Value:
    """ONNX's takes [batch, heads, length, width], and the root of the scale."""
    batch, heads = ({x.shape[:-3] for x in (q, k, v)}, [x.shape[-3:-2] for x in (q, k, v)])
    only_if(q.ndim == k.ndim == v.ndim <= 4 and q.dtype == v.dtype and len(batch) == 1)
    only_if(heads[0] >= heads[1] == heads[2] and (scale is None or scale > 0) and q.shape[-1])
    if mask is not None:
        only_if(mask.dtype in (bool_, q.dtype))
        mask = g.Expand(mask, [g.sizes(q)[-2], g.sizes(k)[-2]])
    added = range(4 - q.ndim)
    y = g.Attention(
        *(g.unsqueeze(x, added) for x in (q, k, v)), mask, is_causal=is_causal, scale=scale
    )
    return g.squeeze(y, added)


def _rnn(
    g: Builder,
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    *,
    mode: str,
    hidden_size: int,
    num_layers: int,
    is_bidirec: bool,
    **attrs: Any,
) -> Any:
    """A node for each layer."""
    only_if(attrs["is_test"] or not attrs["dropout_prob"] or num_layers == 1)
    only_if(0 not in x.shape)
    lengths = None if lengths is None else g.cast(lengths, int32)
    op_type, gates, own = _CELLS[mode]
    ways, steps_and_batch, lasts = 1 + is_bidirec, g.sizes(x)[:2], []
    own = own | ({"activations": own["activations"] * ways} if op_type == "RNN" else {})
    own |= {"hidden_size": hidden_size, "direction": "bidirectional" if is_bidirec else "forward"}
    rows = (np.array(gates)[:, None] * hidden_size + np.arange(hidden_size)).ravel()

    def stacked(first: int) -> Value:
        cells = weights[first : first + 2 * ways : 2]
        return g.Concat(*(g.Unsqueeze(g.Gather(w, rows), [0]) for w in cells), axis=0)

    for cell in range(0, num_layers * ways, ways):
        w, r, *biases = (
            stacked(2 * cell + at + n) for at in (0, len(weights) // 2) for n in (0, 1)
        )
        firsts = [g.Slice(state, [cell], [cell + ways]) for state in states]
        inputs = x, w, r, g.Concat(*biases, axis=1), lengths, *firsts
        y, *last = g.node(op_type, *inputs, count=1 + len(states), **own)
        x = g.reshape(g.transpose(y, [0, 2, 1, 3]), [*steps_and_batch, ways * hidden_size])
        if lengths is not None:
            # ONNX leaves open the last state of a sequence with no steps.
            has_steps = g.Unsqueeze(lengths > 0, [1])
            last = [g.Where(has_steps, *pair) for pair in zip(last, firsts)]
        lasts.append(last)
    return x, [g.Concat(*group, axis=0) for group in zip(*lasts)]


def _cross_entropy(
    g: Builder, logits: Value, label: Value, *, ignore_index: int, axis: int, **form: bool
) -> Any:
    only_if(form["use_softmax"] and not form["soft_label"] and logits.ndim > 1)
    axis, others = axis_in(logits, axis), [*range(logits.ndim)]
    others.remove(axis)
    scores = g.transpose(logits, [others[0], axis, *others[1:]])
    classes = g.cast(g.squeeze(label, [axis] * (label.ndim == logits.ndim)), int64)
    loss = g.SoftmaxCrossEntropyLoss(scores, classes, reduction="none", ignore_index=ignore_index)
    return g.Softmax(logits, axis=axis), g.Unsqueeze(loss, [axis])


def _nll_loss(
    g: Builder, x: Value, label: Value, weight: Value | None, *, ignore_index: int, reduction: str
) -> Any:
    # Where the weights add up to zero, ONNX's mean is NaN.
    only_if(reduction != "mean")
    attributes = {"ignore_index": ignore_index, "reduction": reduction}
    return g.NegativeLogLikelihoodLoss(x, g.cast(label, int64), weight, **attributes), None


ROWS: Rows = {
    "batch_norm": _batch_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "log_softmax": _softmax("LogSoftmax"),
    "lrn": _lrn,
    "nll_loss": _nll_loss,
    "rms_norm": _rms_norm,
    "rnn": _rnn,
    "scaled_dot_product_attention": _attention,
    "softmax": _softmax("Softmax"),
    "softmax_with_cross_entropy": _cross_entropy,
}
