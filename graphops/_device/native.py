"""Calling kernels written in C. `templates/graphops.h` is the other side of these structures."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from ctypes import POINTER, c_char_p, c_double, c_int32, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .._c_compiler import CCompiler
from .._dtypes import DTYPES
from .._errors import PlaceError
from .._kernel_cache import DiskCache
from .._runtime.memory import DeviceArray

INCLUDE_DIR = str(Path(__file__).with_name("templates"))
_DECLINED = "declined: "


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("slot", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("size", c_int64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class _Attr(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("count", c_int64),
        ("ints", POINTER(c_int64)),
        ("floats", POINTER(c_double)),
        ("text", c_char_p),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("inputs", POINTER(_Tensor)),
        ("outputs", POINTER(_Tensor)),
        ("attrs", POINTER(_Attr)),
    )


def identifier(name: str) -> str:
    """`name` with an underscore for each character that C does not allow, and before a digit."""
    name = "".join(x if x == "$" or f"_{x}".isidentifier() else "_" for x in name)
    return name if name[:1].replace("$", "_").isidentifier() else f"_{name}"


def default_symbol(op_type: str) -> str:
    return identifier(f"{op_type}_kernel")


class NativeFunction:
    """A C function in the form of a Python kernel."""

    def __init__(
        self,
        source: str | os.PathLike[str] | None,
        library: str | os.PathLike[str] | None,
        symbol: str,
    ) -> None:
        is_text = isinstance(source, str) and ("\n" in source or not source.endswith(".c"))
        self._text = source if is_text and isinstance(source, str) else None
        self._path = None if is_text else Path(source or library or "").absolute()
        self._is_source, self._symbol = source is not None, symbol
        self._function: Callable[..., bytes | None] | None = None

    def __call__(
        self, inputs: dict[str, Any], outputs: dict[str, Any], attrs: dict[str, Any]
    ) -> None:
        self._function = self._function or self._load()
        # Each list ends with an entry of zeros.
        call = _Call(
            _array(_Tensor, [*_tensors(inputs), _Tensor()]),
            _array(_Tensor, [*_tensors(outputs), _Tensor()]),
            _array(_Attr, [*(_attr(*item) for item in attrs.items()), _Attr()]),
        )
        if (problem := self._function(ctypes.byref(call))) is not None:
            message = problem.decode(errors="replace")
            if message.startswith(_DECLINED):
                raise NotImplementedError(message.removeprefix(_DECLINED))
            raise PlaceError(f"{self._symbol} returned {message!r}")

    def prepare(self) -> None:
        """Compile ahead of the first call, which raises whatever went wrong."""
        if self._is_source:
            with suppress(PlaceError):
                self._function = self._function or self._load()

    def _load(self) -> Callable[..., bytes | None]:
        try:
            if self._is_source:
                content = self._path.read_bytes() if self._path else (self._text or "").encode()
                library = _compiled(CCompiler.find("c_kernel"), self._path, content)
            else:
                library = ctypes.CDLL(str(self._path))
        except OSError as error:
            raise PlaceError(f"cannot load {self._symbol}: {error}") from None
        if isinstance(library, str):
            raise PlaceError(f"its C does not compile:\n{library}")
        try:
            function = library[self._symbol]
        except AttributeError:
            raise PlaceError(f"{self._path or 'its C'} has no function {self._symbol}") from None
        function.restype = c_char_p
        return function


@cache
def _compiled(cc: CCompiler, path: Path | None, content: bytes) -> ctypes.CDLL | str:
    """The library, or what the compiler said, so that a failure too is compiled only once."""
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "kernels.so")
        defaults = ["-O2", "-fPIC", "-shared", "-I", INCLUDE_DIR]
        if (complaint := cc.build(defaults, str(path or "-"), output, content)) is not None:
            return complaint
        # Only then is the cache needed: a library cannot be loaded from a noexec mount.
        if os.statvfs(folder).f_flag & getattr(os, "ST_NOEXEC", 0):
            return DiskCache().load(Path(output).read_bytes())
        return ctypes.CDLL(output)


def _array(kind: Any, items: Any) -> Any:
    return (kind * len(items))(*items)


def _tensors(slots: Mapping[str, Any]) -> Iterator[_Tensor]:
    for slot, group in slots.items():
        for x in group if isinstance(group, list) else [group]:
            address = x.address if isinstance(x, DeviceArray) else x.ctypes.data
            strides = _array(c_int64, [stride // x.dtype.itemsize for stride in x.strides])
            facts = DTYPES[x.dtype].abi_code, len(x.shape), x.size
            yield _Tensor(slot.encode(), address, *facts, _array(c_int64, x.shape), strides)


def _attr(name: str, value: Any) -> _Attr:
    items = [] if value is None else value if isinstance(value, tuple) else [value]
    coded = [DTYPES[x].abi_code if isinstance(x, np.dtype) else x for x in items]
    numbers = [0 if isinstance(x, str) else x for x in coded]
    ints = [x if isinstance(x, int) else int(x) if abs(x) < 2**63 else 0 for x in numbers]
    text = ",".join(x for x in items if isinstance(x, str)).encode()
    return _Attr(name.encode(), len(items), _array(c_int64, ints), _array(c_double, numbers), text)
