"""Seeing a CPU tensor as a NumPy array and back, in the same memory."""

import torch

from .. import _dtypes
from .._dtypes import Array, DType, bfloat16, int16, names
from .._errors import BadDType

TORCH_DTYPES: dict[DType, torch.dtype] = {x: getattr(torch, x.name) for x in _dtypes.DTYPES}
DTYPES: dict[torch.dtype, DType] = {theirs: own for own, theirs in TORCH_DTYPES.items()}


def dtype_of(tensor: torch.Tensor) -> DType:
    if tensor.dtype not in DTYPES:
        raise BadDType(f"unsupported dtype {tensor.dtype}; the dtypes are {names(TORCH_DTYPES)}")
    return DTYPES[tensor.dtype]


def to_array(tensor: torch.Tensor) -> Array:
    """A tensor on another device is copied."""
    dtype = dtype_of(tensor)
    tensor = tensor.detach().resolve_neg()
    # Neither library knows the other's bfloat16, so it travels as its bits.
    array: Array = (tensor.view(torch.int16) if dtype == bfloat16 else tensor).numpy(force=True)
    return array.view(dtype)


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
