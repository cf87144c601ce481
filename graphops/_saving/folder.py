"""A saved model's folder. Replacing program.json is the one step that switches models."""

import json
import os
import re
import secrets
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from .._arguments import entry_point
from .._declare.slots import members
from .._dtypes import Array, DType
from .._errors import BadType, BadValue, GraphOpsError
from .._ir.dims import Shape
from .._program.program import Program
from .._runtime.scope import Scope, global_scope
from .document import FORMAT, check_fields, check_version, decode, encode, within
from .tensors import read_tensors, write_tensors

PathLike: TypeAlias = str | os.PathLike[str]

PROGRAM = "program.json"
OWN_VALUES = re.compile(r"values-[0-9a-f]{16}\.safetensors")


class FileProblem(GraphOpsError, OSError):
    pass


class MissingFile(FileProblem, FileNotFoundError):
    pass


@entry_point
def save(path: PathLike, program: Program, scope: Scope | None = None) -> None:
    """Write the Program, and the values of its persistable variables, to the folder `path`.

    If the save is interrupted, a model that was there before stays whole.
    """
    with _folder("save to", path) as folder:
        if not isinstance(program, Program):
            raise BadType(f"expected a Program, got {type(program).__name__}")
        supplied = {x.name: x._supply() for x in program.list_vars() if x._supply}
        values = ChainMap(supplied, _scope(scope))
        stored = [x.name for x in program.list_vars() if x.persistable or x._supply]
        types = {name: _type(values[name]) for name in stored if name in values}
        _check_values(program, types, "the scope", "; run the startup program first")
        document = encode(program)

        folder.mkdir(parents=True, exist_ok=True)
        with _only_saver(folder):
            previous, name = _values_in_use(folder), ""
            try:
                with _partial(folder) as file:
                    digest = write_tensors(file, types, values)
                    name = f"values-{digest[:16]}.safetensors"
                    _publish(file, folder / name)
                document["values"] = {"file": name, "sha256": digest}
                with _partial(folder) as file:
                    file.write(f"{_layout(document)}\n".encode())
                    _publish(file, folder / PROGRAM)
            finally:
                for unused in {previous, name} - {_values_in_use(folder)}:
                    if OWN_VALUES.fullmatch(unused):
                        (folder / unused).unlink(missing_ok=True)


@entry_point
def load(path: PathLike, scope: Scope | None = None) -> Program:
    """The Program saved in the folder `path`. Its values go into the scope, if all is well.

    No code is run from the files. Import the modules that declare your own ops first.
    """
    with _folder("load", path) as folder:
        scope = _scope(scope)
        document, values = _read_model(folder)
        with within(PROGRAM):
            program = decode(document, str(folder / PROGRAM))
        _check_values(program, {name: _type(x) for name, x in values.items()}, "the values file")
    (scope._adopt if isinstance(scope, Scope) else scope.update)(values)
    return program


def _scope(scope: Scope | None) -> Scope:
    if not isinstance(scope, MutableMapping | None):
        raise BadType(f"scope must be a Scope, got {type(scope).__name__}")
    return global_scope() if scope is None else scope


def _type(value: Array) -> tuple[Shape, DType]:
    return value.shape, value.dtype


@contextmanager
def _folder(action: str, path: PathLike) -> Iterator[Path]:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise BadType(f"expected the path of a folder, got {path!r:.80}")
    if "\0" in str(os.fspath(path)):
        raise BadValue(f"a path cannot hold a null character, got {path!r:.80}")
    with within(f"cannot {action} {path}"):
        try:
            if Path(path).is_file():
                raise BadValue("it is a file, and a model is a folder")
            yield Path(path)
        except FileNotFoundError as error:
            raise MissingFile(f"{error.filename} does not exist") from None
        except OSError as error:
            raise FileProblem(str(error)) from error


