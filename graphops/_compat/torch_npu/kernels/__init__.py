"""The ops that the device computes itself, one module per family. The rest are decomposed."""

from . import elementwise, indexing, layers, losses, reductions
from .table import KERNELS

__all__ = ["KERNELS", "elementwise", "indexing", "layers", "losses", "reductions"]
