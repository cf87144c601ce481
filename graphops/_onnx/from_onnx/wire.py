"""Reading a model's file without the bytes of its large tensors.

A parser copies all that it is given and frees it only as a whole, so the weights would be held
twice. Here each large `raw_data` becomes a reference to its place in the file.
"""

import os
from typing import Any, BinaryIO

from onnx import ModelProto, TensorProto

from ..._errors import BadValue

# The location of external data that lies in the model's own file.
OWN_FILE = "#own"
# The parser's own limit.
MAX_MESSAGE_DEPTH = 100
_SMALL_BYTES = 4096
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"]
_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


def without_weights(file: BinaryIO) -> bytes:
    return _message(file, os.fstat(file.fileno()).st_size, ModelProto.DESCRIPTOR, 0)


def _message(file: BinaryIO, end: int, descriptor: Any, depth: int) -> bytes:
    if depth > MAX_MESSAGE_DEPTH:
        raise BadValue(f"its messages are nested more than {MAX_MESSAGE_DEPTH} deep")
    fields, references = bytearray(), b""
    while (start := file.tell()) < end:
        number, kind = divmod(key := _read_varint(file), 8)
        if kind == _VARINT:
            fields += _varint(key) + _varint(_read_varint(file))
            continue
        if not number or (kind != _SIZED and kind not in _FIXED_WIDTHS):
            raise BadValue(f"it is not an ONNX model: byte {start} starts no field")
        size = _read_varint(file) if kind == _SIZED else _FIXED_WIDTHS[kind]
        if file.tell() + size > end:
            raise BadValue(
                f"it is truncated, or is not an ONNX model: the field at byte {start} has "
                f"{size} bytes, of which {max(end - file.tell(), 0)} are there"
            )
        field = descriptor.fields_by_number.get(number) if size > _SMALL_BYTES else None
        if field is _RAW_DATA:
            # A later field overrides an earlier one, so this goes last.
            references = _reference(file.tell(), size)
            file.seek(size, os.SEEK_CUR)
            continue
        if field and field.message_type:
            payload = _message(file, file.tell() + size, field.message_type, depth + 1)
        else:
            payload = file.read(size)
        fields += _varint(key) + (_varint(len(payload)) if kind == _SIZED else b"")
        fields += payload
    return bytes(fields + references)


def _reference(offset: int, length: int) -> Any:
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in {"location": OWN_FILE, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise BadValue(f"it is truncated, or is not an ONNX model: no number ends at {file.tell()}")


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 127:
        digits.append(value & 127 | 128)
        value >>= 7
    return bytes([*digits, value])
