"""A run of ops that is traced and compiled as one Graph, once for each set of shapes."""

import weakref
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

from .._declare.slots import BySlot, members
from .._dtypes import Array, int64
from .._errors import BadValue
from .._ir.autodiff import alias
from .._ir.dims import Shape
from .._ir.effects import Effects
from .._ir.evaluate import evaluate
from .._ir.primitives.movement import reshape
from .._ir.primitives.scalars import const
from .._ir.tape import Tape
from .._ir.tensor import Input, Tensor, placeholder, topological_order
from .._program.operator import Operator
from .._program.origin import error_context, with_context
from .._program.sizes import SIZES, resolved
from .folding import deciding_inputs, measured_numbers, only_for_sizes
from .general_plans import GeneralPlans, Types
from .outline import is_built_in, require_same_trace
from .place import Call, Graph, Place, Runner
from .plan_cache import PlanCache
from .profile import KernelRun
from .size_values import SizeReader

# Not a string, so that no variable can have this name.
RNG_KEY: Any = object()
# A size that takes less work than this does not repay kernels of its own, and is left to NumPy.
COMPILED_READ_COST = 1 << 20
_TYPE = attrgetter("shape", "dtype")


class Partition:
    def __init__(
        self,
        place: Place,
        ops: Sequence[Operator],
        outputs: Sequence[str],
        updated_in_place: Sequence[str] = (),
        constants: Collection[str] = (),
    ) -> None:
        self.place = place
        self.ops = ops
        self.outputs = outputs
        written: set[str] = set()
        # By name, the shape that the Program shows.
        inputs: dict[str, Shape] = {}
        for op in ops:
            inputs |= {x: op._input_types[x].shape for x in members(op.inputs) if x not in written}
            written.update(members(op.outputs))
        self.inputs = [*inputs, *([RNG_KEY] if any(op._draws for op in ops) else [])]
        positions = {name: position for position, name in enumerate(self.inputs)}
        in_place = positions.keys() & set(updated_in_place)
        self.reusable = {i: positions[name] for i, name in enumerate(outputs) if name in in_place}
        self._constants = {i for name, i in positions.items() if name in constants}
        # Tracing one op is cheap, and what it reads, such as a count, repeats more than its data.
        self._reads_values = len(ops) == 1 and ops[0]._reads_values
        self._deciding = [positions[name] for name in deciding_inputs(ops)]
        self._on_host = only_for_sizes(ops, outputs) if len(ops) > 1 else set()
        self._measured = {} if place.is_stepwise else measured_numbers(ops)
        # Neither refers to the partition, so plans are freed as soon as it is.
        self._plans = PlanCache()
        self._general: GeneralPlans | None = None
        self._open_axes = {
            positions[name]: [axis for axis, size in enumerate(shape) if size == -1]
            for name, shape in inputs.items()
            if -1 in shape
        }

    def runner(self, values: list[Any]) -> Runner:
        key: tuple[Any, ...] = tuple(map(_TYPE, values))
        graph = None
        if self._reads_values:
            graph, read = self.trace(key, values)
            key = (*key, *read)
        elif self._deciding:
            key = (*key, *(self.place.download(values[i]).tobytes() for i in self._deciding))
        cell = self._plans[key]
        if cell.runner is None:
            types = key[: len(values)]
            runner = None if graph else self._from_general_plan(types, key[len(values) :], values)
            cell.runner = runner or self.place.compile(graph or self.trace(types, values)[0])
        return cell.runner

    def _from_general_plan(self, types: Types, read: Hashable, values: list[Any]) -> Runner | None:
        if not self._open_axes or (planner := self.place._planner) is None:
            return None
        self._general = self._general or GeneralPlans(planner, self._open_axes)
        # A runner keeps `trace`, to word an error. That must keep no feed alive, nor the partition.
        given: list[Any] = [None] * len(values)
        for i in self._deciding:
            given[i] = self.place.duplicate(values[i])
        own = weakref.proxy(self)
        return self._general.runner(types, read, lambda xs, tape: own.trace(xs, given, tape)[0])

    def profile(self, log: list[KernelRun], values: Sequence[Any]) -> list[Any]:
        graph, _ = self.trace([*map(_TYPE, values)], values)
        outputs, kernels = self.place.profile(replace(graph, reusable={}), values)
        log += kernels
        return outputs

    def trace(
        self, types: Types, values: Sequence[Any], tape: Tape | None = None
    ) -> tuple[Graph, list[Any]]:
        """The Graph for these inputs, and the values that its shapes were read from.

        With a `tape`, the types may hold its symbols.
        """
        inputs = [placeholder(shape, dtype) for shape, dtype in types]
        tensors = dict(zip(self.inputs, inputs))
        rng_key = tensors.get(RNG_KEY, placeholder((), int64))
        read: list[Any] = []
        deciding = {inputs[i]: self.place.download(values[i]) for i in self._deciding if tape}
        read_size = tape and SizeReader(tape, deciding)

        def reader(x: Tensor) -> Array:
            if read_size:
                read.append((value := read_size(x)).item())
                return value
            value = self._value(x, dict(zip(inputs, values)), ("size", *types, *read))
            read.append(value.tobytes())
            return value

        calls = []
        for op in self.ops:
            effects = Effects(reader, rng_key + op._stream if op._draws else rng_key)
            arguments = {slot: [tensors[x] for x in names] for slot, names in op.inputs.items()}
            attrs = op.attrs
            if SIZES in arguments:
                attrs = resolved(attrs, [reader(x).item() for x in arguments.pop(SIZES)])
            read_before = len(read)
            with error_context(op.type, op._origin):
                results = op._definition.trace(arguments, attrs, effects)
                _require_built_ranks(op, results)
            if tape and not is_built_in(op._definition):
                require_same_trace(op._definition, arguments, attrs, read[read_before:])
            if self.place.is_stepwise:
                results = {slot: [*map(alias, ys)] for slot, ys in results.items()}
            for slot, names in op.outputs.items():
                tensors.update(zip(names, results[slot], strict=True))
            for name in self._measured.get(op, ()):
                y = tensors[name]
                tensors[name] = reshape(const(reader(y).item(), y.dtype), y.shape)
            effects.reader = None
            explain = partial(with_context, op_type=op.type, origin=op._origin)
            effects.checks = [replace(check, explain=explain) for check in effects.checks]
            if op in self._on_host:
                for check in effects.checks:
                    if failed := reader(check.failed):
                        check.verify(failed, reader(check.value))
            else:
                calls.append(Call(op._definition, arguments, results, attrs, effects, op._origin))
        outputs = [tensors[x] for x in self.outputs]
        return Graph(inputs, outputs, calls, self.reusable, self._constants), read

    def _value(self, x: Tensor, held: dict[Tensor, Any], key: Hashable) -> Array:
        """What a size is read from. `key` stands for the graph of `x`."""
        nodes = topological_order([x])
        leaves = [node for node in nodes if isinstance(node.primitive, Input)]
        cost = sum(node.primitive.cost(node) for node in nodes if node.args)
        if self.place.is_stepwise or cost < COMPILED_READ_COST:
            return evaluate([x], {leaf: self.place.download(held[leaf]) for leaf in leaves})[0]
        cell = self._plans[key]
        if cell.runner is None:
            cell.runner = self.place.compile(Graph(leaves, [x]))
        return self.place.download(cell.runner([held[leaf] for leaf in leaves])[0])


def _require_built_ranks(op: Operator, results: BySlot[Tensor]) -> None:
    """Later ops' axes were chosen for the rank that the Program showed."""
    for slot, names in op.outputs.items():
        for name, y in zip(names, results[slot]):
            if y.ndim != len((built := op._output_types[name]).shape):
                raise BadValue(
                    f"{slot} was {built} when the op was added, but this feed gives it the shape "
                    f"{list(y.shape)}; use an op whose rank does not depend on a size of -1, "
                    "such as reshape"
                )
