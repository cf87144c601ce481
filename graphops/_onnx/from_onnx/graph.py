"""Converting the nodes of a graph, in order, into ops of the current block."""

import inspect
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import onnx
from onnx import AttributeProto, SparseTensorProto, helper

from ..._dtypes import FLOATS, Array
from ..._errors import BadDType, BadValue, GraphOpsError, Unsupported
from ..._program.origin import origin_guard
from ..._program.program import default_main_program
from ..._program.variable import Variable
from .dtypes import CODES, Coded, type_of
from .dtypes import name_of as dtype_name
from .folding import Folder
from .sizes import NotFixed, as_variable
from .structure import MAX_NODES, name_of
from .support import opsets_of, schema_of
from .table import CONVERTERS, TAKING_CODES, Node, current_node, key_of
from .weights import SHORT, Weights, dtype_in_memory, require_room


@dataclass(frozen=True)
class Frame:
    """What a node sees. Within one of ONNX's functions, `attributes` are those of the `caller`."""

    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] | None = None
    caller: str = ""


class Importer:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.folder = Folder()
        # The persistable variables, each with what reads its value.
        self.stored: dict[Variable, Callable[[], Array]] = {}
        self._converted = 0

    def run(self, graph: Any, frame: Frame, *arguments: Any) -> list[Any]:
        """The outputs of a branch or of a loop's body."""
        if len(arguments) != len(graph.input):
            raise BadValue(f"its graph takes {len(graph.input)} inputs, not {len(arguments)}")
        given = {x.name: value for x, value in zip(graph.input, arguments)}
        frame = replace(frame, values=frame.values.new_child(given))
        self.add_initializers(graph, frame)
        for node in graph.node:
            self.add_node(node, frame)
        return [frame.values[x.name] for x in graph.output]

    def add_initializers(self, graph: Any, frame: Frame) -> None:
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            name = _dense_part(tensor).name
            with origin_guard(f"initializer {name!r}"):
                frame.values[name] = self._tensor(tensor, name, trainable=True)

    def _tensor(self, tensor: Any, name: str, *, trainable: bool) -> Variable | Coded:
        """A float initializer with an axis is a parameter. Other short tensors are constants."""
        type, dtype = _dense_part(tensor).data_type, dtype_in_memory(_dense_part(tensor))
        shape, read = list(tensor.dims), partial(self.weights.read, tensor)
        require_room(f"tensor {name!r}", shape, dtype)
        is_short = math.prod(shape) <= SHORT
        is_trained = trainable and shape and dtype in FLOATS and type not in CODES
        if is_short and not is_trained:
            x = as_variable(read())
        else:
            block = default_main_program().global_block()
            x = block._create_stored(block._unused(name), shape, dtype, None)
            self.stored[x] = read
            if is_trained:
                x.is_parameter, x.stop_gradient = True, False
            if is_short:
                self.folder.offered[x] = read
        return Coded(x, type) if type in CODES else x

    def add_node(self, node: Any, frame: Frame) -> None:
        self._converted += 1
        if self._converted > MAX_NODES:
            raise BadValue(f"with its loops unrolled, it has more than {MAX_NODES:,} nodes")
        origin = frame.caller or name_of(node)
        count = max((i + 1 for i, name in enumerate(node.output) if name), default=0)
        context = Node(frame.opsets.get(node.domain, 1), count, self.folder)
        naming = nullcontext() if frame.caller else _naming(origin, node.op_type)
        with naming, _converting(origin, context):
            results = self._results(_bound(node, frame.attributes), frame, origin)
            if len(results) < count:
                raise Unsupported(f"output {count} is not supported")
            for name, y in zip(node.output, results):
                if name:
                    frame.values[name] = self._simplest(y, name)

    def _results(self, node: Any, frame: Frame, origin: str) -> Sequence[Any]:
        inputs = [frame.values[name] if name else None for name in node.input]
        schema, results = schema_of(node, frame.opsets), NotImplemented
        if build := CONVERTERS.get(key_of(node)):
            for x in () if node.op_type in TAKING_CODES else inputs:
                if isinstance(x, Coded):
                    raise Unsupported(f"the dtype {dtype_name(x.type)} is not supported")
            while inputs and not node.input[len(inputs) - 1]:
                inputs.pop()
            results = build(*inputs, **self._attributes(node, schema, build, frame))
        if results is NotImplemented:
            return self._expanded(node, schema, replace(frame, caller=origin))
        return (
            results if isinstance(results, tuple) and not isinstance(results, Coded) else [results]
        )

    def _attributes(
        self, node: Any, schema: Any, build: Callable[..., Any], frame: Frame
    ) -> dict[str, Any]:
        """One that the converter does not know must have its default, and is never ignored."""
        defaults, names = _defaults(schema), _keywords(build)
        given = defaults | {attribute.name: attribute for attribute in node.attribute}
        values = {}
        for name, attribute in given.items():
            if names is None or name in names:
                values[name] = self._attribute(attribute, node, frame)
            elif name not in defaults or _plain(attribute) != _plain(defaults[name]):
                raise Unsupported(f"{name}={_plain(attribute)!r:.40} is not supported")
        return values

    def _attribute(self, attribute: Any, node: Any, frame: Frame) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return partial(self.run, attribute.g, frame)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._tensor(_plain(attribute), node.output[0], trainable=False)
        return _plain(attribute)

    def _expanded(self, node: Any, schema: Any, frame: Frame) -> list[Any]:
        inputs = [frame.values[name] if name else None for name in node.input]
        function = _function(node, schema, frame.opsets[node.domain], inputs)
        attributes = _defaults(schema) | {attribute.name: attribute for attribute in node.attribute}
        values = frame.values.new_child(
            dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        )
        frame = Frame(values, {**frame.opsets, **opsets_of(function)}, attributes, frame.caller)
        for inner in function.node:
            self.add_node(inner, frame)
        return [values.maps[0].get(name) for name in function.output]

    def _simplest(self, y: Any, name: str) -> Any:
        """A result that is known becomes a constant, so that no place has to compute it."""
        if not isinstance(y, Variable) or y._declared or self.folder.is_literal(y):
            return y
        require_room(f"output {name!r}", [1 if n < 0 else n for n in y.shape], y.dtype)
        value = self.folder.value(y)
        return y if value is None else as_variable(value)


