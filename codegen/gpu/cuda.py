"""CUDAPlace, on CuPy. Its arrays are CuPy's, and it works on CuPy's current stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from graphops import GraphOpsError
from graphops.backend import OutOfMemory, PlaceError, Shape, Unsupported
from graphops.formula import FLOAT8, Array, DType, bfloat16, float16, float32, float64

from .launch import Launch
from .loop import VECTOR_BYTES
from .matmul import Gemm
from .place import Call, GPUPlace
from .target import Target

# CuPy's own route to NVRTC is not used, because it always flushes subnormals to zero.
OPTIONS = ("--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--fmad=false")
OLDEST = 80

# cudaDataType_t and cublasComputeType_t. These compute types do not allow TF32.
_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}
_COMPUTE_TYPES = {float32: 68, float64: 70}
_DEFAULT_ALGORITHM = -1
# The cudaError_t and CUresult values of a kernel's faults: a bad address, a time-out, an assert...
_STICKY = {700, 702, 710, *range(714, 720)}


@cache
def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise PlaceError(f"CUDAPlace needs CuPy: pip install 'graphops[cuda]' ({error})") from None
    return cupy


def compile_cubin(source: str, architecture: int) -> bytes:
    """Needs NVRTC, but no device."""
    nvrtc = _cupy().cuda.nvrtc
    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*OPTIONS, "-w", f"-arch=sm_{architecture}"))
        # CuPy drops the last byte, taking it for the end of a string.
        return bytes(nvrtc.getCUBIN(program)) + b"\0"
    except nvrtc.NVRTCError:
        raise PlaceError(f"NVRTC failed:\n{nvrtc.getProgramLog(program)[:2000]}") from None
    finally:
        nvrtc.destroyProgram(program)


class CUDAPlace(GPUPlace):
    """Runs generated CUDA kernels, and cuBLAS, on NVIDIA GPU number `index`."""

    name = "cuda"
    target = Target("cuda", largest_block=1024, has_blas=True)

    def __init__(self, index: int = 0) -> None:
        self._cupy = _cupy()
        cuda = self._cupy.cuda
        try:
            count = cuda.runtime.getDeviceCount()
            version = cuda.nvrtc.getVersion()
        except RuntimeError as error:
            raise PlaceError(
                f"CUDAPlace needs an NVIDIA GPU, its driver and NVRTC; see that nvidia-smi lists "
                f"one, and pip install 'graphops[cuda]' ({error})"
            ) from None
        names = [cuda.runtime.getDeviceProperties(i)["name"].decode() for i in range(count)]
        self._choose(index, names)
        self._device = cuda.Device(index)
        self._architecture = int(self._device.compute_capability)
        if self._architecture < OLDEST:
            raise PlaceError(f"CUDAPlace needs compute capability 8.0; {names[index]} is older")
        self._identity = str((version, self._architecture, OPTIONS))
        self._kernels = _kernels_of(index)

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return tuple(x for x in super().supported_dtypes(op_type) if x not in FLOAT8)

    def holds(self, value: object) -> bool:
        return isinstance(value, self._cupy.ndarray) and value.data.device_id == self.index

    def upload(self, array: Array) -> Any:
        with self._driver():
            result = self._empty(array.shape, array.dtype)
            result.set(np.asarray(array, order="C"))
            # A copy from pinned memory reads it later, when the caller may have refilled it.
            self._wait()
        return result

    def download(self, value: Any) -> Array:
        with self._driver():
            return np.asarray(value.get())

    def duplicate(self, value: Any) -> Any:
        # As integers, because CuPy has few kernels for bfloat16.
        with self._driver():
            return value.view(f"u{value.itemsize}").copy("C").view(value.dtype)

    @contextmanager
    def _driver(self) -> Iterator[None]:
        try:
            with self._device:
                yield
        except GraphOpsError:
            raise
        except MemoryError as error:
            raise OutOfMemory(f"{self!r} ran out of memory; use smaller tensors. {error}") from None
        except RuntimeError as error:
            is_final = getattr(error, "status", None) in _STICKY
            advice = ". CUDA will refuse all further work until the process restarts" * is_final
            raise PlaceError(f"{self!r} failed: {error}{advice}") from None

    def _wait(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def _build(self, unit: str) -> bytes:
        return compile_cubin(unit, self._architecture)

    def _load(self, built: bytes, name: str) -> Any:
        return _module(self.index, built).get_function(name)

    def _bind(self, launch: Launch | Gemm, offsets: list[int]) -> Call:
        if isinstance(launch, Gemm):
            return self._bind_gemm(launch, offsets)
        kernel, grid, block = self._kernels[launch.source], (launch.blocks,), (launch.threads,)
        words = np.array([*offsets, *launch.words], np.int64)
        # CuPy passes an array of one element by value.
        by_value = words.view([("at", np.int64, words.shape)])
        return lambda memory: kernel(grid, block, (*memory, by_value))

    def _bind_gemm(self, gemm: Gemm, offsets: list[int]) -> Call:
        try:
            blas = self._cupy.cuda.cublas
        except ImportError as error:
            raise PlaceError(f"cuBLAS is missing: pip install 'graphops[cuda]' ({error})") from None
        dtypes = [x.buffer.dtype for x in gemm.operands if x.buffer]
        one, zero = np.ones(1, dtypes[2]), np.zeros(1, dtypes[2])
        # cuBLAS is column-major, so it is asked for the transposed product.
        sizes = [*(int(gemm.matrices[i].transposed) for i in (1, 0)), gemm.n, gemm.m, gemm.k]
        layouts = [
            (_DATA_TYPES[t], x.leading, x.batch_stride) for t, x in zip(dtypes, gemm.matrices)
        ]
        starts = [offset * dtype.itemsize for offset, dtype in zip(offsets, dtypes)]
        how = gemm.batch, _COMPUTE_TYPES[dtypes[2]], _DEFAULT_ALGORITHM

        def call(memory: list[Any]) -> None:
            a, b, c = ((x.ptr + at, *layout) for x, at, layout in zip(memory, starts, layouts))
            handle = self._device.cublas_handle
            blas.gemmStridedBatchedEx(
                handle, *sizes, one.ctypes.data, *b, *a, zero.ctypes.data, *c, *how
            )

        return call

    def _empty(self, shape: Shape, dtype: DType) -> Any:
        if dtype in FLOAT8:
            raise Unsupported(f"CUDAPlace keeps tensors in CuPy arrays, which have no {dtype}")
        return self._cupy.ndarray(shape, dtype)

    def _memory(self, array: Any) -> Any:
        is_plain = array._c_contiguous and array.data.ptr % VECTOR_BYTES == 0
        return (array if is_plain else self.duplicate(array)).data


@cache
def _kernels_of(device: int) -> dict[str, Any]:
    return {}


@cache
def _module(device: int, cubin: bytes) -> Any:
    module = _cupy().cuda.function.Module()
    module.load(cubin)
    return module
