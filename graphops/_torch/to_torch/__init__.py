"""Each op in terms of PyTorch's functions, one module per family.

A counterpart has the signature of the op's body. Its results are given the op's shapes and dtypes.
"""

from . import elementwise, images, learning, movement, reductions
from .common import Function

COUNTERPARTS: dict[str, Function] = {
    op_type: function
    for family in (elementwise, images, learning, movement, reductions)
    for op_type, function in family.ROWS.items()
}
