"""Each of ATen's ops in terms of declared ops, one module per family."""

from . import elementwise, indexing, layers, losses, pooling, reductions, views
from .table import CONVERTERS, GRAPH_CONVERTERS

__all__ = [
    "CONVERTERS",
    "GRAPH_CONVERTERS",
    "elementwise",
    "indexing",
    "layers",
    "losses",
    "pooling",
    "reductions",
    "views",
]
