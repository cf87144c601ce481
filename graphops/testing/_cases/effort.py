"""The lengths that an op is tried at: fewer, the more its samples weigh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .sizing import Sizing

# What kernels branch on: whole tiles and one more or less, head sizes, and the limits of a grid.
_TILES = [tile + step for tile in (8, 16, 32, 64, 128, 1024) for step in (-1, 0, 1)]
# Past 65,536, the size leaves the longest tail after any smaller tile.
LONGEST_RAGGED = 65536 + 16383
SIZES = sorted([*_TILES, 48, 80, 96, 256, 8193, 32768, LONGEST_RAGGED, 131072], reverse=True)
# Past a few tiles of any size, and past a whole group of eight of them.
WIDE, TALL = 259, 579
# The steps past which a sample is slow at any size.
DEEP = 80


class Effort(NamedTuple):
    """The lengths of the first sample's sizes, of the later ones' and of reductions."""

    sizes: Sequence[int]
    later: Sequence[int]
    reduced: Sequence[int]
    crossings: int
    # How many sizes, from the innermost, get long rows, ones and triples.
    axes: int = 5
    # Whether the gradient rule is checked on only some of the derived cases.
    is_heavy: bool = False


# By the most that the op's samples may weigh, in steps times sizes, so that no check takes long.
_EFFORTS = {
    700: Effort(SIZES, (8193, 1024, 129, 64), (1536, 12287, 98304), 48),
    1050: Effort(
        [x for x in SIZES if x not in (32768, LONGEST_RAGGED)],
        (WIDE,),
        (1536, 12287),
        32,
        is_heavy=True,
    ),
    1400: Effort(
        (LONGEST_RAGGED, 8193, 1024, 129, 128, 127, 64, 33, 32, 16),
        (1024, 129),
        (1536,),
        32,
        is_heavy=True,
    ),
    math.inf: Effort((8193, 1024, 129, 64, 17), (129,), (), 12, axes=2, is_heavy=True),
}


def weight(samples: Sequence[Sizing]) -> int:
    """Many cases vary no size, so a deep op is heavy even with a single one."""
    return sum(x.steps * max(len(x.of_axes), 3 if x.steps > DEEP else 0) for x in samples)


def effort_for(samples: Sequence[Sizing]) -> Effort:
    own = weight(samples)
    return next(effort for most, effort in _EFFORTS.items() if own <= most)
