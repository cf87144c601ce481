"""A Model as an ONNX file."""

import os
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ..._declare.slots import BySlot, members
from ..._dtypes import Array, bool_, float32, int64
from ..._errors import BadPath, BadType, BadValue, GraphOpsError, Unsupported, unknown_name
from ..._ir.dims import UNKNOWN, shapes_agree, surely
from ..._ir.effects import Effects
from ..._ir.evaluate import evaluate
from ..._ir.tensor import Input, Tensor, placeholder, topological_order
from ..._model import Model
from ..._program.nested import either
from ..._program.operator import Operator
from ..._program.origin import error_context
from ..._program.program import Block
from ..._program.sizes import SIZES, resolved
from ..._program.variable import VarType, parse_shape
from ..._runtime.folding import MAX_CONSTANT_SIZE
from ..._runtime.place import Call
from ..._runtime.routine import prune
from .builder import NEWEST_OPSET, OLDEST_OPSET, Builder, Value, described
from .convert import convert, lower_call

# A protobuf message holds up to 2 GiB.
MOST_BYTES_INSIDE = 1800 << 20
KEY_BITS = 52
# Unless a newer one is asked for, ops that came after this opset are lowered.
USUAL_OPSET = 23

Values = ChainMap[str, Value]


def export_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    opset: int | None = None,
) -> None:
    """Write the ops that the model's outputs need, with their weights, as an ONNX file.

    A size of -1 stays free unless `shapes` fixes it, as in `{"input_ids": [2, 16]}`. By default
    `opset` is the oldest, from 18 to 23, that has the model's nodes. Weights of more than 1.8 GiB
    in all go into a second file, `<path>.data`.
    """
    if not isinstance(model, Model):
        raise BadType(f"expected a Model, got {type(model).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise BadType(f"expected a path, got {path!r:.60}")
    if not isinstance(shapes, Mapping | None):
        raise BadType(f"shapes must be a dict by input, got {shapes!r:.60}")
    program = model.program
    newest = USUAL_OPSET if opset is None else checked_opset(opset)
    g = Builder(newest, [*program.global_block().vars, *program._inner])
    proto = Exporter(g).model(model, shapes or {}, opset)
    data = Path(f"{os.fspath(path)}.data")
    is_large = sum(x.nbytes for x in g.constants.values()) > MOST_BYTES_INSIDE
    try:
        if is_large:
            # ONNX would append to it.
            data.unlink(missing_ok=True)
        onnx.save_model(proto, path, "protobuf", save_as_external_data=is_large, location=data.name)
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadPath(f"cannot write {os.fspath(path)}: {error}") from None


def checked_opset(opset: object) -> int:
    if type(opset) is not int or not OLDEST_OPSET <= opset <= NEWEST_OPSET:
        raise BadValue(f"opset must be from {OLDEST_OPSET} to {NEWEST_OPSET}, got {opset!r:.40}")
    return opset


class Exporter:
    def __init__(self, g: Builder) -> None:
        self.g = g
        # By name, the short values that follow from shapes and constants. They may be sizes.
        self.known: dict[str, Array] = {}

    def model(self, model: Model, shapes: Mapping[str, Sequence[int]], opset: int | None) -> Any:
        g, block = self.g, model.program.global_block()
        for name in shapes.keys() - model.inputs:
            raise unknown_name("input", name, model.inputs)
        if not model.outputs:
            raise BadValue("the model has no outputs")
        inputs = {name: self._input(block, name, shapes.get(name)) for name in model.inputs}
        values: Values = ChainMap({**inputs}, {})
        for name in prune(block.ops, model.outputs, ())[1]:
            if name not in inputs:
                values[name] = self._weight(model, name)
        self._add_block(block, values, model.outputs)
        computed = [name for name in dict.fromkeys(model.outputs) if values[name].name != name]
        for name in inputs.keys() & computed:
            raise Unsupported(f"the output {name!r} overwrites an input, which ONNX does not allow")
        outputs = {name: g.named(values[name], name) for name in computed}
        size_names = model._size_names
        return g.model(
            [described(x, dict(enumerate(size_names.get(name, ())))) for name, x in inputs.items()],
            [described(outputs.get(name, values[name])) for name in model.outputs],
            opset,
        )

    def _input(self, block: Block, name: str, given: Sequence[int] | None) -> Value:
        if (declared := block.var(name)._declared) is None:
            raise BadValue(
                f"input {name!r} must be declared with a shape and a dtype, as by data()"
            )
        shape = declared.shape if given is None else parse_shape(name, given)
        fits = all(n in (-1, size) for n, size in zip(declared.shape, shape))
        if len(shape) != len(declared.shape) or not fits:
            raise BadValue(f"input {name!r} is {declared}, and cannot have the shape {list(shape)}")
        return Value(self.g, name, declared.dtype, shape)

    def _weight(self, model: Model, name: str) -> Value:
        x = model.program.global_block().var(name)
        if not (x._supply or (x.persistable and name in model.scope)):
            raise BadValue(f"{x!r} is neither an input of the model nor in its scope")
        array = x._supply() if x._supply else model.scope[name]
        if array.dtype != x.dtype or not shapes_agree(array.shape, x._type.tensor().shape):
            raise BadValue(f"the scope has {array.dtype}{list(array.shape)} for {x!r}")
        # The name of an output is for its last value.
        value = self.g.constant(array, "" if name in model.outputs else name)
        if array.size <= MAX_CONSTANT_SIZE:
            self.known[value.name] = array
        return value

    def _add_block(self, block: Block, values: Values, results: Sequence[str]) -> None:
        ops, _ = prune(block.ops, results, ())
        read = {*results, *(name for op in ops for name in members(op.inputs))}
        for op in ops:
            self.g.prefix = f"{members(op.outputs)[0]}/"
            if op._blocks:
                values.update(zip(op.output("Out"), self._control(op, values)))
                continue
            with error_context(op.type, op._origin):
                for slot, ys in self._call(op, values, read).items():
                    values.update(zip(op.outputs[slot], ys))

    def _call(self, op: Operator, values: Values, read: Collection[str]) -> BySlot[Value]:
        g = self.g
        inputs = {slot: [values[name] for name in names] for slot, names in op.inputs.items()}
        sizes = [self._size(x) for x in inputs.pop(SIZES, [])]
        shown = resolved(op.attrs, [UNKNOWN if isinstance(n, Value) else n for n in sizes])
        call = self._traced(op, inputs, shown, UNKNOWN)
        wanted = {s: ys for s, ys in call.outputs.items() if any(x in read for x in op.outputs[s])}
        is_fixed = all(x.size is not UNKNOWN for x in members(call.inputs))
        is_fixed &= not any(isinstance(n, Value) for n in sizes)

        def lowered(slots: list[str]) -> BySlot[Value]:
            key = self._key(op, values) if op._draws else g.scalar(0, int64)
            if is_fixed and all(y.size is not UNKNOWN for y in members(call.outputs)):
                return lower_call(g, call, inputs, key, slots)
            if op._is_gradient or op._reads_values or any(isinstance(n, Value) for n in sizes):
                raise _needs_sizes(inputs)
            return lower_call(g, self._for_any_size(op, inputs, call, slots), inputs, key, slots)

        results = convert(g, op._definition, inputs, resolved(op.attrs, sizes), wanted, lowered)
        if is_fixed and not op._draws:
            for value, y in zip(members(results), members(wanted)):
                is_short = surely(y.size <= MAX_CONSTANT_SIZE)
                if is_short and (array := self._evaluated(y, call.inputs, inputs)) is not None:
                    self.known[value.name] = array
        return results

    def _size(self, x: Value) -> Any:
        if x.name in self.known:
            return self.known[x.name].item()
        return self.g.reshape(self.g.cast(x, int64), [1])

    def _evaluated(self, y: Tensor, tensors: BySlot[Tensor], inputs: BySlot[Value]) -> Array | None:
        pairs = zip(members(tensors), members(inputs))
        feeds = {x: self.known[value.name] for x, value in pairs if value.name in self.known}
        leaves = (x for x in topological_order([y]) if isinstance(x.primitive, Input))
        return evaluate([y], feeds)[0] if all(x in feeds for x in leaves) else None

    def _traced(self, op: Operator, inputs: BySlot[Value], attrs: Any, free: int) -> Call:
        """With `free` for each size of -1."""
        tensors = {
            slot: [placeholder(tuple(free if n < 0 else n for n in x.shape), x.dtype) for x in xs]
            for slot, xs in inputs.items()
        }

        def reader(x: Tensor) -> Array:
            value = self._evaluated(x, tensors, inputs) if is_fixed else None
            return np.array(UNKNOWN, object) if value is None else value

        is_fixed = all(x.size is not UNKNOWN for x in members(tensors))
        definition, effects = op._definition, Effects(reader)
        outputs = (definition.trace if is_fixed else definition.infer)(tensors, attrs, effects)
        return Call(definition, tensors, outputs, attrs, effects, op._origin)

    def _for_any_size(
        self, op: Operator, inputs: BySlot[Value], unsized: Call, slots: list[str]
    ) -> Call:
        """If an op is lowered alike with its -1 sizes small and large, those nodes serve all."""
        drafts, shapes = [], []
        free = max((x.shape.count(-1) for x in members(inputs)), default=0)
        for size in (2, 2 ** min(40 // max(free, 1), 16) + 1):
            g = Builder(self.g.opset)
            own = {slot: [replace(x, builder=g) for x in xs] for slot, xs in inputs.items()}
            try:
                call = self._traced(op, inputs, unsized.attrs, size)
            except GraphOpsError:
                raise _needs_sizes(inputs) from None
            lower_call(g, call, own, Value(g, "key", int64), slots)
            shapes.append([y.shape for slot in slots for y in call.outputs[slot]])
            drafts.append((g.nodes, [(x.shape, x.tobytes()) for x in g.constants.values()]))
        # A size that is free in the Program but not in these trials, as min(n, 2), has a limit.
        built = [VarType.of(y).shape for slot in slots for y in unsized.outputs[slot]]
        sizes = (each for group in zip(built, *shapes) for each in zip(*group))
        if drafts[0] != drafts[1] or any(n < 0 and small == large for n, small, large in sizes):
            raise _needs_sizes(inputs)
        return call

    def _key(self, op: Operator, values: Values) -> Value:
        """Each run of a block draws one key. A gradient op has the stream of its forward op."""
        g = self.g
        if "" not in values.maps[0]:
            # From Dropout's mask, because ONNX Runtime lacks the newest RandomUniform.
            ones = g.full([KEY_BITS], 1, float32)
            _, mask = g.node("Dropout", ones, 0.5, np.array(True), count=2)
            values[""] = g.ReduceSum(g.cast(mask, int64) * 2 ** np.arange(KEY_BITS), keepdims=0)
        return values[""] + op._stream

    def _control(self, op: Operator, values: Values) -> list[Value]:
        with error_context(op.type, op._origin):
            if op.type.endswith("_grad"):
                raise Unsupported("the gradient of a branch or a loop cannot be exported")
        return self._cond(op, values) if op.type == "cond" else self._while(op, values)

    def _run(self, block: Block, values: Values, arguments: Sequence[Value]) -> list[Value]:
        own = values.new_child(dict(zip(block._arguments, arguments)))
        self._add_block(block, own, block._results)
        return [own[name] for name in block._results]

    def _subgraph(self, inputs: Sequence[Value], results: Sequence[Value]) -> Any:
        outputs = [self.g.named(y, self.g.fresh("result")) for y in results]
        return self.g.graph([*map(described, inputs)], [*map(described, outputs)])

    def _blank(self, type: VarType) -> Value:
        return Value(self.g, self.g.fresh("value"), type.dtype, type.shape)

    def _cond(self, op: Operator, values: Values) -> list[Value]:
        graphs, types = [], []
        for block in op._blocks:
            with self.g.nested():
                results = self._run(block, values, [])
                graphs.append(self._subgraph([], results))
            types.append([*map(_type, results)])
        outputs = [*map(self._blank, map(either, *types))]
        pred, names = values[op.input("Cond")[0]], [y.name for y in outputs]
        self.g.add("If", [pred], names, then_branch=graphs[0], else_branch=graphs[1])
        return outputs

    def _while(self, op: Operator, values: Values) -> list[Value]:
        """ONNX tests a loop's condition before the first step, and at the end of each."""
        g, (body, test) = self.g, op._blocks

        def goes_on(state: Sequence[Value]) -> Value:
            return g.reshape(self._run(test, values, state)[0], [])

        first = [values[name] for name in op.input("X")]
        types = [*map(_type, first)]
        # A size that the body changes becomes -1, and the body is converted again.
        while True:
            with g.nested():
                arguments = [*map(self._blank, [VarType((), int64), VarType((), bool_), *types])]
                results = self._run(body, values, arguments[2:])
                graph = self._subgraph(arguments, [goes_on(results), *results])
            if types == (types := [*map(either, types, map(_type, results))]):
                break
        outputs = [*map(self._blank, types)]
        g.add("Loop", [None, goes_on(first), *first], [y.name for y in outputs], body=graph)
        return outputs


def _type(x: Value) -> VarType:
    return VarType(x.shape, x.dtype)


def _needs_sizes(inputs: BySlot[Value]) -> Unsupported:
    given = ", ".join(f"{slot}{list(x.shape)}" for slot, xs in inputs.items() for x in xs)
    return Unsupported(
        f"ONNX has no op for this call{given and ' of '}{given}, and its formula needs sizes that "
        "only a run gives; fix the sizes of the model's inputs with shapes="
    )
