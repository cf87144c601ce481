"""Normalisations, losses and optimisers."""

import math
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch.optim.adadelta import adadelta
from torch.optim.adagrad import adagrad
from torch.optim.sgd import sgd

from .common import (
    Function,
    Rows,
    Tensor,
    alike,
    channels_first,
    in_layout,
    in_steps,
    only_if,
    promoting,
    wide,
)

Maybe: TypeAlias = Tensor | None


def _flat(*tensors: Maybe) -> list[Any]:
    return [None if x is None else x.flatten() for x in tensors]


def _weights(x: Tensor, weights: tuple[Maybe, ...]) -> list[Any]:
    """PyTorch takes them all in the dtype of `x`, or all in float32 beside a half."""
    is_mixed = any(w is not None and w.dtype != x.dtype for w in weights)
    dtype = torch.promote_types(x.dtype, torch.float32) if is_mixed else x.dtype
    return [None if w is None else w.flatten().to(dtype) for w in weights]


def _unflattened(rows: Tensor, shape: tuple[int, ...]) -> Any:
    return rows.unflatten(-1, shape) if shape else rows.squeeze(-1)


def _statistics(x: Tensor, axes: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's layers keep theirs in other forms, so these come from a call of their own."""
    x = wide(x.detach())
    return x.mean(axes), x.var(axes, correction=0)


def _batch_norm(
    x: Tensor,
    scale: Maybe,
    bias: Maybe,
    mean: Tensor,
    variance: Tensor,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_layout: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> Any:
    x = channels_first(x, data_layout)
    weights = _flat(*wide([scale, bias]))
    used = running = _flat(wide(mean), wide(variance))
    if use_global_stats or (is_test and not trainable_statistics) or not x.numel():
        y = torch.batch_norm(x, *weights, *running, False, 0, epsilon, True)
    else:
        y = torch.batch_norm(x, *weights, None, None, True, 0, epsilon, True)
        # PyTorch's own running variance is the unbiased one.
        used = list(_statistics(x, [0, *range(2, x.ndim)]))
        running = [momentum * old + (1 - momentum) * new for old, new in zip(running, used)]
    updated = [new.to(old.dtype).view(old.shape) for old, new in zip((mean, variance), running)]
    saved = used[0], (used[1] + epsilon).rsqrt()
    return in_layout(y, data_layout), *updated, *(each.to(wide(x).dtype) for each in saved)


def _layer_norm(x: Tensor, *weights: Maybe, epsilon: float, begin_norm_axis: int) -> Any:
    rows = x.flatten(begin_norm_axis)
    y = F.layer_norm(rows, rows.shape[-1:], *_weights(x, weights), epsilon)
    return _unflattened(y, x.shape[begin_norm_axis:]), *_statistics(rows, [-1])


def _group_norm(x: Tensor, *weights: Maybe, groups: int, epsilon: float, data_layout: str) -> Any:
    x = channels_first(x, data_layout)
    y = torch.group_norm(x, groups, *_weights(x, weights), epsilon)
    grouped = x.unflatten(1, (groups, x.shape[1] // groups)).flatten(2)
    return in_layout(y, data_layout), *_statistics(grouped, [2])


def _instance_norm(x: Tensor, *weights: Maybe, epsilon: float) -> Any:
    y = torch.instance_norm(x, *_weights(x, weights), None, None, True, 0, epsilon, True)
    mean, variance = _statistics(x[..., None].flatten(2), [2])
    return y, mean.flatten(), (variance + epsilon).rsqrt().flatten()


def _rms_norm(x: Tensor, scale: Maybe, *, epsilon: float, begin_norm_axis: int) -> Any:
    rows = x.flatten(begin_norm_axis)
    y = F.rms_norm(rows, rows.shape[-1:], *_flat(scale), epsilon)
    return _unflattened(y, x.shape[begin_norm_axis:])


def _norm(x: Tensor, *, axis: int, epsilon: float) -> Any:
    length = (x.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return x / length, length


def _clip_by_norm(x: Tensor, *, max_norm: float) -> Tensor:
    length = torch.linalg.vector_norm(x)
    return x if length <= max_norm else x * (max_norm / length)


def _kl_div(x: Tensor, target: Tensor, *, reduction: str, log_target: bool) -> Any:
    # A negative target counts as zero here, and gives NaN in PyTorch.
    target = target if log_target else target.clamp(0)
    losses = F.kl_div(*alike(x, target), reduction="none", log_target=log_target)
    counts = {"sum": 1, "mean": x.numel(), "batchmean": math.prod(x.shape[:1])}
    return losses if reduction == "none" else losses.sum() / counts[reduction]


def _nll_loss(x: Tensor, label: Tensor, weight: Maybe, *, ignore_index: int, reduction: str) -> Any:
    rows, weight = alike(x.movedim(1, -1).flatten(0, -2), weight)
    mode = ("none", "mean", "sum").index(reduction)
    classes = label.flatten().long()
    loss, total = torch.ops.aten.nll_loss_forward(rows, classes, weight, mode, ignore_index)
    if rows.dtype != x.dtype:
        loss, total = loss.to(x.dtype), total.to(x.dtype)
    return loss.unflatten(0, label.shape) if reduction == "none" else loss, total


def _sigmoid_cross_entropy(
    x: Tensor, label: Tensor, pos_weight: Maybe, *, normalize: bool, ignore_index: int
) -> Any:
    only_if(pos_weight is None, "Paddle's form of pos_weight")
    counts = label != ignore_index
    losses = F.binary_cross_entropy_with_logits(x, label, reduction="none").where(counts, 0)
    return losses / counts.sum().clamp(1) if normalize else losses


def _cross_entropy(
    logits: Tensor,
    label: Tensor,
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> Any:
    only_if(use_softmax, "the cross entropy of probabilities")
    rows = logits.movedim(axis, -1)[None].flatten(0, -2)
    if soft_label:
        loss = F.cross_entropy(rows, label.movedim(axis, -1).reshape(rows.shape), reduction="none")
    else:
        classes = label.flatten().long()
        loss = F.cross_entropy(rows, classes, ignore_index=ignore_index, reduction="none")
    others = logits.movedim(axis, -1).shape[:-1]
    return logits.softmax(axis), loss.unflatten(0, (*others, 1)).movedim(-1, axis)


def _unscale(xs: list[Tensor], scale: Tensor) -> Any:
    is_finite = torch.stack([x.isfinite().all() for x in xs]).all()
    return [in_steps(torch.div)(x, scale.reshape(())) for x in xs], ~is_finite[None]


def _optimiser(update: Function, state: slice) -> Function:
    """`update` changes its inputs, as `torch.optim` does. `state` picks from those after Param."""

    def counterpart(param: Tensor, *inputs: Any, multi_precision: bool, **attrs: Any) -> Any:
        *others, master = inputs
        weights = wide(master if multi_precision else param).clone()
        copies = [x.to(weights.dtype, copy=True) for x in others]
        update(weights, *copies, **attrs)
        kept = [new.to(old.dtype) for old, new in zip(others[state], copies[state])]
        return weights.to(param.dtype), *kept, weights.to(master.dtype) if multi_precision else None

    return counterpart


def _sgd(weights: Tensor, rate: Tensor, grad: Tensor) -> None:
    _momentum(weights, grad, None, rate)


def _momentum(
    weights: Tensor,
    grad: Tensor,
    velocity: Maybe,
    rate: Tensor,
    *,
    mu: float = 0,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0,
    rescale_grad: float = 1,
) -> None:
    only_if(mu or velocity is None, "a velocity without momentum")
    decay = regularization_coeff if regularization_method else 0
    options = {"momentum": mu, "dampening": 0, "nesterov": use_nesterov, "weight_decay": decay}
    sgd([weights], [grad * rescale_grad], [velocity], lr=rate.item(), maximize=False, **options)


_PLAIN = {"weight_decay": 0, "maximize": False}


def _adagrad(weights: Tensor, grad: Tensor, total: Tensor, rate: Tensor, *, epsilon: float) -> None:
    steps = [torch.zeros(())]
    adagrad([weights], [grad], [total], steps, lr=rate.item(), lr_decay=0, eps=epsilon, **_PLAIN)


def _adadelta(weights: Tensor, grad: Tensor, *rest: Tensor, rho: float, epsilon: float) -> None:
    *state, rate = rest
    lists = ([x] for x in (weights, grad, *state, torch.zeros(())))
    adadelta(*lists, lr=rate.item(), rho=rho, eps=epsilon, **_PLAIN)


ROWS: Rows = {
    "batch_norm": _batch_norm,
    "clip_by_norm": in_steps(_clip_by_norm),
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "layer_norm": _layer_norm,
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "norm": in_steps(_norm),
    "rms_norm": _rms_norm,
    "softmax": lambda x, axis: x.softmax(axis),
    "bce_loss": promoting(lambda *xs: F.binary_cross_entropy(*xs, reduction="none")),
    "huber_loss": lambda x, y, delta: (F.huber_loss(*alike(x, y), "none", delta), y - x),
    "kldiv_loss": in_steps(_kl_div),
    "nll_loss": _nll_loss,
    "sigmoid_cross_entropy_with_logits": in_steps(_sigmoid_cross_entropy),
    "softmax_with_cross_entropy": in_steps(_cross_entropy),
    "check_finite_and_unscale": _unscale,
    "sgd": _optimiser(_sgd, slice(0)),
    "momentum": _optimiser(_momentum, slice(1, 2)),
    "adagrad": _optimiser(_adagrad, slice(1, 2)),
    "adadelta": _optimiser(_adadelta, slice(1, 3)),
}
