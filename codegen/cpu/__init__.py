"""The CPU target: steps become C kernels (`loop`, `scan_sort`, `matmul`) that `place` runs."""

from .place import CPUPlace

__all__ = ["CPUPlace"]
