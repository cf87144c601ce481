"""A declared op as a `torch.library` custom op."""

import inspect
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, get_args, get_origin

import torch
from torch.autograd import forward_ad

from .._arguments import alternatives
from .._declare.attributes import Attribute, is_sequence
from .._declare.gradient import GradientDef, gradient_of
from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._declare.slots import GRAD, BySlot, Slot, members
from .._dtypes import DType
from .._errors import BadType, BadValue
from .._ir.dims import Shape
from .._program.builder import Builder
from .._program.operator import Operator
from .._program.program import Block, Program
from .._runtime.executor import Executor
from .arrays import DTYPES, TORCH_DTYPES, dtype_of, to_array, to_tensor

PROGRAMS_KEPT = 256
# By op name. A registration lasts as long as its Library.
_tangent_guards: dict[str, torch.library.Library] = {}


def definition_of(op: Builder | str) -> OpDef:
    return op._definition if isinstance(op, Builder) else find_op(op)


def custom_op(op: Builder | str) -> Any:
    """The op, given as its builder or its type, as a differentiable function of CPU tensors.

    It takes the builder's arguments, and is also registered as `torch.ops.graphops.<type>`.
    """
    return _registered(definition_of(op)).function


class _CustomOp:
    def __init__(self, op: OpDef) -> None:
        self.op = op
        # A gradient op recomputes the forward outputs, so PyTorch need not keep them.
        saved = op.saved if isinstance(op, GradientDef) else ()
        self.inputs = [slot for slot in op.inputs if slot not in saved]
        self.executor = Executor()
        self.program = lru_cache(PROGRAMS_KEPT)(self._build)
        name = "graphops::" + re.sub(r"\W", "_", op.type)
        _tangent_guards.pop(name, None)
        self.function = torch.library.custom_op(
            name,
            self._run,
            mutates_args=(),
            device_types="cpu" if any(not slot.is_optional for slot in self.inputs) else None,
            schema=self._schema(),
        )
        self.function.register_fake(self._infer)
        if op.differentiable_inputs:
            self.function.register_autograd(self._backward, setup_context=self._remember)
            _tangent_guards[name] = self._refuse_tangents(name)

    def _refuse_tangents(self, name: str) -> torch.library.Library:
        """`torch.library` has no forward mode, and would drop a tangent without a word."""
        autograd = torch.library.get_kernel(name, "AutogradCPU")

        def guarded(keys: Any, *args: Any, **keywords: Any) -> Any:
            for x in members(self._by_slot(args)):
                if forward_ad.unpack_dual(x).tangent is not None:
                    raise BadValue(f"{name} has no forward-mode derivative; use backward mode")
            return autograd.call_boxed(keys, *args, **keywords)

        library = torch.library.Library("graphops", "FRAGMENT")
        library.impl(name, guarded, "AutogradCPU", with_keyset=True)
        return library

    def _schema(self) -> str:
        parameters = inspect.signature(self.op.body).parameters.values()
        names = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY]
        names += [f"gradient{i}" for i in range(len(self.inputs) - len(names))]
        arguments = []
        for i, (slot, name) in enumerate(zip(self.inputs, names)):
            may_omit = all(s.is_optional and not s.is_list for s in self.inputs[i:])
            arguments.append(f"{_tensor_type(slot)} {name}" + "=None" * may_omit)
        # None stands for the default, which a schema cannot always spell.
        keywords = [f"{_attribute_type(a)}? {a.parameter}=None" for a in self.op.attributes]
        is_gradient = isinstance(self.op, GradientDef)
        results = ", ".join(_tensor_type(slot, is_gradient) for slot in self.op.outputs)
        return f"({', '.join(arguments + ['*'] * bool(keywords) + keywords)}) -> ({results})"

    def _by_slot(self, args: Sequence[Any]) -> BySlot[torch.Tensor]:
        groups = {s.name: x if s.is_list else [x] for s, x in zip(self.inputs, args)}
        return {name: list(xs) for name, xs in groups.items() if xs and xs[0] is not None}

    def _operator(
        self, tensors: BySlot[torch.Tensor], keywords: dict[str, Any]
    ) -> tuple[Block, Operator]:
        given = {name.removesuffix("_"): value for name, value in keywords.items()}
        attrs = self.op.parse_attrs(
            {
                name: DTYPES.get(x, x) if isinstance(x, torch.dtype) else x
                for name, x in given.items()
            }
        )
        types = tuple(
            (name, tuple((tuple(map(int, x.shape)), dtype_of(x)) for x in group))
            for name, group in tensors.items()
        )
        # With their spelling, because == would merge 0.0 with -0.0.
        return self.program(types, tuple(attrs.items()), repr(attrs))

    def _build(
        self, types: Sequence[tuple[str, Sequence[tuple[Shape, DType]]]], attrs: Any, spelling: str
    ) -> tuple[Block, Operator]:
        block = Program().global_block()
        inputs = {
            slot: [block.create_var(f"{slot}.{i}", *each) for i, each in enumerate(group)]
            for slot, group in types
        }
        operator = block._append(self.op, inputs, {}, dict(attrs))
        if operator._draws:
            raise BadValue(
                f"op {self.op.type} draws random numbers, which a custom op cannot: PyTorch "
                "may run it again and expect the same result"
            )
        return block, operator

    def _run(self, *args: Any, **keywords: Any) -> Any:
        tensors = self._by_slot(args)
        block, operator = self._operator(tensors, keywords)
        feed = dict(zip(members(operator.inputs), map(to_array, members(tensors))))
        arrays = self.executor.run(block.program, feed, members(operator.outputs))
        return self._results(_grouped(operator.outputs, map(to_tensor, arrays)))

    def _infer(self, *args: Any, **keywords: Any) -> Any:
        if isinstance(self.op, GradientDef):
            # Without a Program, because a size of the outputs' gradients may depend on data.
            groups = {
                name + GRAD: [x.new_empty(x.shape) for x in group]
                for name, group in self._by_slot(args).items()
                if any(x.is_floating_point() for x in group)
            }
            return self._results(groups)
        inputs = self._by_slot(args)
        block, operator = self._operator(inputs, keywords)
        device = next((x.device for x in members(inputs)), None)
        tensors = [
            torch.empty([*map(_size, y.shape)], dtype=TORCH_DTYPES[y.dtype], device=device)
            for y in map(block.var, members(operator.outputs))
        ]
        return self._results(_grouped(operator.outputs, tensors))

    def _results(self, groups: BySlot[torch.Tensor]) -> Any:
        results = _spread(self.op.outputs, groups)
        return tuple(results) if len(results) > 1 else results[0]

    def _remember(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
    ) -> None:
        tensors = self._by_slot(inputs)
        ctx.save_for_backward(*members(tensors))
        ctx.layout = {name: [None] * len(group) for name, group in tensors.items()}
        ctx.keywords = keyword_only_inputs or {}
        outputs = zip(self.op.outputs, output if isinstance(output, tuple) else [output])
        groups = (y if slot.is_list else [y] for slot, y in outputs if not slot.differentiable)
        ctx.mark_non_differentiable(*(y for group in groups for y in group if y is not None))

    def _backward(self, ctx: Any, *gradients: Any) -> Any:
        gradient = gradient_of(self.op)
        inputs = _spread(self.inputs, _grouped(ctx.layout, ctx.saved_tensors))
        upstream = [g for s, g in zip(self.op.outputs, gradients) if s.name in gradient.upstream]
        results = _registered(gradient).function(*inputs, *upstream, **ctx.keywords)
        names = [slot.name for slot in gradient.outputs]
        found = dict(zip(names, results if len(names) > 1 else [results]))
        nothing = _spread(self.inputs, ctx.layout)
        return tuple(found.get(s.name + GRAD, none) for s, none in zip(self.inputs, nothing))


