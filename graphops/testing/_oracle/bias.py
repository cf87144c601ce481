"""One-sided rounding, which no bound shows because each error is under one ulp."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..._dtypes import Array, DType, convert, float64
from ..._ir.evaluate import evaluate
from ..._ir.rounding import ValueWithError, format_of
from ..._ir.tensor import Tensor, topological_order
from .steps import half_steps, intermediates

SIDES = ("toward zero", "away from zero", "downward", "upward")
# So many independent roundings do not fall on one side by chance.
MANY = 32
ENOUGH = 1 << 14
_BLOCK = ENOUGH + ENOUGH // 4


class Bias:
    """Which way results were rounded, where the arithmetic was far finer than their dtype."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype
        self._count = 0
        # By side: the results that miss the nearest value there, and those clearly not there.
        self._misses, self._exceptions = np.zeros((2, len(SIDES)), int)
        self._missed: list[Array] = []

    def add(self, got: Array, right: ValueWithError) -> None:
        if right.error is None:
            return
        for start in range(0, got.size, _BLOCK):
            if self._count > ENOUGH:
                return
            self._add(*(x.flat[start : start + _BLOCK] for x in (got, right.value, right.error)))

    def _add(self, got: Array, value: Array, error: Array) -> None:
        with np.errstate(all="ignore"):
            value = value.astype(float64, copy=False)
            spacing = format_of(self.dtype).spacing(value)
            sharp = (error * 16 < spacing) & np.isfinite(value)
            value, error, spacing = value[sharp], error[sharp], spacing[sharp]
            got, nearest = got[sharp].astype(float64), convert(value, self.dtype).astype(float64)
            # Anything further off than a neighbour is not a matter of rounding.
            miss = np.where(np.abs(got - nearest) <= spacing, got - nearest, 0)
            self._count += miss.size
            self._misses += _by_side(miss, value, 0)
            self._exceptions += _by_side(value - got, value, 2 * error)
            self._exceptions += np.count_nonzero(np.abs(got - value) > spacing + 2 * error)
            self._missed.append(got[miss != 0])

    @property
    def missed(self) -> int:
        return int(self._misses[2:].sum())

    @property
    def problem(self) -> str:
        """Truncation misses the nearest value half of the time, and always on the same side."""
        if self.missed < max(MANY, self._count / 5) or self._misses.max() < 0.98 * self.missed:
            return ""
        return (
            f"{self.name} is rounded {SIDES[self._misses.argmax()]}, not to nearest: "
            f"{self._misses.max():,} of {self._count:,} elements miss the nearest {self.dtype} "
            "on that side"
        )

    @property
    def is_directed(self) -> bool:
        """Whether each of many different results is the very neighbour on that side.

        A factor that is a little off cannot do that: in ulps, its effect doubles across a binade.
        """
        if not self.problem or self._exceptions[self._misses.argmax()]:
            return False
        missed = np.unique(np.concatenate(self._missed))
        return len(missed) >= 2 * MANY and bool(np.ptp(np.abs(np.frexp(missed)[0])) > 0.3)


def _by_side(offset: Array, value: Array, beyond: Array | float) -> list[int]:
    outward = offset * np.sign(value)
    return [int(np.count_nonzero(x > beyond)) for x in (-outward, outward, -offset, offset)]


def shared_steps(outputs: Sequence[Tensor], feeds: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
    """Half intermediates that round to few different values, with those values."""
    steps = [*(half_steps(outputs) & intermediates(outputs))]
    halves = (convert(np.asarray(v), x.dtype) for x, v in zip(steps, evaluate(steps, feeds)))
    return {
        x: half for x, half in zip(steps, halves) if len(np.unique(half.astype(float64))) < MANY
    }


def rounded_in_turn(
    outputs: Sequence[Tensor], feeds: Mapping[Tensor, Array]
) -> Iterator[dict[Tensor, Array]]:
    """Every half intermediate, as a kernel has it that rounds each: with the constants, or not."""
    steps = half_steps(outputs) & intermediates(outputs)
    for chosen in (steps, {x for x in steps if x.ndim}):
        rounded: dict[Tensor, Array] = {}
        for x in filter(chosen.__contains__, topological_order(outputs)):
            rounded[x] = convert(np.asarray(evaluate([x], {**feeds, **rounded})[0]), x.dtype)
        yield rounded
