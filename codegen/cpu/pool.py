"""Reusing large blocks of memory, because fresh pages cost more to fault in than to compute."""

import os
import threading
from collections import deque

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

    def __init__(self, pool: "Pool", block: Array, size: int) -> None:
        self._pool = pool
        self._block = block
        address = block.__array_interface__["data"][0]
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address + -address % _ALIGNMENT, False),
        }

    def __del__(self) -> None:
        self._pool.give_back(self._block)


class Pool:
    """Keeps the most recently freed blocks, up to a fixed count and size."""

    def __init__(self) -> None:
        self._idle: list[Array] = []
        self._idle_bytes = 0
        self._returned: deque[Array] = deque()
        self._reset_lock()
        os.register_at_fork(after_in_child=self._reset_lock)

    def _reset_lock(self) -> None:
        self._lock = threading.Lock()

    def empty(self, shape: Shape, dtype: DType, size: int) -> Array:
        """An array of `size` bytes that belongs to the caller."""
        block = self._take(size + _ALIGNMENT)
        return np.asarray(_Lease(self, block, size)).view(dtype).reshape(shape)

    def give_back(self, block: Array) -> None:
        # A garbage collection can call this while the same thread holds the lock.
        self._returned.append(block)
        if self._lock.acquire(blocking=False):
            try:
                self._shelve()
            finally:
                self._lock.release()

    def _shelve(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())
            self._idle_bytes += self._idle[-1].size
        while self._idle_bytes > MAX_IDLE_BYTES or len(self._idle) > MAX_IDLE_BLOCKS:
            self._idle_bytes -= self._idle.pop(0).size

    def _take(self, size: int) -> Array:
        with self._lock:
            self._shelve()
            for i in reversed(range(len(self._idle))):
                if size <= self._idle[i].size <= size + size // 4:
                    self._idle_bytes -= self._idle[i].size
                    return self._idle.pop(i)
            # Sizes have moved on, so release as much as is asked for: the peak must not grow.
            released = 0
            while self._idle and released < size:
                released += self._idle.pop(0).size
            self._idle_bytes -= released
        return np.empty(size + size // 16, np.uint8)


POOL = Pool()
