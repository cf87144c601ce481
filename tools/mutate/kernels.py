"""Evaluating an op's graph with changes, and offering that to the checker as a place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from graphops._declare.opdef import OpDef
from graphops._declare.registry import find_op
from graphops._declare.slots import BySlot, members
from graphops._dtypes import Array, DType, int64
from graphops._ir.autodiff import alias
from graphops._ir.effects import Effects
from graphops._ir.evaluate import evaluate
from graphops._ir.rewrite import wide_type, widen
from graphops._ir.tensor import Leaf, Tensor, placeholder, topological_order
from graphops._runtime.place import Call, Step, verify
from graphops._runtime.stepwise import StepwisePlace

# Takes a node and its arguments' values, and gives the node's value.
Compute: TypeAlias = Callable[..., Array]
KEY = np.array(20240229, int64)


@dataclass(frozen=True)
class _Computed(Leaf):
    compute: Compute

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return self.compute(*args)


@dataclass(frozen=True)
class Run:
    """A traced call, with the arrays that it is given."""

    call: Call
    arrays: BySlot[Array]
    key: Array

    @staticmethod
    def of(op: OpDef, arrays: BySlot[Array], attrs: Mapping[str, Any], key: Array = KEY) -> "Run":
        """Raises what the op does for a call that it refuses."""
        attrs = op.parse_attrs(attrs)
        inputs = {slot: [placeholder(x.shape, x.dtype) for x in xs] for slot, xs in arrays.items()}
        feeds = dict(zip(members(inputs), members(arrays)))
        effects = Effects(lambda x: evaluate([x], feeds)[0])
        feeds[effects.rng_key] = key
        outputs = {slot: [*map(alias, ys)] for slot, ys in op.trace(inputs, attrs, effects).items()}
        conditions = [x for check in effects.checks for x in (check.failed, check.value)]
        verify(effects.checks, evaluate(conditions, feeds))
        return Run(Call(op, inputs, outputs, attrs, effects, ""), arrays, key)

    @cached_property
    def nodes(self) -> list[Tensor]:
        return topological_order(members(self.call.outputs))

    @property
    def feeds(self) -> dict[Tensor, Array]:
        pairs = (zip(xs, self.arrays[slot]) for slot, xs in self.call.inputs.items())
        return {self.call.effects.rng_key: self.key} | {x: a for pair in pairs for x, a in pair}

    def given(self, changed: BySlot[Array]) -> "Run":
        return replace(self, arrays=self.arrays | changed)

    def results(self, changes: Mapping[Tensor, Compute] | None = None) -> BySlot[Array]:
        """The outputs, with some nodes computed in another way."""
        changes, twins = changes or {}, {}
        for node in self.nodes:
            own = _Computed(partial(changes[node], node)) if node in changes else node.primitive
            args = tuple(twins[arg] for arg in node.args)
            twins[node] = Tensor(own, args, node.shape, node.dtype, node.storage)
        return self._evaluate(twins, self.feeds)

    def in_float64(self) -> BySlot[Array]:
        feeds = {x: array.astype(wide_type(x.dtype)) for x, array in self.feeds.items()}
        return self._evaluate(widen(members(self.call.outputs)), feeds)

    def _evaluate(self, twins: dict[Tensor, Tensor], feeds: dict[Tensor, Array]) -> BySlot[Array]:
        outputs = self.call.outputs
        feeds = {twins[x]: array for x, array in feeds.items() if x in twins}
        values = iter(evaluate([twins[y] for y in members(outputs)], feeds))
        return {
            slot: [np.array(next(values), order="C") for _ in ys] for slot, ys in outputs.items()
        }

    def __str__(self) -> str:
        inputs = [f"{s} {x.dtype}{list(x.shape)}" for s, xs in self.arrays.items() for x in xs]
        attrs = [
            f"{a.name}={self.call.attrs[a.name]}"
            for a in self.call.definition.attributes
            if repr(self.call.attrs[a.name]) != repr(a.default)
        ]
        return ", ".join(inputs + attrs)


class Kernel:
    """The op as it is written. A subclass changes something, and its `str` says what."""

    def __call__(self, run: Run) -> BySlot[Array]:
        return run.results()


class KernelPlace(StepwisePlace):
    """Claims one op or one gradient op, and runs `kernel` for it."""

    name = "mutant"

    def __init__(self, op_type: str, kernel: Kernel) -> None:
        self.op_type, self.kernel = op_type, kernel

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return find_op(op_type).dtypes if op_type == self.op_type else ()

    def step(self, call: Call) -> Step:
        def step(inputs: BySlot[Array], key: Array | None) -> BySlot[Array]:
            try:
                return self.kernel(Run(call, inputs, KEY if key is None else key))
            except Exception as error:
                raise KernelCrash(f"{KernelCrash.MARK}: {error!r}") from error

        return step


class KernelCrash(RuntimeError):
    """A report keeps only the text of an error, so the text tells a crash from a wrong value."""

    MARK = "the derived kernel crashed"