@contextmanager
def _converting(origin: str, context: Node) -> Iterator[None]:
    token = current_node.set(context)
    try:
        with origin_guard(origin):
            yield
    finally:
        current_node.reset(token)


@contextmanager
def _naming(origin: str, op_type: str) -> Iterator[None]:
    try:
        yield
    except GraphOpsError as error:
        message = f"{op_type} {origin}: {error}".removesuffix(f" (added at {origin})")
        if isinstance(error, BadDType) and "must be one of" in message:
            # ONNX allows this dtype, and our op does not take it.
            raise Unsupported(message) from None
        error.args = (message,)
        raise
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        # ONNX's checker does not look at ranks, or at the values of attributes.
        problem = f"{op_type} {origin}: its inputs and attributes do not fit together ({error})"
        raise BadValue(problem) from error


def _dense_part(tensor: Any) -> Any:
    return tensor.values if isinstance(tensor, SparseTensorProto) else tensor


def _plain(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRINGS:
        return [item.decode() for item in value]
    return value.decode() if isinstance(value, bytes) else value


@lru_cache(256)
def _defaults(schema: Any) -> dict[str, Any]:
    declared = schema.attributes.items() if schema else ()
    return {name: default for name, x in declared if (default := x.default_value).type}


@cache
def _keywords(build: Callable[..., Any]) -> set[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(build).parameters.values()
    is_open = any(x.kind == x.VAR_KEYWORD for x in parameters)
    return None if is_open else {x.name for x in parameters}


def _bound(node: Any, attributes: Mapping[str, Any] | None) -> Any:
    """With the caller's attributes in place of the references to them."""
    if attributes is None or not any(x.ref_attr_name for x in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if not attribute.ref_attr_name or attribute.ref_attr_name in attributes:
            bound.attribute.append(attributes.get(attribute.ref_attr_name, attribute))
            bound.attribute[-1].name = attribute.name
    return bound


def _function(node: Any, schema: Any, opset: int, inputs: Sequence[Any]) -> Any:
    """The newest body that the opset allows, or else the oldest."""
    fixed = schema.function_opset_versions if schema else []
    dependent = schema.context_dependent_function_opset_versions if schema else []
    if not (versions := [*fixed, *dependent]):
        raise Unsupported("this form of the op is not supported")
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in dependent:
        types = [_type_proto(x).SerializeToString() for x in inputs]
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    else:
        body = schema.get_function_with_opset_version(version)
    if not body:
        raise NotFixed("ONNX has no function for these attributes, or needs fixed `sizes` for it")
    return onnx.FunctionProto.FromString(body)


def _type_proto(x: Any) -> Any:
    if isinstance(x, list):
        element = helper.make_tensor_type_proto(type_of(x[0]) if x else 1, None)
        return helper.make_sequence_type_proto(element)
    if x is None:
        return onnx.TypeProto()
    shape = (x.values if isinstance(x, Coded) else x).shape
    return helper.make_tensor_type_proto(type_of(x), [None if n < 0 else n for n in shape])
