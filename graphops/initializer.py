"""First values for parameters. The startup program draws them; `seed` makes that repeatable."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ._errors import BadType
from ._ir.dims import Shape

__all__ = [
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
]


class Initializer(ABC):
    @abstractmethod
    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        """The type and attributes of an op that makes the value. It also gets shape and dtype."""


@dataclass(frozen=True)
class Constant(Initializer):
    """The same value everywhere."""

    value: float = 0.0

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return "fill_constant", {"value": self.value}


@dataclass(frozen=True)
class Uniform(Initializer):
    """Uniform values from `low` to `high`."""

    low: float = -1.0
    high: float = 1.0

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return "uniform_random", {"min": self.low, "max": self.high}


@dataclass(frozen=True)
class Normal(Initializer):
    """Normally distributed values."""

    mean: float = 0.0
    std: float = 1.0

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return "gaussian_random", {"mean": self.mean, "std": self.std}


def _fans(shape: Shape) -> tuple[int, int]:
    """Inputs per output, and the reverse. A matrix is [in, out], a filter [out, in, *window]."""
    if len(shape) <= 2:
        return math.prod(shape[:1]), math.prod(shape[-1:])
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


def _require_numbers(initializer: Initializer, *names: str) -> None:
    for name in names:
        value = getattr(initializer, name)
        if value is None and name.startswith("fan"):
            continue
        if not (isinstance(value, Real) and value < 2**63 and not value < -(2**63)):
            raise BadType(
                f"{type(initializer).__name__}: {name} must be a number, got {value!r:.40}"
            )


def _uniform_with(std: float) -> Uniform:
    return Uniform(-math.sqrt(3) * std, math.sqrt(3) * std)


@dataclass(frozen=True)
class _Xavier(Initializer):
    fan_in: float | None = None
    fan_out: float | None = None
    gain: float = 1.0

    def __post_init__(self) -> None:
        _require_numbers(self, "fan_in", "fan_out", "gain")

    def _std(self, shape: Shape) -> float:
        fan_in, fan_out = _fans(shape)
        return self.gain * math.sqrt(
            2 / max((self.fan_in or fan_in) + (self.fan_out or fan_out), 1)
        )


class XavierUniform(_Xavier):
    """Uniform values with variance gain**2 * 2 / (fan_in + fan_out)."""

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return _uniform_with(self._std(shape)).op(shape)


class XavierNormal(_Xavier):
    """Normal values with variance gain**2 * 2 / (fan_in + fan_out)."""

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return Normal(std=self._std(shape)).op(shape)


@dataclass(frozen=True)
class _Kaiming(Initializer):
    fan_in: float | None = None
    negative_slope: float = 0.0

    def __post_init__(self) -> None:
        _require_numbers(self, "fan_in", "negative_slope")

    def _std(self, shape: Shape) -> float:
        return math.sqrt(2 / (1 + self.negative_slope**2) / max(self.fan_in or _fans(shape)[0], 1))


class KaimingUniform(_Kaiming):
    """Uniform values with variance 2 / ((1 + negative_slope**2) * fan_in), to feed a ReLU."""

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return _uniform_with(self._std(shape)).op(shape)


class KaimingNormal(_Kaiming):
    """Normal values with variance 2 / ((1 + negative_slope**2) * fan_in), to feed a ReLU."""

    def op(self, shape: Shape) -> tuple[str, dict[str, Any]]:
        return Normal(std=self._std(shape)).op(shape)
