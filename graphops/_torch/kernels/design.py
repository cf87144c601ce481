"""The sizes and values at which a kernel is tried."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from ...testing._cases.design import stepped
from ...testing._cases.values import AT_SIZE, FORWARD_ONLY, ONE_SIGNED, ORDINARY
from .sizes import Sizes, Values

# What kernels branch on: whole tiles and one more or less, and the limits of a block and a grid.
INNERMOST = (1, 8, 15, 16, 17, 32, 33, 64, 65, 127, 128, 129, 256, 1024, 1025, 8193, 32768, 81919)
OTHERS = (1, 16, 33, 128, 1025, 81919)
LONG_ROW, LONGEST_ROW = 5003, 131072
# The work of an ordinary case, and the most of any.
SMALL, LARGE = 1 << 13, 1 << 18
# An online softmax or a split sum meets these only past its first block.
IN_LATER_BLOCKS = ("masked", "nan-deep", "winners")
_SHORT = (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 256, 512, 1024)


class Point(NamedTuple):
    sizes: Values
    pattern: str = ""


class Design:
    """Each family goes from small to large, so that a slow kernel is found out in time."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.names = sizes, [*sizes.all]

    def families(self, patterns: Sequence[str]) -> list[list[Point]]:
        """`patterns` are those of single inputs, such as masks and labels."""
        base, wide = self.base, self._grown(self.least, stepped(self.names, 67), LARGE // 4)
        found: list[Iterable[Point]] = [
            self._innermost(),
            self._long_rows(),
            self._together(),
            self._others(),
            (Point(sizes, x) for sizes, x in product((base, wide), patterns)),
            (Point(base, x) for x in ORDINARY),
            (Point(base, x) for x in FORWARD_ONLY),
        ]
        return [[*family] for family in found]

    @cached_property
    def least(self) -> Values:
        """Two of each, or as few more as the reference takes. One would hide a wrong stride."""
        sizes = {name: self.sizes.allowed(name, x) for name, x in self.sizes.example.items()}
        # Twice, as an input may shrink only after another has.
        for name in self.names[::-1] * 2:
            shorter = (self._with(sizes, name, x) for x in _SHORT if x < max(sizes[name], 3))
            sizes = next((x for x in shorter if self._work(x) < math.inf), sizes)
        return sizes

    @cached_property
    def base(self) -> Values:
        """Small, odd, and all different."""
        lengths = zip(self.names, (37, *range(3, 2 * len(self.names) + 3, 2)))
        wanted = ((name, max(x, self.least[name] + 1)) for name, x in lengths)
        return self._grown(self.least, wanted, SMALL)

    def _innermost(self) -> Iterator[Point]:
        for name, length in product(self.names[:1], INNERMOST):
            yield from self._alone(name, length, [ONE_SIGNED * (length == 8193)])

    def _others(self) -> Iterator[Point]:
        for length, name in product(OTHERS, self.names[1:]):
            yield from self._alone(name, length, ["", *IN_LATER_BLOCKS[1:] * (length == 1025)])

    def _long_rows(self) -> Iterator[Point]:
        for name in self.names[:1]:
            yield from self._alone(name, LONG_ROW, AT_SIZE[:3])
            yield from self._alone(name, LONGEST_ROW, IN_LATER_BLOCKS)
            yield from self._alone(name, LONG_ROW, AT_SIZE[3:])

    def _together(self) -> Iterator[Point]:
        orders = (self.names, self.names[::-1]) if len(self.names) > 1 else ()
        for length, names in product((16, 33, 64, 129, 128, 259), orders):
            yield Point(self._grown(self.least, stepped(names, length), LARGE // 2))

    def _alone(self, name: str, length: int, patterns: Sequence[str]) -> Iterator[Point]:
        """If that is too much work, then at a half of the length as often as needed."""
        while True:
            sizes = self._with(self.base if length < 64 else self.least, name, length)
            if self._work(sizes) <= self._cap(LARGE):
                yield from (Point(sizes, pattern) for pattern in patterns)
                return
            if length < 256:
                return
            length = length // 2 | length % 2

    def _grown(self, sizes: Values, changes: Iterable[tuple[str, int]], cap: int) -> Values:
        for name, length in changes:
            changed = self._with(sizes, name, length)
            sizes = changed if self._work(changed) <= self._cap(cap) else sizes
        return sizes

    def _with(self, sizes: Values, name: str, length: int) -> Values:
        return sizes | {name: self.sizes.allowed(name, length)}

    def _cap(self, work: int) -> float:
        """Parameters may make even the least case large."""
        return max(work, 3 * self._work(self.least))

    def _work(self, sizes: Values) -> float:
        sketch = self.sizes.reference.sketch(self.sizes.shapes(sizes))
        return sketch.work if sketch else math.inf
