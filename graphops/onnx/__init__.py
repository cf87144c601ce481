"""ONNX models as Programs."""

from .._onnx.from_onnx import import_model
from . import backend

__all__ = ["backend", "import_model"]
