"""Choosing among overlapping boxes."""

from .._dtypes import bool_, compute_type, is_float
from .._ir.dims import broadcast_shapes
from .._ir.primitives.boxes import Suppress
from .._ir.primitives.movement import broadcast_to
from .._ir.primitives.scalars import astype
from .._ir.tensor import Operand, Tensor
from ._checks import require


def non_max_suppression(boxes: Tensor, limits: Operand, eligible: Operand = True) -> Tensor:
    """Which of the boxes [..., count, 4] are kept, when each line of them is visited in order.

    A box is (left, top, right, bottom). An eligible one is kept unless its intersection over union
    with a kept one exceeds `limits[..., k]`, where k boxes are kept so far. One that is empty or
    not finite overlaps nothing.
    """
    require(
        boxes.ndim > 1 and is_float(boxes.dtype) and boxes.shape[-1] == 4,
        f"expected float boxes [..., count, 4], got {boxes.dtype}{list(boxes.shape)}",
    )
    dtype = compute_type(boxes.dtype)
    edges = (astype(boxes, dtype)[..., side] for side in range(4))
    args = *edges, astype(limits, dtype), astype(eligible, bool_)
    shape = broadcast_shapes(*(x.shape for x in args))
    spread = tuple(broadcast_to(x, shape) for x in args)
    return Tensor(Suppress(len(shape) - 1), spread, shape, dtype) <= 0
