"""Matrix products, inverses, triangles and diagonals."""

import math

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Scalar, Tensor

LARGEST_INVERSE = 1024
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


def _well_conditioned(noise: Array) -> Array:
    """The large entries lie off the diagonal, so that rows must be swapped."""
    rows, columns = (1, 1, *noise.shape)[-2:]
    large = 2 * rows * np.roll(np.eye(rows, columns), 1, axis=0)
    return noise + large.reshape(noise.shape[-2:])


@op(
    inputs="Input",
    outputs="Output",
    samples=[
        sample(draw((M, M), -1, 1, then=_well_conditioned)),
        sample(draw((B, N, N), -1, 1, then=_well_conditioned)),
    ],
)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix of up to 1024 rows. A pivot of exactly zero is an error."""
    f.require(
        input.ndim >= 2 and input.shape[-1] == input.shape[-2],
        f"expected square matrices, got shape {list(input.shape)}",
    )
    n = input.shape[-1]
    f.require(n <= LARGEST_INVERSE, f"a matrix can have up to {LARGEST_INVERSE} rows, got {n}")
    if not f.surely(n > 0):
        return input

    # Gauss-Jordan elimination of [Input | I] with partial pivoting. Finished columns are dropped.
    row = f.iota(input.shape, -2)
    identity = f.astype(row == f.iota(input.shape, -1), input.dtype)
    work = f.concat([input, f.broadcast_to(identity, input.shape)], -1)
    for k in range(n):
        best = k + f.argmax(abs(work[..., k:, :1]), -2, keepdims=True)
        work = f.take_along_axis(work, f.where(row == k, best, f.where(row == best, k, row)), -2)
        pivot = work[..., k : k + 1, :1]
        f.require(pivot != 0, "the matrix is singular")
        scaled = work[..., k : k + 1, 1:] / pivot
        work = f.where(row == k, scaled, work[..., 1:] - work[..., :1] * scaled)

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        return -f.matmul(transposed(y), f.matmul(g, transposed(y)))

    return f.custom_gradient(work, (input, gradient))


inverse.reference(lambda input: np.linalg.inv(input))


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
    values = f.pad(f.reshape(x, [-1]), [(0, abs(offset))])
    position = f.arange(values.size)
    return f.where(
        position - position[:, None] == offset,
        values[:, None] if offset >= 0 else values,
        f.full((), padding_value, x.dtype),
    )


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
