"""The table of converters, and the node that one is converting.

A converter takes the node's inputs in order, and its attributes by name. An input is a Variable,
None if it is absent, or a list for a sequence. It returns an output, or a tuple of them, or
NotImplemented to have ONNX's own function for the op expanded instead.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from .folding import Folder

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
# The ops that may be given a Coded tensor.
TAKING_CODES = {"Cast", "CastLike", "Identity", "QuantizeLinear", "DequantizeLinear"}


def converters(builds: Mapping[str, Any]) -> None:
    """A key holds one or more op types, each after its domain if that is not the default one."""
    for names, build in builds.items():
        CONVERTERS.update(dict.fromkeys(names.split(), build))


def converter(names: str) -> Callable[[Function], Function]:
    def register(build: Function) -> Function:
        converters({names: build})
        return build

    return register


def key_of(node: Any) -> str:
    return f"{node.domain}:{node.op_type}" if node.domain else str(node.op_type)


@dataclass(frozen=True)
class Node:
    """`outputs` counts up to the last one that has a name."""

    opset: int
    outputs: int
    folder: Folder


current_node: ContextVar[Node] = ContextVar("node")


def node() -> Node:
    return current_node.get()
