"""CustomPlace."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Self, TypeVar

from .._arguments import entry_point
from .._declare.opdef import OpDef
from .._declare.registry import find_op
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType, as_dtype, claimed_by_default, names
from .._errors import BadDType, BadType, BadValue, GraphOpsError, PlaceError, unknown_name
from .._program.origin import user_line
from .._runtime.declarations import checked_flushes, checked_ulps
from .._runtime.memory import Allocator, DeviceArray, DeviceMemory, HostMemory
from .._runtime.place import Call, Step
from .._runtime.places import defined
from .._runtime.reference import ReferencePlace
from .._runtime.stepwise import StepwisePlace, dtype_of
from .kernel import Function, Kernel
from .native import INCLUDE_DIR, NativeFunction, default_symbol

F = TypeVar("F", bound=Function)

_rejections: ContextVar[list[str] | None] = ContextVar("rejections", default=None)


@contextmanager
def collecting_rejections() -> Iterator[list[str]]:
    """Note each kernel that cannot be registered, and let the rest of its file go on."""
    rejections: list[str] = []
    token = _rejections.set(rejections)
    try:
        yield rejections
    finally:
        _rejections.reset(token)


class CustomPlace(StepwisePlace):
    """A device whose kernels you supply. One name is one device, defined here or installed.

    Kernels get NumPy arrays, unless `memory` has the methods `allocate(nbytes)`, `free(address)`,
    `write(address, data)` and `read(address, data)` of the device's own memory.
    """

    include_dir = INCLUDE_DIR
    _kernels: dict[tuple[str, DType], Kernel]
    _memory: HostMemory
    _memory_origins: Sequence[str] = ()
    # The file or the package folder that an entry point loads.
    _installed_from: Path | None

    def __new__(cls, name: str, *, memory: Allocator | None = None) -> Self:
        if not (isinstance(name, str) and re.fullmatch(r"[^:\s-][^:]*", name)):
            raise BadValue(f"a place needs a name such as 'mydev', with no colon, got {name!r}")
        if name == ReferencePlace.name:
            raise _taken(name)
        if name not in defined:
            # Defined first, because the package that is loaded next asks for it too.
            defined[name] = self = super().__new__(cls)
            self.name, self._kernels, self._memory = name, {}, HostMemory()
            self._installed_from = None
            try:
                for entry in entry_points(group="graphops.places", name=name):
                    self._load(entry)
            except BaseException:
                defined.pop(name, None)
                raise
        return defined[name]  # type: ignore[return-value]

    def __init__(self, name: str, *, memory: Allocator | None = None) -> None:
        if memory is not None:
            self._memory, self._memory_origins = DeviceMemory(name, memory), [user_line()]

    def _load(self, entry: EntryPoint) -> None:
        try:
            module = import_module(entry.module)
            # The attribute is missing if it is that very module which is now defining the place.
            found = getattr(module, entry.attr or "", self)
            found = found() if callable(found) and not isinstance(found, type) else found
        except Exception as error:
            message = f"place {self.name!r} did not load from {entry.value}: {error!r}"
            raise PlaceError(message) from error
        if found is not self and found is not type(self):
            raise _taken(self.name)
        file = Path(import_module(entry.module.partition(".")[0]).__file__ or module.__file__ or "")
        self._installed_from = file.parent if file.stem == "__init__" else file

    @entry_point
    def kernel(
        self,
        op_type: str,
        dtypes: Iterable[Any] | None = None,
        *,
        strided: bool = False,
        in_place: Mapping[str, str] | None = None,
        precision: int | None = None,
        sizes: Mapping[str, Any] | None = None,
        ulps: Mapping[str, float] | None = None,
        flushes: Iterable[Any] = (),
    ) -> Callable[[F], F]:
        """Register `function(inputs, outputs, attrs)` for an op or for `<type>_grad`.

        `dtypes` are by default all of the op's. The options widen what the checks try, or allow:
        any strides; an output in an input's memory, as in `{"Out": "X"}`; fewer significand bits;
        larger errors in some functions, as in `{"pow": 16}`; dtypes whose subnormals become zero.
        `sizes` narrows it to what the kernel supports, as in `{"K": range(16, 8193, 16)}`.
        """
        origin, forms = user_line(), dict(in_place or {})
        try:
            op = find_op(op_type)
            chosen = _dtypes(op, dtypes)
            _check_options(op, forms, precision)
            limits, flushed = checked_ulps({} if ulps is None else ulps), checked_flushes(flushes)
        except GraphOpsError as error:
            error.args = (f"the {op_type} kernel of place {self.name} at {origin}: {error}",)
            if (rejections := _rejections.get()) is None:
                raise
            rejections.append(str(error))
            return lambda function: function

        def register(function: F) -> F:
            if not callable(function):
                raise BadType(f"the {op_type} kernel must be a function, got {function!r}")
            for dtype in chosen:
                self._kernels[op_type, dtype] = Kernel(
                    self.name,
                    op,
                    dtype,
                    function,
                    origin,
                    strided,
                    forms,
                    precision,
                    dict(sizes or {}),
                    limits,
                    flushed,
                )
            return function

        return register

    @entry_point
    def c_kernel(
        self,
        op_type: str,
        dtypes: Iterable[Any] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
        library: str | os.PathLike[str] | None = None,
        symbol: str | None = None,
        **options: Any,
    ) -> None:
        """Register the C function `symbol`, by default `<op_type>_kernel`, as `kernel` does.

        It is in `source`, which is C text or a `.c` file, or in a shared `library`. Either is
        loaded when the kernel first runs.
        """
        if (source is None) == (library is None):
            raise BadValue(f"the {op_type} kernel needs either source= or library=")
        function = NativeFunction(source, library, symbol or default_symbol(op_type))
        self.kernel(op_type, dtypes, **options)(function)

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return tuple(x for x in super().supported_dtypes(op_type) if (op_type, x) in self._kernels)

    def supported_sizes(self, op_type: str, dtype: DType) -> Mapping[str, Any]:
        kernel = self._kernels.get((op_type, dtype))
        return kernel.sizes if kernel else {}

    def precision(self, op_type: str, dtype: DType) -> int | None:
        kernel = self._kernels.get((op_type, dtype))
        return kernel.precision if kernel else None

    def ulps(self, op_type: str, dtype: DType) -> Mapping[str, float]:
        kernel = self._kernels.get((op_type, dtype))
        return kernel.ulps if kernel else {}

    def flushes(self, op_type: str, dtype: DType) -> Collection[DType]:
        kernel = self._kernels.get((op_type, dtype))
        return kernel.flushes if kernel else ()

    def step(self, call: Call) -> Step:
        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            outputs = {
                slot: [self._memory.empty(y.shape, y.dtype) for y in ys]
                for slot, ys in call.outputs.items()
            }
            returned = self._kernels[kind](inputs, outputs, call.attrs)
            for output, array in zip(members(outputs), members(returned)):
                if array is not None:
                    self._memory.write(output, array)
            return outputs

        kind = call.op_type, dtype_of(call)
        return step

    def buffer_kernel(self, call: Call) -> Kernel | None:
        kernel = self._kernels.get((call.op_type, dtype_of(call)))
        if kernel and isinstance(kernel.function, NativeFunction):
            # So that the compiler's time does not count toward a time-out. A call reports errors.
            with suppress(PlaceError):
                kernel.function.prepare()
        return kernel and replace(kernel, memory=self._memory)

    def holds(self, value: object) -> bool:
        return isinstance(value, DeviceArray) and value.base is self._memory

    def upload(self, array: Array) -> Any:
        # Always a copy, so that no kernel can write to a fed array.
        value = self._memory.empty(array.shape, array.dtype)
        self._memory.write(value, array)
        return value

    def download(self, value: Any) -> Array:
        return self._memory.read(value)

    def duplicate(self, value: Any) -> Any:
        return self.upload(self.download(value))

    def _files(self, op_type: str) -> list[str]:
        kernels = (k for k in self._kernels.values() if k.op.type in (op_type, f"{op_type}_grad"))
        origins = [*self._memory_origins, *(kernel.origin for kernel in kernels)]
        files = dict.fromkeys(Path(origin.rpartition(":")[0]).absolute() for origin in origins)
        home = self._installed_from
        return [str(x) for x in files if x.is_file() and not (home and x.is_relative_to(home))]

    def __repr__(self) -> str:
        return f"CustomPlace({self.name!r})"


def _taken(name: str) -> BadValue:
    return BadValue(f"the name {name!r} belongs to a place that is not this CustomPlace")


def _dtypes(op: OpDef, dtypes: Any) -> tuple[DType, ...]:
    if dtypes is None:
        return claimed_by_default(op.dtypes)
    is_list = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    chosen = tuple(map(as_dtype, dtypes if is_list else [dtypes]))
    if not chosen or not set(chosen) <= set(op.dtypes):
        raise BadDType(f"the op has the dtypes {names(op.dtypes)}, got [{names(chosen)}]")
    return chosen


def _check_options(op: OpDef, in_place: Mapping[str, str], precision: int | None) -> None:
    sides = ("output", op.outputs, in_place.keys()), ("input", op.inputs, in_place.values())
    for kind, slots, given in sides:
        known = [slot.name for slot in slots]
        for name in set(given).difference(known):
            raise unknown_name(f"{kind} slot", name, known)
    if precision is not None and not (isinstance(precision, int) and 2 <= precision <= 53):
        raise BadValue(f"precision must be a count of bits from 2 to 53, got {precision!r}")
