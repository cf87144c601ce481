"""What the schedule may assume of a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ..rendering import Prelude, render

BLOCK = 256


@dataclass(frozen=True)
class Target:
    """The sizes are not read from the device, so that it cannot change the order of a sum."""

    dialect: str
    largest_block: int = BLOCK
    has_float64: bool = True
    has_blas: bool = False
    # Enough threads to fill a large GPU.
    threads: int = 1 << 18
    # Below this many elements a launch costs more than its work, so the plainest kernel serves.
    small: int = 1 << 15
    # Offsets from here on need 64 bits. The margin is for loops that overshoot their end.
    wide: int = 1 << 30

    def with_prelude(self, kernels: Sequence[str]) -> str:
        return _prelude(self.dialect).before(kernels)


@cache
def _prelude(dialect: str) -> Prelude:
    return Prelude(render(f"gpu/templates/{dialect}.j2"))
