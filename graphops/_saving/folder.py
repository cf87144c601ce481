"""A saved model's folder. Replacing program.json is the one step that switches models."""

import hashlib
import json
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from .._declare.slots import members
from .._dtypes import DTYPES, Array
from .._errors import BadType, BadValue, GraphOpsError
from .._program.program import Program
from .._runtime.scope import Scope, global_scope
from .document import FORMAT, check_fields, decode, encode, within

PathLike: TypeAlias = str | os.PathLike[str]

PROGRAM = "program.json"
OWN_VALUES = re.compile(r"values-[0-9a-f]{16}\.safetensors")
STORED_DTYPES = {row.safetensors: dtype for dtype, row in DTYPES.items()}


class FileProblem(GraphOpsError, OSError):
    pass


class MissingFile(FileProblem, FileNotFoundError):
    pass


def save(path: PathLike, program: Program, scope: Scope | None = None) -> None:
    """Write the Program, and the values of its persistable variables, to the folder `path`.

    If the save is interrupted, a model that was there before stays whole.
    """
    with _folder("save to", path) as folder:
        if not isinstance(program, Program):
            raise BadType(f"expected a Program, got {type(program).__name__}")
        scope = global_scope() if scope is None else scope
        stored = [x.name for x in program.list_vars() if x.persistable]
        values = {name: scope[name] for name in stored if name in scope}
        _check_values(program, values, "the scope", "; run the startup program first")
        if "__metadata__" in values:
            raise BadValue("safetensors reserves the name '__metadata__'")
        data = safetensors.numpy.save(values)
        digest = hashlib.sha256(data).hexdigest()
        name = f"values-{digest[:16]}.safetensors"
        text = _layout(encode(program) | {"values": {"file": name, "sha256": digest}})

        folder.mkdir(parents=True, exist_ok=True)
        previous = _values_in_use(folder)
        try:
            _write(folder / name, data)
            _write(folder / PROGRAM, text.encode())
        finally:
            for unused in {previous, name} - {_values_in_use(folder)}:
                if OWN_VALUES.fullmatch(unused):
                    (folder / unused).unlink(missing_ok=True)


def load(path: PathLike, scope: Scope | None = None) -> Program:
    """The Program saved in the folder `path`. Its values go into the scope, if all is well.

    No code is run from the files. Import the modules that declare your own ops first.
    """
    with _folder("load", path) as folder:
        with within(PROGRAM):
            try:
                document = json.loads((folder / PROGRAM).read_bytes(), object_pairs_hook=_unique)
                program = decode(document, str(folder / PROGRAM))
            except GraphOpsError:
                raise
            except (ValueError, RecursionError) as error:
                raise BadValue(f"it is cut short or is not valid JSON: {error}") from None
        values = _read_values(folder, document["values"]) if "values" in document else {}
        _check_values(program, values, "the values file")
    (global_scope() if scope is None else scope).update(values)
    return program


@contextmanager
def _folder(action: str, path: PathLike) -> Iterator[Path]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise BadType(f"expected the path of a folder, got {path!r:.80}")
    with within(f"cannot {action} {path}"):
        try:
            if Path(path).is_file():
                raise BadValue("it is a file, and a model is a folder")
            yield Path(path)
        except FileNotFoundError as error:
            raise MissingFile(f"{error.filename} does not exist") from None
        except OSError as error:
            raise FileProblem(str(error)) from error


def _layout(document: dict[str, Any]) -> str:
    """JSON with one variable or op on each line, so that it reads and diffs well."""
    fields = []
    for key, value in document.items():
        if isinstance(value, list) and value:
            text = "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
        else:
            text = json.dumps(value)
        fields.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(fields) + "\n}\n"


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise BadValue(f"the field {key!r} is given twice in one object")
    return entry


def _values_in_use(folder: Path) -> str:
    """The file that program.json names. A damaged model names none, and may be replaced."""
    try:
        document = json.loads((folder / PROGRAM).read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return ""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise BadValue(f"it holds a {PROGRAM} that is not a saved Program")
    with suppress(KeyError, TypeError):
        return str(document["values"]["file"])
    return ""


def _write(path: Path, data: bytes) -> None:
    """The file appears whole or not at all, and is on the disk before the next one is."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _read_values(folder: Path, entry: Any) -> dict[str, Array]:
    with within(f"{PROGRAM}: values"):
        check_fields(entry, {"file": str}, {"sha256": str})
        if not re.fullmatch(r"[\w.-]+\.safetensors", entry["file"]):
            raise BadValue(
                f"expected a .safetensors file in the same folder, got {entry['file']!r}"
            )
    data = (folder / entry["file"]).read_bytes()
    with within(entry["file"]):
        try:
            tensors = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise BadValue(f"it is cut short or is not a safetensors file: {error}") from None
        if "sha256" in entry and hashlib.sha256(data).hexdigest() != entry["sha256"].lower():
            raise BadValue(f"it is damaged or was edited: its SHA-256 is not the one in {PROGRAM}")
        values = {}
        for name, tensor in tensors:
            if tensor["dtype"] not in STORED_DTYPES:
                raise BadValue(f"{name!r} has the unsupported dtype {tensor['dtype']}")
            flat = np.frombuffer(tensor["data"], STORED_DTYPES[tensor["dtype"]])
            values[name] = flat.reshape(tensor["shape"])
        return values


def _check_values(
    program: Program, values: Mapping[str, Array], holder: str, hint: str = ""
) -> None:
    """Each value fits its variable, and none is missing that a run would read."""
    block = program.global_block()
    for name, value in values.items():
        if name not in block.vars or not block.vars[name].persistable:
            raise BadValue(f"{holder} holds {name!r}, which is not a persistable variable")
        x = block.vars[name]
        types = [x._type, x._declared or x._type]
        if not any(
            value.dtype == dtype
            and value.ndim == len(shape)
            and all(size in (-1, actual) for size, actual in zip(shape, value.shape))
            for shape, dtype in types
        ):
            raise BadValue(f"{holder} holds {value.dtype}{list(value.shape)} for {x!r}")
    available = set(values)
    for op in block.ops:
        for name in members(op.inputs):
            if name not in available and block.vars[name].persistable:
                raise BadValue(f"{holder} has no value for {name!r}{hint}")
        available.update(members(op.outputs))
