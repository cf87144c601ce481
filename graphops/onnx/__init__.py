"""ONNX models as Programs."""

from .. import _onnx  # noqa: F401

__all__: list[str] = []
