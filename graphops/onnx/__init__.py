"""ONNX models as Programs, and Programs as ONNX models."""

from .._onnx.from_onnx import import_model
from .._onnx.to_onnx.export import export_model
from . import backend

__all__ = ["backend", "export_model", "import_model"]
