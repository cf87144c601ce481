"""The losses that PyTorch's decompositions get wrong."""

from .... import formula as f
from ....formula import Tensor
from .table import formulas

# PyTorch's codes for a reduction.
NONE, MEAN, SUM = range(3)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The decomposition also counts the labels that follow a -1."""
    scores, labels = (y if y.ndim else y[None] for y in (x, target))
    classes = scores.shape[-1]
    is_listed = f.cumsum(f.cast(labels < 0, f.int64), labels.ndim - 1) == 0
    labels = f.checked_index(f.where(is_listed, labels, 0), classes)
    is_target = f.any(is_listed[..., None] & (labels[..., None] == f.arange(classes)), -2)
    margins = 1 - f.take_along_axis(scores, labels, -1)[..., None] + scores[..., None, :]
    counts = is_listed[..., None] & ~is_target[..., None, :] & (margins > 0)
    losses = f.sum(f.where(counts, margins, 0), (-2, -1)) / classes
    return {NONE: losses, MEAN: f.mean(losses), SUM: f.sum(losses)}[reduction], is_target


def _mse_backward(g: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    """The decomposition, which is also the meta function, raises for an empty mean."""
    return 2 * (x - target) * g / (x.size if reduction == MEAN else 1)


formulas({"multilabel_margin_loss_forward": _multilabel_margin})
formulas({"mse_loss_backward": _mse_backward}, infers=True)
