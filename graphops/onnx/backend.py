"""graphops as an ONNX backend. Give this module, or `on(place)`, to `onnx.backend.test`."""

from .._onnx.backend import Backend

__all__ = ["Backend", "is_compatible", "on", "prepare", "run_model", "run_node", "supports_device"]

on = Backend.on
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
is_compatible = Backend.is_compatible
supports_device = Backend.supports_device
