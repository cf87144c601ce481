"""Finding all that a model uses and we lack, before anything is converted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import onnx

from ..._errors import Unsupported
from .dtypes import CODES, OWN
from .dtypes import name_of as dtype_name
from .structure import callee_of, functions_of, graphs_in, name_of, names_read
from .table import CONVERTERS, key_of

# Conversion to a later opset replaces these.
_CONVERTED_AWAY = ("Upsample",)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype")


def require_supported(model: Any) -> None:
    users = defaultdict(list)
    for lack, user in _lacks(model):
        users[lack].append(user)
    lines = [
        f"{lack}: {first}" + (f" and {len(rest)} more" if rest else "")
        for lack, (first, *rest) in sorted(users.items())
    ]
    if lines:
        raise Unsupported("\n  ".join(["it uses what graphops does not support:", *lines]))


def keep_supported(model: Any) -> None:
    """Leave only the nodes that lack nothing and need no node that does, and no output."""
    graph, opsets, functions = model.graph, opsets_of(model), functions_of(model)
    missing = {x.name for x in graph.input if any(_type_lacks(x.type))}
    missing -= {x.name for x in graph.initializer}
    missing |= {x.name for x in graph.initializer if x.data_type not in OWN | CODES}
    kept = []
    for node in graph.node:
        alone = onnx.GraphProto(node=[node])
        if missing & names_read(node) or any(_graph_lacks(alone, opsets, functions)):
            missing.update(filter(None, node.output))
        else:
            kept.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(
            kept,
            graph.name,
            inputs=[x for x in graph.input if x.name not in missing],
            outputs=[],
            initializer=[x for x in graph.initializer if x.name not in missing],
            sparse_initializer=graph.sparse_initializer,
        )
    )


def _lacks(model: Any) -> Iterator[tuple[str, str]]:
    opsets = opsets_of(model)
    if opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
        yield f"opset {opsets['']}", f"the installed onnx package ends at {newest}"
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        weights = {x.name for x in model.graph.initializer}
        for x in (x for x in values if x.name not in weights):
            yield from ((lack, f"{role} {x.name!r}") for lack in _type_lacks(x.type))
    yield from _graph_lacks(model.graph, opsets, functions_of(model))


def _graph_lacks(
    main: Any, opsets: dict[str, int], functions: Mapping[Any, Any]
) -> Iterator[tuple[str, str]]:
    bodies = [main]
    for graph in (graph for body in bodies for graph in graphs_in(body)):
        sparse = [x.values for x in getattr(graph, "sparse_initializer", ())]
        for tensor in (*getattr(graph, "initializer", ()), *sparse):
            if tensor.data_type not in OWN | CODES:
                yield f"dtype {dtype_name(tensor.data_type)}", f"tensor {tensor.name!r}"
        for node in graph.node:
            if callee_of(node) not in functions:
                yield from ((lack, name_of(node)) for lack in _node_lacks(node, opsets))
            elif all(body is not functions[callee_of(node)] for body in bodies):
                bodies.append(functions[callee_of(node)])
                opsets = opsets_of(bodies[-1]) | opsets


def _type_lacks(type: Any) -> Iterator[str]:
    match kind := type.WhichOneof("value"):
        case "sequence_type" | "optional_type":
            yield from _type_lacks(getattr(type, kind).elem_type)
        case "tensor_type" if type.tensor_type.elem_type not in (0, *OWN):
            yield f"dtype {dtype_name(type.tensor_type.elem_type)}"
        case "map_type" | "sparse_tensor_type" | "opaque_type":
            yield f"type {kind.removesuffix('_type')}"


def _node_lacks(node: Any, opsets: Mapping[str, int]) -> Iterator[str]:
    schema = schema_of(node, opsets)
    has_body = schema and (schema.has_function or schema.has_context_dependent_function)
    if node.op_type == "Scan" and schema and schema.since_version < 9:
        # Conversion to a later opset drops its batch axis.
        yield "op 'Scan' of opset 8"
    elif not (key_of(node) in CONVERTERS or key_of(node) in _CONVERTED_AWAY or has_body):
        yield f"op {node.op_type!r}" + (f" of domain {node.domain!r}" if node.domain else "")
    for attribute in node.attribute if schema else ():
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i not in (0, *OWN):
            yield f"dtype {dtype_name(attribute.i)}"
        elif attribute.HasField("t") and attribute.t.data_type not in OWN | CODES:
            yield f"dtype {dtype_name(attribute.t.data_type)}"
        elif attribute.name in ("value_string", "value_strings"):
            yield "dtype string"


def opsets_of(model: Any) -> dict[str, int]:
    return {x.domain: x.version for x in model.opset_import}


def schema_of(node: Any, opsets: Mapping[str, int]) -> Any:
    return _schema(node.op_type, min(opsets.get(node.domain, 0), 2**31 - 1), node.domain)


@lru_cache(256)
def _schema(op_type: str, version: int, domain: str) -> Any:
    has_schema = version > 0 and onnx.defs.has(op_type, version, domain)
    return onnx.defs.get_schema(op_type, version, domain) if has_schema else None
