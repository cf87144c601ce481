"""Running a Graph one op at a time."""

import time
import warnings
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._declare.gradient import GradientDef
from .._declare.slots import BySlot, members
from .._dtypes import Array, DType, names
from .._errors import PlaceError
from .._ir.evaluate import evaluate
from .._ir.tensor import Tensor, topological_order
from .._program.origin import error_context, with_context
from .place import BufferKernel, Call, Graph, Place, Runner, Step, verify
from .places import default_place
from .profile import KernelRun


class StepwisePlace(Place):
    """A place that hands each op to a library or a runtime, which may have its own arrays.

    A subclass supplies `name` and `step`, and `supported_dtypes` if it lacks some kernels.
    """

    is_stepwise = True

    @abstractmethod
    def step(self, call: Call) -> Step:
        """How to run a call that has a kernel. It is never given data that the op refuses."""

    def with_fallback(self) -> "Fallback":
        """This place, but an op with no kernel runs on the CPU, with a warning."""
        return Fallback(self)

    def compile(self, graph: Graph) -> Runner:
        return _Walk(self, graph)

    def profile(self, graph: Graph, inputs: Sequence[Any]) -> tuple[list[Any], list[KernelRun]]:
        log: list[KernelRun] = []
        return _Walk(self, graph)(inputs, log), log

    def require_kernel(self, call: Call) -> None:
        if not has_kernel(self, call):
            others = self.supported_dtypes(call.op_type)
            raise PlaceError(
                f"place {self.name} has no {kernel_name(call)} kernel"
                + (f", only {names(others)}" if others else "")
                + "; add one, or run at place.with_fallback()"
            )


def dtype_of(call: Call) -> DType:
    return call.definition.kernel_dtype(call.inputs, call.attrs)


def kernel_name(call: Call) -> str:
    return f"{dtype_of(call)} {call.op_type}"


def has_kernel(place: Place, call: Call) -> bool:
    return dtype_of(call) in place.supported_dtypes(call.op_type)


class _Walk:
    def __init__(self, place: StepwisePlace, graph: Graph) -> None:
        self.place, self.graph = place, graph
        for call in graph.calls:
            with error_context(call.op_type, call.origin):
                place.require_kernel(call)
        # Each value is dropped after the last call that touches it.
        last = {
            x: i
            for i, call in enumerate(graph.calls)
            for x in (*members(call.inputs), *members(call.outputs))
        }
        self.expiring: list[list[Tensor]] = [[] for _ in graph.calls]
        for x in last.keys() - {*graph.inputs, *graph.outputs}:
            self.expiring[last[x]].append(x)
        self.steps = [*map(place.step, graph.calls)]

    def __call__(self, inputs: Sequence[Any], log: list[KernelRun] | None = None) -> list[Any]:
        values = dict(zip(self.graph.inputs, inputs))
        for call, step, expiring in zip(self.graph.calls, self.steps, self.expiring):
            start, effects = time.perf_counter(), call.effects
            conditions = [x for check in effects.checks for x in (check.failed, check.value)]
            verify(effects.checks, self._on_host(conditions, values))
            key = self._on_host([effects.rng_key], values)[0] if effects.draws else None
            arguments = {slot: [values[x] for x in xs] for slot, xs in call.inputs.items()}
            with error_context(call.op_type, call.origin):
                results = step(arguments, key)
                _require_types(self.place, call, results)
            for slot, tensors in call.outputs.items():
                values.update(zip(tensors, results[slot], strict=True))
            for x in expiring:
                del values[x]
            if log is not None:
                work = kernel_name(call) if has_kernel(self.place, call) else "fallback to the CPU"
                seconds = time.perf_counter() - start
                log.append(KernelRun([call.op_type], work, "it runs op by op", seconds))
        firsts = {y: i for i, y in reversed([*enumerate(self.graph.outputs)])}
        return [
            values[y] if firsts[y] == i else self.place.duplicate(values[y])
            for i, y in enumerate(self.graph.outputs)
        ]

    def _on_host(self, tensors: list[Tensor], values: dict[Tensor, Any]) -> list[Array]:
        known = (x for x in topological_order(tensors, values) if x in values)
        return evaluate(tensors, {x: self.place.download(values[x]) for x in known})


