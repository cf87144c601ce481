"""Losses and metrics. As in Paddle, no gradient flows into labels and class weights."""

import math
from typing import Any, Literal

import numpy as np

from graphops import draw, intermediate, op, sample, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from .activation import log1p_exp
from .normalization import log_softmax, softmax

_PROBABILITY = (0, 1)
_POSITIVE = (0, math.inf)


def _require_shape(name: str, x: Tensor, shape: tuple[int, ...]) -> None:
    """Losses never broadcast: [N] against [N, 1] would silently compare all pairs."""
    f.require(
        f.shapes_agree(x.shape, shape), f"{name} must have shape {list(shape)}, got {list(x.shape)}"
    )


def _weighted(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * x`, where a weight of 0 cancels even an infinity."""
    return weight * f.where((weight == 0) & (abs(x) == math.inf), 0, x)


def _numpy_weighted(weight: Any, x: Any) -> Any:
    return np.where((weight == 0) & np.isinf(x), 0, weight * x)


def _classes(label: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The labels, with 0 in place of those that are ignored, and which ones those are."""
    f.require(not f.is_float(label.dtype), f"class labels must be integers, got {label.dtype}")
    label = f.cast(label, f.int64)
    ignored = label == ignore_index
    return f.where(ignored, 0, label), ignored


@op(
    inputs=[slot("Logits"), slot("Label", f.NUMBERS, grad=False)],
    outputs=["Softmax", "Loss"],
    samples=[
        sample((5, 7), draw((5, 1), 0, 7, "int64")),
        sample((3, 4, 5), draw((3, 1, 5), 0, 4, "int64"), axis=1, ignore_index=2),
        sample((2, 3), np.array([[0.25, 0.75, 0], [0.5, 0.125, 0.375]]), soft_label=True),
        sample(draw((5, 7), 0.05, 0.95), draw((5, 1), 0, 7, "int64"), use_softmax=False),
    ],
)
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Tensor, Tensor]:
    """softmax(Logits), and the loss -log(softmax(Logits))[Label], which keeps `axis` with size 1.

    Label holds classes, with `axis` absent or of size 1; with `soft_label`, a weight per class.
    Without `use_softmax`, Logits already are probabilities. The formula is always the stable one.
    """
    f.require(logits.ndim > 0, "Logits need a class axis, got a 0-d tensor")
    axis = f.axis_of(axis, logits.ndim)
    probabilities = softmax(logits, axis=axis) if use_softmax else logits
    if soft_label:
        _require_shape("Label", label, logits.shape)
        logs = (
            log_softmax(logits, axis=axis) if use_softmax else f.log(f.where(label == 0, 1, logits))
        )
        loss = -f.sum(_weighted(label, logs), axis, keepdims=True)
        return probabilities, f.astype(loss, logits.dtype)

    if label.ndim == logits.ndim - 1:
        label = f.expand_dims(label, axis)
    _require_shape("Label", label, (*logits.shape[:axis], 1, *logits.shape[axis + 1 :]))
    label, ignored = _classes(label, ignore_index)
    chosen = f.take_along_axis(logits, label, axis)
    if not use_softmax:
        return probabilities, f.where(ignored, 0, -f.log(f.where(ignored, 1, chosen)))

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        is_label = f.astype(f.iota(logits.shape, axis) == label, logits.dtype)
        return f.where(ignored, 0, g * (probabilities - is_label))

    peak = f.max(logits, axis, keepdims=True)
    loss = f.log(f.sum(f.exp(logits - peak), axis, keepdims=True)) + (peak - chosen)
    return probabilities, f.custom_gradient(f.where(ignored, 0, loss), (logits, gradient))


@softmax_with_cross_entropy.reference
def _(logits: Array, label: Array, *, axis: int, **attrs: Any) -> tuple[Array, Array]:
    if attrs["use_softmax"]:
        logits = logits - logits.max(axis, keepdims=True, initial=-np.inf)
        logs = logits - np.log(np.exp(logits).sum(axis, keepdims=True))
        probabilities = np.exp(logs)
    else:
        probabilities, logs = logits, np.log(logits)
    if attrs["soft_label"]:
        # A class of weight 0 is never looked at, so it need not hold a probability.
        logs = logs if attrs["use_softmax"] else np.where(label == 0, 0, logs)
        return probabilities, -_numpy_weighted(label, logs).sum(axis, keepdims=True)
    label = label if label.ndim == logs.ndim else np.expand_dims(label, axis)
    counted = label != attrs["ignore_index"]
    return probabilities, np.where(counted, -np.take_along_axis(logs, label * counted, axis), 0)


@op(
    inputs=["X", slot("Label", f.INTEGERS), slot("Weight", grad=False, domain=_POSITIVE)],
    outputs=["Out", slot("Total_weight", grad=False)],
    samples=[
        sample((5, 7), draw((5,), 0, 7, "int64")),
        sample((9, 3), draw((9,), 0, 3, "int64"), (3,), ignore_index=1),
        sample((2, 3, 4, 5), draw((2, 4, 5), 0, 3, "int64"), (3,), reduction="sum"),
        sample((9, 3), draw((9,), 0, 3, "int64"), (3,), ignore_index=0, reduction="none"),
    ],
)
def nll_loss(
    x: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Tensor, Tensor]:
    """-Weight[Label] * X[Label], for log-probabilities X [N, C, ...] and classes Label [N, ...].

    The mean divides by Total_weight unless that is 0. With no reduction, Total_weight is 0.
    """
    f.require(x.ndim >= 2, f"X needs a batch axis and a class axis, got shape {list(x.shape)}")
    _require_shape("Label", label, (x.shape[0], *x.shape[2:]))
    label, ignored = _classes(f.expand_dims(label, 1), ignore_index)
    if weight is None:
        weights = f.astype(~ignored, x.dtype)
    else:
        _require_shape("Weight", weight, x.shape[1:2])
        weights = f.astype(f.where(ignored, 0, f.take(weight, label, 0)), x.dtype)
    losses = weights * f.where(ignored, 0, -f.take_along_axis(x, label, 1))
    if reduction == "none":
        return f.squeeze(losses, 1), f.full((), 0, x.dtype)
    loss, total = f.sum(losses), f.sum(weights)
    return loss if reduction == "sum" else loss / f.where(total == 0, 1, total), total


@nll_loss.reference
def _(
    x: Array, label: Array, weight: Array | None, *, ignore_index: int, reduction: str
) -> tuple[Any, Any]:
    losses, total = np.zeros(label.shape), 0.0
    for at, target in np.ndenumerate(label):
        if target != ignore_index:
            share = 1.0 if weight is None else weight[target]
            losses[at] = -share * x[at[0], target, *at[1:]]
            total += share
    if reduction == "none":
        return losses, np.float64(0)
    return losses.sum() / (total if reduction == "mean" and total else 1), np.float64(total)


@op(
    inputs=[
        "X",
        slot("Label", grad=False, domain=_PROBABILITY),
        slot("pos_weight", grad=False, domain=_POSITIVE),
    ],
    samples=[
        sample((3, 7), (3, 7)),
        sample((3, 7), (3, 7), (3, 7)),
        sample((2, 3), np.array([[0.0, 1, -1], [-1, 0.25, 1]]), ignore_index=-1, normalize=True),
    ],
)
def sigmoid_cross_entropy_with_logits(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None = None,
    *,
    normalize: bool = False,
    ignore_index: int = -100,
) -> Tensor:
    """-Label * log(sigmoid(X)) - (1 - Label) * log(1 - sigmoid(X)), and 0 for an ignored Label.

    With `pos_weight` it is (1 - Label) * X - pos_weight * log(sigmoid(X)), so to weigh positives
    by w, pass 1 + (w - 1) * Label. `normalize` divides by the number of labels that count.
    """
    _require_shape("Label", label, x.shape)
    positive = label
    if pos_weight is not None:
        _require_shape("pos_weight", pos_weight, x.shape)
        positive = label + (pos_weight - 1)
    ignored = label == ignore_index
    loss = _weighted(positive, log1p_exp(-x)) + _weighted(1 - label, log1p_exp(x))
    if normalize:
        loss = loss / f.maximum(f.sum(f.astype(~ignored, x.dtype), keepdims=True), 1)
    return f.astype(f.where(ignored, 0, loss), x.dtype)


@sigmoid_cross_entropy_with_logits.reference
def _(
    x: Array, label: Array, pos_weight: Array | None, *, normalize: bool, ignore_index: int
) -> Any:
    log_p, log_q = -np.logaddexp(0, -x), -np.logaddexp(0, x)
    positive = label if pos_weight is None else pos_weight - (1 - label)
    loss = -_numpy_weighted(positive, log_p) - _numpy_weighted(1 - label, log_q)
    counted = label != ignore_index
    return np.where(counted, loss, 0) / (max(counted.sum(), 1) if normalize else 1)


@op(
    inputs=["X", slot("Label", grad=False, domain=_PROBABILITY)],
    domain=_PROBABILITY,
    samples=[sample((3, 7), (3, 7))],
)
def bce_loss(x: Tensor, label: Tensor) -> Tensor:
    """-Label * log(X) - (1 - Label) * log(1 - X), for probabilities X.

    As in Paddle and PyTorch, 0 and 1 stay finite: each logarithm is at least -100, and the
    gradient's divisor X * (1 - X) at least 1e-12.
    """
    _require_shape("Label", label, x.shape)
    f.require(~((x < 0) | (x > 1)), "X must hold probabilities, from 0 to 1")
    loss = (label - 1) * f.maximum(f.log1p(-x), -100) - label * f.maximum(f.log(x), -100)
    return f.custom_gradient(
        f.astype(loss, x.dtype), (x, lambda g, y: g * (x - label) / f.maximum(x * (1 - x), 1e-12))
    )


@bce_loss.reference
def _(x: Array, label: Array) -> Any:
    return -label * np.log(x).clip(-100) - (1 - label) * np.log1p(-x).clip(-100)


@op(
    inputs=["Predicted", slot("Labels", grad=False, domain=_PROBABILITY)],
    outputs="Loss",
    domain=_PROBABILITY,
    samples=[sample((9, 1), (9, 1), epsilon=1e-4)],
    special={"epsilon": [0.0, 0.5]},
)
def log_loss(predicted: Tensor, labels: Tensor, *, epsilon: float = 1e-4) -> Tensor:
    """-Labels * log(Predicted + epsilon) - (1 - Labels) * log(1 - Predicted + epsilon)."""
    _require_shape("Labels", labels, predicted.shape)
    loss = -labels * f.log(predicted + epsilon) - (1 - labels) * f.log(1 - predicted + epsilon)
    return f.astype(loss, predicted.dtype)


@log_loss.reference
def _(predicted: Array, labels: Array, *, epsilon: float) -> Any:
    return -(labels * np.log(predicted + epsilon) + (1 - labels) * np.log(1 - predicted + epsilon))


@op(
    inputs=["X", "Y"],
    outputs=["Out", intermediate("Residual")],
    samples=[sample((3, 7), (3, 7), delta=1), sample((9, 1), (9, 1), delta=0.5)],
)
def huber_loss(x: Tensor, y: Tensor, *, delta: float = 1.0) -> tuple[Tensor, Tensor]:
    """r ** 2 / 2 for the residual r = Y - X, continued by straight lines past |r| = delta."""
    _require_shape("Y", y, x.shape)
    f.require(delta >= 0, f"delta cannot be negative, got {delta}")
    residual = y - x
    slope = f.where(residual < -delta, -delta, f.where(residual > delta, delta, residual))
    loss = f.custom_gradient(slope * (residual - 0.5 * slope), (residual, lambda g, _: g * slope))
    return loss, residual


@huber_loss.reference
def _(x: Array, y: Array, *, delta: float) -> tuple[Array, Array]:
    distance = np.abs(y - x)
    return np.where(distance <= delta, distance**2 / 2, delta * (distance - delta / 2)), y - x


@op(
    inputs=["X", slot("Target", grad=False)],
    outputs="Loss",
    samples=[
        sample((3, 7), (3, 7)),
        sample((3, 7), (3, 7), reduction="none"),
        sample((3, 7), (3, 7), reduction="batchmean"),
        sample((3, 7), (3, 7), reduction="sum", log_target=True),
    ],
)
def kldiv_loss(
    x: Tensor,
    target: Tensor,
    *,
    reduction: Literal["none", "batchmean", "mean", "sum"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """Target * (log(Target) - X) for log-probabilities X, and 0 where Target is not positive.

    With `log_target`, Target holds logarithms too. "batchmean" divides the sum by the batch size.
    """
    _require_shape("Target", target, x.shape)
    if log_target:
        losses = f.where(target == -math.inf, 0, f.exp(target) * (target - x))
    else:
        losses = f.where(target <= 0, 0, target * (f.log(target) - x))
    losses = f.astype(losses, x.dtype)
    if reduction == "none":
        return losses
    counts = {"sum": 1, "mean": x.size, "batchmean": math.prod(x.shape[:1])}
    return f.sum(losses) / (1.0 * counts[reduction])


@kldiv_loss.reference
def _(x: Array, target: Array, *, reduction: str, log_target: bool) -> Any:
    p, log_p = (np.exp(target), target) if log_target else (target, np.log(target))
    losses = np.where(target <= (-np.inf if log_target else 0), 0, p * (log_p - x))
    if reduction == "none":
        return losses
    if reduction == "batchmean" and x.ndim:
        return losses.sum() / len(x)
    return losses.sum() / (x.size if reduction == "mean" else 1)


@op(
    inputs=["X", slot("PriorDist", grad=False)],
    domain=_PROBABILITY,
    samples=[sample((3, 7), epsilon=0.1), sample((2, 3, 5), (1, 5), epsilon=0.25)],
    special={"epsilon": [0.0, 1.0]},
)
def label_smooth(x: Tensor, prior_dist: Tensor | None = None, *, epsilon: float = 0.0) -> Tensor:
    """(1 - epsilon) * X + epsilon * PriorDist, which is by default uniform over the last axis."""
    f.require(x.ndim > 0, "X needs a class axis, got a 0-d tensor")
    f.require(0 <= epsilon <= 1, f"epsilon must be 0 to 1, got {epsilon}")
    classes = x.shape[-1]
    if prior_dist is None:
        return (1 - epsilon) * x + epsilon / float(f.larger(classes, 1))
    f.require(
        prior_dist.size == classes, f"PriorDist must have {classes} elements, got {prior_dist.size}"
    )
    return f.astype((1 - epsilon) * x + epsilon * f.reshape(prior_dist, (classes,)), x.dtype)


@label_smooth.reference
def _(x: Array, prior_dist: Array | None, *, epsilon: float) -> Any:
    prior = np.ones(x.shape[-1]) / x.shape[-1] if prior_dist is None else prior_dist.ravel()
    return (1 - epsilon) * x + epsilon * prior


@op(
    inputs=["Out", slot("Indices", f.INDICES), slot("Label", f.INDICES)],
    outputs=["Accuracy", "Correct", "Total"],
    grad=False,
    samples=[sample((9, 2), draw((9, 2), 0, 4, "int64"), draw((9, 1), 0, 4, "int64"))],
)
def accuracy(values: Tensor, indices: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The share of rows whose Label [N] or [N, 1] is among their Indices [N, k]; 0 for no rows.

    The first two inputs are the results of `topk`. Accuracy is float32, and the counts int32.
    """
    f.require(indices.ndim == 2, f"Indices must have shape [N, k], got {list(indices.shape)}")
    rows = indices.shape[0]
    _require_shape("Out", values, indices.shape)
    _require_shape("Label", label, (rows,) if label.ndim == 1 else (rows, 1))
    hits = f.any(indices == f.reshape(label, (rows, 1)), 1, keepdims=True)
    correct = f.sum(f.cast(hits, f.int32))
    return correct / (1.0 * f.larger(rows, 1)), correct, f.full((), rows, f.int32)


@accuracy.reference
def _(values: Array, indices: Array, label: Array) -> tuple[Any, Any, Any]:
    correct = sum(target in row for row, target in zip(indices, label.ravel()))
    return np.float64(correct / max(len(label), 1)), np.int32(correct), np.int32(len(label))
