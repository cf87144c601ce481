"""The device's kernels, by the name of the op's functional overload. The rest are decomposed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch

from ..._torch.from_aten import CONVERTERS
from .launch import run
from .memory import host_view

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {name: partial(run, x) for name, x in CONVERTERS.items()}
# PyTorch itself reduces `to` to a copy.
_cast = KERNELS.pop("to.dtype")
_take_rows, _put_rows = KERNELS["index.Tensor"], KERNELS["index_put"]


def composite(names: str) -> Callable[[F], F]:
    """A kernel that takes the device's tensors, and calls other ops on them."""

    def add(function: F) -> F:
        KERNELS.update(dict.fromkeys(names.split(), function))
        return function

    return add


@composite("_copy_from")
def _copy(source: torch.Tensor, target: torch.Tensor, non_blocking: bool) -> torch.Tensor:
    # A conversion is arithmetic, so it is the device's work even on the way in or out.
    if source.dtype != target.dtype:
        source = _cast(source.to("npu"), target.dtype)
    host_view(target).copy_(host_view(source))
    return target


@composite("addmv")
def _addmv(c: Any, matrix: Any, vector: Any, beta: float, alpha: float) -> Any:
    return c.unsqueeze(-1).addmm(matrix, vector[:, None], beta=beta, alpha=alpha)[:, 0]


@composite("addbmm")
def _addbmm(c: Any, a: Any, b: Any, beta: float, alpha: float) -> Any:
    return c.addmm(a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@composite("equal")
def _equal(x: torch.Tensor, y: torch.Tensor) -> bool:
    return x.shape == y.shape and bool((x == y).all())


@composite("kthvalue")
def _kth_value(x: torch.Tensor, k: int, dim: int, keepdim: bool) -> tuple[torch.Tensor, ...]:
    values, positions = x.topk(k, dim, largest=False)
    picked = (torch.atleast_1d(y).narrow(dim, k - 1, 1) for y in (values, positions))
    return tuple((y if keepdim and x.ndim else y.squeeze(dim)).clone() for y in picked)


def _positions(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> list[Any]:
    """Indices on the device, with each mask replaced by the coordinates that it selects."""
    result: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            result.append(None if index is None else index.to(x.device))
            continue
        if index.shape != x.shape[len(result) :][: index.ndim]:
            shapes = f"{list(index.shape)} does not match the indexed tensor {list(x.shape)}"
            raise IndexError(f"The shape of the mask {shapes}")
        result += index.to(x.device).nonzero().unbind(1)
    return result


@composite("index.Tensor")
def _index_by_any(x: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> Any:
    return _take_rows(x, _positions(x, indices))


@composite("index_put _index_put_impl")
def _put_by_any(x: torch.Tensor, indices: Any, values: Any, adds: bool, *unsafe: bool) -> Any:
    return _put_rows(x, _positions(x, indices), values, adds)


@composite("index_fill.int_Tensor")
def _fill_by_tensor(x: torch.Tensor, dim: int, index: torch.Tensor, value: torch.Tensor) -> Any:
    """The decomposition takes only a value of the same dtype."""
    return x.index_fill(dim, index, value.to(x.dtype).item())
