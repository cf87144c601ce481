"""Each of ATen's ops in terms of declared ops, one module per family."""

from . import elementwise, indexing, layers, losses, reductions
from .table import CONVERTERS

__all__ = ["CONVERTERS", "elementwise", "indexing", "layers", "losses", "reductions"]
