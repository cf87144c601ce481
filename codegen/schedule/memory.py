"""One arena for a plan's temporaries, in which buffers whose lifetimes are apart share space."""

import bisect
from collections import defaultdict
from collections.abc import Container, Iterable

from .layout import Buffer, Operand

ALIGNMENT = 256


def plan_arena(
    external: Container[Buffer], uses: Iterable[Iterable[Operand]]
) -> tuple[dict[Buffer, int], int]:
    """Each temporary's byte offset, and the arena's size, from the operands of each launch."""
    temporaries = [
        dict.fromkeys(x for x, _ in step if x and x not in external and not x.is_constant)
        for step in uses
    ]
    last_use = {buffer: index for index, step in enumerate(temporaries) for buffer in step}
    ending: defaultdict[int, list[Buffer]] = defaultdict(list)
    for buffer, index in last_use.items():
        ending[index].append(buffer)

    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    for index, step in enumerate(temporaries):
        for buffer in step:
            if buffer not in offsets:
                offsets[buffer] = arena.take(_padded_size(buffer))
        for buffer in ending[index]:
            arena.release(offsets[buffer], _padded_size(buffer))
    return offsets, arena.size


def _padded_size(buffer: Buffer) -> int:
    # The extra unit keeps equal power-of-two buffers out of the same cache sets.
    return (buffer.nbytes // ALIGNMENT + 1) * ALIGNMENT


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        for i, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.size:
                self._gaps[i : i + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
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
