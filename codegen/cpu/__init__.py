"""The CPU target: steps become C kernels (`loop`, `along`, `matmul`) that `place` runs."""

from .place import CPUPlace

__all__ = ["CPUPlace"]
