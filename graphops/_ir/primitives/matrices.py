"""Gaussian elimination on stacks of square matrices: row orders, factors and triangular solves."""

from dataclasses import dataclass

import numpy as np

from ..._dtypes import Array, int64
from ..dims import broadcast_shapes
from ..rounding import Format, roundings, total
from ..tensor import Args, SlicedAxes, Tensor, no_rule
from .movement import transpose
from .reductions import AlongAxes, contract
from .scalars import arange, astype, where

# The rows of a triangular solve that take all the earlier ones in one product.
_BLOCK = 32


@dataclass(frozen=True)
class Elimination(AlongAxes):
    """`axes` are the last two. The first argument has the square matrices."""

    def cost(self, node: Tensor) -> float:
        return node.size * node.args[0].shape[-1] / 2


@dataclass(frozen=True)
class Pivots(Elimination):
    """The order that partial pivoting gives the rows, as a column of positions."""

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        work = args[0].copy()
        order: Array = np.indices((*work.shape[:-1], 1), int64)[-2]
        stack = np.indices(work.shape[:-2], sparse=True)
        for k in range(work.shape[-1]):
            best = k + np.abs(work[..., k:, k]).argmax(-1)
            for rows in (work, order):
                rows[..., k, :], rows[*stack, best] = (
                    rows[*stack, best].copy(),
                    rows[..., k, :].copy(),
                )
            _eliminate(work, k)
        return order

    # Its result is never a float.
    gradient = float_error = no_rule

    def doubt(self, node: Tensor, value: Array, args: Args) -> None:
        """Rows that rounding could exchange are equally good pivots, and give the same solution."""

    def cost(self, node: Tensor) -> float:
        return super().cost(node) * node.shape[-2]


@dataclass(frozen=True)
class Factor(Elimination):
    """A = L @ U without pivoting. L has ones on its diagonal, and is stored below U."""

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        work = args[0].copy()
        for k in range(work.shape[-1]):
            _eliminate(work, k)
        return work

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        below = _depth(node)
        lower = where(below > 0, node, astype(below == 0, node.dtype))
        upper = where(below > 0, 0, node)
        inner = where(
            below > 0,
            _product(_mirrored(lower), where(below > 0, g, 0)),
            _product(where(below > 0, 0, g), _mirrored(upper)),
        )
        half = _mirrored(substitute(upper, _mirrored(inner), lower=False))
        return substitute(_mirrored(lower), half, lower=False)

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array:
        """The factors are exact for a nearby matrix, and move with it as their derivatives say."""
        lower, upper = np.tril(value, -1) + np.eye(value.shape[-1]), np.triu(value)
        nearby = args[0].radius + _residual(np.abs(lower), np.abs(upper), format)
        relative = _inverse_size(lower) @ nearby @ _inverse_size(upper.mT).mT
        return np.asarray(np.abs(lower) @ np.tril(relative, -1) + np.triu(relative) @ np.abs(upper))


@dataclass(frozen=True)
class Substitute(Elimination):
    """The X with A @ X = B, where only the lower triangle of A is read. The stacks broadcast."""

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return _substituted(*args)

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor:
        a = node.args[0]
        back = substitute(_mirrored(a), g, lower=False)
        return back if position else where(_depth(a) < 0, 0, -_product(back, _mirrored(node)))

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes | None:
        return [None, axis] if axis == node.ndim - 1 else super().slice_rule(node, axis)

    def float_error(self, node: Tensor, value: Array, args: Args, format: Format) -> Array:
        (a, b), size = args, np.abs(value)
        residual = _residual(np.tril(np.abs(a.value)), size, format)
        residual = residual + b.radius + np.tril(a.radius) @ size
        return np.asarray(_inverse_size(a.value) @ residual + format.rounding(size))

    def shaky(self, node: Tensor, args: Args) -> Array | None:
        # Whether an infinity survives or becomes NaN depends on the order of the steps.
        return total([super().shaky(node, args), np.isinf(args[1].value).any(-2, keepdims=True)])


def _eliminate(work: Array, k: int) -> None:
    """Replace column k below its pivot by the multipliers. A zero pivot counts as one."""
    pivot = work[..., k, k, None, None]
    work[..., k + 1 :, k, None] /= np.where(pivot == 0, 1, pivot)
    work[..., k + 1 :, k + 1 :] -= work[..., k + 1 :, k, None] * work[..., None, k, k + 1 :]


def _substituted(a: Array, b: Array) -> Array:
    x = np.array(np.broadcast_to(b, np.broadcast_shapes((*a.shape[:-1], 1), b.shape)), order="C")
    # NumPy's products are far slower for rows that are read backwards.
    a = np.ascontiguousarray(a)
    for start in range(0, x.shape[-2], _BLOCK):
        rows = slice(start, start + _BLOCK)
        x[..., rows, :] -= a[..., rows, :start] @ x[..., :start, :]
        for i in range(x.shape[-2])[rows]:
            x[..., None, i, :] -= a[..., None, i, start:i] @ x[..., start:i, :]
            x[..., i, :] /= a[..., i, i, None]
    return x


def _inverse_size(lower: Array) -> Array:
    return np.abs(_substituted(lower, np.eye(lower.shape[-1])))


def _residual(left: Array, right: Array, format: Format) -> Array:
    """What rounding may leave over when factors of these sizes are solved for."""
    return format.rounding(left @ right, float(roundings(left.shape[-1])) / 2 + 1)


def _depth(a: Tensor) -> Tensor:
    """How far each element lies below the diagonal."""
    positions = arange(a.shape[-1])
    return positions[:, None] - positions


def _mirrored(a: Tensor) -> Tensor:
    return transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def _product(a: Tensor, b: Tensor) -> Tensor:
    return contract(a[..., None], b[..., None, :, :], -2)[..., 0, :]


def pivots(a: Tensor) -> Tensor:
    return Tensor(Pivots((a.ndim - 2, a.ndim - 1)), (a,), (*a.shape[:-1], 1), int64)


def factor(a: Tensor) -> Tensor:
    return Tensor(Factor((a.ndim - 2, a.ndim - 1)), (a,), a.shape, a.dtype)


def substitute(a: Tensor, b: Tensor, *, lower: bool) -> Tensor:
    """For arguments of one rank and dtype. An upper triangle is a lower one, read backwards."""
    if not lower:
        return substitute(a[..., ::-1, ::-1], b[..., ::-1, :], lower=True)[..., ::-1, :]
    shape = broadcast_shapes((*a.shape[:-1], 1), b.shape)
    return Tensor(Substitute((a.ndim - 2, a.ndim - 1)), (a, b), shape, a.dtype)
