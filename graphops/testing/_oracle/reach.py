"""Which elements of a result depend on a NaN or an infinity among the inputs."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from ..._dtypes import Array, is_float
from ..._ir.autodiff import CustomGradient
from ..._ir.evaluate import evaluate
from ..._ir.primitives.bases import applied
from ..._ir.primitives.indexing import Gather, Scatter
from ..._ir.primitives.movement import Fold, Movement
from ..._ir.primitives.reductions import AlongAxes, AlongAxis, Scan
from ..._ir.tensor import Tensor, topological_order


def non_finite(feeds: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Where they are, for the inputs that hold any."""
    masks = {x: ~np.isfinite(array) for x, array in feeds.items() if is_float(x.dtype)}
    return {x: np.asarray(mask) for x, mask in masks.items() if mask.any()}


def reached(output: Tensor, got: Array, feeds: Mapping[Tensor, Array]) -> Array:
    """By the graph's structure, not its values: a branch that `where` leaves out counts too."""
    masks, order = non_finite(feeds), topological_order([output])
    # A kernel may read what the body does not, as in 0 * Input, or a saved output.
    is_unread = not masks.keys() <= set(order)
    for node in order:
        if not masks.keys().isdisjoint(node.args):
            args = [masks.get(x, np.broadcast_to(False, x.shape)) for x in node.args]
            masks[node] = np.broadcast_to(_spread(node, args, feeds), node.shape)
    mask = masks.get(output, np.zeros(output.shape, bool))
    return mask | ~np.isfinite(got) if is_unread and is_float(got.dtype) else mask


def _spread(node: Tensor, masks: list[Array], feeds: Mapping[Tensor, Array]) -> Array:
    match node.primitive:
        case CustomGradient():
            return masks[0]
        case Gather() | Scatter() as primitive:
            [index] = evaluate(node.args[1:], feeds)
            astray = masks[1].any(primitive.axis, keepdims=True)
            return np.asarray((applied(node)(1.0 * masks[0], index) > 0) | astray)
        case Movement() | Fold():
            return applied(node)(*(1.0 * mask for mask in masks)) > 0
        case Scan(axis, reverse=reverse):
            flipped = (axis,) if reverse else ()
            either = np.flip(reduce(np.logical_or, masks), flipped)
            return np.flip(np.logical_or.accumulate(either, axis), flipped)
        case AlongAxes(axes):
            masks = [np.asarray(mask.any(axes, keepdims=True)) for mask in masks]
        case AlongAxis(axis):
            masks = [np.asarray(mask.any(axis, keepdims=True)) for mask in masks]
    return reduce(np.logical_or, masks)
