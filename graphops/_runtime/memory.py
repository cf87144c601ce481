"""Memory that kernels are handed: NumPy's, or a device's own."""

import math
import operator
import weakref
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from .._dtypes import Array, DType, uint8
from .._errors import BadType, PlaceError
from .._ir.dims import Shape


class Allocator(Protocol):
    """What a device supplies. Addresses are integers, and `data` is a flat array of uint8."""

    def allocate(self, nbytes: int, /) -> int: ...

    def free(self, address: int, /) -> object: ...

    def write(self, address: int, data: Array, /) -> object: ...

    def read(self, address: int, data: Array, /) -> object: ...


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """As in NumPy, `strides` are in bytes, and a view keeps its `base` alive."""

    address: int
    shape: Shape
    dtype: DType
    strides: tuple[int, ...]
    base: object = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def dense_strides(shape: Shape, itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class HostMemory:
    def empty(self, shape: Shape, dtype: DType) -> Any:
        return np.empty(shape, dtype)

    def view(self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape) -> Any:
        return np.ndarray(shape, dtype, block, offset, strides)

    def write(self, target: Any, array: Array) -> None:
        target[...] = array

    def read(self, source: Any) -> Array:
        return np.asarray(source)


class DeviceMemory(HostMemory):
    """Copies only whole, dense arrays."""

    def __init__(self, place: str, allocator: Allocator) -> None:
        needed = ("allocate", "free", "write", "read")
        if missing := [name for name in needed if not callable(getattr(allocator, name, None))]:
            raise BadType(f"the memory of place {place} has no method {', '.join(missing)}")
        self._place, self._allocator = place, allocator

    def empty(self, shape: Shape, dtype: DType) -> DeviceArray:
        nbytes = max(math.prod(shape) * dtype.itemsize, 1)
        address = self._ask("allocate", nbytes)
        if not isinstance(address, int | np.integer):
            raise PlaceError(
                f"place {self._place} gave {address!r}, not an address, for {nbytes:,} bytes"
            )
        strides = dense_strides(shape, dtype.itemsize)
        array = DeviceArray(operator.index(address), shape, dtype, strides, self)
        weakref.finalize(array, self._allocator.free, array.address).atexit = False
        return array

    def view(self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape) -> Any:
        return DeviceArray(block.address + offset, shape, dtype, strides, block)

    def write(self, target: Any, array: Array) -> None:
        if array.size:
            self._ask("write", target.address, np.ravel(array).view(uint8))

    def read(self, source: Any) -> Array:
        array = np.empty(source.shape, source.dtype)
        if array.size:
            self._ask("read", source.address, array.reshape(-1).view(uint8))
        return array

    def _ask(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._allocator, method)(*arguments)
        except Exception as error:
            raise PlaceError(f"{method} of place {self._place} raised {error!r}") from error
