"""The main graph as a Model: its inputs, its names, and its weights."""

import math
import os
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ... import ops
from ..._arguments import checked_count
from ..._declare.slots import members
from ..._dtypes import Array, uint8
from ..._errors import BadDType, BadType, BadValue, GraphOpsError, Unsupported, unknown_name
from ..._model import Model
from ..._program.operator import names_used
from ..._program.origin import origin_guard
from ..._program.program import Block, Program, data, default_main_program, program_guard
from ..._program.variable import Variable
from ..._runtime.feeds import as_array
from ..._runtime.routine import prune
from ..._runtime.scope import Scope
from .dtypes import Coded, dtype_of, name_of, type_of
from .graph import Frame, Importer
from .sizes import NotFixed
from .source import Source, importing, read
from .structure import names_read
from .support import opsets_of
from .weights import require_room

MOST_LISTED = 50


def import_model(
    model: str | os.PathLike[str] | Any,
    *,
    sizes: Mapping[str, int] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Model:
    """An ONNX file or ModelProto as a Program of declared ops, with its weights in a Scope.

    A named size of an input, such as "batch", may differ from run to run unless `sizes` fixes it.
    The inputs in `constants` get those values for good, and are no longer inputs.
    """
    for role, given in (("sizes", sizes), ("constants", constants)):
        if not isinstance(given, Mapping | None):
            raise BadType(f"{role} must be a dict by name, got {given!r:.60}")
    try:
        source = read(model)
    except Unsupported as error:
        forms = _refused_forms(model, sizes or {}, constants or {})
        error.args = ("\n  ".join([str(error), *forms]),)
        raise
    with importing(source.label):
        for name, type in (*source.inputs.items(), *source.outputs):
            if type.WhichOneof("value") not in (None, "tensor_type"):
                raise Unsupported(
                    f"{name!r} is a sequence or an optional; a Model has only tensors"
                )
        return build(source, declared_shapes(source, sizes or {}), constants or {})[0]


def _refused_forms(model: Any, sizes: Mapping[str, int], constants: Mapping[str, Any]) -> list[str]:
    """What else is unsupported, which only converting the rest of the model can show."""
    with suppress(GraphOpsError):
        source = read(model, only_supported=True)
        try:
            build(source, declared_shapes(source, sizes), constants)
        except Unsupported as error:
            return [str(error)]
    return []


def declared_shapes(source: Source, sizes: Mapping[str, int]) -> dict[str, Any]:
    names = {x for each in _size_names(source).values() for x in each if x}
    for name, size in sizes.items():
        if name not in names:
            raise unknown_name("size", name, names)
        checked_count(f"size {name!r}", size, least=0)
    return {
        name: tuple(
            max(dim.dim_value, -1) if dim.HasField("dim_value") else sizes.get(dim.dim_param, -1)
            for dim in type.tensor_type.shape.dim
        )
        for name, type in source.inputs.items()
        if type.tensor_type.HasField("shape")
    }


def _size_names(source: Source) -> dict[str, tuple[str, ...]]:
    return {
        name: tuple(dim.dim_param for dim in type.tensor_type.shape.dim)
        for name, type in source.inputs.items()
    }


def build(
    source: Source, shapes: Mapping[str, Any], constants: Mapping[str, Any]
) -> tuple[Model, list[Any]]:
    """A shape is a tuple, a list of them for a sequence, or None for an empty optional.

    The Model has the tensors of each sequence in a row. The list has them as they are nested.
    """
    for name in constants.keys() - source.inputs.keys():
        raise unknown_name("input", name, source.inputs)
    program, importer, graph = Program(), Importer(source.weights), source.model.graph
    block = program.global_block()
    frame = Frame(ChainMap(), opsets_of(source.model))
    with program_guard(program, Program()):
        for name, type in source.inputs.items():
            with origin_guard(f"input {name!r}"):
                frame.values[name] = _input(block, name, type, shapes, constants)
        inputs = leaves([frame.values[name] for name in source.inputs if name not in constants])
        # No other variable may take an output's name.
        reserved = {name for name, _ in source.outputs if not block.has_var(name)}
        for name in reserved:
            block.create_var(name)
        importer.add_initializers(graph, frame)
        _add_nodes(importer, graph, frame, reserved)
        outputs = [_output(block, frame.values[name], name, type) for name, type in source.outputs]
    _drop_unused(block, inputs, leaves(outputs))
    scope = Scope()
    stored = {x: read for x, read in importer.stored.items() if block.vars.get(x.name) is x}
    total = sum(math.prod(x.shape) * x.dtype.itemsize for x in stored)
    require_room("the sum of its weights", [total], uint8)
    scope._adopt({x.name: read() for x, read in stored.items()})
    model = Model(program, scope, inputs, leaves(outputs))
    model._size_names = _size_names(source)
    return model, outputs


def _add_nodes(importer: Importer, graph: Any, frame: Frame, reserved: set[str]) -> None:
    """After a node that is not supported, the search goes on among those that do not need it."""
    block = default_main_program().global_block()
    refusals: list[Unsupported] = []
    missing: set[str] = set()
    for node in graph.node:
        before = len(block.ops)
        try:
            if missing and not missing.isdisjoint(names_read(node)):
                missing.update(filter(None, node.output))
                continue
            importer.add_node(node, frame)
        except Unsupported as error:
            refusals.append(error)
            missing.update(filter(None, node.output))
            continue
        for name in filter(None, node.output if len(block.ops) > before else ()):
            if name in reserved or block.program._named(name) is None:
                _rename(block, frame.values[name], name, taken=frame.values)
    if refusals:
        refusals[0].args = ("\n  ".join(map(str, refusals[:MOST_LISTED])),)
        raise refusals[0]


def leaves(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value]


def element_type(type: Any) -> int:
    while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type = getattr(type, kind).elem_type
    return int(type.tensor_type.elem_type)


def _input(
    block: Block, name: str, type: Any, shapes: Mapping[str, Any], constants: Mapping[str, Any]
) -> Any:
    dtype = dtype_of(element_type(type))
    if name in constants:
        value: Array = as_array(constants[name], dtype)
        declared = shapes.get(name, value.shape)
        fits = len(declared) == value.ndim and all(
            n in (-1, m) for n, m in zip(declared, value.shape)
        )
        if value.dtype != dtype or not fits:
            raise BadValue(
                f"input {name!r} is {dtype}{list(declared)}, but its constant is "
                f"{value.dtype}{list(value.shape)}"
            )
        return block._constant(value)
    if name not in shapes:
        raise NotFixed(f"input {name!r} must declare its rank")
    shape = shapes[name]
    if not isinstance(shape, tuple):
        return shape and [data(block._unique_name(name), each, dtype) for each in shape]
    require_room(f"input {name!r}", [1 if n < 0 else n for n in shape], dtype)
    return data(name, shape, dtype)


def _rename(block: Block, y: Any, name: str, taken: Mapping[str, Any]) -> None:
    """A result of the last op, which nothing reads yet, takes the name that it has in ONNX."""
    op = block.ops[-1]
    if not isinstance(y, Variable) or op._blocks or y.name not in members(op.outputs):
        return
    if taken.get(y.name) is y:
        return
    for names in op.outputs.values():
        names[:] = [name if each == y.name else each for each in names]
    types = {name if each == y.name else each: type for each, type in op._output_types.items()}
    op._output_types.clear()
    op._output_types.update(types)
    block.vars[name] = block.vars.pop(y.name)
    y.name = name


def _output(block: Block, y: Any, name: str, type: Any) -> Any:
    if isinstance(y, Coded):
        raise Unsupported(f"output {name!r} has the dtype {name_of(y.type)}")
    if not isinstance(y, Variable):
        return y
    if element_type(type) not in (0, type_of(y)):
        declared = name_of(element_type(type))
        raise BadDType(f"output {name!r} is declared as {declared}, but its node gives {y.dtype}")
    if y.name == name or block.var(name)._declared:
        return y
    with origin_guard(f"output {name!r}"):
        return ops.assign(y, out=block.var(name))


def _drop_unused(block: Block, inputs: list[Variable], outputs: list[Variable]) -> None:
    """Most of it is shape arithmetic that has been folded."""
    kept, _ = prune(block.ops, [y.name for y in outputs], ())
    block.ops[:] = [replace(op, _stream=i) for i, op in enumerate(kept)]
    used = names_used(kept) | {x.name for x in (*inputs, *outputs)}
    for name in block.vars.keys() - used:
        del block.vars[name]
