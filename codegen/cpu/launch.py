"""A kernel with its run-time arguments, laid out as `walk.c.j2` reads them."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from graphops.formula import Scalar

from ..schedule.layout import Axis, Buffer, Operand, ceil_div

# Less work than this, in simple operations on elements, does not repay a hand-over to a thread.
SLICE_WORK = 1 << 16
# A thread does this much in a tenth of a second or so.
PIECE_WORK = 1 << 29
_HEADER_WORDS = 12


@dataclass(eq=False)
class Slot(Buffer):
    """A callee's buffer: an entry in the table that its caller passes, and a byte offset."""

    location: tuple[int, int] = field(kw_only=True)


@dataclass
class Launch:
    """`source` defines one function, named `kernel`. Walks list their slowest axis first."""

    source: str
    operands: list[Operand]
    lanes: Sequence[int]
    steps: Sequence[int]
    sizes: Sequence[int]
    walks: Sequence[Sequence[Axis]]
    tasks: int
    work: int
    scalars: Sequence[Scalar] = field(default_factory=list)
    phases: int = 1
    scratch_bytes: int = 0
    callees: Sequence["Launch"] = ()

    @property
    def sources(self) -> list[str]:
        return [self.source, *(source for callee in self.callees for source in callee.sources)]

    @property
    def references(self) -> list[int]:
        """Where `arguments` has what `locate` gave: the array, and in the next word the offset."""
        return [_HEADER_WORDS + 4 * i for i, x in enumerate(self.operands) if x.buffer]

    def pieces(self, threads: int) -> Iterator[tuple[int, ...]]:
        """The last words of each `Launch` of `runtime.c`. A run can be stopped between them."""
        each = max(self.tasks * PIECE_WORK // max(self.work, 1), 1) * threads
        for phase, first in product(range(self.phases), range(0, self.tasks, each)):
            tasks = min(each, self.tasks - first)
            slices = max(min(tasks, self.work * tasks // self.tasks // SLICE_WORK), 1)
            yield tasks, slices, phase, self.scratch_bytes, first

    def arguments(
        self, locate: Callable[[Buffer], tuple[int, int]], addresses: Mapping[str, int]
    ) -> list[int]:
        """The words of `Arguments`. `locate` gives a buffer's array, and its byte offset there."""
        body: list[int] = []
        for (buffer, offset), lane, step in zip(self.operands, self.lanes, self.steps, strict=True):
            if buffer is None:
                body += [0, offset, lane, step]
            else:
                array, start = buffer.location if isinstance(buffer, Slot) else locate(buffer)
                body += [array, start + offset * buffer.dtype.itemsize, lane, step]
        starts = [_HEADER_WORDS + len(body)]
        body += [_bits(x) if isinstance(x, float) else x for x in self.scalars]
        starts.append(_HEADER_WORDS + len(body))
        table = len(body)
        body += [0] * len(self.callees)
        for i, callee in enumerate(self.callees):
            body[table + i] = _HEADER_WORDS + len(body)
            body += [addresses[callee.source], callee.tasks, callee.phases]
            body += callee.arguments(locate, addresses)
        for walk in self.walks:
            starts.append(_HEADER_WORDS + len(body))
            for extent, strides in reversed(walk):
                body += [extent, *strides] if extent > 1 else []
            body.append(0)
        return [*_filled(self.sizes, 6), *_filled(starts, 6), *body]


def _bits(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


def _filled(words: Sequence[int], count: int) -> list[int]:
    return [*words, *[0] * (count - len(words))]


def tiled(
    outer: Sequence[Axis], width: int, tile: int, operands: int, inner: Sequence[Axis] = ()
) -> list[Axis]:
    """The walk over `outer`, the tiles, and `inner`. An extra offset is the tile's first lane."""
    before, after = ([Axis(n, (*strides, 0)) for n, strides in axes] for axes in (outer, inner))
    return [*before, Axis(ceil_div(width, tile), (0,) * operands + (tile,)), *after]
