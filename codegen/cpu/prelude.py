"""The C that kernels build on, and the constants of its maths functions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache

from graphops.backend import DTYPES, UFUNCS, is_narrow

from ..c_expr import reducer
from ..rendering import Prelude, render

# The bits of pi that reducing the largest float64 needs, and some to spare.
PI_BITS = 1280
# A minimax fit of (exp(r) - 1 - r) / r^2, which puts expm1 within 1.4e-8 for |r| <= log(2) / 2.
EXP_SERIES_32 = (0.49999997, 0.166665465, 0.0416674316, 0.00836626347, 0.0013871066)


@dataclass(frozen=True)
class FloatFormat:
    bits: int
    digits: int
    bias: int
    exp_terms: tuple[float, ...]
    # The series stops where the next term is under a quarter of the last place.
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
        return [*map(self.literal, self.exp_terms)]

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


@cache
def _tau() -> Fraction:
    """2 * pi, by Machin's formula."""

    def arccot(x: int) -> int:
        odd = range(1, int(PI_BITS / math.log2(x)), 2)
        return sum((-1) ** (n // 2) * ((1 << PI_BITS) // (n * x**n)) for n in odd)

    return Fraction(32 * arccot(5) - 8 * arccot(239), 1 << PI_BITS)


def _turn_pieces() -> list[str]:
    """Of 1 / tau: five of 28 bits, which take the largest float32 below one turn, and the rest."""
    rests = [int(2**226 / _tau()) % (1 << (224 - 28 * i)) for i in range(6)]
    return [((rest - after) / 2**226).hex() for rest, after in zip(rests, [*rests[1:], 0])]


def _turn_table() -> Iterator[str]:
    """The fraction of 2^(16 * k) / tau, as a sum of four float64s, for each k."""
    turns = int(2**PI_BITS / _tau())
    for shift in range(0, 1024 - 52, 16):
        rest = (turns << shift) % 2**PI_BITS
        for _ in range(4):
            yield (term := rest / 2**PI_BITS).hex()
            numerator, denominator = term.as_integer_ratio()
            rest -= (numerator << PI_BITS) // denominator


@cache
def prelude() -> Prelude:
    every = [reducer(name, dtype) for name in UFUNCS for dtype in DTYPES if not is_narrow(dtype)]
    taylor = tuple(1 / math.factorial(n) for n in range(2, 14))
    text = render(
        "cpu/templates/prelude.c.j2",
        floats=[FloatFormat(32, 23, 127, EXP_SERIES_32, 4), FloatFormat(64, 52, 1023, taylor, 10)],
        reducers={how.name: how for how in every}.values(),
        folds={how.part_name: how for how in every}.values(),
        tau=math.tau,
        tau_low=float(_tau() - Fraction(math.tau)),
        turn_pieces=_turn_pieces(),
        turn_table=_turn_table(),
        # (sin(r) - r) / r^3, (cos(r) - 1) / r^2 and 2 * atanh(s) / (s * log(2)), in the square.
        sine_series=[(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)],
        cosine_series=[(-1) ** n / math.factorial(2 * n) for n in range(1, 9)],
        log2_series=[2 / math.log(2) / (2 * n + 1) for n in range(6)],
        # (2^r - 1) / r.
        exp2_series=[math.log(2) ** n / math.factorial(n) for n in range(1, 9)],
    )
    return Prelude(text)
