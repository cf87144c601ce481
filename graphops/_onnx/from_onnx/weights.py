"""A model's tensors. The large ones stay where they are until the Program is complete."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ..._dtypes import Array, DType
from ..._errors import BadPath, BadValue, OutOfMemory
from ..._saving.folder import MissingFile
from .dtypes import CODES, OWN, numpy_dtype
from .wire import MAX_MESSAGE_DEPTH, OWN_FILE

# In elements. A tensor up to this size stays in the graph, and can be folded.
SHORT = 1024


class Weights:
    """`path` is the model's file, if it has one."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._readers: list[Callable[[], Array]] = []

    def copy(self, source: Any, target: Any, depth: int = 0) -> None:
        """Copy a message, with references in place of its large and its external tensors."""
        if depth > MAX_MESSAGE_DEPTH:
            raise BadValue(f"its messages are nested more than {MAX_MESSAGE_DEPTH} deep")
        if isinstance(source, TensorProto):
            self._copy_tensor(source, target)
            return
        target.SetInParent()
        for field, value in source.ListFields():
            own = getattr(target, field.name)
            if field.message_type and hasattr(own, "add"):
                for item in value:
                    self.copy(item, own.add(), depth + 1)
            elif field.message_type:
                self.copy(value, own, depth + 1)
            elif hasattr(own, "extend"):
                own.extend(value)
            else:
                setattr(target, field.name, value)

    def _copy_tensor(self, source: Any, target: Any) -> None:
        if source.data_type not in OWN | CODES:
            # The search for what is unsupported names it.
            target.name, target.data_type = source.name, source.data_type
            return
        require_room(f"tensor {source.name!r}", source.dims, dtype_in_memory(source))
        if source.data_location == TensorProto.EXTERNAL:
            reader = self._external(source)
        elif math.prod(source.dims) > SHORT:
            reader = partial(_embedded, source)
        else:
            target.CopyFrom(source)
            return
        if math.prod(source.dims) <= SHORT:
            target.CopyFrom(numpy_helper.from_array(reader(), source.name))
            return
        target.name, target.data_type = source.name, source.data_type
        target.dims.extend(source.dims)
        target.data_location = TensorProto.EXTERNAL
        # ONNX's checker takes a location that starts with # to be in memory.
        target.external_data.add(key="location", value=f"#{len(self._readers)}")
        self._readers.append(reader)

    def _external(self, tensor: Any) -> Callable[[], Array]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, size = entries.get("location", ""), _stored_bytes(tensor)
        path = self._located(f"the data of tensor {tensor.name!r}", location)
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if length != str(size):
            raise BadValue(
                f"tensor {tensor.name!r} of shape {tensor.dims} needs {size} bytes, "
                f"but has {length:.30}"
            )
        if not offset.isdecimal() or int(offset) + size > path.stat().st_size:
            raise BadValue(
                f"the external data {location!r} is truncated: tensor {tensor.name!r} needs {size} "
                f"bytes from offset {offset:.30}, and the file has {path.stat().st_size}"
            )
        return partial(_from_file, path, int(offset), tensor)

    def _located(self, what: str, location: str) -> Path:
        if self._path is None:
            raise BadValue(
                f"{what} is in the file {location!r}, and a ModelProto has no folder; "
                "pass the model's path"
            )
        if location == OWN_FILE:
            return self._path
        path = Path(os.path.realpath(self._path.parent / location))
        # In a download cache, the model and its data are both links into one other folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
            raise BadPath(f"{what} is at {location!r}, which is outside the model's folder")
        if not path.is_file():
            raise MissingFile(f"{what} is in the external file {location!r}, which is missing")
        return path

    def read(self, tensor: Any) -> Array:
        """A new array for a tensor of the copy, which may be sparse."""
        if isinstance(tensor, SparseTensorProto):
            return self._dense(tensor)
        if tensor.data_location == TensorProto.EXTERNAL:
            array = self._readers[int(tensor.external_data[0].value[1:])]()
        else:
            array = _embedded(tensor)
        return array.astype(dtype_in_memory(tensor), copy=False)

    def _dense(self, sparse: Any) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        dense = np.zeros(sparse.dims, values.dtype)
        try:
            at = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
            dense.reshape(-1)[at] = values
        except (IndexError, ValueError) as error:
            raise BadValue(f"sparse tensor {sparse.values.name!r} is damaged: {error}") from None
        return dense


def dtype_in_memory(tensor: Any) -> DType:
    return CODES[tensor.data_type].carrier if tensor.data_type in CODES else OWN[tensor.data_type]


def _stored_bytes(tensor: Any) -> int:
    type = tensor.data_type
    bits = CODES[type].bits if type in CODES else 8 * OWN[type].itemsize
    return int(-(-math.prod(tensor.dims) * bits // 8))


def _embedded(tensor: Any) -> Array:
    try:
        array: Array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise BadValue(f"tensor {tensor.name!r} does not fit its shape: {error}") from None
    return array if array.flags.writeable else array.copy()


def _from_file(path: Path, offset: int, tensor: Any) -> Array:
    data = np.fromfile(path, np.uint8, _stored_bytes(tensor), offset=offset)
    if tensor.data_type in CODES and CODES[tensor.data_type].bits < 8:
        packed = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        return _embedded(packed)
    return data.view(numpy_dtype(tensor.data_type)).reshape(tensor.dims)


def require_room(what: str, shape: Sequence[int], dtype: DType) -> None:
    if any(size < 0 for size in shape):
        raise BadValue(f"{what} has a negative size in its shape, {list(shape)}")
    if (size := math.prod(shape) * dtype.itemsize) > _memory():
        raise OutOfMemory(
            f"{what}, {dtype}{list(shape)}, cannot be allocated: it needs {size >> 30} GiB, "
            f"and this machine has {_memory() >> 30}"
        )


@cache
def _memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
