"""Products of matrices and of vectors, triangles and diagonals."""

import math
from typing import Any

import numpy as np

from graphops import formula as f
from graphops import op, sample, size
from graphops.formula import Array, Scalar, Tensor

B, M, K, N = size("B", 2), size("M", 5), size("K", 7), size("N", 3)


def transposed(x: Tensor) -> Tensor:
    return f.moveaxis(x, -1, -2) if x.ndim > 1 else x


@op(
    type="matmul_v2",
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[
        sample((M, K), (K, N)),
        sample((B, M, K), (N, K), trans_y=True),
        sample((B, 1, K, M), (size("H", 4), K, N), trans_x=True),
        sample((K, M), (N, K), trans_x=True, trans_y=True),
        sample((B, M, K), (K,)),
        sample((K,), (B, K, N)),
        sample((K,), (K,)),
    ],
)
def matmul(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """X @ Y. Leading axes broadcast, and a vector acts as one row or column."""
    return f.matmul(transposed(x) if trans_x else x, transposed(y) if trans_y else y)


@matmul.reference
def _(x: Array, y: Array, *, trans_x: bool, trans_y: bool) -> Array:
    return (x.mT if trans_x and x.ndim > 1 else x) @ (y.mT if trans_y and y.ndim > 1 else y)


@op(
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[
        sample((5, 2, 3), (6, 4)),
        sample((2, 3, 6), (2, 3, 4, 2), x_num_col_dims=2, y_num_col_dims=2),
    ],
)
def mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """The matrix product of X and Y, whose first `*_num_col_dims` axes count as their rows."""

    def matrix(a: Tensor, row_axes: int) -> Tensor:
        f.require(0 < row_axes < a.ndim, f"cannot split shape {list(a.shape)} at axis {row_axes}")
        return f.reshape(a, (math.prod(a.shape[:row_axes]), math.prod(a.shape[row_axes:])))

    product = f.matmul(matrix(x, x_num_col_dims), matrix(y, y_num_col_dims))
    return f.reshape(product, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@mul.reference
def _(x: Array, y: Array, *, x_num_col_dims: int, y_num_col_dims: int) -> Array:
    y = y.reshape(x.shape[x_num_col_dims:] + y.shape[y_num_col_dims:])
    return np.tensordot(x, y, x.ndim - x_num_col_dims)


@op(
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[sample((B, size("M", 3), K), (B, K, size("N", 4)))],
)
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """X[b] @ Y[b] for two equally long stacks of matrices."""
    f.require(
        x.ndim == y.ndim == 3 and x.shape[0] == y.shape[0],
        f"expected shapes [B, M, K] and [B, K, N], got {list(x.shape)} and {list(y.shape)}",
    )
    return f.matmul(x, y)


bmm.reference(lambda x, y: x @ y)


def plus_scaled(product: Tensor, beta: Scalar, input: Tensor) -> Tensor:
    """As in BLAS, beta = 0 drops the input's values, even NaN."""
    input = f.broadcast_to(f.astype(input, product.dtype), product.shape)
    return product if beta == 0 else f.astype(beta, product.dtype) * input + product


@op(
    inputs=["Input", "X", "Y"],
    samples=[sample((M, N), (M, K), (K, N)), sample((N,), (M, K), (K, N), Beta=0.5, Alpha=-2.0)],
    special={"Beta": [0.0], "Alpha": [0.0]},
)
def addmm(input: Tensor, x: Tensor, y: Tensor, *, Beta: float = 1.0, Alpha: float = 1.0) -> Tensor:
    """Beta * Input + Alpha * (X @ Y). With Beta = 0, Input's values are ignored, even NaN."""
    f.require(
        x.ndim == y.ndim == 2, f"X and Y must be matrices, got {list(x.shape)} and {list(y.shape)}"
    )
    product = f.astype(f.matmul(x, y), f.result_type(input, x, y))
    return plus_scaled(Alpha * product, Beta, input)


@addmm.reference
def _(input: Array, x: Array, y: Array, *, Beta: float, Alpha: float) -> Array:
    return Alpha * (x @ y) + (Beta * input if Beta else 0)


@op(
    inputs=["Input", "Vec1", "Vec2"],
    dtypes=f.ALL,
    samples=[
        sample((5, 3), (5,), (3,)),
        sample((7,), (4,), (7,), beta=2, alpha=3),
        sample((), (4,), (3,), beta=3),
    ],
    special={"beta": [0], "alpha": [0]},
)
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1
) -> Tensor:
    """beta * Input + alpha * outer(Vec1, Vec2), in the dtype that the three inputs promote to.

    With beta = 0, Input's values are ignored, even NaN. For bool, * is "and" and + is "or".
    """
    f.require(
        vec1.ndim == vec2.ndim == 1,
        f"Vec1 and Vec2 must be vectors, got {list(vec1.shape)} and {list(vec2.shape)}",
    )
    dtype = f.result_type(input, vec1, vec2)
    f.require(
        f.is_float(dtype) or beta % 1 == alpha % 1 == 0,
        f"beta and alpha must be whole numbers for {dtype} inputs, got {beta} and {alpha}",
    )
    outer = f.astype(alpha, dtype) * vec1[:, None] * vec2
    return plus_scaled(outer, beta, input)


@addr.reference
def _(input: Array, vec1: Array, vec2: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    scalar = np.result_type(input, vec1, vec2).type
    outer = np.outer(scalar(alpha) * vec1, vec2)
    return outer + scalar(beta) * input if beta else outer


@op(
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[sample((M, K), (M, K)), sample((K,), (K,))],
)
def dot(x: Tensor, y: Tensor) -> Tensor:
    """sum(X * Y) over the last axis, for two vectors or for the rows of two matrices."""
    f.require(
        x.ndim in (1, 2) and f.shapes_agree(x.shape, y.shape),
        f"expected vectors or matrices of one shape, got {list(x.shape)} and {list(y.shape)}",
    )
    return f.sum(x * y, -1)


dot.reference(lambda x, y: np.einsum("...i,...i", x, y))


@op(
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[sample((M, 3), (M, 3), dim=-1), sample((B, 3, K), (B, 3, K))],
)
def cross(x: Tensor, y: Tensor, *, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`, by default the first axis of size 3."""
    shapes = f"{list(x.shape)} and {list(y.shape)}"
    f.require(f.shapes_agree(x.shape, y.shape), f"X and Y must have one shape, got {shapes}")
    if dim is None:
        # A size that is not known yet might be the first 3, which does not change the shape.
        threes = [axis for axis, n in enumerate(x.shape) if not f.surely(n != 3)]
        f.require(bool(threes), f"no axis has size 3 in {shapes}")
        dim = threes[0]
    axis = f.axis_of(dim, x.ndim)
    f.require(x.ndim > 0 and x.shape[axis] == 3, f"axis {dim} must have size 3 in {shapes}")
    a, b = ([f.narrow(each, axis, i, 1) for i in range(3)] for each in (x, y))
    parts = [a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return f.reshape(f.concat(parts, axis), x.shape)


cross.reference(lambda x, y, *, dim: np.cross(x, y, axis=x.shape.index(3) if dim is None else dim))


@op(
    inputs=["X", "Y"],
    dtypes=f.NUMBERS,
    samples=[sample((B, M), (N, size("L", 4))), sample((N,), (B, size("L", 4), M))],
)
def kron(x: Tensor, y: Tensor) -> Tensor:
    """The Kronecker product: a block of Y, scaled, for each element of X."""
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    left = f.reshape(x, [size for n in outer for size in (n, 1)])
    right = f.reshape(y, [size for n in inner for size in (1, n)])
    return f.reshape(left * right, [m * n for m, n in zip(outer, inner)])


kron.reference(np.kron)


@op(
    dtypes=f.ALL,
    samples=[sample((5, 7)), sample((2, 5, 4), diagonal=-1, lower=True)],
    special={"diagonal": [2, -9, 9]},
)
def tril_triu(x: Tensor, *, diagonal: int = 0, lower: bool = False) -> Tensor:
    """The upper or lower triangle of each matrix, from `diagonal` on, and zeros elsewhere."""
    f.require(x.ndim >= 2, f"expected matrices, got shape {list(x.shape)}")
    offset = f.iota(x.shape, -1) - f.iota(x.shape, -2)
    return f.where(offset <= diagonal if lower else offset >= diagonal, x, f.full((), 0, x.dtype))


@tril_triu.reference
def _(x: Array, *, diagonal: int, lower: bool) -> Array:
    return np.tril(x, diagonal) if lower else np.triu(x, diagonal)


def _on_diagonal(vectors: Tensor, offset: int, background: Scalar) -> Tensor:
    values = f.pad(vectors, [(0, abs(offset))])
    position = f.arange(values.shape[-1])
    return f.where(
        position - position[:, None] == offset,
        values[..., None] if offset >= 0 else values[..., None, :],
        f.full((), background, vectors.dtype),
    )


@op(
    type="diag_v2",
    dtypes=f.ALL,
    samples=[sample((5, 7), offset=1), sample((5,)), sample((4,), offset=2, padding_value=3)],
    special={"offset": [-2]},
)
def diag(x: Tensor, *, offset: int = 0, padding_value: Scalar = 0.0) -> Tensor:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal."""
    f.require(x.ndim <= 2, f"expected a vector or a matrix, got shape {list(x.shape)}")
    if x.ndim == 2:
        return f.diagonal(x, offset)
    return _on_diagonal(f.reshape(x, [-1]), offset, padding_value)


@diag.reference
def _(x: Array, *, offset: int, padding_value: Scalar) -> Array:
    if x.ndim == 2:
        return np.diag(x, offset)
    matrix = np.diag(x.ravel(), offset)
    matrix[~np.eye(len(matrix), k=offset, dtype=bool)] = padding_value
    return matrix


@op(
    inputs="Input",
    dtypes=f.ALL,
    samples=[sample((5, 7)), sample((4, 3, 5), offset=-1, axis1=2, axis2=0)],
    special={"offset": [2, 9]},
)
def diagonal(input: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The diagonal of two axes, as a new last axis."""
    return f.diagonal(input, offset, axis1, axis2)


@diagonal.reference
def _(input: Array, *, offset: int, axis1: int, axis2: int) -> Array:
    return np.diagonal(input, offset, axis1, axis2)


@op(
    inputs="Input",
    dtypes=f.NUMBERS,
    samples=[sample((5, 7)), sample((4, 3, 5), offset=-1, axis1=2, axis2=0)],
    special={"offset": [2, 9]},
)
def trace(input: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of the diagonal of two axes."""
    return f.sum(f.diagonal(input, offset, axis1, axis2), -1)


@trace.reference
def _(input: Array, *, offset: int, axis1: int, axis2: int) -> Any:
    return np.trace(input, offset, axis1, axis2, input.dtype)


@op(
    inputs="Input",
    dtypes=f.ALL,
    samples=[sample((3, 7)), sample((2, 3, 4), offset=-1, dim1=2, dim2=0)],
    special={"offset": [2]},
)
def diag_embed(input: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Zeros whose diagonal over the axes `dim1` and `dim2` is the last axis of Input."""
    f.require(input.ndim > 0, "Input needs an axis")
    rank = input.ndim + 1
    rows, columns = f.axis_of(dim1, rank), f.axis_of(dim2, rank)
    f.require(rows != columns, f"a diagonal needs two different axes, got {dim1} and {dim2}")
    matrices = _on_diagonal(input, offset, 0)
    order = [axis for axis in range(rank) if axis not in (rows, columns)] + [rows, columns]
    return f.transpose(matrices, [order.index(axis) for axis in range(rank)])


@diag_embed.reference
def _(input: Array, *, offset: int, dim1: int, dim2: int) -> Array:
    n = input.shape[-1] + abs(offset)
    matrices = np.zeros((*input.shape[:-1], n, n), input.dtype)
    matrices[..., np.eye(n, k=offset, dtype=bool)] = input
    return np.moveaxis(matrices, (-2, -1), (dim1, dim2))
