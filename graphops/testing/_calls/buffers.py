"""Calling a foreign kernel on buffers whose every byte is accounted for."""

import ctypes
import mmap
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from ..._declare.slots import BySlot, members
from ..._dtypes import Array, DType, bool_, uint8
from ..._errors import BadResult, PlaceError
from ..._ir.dims import Shape
from ..._runtime.memory import HostMemory, dense_strides
from ..._runtime.place import BufferKernel
from .invocation import Invocation
from .watch import watcher

Layout: TypeAlias = Literal[
    "dense", "transposed", "stepped", "offset", "broadcast", "page end", "page start"
]

GUARD_BYTES = 4096
# Repeated in every byte, these are NaN and a huge number in each float type, which a maximum
# does not drop. Outputs have a guard of their own, so that copying an input's guard shows.
NAN, HUGE, OUTPUT_GUARD = 0xFF, 0x7B, 0xA5


class Buffer:
    """One argument between guard zones. `image` is what its block of memory should hold."""

    def __init__(self, memory: HostMemory, shape: Shape, dtype: DType, layout: Layout) -> None:
        self.memory, self.shape, self.dtype = memory, shape, dtype
        self.strides = _strides(shape, dtype.itemsize, layout)
        reach = sum((size - 1) * stride for size, stride in zip(shape, self.strides))
        span = 0 if 0 in shape else reach + dtype.itemsize
        self.start = 0 if layout == "page start" else GUARD_BYTES
        self.start += dtype.itemsize if layout in ("stepped", "offset") else 0
        self.end = self.start + span
        self.image = np.empty(self.end + (0 if layout == "page end" else GUARD_BYTES), uint8)
        self.block: Any
        if layout in ("page end", "page start"):
            self.block = _beside_protected_page(self.image.size, at_end=layout == "page end")
        else:
            with watcher.get().running():
                self.block = memory.empty(self.image.shape, uint8)
        self.argument = memory.view(self.block, self.start, shape, dtype, self.strides)

    def __del__(self) -> None:
        # This frees the block, for which a device may wait.
        with watcher.get().running():
            self.block = self.argument = None

    def _read(self) -> Array:
        with watcher.get().running():
            return self.memory.read(self.block)

    def _elements(self, data: Array) -> Array:
        return np.ndarray(self.shape, f"u{self.dtype.itemsize}", data, self.start, self.strides)

    def load(self, content: Array | int, guard: int) -> None:
        """`content` is the values, or a byte of poison."""
        self.image.fill(guard)
        elements = self._elements(self.image)
        if not isinstance(content, int):
            elements[...] = content.view(elements.dtype)
        elif self.dtype == bool_:
            elements[...] = content == NAN
        else:
            elements[...] = int.from_bytes(bytes([content] * self.dtype.itemsize))
        with watcher.get().running():
            self.memory.write(self.block, self.image)

    def accept(self) -> Array:
        """The elements as the kernel left them, which are from now on the expected ones."""
        elements = self._elements(self._read()).copy()
        self._elements(self.image)[...] = elements
        return elements.view(self.dtype)

    def is_intact(self) -> bool:
        return np.array_equal(self._read(), self.image)

    def damage(self, name: str) -> str:
        if self.is_intact():
            return ""
        actual = self._read()
        changed = np.flatnonzero(actual != self.image)
        if changed[-1] >= self.end:
            return f"wrote up to {changed[-1] + 1 - self.end:,} bytes past the end of {name}"
        if changed[0] < self.start:
            return f"wrote up to {self.start - changed[0]:,} bytes before the start of {name}"
        count = np.count_nonzero(self._elements(actual) != self._elements(self.image))
        if count:
            return f"changed {count:,} of the elements of {name}"
        return f"wrote into the gaps between the elements of {name}"


def unwritten(first: Array, second: Array) -> int:
    """How many elements still hold both poisons, after a run with NAN and a run with HUGE."""
    kept = [
        (np.frombuffer(x.tobytes(), uint8) == poison).reshape(-1, x.itemsize).all(1)
        for x, poison in ((first, NAN), (second, HUGE))
    ]
    return int(np.count_nonzero(kept[0] & kept[1]))


def _strides(shape: Shape, itemsize: int, layout: Layout) -> tuple[int, ...]:
    if layout == "transposed":
        return dense_strides(shape[::-1], itemsize)[::-1]
    if layout == "stepped":
        return dense_strides(tuple(size + 1 for size in shape), 2 * itemsize)
    strides = dense_strides(shape, itemsize)
    return (0, *strides[1:]) if layout == "broadcast" and shape else strides


