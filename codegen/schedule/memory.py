"""One arena for a plan's temporaries, in which buffers whose lifetimes are apart share space."""

import bisect
from collections.abc import Callable, Container, Iterable
from operator import attrgetter
from typing import TypeAlias, TypeVar

from .layout import Buffer, Operand

ALIGNMENT = 256
T = TypeVar("T")
# For each step, the temporaries that it is the first to use, and those that it is the last to use.
Lifetimes: TypeAlias = list[tuple[tuple[T, ...], tuple[T, ...]]]


def plan_arena(
    external: Container[Buffer], uses: Iterable[Iterable[Operand]]
) -> tuple[dict[Buffer, int], int]:
    """Each temporary's byte offset, and the arena's size, from the operands of each launch."""
    steps = ([x for x, _ in step if x and x not in external and not x.is_constant] for step in uses)
    return offsets_in_arena(lifetimes(filter(None, steps)), attrgetter("nbytes"))


def lifetimes(uses: Iterable[Iterable[T]]) -> Lifetimes[T]:
    steps = [*map(dict.fromkeys, uses)]
    first = {x: index for index, step in reversed([*enumerate(steps)]) for x in step}
    last = {x: index for index, step in enumerate(steps) for x in step}
    return [
        (tuple(x for x in step if first[x] == index), tuple(x for x in step if last[x] == index))
        for index, step in enumerate(steps)
    ]


def offsets_in_arena(
    steps: Lifetimes[T], bytes_of: Callable[[T], int | None]
) -> tuple[dict[T, int], int]:
    """A temporary whose size is None gets no place."""
    arena, offsets, sizes = _Arena(), dict[T, int](), dict[T, int]()
    for starting, ending in steps:
        for x in starting:
            if (size := bytes_of(x)) is not None:
                # The extra unit keeps equal power-of-two buffers out of the same cache sets.
                size = sizes[x] = (size // ALIGNMENT + 1) * ALIGNMENT
                offsets[x] = arena.take(size)
        for x in ending:
            if x in sizes:
                arena.release(offsets[x], sizes[x])
    return offsets, arena.size


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        gaps, top = self._gaps, self.size
        for i, (start, end) in enumerate(gaps):
            if end - start > size:
                gaps[i] = start + size, end
                return start
            if end - start == size or end == top:
                del gaps[i]
                break
        else:
            start = top
        if start + size > top:
            self.size = start + size
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        i = bisect.bisect(self._gaps, (start, end))
        if i < len(self._gaps) and self._gaps[i][0] == end:
            end = self._gaps.pop(i)[1]
        if i > 0 and self._gaps[i - 1][1] == start:
            i -= 1
            start = self._gaps.pop(i)[0]
        self._gaps.insert(i, (start, end))
