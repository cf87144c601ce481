"""What a user can choose about a run of generated cases."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from .._errors import BadType, BadValue


@dataclass(frozen=True)
class Options:
    """`check_op` says what each one means."""

    seed: int = 0
    cases: Sequence[str] = ("*",)
    shapes: Sequence[Any] = ()
    sizes: Mapping[str, Any] = field(default_factory=dict)
    strict: bool = False
    finite: bool = False
    backward: bool = True
    in_place: bool = False
    fail_fast: bool = False
    budget: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.seed, Integral):
            raise BadType(f"the seed must be an integer, got {self.seed!r}")
        if isinstance(self.cases, str):
            object.__setattr__(self, "cases", (self.cases,))
        if not isinstance(self.shapes, list | tuple) or any(type(x) is int for x in self.shapes):
            object.__setattr__(self, "shapes", (self.shapes,))
        if not isinstance(self.sizes, Mapping):
            raise BadType(f"sizes must be a dict such as {{'K': [64, 128]}}, got {self.sizes!r}")
        if self.budget is not None and not (
            isinstance(self.budget, int | float) and self.budget > 0
        ):
            raise BadValue(f"the budget must be a number of seconds above 0, got {self.budget!r}")
        if self.budget is not None and self.budget > sys.float_info.max:
            object.__setattr__(self, "budget", math.inf)

    @property
    def hurries(self) -> bool:
        """Whether the run may end early, so that the most telling cases should come first."""
        return self.fail_fast or self.budget is not None
