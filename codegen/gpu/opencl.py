"""OpenCLPlace, on PyOpenCL. Its arrays are PyOpenCL's."""

import math
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from graphops import backend
from graphops.backend import BadValue, OutOfMemory, PlaceError, Shape, Unsupported
from graphops.formula import Array, DType, float32, float64

from .launch import Launch
from .matmul import Gemm
from .place import Call, GPUPlace
from .target import BLOCK, Target

# A kernel's arguments are set and then used, and no other thread may come between.
_LOCK = threading.RLock()

# The limits of the OpenCL C specification, "Relative Error as ULPs". They are the same for float32
# and float64, but for division and square roots, which float64 rounds correctly.
_FULL = {"exp": 3, "expm1": 3, "log": 3, "log1p": 2, "sin": 4, "cos": 4, "tanh": 5, "atan2": 6}
_FULL |= {"pow": 16, "erf": 16}
_FULL_FLOAT32 = {**_FULL, "div": 2.5, "sqrt": 3}
_EMBEDDED_FLOAT32 = {**_FULL, "exp": 4, "expm1": 4, "log": 4, "log1p": 4, "div": 3, "sqrt": 4}


@cache
def _pyopencl() -> Any:
    try:
        import pyopencl
        import pyopencl.array
        import pyopencl.tools
    except ImportError as error:
        raise PlaceError(
            f"OpenCLPlace needs PyOpenCL: pip install 'graphops[opencl]' ({error})"
        ) from None
    return pyopencl


def _devices() -> list[Any]:
    cl = _pyopencl()
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.LogicError:
        devices = []
    if not devices:
        raise PlaceError(
            "OpenCLPlace found no device: install your GPU's OpenCL driver, or, to run on the "
            "CPU, PoCL (on Debian and Ubuntu, the package pocl-opencl-icd)"
        )
    return devices


@cache
def _open(device: Any) -> tuple[Any, Any, dict[str, Any]]:
    """The queue, the memory pool and the kernels, which all places on a device share."""
    cl = _pyopencl()
    queue = cl.CommandQueue(cl.Context([device]))
    return queue, cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue)), {}


@cache
def _program(context: Any, source: bytes, options: str) -> Any:
    cl = _pyopencl()
    try:
        return cl.Program(context, source.decode()).build(options)
    except cl.Error as error:
        raise PlaceError(f"the OpenCL compiler failed:\n{str(error)[:2000]}") from None


