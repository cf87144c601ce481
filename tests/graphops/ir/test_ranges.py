import random

import numpy as np
import pytest

from graphops import formula as f
from graphops._ir.effects import Effects, recording
from graphops._ir.evaluate import evaluate
from graphops._ir.ranges import is_within
from graphops._ir.tensor import placeholder

WHOLE, REAL = placeholder((8,), f.int64), placeholder((8,), f.float64)
FEEDS = {
    WHOLE: np.array([-(2**63), 2**63 - 1, -1, 0, 3, 7, 8, 100]),
    REAL: np.array([np.nan, np.inf, -np.inf, -0.5, 2.5, 7.99, 1e300, -1e300]),
}


def checks_of(index, size):
    with recording(effects := Effects()):
        f.checked_index(index, size)
    return len(effects.checks)


@pytest.mark.parametrize(
    ("index", "least_size"),
    [
        (f.arange(8), 8),
        (f.arange(8)[::-1] + 2, 10),
        (f.argsort(REAL), 8),
        (f.maximum(f.minimum(WHOLE, 4), 0), 5),
        (f.cast(f.minimum(f.maximum(REAL, 0), 6), f.int64), 7),
    ],
)
def test_an_index_that_must_fit_is_not_checked(index, least_size):
    assert (checks_of(index, least_size), checks_of(index, least_size - 1)) == (0, 1)


@pytest.mark.parametrize(
    "index",
    [
        WHOLE,
        f.minimum(WHOLE, 4),
        # The sum wraps.
        f.minimum(f.maximum(WHOLE, 0) + 1, 4),
        # NaN passes both limits, and becomes 0.
        f.cast(f.minimum(f.maximum(REAL, 1), 6), f.int64) + -1,
    ],
)
def test_an_index_that_may_not_fit_is_checked(index):
    assert evaluate([index], FEEDS)[0].min() < 0
    assert checks_of(index, 8) == 1


def random_index(rng, depth):
    if not depth:
        return rng.choice([WHOLE, f.arange(8), f.argsort(REAL)])
    x, number = random_index(rng, depth - 1), rng.choice([-3, 0, 0, 1, 5, 7, 2**62])
    other = rng.choice([number, random_index(rng, depth // 2)])
    real = f.cast(x, f.float64) if rng.random() < 0.5 else REAL
    return rng.choice(
        [
            f.minimum(x, other),
            f.maximum(x, other),
            x + other,
            x[::-1],
            f.cast(f.minimum(f.maximum(real, rng.randint(-1, 3)), number), f.int64),
        ]
    )


def test_what_is_said_to_fit_does():
    rng, proven = random.Random(0), 0
    for _ in range(1000):
        index, size = random_index(rng, rng.randint(1, 4)), rng.choice([1, 6, 8, 16])
        if is_within(index, size):
            [values] = evaluate([index], FEEDS)
            assert values.min() >= 0 and values.max() < size
            proven += 1
    assert proven > 100
