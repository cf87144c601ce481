"""Seeing a CPU tensor as a NumPy array and back, in the same memory."""

from typing import Any

import torch

from .. import _dtypes
from .._dtypes import FLOAT8, Array, DType, bfloat16, int16, names, uint8
from .._errors import BadDType

TORCH_DTYPES: dict[DType, torch.dtype] = {x: getattr(torch, x.name) for x in _dtypes.DTYPES}
DTYPES: dict[torch.dtype, DType] = {theirs: own for own, theirs in TORCH_DTYPES.items()}
# Neither library knows the other's form of these, so they travel as their bits.
_BITS = {bfloat16: int16} | dict.fromkeys(FLOAT8, uint8)


def dtype_of(tensor: torch.Tensor) -> DType:
    if tensor.dtype not in DTYPES:
        raise BadDType(f"unsupported dtype {tensor.dtype}; the dtypes are {names(TORCH_DTYPES)}")
    return DTYPES[tensor.dtype]


def dtype_names(given: Any) -> list[Any]:
    """From one dtype or several, of which PyTorch's become their names."""
    listed = [given] if isinstance(given, str | torch.dtype) else given
    return [str(x).removeprefix("torch.") if isinstance(x, torch.dtype) else x for x in listed]


def to_array(tensor: torch.Tensor) -> Array:
    """A tensor on another device is copied."""
    dtype = dtype_of(tensor)
    tensor = tensor.detach().resolve_neg()
    bits = tensor.view(TORCH_DTYPES[_BITS[dtype]]) if dtype in _BITS else tensor
    array: Array = bits.numpy(force=True)
    return array.view(dtype)


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype in _BITS:
        return torch.from_numpy(array.view(_BITS[array.dtype])).view(TORCH_DTYPES[array.dtype])
    return torch.from_numpy(array)
