"""Running one call of a PyTorch op as a graphops Program."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._declare.opdef import OpDef
from ..._declare.slots import Slot
from ..._dtypes import ALL, Array, DType, compute_type
from ..._errors import BadDType
from ..._program.builder import Builder
from ..._program.program import Program, data, program_guard
from ..._program.variable import Variable
from ..._runtime.executor import Executor
from ..._runtime.place import Place
from ..._torch.arrays import DTYPES, to_array, to_tensor
from ..stubs import unsupported
from . import internals
from .memory import adopt, host_view, on_device

PLANS_KEPT = 1024
_place: Place | None = None


def use_place(place: Place) -> None:
    global _place
    _place = place
    _plan.cache_clear()


@dataclass(frozen=True)
class Converter:
    """A kernel. `build` takes the op's arguments in order, with Variables for its tensors.

    PyTorch's meta function checks the arguments and gives each result's dtype and layout, unless
    the row `infers` them itself. The `promoted` arguments first take the dtype that the op
    computes in.
    """

    op: internals.Op
    build: Callable[..., Any]
    promoted: tuple[int, ...] = ()
    infers: bool = False

    def __call__(self, *args: Any) -> Any:
        tensors = _leaves(args, torch.Tensor)
        for x in tensors:
            if x.ndim and not on_device(x):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, npu:0 and {x.device}!"
                )
        layouts = _replace(
            args, torch.Tensor, (_Layout(x.shape, x.stride(), x.dtype) for x in tensors)
        )
        plan = _plan(self, _Arguments(layouts, f"{layouts} {torch.get_default_dtype()}"))
        feed = {f"x{i}": to_array(host_view(x)) for i, x in enumerate(tensors)}
        arrays = plan.executor.run(plan.program, feed | plan.constants, plan.fetches)
        results = (_result(array, like) for array, like in zip(arrays, plan.likes))
        return _replace(plan.results, Variable, results)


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
def _plan(row: Converter, arguments: _Arguments) -> _Plan:
    layouts = _leaves(arguments.values, _Layout)
    metas = [torch.empty_strided(x.shape, x.strides, dtype=x.dtype, device="meta") for x in layouts]
    meta_args = _replace(arguments.values, _Layout, iter(metas))
    for number in _leaves(meta_args, complex):
        unsupported(f"complex numbers such as {number} in aten.{internals.name_of(row.op)}")
    likes = [] if row.infers else _leaves(_call_meta(row.op, meta_args), torch.Tensor)

    program, constants = Program(), dict[str, Array]()
    with program_guard(program, Program()):
        inputs = (data(f"x{i}", x.shape, own_dtype(x.dtype)) for i, x in enumerate(layouts))
        args = list(_replace(arguments.values, _Layout, inputs))
        if row.promoted:
            operands = [meta_args[i] for i in row.promoted]
            compares = likes[0].dtype == torch.bool and len(operands) == 2
            dtype = own_dtype(torch.result_type(*operands) if compares else likes[0].dtype)
            for i in row.promoted:
                args[i] = _operand(args[i], dtype, constants, rounds=compares)
        try:
            results = row.build(*args)
        except BadDType as error:
            unsupported(f"aten.{internals.name_of(row.op)} in this dtype: {error}")
        fetches = _leaves(results, Variable)
        if not row.infers:
            fetches = [y._as(own_dtype(x.dtype)) for y, x in zip(fetches, likes, strict=True)]
    executor = Executor(_place)
    _require_kernels(executor.place, program)
    return _Plan(executor, program, constants, results, fetches, likes or [None] * len(fetches))


def _call_meta(op: internals.Op, args: tuple[Any, ...]) -> Any:
    def boxed(parameter: internals.Parameter, value: Any) -> Any:
        """A number can arrive for a tensor, though most ops would not take it back as one."""
        if parameter.type != "Tensor" or not isinstance(value, int | float):
            return value
        return torch.empty((), dtype=torch.result_type(*args[:2]), device="meta")

    named = [(p, boxed(p, x)) for p, x in zip(internals.parameters(op), args)]
    keywords = {p.name: "meta" if p.name == "device" else x for p, x in named if p.is_keyword}
    return op(*(x for p, x in named if not p.is_keyword), **keywords)


def _operand(value: Any, dtype: DType, constants: dict[str, Array], *, rounds: bool) -> Any:
    """A number is fed, so that one compiled kernel serves all its values."""
    if value is None or isinstance(value, Variable):
        return None if value is None else value._as(dtype)
    name = f"number{len(constants)}"
    with np.errstate(all="ignore"):
        constants[name] = np.array(value).astype(dtype if rounds else compute_type(dtype))
    return data(name, (), constants[name].dtype)


def _require_kernels(place: Place, program: Program) -> None:
    block = program.global_block()
    for op in block.ops if place.is_stepwise else ():
        inputs = {slot: [*map(block.var, names)] for slot, names in op.inputs.items()}
        dtype = op._definition.kernel_dtype(inputs, op.attrs)
        if dtype not in place.supported_dtypes(op.type):
            unsupported(f"{dtype} {op.type} on place {place.name}")


def _result(array: Array, like: torch.Tensor | None) -> torch.Tensor:
    host = to_tensor(array)
    if like is None:
        return adopt(host)
    host = host.view(like.shape)
    if host.stride() != like.stride():
        host = torch.empty_like(like, device="cpu").copy_(host)
    return adopt(host)


def own_dtype(dtype: torch.dtype) -> DType:
    return DTYPES[dtype] if dtype in DTYPES else unsupported(f"arithmetic on {dtype}")


def formula(op_type: str, body: Callable[..., Any]) -> Callable[..., Any]:
    """A builder for a function in the language of op bodies. No op is registered."""

    def build(*args: Any) -> Any:
        def traced(tensors: Any) -> list[Any]:
            result = body(*_replace(args, Variable, iter(tensors or ())))
            return list(result) if isinstance(result, tuple) else [result]

        slots = (Slot("X", is_list=True, is_optional=True),), (Slot("Out", is_list=True),)
        results = Builder(OpDef(op_type, traced, *slots, (), ALL))(_leaves(args, Variable))
        return tuple(results) if len(results) > 1 else results[0]

    return build


def _leaves(tree: Any, kind: type) -> list[Any]:
    if isinstance(tree, kind):
        return [tree]
    return (
        [x for part in tree for x in _leaves(part, kind)] if isinstance(tree, list | tuple) else []
    )


def _replace(tree: Any, kind: type, values: Iterator[Any]) -> Any:
    if isinstance(tree, kind):
        return next(values)
    if isinstance(tree, list | tuple):
        parts = [_replace(part, kind, values) for part in tree]
        return parts if isinstance(tree, list) else tuple(parts)
    return tree
