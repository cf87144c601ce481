"""At a kink or a tie, a kernel may give any valid subgradient, and not only the declared one."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..._dtypes import Array, float64, is_float
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Tensor, topological_order
from .compare import outside
from .oracle import Oracle
from .steps import is_step

NUDGE = 2.0**-36
PATIENCE = 12
FAR = 2.0**1000


def has_kinks(gradients: Sequence[Tensor]) -> bool:
    order = topological_order(gradients)
    return any(is_step(node) and any(is_float(x.dtype) for x in node.args) for node in order)


def ramp(size: int) -> Array:
    """A push that breaks every tie in the order of the elements, as stable rules do."""
    return 1 + np.arange(size) / min(max(size, 1), 1024)


def nudged(x: Array, push: Array) -> Array:
    return np.asarray(x + push * NUDGE * np.where(x == 0, 1, np.abs(x)))


class Subgradients:
    """The gradients that the rule gives right beside the inputs, where no tie is left.

    `inputs`, `gradients`, `got` and `right` have one entry for each differentiated tensor.
    """

    def __init__(
        self,
        feeds: Mapping[Tensor, Array],
        inputs: Sequence[Tensor],
        gradients: Sequence[Tensor],
        got: Sequence[Array],
        right: Sequence[ValueWithError],
    ) -> None:
        self._feeds, self._inputs, self._gradients = feeds, inputs, gradients
        self._x, self._got = _joined([feeds[x] for x in inputs]), _joined(got)
        self._right = _joined([each.value for each in right])
        self._bound = _joined([each.radius for each in right])
        self._wrong = _joined([*map(outside, got, right)]) > 0

    def valid(self, *, jointly: bool) -> list[Array]:
        """Which elements differ from the rule, and yet belong to a valid subgradient."""
        with np.errstate(all="ignore"):
            valid = self._within_reach()
            if jointly and valid.any():
                valid &= self._adds_up()
        return self._split(valid)

    def _within_reach(self) -> Array:
        """Push the unexplained elements off their kinks, either way, until no more are reached."""
        rng = np.random.default_rng(0)
        low = high = self._right
        unexplained, idle = self._wrong, 0
        push = ramp(self._x.size)
        while unexplained.any() and idle < PATIENCE:
            for nearby in (self._nudged(push), self._nudged(-push)):
                low, high = np.fmin(low, nearby), np.fmax(high, nearby)
            jumps = high - low > 1e-4 * np.maximum(np.abs(low), np.abs(high))
            slack = self._bound + np.where(jumps, self._rounding(low, high), 0)
            reached = jumps & (low - slack <= self._got) & (self._got <= high + slack)
            idle = 0 if (unexplained & reached).any() else idle + 1
            unexplained = unexplained & ~reached
            if not (unexplained & jumps).any() and idle > 2:
                break
            push = rng.uniform(-1, 1, self._x.shape) * np.where(unexplained, 64, 1)
        return np.asarray(self._wrong & ~unexplained)

    def _adds_up(self) -> Array:
        """Tied elements may share a gradient in any way, but the shares must have its total.

        Moving equal values together keeps them tied, so what jumps then is a kink of their own.
        """
        sign = np.where(self._x < 0, -1.0, 1.0)
        leeway = self._bound + self._rounding(self._got, self._right)
        for nearby in (self._nudged(sign), self._nudged(-sign)):
            leeway = leeway + np.abs(nearby - self._right)
        _, tie = np.unique(np.abs(self._x), return_inverse=True)
        judged = np.isfinite(leeway)
        excess = np.bincount(tie, np.where(judged, sign * (self._got - self._right), 0))
        return np.asarray(np.abs(excess) <= np.bincount(tie, np.where(judged, leeway, 0)))[tie]

    def _rounding(self, a: Array, b: Array) -> Array:
        eps = max(format_of(x.dtype).eps for x in self._inputs)
        return np.asarray(max(4 * eps, 1e-8) * np.maximum(np.abs(a), np.abs(b)))

    def _nudged(self, push: Array) -> Array:
        # Infinities tie too, as in a fully masked row.
        moved = nudged(np.clip(self._x, -FAR, FAR), push)
        feeds = {**self._feeds, **dict(zip(self._inputs, self._split(moved)))}
        oracle = Oracle(self._gradients, feeds)
        return _joined([oracle.whole(dx).value for dx in self._gradients])

    def _split(self, flat: Array) -> list[Array]:
        parts = np.split(flat, np.cumsum([x.size for x in self._inputs])[:-1])
        return [part.reshape(x.shape) for part, x in zip(parts, self._inputs)]


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.ravel(array).astype(float64) for array in arrays])
