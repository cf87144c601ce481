"""Every case, and the groups that they are judged in."""

from typing import NamedTuple

import cases
from library import LIBRARY
from models import MODELS
from products import PEAK, PRODUCTS


class Group(NamedTuple):
    """The speed-up is over the fastest of the `rivals`. The `others` are only shown."""

    title: str
    rivals: tuple[str, ...]
    others: tuple[str, ...] = ()


_EVERYONE = "torch", "torch.compile", "jax", "paddle"
GROUPS = {
    "models": Group("Models imported from ONNX", ("onnxruntime", "torch")),
    "library": Group("The library", ("torch",)),
    "ops": Group("Large maps and reductions", _EVERYONE),
    "training": Group("Training steps", ("torch.compile",), ("torch",)),
    "peak": Group("Large products", ("torch",)),
    "small": Group("Small programs", ("torch",)),
}
CASES = MODELS | PRODUCTS | LIBRARY | cases.CASES | PEAK
