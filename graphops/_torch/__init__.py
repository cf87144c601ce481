"""Everything that needs PyTorch. Nothing imports this package until it is asked for."""

from importlib.util import find_spec

from .._errors import PlaceError


class MissingTorch(PlaceError, ImportError):
    pass


if find_spec("torch") is None:
    raise MissingTorch("PyTorch is not installed; run: pip install 'graphops[torch]'")
