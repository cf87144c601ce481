"""Each op in terms of PyTorch's functions, one module per family.

A counterpart has the signature of the op's body, and gives the op's shapes and dtypes. It converts
only where PyTorch's convention differs from the op's, so that a kernel's wrong type shows.
"""

from . import elementwise, images, learning, movement, recurrent, reductions, writing
from .common import Function

COUNTERPARTS: dict[str, Function] = {
    op_type: function
    for family in (elementwise, images, learning, movement, recurrent, reductions, writing)
    for op_type, function in family.ROWS.items()
}
