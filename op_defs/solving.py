"""Linear systems, inverses, determinants and Cholesky factors."""

from functools import cache
from typing import Any

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Tensor

from .linalg import transposed

B, M, N, K = size("B", 2), size("M", 5), size("N", 3), size("K", 4)


def _near(noise: Array, shift: int) -> Array:
    """Close to an identity matrix whose rows are rolled, so well conditioned at any size."""
    rows, columns = (1, 1, *noise.shape)[-2:]
    ones = np.roll(np.eye(rows, columns), shift, axis=0)
    return noise / (2 * max(rows, 1)) + ones.reshape(noise.shape[-2:])


def _general(*shape: int) -> Any:
    """The large entries lie off the diagonal, so that rows must be swapped."""
    return draw(shape, -1, 1, then=lambda noise: _near(noise, 1))


def _triangular(*shape: int) -> Any:
    """With values in both triangles, so that reading the wrong one shows."""
    return draw(shape, -1, 1, then=lambda noise: 3 * _near(noise, 0))


def _positive_definite(*shape: int) -> Any:
    def symmetric(noise: Array) -> Array:
        is_square = noise.ndim > 1 and noise.shape[-1] == noise.shape[-2]
        return 3 * _near(noise + noise.mT if is_square else noise, 0)

    return draw(shape, -1, 1, then=symmetric)


def _diagonal(a: Tensor) -> Tensor:
    return f.diagonal(a, 0, -2, -1)


def _depth(a: Tensor) -> Tensor:
    """How far each element lies below the diagonal."""
    return f.iota(a.shape, -2) - f.iota(a.shape, -1)


def _with_unit_diagonal(a: Tensor) -> Tensor:
    return f.where(_depth(a) == 0, 1, a)


def _identity(a: Tensor) -> Tensor:
    return f.astype(_depth(a) == 0, a.dtype)


def _solution(a: Tensor, b: Tensor) -> Tensor:
    """By elimination with partial pivoting, for matrices `b`."""
    order, factors = f.lu(a)
    f.require(
        b.ndim >= 2 and b.shape[-2] == a.shape[-1],
        f"matrices of shape {list(a.shape)} do not fit right-hand sides of shape {list(b.shape)}",
    )
    f.require(_diagonal(factors) != 0, "the matrix is singular")
    rank = max(a.ndim, b.ndim)
    rows = f.take_along_axis(b[(None,) * (rank - b.ndim)], order[(None,) * (rank - a.ndim)], -2)
    half = f.solve_triangular(_with_unit_diagonal(factors), rows, lower=True)
    backward = cache(lambda g: _solution(transposed(a), g))
    return f.custom_gradient(
        f.solve_triangular(factors, half, lower=False),
        (a, lambda g, x: -f.matmul(backward(g), transposed(x))),
        (b, lambda g, x: backward(g)),
    )


@op(
    inputs=["X", "Y"],
    samples=[
        sample(_general(M, M), (M, K)),
        sample(_general(B, 1, N, N), (size("H", 4), N, K)),
        sample(_general(B, N, N), (B, N)),
        sample(_general(B, M, M), (M,)),
    ],
)
def solve(x: Tensor, y: Tensor) -> Tensor:
    """The Out with X @ Out = Y, for up to 4096 rows. A pivot of exactly zero is an error.

    Y holds vectors if it has one axis, or X's shape without the last. Leading axes broadcast.
    """
    x = f.astype(x, f.result_type(x, y))
    if y.ndim == 1 or (y.ndim > 0 and f.shapes_agree(y.shape, x.shape[:-1])):
        return _solution(x, y[..., None])[..., 0]
    return _solution(x, y)


@solve.reference
def _(x: Array, y: Array) -> Array:
    has_vectors = y.ndim == 1 or y.shape == x.shape[:-1]
    return np.linalg.solve(x, y[..., None])[..., 0] if has_vectors else np.linalg.solve(x, y)


