"""One call of an op on given arrays: its graph, and running that at a place."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..._declare.gradient import gradient_of
from ..._declare.opdef import OpDef
from ..._declare.slots import BySlot, members
from ..._dtypes import Array, convert, float64, int64, is_float
from ..._ir.autodiff import alias
from ..._ir.effects import Effects
from ..._ir.evaluate import evaluate
from ..._ir.tensor import Tensor, placeholder
from ..._runtime.place import Call, Graph, Place, Runner, verify
from .._oracle.compare import unrounded
from .._oracle.oracle import Oracle
from .._oracle.precision import Precision
from .watch import watcher

# Random ops draw from this key, so that a place and the oracle see the same numbers.
KEY = np.array(0x5EED, int64)


class Trace:
    """An op's graph for some shapes, dtypes and attributes."""

    def __init__(
        self,
        definition: OpDef,
        inputs: BySlot[Tensor],
        arrays: BySlot[Array],
        attrs: dict[str, Any],
        rng_key: Tensor,
        origin: str,
    ) -> None:
        feeds = {**dict(zip(members(inputs), members(arrays))), rng_key: KEY}
        effects = Effects(lambda x: evaluate([x], feeds)[0], rng_key)
        self.outputs = definition.trace(inputs, attrs, effects)
        # Two outputs may be one tensor, as in the gradient of a sum, yet a kernel computes both.
        apart = {slot: [*map(alias, ys)] for slot, ys in self.outputs.items()}
        self.call = Call(definition, inputs, apart, attrs, effects, origin)
        effects.reader = None
        self.graphs: dict[tuple[str, ...], Graph] = {}
        self.gradients: Traces = {}


# Cases that differ only in their data share a trace, and so a compiled Graph.
Traces: TypeAlias = dict[str, Trace]


class Invocation:
    """Raises what the op would for inputs that it refuses.

    A gradient's invocation has the placeholders of its `forward` one.
    """

    def __init__(
        self,
        definition: OpDef,
        arrays: BySlot[Array],
        attrs: Mapping[str, Any],
        traces: Traces | None = None,
        forward: "Invocation | None" = None,
        origin: str = "",
    ) -> None:
        self.definition = definition
        self.arrays = arrays
        self.oracles: dict[Precision, Oracle] = {}
        self.attrs = definition.parse_attrs(attrs)
        self.traces = traces = {} if traces is None else traces
        key = repr(
            ([(s, x.shape, x.dtype.char) for s, xs in arrays.items() for x in xs], self.attrs)
        )
        if key not in traces or traces[key].call.effects.reads_values:
            inputs = {s: [placeholder(x.shape, x.dtype) for x in xs] for s, xs in arrays.items()}
            inputs |= forward.inputs if forward else {}
            rng_key = forward.effects.rng_key if forward else placeholder((), int64)
            traces[key] = Trace(definition, inputs, arrays, self.attrs, rng_key, origin)
        self._trace = traces[key]
        self.call: Call = self._trace.call
        self.inputs: BySlot[Tensor] = self.call.inputs
        self.effects: Effects = self.call.effects
        self.outputs: BySlot[Tensor] = self._trace.outputs
        self.feeds = dict(zip(members(self.inputs), members(arrays)))
        if self.effects.draws:
            self.feeds[self.effects.rng_key] = KEY
        if checks := self.effects.checks:
            verify(checks, evaluate([x for c in checks for x in (c.failed, c.value)], self.feeds))

    def graph(self, wanted: Collection[str] | None = None) -> Graph:
        """The Graph for some of the output slots, by default all."""
        selected = {slot: self.call.outputs[slot] for slot in self.selected(wanted)}
        graph = Graph(list(self.feeds), members(selected), [self.call])
        return self._trace.graphs.setdefault(tuple(selected), graph)

    def selected(self, wanted: Collection[str] | None) -> BySlot[Tensor]:
        return {slot: ys for slot, ys in self.outputs.items() if wanted is None or slot in wanted}

    def label(self, slot: str, position: int) -> str:
        slots = (*self.definition.inputs, *self.definition.outputs)
        return f"{slot}.{position}" if any(s.name == slot and s.is_list for s in slots) else slot

    @property
    def varying(self) -> list[str]:
        """The input slots that have a gradient in this call."""
        return _with_floats(self.inputs, self.definition.differentiable_inputs)

    @property
    def weighted(self) -> list[str]:
        """The output slots that take a gradient in this call."""
        return _with_floats(self.outputs, self.definition.differentiable_outputs)

    def cotangents(self, rng: np.random.Generator) -> BySlot[Array]:
        return {slot: [cotangent(y, rng) for y in self.outputs[slot]] for slot in self.weighted}

    def backward(self, cotangents: BySlot[Array], *, with_saved: bool = True) -> "Invocation":
        """The call of `<type>_grad`. The forward outputs that it may read are the right ones."""
        gradient = gradient_of(self.definition)
        arrays = dict(self.arrays)
        saved = self.selected([slot.name for slot in gradient.saved] if with_saved else ())
        oracle = Oracle([*map(unrounded, members(saved))], self.feeds)
        arrays |= {slot: [_rounded(oracle, y) for y in ys] for slot, ys in saved.items()}
        arrays |= {gradient.upstream[slot].name: group for slot, group in cotangents.items()}
        return Invocation(
            gradient, arrays, self.attrs, self._trace.gradients, self, self.call.origin
        )

    def __str__(self) -> str:
        return ", ".join(
            f"{self.label(slot, i)}{list(x.shape)}"
            for slot, group in self.arrays.items()
            for i, x in enumerate(group)
        )


def _with_floats(tensors: BySlot[Tensor], slots: list[Any]) -> list[str]:
    return [s.name for s in slots if any(is_float(x.dtype) for x in tensors.get(s.name, ()))]


def cotangent(y: Tensor | Array, rng: np.random.Generator) -> Array:
    """Random and signed, and never so small that it hides an element."""
    values = np.asarray(rng.random(y.shape, float64 if y.dtype == float64 else np.float32))
    values -= 0.5
    values += np.copysign(0.25, values)
    values *= 2
    return convert(values, y.dtype if is_float(y.dtype) else float64)


def _rounded(oracle: Oracle, y: Tensor) -> Array:
    result = np.empty(y.shape, y.dtype)
    for index, [part] in oracle.chunks(unrounded(y)):
        result[index] = convert(part.value, y.dtype)
    return result


def run(
    place: Place,
    invocation: Invocation,
    wanted: Collection[str] | None = None,
    runner: Runner | None = None,
) -> BySlot[Array]:
    """Run the place under test once. It gets copies of the inputs."""
    runner, selected = (
        runner or place.compile(invocation.graph(wanted)),
        invocation.selected(wanted),
    )
    with watcher.get().running(""):
        results = iter(runner([place.upload(x.copy()) for x in invocation.feeds.values()]))
        return {slot: [place.download(next(results)) for _ in ys] for slot, ys in selected.items()}
