"""Everything that needs ONNX. Nothing imports this package until it is asked for."""

from importlib.util import find_spec

from .._errors import PlaceError


class MissingOnnx(PlaceError, ImportError):
    pass


if find_spec("onnx") is None:
    raise MissingOnnx("ONNX is not installed; run: pip install 'graphops[onnx]'")