def _layout(value: Any, indent: str = "") -> str:
    """JSON with one variable or op on each line, so that it reads and diffs well."""
    inner = indent + "  "
    if isinstance(value, dict) and {"ops", "blocks"} & value.keys():
        lines, ends = [f'"{key}": {_layout(item, inner)}' for key, item in value.items()], "{}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        lines, ends = [_layout(item, inner) for item in value], "[]"
    else:
        return json.dumps(value)
    return f"{ends[0]}\n" + ",\n".join(inner + line for line in lines) + f"\n{indent}{ends[1]}"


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


@contextmanager
def _only_saver(folder: Path) -> Iterator[None]:
    """Saves take turns, or one could delete the values that another is about to name."""
    import fcntl  # Here, so that graphops can be imported where there is none.

    directory = os.open(folder, os.O_RDONLY)
    try:
        # Some network file systems have no locks.
        with suppress(OSError):
            fcntl.flock(directory, fcntl.LOCK_EX)
        yield
    finally:
        # Closing would not release it if another thread had forked meanwhile.
        with suppress(OSError):
            fcntl.flock(directory, fcntl.LOCK_UN)
        os.close(directory)


@contextmanager
def _partial(folder: Path) -> Iterator[BinaryIO]:
    """A new file, which is deleted unless it is published."""
    path = folder / f".{secrets.token_hex(8)}.partial"
    try:
        with path.open("xb") as file:
            yield file
    finally:
        path.unlink(missing_ok=True)


def _publish(file: BinaryIO, path: Path) -> None:
    """The file appears whole or not at all, and is on the disk before the next one is."""
    file.flush()
    os.fsync(file.fileno())
    os.replace(file.name, path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _read_model(folder: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """If a save deletes the values before they are open, this starts again on the new model."""
    while True:
        # While the file is open, no later program.json can get its inode number.
        with (folder / PROGRAM).open("rb") as file:
            with within(PROGRAM):
                document = _parse(file.read())
                check_version(document)
            try:
                values = _read_values(folder, document["values"]) if "values" in document else {}
                return document, values
            except OSError:
                if os.path.samestat(os.fstat(file.fileno()), (folder / PROGRAM).stat()):
                    raise


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except GraphOpsError:
        raise
    except (ValueError, RecursionError) as error:
        raise BadValue(f"it is cut short or is not valid JSON: {error}") from None


def _read_values(folder: Path, entry: Any) -> dict[str, Array]:
    with within(f"{PROGRAM}: values"):
        check_fields(entry, {"file": str}, {"sha256": str})
        if not re.fullmatch(r"[\w.-]+\.safetensors", entry["file"]):
            raise BadValue(
                f"expected a .safetensors file in the same folder, got {entry['file']!r}"
            )
    with within(entry["file"]):
        values, digest = read_tensors(folder / entry["file"])
        if digest != entry.get("sha256", digest).lower():
            raise BadValue(f"it is damaged or was edited: its SHA-256 is not the one in {PROGRAM}")
        return values


def _check_values(
    program: Program, values: Mapping[str, tuple[Shape, DType]], holder: str, hint: str = ""
) -> None:
    """Each value fits its variable, and none is missing that a run would read."""
    block = program.global_block()
    for name, (held_shape, held_dtype) in values.items():
        if name not in block.vars or not (block.vars[name].persistable or block.vars[name]._supply):
            raise BadValue(f"{holder} holds {name!r}, which is not a persistable variable")
        x = block.vars[name]
        types = [x._type, x._declared or x._type]
        if not any(
            held_dtype == dtype
            and len(held_shape) == len(shape)
            and all(size in (-1, actual) for size, actual in zip(shape, held_shape))
            for shape, dtype in types
        ):
            raise BadValue(f"{holder} holds {held_dtype}{list(held_shape)} for {x!r}")
    available = set(values)
    for op in block.ops:
        for name in members(op.inputs):
            if name not in available and block.vars[name].persistable:
                raise BadValue(f"{holder} has no value for {name!r}{hint}")
        available.update(members(op.outputs))
