"""Program and Block, in Paddle's model."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from .._arguments import entry_point
from .._declare.dynamic import require_kept
from .._declare.opdef import OpDef
from .._declare.registry import find_builtin, find_op
from .._declare.slots import BySlot, Slot, by_slot, members
from .._dtypes import Array, DType, as_dtype, bool_, float32, is_float, promote, promote_with_scalar
from .._errors import BadDType, BadType, BadValue, unknown_name
from .._ir.dims import UNKNOWN
from .._ir.effects import Effects
from ..initializer import Initializer
from . import drawing, sizes, subscripts
from .nested import MAX_DEPTH, ControlDef, either, roles_of
from .operator import Operator, forward_ops, names_used
from .origin import error_context, user_line
from .sizes import SIZES
from .variable import Variable, VarType, parse_shape

_CONSTANT = np.ndarray | np.generic | int | float


class Block:
    """The variables of a Program, and its ops in the order that they run.

    A branch or a loop's body is a sub-block, which also sees the variables around it.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []
        # How often a variable's `persistable` has changed, which changes what a run must do.
        self._edits = 0
        self._parent: Block | None = None
        self._depth = 0
        self._arguments: list[str] = []
        self._results: list[str] = []

    @entry_point
    def has_var(self, name: str) -> bool:
        return self._find(name) is not None

    @entry_point
    def var(self, name: str) -> Variable:
        if (x := self._find(name)) is not None:
            return x
        if (x := self.program._inner.get(name)) is not None:
            raise BadValue(
                f"variable {name!r}, from {x._origin}, exists only inside its branch or loop; "
                "return it from there"
            )
        raise unknown_name("variable", name, self.vars)

    def _find(self, name: str) -> Variable | None:
        x = self.vars.get(name)
        return self._parent._find(name) if x is None and self._parent else x

    @entry_point
    def create_var(
        self,
        name: str | None = None,
        shape: Sequence[int | None] | None = None,
        dtype: Any = None,
        *,
        persistable: bool = False,
        stop_gradient: bool = False,
    ) -> Variable:
        """A new variable. Without a shape or dtype it takes them from the op that writes it."""
        name = self._unique_name("tmp") if name is None else name
        return self._new_var(name, user_line(), shape, dtype, persistable, stop_gradient)

    def _new_var(
        self,
        name: str,
        origin: str,
        shape: Sequence[int | None] | None = None,
        dtype: Any = None,
        persistable: bool = False,
        stop_gradient: bool = False,
    ) -> Variable:
        if not isinstance(name, str) or not name:
            raise BadType(f"a variable's name must be a non-empty string, got {name!r}")
        if (other := self.program._named(name)) is not None:
            raise BadValue(f"variable {name!r} already exists, from {other._origin}")
        block = self.program.global_block() if persistable else self
        x = block.vars[name] = Variable(
            block,
            name,
            None if shape is None else parse_shape(name, shape),
            None if dtype is None else as_dtype(dtype),
            persistable=persistable,
            stop_gradient=stop_gradient,
            origin=origin,
        )
        if block._parent:
            self.program._inner[name] = x
        return x

    @entry_point
    def create_parameter(
        self,
        name: str | None = None,
        shape: Sequence[int] = (),
        dtype: Any = "float32",
        *,
        initializer: Initializer | None = None,
        trainable: bool = True,
    ) -> Variable:
        """A variable that optimisers update. Its value lives in a Scope.

        The default startup program applies `initializer`. Without one, set the value yourself.
        """
        name = self._stored_name("parameter") if name is None else name
        parameter = self._create_stored(name, shape, dtype, initializer)
        parameter.is_parameter, parameter.stop_gradient = True, not trainable
        return parameter

    def _create_stored(
        self, name: str, shape: Sequence[int], dtype: Any, initializer: Initializer | None
    ) -> Variable:
        if not isinstance(initializer, Initializer | None):
            raise BadType(f"expected an Initializer such as Constant(0.5), got {initializer!r:.80}")
        if -1 in parse_shape(name, shape):
            raise BadValue(f"every size of the parameter {name!r} must be known, got {list(shape)}")
        x = self.create_var(name, shape, as_dtype(dtype), persistable=True, stop_gradient=True)
        if initializer is not None:
            try:
                default_startup_program().global_block()._initialise(x, initializer)
            except Exception:
                del x.block.vars[name]
                raise
        return x

    def _initialise(self, x: Variable, initializer: Initializer) -> None:
        """Programs that declare one parameter share it. The last initialiser counts."""
        own = self.vars.get(x.name)
        if own is not None and own._type != x._type:
            raise BadValue(f"the startup program already has {own!r}, from {own._origin}")
        op_type, attrs = initializer.op(x.shape)
        attrs = {**attrs, "shape": x.shape, "dtype": x.dtype}
        self._append(find_builtin(op_type), {}, {"Out": x.name}, attrs)
        self.vars[x.name].persistable = True

    def _stored_name(self, prefix: str) -> str:
        """Programs may share a Scope, so these names are unique across all of them."""
        return self._unused(f"{prefix}_{next(_stored_names)}")

    @entry_point
    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Operator:
        """Add an op. Slots take variables or their names; an output left out gets a new variable.

        An output variable that exists is overwritten: it takes the result's shape, and the
        result is cast to its dtype.
        """
        with error_context(type):
            definition = find_op(type)
        inputs, outputs = ({} if slots is None else slots for slots in (inputs, outputs))
        return self._add(definition, inputs, outputs, attrs)

    def _apply(
        self,
        type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        out: Variable | str | None = None,
    ) -> Variable:
        """Add a built-in op, and return its first output."""
        definition = find_builtin(type)
        first = definition.outputs[0].name
        return self.var(self._add(definition, inputs, {first: out}, attrs).output(first)[0])

    def _add(
        self,
        definition: OpDef,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None,
    ) -> Operator:
        """`_append`, but an input may be an array or a number, and a size may be a Variable."""
        given = _flattened(inputs.values()) if isinstance(inputs, Mapping) else []
        if not (any(isinstance(x, _CONSTANT) for x in given) or sizes.has_variables(attrs)):
            return self._append(definition, inputs, outputs, attrs)
        with self._undone_on_error():
            with error_context(definition.type):
                own = self._operands(definition, by_slot("input", definition.inputs, inputs))
                if attrs and sizes.has_variables(attrs):
                    attrs, own[SIZES] = sizes.without_variables(attrs)
            return self._append(definition, own, outputs, attrs)

    def _operands(self, definition: OpDef, inputs: BySlot[Any]) -> BySlot[Any]:
        """A number takes the dtype of the tensors that share the op's dtype."""
        slots = [slot for slot in definition.inputs if slot.name in inputs]
        data = (x for slot in slots if slot.dtypes is None for x in inputs[slot.name])
        peers = [as_dtype(x.dtype) for x in data if isinstance(x, Variable | np.ndarray)]

        def operand(slot: Slot, x: Any) -> Any:
            like = promote(*peers) if peers and slot.dtypes is None else None
            if like is None and all(map(is_float, slot.dtypes or definition.dtypes)):
                like = float32
            return self._variable(x, f"input {slot.name}", like) if isinstance(x, _CONSTANT) else x

        return {slot.name: [operand(slot, x) for x in inputs[slot.name]] for slot in slots}

    def _variable(self, x: object, role: str, like: DType | None = None) -> Variable:
        """From a Variable, an array, or a number, which takes the dtype `like` if it can."""
        if isinstance(x, np.ndarray | np.uint16):
            return self._constant(np.asarray(x))
        x = x.item() if isinstance(x, np.generic) else x
        if isinstance(x, int | float):
            dtype = promote_with_scalar(bool_ if like is None else like, x)
            return self._apply("fill_constant", {}, {"value": x, "dtype": dtype})
        if not isinstance(x, Variable):
            raise BadType(f"{role} must be a Variable, an array or a number, got {x!r:.60}")
        return self._own(x, role)

    def _constant(self, given: Array) -> Variable:
        """It is named after its contents, because a loaded Program keeps it in a shared Scope."""
        dtype = as_dtype(given.dtype)
        array = np.array(given, given.dtype.newbyteorder("="), order="C").view(dtype)
        digest = hashlib.sha256(f"{dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        if not self.has_var(name):
            self._create_supplied(name, VarType(array.shape, dtype), lambda: array)
        return self.var(name)

    def _create_supplied(self, name: str, type: VarType, supply: Callable[[], Array]) -> Variable:
        x = self.program.global_block().create_var(name, *type, stop_gradient=True)
        x._supply = supply
        return x

    def _read_at(self, x: Variable, key: Any) -> Variable:
        with self._undone_on_error():
            return subscripts.read(x, key)

    def _write_at(self, x: Variable, key: Any, value: Any) -> None:
        with self._undone_on_error():
            subscripts.write(x, key, value)

    def _append(
        self,
        definition: OpDef,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None,
        stream: int | None = None,
        origin: str | None = None,
    ) -> Operator:
        origin, effects = origin or user_line(), Effects()
        with error_context(definition.type, origin):
            declared = definition.inputs
            if isinstance(inputs, Mapping) and SIZES in inputs:
                declared = (*declared, Slot(SIZES, is_list=True))
            sources = {
                slot: [self._own(x, f"input {slot}") for x in group]
                for slot, group in by_slot("input", declared, inputs).items()
            }
            parsed = shown = sizes.parse_attrs(definition, attrs, sources.get(SIZES, ()))
            tensors = {slot: [x._type.tensor() for x in group] for slot, group in sources.items()}
            if SIZES in tensors:
                shown = sizes.resolved(parsed, [UNKNOWN] * len(tensors.pop(SIZES)))
            results = {
                slot: [*map(VarType.of, group)]
                for slot, group in definition.infer(tensors, shown, effects).items()
            }
            for first in members(results)[:1]:
                require_kept(attrs and attrs.get("shape"), first.shape)
            targets = self._targets(definition, outputs, results)

        # Nothing has changed so far, so a refused op leaves the Program as it was.
        input_types = {x.name: x._type for x in members(sources)}
        prefix = self._unique_name(definition.type)
        names: BySlot[str] = {slot: [] for slot in results}
        casts = []
        for slot, types in results.items():
            for i, (type, target) in enumerate(zip(types, targets[slot])):
                variable = self._find(target) if target else None
                if variable is not None and variable._dtype not in {None, type.dtype}:
                    final, variable, target = variable, None, None
                else:
                    final = None
                if variable is None:
                    name = f"{prefix}.{slot}" + (f".{i}" if len(types) > 1 else "")
                    variable = self._new_var(target or self._unused(name), origin)
                if variable.block is self:
                    variable._shape, variable._dtype = type
                names[slot].append(variable.name)
                if final is not None:
                    casts.append((variable, final))
        op = Operator(
            definition,
            {slot: [x.name for x in group] for slot, group in sources.items()},
            names,
            parsed,
            origin,
            len(self.ops) if stream is None else stream,
            effects.reads_values,
            effects.draws > 0,
            input_types,
            dict(zip(members(names), members(results))),
        )
        self.ops.append(op)
        for result, final in casts:
            self._apply("cast", {"X": result}, {"out_dtype": final.dtype}, final)
        return op

    def _targets(
        self, definition: OpDef, outputs: Mapping[str, Any], results: BySlot[VarType]
    ) -> BySlot[str | None]:
        """The name that each result is to be written to, or None for a new variable."""
        targets: BySlot[str | None] = {slot: [None] * len(types) for slot, types in results.items()}
        for slot, group in by_slot("output", definition.outputs, outputs, partial=True).items():
            types = results.get(slot, [])
            if len(group) != len(types):
                raise BadValue(f"output {slot} has {len(types)} tensors here, got {len(group)}")
            targets[slot] = [
                x if x is None or isinstance(x, str) else self._own(x, f"output {slot}").name
                for x in group
            ]
            for name, type in zip(targets[slot], types):
                if name and self.program._named(name) is not None:
                    self._require_writable(self.var(name), slot, type)
        named = Counter(name for name in members(targets) if name)
        if named and max(named.values()) > 1:
            raise BadValue(f"two outputs are written to {named.most_common(1)[0][0]!r}")
        return targets

    def _require_writable(self, x: Variable, slot: str, type: VarType) -> None:
        if x._supply or x._recorded:
            raise BadValue(f"output {slot} cannot be written to {x.name!r}, which is read-only")
        if x._dtype is not None and _kind(x._dtype) < _kind(type.dtype):
            raise BadDType(f"output {slot} is {type.dtype}, but {x.name!r} holds {x._dtype}")
        if x.block is not self and (x.ndim != len(type.shape) or either(x._type, type) != x._type):
            raise BadValue(
                f"output {slot} is {type}, but a branch or loop cannot resize the outer variable "
                f"{x!r}; return the new value instead"
            )

    def _own(self, x: object, role: str) -> Variable:
        """The variable of this block that `x` is or names."""
        if isinstance(x, str):
            return self.var(x)
        if not isinstance(x, Variable):
            raise BadType(f"{role} must be a Variable or its name, got {type(x).__name__}")
        is_kin = x.block.program._lineage is self.program._lineage
        if not is_kin or self.program._named(x.name) is None:
            raise BadValue(f"{role}, {x.name!r}, belongs to another Program")
        return self.var(x.name)

    def _unique_name(self, prefix: str) -> str:
        counts = self.program._name_counts
        while True:
            name = f"{prefix}_{counts[prefix]}"
            counts[prefix] += 1
            if self.program._named(name) is None:
                return name

    def _unused(self, name: str) -> str:
        return name if self.program._named(name) is None else self._unique_name(name)

    def _checkpoint(self) -> Callable[[], None]:
        """A function that takes away the ops and variables which are added from now on."""
        blocks = [*self._outermost_first(), default_startup_program().global_block()]
        ops = [(block, list(block.ops)) for block in blocks]
        tables = [(x, len(x)) for x in (self.program._inner, *(block.vars for block in blocks))]

        def undo() -> None:
            for block, before in ops:
                block.ops[:] = before
            for table, count in tables:
                while len(table) > count:
                    table.popitem()

        return undo

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        undo = self._checkpoint()
        try:
            yield
        except BaseException:
            undo()
            raise

    def _outermost_first(self) -> list[Block]:
        return [*(self._parent._outermost_first() if self._parent else ()), self]

    def _child(self, within: Block | None = None) -> Block:
        """A sub-block for an op of this block. A gradient's lies `within` the forward one."""
        if self._depth == MAX_DEPTH:
            raise BadValue(f"branches and loops can be nested {MAX_DEPTH} deep")
        child = Block(self.program)
        child._parent, child._depth = within or self, self._depth + 1
        return child

    def _children(self, type: str, inputs: Mapping[str, Any]) -> list[Block]:
        """The empty sub-blocks for an op of this type."""
        roles = roles_of(type)
        if not type.endswith("_grad"):
            return [self._child() for _ in roles]
        tapes = [self._own(x, "input Tape") for x in inputs.get("Tape", ())]
        forward = tapes[0]._recorded if tapes else None
        if forward is None or f"{forward.type}_grad" != type:
            raise BadValue(f"input Tape must be that of an op {type.removesuffix('_grad')}")
        return [self._child(block) for block in forward.blocks[: len(roles)]]

    def _take(self, prefix: str, types: Iterable[VarType]) -> list[Variable]:
        """Give a sub-block its arguments."""
        arguments = [self.create_var(self._unique_name(prefix), *type) for type in types]
        self._arguments += [x.name for x in arguments]
        return arguments

    @contextmanager
    def _entered(self) -> Iterator[None]:
        token = _open_blocks.set((*_open_blocks.get(), self))
        try:
            yield
        finally:
            _open_blocks.reset(token)

    def _append_control(
        self,
        type: str,
        blocks: Sequence[Block],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        stream: int | None = None,
        origin: str | None = None,
    ) -> Operator:
        definition = ControlDef(type, blocks)
        if not definition.is_gradient:
            inputs = {**inputs, "Input": definition.captured()}
        op = self._append(definition, inputs, outputs, None, stream, origin)
        for name in op.output("Tape"):
            self.var(name)._recorded = definition
        return op

    def _copy(self, source: Block, for_test: bool) -> None:
        ops = source.ops
        if for_test and not source._parent:
            ops = forward_ops(ops, source.vars)
        unused = names_used(source.ops) - names_used(ops)
        for x in source.vars.values():
            if x.is_parameter or x.name not in unused:
                own = self.create_var(x.name, *(x._declared or ()))
                own.persistable, own._stop_gradient = x.persistable, x._stop_gradient
                own.is_parameter, own._origin, own._supply = x.is_parameter, x._origin, x._supply
        self._arguments, self._results = list(source._arguments), list(source._results)
        for op in ops:
            stream = None if for_test else op._stream
            if op._blocks:
                blocks = self._children(op.type, op.inputs)
                for block, original in zip(blocks, op._blocks):
                    block._copy(original, for_test)
                self._append_control(op.type, blocks, op.inputs, op.outputs, stream, op._origin)
            else:
                attrs = op.attrs | ({"is_test": True} if for_test and "is_test" in op.attrs else {})
                self._append(op._definition, op.inputs, op.outputs, attrs, stream, op._origin)


_open_blocks: ContextVar[tuple[Block, ...]] = ContextVar("blocks", default=())
_stored_names = itertools.count()


def _flattened(values: Iterable[Any]) -> list[Any]:
    return [x for value in values for x in (value if isinstance(value, list | tuple) else [value])]


def _kind(dtype: Any) -> int:
    return 2 if is_float(dtype) else int(dtype != bool_)


class Program:
    """A static graph of ops. Build it under `program_guard`, and run it with an Executor."""

    def __init__(self) -> None:
        self._block = Block(self)
        # Shared with clones, whose variables stand for one another.
        self._lineage = object()
        self._name_counts: Counter[str] = Counter()
        # The variables of all sub-blocks. No two variables of a Program share a name.
        self._inner: dict[str, Variable] = {}

    def global_block(self) -> Block:
        return self._block

    def current_block(self) -> Block:
        """The branch or loop body that is being built, or else the global block."""
        for block in reversed(_open_blocks.get()):
            if block.program._lineage is self._lineage:
                return block
        return self._block

    def _named(self, name: str) -> Variable | None:
        return self._block.vars.get(name, self._inner.get(name))

    def list_vars(self) -> list[Variable]:
        return list(self._block.vars.values())

    def all_parameters(self) -> list[Variable]:
        return [x for x in self.list_vars() if x.is_parameter]

    @entry_point
    def clone(self, for_test: bool = False) -> Program:
        """A copy that accepts this Program's variables and shares their values in a Scope.

        `for_test` sets `is_test` on the ops that have it, and leaves out the gradient ops and all
        that depends on them, such as an optimiser's updates.
        """
        copy = Program()
        copy._lineage = self._lineage
        copy._block._copy(self._block, for_test)
        return copy

    def to_dot(self) -> str:
        """The Program as Graphviz source. A notebook draws a Program without Graphviz."""
        return drawing.dot(drawing.nodes_of(self._block.ops, self._block.vars))

    def _repr_svg_(self) -> str:
        return drawing.svg(drawing.nodes_of(self._block.ops, self._block.vars))

    def __str__(self) -> str:
        lines = [
            f"{_role(x)} {x.name}: {x._declared}"
            for x in self.list_vars()
            if x._declared is not None
        ]
        lines += [line for op in self._block.ops for line in op._listing()]
        return "\n".join(["Program {", *(f"  {line}" for line in lines), "}"])


def _role(x: Variable) -> str:
    if x._supply:
        return "supplied"
    return "parameter" if x.is_parameter else "persistable" if x.persistable else "data"


_defaults = ContextVar("programs", default=(Program(), Program()))


def default_main_program() -> Program:
    """The Program that `data` and the builders in `ops` add to."""
    return _defaults.get()[0]


def default_startup_program() -> Program:
    """The Program that initialises parameters. Run it once, before the main one."""
    return _defaults.get()[1]


def block_of(inputs: Iterable[Any]) -> Block:
    """The default Program's current block, unless the inputs come from an unrelated Program."""
    default = default_main_program()
    programs: list[Program] = [
        x.block.program for x in _flattened(inputs) if isinstance(x, Variable)
    ]
    foreign = programs and programs[0]._lineage is not default._lineage
    return (programs[0] if foreign else default).current_block()


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default programs of this thread."""
    programs = (
        main_program,
        default_startup_program() if startup_program is None else startup_program,
    )
    for program in programs:
        if not isinstance(program, Program):
            raise BadType(f"program_guard needs a Program, got {type(program).__name__}")
    token = _defaults.set(programs)
    try:
        yield
    finally:
        _defaults.reset(token)


@entry_point
def data(name: str, shape: Sequence[int | None], dtype: Any = "float32") -> Variable:
    """An input, to be fed by name. A size of -1 or None may differ from run to run."""
    block = default_main_program().global_block()
    return block.create_var(name, parse_shape(name, shape), as_dtype(dtype))
