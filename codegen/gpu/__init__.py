"""One GPU schedule, rendered in two dialects.

`loop`, `scan_sort` and `matmul` turn the steps of a plan into launches, and `place` runs them. The
kernels' text is the same for CUDA and OpenCL: only the prelude and the driver calls differ.
"""

from .cuda import CUDAPlace
from .opencl import OpenCLPlace

__all__ = ["CUDAPlace", "OpenCLPlace"]
