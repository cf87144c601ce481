"""A reference as the body of an op: exported, imported as a Program, and made one formula."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import torch

from ... import formula as f
from ..._declare.slots import BySlot
from ..._dtypes import Array, DType, compute_type, is_narrow
from ..._errors import Unsupported
from ..._ir.dims import Shape
from ..._ir.effects import untraced
from ..._ir.rounding import format_of
from ..._ir.tensor import Leaf, Tensor
from ..._program.operator import Operator
from ..._program.program import Program, data, program_guard
from ..._runtime.routine import prune
from ..arrays import TORCH_DTYPES, dtype_of, to_array
from ..exporting import export, stored_inputs
from ..from_aten.graph import add_graph
from .as_written import AS_WRITTEN
from .signature import Signature

PROGRAMS_KEPT = 256


@dataclass(frozen=True, eq=False)
class _Captured(Leaf):
    """A tensor that the reference holds or makes, and does not take."""

    array: Array

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return self.array.astype(compute_type(node.dtype))


@dataclass(frozen=True)
class _Imported:
    program: Program
    constants: dict[str, Tensor]
    outputs: list[str]


class Formula:
    """It is exported anew for each set of shapes, as Python may compute with them."""

    def __init__(self, signature: Signature) -> None:
        self._signature, self._call = signature, signature.bound(signature.reference)
        self._names = [x.name for x in signature.inputs]
        self._imported = lru_cache(PROGRAMS_KEPT)(self._import)

    def __call__(self, inputs: Sequence[Tensor], tested: DType) -> list[Tensor]:
        with untraced():
            imported = self._imported(tuple((x.shape, x.dtype) for x in inputs))
        block = imported.program.global_block()
        values = dict(zip(self._names, inputs)) | imported.constants
        needed, _ = prune(block.ops, imported.outputs, persistable=())
        for op in needed:
            arguments = {slot: [values[x] for x in names] for slot, names in op.inputs.items()}
            results = _applied(op, arguments, tested)
            for slot, names in op.outputs.items():
                for name, y in zip(names, results[slot]):
                    values[name] = f.stop_gradient(y) if block.var(name).stop_gradient else y
        return [f.astype(values[name], block.var(name).dtype) for name in imported.outputs]

    def _import(self, types: tuple[tuple[Shape, DType], ...]) -> _Imported:
        names, call, device = self._names, self._call, self._signature.device
        blanks = (torch.empty(shape, dtype=TORCH_DTYPES[x], device=device) for shape, x in types)
        exported = export(lambda *tensors: call(dict(zip(names, tensors))), tuple(blanks))
        stored, program = stored_inputs(exported), Program()
        with program_guard(program, Program()):
            constants = [data(name, x.shape, dtype_of(x)) for name, x in stored.items()]
            given = [data(name, *type) for name, type in zip(names, types)]
            outputs = add_graph(exported, [*constants, *given])
        if any(op._draws or op._reads_values for op in program.global_block().ops):
            raise Unsupported("it has a step that depends on more than its inputs' shapes")
        arrays = {name: to_array(x) for name, x in stored.items()}
        captured = {
            k: Tensor(_Captured(x), (), x.shape, x.dtype, x.dtype) for k, x in arrays.items()
        }
        return _Imported(program, captured, [y.name for y in outputs])


def _applied(op: Operator, inputs: BySlot[Tensor], tested: DType) -> BySlot[Tensor]:
    """Nothing is rounded between the ops, so the bounds are those of one kernel.

    A half stays a half where the reference widens it: halves compute in float32 anyway, and a
    kernel that rounds such a step is then imprecise, as it would be with any other op.
    """
    if op.type == "cast":
        return {"Out": [_cast(inputs["X"][0], op.attrs["out_dtype"], tested)]}
    if op.type == "fill_constant":
        constant = f.astype(op.attrs["value"], op.attrs["dtype"])
        return {"Out": [f.broadcast_to(constant, op.attrs["shape"])]}
    if is_narrow(tested) and any(x.dtype == tested for xs in inputs.values() for x in xs):
        inputs = {
            slot: [f.astype(x, tested) if x.dtype == f.float32 else x for x in xs]
            for slot, xs in inputs.items()
        }
    if formula := AS_WRITTEN.get(op.type):
        return op._definition.call(partial(formula, op._definition.body), inputs, op.attrs)
    return op._definition.unrounded(inputs, op.attrs)


def _cast(x: Tensor, dtype: DType, tested: DType) -> Tensor:
    """Only a cast to less than the tested dtype changes the value that a kernel must give."""
    if not all(map(f.is_float, (dtype, tested))):
        return f.cast(x, dtype)
    if format_of(dtype).eps > format_of(tested).eps and dtype != f.float32:
        return f.cast(x, dtype)
    return (
        x if x.dtype == tested and dtype == f.float32 and is_narrow(tested) else f.astype(x, dtype)
    )
