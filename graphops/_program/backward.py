"""Appending gradient ops to a Program."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from .._arguments import entry_point
from .._declare.gradient import gradient_of
from .._declare.slots import GRAD, members
from .._dtypes import compute_type, is_float, is_narrow
from .._errors import BadDType, BadType, BadValue
from .._ir.dims import shapes_agree
from .dependence import Dependence
from .operator import Operator
from .program import Block
from .sizes import SIZES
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
    block: Block = targets[0].block.program.current_block()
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
    variables = [*block.program.list_vars(), *block.program._inner.values()]
    frozen |= {x.name for x in variables if x.stop_gradient}
    backward = _Backward(block._outermost_first(), block, Dependence(frozen))
    with block._undone_on_error():
        return backward.run(targets, weights, [backward.first_version(x.name) for x in inputs])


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
    is_group = isinstance(value, Iterable) and not isinstance(value, str | Variable)
    return list(value) if is_group else [value]


class _Part(NamedTuple):
    """The sum of so many of the terms of a gradient."""

    variable: Variable
    terms: int


class _Backward:
    """One backward pass over the ops of some blocks, which adds its own ops to `block`.

    Variables can be overwritten, so it follows versions of them.
    """

    def __init__(self, forward: Sequence[Block], block: Block, dependence: Dependence) -> None:
        self.block = block
        self.dependence, self.frozen = dependence, dependence.frozen
        # The block that holds the last of the forward ops, and the block of each.
        self.innermost = forward[-1]
        self.forward = {op: home for home in forward for op in home.ops}
        self.latest: Counter[str] = Counter()
        self.reads: dict[Operator, dict[str, Version]] = {}
        self.writes: dict[Operator, dict[str, Version]] = {}
        self.writer: dict[Version, Operator] = {}
        self.initial = set()
        for op in self.forward:
            self.reads[op] = {name: (name, self.latest[name]) for name in members(op.inputs)}
            self.initial |= {name for name, count in self.reads[op].values() if count == 0}
            self.latest.update(members(op.outputs))
            self.writes[op] = {name: (name, self.latest[name]) for name in members(op.outputs)}
            self.writer |= dict.fromkeys(self.writes[op].values(), op)
        self.varying: set[Version] = set()
        self.parts: defaultdict[Version, list[_Part]] = defaultdict(list)
        self.uses: Counter[Version] = Counter()
        self.snapshots: dict[Version, Variable] = {}

    def first_version(self, name: str) -> Version:
        return name, 0 if name in self.initial else min(self.latest[name], 1)

    def run(
        self, targets: list[Variable], weights: Sequence[Variable | None], inputs: list[Version]
    ) -> list[Variable | None]:
        self.varying |= {version for version in inputs if version[0] not in self.frozen}
        for op in self.forward:
            self.varying |= {self.writes[op][x] for x in self._varying(op) if x not in self.frozen}
        finals = [(y.name, self.latest[y.name]) for y in targets]
        for version in finals:
            self._refuse_intermediate(version)
        path = self._path(finals)
        for version, y, g in zip(finals, targets, weights):
            if version in self.varying:
                part = self._fill(y, 1, self._part_name(version)) if g is None else g
                # For a target that is also an input, no gradient op sets the dtype.
                self._contribute(version, part._as(y.dtype) if version in inputs else part)
        for op in path:
            (self._differentiate_control if op._blocks else self._differentiate)(op)
        return [self._total(version) for version in inputs]

    def _varying(self, op: Operator) -> list[str]:
        """The op's outputs that a gradient can flow from."""
        if op._blocks:
            return [name for name in op.output("Out") if self._varying_sources(op, [name])]
        if self.varying.isdisjoint(self._differentiable_reads(op)):
            return []
        names = (x for slot in op._definition.differentiable_outputs for x in op.output(slot.name))
        return [name for name in names if is_float(op._output_types[name].dtype)]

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
            used = [version for version in written if self.uses[version]]
            wanted.update(self._sources(op, written))
            if not self.varying.isdisjoint(self._sources(op, written)):
                for version in written:
                    self._refuse_intermediate(version)
                if used:
                    path.append(op)
                    self.uses.update(x for x in self._sources(op, used) if x in self.varying)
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
        if op._draws and self.forward[op] is not self.innermost:
            raise BadValue(
                f"op {op.type} (added at {op._origin}) draws random numbers outside this branch "
                "or loop, so its gradient must be taken outside too"
            )
        definition = gradient_of(op._definition)
        reads, writes = self.reads[op], self.writes[op]
        inputs: dict[str, Any] = {
            slot: [self._value(reads[name], op._input_types[name]) for name in names]
            for slot in (*(slot.name for slot in definition.inputs), SIZES)
            if (names := definition.forward_inputs(op.inputs).get(slot))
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

    def _differentiate_control(self, op: Operator) -> None:
        if op.type.endswith("_grad"):
            raise BadValue(
                f"the gradient of op {op.type.removesuffix('_grad')} (added at {op._origin}) "
                "cannot be differentiated again"
            )
        totals = [self._total(self.writes[op][name]) for name in op.output("Out")]
        types = [op._output_types[name] for name in op.output("Out")]
        seeds = {i: g._as(types[i].dtype) for i, g in enumerate(totals) if g is not None}
        positions = self._varying_sources(op, [op.output("Out")[i] for i in seeds])
        names = [members(op.inputs)[i] for i in positions]
        versions = [self.reads[op][name] for name in names]
        varying = [self._value(self.reads[op][name], op._input_types[name]) for name in names]
        blocks = self.block._children(f"{op.type}_grad", {"Tape": op.output("Tape")})
        if op.type == "cond":
            state = [*seeds.values()]
            wanted = {name: op._input_types[name] for name in names}
            for forward, block in zip(op._blocks, blocks):
                cotangents = block._take("cotangent", (types[i] for i in seeds))
                found = self._through(forward, block, dict(zip(seeds, cotangents)), wanted)
                block._results = [g.name for g in found]
        else:
            # The state is a cotangent for each loop variable, and a sum for each outer one.
            carried = {i: types[i] for i in positions if i < len(types)}
            outer = {name: op._input_types[name] for name in names[len(carried) :]}
            self._step_back(op._blocks[0], blocks[0], carried, outer)
            state = [seeds[i] if i in seeds else self._zeros(op, i) for i in carried]
            state += [
                x._op("fill_any_like", dtype=compute_type(x.dtype)) for x in varying[len(state) :]
            ]

        # Input is not read. It shows a later pass what the gradient depends on.
        inputs = {"X": state, "Input": varying, "Tape": op.output("Tape")}
        targets = [self._part_name(version) for version in versions]
        is_wide = [op.type == "while" and g.dtype != x.dtype for g, x in zip(state, varying)]
        outputs = {"Out": [None if any(is_wide) else name for name in targets]}
        added = self.block._append_control(
            f"{op.type}_grad", blocks, inputs, outputs, op._stream, op._origin
        )
        for version, x, target, name in zip(versions, varying, targets, added.output("Out")):
            g = self.block.var(name)
            if any(is_wide):
                g = self.block._apply("cast", {"X": g}, {"out_dtype": x.dtype}, target)
            if version in self.varying:
                self._contribute(version, g)

    def _zeros(self, op: Operator, position: int) -> Variable:
        name = op.output("Out")[position]
        return self._fill(self._value(self.writes[op][name], op._output_types[name]), 0, None)

    def _step_back(
        self, body: Block, block: Block, carried: dict[int, VarType], outer: dict[str, VarType]
    ) -> None:
        """Fill the block of a loop's gradient. A half type's sums are kept in float32."""
        cotangents = block._take("cotangent", carried.values())
        sums = block._take(
            "total", (VarType(x.shape, compute_type(x.dtype)) for x in outer.values())
        )
        wanted = {body._arguments[i]: type for i, type in carried.items()} | outer
        found = self._through(body, block, dict(zip(carried, cotangents)), wanted)
        with block._entered():
            found[len(carried) :] = [total + g for total, g in zip(sums, found[len(carried) :])]
        block._results = [g.name for g in found]

    def _through(
        self, forward: Block, block: Block, seeds: dict[int, Variable], wanted: dict[str, VarType]
    ) -> list[Variable]:
        """From the cotangents of a sub-block's results, those of the values that it starts with."""
        inner = _Backward([forward], block, self.dependence)
        targets = [forward.var(forward._results[i]) for i in seeds]
        with block._entered():
            found = inner.run(targets, [*seeds.values()], [(name, 0) for name in wanted])
        return [
            inner._fill(inner._value((name, 0), type), 0, None) if g is None else g
            for (name, type), g in zip(wanted.items(), found)
        ]

    def _varying_sources(self, op: Operator, outputs: Sequence[str]) -> list[int]:
        """The positions of the inputs that need a gradient from these outputs of a control op.

        A loop variable needs one if it varies at any step, whatever it starts as.
        """
        links, names, results = self.dependence.of(op), members(op.inputs), op.output("Out")
        carried = len(results) if op.type == "while" else 0

        def varies(position: int) -> bool:
            sources = links[results[position]] if position < carried else [position]
            return any(self.reads[op][names[i]] in self.varying for i in sources)

        return sorted(filter(varies, set().union(*(links[name] for name in outputs))))

    def _sources(self, op: Operator, outputs: Sequence[Version]) -> list[Version]:
        """What these outputs of the op pass a gradient to, once for each use."""
        if not op._blocks:
            return self._differentiable_reads(op)
        links, names = self.dependence.of(op), members(op.inputs)
        positions = set().union(*(links[name] for name, _ in outputs))
        return [self.reads[op][names[i]] for i in positions]

    def _differentiable_reads(self, op: Operator) -> list[Version]:
        slots = op._definition.differentiable_inputs
        return [self.reads[op][name] for slot in slots for name in op.input(slot.name)]

    @staticmethod
    def _slot_of(op: Operator, name: str) -> Any:
        return next(s for s in op._definition.outputs if name in op.outputs.get(s.name, ()))

    def _part_name(self, version: Version) -> str | None:
        """A lone contribution is the gradient itself, and takes its name."""
        return self._gradient_name(version) if self.uses[version] == 1 else None

    def _gradient_name(self, version: Version) -> str:
        """One step's share leaves the plain name to the whole gradient."""
        is_share = self.block is not self.innermost
        return (self.block._unique_name if is_share else self.block._unused)(version[0] + GRAD)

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
            parts[:] = [self._sum(parts, self._gradient_name(version))]
        return parts[0].variable if parts else None

    def _value(self, version: Version, type: VarType) -> Variable:
        """A variable that still holds this version when the gradient ops run."""
        name, count = version
        x = self.block.var(name)
        # An outer variable may have been resized since a sub-block read it.
        if count == self.latest[name] and (count or x._type == type):
            return x
        if version not in self.snapshots:
            overwriter = self.writer.get((name, count + 1))
            home = self.forward[overwriter] if overwriter else self.innermost
            copy = home._apply("assign", {"X": name})
            copy._shape, copy._dtype = type
            assign = replace(
                home.ops.pop(), _input_types={name: type}, _output_types={copy.name: type}
            )
            home.ops.insert(home.ops.index(overwriter) if overwriter else 0, assign)
            self.snapshots[version] = copy
        return self.snapshots[version]