def _beside_protected_page(size: int, *, at_end: bool) -> Array:
    """Memory from which one step out is a segmentation fault, even for a read."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, (size // page + 2) * page), uint8)
    protected = pages[-page:] if at_end else pages[:page]
    address, no_access = ctypes.c_void_p(protected.ctypes.data), 0
    if ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), no_access) != 0:
        raise PlaceError("the system refused to protect a page of memory")
    return pages[-page - size : -page] if at_end else pages[page : page + size]


class GuardedBuffers:
    """Buffers for the shapes of one invocation. `shared` maps a slot to the input whose it uses.

    With `in_place`, the kernel may overwrite its inputs' elements, and return them as its results.
    """

    def __init__(
        self,
        kernel: BufferKernel,
        invocation: Invocation,
        layouts: Mapping[str, Layout] | Layout = "dense",
        shared: Mapping[str, str] | None = None,
        *,
        in_place: bool = False,
    ) -> None:
        self.kernel, self.invocation, memory = kernel, invocation, kernel.memory

        def buffers(tensors: BySlot[Any]) -> BySlot[Buffer]:
            each = dict.fromkeys(tensors, layouts) if isinstance(layouts, str) else layouts
            return {
                slot: [Buffer(memory, x.shape, x.dtype, each.get(slot, "dense")) for x in group]
                for slot, group in tensors.items()
            }

        self.inputs, self.outputs = buffers(invocation.inputs), buffers(invocation.outputs)
        for slot, source in (shared or {}).items():
            (self.outputs if slot in self.outputs else self.inputs)[slot] = self.inputs[source]
        self.in_place = in_place
        # The slots whose buffers the kernel has written to, inputs and outputs alike.
        self.written: set[str] = set()
        self._returned: list[Array] = []

    def run(
        self, arrays: BySlot[Array], circumstance: str = "", poison: int = NAN, guard: int = NAN
    ) -> BySlot[Array]:
        """The kernel's outputs. Raises if it touched anything else."""
        for buffer in members(self.outputs):
            buffer.load(poison, OUTPUT_GUARD)
        for slot, buffers in self.inputs.items():
            for buffer, array in zip(buffers, arrays[slot]):
                buffer.load(array, guard)
        # Not kept in variables, which would outlive the buffers and free their blocks untimed.
        arguments = (
            {slot: [buffer.argument for buffer in group] for slot, group in side.items()}
            for side in (self.inputs, self.outputs)
        )
        try:
            with watcher.get().running(circumstance):
                returned = self.kernel(next(arguments), next(arguments), self.invocation.attrs)
            results = self._accept(self.outputs)
            if self.in_place:
                self._accept(self.inputs)
            self.require_intact()
            self._require_own_memory(returned)
        except PlaceError as error:
            error.args = (f"{circumstance}, {error}" if circumstance else str(error),)
            raise
        for slot, group in returned.items():
            results[slot] = [y if x is None else x.copy() for x, y in zip(group, results[slot])]
            if any(y.dtype == bool_ and y.view(uint8).max(initial=0) > 1 for y in results[slot]):
                raise BadResult(f"{self.kernel} stored a bool that is neither 0 nor 1 in {slot}")
        return results

    def _accept(self, side: BySlot[Buffer]) -> BySlot[Array]:
        unseen = (slot for slot in side if slot not in self.written)
        self.written |= {slot for slot in unseen if not all(x.is_intact() for x in side[slot])}
        return {slot: [buffer.accept() for buffer in group] for slot, group in side.items()}

    def require_intact(self, when: str = "") -> None:
        for kind, side in (("input", self.inputs), ("output", self.outputs)):
            for slot, buffers in side.items():
                for i, buffer in enumerate(buffers):
                    name = f"its {kind} {self.invocation.label(slot, i)}{list(buffer.shape)}"
                    if damage := buffer.damage(name):
                        raise BadResult(f"{self.kernel} {damage}{when}")

    def _require_own_memory(self, returned: BySlot[Array | None]) -> None:
        outputs = [buffer.block for buffer in members(self.outputs)]
        inputs = [(f"its input {s}", x.block) for s, xs in self.inputs.items() for x in xs]
        others = [] if self.in_place else inputs.copy()
        others += [("the result of an earlier call", x) for x in self._returned]
        self._returned = []
        for slot, group in returned.items():
            for array in group:
                if array is None or any(_overlap(array, block) for block in outputs):
                    continue
                for name, other in others:
                    if _overlap(array, other):
                        raise BadResult(
                            f"{self.kernel} returned {slot} in the memory of {name}; "
                            "return a copy, or fill the output in place"
                        )
                others.append((f"its output {slot}", array))
                if not any(_overlap(array, block) for _, block in inputs):
                    self._returned.append(array)


def _overlap(array: Array, other: object) -> bool:
    return isinstance(other, np.ndarray) and bool(np.shares_memory(array, other))
