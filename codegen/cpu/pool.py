"""Reusing large blocks of memory, because fresh pages cost more to fault in than to compute."""

import os
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from graphops.backend import Shape
from graphops.formula import Array, DType

# The C library's allocator reuses smaller blocks well enough.
SMALLEST_BYTES = 1 << 16
MAX_IDLE_BYTES = 1 << 30
MAX_IDLE_BLOCKS = 256
_ALIGNMENT = 64


class _Lease:
    """The base of a pooled array. It dies with the last view of that array, and not before."""

    # It runs no Python code, in which a KeyboardInterrupt would be lost.
    __del__ = property(attrgetter("_give_back"))
    _give_back: Callable[[], object] = tuple

    def __init__(self, block: Array, size: int, returned: deque[Array]) -> None:
        self._give_back = partial(returned.append, block)
        address = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address + -address % _ALIGNMENT, False),
        }


class Pool:
    """Keeps the most recently freed blocks, up to a fixed count and size."""

    def __init__(self) -> None:
        self._idle: list[Array] = []
        # By the bit length of their size: the blocks freed since the last one was taken.
        self._returned: dict[int, deque[Array]] = {}
        self._reset_lock()
        os.register_at_fork(after_in_child=self._reset_lock)

    def _reset_lock(self) -> None:
        self._lock = threading.Lock()

    def empty(self, shape: Shape, dtype: DType, size: int) -> Array:
        """An array of `size` bytes that belongs to the caller."""
        with self._lock:
            self._shelve()
            block = self._take(size + _ALIGNMENT)
            bits = block.size.bit_length()
            if bits not in self._returned:
                self._returned[bits] = deque(maxlen=min(MAX_IDLE_BYTES >> bits, MAX_IDLE_BLOCKS))
        return np.asarray(_Lease(block, size, self._returned[bits])).view(dtype).reshape(shape)

    def _shelve(self) -> None:
        for returned in filter(None, self._returned.values()):
            while returned:
                self._idle.append(returned.popleft())
            del self._idle[:-MAX_IDLE_BLOCKS]
            self._release(sum(map(len, self._idle)) - MAX_IDLE_BYTES)

    def _take(self, size: int) -> Array:
        for i in reversed(range(len(self._idle))):
            if size <= self._idle[i].size <= size + size // 4:
                return self._idle.pop(i)
        # Sizes have moved on, so release as much as is asked for: the peak must not grow.
        self._release(size)
        return np.empty(size + size // 16, np.uint8)

    def _release(self, size: int) -> None:
        while self._idle and size > 0:
            size -= self._idle.pop(0).size


POOL = Pool()
