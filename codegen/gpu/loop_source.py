"""The statements of a map or reduction kernel, for `loop.j2` to lay out."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from graphops.backend import scalars
from graphops.formula import DType, bool_, float32, int32, int64, is_float

from ..c_expr import TYPES, expression, memory_type, reducer
from ..rendering import render
from ..schedule.stages import Stage, split_into_stages, varying
from ..schedule.steps import READS, Body, Value
from .geometry import Geometry
from .launch import Walk

# Signed overflow is undefined, and neither compiler has a flag to make it wrap.
_WRAPPING = (scalars.add, scalars.sub, scalars.mul, scalars.neg)
_UNSIGNED = {int32: "u32", int64: "u64"}


class Form(NamedTuple):
    """All that the source depends on. A team of 0 is a run-time argument.

    `columns` has the operands whose stores are combined down the rows, each with its combiner.
    If `ragged`, a round may reach past the end of its row; if `spare`, a block past the last row.
    """

    body: Body
    dtypes: tuple[DType | None, ...]
    per_element: tuple[bool, ...]
    rows: Walk
    elements: Walk
    shape: Geometry
    columns: tuple[tuple[int, str], ...]
    ragged: bool
    spare: bool


@lru_cache(4096)
def loop_source(form: Form, phase: int | None) -> str:
    """The whole kernel, or, for rows in chunks, the one that makes pass number `phase`."""
    return render("gpu/templates/loop.j2", k=_Kernel(form, phase), shape=form.shape, phase=phase)


def identity(combiner: str, dtype: DType) -> str:
    if is_float(dtype) and combiner in ("max", "min"):
        return f"{'-' if combiner == 'max' else ''}f32_from_bits(0x7f800000)"
    return reducer(combiner, dtype).start


class _Reduction(NamedTuple):
    name: str
    type: str
    function: str
    start: str


@dataclass
class _Pass:
    """`packs` are filled by `per_element`, and then written by `pack_stores`.

    If there is an `attempt`, it comes first, and `per_element` runs only if it was not exact.
    """

    row_arrays: list[str]
    per_row: list[str]
    arrays: list[str]
    loads: list[str]
    packs: list[str]
    attempt: list[str]
    per_element: list[str]
    afterwards: list[str]
    pack_stores: list[str]
    reductions: list[_Reduction]


class _Kernel:
    """`r` is the row and `e` the element in it. `u` counts a thread's packs, and `j` a pack."""

    def __init__(self, form: Form, phase: int | None) -> None:
        self.form = form
        self.values = form.body.values
        self.names = form.rows.operands
        self.is_element = varying(form.body, form.per_element, reductions=False)
        self.is_map = not any(value.kind == "reduce" for value in self.values)

        shape = form.shape
        self.vector = shape.vector
        self.lanes = shape.vector if shape.across else 1
        self.step = 1 if shape.across else shape.vector
        self.team = shape.team or "team_extent"
        self.vector_walk = form.rows if shape.across else form.elements
        self.u = "[u]" if shape.unroll > 1 else ""
        self.lane = "[j]" if self.lanes > 1 else ""

        self._columns = {
            i: _reduction(self.names[i], combiner, self.values[dict(form.body.stores)[i]].dtype)
            for i, combiner in form.columns
        }
        self.columns = [x._replace(type=self._packed(x.type)) for x in self._columns.values()]

        stages, row_stores = split_into_stages(form.body, form.per_element, keep=shape.held)
        self._loaded: set[int] = set()
        self.stages = [self._pass(stage) for stage in stages]
        is_last = phase in (None, len(stages) - 1)
        self.row_stores = [self._store(*store) for store in row_stores if is_last]
        del self.stages[len(stages) if phase is None else phase + 1 :]

    @property
    def prefetches(self) -> list[str]:
        loads = [x.operand for x in self.values if x.kind == "load"]
        streams = [i for i in loads if self._is_packed(i) and self.form.rows.terms(self.names[i])]
        return [f"PREFETCH(&{self.names[i]}[{self._offset(i, lane=False)}]);" for i in streams]

    def _offset(self, i: int, *extra: str, lane: bool = True) -> str:
        name, form = self.names[i], self.form
        terms = [] if self.is_map else form.rows.terms(name)
        terms += form.elements.terms(name) if form.per_element[i] else []
        if lane and self.vector > 1 and (form.per_element[i] or form.shape.across):
            terms += self.vector_walk.scaled("j", name, -1)
        return " + ".join([*terms, *extra]) or "0"

    def _is_packed(self, i: int) -> bool:
        return self.vector > 1 and self.form.per_element[i] and self.vector_walk.strides[-1][i] == 1

    def _packed(self, type: str) -> str:
        return f"{type}x{self.vector}" if self.vector > 1 else type

    def _pack_type(self, dtype: DType) -> str:
        return self._packed(memory_type(dtype))

    def _array(self, name: str, dtype: DType) -> str:
        """The declaration of registers for all of a thread's elements."""
        return f"{self._pack_type(dtype)} {name}{f'[{self.form.shape.unroll}]' if self.u else ''};"

    def slot(self, array: str) -> str:
        return f"{array}{self.u}{'.at[j]' if self.vector > 1 else ''}"

    def _name(self, number: int) -> str:
        value = self.values[number]
        if value.kind == "literal":
            return f"({TYPES[value.dtype]}){value.detail}"
        if value.kind == "scalar":
            return f"c{value.detail}"
        return f"v{number}" if self.is_element[number] else f"v{number}{self.lane}"

    def _define(self, number: int, formula: str | None = None) -> str:
        is_array = self.lane and not self.is_element[number]
        declaration = "" if is_array else f"const {TYPES[self.values[number].dtype]} "
        return f"{declaration}{self._name(number)} = {formula or self._formula(number)};"

    def _formula(self, number: int) -> str:
        value = self.values[number]
        args = [*map(self._name, value.args)]
        if value.kind == "reduce":
            return f"v{number}_total{self.lane}"
        if value.kind not in READS:
            return _arithmetic(value, args, [self.values[arg].dtype for arg in value.args])
        name = self.names[value.operand]
        if value.kind == "position":
            return f"{name} + {self._offset(value.operand)}"
        if value.kind == "load" and self.is_element[number]:
            element = self.slot(f"{name}_loaded")
        else:
            element = f"{name}[{self._offset(value.operand, *args)}]"
        return element + " != 0" * (value.dtype == bool_)

    def _load(self, value: Value) -> str:
        i, dtype = value.operand, value.dtype
        name = self.names[i]
        if self._is_packed(i):
            pack = f"(GLOBAL const {self._pack_type(dtype)} *)"
            return f"{name}_loaded{self.u} = *{pack}&{name}[{self._offset(i, lane=False)}];"
        each = f"EACH(j, {self.vector}) " if self.vector > 1 else ""
        return f"{each}{self.slot(f'{name}_loaded')} = {name}[{self._offset(i)}];"

    def _store(self, i: int, number: int) -> str:
        name = self.names[i]
        element = f"{name}_pack.at[j]" if self._is_packed(i) else f"{name}[{self._offset(i)}]"
        return f"{element} = {self._name(number)};"

    def _accumulations(self, stage: Stage) -> list[tuple[str, int]]:
        """Statements that each add a term, `{}`, to a total, and the values that are the terms."""
        kind = "part" if self.u and not self.form.shape.held else "total"
        statements = []
        for number in stage.reductions:
            total, function = f"v{number}_{kind}{self.lane}", self._reduction_at(number).function
            statements.append(
                (f"{total} = {function}({total}, {{}});", self.values[number].args[0])
            )
        unless_spare = "if (own_row == r) " if self.form.spare else ""
        for i, number in stage.stores:
            if i in self._columns:
                total, function = self.slot(f"{self.names[i]}_columns"), self._columns[i].function
                statements.append((f"{unless_spare}{total} = {function}({total}, {{}});", number))
        return statements

    def _reduction_at(self, number: int) -> _Reduction:
        return _reduction(f"v{number}", str(self.values[number].detail), self.values[number].dtype)

    def _shared_divisions(self, stage: Stage) -> dict[int, str]:
        """Quicker formulas for the divisions in which a whole pack has one divisor."""
        values = {number: self.values[number] for number in stage.per_element}
        if self.vector == 1 or any(x.kind == "gather" for x in values.values()):
            return {}
        return {
            number: "try_to_divide({}, {}, &exact)".format(*map(self._name, x.args))
            for number, x in values.items()
            if x.detail == scalars.div and x.dtype == float32 and not self.is_element[x.args[1]]
        }

    def _loads(self, stage: Stage) -> list[int]:
        """A held row is loaded once, and as early as can be. What all rows share can wait."""
        loads = [n for n, x in enumerate(self.values) if x.kind == "load" and self.is_element[n]]
        if not self.form.shape.held:
            return [n for n in loads if n in stage.per_element]
        rows = self.form.rows
        due = [
            n
            for n in loads
            if n not in self._loaded
            and (n in stage.per_element or rows.terms(self.names[self.values[n].operand]))
        ]
        self._loaded.update(due)
        return due

    def _pass(self, stage: Stage) -> _Pass:
        stores = [store for store in stage.stores if store[0] not in self._columns]

        def elements(formulas: Mapping[int, str]) -> list[str]:
            return [
                *(self._define(n, self.slot(f"v{n}_kept")) for n in stage.recalls),
                *(self._define(n, formulas.get(n)) for n in stage.per_element),
                *(f"{self.slot(f'v{n}_kept')} = v{n};" for n in stage.keeps),
                *(self._store(*store) for store in stores),
            ]

        packed = [
            (self.names[i], self._pack_type(self.values[number].dtype), self._offset(i, lane=False))
            for i, number in stores
            if self._is_packed(i)
        ]
        packs = [f"{type} {name}_pack;" for name, type, _ in packed]
        body, attempt, afterwards = elements({}), [], []
        accumulations = self._accumulations(stage)
        if divisions := self._shared_divisions(stage):
            # The attempt may be repeated, so the totals wait until it is settled.
            terms = dict.fromkeys(number for _, number in accumulations)
            packs += [f"{self._pack_type(self.values[n].dtype)} v{n}_terms;" for n in terms]
            saves = [f"v{n}_terms.at[j] = {self._name(n)};" for n in terms]
            body, attempt = body + saves, elements(divisions) + saves
            afterwards = [text.format(f"v{n}_terms.at[j]") for text, n in accumulations]
        else:
            body += [text.format(self._name(n)) for text, n in accumulations]

        rows = [n for n in stage.per_row if self.values[n].kind not in ("scalar", "literal")]
        loads = [self.values[number] for number in self._loads(stage)]
        return _Pass(
            row_arrays=[
                f"{TYPES[self.values[n].dtype]} v{n}[{self.lanes}];" for n in rows if self.lane
            ],
            per_row=[*map(self._define, rows)],
            arrays=[
                *(self._array(f"{self.names[x.operand]}_loaded", x.dtype) for x in loads),
                *(self._array(f"v{n}_kept", self.values[n].dtype) for n in stage.keeps),
            ],
            loads=[*map(self._load, loads)],
            packs=packs,
            attempt=attempt,
            per_element=body,
            afterwards=afterwards,
            pack_stores=[f"*(GLOBAL {T} *)&{name}[{at}] = {name}_pack;" for name, T, at in packed],
            reductions=[*map(self._reduction_at, stage.reductions)],
        )


def _reduction(name: str, combiner: str, dtype: DType) -> _Reduction:
    type = memory_type(dtype)
    return _Reduction(name, type, f"{combiner}_{type}", identity(combiner, dtype))


def _arithmetic(value: Value, args: list[str], types: list[DType]) -> str:
    if value.detail in _WRAPPING and value.dtype in _UNSIGNED:
        args = [f"({_UNSIGNED[value.dtype]}){x}" for x in args]
    return expression(value, args, types)
