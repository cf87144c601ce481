"""The faults that a kernel can be given. Each is a whole kernel, defined on every call."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from kernels import Kernel, Run

from graphops._declare.attributes import show_value
from graphops._declare.slots import BySlot
from graphops._dtypes import Array, convert, is_float
from graphops._errors import GraphOpsError
from graphops._ir.primitives.indexing import Scatter
from graphops._ir.primitives.reductions import AlongAxis, Contract, Reduce, Scan, identity
from graphops._ir.primitives.scalars import add, sub, where
from graphops._ir.tensor import Tensor


class Loop(ABC):
    """Something that a kernel iterates over."""

    @abstractmethod
    def length(self, run: Run) -> int:
        """Zero if the call has no such loop."""

    @abstractmethod
    def skipping(self, run: Run, skipped: slice) -> BySlot[Array]:
        """The results if these iterations do not happen."""


@dataclass(frozen=True)
class Axis(Loop):
    """Of a list slot, the first member's."""

    slot: str
    axis: int

    def _length(self, tensors: BySlot[Tensor]) -> int:
        shape = tensors[self.slot][0].shape if tensors.get(self.slot) else ()
        return shape[self.axis] if -len(shape) <= self.axis < len(shape) else 0

    def _zeroed(self, arrays: BySlot[Array], skipped: slice) -> BySlot[Array]:
        first, *others = arrays[self.slot]
        first = first.copy()
        np.moveaxis(first, self.axis, 0)[skipped] = 0
        return arrays | {self.slot: [first, *others]}

    def __str__(self) -> str:
        return f"axis {self.axis} of {self.slot}"


class InputAxis(Axis):
    def length(self, run: Run) -> int:
        return self._length(run.call.inputs)

    def skipping(self, run: Run, skipped: slice) -> BySlot[Array]:
        return run.given(self._zeroed(run.arrays, skipped)).results()


class OutputAxis(Axis):
    def length(self, run: Run) -> int:
        return self._length(run.call.outputs)

    def skipping(self, run: Run, skipped: slice) -> BySlot[Array]:
        return self._zeroed(run.results(), skipped)


def reductions(run: Run) -> list[Tensor]:
    return [x for x in run.nodes if isinstance(x.primitive, Reduce | Contract | Scan | Scatter)]


@dataclass(frozen=True)
class Reduction(Loop):
    """The terms of the graph's `number`th reduction, contraction, scan or scatter."""

    number: int

    def length(self, run: Run) -> int:
        nodes = reductions(run)[self.number :]
        return math.prod(self._terms(nodes[0])) if nodes else 0

    def _terms(self, node: Tensor) -> list[int]:
        own = node.primitive
        axes = (own.axis,) if isinstance(own, AlongAxis) else own.axes
        return [size if axis in axes else 1 for axis, size in enumerate(node.args[0].shape)]

    def skipping(self, run: Run, skipped: slice) -> BySlot[Array]:
        def compute(node: Tensor, x: Array, *others: Array) -> Array:
            is_skipped = np.zeros(self._terms(node), bool)
            is_skipped.reshape(-1)[skipped] = True
            combiner = getattr(node.primitive, "combiner", "sum")
            neutral = np.array(0 if combiner == "linear" else identity(combiner, x.dtype), x.dtype)
            return node.primitive.evaluate(node, np.where(is_skipped, neutral, x), *others)

        return run.results({reductions(run)[self.number]: compute})

    def __str__(self) -> str:
        return f"reduction {self.number}"


class SizeFault(Kernel, ABC):
    """A fault that shows only when its `loops` have certain lengths."""

    loops: tuple[Loop, ...]

    @abstractmethod
    def telling_lengths(self) -> list[int]:
        """Lengths at which to look for a witness."""

    @abstractmethod
    def strikes(self, length: int) -> bool: ...

    @abstractmethod
    def wrong(self, run: Run, length: int) -> BySlot[Array]: ...

    def __call__(self, run: Run) -> BySlot[Array]:
        lengths = [loop.length(run) for loop in self.loops]
        if all(length and self.strikes(length) for length in lengths):
            return self.wrong(run, lengths[0])
        return run.results()


