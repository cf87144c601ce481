"""A stand-in for the calls that CUDAPlace makes to CuPy, which is as lazy as CUDA allows.

Work waits in its stream until someone waits for that stream. A copy reads pageable memory at once,
and pinned memory when its turn comes. After a fault every call fails. It runs no CUDA code: each
launch calls `Driver.kernel`.
"""

import ctypes
import math
from collections import deque
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16

# cudaDataType_t, and the cublasComputeType_t values that do not allow TF32.
DATA_TYPES = {0: "float32", 1: "float64", 2: "float16", 14: bfloat16}
COMPUTE_TYPES = {68: "float32", 70: "float64"}


class CUDARuntimeError(RuntimeError):
    status = 700


class Stream:
    def __init__(self, driver):
        self.driver, self.work = driver, deque()

    def __enter__(self):
        self.driver.streams.append(self)
        return self

    def __exit__(self, *_):
        self.driver.streams.pop()

    def add(self, work):
        self.driver.require_health()
        self.work.append(work)

    def synchronize(self):
        while self.work and not self.driver.has_faulted:
            self.work.popleft()()
        self.driver.require_health()


class Device:
    compute_capability, cublas_handle = "90", 1

    def __init__(self, driver, index):
        self.driver, self.index = driver, index

    def __enter__(self):
        self.driver.devices.append(self.index)

    def __exit__(self, *_):
        self.driver.devices.pop()


class DeviceArray:
    """`host` is its memory, which only queued work may touch."""

    def __init__(self, shape, dtype, host=None):
        self.host = host = self.driver.allocate(shape, np.dtype(dtype)) if host is None else host
        self.shape, self.dtype, self.itemsize = host.shape, host.dtype, host.itemsize
        self._c_contiguous = host.flags.c_contiguous
        device = self.driver.devices[-1]
        self.data = SimpleNamespace(ptr=host.ctypes.data, device_id=device, host=host)

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        is_pinned = any(np.shares_memory(array, x) for x in self.driver.pinned_arrays)
        source = array if is_pinned else array.copy()
        self.driver.stream.add(lambda: np.copyto(self.host, source))

    def get(self):
        self.driver.stream.synchronize()
        return self.host.copy()

    def view(self, dtype):
        return type(self)(None, None, self.host.view(dtype))

    def __getitem__(self, index):
        return type(self)(None, None, self.host[index])

    def copy(self, order):
        result = self.driver.ndarray(self.shape, self.dtype)
        self.driver.stream.add(lambda: np.copyto(result.host, self.host))
        return result


class Driver:
    """Takes the place of the module `cupy`. `kernel` gets the arrays of each launch."""

    __version__ = "fake"

    def __init__(self, kernel):
        self.kernel, self.has_faulted, self.largest = kernel, False, 1 << 30
        self.streams, self.devices = [Stream(self)], [0]
        self.pinned_arrays, self._blocks = [], []
        self.ndarray = type("ndarray", (DeviceArray,), {"driver": self})
        module = SimpleNamespace(load=len, get_function=lambda name: self._launch)
        self.cuda = SimpleNamespace(
            Device=lambda index: Device(self, index),
            Stream=lambda: Stream(self),
            get_current_stream=lambda: self.stream,
            function=SimpleNamespace(Module=lambda: module),
            cublas=SimpleNamespace(gemmStridedBatchedEx=self._gemm),
            runtime=SimpleNamespace(
                getDeviceCount=lambda: 2, getDeviceProperties=lambda index: {"name": b"fake"}
            ),
            nvrtc=SimpleNamespace(
                getVersion=lambda: "fake",
                createProgram=lambda source, *_: source,
                compileProgram=lambda program, options: None,
                getCUBIN=str.encode,
                destroyProgram=len,
            ),
        )

    @property
    def stream(self):
        return self.streams[-1]

    def pinned(self, array):
        self.pinned_arrays.append(array)
        return array

    def require_health(self):
        if self.has_faulted:
            raise CUDARuntimeError("cudaErrorIllegalAddress")

    def allocate(self, shape, dtype):
        """Aligned, and filled with NaN. It is never freed: queued work may hold its address."""
        self.require_health()
        if (nbytes := math.prod(shape) * dtype.itemsize) > self.largest:
            raise MemoryError(f"Out of memory allocating {nbytes:,} bytes")
        self._blocks.append(block := np.full(nbytes + 256, 0xFF, "uint8"))
        return np.ndarray(shape, dtype, block, -block.ctypes.data % 256)

    def _launch(self, grid, block, arguments):
        *pointers, by_value = arguments
        assert by_value.size == 1 and 0 < block[0] <= 1024 and 0 < grid[0] < 1 << 31
        assert all(x.device_id == self.devices[-1] and x.ptr % 16 == 0 for x in pointers)
        assert all(x.host.flags.c_contiguous for x in pointers)
        self.stream.add(lambda: self.kernel(*(x.host for x in pointers)))

    def _gemm(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        """Column-major, with the scalars read from the host during the call."""
        a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        wide = np.dtype(COMPUTE_TYPES[compute])
        alpha, beta = (_at(address, wide, 1)[0] for address in (alpha, beta))

        def matrices(address, code, leading, stride, rows, columns):
            assert leading >= rows
            dtype = np.dtype(DATA_TYPES[code])
            flat = _at(address, dtype, (batch - 1) * stride + (columns - 1) * leading + rows)
            strides = [dtype.itemsize * step for step in (stride, 1, leading)]
            return np.ndarray((batch, rows, columns), dtype, flat.view("uint8"), 0, strides)

        left = matrices(*a, k, m).mT if turn_a else matrices(*a, m, k)
        right = matrices(*b, n, k).mT if turn_b else matrices(*b, k, n)
        out = matrices(*c, m, n)

        def work():
            product = alpha * (left.astype(wide) @ right.astype(wide))
            out[...] = product + beta * out if beta else product

        self.stream.add(work)


def _at(address, dtype, count):
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)
