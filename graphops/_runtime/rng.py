"""The key from which each run's random ops draw."""

import random

import numpy as np

from .._arguments import entry_point
from .._dtypes import Array, int64

_generator = random.Random()


@entry_point
def seed(value: int) -> None:
    """Make the random ops of the runs that follow repeatable."""
    _generator.seed(int(value))


def next_key() -> Array:
    return np.array(_generator.getrandbits(62), int64)
