"""The inverses of the sigmoid and of the error function, and the gamma functions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphops import draw, op, sample
from graphops import formula as f
from graphops.formula import Array, Tensor

from .unary import as_float, real

# The Bernoulli numbers, by their index. From FAR on, the asymptotic series need no more of them.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_FAR = 10
_SAMPLES = [sample((3, 7)), sample(draw((3, 7), 0, 30))]


@op(
    domain=(0, 1),
    samples=[sample((3, 7)), sample(draw((3, 7), -0.5, 1.5), eps=0.125)],
    special={"eps": [0.0]},
)
def logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    """log(X / (1 - X)), with X limited to [eps, 1 - eps]. With eps = 0, X is not limited."""
    f.require(0 <= eps <= 0.5, f"eps must be 0 to 0.5, got {eps}")
    p = f.where(x < eps, eps, f.where(x > 1 - eps, 1 - eps, x)) if eps else x
    # Where there is no value there is no slope, although 1 / (p * (1 - p)) would give one.
    variance = f.where((p < 0) | (p > 1), math.nan, p * (1 - p))
    return f.custom_gradient(f.log(p / (1 - p)), (p, lambda g, y: g / variance))


@logit.reference
def _(x: Array, *, eps: float) -> Any:
    p = np.clip(x, eps, 1 - eps) if eps else x
    return np.log(p) - np.log1p(-p)


@op(domain=(-1, 1), samples=[sample((3, 7)), sample(draw((3, 7), 0.99, 1))])
def erfinv(x: Tensor) -> Tensor:
    """The inverse of the error function. It is infinite at -1 and 1, and NaN beyond."""
    return f.erfinv(x)


@erfinv.reference
def _(x: Array) -> Any:
    erf, erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))
    size = np.abs(x)
    y = np.sqrt(-np.log1p(-size * size) * np.pi / 4)
    # Newton's method on log(erfc(y)), which is nearly a parabola.
    for _ in range(6):
        tail = erfc(y)
        excess = np.where(size < 0.5, size - erf(y), tail - (1 - size))
        y = y + np.log1p(excess / (1 - size)) * tail * np.exp(y * y) * np.sqrt(np.pi) / 2
    return np.copysign(np.where(size == 1, np.inf, y), x)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Lowest power first."""
    *rest, second, last = coefficients
    return reduce(lambda total, c: total * x + c, reversed(rest), last * x + second)


def _zeta_from_2(power: int) -> float:
    """The sum of n ** -power for n >= 2. Its tail is by the Euler-Maclaurin formula."""
    end = 2.0 * _FAR
    terms = [n**-power for n in range(2, int(end))]
    terms += [end ** (1 - power) / (power - 1), end**-power / 2]
    terms += [
        b * math.comb(power + k - 2, k - 1) / k * end ** (1 - power - k)
        for k, b in _BERNOULLI.items()
    ]
    return math.fsum(terms)


# lgamma(2 + t) / t, to float64's precision for |t| <= 1/2.
_AROUND_2 = [1 - np.euler_gamma, *((-1) ** k * _zeta_from_2(k) / k for k in range(2, 26))]


def _lgamma_of_positive(x: Tensor) -> Tensor:
    """A small x is brought near 2 by whole steps, which keeps the zeros at 1 and 2 exact."""
    whole = f.rint(x)
    t = x - whole
    factors = (f.where(whole > k, k + t, 1) for k in range(2, _FAR))
    steps = f.where(whole > 1, f.log(reduce(Tensor.__mul__, factors)), -f.log1p(t))
    near = t * _polynomial(t, _AROUND_2) + steps - f.where(whole == 0, f.log(x), 0)
    series = _polynomial(1 / (x * x), [b / (k * (k - 1)) for k, b in _BERNOULLI.items()]) / x
    stirling = (x - 0.5) * (f.log(x) - 1) + (series + (math.log(math.tau) - 1) / 2)
    return f.where(x < _FAR, near, stirling)


@real(samples=_SAMPLES)
def lgamma(x: Tensor) -> Tensor:
    """log |Gamma(X)|. It is infinite at 0 and at the negative integers. Integers give float32."""
    x = as_float(x)
    size = abs(x)
    direct = _lgamma_of_positive(size)
    sine = f.sin(math.pi * abs(x - f.rint(x)))
    reflected = -f.log(sine / math.pi) - (f.log(size) + direct)
    value = f.where((x < 0) & (size < math.inf), reflected, direct)
    return f.custom_gradient(value, (x, lambda g, y: g * digamma(x)))


@lgamma.reference
def _(x: Array) -> Any:
    is_pole = (x <= 0) & (x == np.floor(x))
    return np.where(is_pole, np.inf, np.vectorize(math.lgamma, [float])(np.where(is_pole, 1, x)))


@real(samples=_SAMPLES)
def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`. It is NaN at the negative integers. Integers give float32."""
    x = as_float(x)
    mirrored = f.where(x < 0, 1 - x, x)
    far = mirrored + _FAR
    inverse = 1 / far
    series = _polynomial(inverse**2, [0, *(b / k for k, b in _BERNOULLI.items())])
    steps = reduce(Tensor.__add__, (1 / (mirrored + k) for k in reversed(range(1, _FAR))))
    value = f.log(far) - (inverse / 2 + series + steps) - 1 / mirrored
    angle = math.pi * f.where(x < 0, x - f.rint(x), 0.5)
    reflection = f.where(angle == 0, math.nan, math.pi * f.cos(angle) / f.sin(angle))
    return f.where(x < 0, value - reflection, value)


@digamma.reference
def _(x: Array) -> Any:
    z = np.where(x < 0, 1.0 - x, x)
    # The expansion about the midpoint, 64 steps further on.
    far = z + 63.5
    value = np.log(far) + far**-2 / 24 - far**-4 * 7 / 960 + far**-6 * 31 / 8064
    value = value - sum(1 / (z + k) for k in range(63, 0, -1)) - 1 / z
    fraction = x - np.rint(x)
    reflected = np.where(fraction == 0, np.nan, value - np.pi / np.tan(np.pi * fraction))
    return np.where(x < 0, reflected, value)