@dataclass(frozen=True)
class Dropped(SizeFault):
    loops: tuple[Loop]
    part: Literal["tail", "remainder", "block"]
    size: int

    def telling_lengths(self) -> list[int]:
        return [2 * self.size - (self.part == "remainder"), self.size * 5 // 4]

    def strikes(self, length: int) -> bool:
        return length > self.size and (self.part != "remainder" or length % self.size > 0)

    def wrong(self, run: Run, length: int) -> BySlot[Array]:
        start = length - length % self.size if self.part == "remainder" else self.size
        stop = 2 * self.size if self.part == "block" else length
        return self.loops[0].skipping(run, slice(start, stop))

    def __str__(self) -> str:
        what = {
            "tail": "everything past the first {}",
            "remainder": "what follows the last whole tile of {}",
            "block": "the second block of {}",
        }
        return f"{self.loops[0]}: drops {what[self.part].format(self.size)}"


@dataclass(frozen=True)
class FastPath(SizeFault):
    loops: tuple[Loop, ...]
    tile: int

    def telling_lengths(self) -> list[int]:
        return [self.tile * count for count in (1, 2, 3, 6)]

    def strikes(self, length: int) -> bool:
        return length % self.tile == 0

    def wrong(self, run: Run, length: int) -> BySlot[Array]:
        return self.loops[0].skipping(run, slice(length - self.tile, length))

    def __str__(self) -> str:
        others = "".join(f", as is {loop}" for loop in self.loops[1:])
        return f"{self.loops[0]}: drops the last tile if it is a multiple of {self.tile}{others}"


@dataclass(frozen=True)
class Misaddressed(SizeFault):
    """An input's addresses are worked out from another size than the axis has."""

    loops: tuple[InputAxis]
    how: Literal["fixed", "capped"]
    size: int

    def telling_lengths(self) -> list[int]:
        return [2 * self.size, self.size + 1]

    def strikes(self, length: int) -> bool:
        return length > self.size if self.how == "capped" else length != self.size

    def wrong(self, run: Run, length: int) -> BySlot[Array]:
        slot, axis = self.loops[0].slot, self.loops[0].axis
        x, *others = run.arrays[slot]
        assumed, indices = list(x.shape), np.indices(x.shape, sparse=True)
        assumed[axis] = self.size
        places = sum(
            (np.minimum(index, size - 1) if self.how == "capped" else index)
            * math.prod(assumed[own + 1 :])
            for own, (index, size) in enumerate(zip(indices, assumed))
        )
        return run.given({slot: [x.take(places, mode="wrap"), *others]}).results()

    def __str__(self) -> str:
        return f"{self.loops[0]}: addressed with its size {self.how} at {self.size}"


def _as_if(run: Run, arrays: BySlot[Array], attrs: dict[str, Any]) -> BySlot[Array]:
    """Another call's results, poured into this one's buffers so that only values are wrong."""
    results = run.results()
    try:
        other = Run.of(run.call.definition, arrays, attrs, run.key).results()
    except GraphOpsError:
        return results
    for slot, buffers in results.items():
        for buffer, y in zip(buffers, other.get(slot, ())):
            buffer[...] = convert(np.resize(y, buffer.shape), buffer.dtype)
    return results


@dataclass(frozen=True)
class IgnoredAttribute(Kernel):
    name: str
    assumed: Any

    def __call__(self, run: Run) -> BySlot[Array]:
        if run.call.attrs[self.name] is self.assumed:
            return run.results()
        return _as_if(run, run.arrays, run.call.attrs | {self.name: self.assumed})

    def __str__(self) -> str:
        return f"takes {self.name} to be {show_value(self.assumed)}"


@dataclass(frozen=True)
class IgnoredInput(Kernel):
    slot: str

    def __call__(self, run: Run) -> BySlot[Array]:
        if self.slot not in run.arrays:
            return run.results()
        return _as_if(
            run, {s: xs for s, xs in run.arrays.items() if s != self.slot}, run.call.attrs
        )

    def __str__(self) -> str:
        return f"ignores {self.slot}"


def selections(run: Run) -> list[Tensor]:
    return [node for node in run.nodes if node.primitive == where]


@dataclass(frozen=True)
class IgnoredMask(Kernel):
    number: int
    assumed: bool

    def __call__(self, run: Run) -> BySlot[Array]:
        def compute(node: Tensor, mask: Array, a: Array, b: Array) -> Array:
            return node.primitive.evaluate(node, np.array(self.assumed), a, b)

        return run.results(dict.fromkeys(selections(run)[self.number :][:1], compute))

    def __str__(self) -> str:
        return f"takes the mask of where() {self.number} to be all {self.assumed}"


def gradient_terms(run: Run) -> list[Tensor]:
    """The gradients, and each contribution of a cotangent that is added or selected into one."""
    call = run.call
    carriers = {x for s in call.definition.upstream.values() for x in call.inputs.get(s.name, ())}
    terms = [y for ys in call.outputs.values() for y in ys if is_float(y.dtype)]
    for node in run.nodes:
        if is_float(node.dtype) and (carried := [x for x in node.args if x in carriers]):
            carriers.add(node)
            if node.primitive in (add, sub, where):
                terms += [x for x in carried if x.args]
    return [*dict.fromkeys(terms)]


@dataclass(frozen=True)
class ScaledTerm(Kernel):
    number: int
    factor: float

    def __call__(self, run: Run) -> BySlot[Array]:
        def compute(node: Tensor, *args: Array) -> Array:
            value = node.primitive.evaluate(node, *args)
            return np.asarray(value * self.factor) if self.factor else np.zeros_like(value)

        return run.results(dict.fromkeys(gradient_terms(run)[self.number :][:1], compute))

    def __str__(self) -> str:
        term = f"gradient term {self.number}"
        return f"scales {term} by {self.factor}" if self.factor else f"drops {term}"


@dataclass(frozen=True)
class Zeros(Kernel):
    slot: str

    def __call__(self, run: Run) -> BySlot[Array]:
        results = run.results()
        return {s: [*map(np.zeros_like, ys)] if s == self.slot else ys for s, ys in results.items()}

    def __str__(self) -> str:
        return f"gives zeros for {self.slot}"
