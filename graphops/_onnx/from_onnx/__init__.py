"""Each of ONNX's ops in terms of declared ops, one module per family."""

from . import (
    control_flow,
    elementwise,
    images,
    indexing,
    layers,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sequences,
    shapes,
    signals,
)
from .model import import_model

__all__ = [
    "control_flow",
    "elementwise",
    "images",
    "import_model",
    "indexing",
    "layers",
    "pooling",
    "quantization",
    "random",
    "recurrent",
    "reductions",
    "resizing",
    "sequences",
    "shapes",
    "signals",
]
