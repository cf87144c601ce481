"""Launches bound to their compiled kernels: one call into C runs many of them."""

import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from graphops.formula import Array

from ..schedule.layout import Buffer
from .launch import Launch

_PIECE_WORDS = 7
# The seconds for which C may keep Python from handling a signal, but for the piece in hand.
_PATIENCE = 0.05
# An ndarray's data pointer follows the object header. That is part of NumPy's ABI, and reading it
# in C saves a microsecond for each array.
_OBJECT_HEADER = object.__basicsize__


class Kernels(NamedTuple):
    """The address of each source's function, and the runtime's `run`."""

    addresses: Mapping[str, int]
    run: Callable[..., int]
    threads: int


class Encoded(NamedTuple):
    """A launch whose `words` name buffers by numbers of its own, at the `references`."""

    kernel: int
    words: "array[int]"
    references: list[int]
    pieces: list[tuple[int, ...]]


def encoded(
    launch: Launch, locate: Callable[[Buffer], tuple[int, int]], kernels: Kernels
) -> Encoded:
    words = array("q", launch.arguments(locate, kernels.addresses))
    pieces = list(launch.pieces(kernels.threads))
    return Encoded(kernels.addresses[launch.source], words, launch.references, pieces)


class Table:
    """Each step comes with the place of each of its buffers: an array of the run, and an offset."""

    def __init__(
        self, steps: Iterable[tuple[Sequence[Encoded], Sequence[tuple[int, int]]]], kernels: Kernels
    ) -> None:
        _, self._run, self._threads = kernels
        self._arguments = []
        rows: list[int] = []
        # Where each step's pieces start, and where the last one's end.
        self.starts = [0]
        for launches, places in steps:
            for kernel, unplaced, references, pieces in launches:
                self._arguments.append(words := unplaced[:])
                for at in references:
                    words[at], start = places[words[at]]
                    words[at + 1] += start
                for piece in pieces:
                    rows += kernel, words.buffer_info()[0], *piece
            self.starts.append(len(rows) // _PIECE_WORDS)
        self._pieces = array("q", rows)
        self._address = self._pieces.buffer_info()[0]

    def run(self, arrays: list[Array], first: int, last: int, seconds: Array | None = None) -> None:
        """Run these pieces, and write the time of each in `seconds`."""
        while first < last:
            # C overwrites these with the addresses of the data, so each call needs its own.
            addresses = array("Q", map(id, arrays))
            left = self._run(*self._request(addresses, first, last, seconds), _PATIENCE)
            if left < 0:
                raise MemoryError("a kernel could not allocate its scratch space")
            first = last - left

    def rest(self, arrays: list[Array], first: int) -> Callable[[], object]:
        """A function that runs the pieces from `first` on, and no Python code."""
        addresses = array("Q", map(id, arrays))
        request = self._request(addresses, first, self.starts[-1], None)
        finish = partial(self._run, *request, math.inf)
        # C has only their addresses.
        finish.kept_alive = addresses, arrays  # type: ignore[attr-defined]
        return finish

    def _request(
        self, addresses: "array[int]", first: int, last: int, seconds: Array | None
    ) -> tuple[int | None, ...]:
        """The arguments of the C runtime's `run`, but for its patience."""
        return (
            self._address + first * _PIECE_WORDS * 8,
            last - first,
            *addresses.buffer_info(),
            _OBJECT_HEADER,
            self._threads,
            None if seconds is None else seconds[first:].ctypes.data,
        )
