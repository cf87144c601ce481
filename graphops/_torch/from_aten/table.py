"""The table of converters, by the name of the op's functional overload, and what they share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from ... import ops
from ..._dtypes import DType, compute_type
from ..._errors import Unsupported
from ..._program.backward import gradients
from ..._program.variable import Variable
from ..arrays import DTYPES
from .schema import Op, find_op

# A Variable where the feed decides it.
Size: TypeAlias = Any


class Like(NamedTuple):
    """The type that PyTorch gives a result."""

    shape: list[Size]
    dtype: DType


@dataclass(frozen=True)
class Converter:
    """`build` takes the op's arguments in order, with Variables for its tensors.

    PyTorch's meta function checks the arguments and gives each result's dtype and layout, unless
    the converter `infers` them itself. The `promoted` arguments first take the dtype that the op
    computes in. One that is `typed` takes the Like of its result before the arguments.
    """

    op: Op
    build: Callable[..., Any]
    promoted: tuple[int, ...]
    infers: bool
    typed: bool


# These can be a device's kernels.
CONVERTERS: dict[str, Converter] = {}
# These are for whole graphs: views, factories, and ops that PyTorch splits up before a device.
GRAPH_CONVERTERS: dict[str, Converter] = {}


def converters(
    builds: Mapping[str, Callable[..., Any]],
    *,
    promoted: tuple[int, ...] = (),
    infers: bool = False,
    typed: bool = False,
    in_graphs: bool = False,
) -> None:
    """A key holds one or more names."""
    table = GRAPH_CONVERTERS if in_graphs or typed else CONVERTERS
    for names, build in builds.items():
        for name in names.split():
            table[name] = Converter(find_op(name), build, promoted, infers, typed)


def sizes_of(x: Variable) -> list[Size]:
    return [ops.shape(x)[axis] if size < 0 else size for axis, size in enumerate(x.shape)]


def own_dtype(dtype: torch.dtype) -> DType:
    if dtype not in DTYPES:
        raise Unsupported(f"arithmetic on {dtype}")
    return DTYPES[dtype]


def unrounded(x: Variable) -> Variable:
    """For an op that takes several of ours: halves are not rounded between them."""
    return x._as(compute_type(x.dtype))


def derived(forward: Callable[..., Any], inputs: int = 1) -> Callable[..., Any]:
    """A backward op, which takes the output's gradient, and then the arguments of `forward`."""

    def build(g: Variable, *args: Any) -> Any:
        for x in args[:inputs]:
            x.stop_gradient = False
        y = forward(*args)
        results = gradients([y], args[:inputs], [ops.reshape(g, shape=y.shape)])
        return tuple(results) if inputs > 1 else results[0]

    return build


def detached(x: Variable) -> Any:
    y = ops.assign(x)
    y.stop_gradient = True
    return y
