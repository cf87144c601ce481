"""Appending gradient ops to a Program."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from .._arguments import entry_point
from .._declare.gradient import gradient_of
from .._declare.slots import GRAD, members
from .._dtypes import is_float, is_narrow
from .._errors import BadDType, BadType, BadValue
from .._ir.dims import shapes_agree
from .operator import Operator
from .program import Block
from .variable import Variable, VarType

Variables: TypeAlias = Variable | Sequence[Variable]
# A variable's name, and how many times it had been written by then.
Version: TypeAlias = tuple[str, int]
TERMS_PER_SUM = 4


@entry_point
def gradients(
    targets: Variables,
    inputs: Variables,
    target_gradients: Variable | Sequence[Variable | None] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> list[Any]:
    """The gradient of the sum of `targets` for each input; None for one that they do not use.

    `target_gradients` weights the targets, by default with ones. An input that is later
    overwritten gets the gradient of its first value.
    """
    targets, inputs = _listed(targets), _listed(inputs)
    weights = [None] * len(targets) if target_gradients is None else _listed(target_gradients)
    if not targets or not isinstance(targets[0], Variable):
        raise BadType("gradients needs at least one Variable as a target")
    if len(weights) != len(targets):
        raise BadValue(f"got {len(weights)} target_gradients for {len(targets)} targets")
    block: Block = targets[0].block.program.global_block()
    targets = [block._own(x, "a target") for x in targets]
    inputs = [block._own(x, "an input") for x in inputs]
    for x in (*targets, *inputs):
        if not is_float(x.dtype):
            raise BadDType(f"variable {x.name!r} is {x.dtype}; only floats have gradients")
    weights = [None if g is None else block._own(g, "a target gradient") for g in weights]
    for y, g in zip(targets, weights):
        if g is not None and not shapes_agree(g._type.tensor().shape, y._type.tensor().shape):
            raise BadValue(f"the gradient of {y!r} must have its shape, got {g!r}")
    excluded = [] if no_grad_set is None else _listed(no_grad_set)
    frozen = {block._own(x, "a member of no_grad_set").name for x in excluded}
    frozen |= {x.name for x in block.vars.values() if x.stop_gradient}
    return _Backward(block, inputs, frozen).run(targets, weights)


@entry_point
def append_backward(
    loss: Variable,
    parameter_list: Sequence[Variable | str] | None = None,
    no_grad_set: Iterable[Variable | str] | None = None,
) -> list[tuple[Variable, Variable]]:
    """`(parameter, gradient)` for each parameter that `loss` depends on.

    As in Paddle, an input whose `stop_gradient` was set to False gets its `<name>@GRAD` too.
    """
    if not isinstance(loss, Variable):
        raise BadType(f"the loss must be a Variable, got {type(loss).__name__}")
    program = loss.block.program
    chosen = program.all_parameters() if parameter_list is None else _listed(parameter_list)
    parameters = [program.global_block()._own(x, "a parameter") for x in chosen]
    parameters = [x for x in parameters if is_float(x.dtype)]
    inputs = [x for x in program.list_vars() if x._asks_for_gradient and is_float(x.dtype)]
    found = gradients(loss, parameters + inputs, no_grad_set=no_grad_set)
    return [(x, g) for x, g in zip(parameters, found) if g is not None]


def _listed(value: Any) -> list[Any]:
    is_group = isinstance(value, Iterable) and not isinstance(value, str)
    return list(value) if is_group else [value]


class _Part(NamedTuple):
    """The sum of so many of the terms of a gradient."""

    variable: Variable
    terms: int


class _Backward:
    """One backward pass. Variables can be overwritten, so it follows versions of them."""

    def __init__(self, block: Block, inputs: list[Variable], frozen: set[str]) -> None:
        self.block = block
        self.frozen = frozen
        self.forward = list(block.ops)
        self.latest: Counter[str] = Counter()
        self.reads: dict[Operator, dict[str, Version]] = {}
        self.writes: dict[Operator, dict[str, Version]] = {}
        self.writer: dict[Version, Operator] = {}
        initial = set()
        for op in self.forward:
            self.reads[op] = {name: (name, self.latest[name]) for name in members(op.inputs)}
            initial |= {name for name, count in self.reads[op].values() if count == 0}
            self.latest.update(members(op.outputs))
            self.writes[op] = {name: (name, self.latest[name]) for name in members(op.outputs)}
            self.writer |= dict.fromkeys(self.writes[op].values(), op)
        self.inputs = [
            (x.name, 0 if x.name in initial else min(self.latest[x.name], 1)) for x in inputs
        ]
        self.varying = {version for version in self.inputs if version[0] not in frozen}
        for op in self.forward:
            if not self.varying.isdisjoint(self._differentiable_reads(op)):
                self.varying |= {
                    self.writes[op][name]
                    for name, type in op._output_types.items()
                    if name not in frozen and is_float(type.dtype)
                    if self._slot_of(op, name) in op._definition.differentiable_outputs
                }
        self.parts: defaultdict[Version, list[_Part]] = defaultdict(list)
        self.uses: Counter[Version] = Counter()
        self.snapshots: dict[Version, Variable] = {}

    def run(self, targets: list[Variable], weights: list[Variable | None]) -> list[Variable | None]:
        finals = [(y.name, self.latest[y.name]) for y in targets]
        for version in finals:
            self._refuse_intermediate(version)
        path = self._path(finals)
        for version, y, g in zip(finals, targets, weights):
            if version in self.varying:
                part = self._fill(y, 1, self._part_name(version)) if g is None else g
                # For a target that is also an input, no gradient op sets the dtype.
                self._contribute(version, part._as(y.dtype) if version in self.inputs else part)
        for op in path:
            self._differentiate(op)
        return [self._total(version) for version in self.inputs]

    def _path(self, finals: list[Version]) -> list[Operator]:
        """The ops that a gradient flows through, last first. Counts each version's uses."""
        self.uses.update(version for version in finals if version in self.varying)
        # `wanted` also looks behind values that do not vary, where an intermediate may lie.
        wanted, path = set(finals), []
        for op in reversed(self.forward):
            written = [
                version
                for name, version in self.writes[op].items()
                if version in wanted and name not in self.frozen
                if is_float(op._output_types[name].dtype)
            ]
            if not written:
                continue
            sources = self._differentiable_reads(op)
            wanted.update(sources)
            if varying := [version for version in sources if version in self.varying]:
                for version in written:
                    self._refuse_intermediate(version)
                if any(self.uses[version] for version in written):
                    path.append(op)
                    self.uses.update(varying)
        return path

    def _refuse_intermediate(self, version: Version) -> None:
        op, name = self.writer.get(version), version[0]
        if op is None or name in self.frozen:
            return
        slot = self._slot_of(op, name)
        if slot.is_intermediate and is_float(op._output_types[name].dtype):
            raise BadValue(
                f"{name!r} is the intermediate output {slot.name} of op {op.type} (added at "
                f"{op._origin}), which carries no gradient; set its stop_gradient to use it "
                "as a constant"
            )

    def _differentiate(self, op: Operator) -> None:
        definition = gradient_of(op._definition)
        reads, writes = self.reads[op], self.writes[op]
        inputs: dict[str, Any] = {
            slot.name: [self._value(reads[name], op._input_types[name]) for name in names]
            for slot in definition.inputs
            if (names := definition.forward_inputs(op.inputs).get(slot.name))
        }

        def result(name: str) -> Variable:
            return self._value(writes[name], op._output_types[name])

        for slot in definition.saved:
            inputs[slot.name] = [*map(result, op.output(slot.name))]
        for output, slot in definition.upstream.items():
            totals = {name: self._total(writes[name]) for name in op.output(output)}
            if any(g is not None for g in totals.values()):
                inputs[slot.name] = [
                    self._fill(result(name), 0, None) if g is None else g
                    for name, g in totals.items()
                ]

        wanted = {
            slot.name + GRAD: [reads[name] for name in op.input(slot.name)]
            for slot in op._definition.differentiable_inputs
            if any(reads[name] in self.varying for name in op.input(slot.name))
        }
        outputs = {slot: [*map(self._part_name, versions)] for slot, versions in wanted.items()}
        added = self.block._append(definition, inputs, outputs, op.attrs, op._stream, op._origin)
        for output, versions in wanted.items():
            for version, name in zip(versions, added.outputs[output]):
                if version in self.varying:
                    self._contribute(version, self.block.var(name))

    def _differentiable_reads(self, op: Operator) -> list[Version]:
        slots = op._definition.differentiable_inputs
        return [self.reads[op][name] for slot in slots for name in op.input(slot.name)]

    @staticmethod
    def _slot_of(op: Operator, name: str) -> Any:
        return next(s for s in op._definition.outputs if name in op.outputs.get(s.name, ()))

    def _part_name(self, version: Version) -> str | None:
        """A lone contribution is the gradient itself, and takes its name."""
        return self.block._unused(version[0] + GRAD) if self.uses[version] == 1 else None

    def _fill(self, like: Variable, value: int, name: str | None) -> Variable:
        return self.block._apply("fill_any_like", {"X": like}, {"value": value}, name)

    def _contribute(self, version: Version, x: Variable) -> None:
        """Terms are added up as they come, so that only a few are alive at once.

        A half type is rounded after each sum, so its sums form a tree and not a chain.
        """
        parts = self.parts[version]
        parts.append(_Part(x, 1))
        while len(parts) >= TERMS_PER_SUM and sum(p.terms for p in parts) < self.uses[version]:
            last = parts[-TERMS_PER_SUM:]
            if is_narrow(x.dtype) and last[0].terms != last[-1].terms:
                break
            parts[-TERMS_PER_SUM:] = [
                self._sum(last, self.block._unique_name(f"{version[0]}{GRAD}.partial"))
            ]

    def _sum(self, parts: list[_Part], name: str) -> _Part:
        total = self.block._apply("sum", {"X": [part.variable for part in parts]}, None, name)
        return _Part(total, sum(part.terms for part in parts))

    def _total(self, version: Version) -> Variable | None:
        parts = self.parts[version]
        if len(parts) > 1:
            parts[:] = [self._sum(parts, self.block._unused(version[0] + GRAD))]
        return parts[0].variable if parts else None

    def _value(self, version: Version, type: VarType) -> Variable:
        """A variable that still holds this version when the gradient ops run."""
        name, count = version
        if count == self.latest[name]:
            return self.block.var(name)
        if version not in self.snapshots:
            copy = self.block._apply("assign", {"X": name})
            copy._shape, copy._dtype = type
            assign = replace(
                self.block.ops.pop(), _input_types={name: type}, _output_types={copy.name: type}
            )
            self.block.ops.insert(self.block.ops.index(self.writer[name, count + 1]), assign)
            self.snapshots[version] = copy
        return self.snapshots[version]