_registered = cache(_CustomOp)


def _size(size: int) -> Any:
    return torch.library.get_ctx().new_dynamic_size() if size == -1 else size


def _grouped(layout: BySlot[Any], values: Iterable[Any]) -> BySlot[Any]:
    rest = iter(values)
    return {name: [next(rest) for _ in group] for name, group in layout.items()}


def _spread(slots: Sequence[Slot], groups: BySlot[Any]) -> list[Any]:
    """One value for each slot, as PyTorch passes them: a list, a tensor or None."""
    return [groups.get(s.name, []) if s.is_list else groups.get(s.name, [None])[0] for s in slots]


def _tensor_type(slot: Slot, may_be_absent: bool = False) -> str:
    return "Tensor[]" if slot.is_list else "Tensor" + "?" * (slot.is_optional or may_be_absent)


def _attribute_type(attribute: Attribute) -> str:
    if attribute.is_dtype:
        return "ScalarType"
    options = [x for x in alternatives(attribute.annotation) if x is not type(None)]
    sequences = [x for x in options if is_sequence(x)]
    kinds = {
        type(get_args(x)[0]) if get_origin(x) is Literal else x
        for x in (alternatives(get_args(sequences[0])[0]) if sequences else options)
    }
    if len(kinds) > 1 and kinds <= {bool, int, float}:
        return "Scalar" + "[]" * bool(sequences)
    if kinds == {int} and sequences:
        # A list of any length, or one number.
        return "int[1]"
    if len(kinds) == 1 and kinds <= {bool, int, float, str}:
        return str(kinds.pop().__name__) + "[]" * bool(sequences)
    raise BadType(f"PyTorch's schemas have no type for the attribute {attribute}")
