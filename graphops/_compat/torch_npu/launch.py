"""Running one call of a PyTorch op as a graphops Program."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from ..._dtypes import Array
from ..._errors import Unsupported
from ..._program.program import Program, data, program_guard
from ..._program.variable import Variable
from ..._runtime.executor import Executor
from ..._runtime.place import Place
from ..._torch.arrays import to_array, to_tensor
from ..._torch.from_aten.convert import convert, leaves, replace
from ..._torch.from_aten.schema import name_of
from ..._torch.from_aten.table import Converter, own_dtype
from ..stubs import unsupported
from .memory import adopt, host_view, on_device

PLANS_KEPT = 1024
_place: Place | None = None


def use_place(place: Place) -> None:
    global _place
    _place = place
    _plan.cache_clear()


def run(converter: Converter, *args: Any) -> Any:
    tensors = leaves(args, torch.Tensor)
    for x in tensors:
        if x.ndim and not on_device(x):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two "
                f"devices, npu:0 and {x.device}!"
            )
    layouts = replace(args, torch.Tensor, (_Layout(x.shape, x.stride(), x.dtype) for x in tensors))
    try:
        plan = _plan(converter, _Arguments(layouts, f"{layouts} {torch.get_default_dtype()}"))
        feed = {f"x{i}": to_array(host_view(x)) for i, x in enumerate(tensors)}
        arrays = plan.executor.run(plan.program, feed | plan.constants, plan.fetches)
    except Unsupported as error:
        unsupported(f"this call of aten.{name_of(converter.op)}: {error}")
    return replace(plan.results, Variable, map(_result, arrays, plan.likes))


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class _Arguments:
    """Compared by spelling, because == would merge 1 with 1.0, and 0.0 with -0.0."""

    values: tuple[Any, ...] = field(compare=False)
    spelling: str


@dataclass(frozen=True)
class _Plan:
    executor: Executor
    program: Program
    constants: dict[str, Array]
    results: Any
    fetches: list[Variable]
    likes: list[torch.Tensor | None]


@lru_cache(PLANS_KEPT)
def _plan(converter: Converter, arguments: _Arguments) -> _Plan:
    layouts = leaves(arguments.values, _Layout)
    metas = (torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta") for x in layouts)
    meta_args = replace(arguments.values, _Layout, metas)
    program, constants = Program(), dict[str, Array]()
    with program_guard(program, Program()):
        inputs = [data(f"x{i}", x.shape, own_dtype(x.dtype)) for i, x in enumerate(layouts)]
        results, likes = convert(converter, meta_args, inputs, constants)
    fetches = leaves(results, Variable)
    executor = Executor(_place)
    _require_kernels(executor.place, program)
    return _Plan(executor, program, constants, results, fetches, likes or [None] * len(fetches))


def _require_kernels(place: Place, program: Program) -> None:
    block = program.global_block()
    for op in block.ops:
        inputs = {slot: [*map(block.var, names)] for slot, names in op.inputs.items()}
        dtype = op._definition.kernel_dtype(inputs, op.attrs)
        if dtype not in place.supported_dtypes(op.type):
            raise Unsupported(f"{dtype} {op.type} on place {place.name}")


def _result(array: Array, like: torch.Tensor | None) -> torch.Tensor:
    host = to_tensor(array)
    if like is None:
        return adopt(host)
    host = host.view(like.shape)
    if host.stride() != like.stride():
        host = torch.empty_like(like, device="cpu").copy_(host)
    return adopt(host)
