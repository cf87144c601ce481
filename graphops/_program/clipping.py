"""Limits on gradients, for an optimiser's `grad_clip`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from .._arguments import checked_number, entry_point
from .._dtypes import compute_type, promote
from .._errors import BadValue
from .variable import Variable


class GradientClip(ABC):
    @entry_point
    def __call__(
        self, params_grads: Sequence[tuple[Variable, Variable]]
    ) -> list[tuple[Variable, Variable]]:
        """The `(parameter, gradient)` pairs, with the gradients clipped."""
        gradients = self._clipped([g for _, g in params_grads]) if params_grads else []
        return [(x, g) for (x, _), g in zip(params_grads, gradients)]

    @abstractmethod
    def _clipped(self, gradients: list[Variable]) -> list[Variable]: ...


class ClipGradByValue(GradientClip):
    """Limit each element to [min, max]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self._max = checked_number("max", max, least=-math.inf)
        self._min = -self._max if min is None else checked_number("min", min, least=-math.inf)
        if self._min > self._max:
            raise BadValue(f"min, {self._min}, is above max, {self._max}")

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return [g.clip(self._min, self._max) for g in gradients]


class ClipGradByNorm(GradientClip):
    """Scale each gradient whose L2 norm is above `clip_norm` down to that."""

    def __init__(self, clip_norm: float) -> None:
        self._limit = _checked_norm(clip_norm)

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return [g._op("clip_by_norm", max_norm=self._limit) for g in gradients]


class ClipGradByGlobalNorm(GradientClip):
    """Scale all gradients by one factor, so that together their L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self._limit = _checked_norm(clip_norm)

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        # The squares of a half type would overflow.
        dtype = compute_type(promote(*(g.dtype for g in gradients)))
        squares = [g._as(dtype).square().sum() for g in gradients]
        norm = squares[0]._builder._apply("sum", {"X": squares}).sqrt()
        factor = self._limit / norm.clip(min=self._limit)
        return [(g * factor)._as(g.dtype) for g in gradients]


def _checked_norm(clip_norm: float) -> float:
    if checked_number("clip_norm", clip_norm) == 0:
        raise BadValue("clip_norm must be above 0")
    return float(clip_norm)
