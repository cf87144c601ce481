"""Factors of square matrices, and triangular systems."""

from .._dtypes import is_float
from .._errors import BadDType
from .._ir.dims import padded
from .._ir.primitives.indexing import gather
from .._ir.primitives.matrices import factor, pivots, substitute
from .._ir.primitives.movement import reshape
from .._ir.primitives.scalars import astype, result_type
from .._ir.tensor import Tensor
from ._checks import require
from ._shapes import iota

# The work grows with the cube of this, and on a GPU cannot be interrupted.
LARGEST_MATRIX = 4096


def _require_square(a: Tensor) -> None:
    if not is_float(a.dtype):
        raise BadDType(f"expected matrices of floats, got {a.dtype}")
    require(
        a.ndim >= 2 and a.shape[-1] == a.shape[-2],
        f"expected square matrices, got shape {list(a.shape)}",
    )
    n = a.shape[-1]
    require(n <= LARGEST_MATRIX, f"a matrix can have up to {LARGEST_MATRIX} rows, got {n}")


def lu(a: Tensor, *, pivoting: bool = True) -> tuple[Tensor, Tensor]:
    """`order` and `factors`, such that `take_along_axis(a, order, -2)` is L @ U.

    `factors` holds U, and below it L, whose diagonal is ones. If `a` is singular, U's has a zero.
    """
    _require_square(a)
    if not pivoting:
        return iota(a.shape, -2), factor(a)
    order = pivots(a)
    return order, factor(gather(a, order, a.ndim - 2))


def solve_triangular(a: Tensor, b: Tensor, *, lower: bool) -> Tensor:
    """The x with `a @ x == b`, reading one triangle of `a`. Leading axes broadcast."""
    _require_square(a)
    require(
        b.ndim >= 2 and b.shape[-2] == a.shape[-1],
        f"matrices of shape {list(a.shape)} do not fit right-hand sides of shape {list(b.shape)}",
    )
    rank, dtype = max(a.ndim, b.ndim), result_type(a, b)
    a, b = (reshape(astype(x, dtype), padded(x.shape, rank)) for x in (a, b))
    return substitute(a, b, lower=lower)
