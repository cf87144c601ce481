"""The tensors that a kernel allocates for itself: poisoned, and between guard zones."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import BadResult
from ..testing._calls.buffers import GUARD_BYTES, NAN, OUTPUT_GUARD

_FACTORIES = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "full", "full_like", "new_full"}


@contextmanager
def poisoned() -> Iterator[None]:
    """In this mode PyTorch fills `empty` with NaN, also for an extension or a custom op."""
    is_on = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    # The public switch also changes what torch.compile generates.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        # It warns of each op that has no such mode, and Triton's interpreter of each NaN.
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch._C._set_deterministic_algorithms(is_on, warn_only=only_warns)


class Guarding(TorchDispatchMode):  # type: ignore[misc]
    """A store with no mask then lands in a guard zone, and not in the heap."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[tuple[torch.Tensor, list[int]]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Or `torch.compile` would run its function uncompiled."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        x, name = op(*args, **kwargs or {}), op.__name__.partition(".")[0]
        if name not in _FACTORIES | _FILLED or type(x) is not torch.Tensor or not x.numel():
            return x
        if x.is_meta or x.layout != torch.strided:
            return x
        size = x.untyped_storage().nbytes() + 2 * GUARD_BYTES
        block = torch.full([size], OUTPUT_GUARD, dtype=torch.uint8, device=x.device)
        block[GUARD_BYTES:-GUARD_BYTES] = 1 if x.dtype == torch.bool else NAN
        self._blocks.append((block, [*x.shape]))
        inside = x.new_empty(0).set_(
            block.untyped_storage(), GUARD_BYTES // x.itemsize, x.shape, x.stride()
        )
        return inside.copy_(x) if name in _FILLED else inside

    def require_intact(self, kernel: str) -> None:
        for block, shape in self._blocks:
            sides = {"before the start": block[:GUARD_BYTES], "past the end": block[-GUARD_BYTES:]}
            for side, guard in sides.items():
                if count := int((guard != OUTPUT_GUARD).sum()):
                    raise BadResult(
                        f"{kernel} wrote {count:,} bytes {side} of a tensor {shape} that it made"
                    )
