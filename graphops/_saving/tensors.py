"""A safetensors file, one tensor at a time: the library's own calls hold copies of them all.

The file is the header's length in 8 bytes, a JSON header, and then the tensors' bytes.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors

from .._dtypes import DTYPES, Array, DType
from .._errors import BadValue
from .._ir.dims import Shape

METADATA = "__metadata__"
_STORED_DTYPES = {row.safetensors: dtype for dtype, row in DTYPES.items()}


def write_tensors(
    file: BinaryIO, types: Mapping[str, tuple[Shape, DType]], values: Mapping[str, Array]
) -> str:
    """Write the values that `types` names, and give the file's SHA-256."""
    if METADATA in types:
        raise BadValue(f"safetensors reserves the name {METADATA!r}")
    # The widest come first, so that each is aligned.
    names = sorted(types, key=lambda name: (-types[name][1].itemsize, name))
    header, end = {}, 0
    for name in names:
        shape, dtype = types[name]
        start, end = end, end + math.prod(shape) * dtype.itemsize
        code = DTYPES[dtype].safetensors
        header[name] = {"dtype": code, "shape": shape, "data_offsets": [start, end]}
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise BadValue("a variable's name is not valid Unicode") from None
    text += b" " * (-len(text) % 8)
    digest = hashlib.sha256()

    def write(data: bytes | memoryview) -> None:
        file.write(data)
        digest.update(data)

    write(len(text).to_bytes(8, "little") + text)
    for name in names:
        value = values[name]
        if (value.shape, value.dtype) != types[name]:
            raise BadValue(f"{name!r} changed its shape or dtype during the save")
        write(_bytes_of(np.ascontiguousarray(value)))
        del value  # A scope gives copies, and this one must go before the next is made.
    return digest.hexdigest()


def read_tensors(path: Path) -> tuple[dict[str, Array], str]:
    """The values, and the file's SHA-256. Once it is open, the file may be deleted."""
    with path.open("rb") as file:
        try:
            # This checks that the header is valid, and that its tensors fill the file exactly.
            safetensors.safe_open(path, "numpy")
        except safetensors.SafetensorError as error:
            raise BadValue(f"it is cut short or is not a safetensors file: {error}") from None
        length = file.read(8)
        text = file.read(int.from_bytes(length, "little"))
        values, digest = dict(_empty_arrays(text)), hashlib.sha256(length + text)
        for data in map(_bytes_of, values.values()):
            if file.readinto(data) != len(data):
                raise BadValue("it is cut short")
            digest.update(data)
        return values, digest.hexdigest()


def _empty_arrays(text: bytes) -> Iterator[tuple[str, Array]]:
    """In the file's order."""
    header = json.loads(text)
    header.pop(METADATA, None)
    for name in sorted(header, key=lambda name: header[name]["data_offsets"]):
        shape, code = header[name]["shape"], header[name]["dtype"]
        if code not in _STORED_DTYPES:
            raise BadValue(f"{name!r} has the unsupported dtype {code}")
        try:
            yield name, np.empty(shape, _STORED_DTYPES[code])
        except ValueError as error:
            raise BadValue(f"{name!r} has an impossible shape: {error}") from None


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
