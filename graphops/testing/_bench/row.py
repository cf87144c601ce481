"""The figures at one shape."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    shape: str
    # What must be read and written, and the arithmetic if the formula is known.
    bytes: int
    flops: int | None
    # The seconds that the roofline allows.
    least: float | None
    # The time of one call in each round, by name. The kernel under test comes first.
    seconds: Mapping[str, Sequence[float]]

    def ratio(self, other: str) -> list[float]:
        """The three quartiles, over the rounds, of the kernel's speed-up over `other`."""
        pairs = zip(self.seconds[other], next(iter(self.seconds.values())))
        return statistics.quantiles((theirs / own for theirs, own in pairs), method="inclusive")


def in_units(seconds: float) -> str:
    units = (1, "s"), (1e-3, "ms"), (1e-6, "us")
    scale, unit = next((x for x in units if seconds >= 0.9995 * x[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}"
