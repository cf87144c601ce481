"""Program and Block, in Paddle's model."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._arguments import entry_point
from .._declare.dynamic import require_kept
from .._declare.opdef import OpDef
from .._declare.registry import find_builtin, find_op
from .._declare.slots import BySlot, by_slot, members
from .._dtypes import as_dtype, bool_, is_float
from .._errors import BadDType, BadType, BadValue, unknown_name
from .._ir.effects import Effects
from ..initializer import Initializer
from . import drawing
from .operator import Operator, forward_ops, names_used
from .origin import error_context, user_line
from .variable import Variable, VarType, parse_shape


class Block:
    """The variables of a Program, and its ops in the order that they run."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.vars: dict[str, Variable] = {}
        self.ops: list[Operator] = []
        self._name_counts: Counter[str] = Counter()
        # How often a variable's `persistable` has changed, which changes what a run must do.
        self._edits = 0

    @entry_point
    def has_var(self, name: str) -> bool:
        return name in self.vars

    @entry_point
    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise unknown_name("variable", name, self.vars)
        return self.vars[name]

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
        if not isinstance(name, str) or not name:
            raise BadType(f"a variable's name must be a non-empty string, got {name!r}")
        if name in self.vars:
            raise BadValue(f"variable {name!r} already exists, from {self.vars[name]._origin}")
        self.vars[name] = Variable(
            self,
            name,
            None if shape is None else parse_shape(name, shape),
            None if dtype is None else as_dtype(dtype),
            persistable=persistable,
            stop_gradient=stop_gradient,
            origin=user_line(),
        )
        return self.vars[name]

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
                del self.vars[name]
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
        with error_context(type, user_line()):
            definition = find_op(type)
        inputs, outputs = ({} if slots is None else slots for slots in (inputs, outputs))
        return self._append(definition, inputs, outputs, attrs)

    def _apply(
        self,
        type: str,
        inputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
        out: Variable | str | None = None,
    ) -> Variable:
        """Add a built-in op whose one output is Out, and return that."""
        op = self._append(find_builtin(type), inputs, {"Out": out}, attrs)
        return self.vars[op.output("Out")[0]]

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
            sources = {
                slot: [self._own(x, f"input {slot}") for x in group]
                for slot, group in by_slot("input", definition.inputs, inputs).items()
            }
            parsed = definition.parse_attrs(attrs)
            tensors = {slot: [x._type.tensor() for x in group] for slot, group in sources.items()}
            results = {
                slot: [*map(VarType.of, group)]
                for slot, group in definition.infer(tensors, parsed, effects).items()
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
                variable = self.vars.get(target) if target else None
                if variable is not None and variable._dtype not in {None, type.dtype}:
                    final, variable, target = variable, None, None
                else:
                    final = None
                if variable is None:
                    name = f"{prefix}.{slot}" + (f".{i}" if len(types) > 1 else "")
                    variable = self.create_var(target or self._unused(name))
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
                held = self.vars[name]._dtype if name in self.vars else None
                if held is not None and _kind(held) < _kind(type.dtype):
                    raise BadDType(f"output {slot} is {type.dtype}, but {name!r} holds {held}")
        named = Counter(name for name in members(targets) if name)
        if named and max(named.values()) > 1:
            raise BadValue(f"two outputs are written to {named.most_common(1)[0][0]!r}")
        return targets

    def _own(self, x: object, role: str) -> Variable:
        """The variable of this block that `x` is or names."""
        if isinstance(x, str):
            return self.var(x)
        if not isinstance(x, Variable):
            raise BadType(f"{role} must be a Variable or its name, got {type(x).__name__}")
        own = self.vars.get(x.name)
        if own is None or own.block.program._lineage is not x.block.program._lineage:
            raise BadValue(f"{role}, {x.name!r}, belongs to another Program")
        return own

    def _unique_name(self, prefix: str) -> str:
        while True:
            name = f"{prefix}_{self._name_counts[prefix]}"
            self._name_counts[prefix] += 1
            if name not in self.vars:
                return name

    def _unused(self, name: str) -> str:
        return self._unique_name(name) if name in self.vars else name


_stored_names = itertools.count()


def _kind(dtype: Any) -> int:
    return 2 if is_float(dtype) else int(dtype != bool_)


class Program:
    """A static graph of ops. Build it under `program_guard`, and run it with an Executor."""

    def __init__(self) -> None:
        self._block = Block(self)
        # Shared with clones, whose variables stand for one another.
        self._lineage = object()

    def global_block(self) -> Block:
        return self._block

    current_block = global_block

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
        ops = forward_ops(self._block.ops, self._block.vars) if for_test else self._block.ops
        unused = names_used(self._block.ops) - names_used(ops)
        copy = Program()
        copy._lineage = self._lineage
        for x in self.list_vars():
            if x.is_parameter or x.name not in unused:
                own = copy._block.create_var(x.name, *(x._declared or ()))
                own.persistable, own._stop_gradient = x.persistable, x._stop_gradient
                own.is_parameter, own._origin = x.is_parameter, x._origin
        for op in ops:
            attrs = op.attrs | ({"is_test": True} if for_test and "is_test" in op.attrs else {})
            stream = None if for_test else op._stream
            copy._block._append(op._definition, op.inputs, op.outputs, attrs, stream, op._origin)
        return copy

    def to_dot(self) -> str:
        """The Program as Graphviz source. A notebook draws a Program without Graphviz."""
        return drawing.dot(drawing.nodes_of(self._block.ops, self._block.vars))

    def _repr_svg_(self) -> str:
        return drawing.svg(drawing.nodes_of(self._block.ops, self._block.vars))

    def __str__(self) -> str:
        lines = [
            f"{'parameter' if x.is_parameter else 'persistable' if x.persistable else 'data'} "
            f"{x.name}: {x._declared}"
            for x in self.list_vars()
            if x._declared is not None
        ]
        lines += map(repr, self._block.ops)
        return "\n".join(["Program {", *(f"  {line}" for line in lines), "}"])


_defaults = ContextVar("programs", default=(Program(), Program()))


def default_main_program() -> Program:
    """The Program that `data` and the builders in `ops` add to."""
    return _defaults.get()[0]


def default_startup_program() -> Program:
    """The Program that initialises parameters. Run it once, before the main one."""
    return _defaults.get()[1]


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
