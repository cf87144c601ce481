"""The files that a command takes for a model and for its inputs."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .._declare.slots import members
from .._dtypes import FLOAT8, Array, bfloat16, float32
from .._errors import BadPath, BadValue
from .._model import Model
from .._runtime.routine import prune
from .._runtime.scope import Scope
from .._saving.folder import PROGRAM, load


def is_onnx(target: str) -> bool:
    return target.lower().endswith(".onnx")


def is_model(target: str) -> bool:
    return is_onnx(target) or (Path(target) / PROGRAM).is_file()


def load_model(path: str, fetches: Sequence[str] = ()) -> Model:
    """A saved Program's outputs are, unless named, the results that no op reads."""
    if is_onnx(path):
        from ..onnx import import_model

        model = import_model(path)
        return Model(model.program, model.scope, model.inputs, [*fetches]) if fetches else model
    block = load(path, scope := Scope()).global_block()
    stored = {x.name for x in block.vars.values() if x.persistable or x._supply}
    read = {name for op in block.ops for name in members(op.inputs)}
    ends = (members(op.outputs) for op in block.ops if read.isdisjoint(members(op.outputs)))
    outputs = [*fetches] or [names[0] for names in ends]
    inputs = [name for name in prune(block.ops, outputs, stored)[1] if name not in stored]
    return Model(block.program, scope, inputs, outputs)


def read_arrays(path: str | None) -> dict[str, Array]:
    if path is None:
        return {}
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays.files}
    except OSError as error:
        raise BadPath(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:
        raise BadValue(f"{path} is not an .npz file of numbers: {error}") from None


def write_arrays(path: str, arrays: Mapping[str, Array]) -> None:
    """As `numpy.savez` does, which takes some names for its own arguments."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, x in arrays.items():
                # NumPy's format has neither. uint16 can be fed as bfloat16.
                plain = x.astype(float32) if x.dtype in FLOAT8 else x
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, plain.view(np.uint16) if x.dtype == bfloat16 else plain)
    except OSError as error:
        raise BadPath(f"cannot write {path}: {error.strerror}") from None
