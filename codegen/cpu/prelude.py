"""The C that kernels build on, and the constants of its maths functions."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cache

from graphops.backend import DTYPES, UFUNCS, is_narrow

from ..c_expr import reducer
from ..rendering import Prelude, render

# 1 / (2 * pi), times 2^226.
TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB


@dataclass(frozen=True)
class FloatFormat:
    bits: int
    digits: int
    bias: int
    # The series stop where the next term is under a quarter of the last place.
    exp_degree: int
    log_terms: int

    log2_e = 1 / math.log(2)

    @property
    def name(self) -> str:
        return f"f{self.bits}"

    def literal(self, value: float) -> str:
        return repr(float(value)) if self.bits == 64 else f"{float(f'{value:.9g}')!r}f"

    @property
    def log_2_high(self) -> float:
        """Short enough that its product with any exponent is exact."""
        scale = 1 << (self.digits // 2)
        return round(math.log(2) * scale) / scale

    @property
    def log_2_low(self) -> float:
        return float(Decimal(2).ln() - Decimal(self.log_2_high))

    @property
    def exp_series(self) -> list[str]:
        """(exp(r) - 1 - r) / r^2."""
        return [self.literal(1 / math.factorial(n)) for n in range(2, self.exp_degree + 1)]

    @property
    def log_series(self) -> list[str]:
        """(2 * atanh(s) - 2 * s) / s^3, in powers of s^2."""
        return [self.literal(2 / (2 * n + 3)) for n in range(self.log_terms)]

    @property
    def exp_low(self) -> int:
        return math.floor(-(self.bias + self.digits) * math.log(2))

    @property
    def exp_high(self) -> int:
        return math.ceil((self.bias + 1) * math.log(2))

    @property
    def saturation(self) -> int:
        """Past this, 1 is lost beside exp(x)."""
        return math.ceil((self.digits + 4) * math.log(2))


def _turn_pieces() -> list[str]:
    """Five of 28 bits, which take the largest float32 below one turn, and then the rest."""
    rests = [TURNS_PER_RADIAN % (1 << (224 - 28 * i)) for i in range(6)]
    return [((rest - after) / 2**226).hex() for rest, after in zip(rests, [*rests[1:], 0])]


@cache
def prelude() -> Prelude:
    every = [reducer(name, dtype) for name in UFUNCS for dtype in DTYPES if not is_narrow(dtype)]
    text = render(
        "cpu/templates/prelude.c.j2",
        floats=[FloatFormat(32, 23, 127, 7, 4), FloatFormat(64, 52, 1023, 13, 10)],
        reducers={how.name: how for how in every}.values(),
        tau=math.tau,
        turn_pieces=_turn_pieces(),
        # (sin(r) - r) / r^3, in powers of r^2.
        sine_series=[(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 7)],
    )
    return Prelude(text)
