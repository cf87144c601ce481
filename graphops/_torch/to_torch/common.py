"""What the families share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.utils._pytree import tree_leaves, tree_map

Function: TypeAlias = Callable[..., Any]
Rows: TypeAlias = dict[str, Function]
Tensor: TypeAlias = torch.Tensor


def only_if(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"it has nothing for {what}")


def wide(x: Any) -> Any:
    if isinstance(x, list):
        return [*map(wide, x)]
    return x.float() if x is not None and x.dtype in (torch.float16, torch.bfloat16) else x


def in_steps(function: Function) -> Function:
    """For an op that takes several of PyTorch's: halves are not rounded between them.

    Float results are rounded once, to the dtype of the first input.
    """

    def counterpart(*inputs: Any, **attrs: Any) -> Any:
        widened = [*map(wide, inputs)]
        working = {x.dtype for x in tree_leaves(widened) if x is not None and x.is_floating_point()}
        dtype = tree_leaves(inputs)[0].dtype
        results = function(*widened, **attrs)
        return tree_map(lambda y: y.to(dtype) if y.dtype in working else y, results)

    return counterpart


def from_end(index: Tensor, size: int) -> Tensor:
    return torch.where(index < 0, index + size, index).long()


def from_int64(y: Tensor, dtype: torch.dtype) -> Tensor:
    """For an index, or an integer total, which PyTorch always gives as int64."""
    return y.to(dtype) if y.dtype == torch.int64 else y


def alike(*tensors: Any) -> list[Any]:
    """In one dtype, for the kernels that do not promote. None stays None."""
    dtype = tensors[0].dtype
    for x in tensors:
        dtype = dtype if x is None else torch.promote_types(dtype, x.dtype)
    return [None if x is None else x.to(dtype) for x in tensors]


def promoting(function: Function) -> Function:
    """For a kernel that takes one dtype, where the op's result has that of its first input."""

    def counterpart(x: Tensor, *others: Tensor, **attrs: Any) -> Any:
        inputs = alike(x, *others)
        y = function(*inputs, **attrs)
        return y.to(x.dtype) if y.dtype == inputs[0].dtype else y

    return counterpart


def like(x: Tensor, number: float) -> float:
    """An attribute that is truncated for an integer tensor."""
    return number if x.is_floating_point() or x.dtype == torch.bool else int(number)


def channels_first(x: Tensor, layout: str) -> Tensor:
    """A view, so channels-last data reaches PyTorch's channels-last kernels."""
    return x.movedim(-1, 1) if layout[1] != "C" else x


def in_layout(x: Tensor, layout: str) -> Tensor:
    return x.movedim(1, -1) if layout[1] != "C" else x