def _require_types(place: Place, call: Call, results: Any) -> None:
    for slot, tensors in call.outputs.items():
        group = results.get(slot) if isinstance(results, Mapping) else None
        if not isinstance(group, list | tuple) or len(group) != len(tensors):
            raise PlaceError(
                f"a step of place {place.name} must return a dict in which {slot!r} is a list "
                f"of length {len(tensors)}"
            )
        got, due = ([(y.dtype, [*y.shape]) for y in ys] for ys in (group, tensors))
        if got != due:
            raise PlaceError(
                f"place {place.name} gave {_spelt(got)} for {slot}, expected {_spelt(due)}"
            )


def _spelt(types: Sequence[tuple[DType, list[int]]]) -> str:
    return ", ".join(f"{dtype}{shape}" for dtype, shape in types)


class Wrapper(StepwisePlace):
    """Has another place's name, kernels and memory, and changes how each op is run."""

    def __init__(self, place: Place) -> None:
        self.place, self.name = place, place.name
        self._draws_its_own, self._libraries = place._draws_its_own, place._libraries

    def require_kernel(self, call: Call) -> None:
        self.place.require_kernel(call)

    def buffer_kernel(self, call: Call) -> BufferKernel | None:
        return self.place.buffer_kernel(call)

    def _without_gradient(self, op_type: str) -> Collection[str]:
        return self.place._without_gradient(op_type)

    def _files(self, op_type: str) -> list[str]:
        return self.place._files(op_type)

    def supported_dtypes(self, op_type: str) -> tuple[DType, ...]:
        return self.place.supported_dtypes(op_type)

    def supported_sizes(self, op_type: str, dtype: DType) -> Mapping[str, Any]:
        return self.place.supported_sizes(op_type, dtype)

    def precision(self, op_type: str, dtype: DType) -> int | None:
        return self.place.precision(op_type, dtype)

    def ulps(self, op_type: str, dtype: DType) -> Mapping[str, float]:
        return self.place.ulps(op_type, dtype)

    def flushes(self, op_type: str, dtype: DType) -> Collection[DType]:
        return self.place.flushes(op_type, dtype)

    def holds(self, value: object) -> bool:
        return self.place.holds(value)

    def upload(self, array: Array) -> Any:
        return self.place.upload(array)

    def download(self, value: Any) -> Array:
        return self.place.download(value)

    def duplicate(self, value: Any) -> Any:
        return self.place.duplicate(value)

    def __repr__(self) -> str:
        return repr(self.place)


class Fallback(Wrapper):
    """`fallbacks` counts the runs on the CPU by op and dtype. They are not the place's kernels."""

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        self.fallbacks: Counter[tuple[str, str]] = Counter()

    def require_kernel(self, call: Call) -> None:
        op = call.definition
        redraws = isinstance(op, GradientDef) and call.effects.draws and not has_kernel(self, call)
        if redraws and dtype_of(call) in self.supported_dtypes(op.type.removesuffix("_grad")):
            raise PlaceError(
                f"{kernel_name(call)} cannot fall back, because the CPU would not draw the "
                f"random numbers that the forward kernel of place {self.name} drew"
            )

    def step(self, call: Call) -> Step:
        if has_kernel(self, call):
            return self.place.step(call)
        on_cpu, kind = default_place().step(call), (call.op_type, dtype_of(call).name)

        def step(inputs: BySlot[Any], key: Array | None) -> BySlot[Any]:
            if kind not in self.fallbacks:
                message = f"place {self.name} has no {kernel_name(call)} kernel; it runs on the CPU"
                warnings.warn(with_context(message, kind[0], call.origin), stacklevel=1)
            self.fallbacks[kind] += 1
            results = on_cpu({slot: [*map(self.download, xs)] for slot, xs in inputs.items()}, key)
            return {slot: [*map(self.upload, ys)] for slot, ys in results.items()}

        return step

    def __repr__(self) -> str:
        return f"{self.place!r}.with_fallback()"
