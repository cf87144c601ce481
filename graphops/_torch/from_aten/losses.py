"""The losses that PyTorch's decompositions get wrong."""

import math
from typing import Any

from ... import ops
from ..._program.variable import Variable
from .table import converters, derived, unrounded

# PyTorch's codes for a reduction.
NONE, MEAN, SUM = range(3)


def _column(x: Variable) -> Any:
    return ops.unsqueeze(x, axes=[-1])


def _row(x: Variable) -> Any:
    return ops.unsqueeze(x, axes=[-2])


def _multilabel_margin(x: Variable, target: Variable, reduction: int) -> Any:
    """The decomposition also counts the labels that follow a -1."""
    scores, labels = (y if y.ndim else _column(y) for y in (unrounded(x), target))
    classes = scores.shape[-1]
    is_listed = ops.cumsum((labels < 0).astype("int64"), axis=-1) < 1
    labels = labels * is_listed
    is_target = ops.any(_column(is_listed) & (ops.one_hot(labels, depth=classes) > 0), dim=[-2])
    margins = 1 - _column(ops.take_along_axis(scores, labels, Axis=-1)) + _row(scores)
    counts = _column(is_listed) & ~_row(is_target) & (margins > 0)
    losses = ops.sum(ops.where(counts, margins, ops.fill_any_like(margins)), dim=[-2, -1]) / classes
    if reduction != NONE:
        losses = (ops.reduce_mean if reduction == MEAN else ops.sum)(losses, reduce_all=True)
    return losses, is_target


def _mse_backward(g: Variable, x: Variable, target: Variable, reduction: int) -> Any:
    """The decomposition, which is also the meta function, raises for an empty mean."""
    count = math.prod(x.shape) if reduction == MEAN else 1
    # In a second derivative `g` has the shape of x, whatever the reduction.
    shares = ops.expand(unrounded(g), shape=x.shape) / count
    return derived(lambda x: ops.square(unrounded(x) - target))(shares, x)


converters({"multilabel_margin_loss_forward": _multilabel_margin})
converters({"mse_loss_backward": _mse_backward}, infers=True)
