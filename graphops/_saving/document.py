"""A Program as plain JSON values, and back. docs/saving.md describes the format."""

import math
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._declare.registry import find_builtin, find_op
from .._declare.slots import GRAD, members
from .._dtypes import DTYPES
from .._errors import BadValue, GraphOpsError, unknown_name
from .._program.operator import Operator
from .._program.program import Block, Program
from .._program.sizes import SIZES, SizeInput
from .._program.variable import Variable

FORMAT = "graphops"
VERSION = 2

_FLAGS = {
    "parameter": "is_parameter",
    "persistable": "persistable",
    "stop_gradient": "stop_gradient",
}
_KINDS = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def encode(program: Program) -> dict[str, Any]:
    """In the oldest version that can hold it."""
    block = program.global_block()
    version = 2 if any(op._blocks or SIZES in op.inputs for op in block.ops) else 1
    return {"format": FORMAT, "version": version, **_encode_contents(block)}


def _encode_contents(block: Block) -> dict[str, Any]:
    # A variable that has only a name is implied by the op that writes it.
    variables = [entry for entry in map(_encode_variable, block.vars.values()) if len(entry) > 1]
    return {"variables": variables, "ops": [*map(_encode_op, block.ops)]}


def _encode_block(block: Block) -> dict[str, Any]:
    return {"arguments": block._arguments, **_encode_contents(block), "results": block._results}


def _encode_variable(x: Variable) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": x.name}
    if x._declared is not None:
        entry |= {"shape": x._declared.shape, "dtype": x._declared.dtype.name}
    if x._supply:
        entry["persistable"] = True
    return entry | {key: True for key, flag in _FLAGS.items() if getattr(x, flag)}


def _encode_op(op: Operator) -> dict[str, Any]:
    attrs = {name: _encode_value(value) for name, value in op.attrs.items()}
    entry = {"type": op.type, "inputs": op.inputs, "outputs": op.outputs, "attrs": attrs}
    stream = {"stream": op._stream} if op._draws else {}
    if op._blocks:
        del entry["attrs"]
        return entry | stream | {"blocks": [*map(_encode_block, op._blocks)]}
    is_shadowed = op._definition is find_builtin(op.type) and op._definition is not find_op(op.type)
    return entry | stream | ({"builtin": True} if is_shadowed else {})


def _encode_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [*map(_encode_value, value)]
    if isinstance(value, SizeInput):
        return {"size": value.position}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value.name if isinstance(value, np.dtype) else value


def check_version(document: Any) -> None:
    """It is a saved Program, with the fields of a version that is known."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BadValue(f'it is not a saved Program: it lacks "format": "{FORMAT}"')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise BadValue(f"its version must be a positive integer, got {reprlib.repr(version)}")
    if version > VERSION:
        raise BadValue(
            f"it has format version {version}, which is newer than the version {VERSION} "
            "that this graphops reads; upgrade graphops"
        )
    check_fields(
        document, {"format": str, "version": int, "variables": list, "ops": list}, {"values": dict}
    )


def decode(document: dict[str, Any], source: str) -> Program:
    """Build the Program op by op, so that a file gets every check that a user's code does."""
    program = Program()
    _decode_contents(program.global_block(), document, source, document["version"])
    return program


def _decode_contents(block: Block, contents: dict[str, Any], source: str, version: int) -> None:
    for i, entry in enumerate(contents["variables"]):
        with within(f"variables[{i}]"):
            _decode_variable(block, entry)._origin = f"{source}, variables[{i}]"
    for i, entry in enumerate(contents["ops"]):
        with within(f"ops[{i}]"):
            _decode_op(block, entry, f"{source}, ops[{i}]", version)


def _decode_block(block: Block, entry: Any, source: str, version: int) -> None:
    check_fields(entry, dict.fromkeys(("arguments", "variables", "ops", "results"), list), {})
    for key in ("arguments", "results"):
        _require_names(f'"{key}"', entry[key])
    _decode_contents(block, entry, source, version)
    block._arguments, block._results = entry["arguments"], entry["results"]


