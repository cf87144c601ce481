"""Learning-rate schedules. Give one to an optimiser, and call its `step` between runs."""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from .._arguments import checked_count, checked_number, entry_point
from .._errors import BadValue

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LinearWarmup",
    "NoamDecay",
    "PiecewiseDecay",
    "StepDecay",
]


class LRScheduler(ABC):
    """A subclass gives `get_lr`. `last_epoch` counts the calls of `step`, and is 0 at first.

    To resume, pass the last one that was completed.
    """

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1) -> None:
        self.base_lr = self.last_lr = checked_number("learning_rate", learning_rate)
        self.last_epoch = checked_count("last_epoch", last_epoch, least=-1)
        self.step()

    def __call__(self) -> float:
        """The rate that the next run uses."""
        return self.last_lr

    def step(self, epoch: int | None = None) -> None:
        """Move on by one, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else checked_count("epoch", epoch, 0)
        self.last_lr = checked_number("the result of get_lr", self.get_lr())

    @abstractmethod
    def get_lr(self) -> float:
        """The rate for `last_epoch`."""


class PiecewiseDecay(LRScheduler):
    """`values[0]` before epoch `boundaries[0]`, then `values[1]` before the next, and so on."""

    @entry_point
    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1
    ) -> None:
        self._boundaries = [checked_count("a boundary", x, least=0) for x in boundaries]
        self._values = [checked_number("a value", x) for x in values]
        if self._boundaries != sorted(self._boundaries) or len(values) != len(boundaries) + 1:
            raise BadValue(
                f"expected rising boundaries and one more value, got {boundaries} and {values}"
            )
        super().__init__(self._values[0], last_epoch)

    def get_lr(self) -> float:
        return self._values[bisect.bisect(self._boundaries, self.last_epoch)]


class StepDecay(LRScheduler):
    """The rate is multiplied by `gamma` once in `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._step_size = checked_count("step_size", step_size)
        self._gamma = checked_number("gamma", gamma, below=1)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        return self.base_lr * self._gamma ** (self.last_epoch // self._step_size)


class ExponentialDecay(StepDecay):
    """The rate is multiplied by `gamma` at each epoch."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(learning_rate, 1, gamma, last_epoch)


class CosineAnnealingDecay(LRScheduler):
    """A cosine, which falls from `learning_rate` to `eta_min` in `T_max` epochs."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        self._half_period = checked_count("T_max", T_max)
        self._lowest = checked_number("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self._half_period)) / 2
        return self._lowest + (self.base_lr - self._lowest) * height


class NoamDecay(LRScheduler):
    """A linear rise for `warmup_steps`, then learning_rate / sqrt(d_model * epoch)."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._width = checked_count("d_model", d_model)
        self._warmup = checked_count("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch)

    def get_lr(self) -> float:
        risen = min(self.last_epoch / self._warmup, 1)
        return self.base_lr * risen / math.sqrt(self._width * max(self.last_epoch, self._warmup))


class LinearWarmup(LRScheduler):
    """A line from `start_lr` to `end_lr` for `warmup_steps`, then `learning_rate` begins."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = PiecewiseDecay([], [checked_number("learning_rate", learning_rate)])
        self._afterwards = learning_rate
        self._warmup = checked_count("warmup_steps", warmup_steps)
        self._end = checked_number("end_lr", end_lr)
        super().__init__(checked_number("start_lr", start_lr), last_epoch)

    def get_lr(self) -> float:
        if self.last_epoch < self._warmup:
            return self.base_lr + (self._end - self.base_lr) * self.last_epoch / self._warmup
        self._afterwards.step(self.last_epoch - self._warmup)
        return self._afterwards()
