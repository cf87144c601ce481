"""Adding one call of an ATen op to the current Program."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ... import ops
from ..._dtypes import Array, DType, compute_type
from ..._errors import BadDType, Unsupported
from ..._program.program import data
from ..._program.variable import Variable
from .schema import Op, Parameter, parameters
from .table import Converter, own_dtype

# What a Program holds in a Variable.
SYMBOLIC = torch.Tensor, torch.SymInt, torch.SymFloat


def convert(
    converter: Converter,
    meta_args: tuple[Any, ...],
    inputs: Sequence[Variable],
    constants: dict[str, Array] | None = None,
    likes: list[torch.Tensor] | None = None,
) -> tuple[Any, list[torch.Tensor]]:
    """The results, nested as PyTorch's are, and a meta tensor for each unless the op `infers`.

    `meta_args` are all the arguments, with a meta tensor or a symbolic number for each of `inputs`.
    A result has the dtype and the elements of its meta tensor, and the caller gives it the shape.
    With `constants`, the Program takes its numbers as feeds, which are added there.
    """
    for number in leaves(meta_args, complex):
        raise Unsupported(f"complex numbers such as {number}")
    if likes is None:
        likes = leaves(
            [] if converter.infers else _call_meta(converter.op, meta_args), torch.Tensor
        )
    args = list(replace(meta_args, SYMBOLIC, iter(inputs)))
    if converter.promoted:
        operands = [meta_args[i] for i in converter.promoted]
        compares = likes[0].dtype == torch.bool and len(operands) == 2
        dtype = own_dtype(torch.result_type(*operands) if compares else likes[0].dtype)
        for i in converter.promoted:
            args[i] = _operand(args[i], dtype, constants, rounds=compares)
    try:
        results = converter.build(*args)
    except BadDType as error:
        raise Unsupported(str(error)) from None
    if converter.infers:
        return results, likes
    pairs = zip(leaves(results, Variable), likes, strict=True)
    return replace(results, Variable, iter([y._as(own_dtype(x.dtype)) for y, x in pairs])), likes


def _call_meta(op: Op, args: tuple[Any, ...]) -> Any:
    def boxed(parameter: Parameter, value: Any) -> Any:
        """A number can arrive for a tensor, though most ops would not take it back as one."""
        if parameter.type != "Tensor" or not isinstance(value, int | float):
            return value
        return torch.empty((), dtype=torch.result_type(*args[:2]), device="meta")

    named = [(p, boxed(p, x)) for p, x in zip(parameters(op), args)]
    keywords = {p.name: "meta" if p.name == "device" else x for p, x in named if p.is_keyword}
    return op(*(x for p, x in named if not p.is_keyword), **keywords)


def _operand(value: Any, dtype: DType, constants: dict[str, Array] | None, *, rounds: bool) -> Any:
    """A number that is fed lets one compiled kernel serve all its values."""
    if value is None or isinstance(value, Variable):
        return None if value is None else value._as(dtype)
    with np.errstate(all="ignore"):
        number = np.array(value).astype(dtype if rounds else compute_type(dtype))
    if constants is None:
        return ops.fill_constant(value=number.item(), dtype=number.dtype)
    constants[name := f"number{len(constants)}"] = number
    return data(name, (), number.dtype)


def leaves(tree: Any, kind: type | tuple[type, ...]) -> list[Any]:
    if isinstance(tree, kind):
        return [tree]
    return (
        [x for part in tree for x in leaves(part, kind)] if isinstance(tree, list | tuple) else []
    )


def replace(tree: Any, kind: type | tuple[type, ...], values: Iterator[Any]) -> Any:
    if isinstance(tree, kind):
        return next(values)
    if isinstance(tree, list | tuple):
        parts = [replace(part, kind, values) for part in tree]
        return parts if isinstance(tree, list) else tuple(parts)
    return tree