def _require_names(holder: str, names: Any) -> None:
    if not isinstance(names, list) or not all(isinstance(x, str) and x for x in names):
        raise BadValue(f"{holder} must hold a list of names, got {reprlib.repr(names)}")


def _decode_variable(block: Block, entry: Any) -> Variable:
    check_fields(entry, {"name": str}, {"shape": list, "dtype": str, **dict.fromkeys(_FLAGS, bool)})
    if ("shape" in entry) != ("dtype" in entry):
        raise BadValue('"shape" and "dtype" must be given together')
    if entry.get("dtype", "bool") not in (names := [dtype.name for dtype in DTYPES]):
        raise unknown_name("dtype", entry["dtype"], names)
    if entry.get("parameter") and not entry.get("persistable"):
        raise BadValue("a parameter must be persistable")
    x = block.create_var(entry["name"], entry.get("shape"), entry.get("dtype"))
    for key, flag in _FLAGS.items():
        if entry.get(key):
            setattr(x, flag, True)
    return x


def _decode_op(block: Block, entry: Any, origin: str, version: int) -> None:
    optional: dict[str, type] = {"attrs": dict, "stream": int, "builtin": bool}
    if version > 1 and isinstance(entry, dict) and "blocks" in entry:
        optional = {"stream": int, "blocks": list}
    check_fields(entry, {"type": str, "inputs": dict, "outputs": dict}, optional)
    for slot, names in [*entry["inputs"].items(), *entry["outputs"].items()]:
        _require_names(f"slot {slot}", names)
    if not 0 <= entry.get("stream", 0) < 2**32:
        raise BadValue(f'"stream" must be from 0 to 2**32, got {entry["stream"]}')
    if "blocks" in entry:
        return _decode_control(block, entry, origin, version)
    attrs = {name: _decode_value(value) for name, value in entry.get("attrs", {}).items()}
    # The ops that add up gradients mean what they did when the backward pass was built.
    is_glue = any(GRAD in x for x in members(entry["outputs"])) and "_grad" not in entry["type"]
    definition = (find_builtin if entry.get("builtin", is_glue) else find_op)(entry["type"])
    block._append(definition, entry["inputs"], entry["outputs"], attrs, entry.get("stream"), origin)


def _decode_control(block: Block, entry: dict[str, Any], origin: str, version: int) -> None:
    type, inputs = entry["type"], entry["inputs"]
    blocks = block._children(type, inputs)
    if len(entry["blocks"]) != len(blocks):
        raise BadValue(f"op {type} has {len(blocks)} blocks, got {len(entry['blocks'])}")
    for i, (child, contents) in enumerate(zip(blocks, entry["blocks"])):
        with within(f"blocks[{i}]"):
            _decode_block(child, contents, f"{origin}, blocks[{i}]", version)
    block._append_control(type, blocks, inputs, entry["outputs"], entry.get("stream"), origin)


def _decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_decode_value, value)]
    if isinstance(value, dict) and [*value] == ["size"] and type(value["size"]) is int:
        return SizeInput(value["size"])
    special = value in ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"})
    return float(value["float"]) if special else value


def check_fields(entry: Any, required: dict[str, type], optional: dict[str, type]) -> None:
    if not isinstance(entry, dict):
        raise BadValue(f"expected an object, got {reprlib.repr(entry)}")
    kinds = required | optional
    for key, value in entry.items():
        if key not in kinds:
            raise unknown_name("field", key, kinds)
        if type(value) is not kinds[key]:
            raise BadValue(f'"{key}" must be {_KINDS[kinds[key]]}, got {reprlib.repr(value)}')
    for key in required:
        if key not in entry:
            raise BadValue(f'"{key}" is missing')


@contextmanager
def within(place: str) -> Iterator[None]:
    """Say where an error that is raised inside was found."""
    try:
        yield
    except GraphOpsError as error:
        error.args = (f"{place}: {error}",)
        raise