@op(
    inputs=["X", "Y"],
    samples=[
        sample(_triangular(M, M), (M, K)),
        sample(_triangular(B, 1, N, N), (size("H", 4), N, K), upper=False, transpose=True),
        sample(_triangular(B, M, M), (M, 1), upper=False, unitriangular=True),
    ],
)
def triangular_solve(
    x: Tensor,
    y: Tensor,
    *,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> Tensor:
    """The Out with T @ Out = Y, where T is a triangle of X, or the transpose of that triangle.

    With `unitriangular`, T's diagonal is ones. A zero on it is an error. Leading axes broadcast.
    """
    f.require(x.ndim >= 2, f"expected square matrices, got shape {list(x.shape)}")
    x = _with_unit_diagonal(x) if unitriangular else x
    f.require(_diagonal(x) != 0, "the matrix is singular: its diagonal has a zero")
    return f.solve_triangular(transposed(x) if transpose else x, y, lower=upper == transpose)


@triangular_solve.reference
def _(x: Array, y: Array, *, upper: bool, transpose: bool, unitriangular: bool) -> Array:
    t = np.triu(x) if upper else np.tril(x)
    t = np.where(np.eye(x.shape[-1], dtype=bool), 1, t) if unitriangular else t
    return np.linalg.solve(t.mT if transpose else t, y)


@op(inputs="Input", outputs="Output", samples=[sample(_general(M, M)), sample(_general(B, N, N))])
def inverse(input: Tensor) -> Tensor:
    """The inverse of each matrix of up to 4096 rows. A pivot of exactly zero is an error."""
    f.require(input.ndim >= 2, f"expected square matrices, got shape {list(input.shape)}")

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        return -f.matmul(transposed(y), f.matmul(g, transposed(y)))

    return f.custom_gradient(_solution(input, _identity(input)), (input, gradient))


inverse.reference(lambda input: np.linalg.inv(input))


def _adjugate(upper: Tensor) -> Tensor:
    """det(U) * inverse(U) of the upper triangle, or the limit of that if U is singular.

    The limit is from the inverse W with ones for the zero pivots: the column of the first such
    pivot, times the row of the last, times the entries of W that link each to the next.
    """
    is_zero = _diagonal(upper)[..., None] == 0
    regular = f.where(is_zero & (_depth(upper) == 0), 1, upper)
    w = f.solve_triangular(regular, _identity(upper), lower=False)
    number = f.where(is_zero, f.cumsum(f.astype(is_zero, f.int32), -2), 0)
    count = f.max(number, -2, keepdims=True)
    column = f.sum(f.where(transposed(number) == 1, w, 0), -1, keepdims=True)
    row = f.sum(f.where(is_zero & (number == count), w, 0), -2, keepdims=True)
    links = f.where(is_zero & (transposed(number) == number + 1), w, 1)
    limit = f.prod(links, (-2, -1), keepdims=True) * column * row
    return f.prod(_diagonal(regular), -1)[..., None, None] * f.where(count > 0, limit, w)


@op(
    type="determinant",
    inputs="Input",
    samples=[sample(_general(B, M, M)), sample(_general(K, K))],
)
def det(input: Tensor) -> Tensor:
    """The determinant of each matrix of up to 4096 rows. A singular one has a gradient too."""
    order, factors = f.lu(input)
    inversions = (_depth(input) < 0) & (order > transposed(order))
    sign = 1 - f.sum(f.astype(inversions, f.int32), (-2, -1)) % 2 * 2

    def gradient(g: Tensor, y: Tensor) -> Tensor:
        lower = _with_unit_diagonal(factors)
        rows = f.solve_triangular(transposed(lower), transposed(_adjugate(factors)), lower=False)
        return (g * sign)[..., None, None] * f.scatter_add(rows, order, -2, input.shape[-1])

    # Adding zero keeps a singular matrix from giving -0.
    return f.custom_gradient(sign * f.prod(_diagonal(factors), -1) + 0, (input, gradient))


det.reference(lambda input: np.linalg.det(input))


@op(samples=[sample(_positive_definite(M, M)), sample(_positive_definite(B, N, N), upper=True)])
def cholesky(x: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle L with L @ L^T = X, or with `upper` its transpose, for up to 4096 rows.

    X is taken as (X + X^T) / 2, so its gradient is symmetric. It must be positive definite.
    """
    f.require(
        x.ndim >= 2 and x.shape[-1] == x.shape[-2],
        f"expected square matrices, got shape {list(x.shape)}",
    )
    _, factors = f.lu(x + (transposed(x) - x) / 2, pivoting=False)
    pivots = _diagonal(factors)[..., None]
    f.require(~(pivots <= 0), "the matrix is not positive definite")
    root = f.where(_depth(x) > 0, 0, factors / f.sqrt(pivots))
    return root if upper else transposed(root)


cholesky.reference(lambda x, *, upper: np.linalg.cholesky((x + x.mT) / 2, upper=upper))