class OpenCLPlace(GPUPlace):
    """Runs generated OpenCL kernels on device number `index`, counted over all platforms.

    Arrays made on its `queue` can be fed.
    """

    name = "opencl"
    target = Target("opencl")

    def __init__(self, index: int = 0) -> None:
        self._cl, devices = _pyopencl(), _devices()
        self._choose(index, [device.name for device in devices])
        device = devices[index]
        if device.max_work_group_size < BLOCK:
            raise PlaceError(f"OpenCLPlace needs groups of {BLOCK} threads; {device.name} has less")
        self.queue, self._pool, self._kernels = _open(device)
        self.target = replace(self.target, has_float64="cl_khr_fp64" in device.extensions)
        abilities, flags = device.single_fp_config, self._cl.device_fp_config
        exact = abilities & flags.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = "-w -cl-fp32-correctly-rounded-divide-sqrt" if exact else "-w"
        self._identity = str((device.name, device.driver_version))
        self._largest_array = device.max_mem_alloc_size
        # A device that has float64 must keep its subnormals.
        self._flushes = () if abilities & flags.DENORM else (float32,)
        limits = _FULL_FLOAT32 if device.profile == "FULL_PROFILE" else _EMBEDDED_FLOAT32
        self._float32_ulps = {name: limits[name] for name in (_FULL if exact else limits)}

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        dtypes = super().supported_dtypes(op_type)
        return tuple(x for x in dtypes if x != float64 or self.target.has_float64)

    def ulps(self, op_type: str, dtype: DType) -> Mapping[str, float]:
        return dict(_FULL if dtype == float64 else self._float32_ulps)

    def flushes(self, op_type: str, dtype: DType) -> Collection[DType]:
        return self._flushes

    def require_kernel(self, call: backend.Call) -> None:
        if not self.target.has_float64:
            nodes = backend.topological_order(backend.members(call.outputs))
            if any(x.dtype == float64 for x in nodes):
                raise self._needs_float64(f"op {call.op_type}")

    def _needs_float64(self, what: str) -> Unsupported:
        return Unsupported(f"{what} needs float64, which {self.queue.device.name} lacks")

    def holds(self, value: object) -> bool:
        return isinstance(value, self._cl.array.Array) and value.context == self.queue.context

    def upload(self, array: Array) -> Any:
        with self._driver():
            result = self._empty(array.shape, array.dtype)
            if array.size:
                self._cl.enqueue_copy(self.queue, result.base_data, _bytes(array))
        return result

    def download(self, value: Any) -> Array:
        result = np.empty(value.shape, value.dtype)
        if result.size:
            with self._driver():
                self._cl.enqueue_copy(self.queue, _bytes(result), self._memory(value))
        return result

    def duplicate(self, value: Any) -> Any:
        if not value.flags.c_contiguous:
            raise BadValue("an array on an OpenCL device must be C-contiguous to be fed")
        with self._driver():
            result = self._empty(value.shape, value.dtype)
            if value.size:
                self._cl.enqueue_copy(
                    self.queue,
                    result.base_data,
                    value.base_data,
                    byte_count=value.nbytes,
                    src_offset=value.offset,
                )
        return result

    @contextmanager
    def _driver(self) -> Iterator[None]:
        try:
            with _LOCK:
                yield
        except self._cl.Error as error:
            too_large = error.code == self._cl.status_code.INVALID_BUFFER_SIZE
            if too_large or isinstance(error, self._cl.MemoryError):
                raise OutOfMemory(f"{self!r} ran out of memory; use smaller tensors") from None
            raise PlaceError(f"{self!r} failed: {error}") from None

    def _wait(self) -> None:
        self.queue.finish()

    def _obtain(self, sources: Sequence[str]) -> None:
        if not self.target.has_float64 and "double" in self.target.with_prelude(sources):
            raise self._needs_float64("this program")
        super()._obtain(sources)

    def _build(self, unit: str) -> bytes:
        """The driver caches binaries by their source, so what we keep is the kernels' grouping."""
        return unit.encode()

    def _load(self, built: bytes, name: str) -> Any:
        return self._cl.Kernel(_program(self.queue.context, built, self._options), name)

    def _bind(self, launch: Launch | Gemm, offsets: list[int]) -> Call:
        assert isinstance(launch, Launch)
        cl, kernel = self._cl, self._kernels[launch.source]
        grid, block = (launch.blocks * launch.threads,), (launch.threads,)
        words = cl.Buffer(
            self.queue.context,
            cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR,
            hostbuf=np.array([*offsets, *launch.words], np.int64),
        )

        def call(memory: list[Any]) -> None:
            for position, argument in enumerate([*memory, words]):
                kernel.set_arg(position, argument)
            cl.enqueue_nd_range_kernel(self.queue, kernel, grid, block)

        return call

    def _empty(self, shape: Shape, dtype: DType) -> Any:
        nbytes, allocator = math.prod(shape) * dtype.itemsize, self._pool
        if nbytes > self._largest_array:
            raise OutOfMemory(
                f"{self!r} ran out of memory: a tensor needs {nbytes:,} bytes, and the device "
                f"allows {self._largest_array:,} in one buffer; use smaller tensors"
            )
        if nbytes + nbytes // 8 > self._largest_array:
            # The pool rounds a size up by less than an eighth, which could pass the limit.
            self._pool.free_held()
            allocator = self._cl.tools.ImmediateAllocator(self.queue)
        return self._cl.array.Array(self.queue, shape, dtype, allocator=allocator)

    def _memory(self, array: Any) -> Any:
        if array.queue is not None and array.queue != self.queue:
            array.queue.finish()
        is_plain = array.flags.c_contiguous and array.offset == 0
        return (array if is_plain else self.duplicate(array)).base_data


def _bytes(array: Array) -> Array:
    """bfloat16 has no buffer protocol."""
    return array.ravel().view(np.uint8)
