"""Ops as ONNX nodes: by a converter where ONNX has the op, and otherwise by its primitives."""
