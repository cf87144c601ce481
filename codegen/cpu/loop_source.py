"""The statements of a map or reduction kernel, for its template to lay out."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from graphops.formula import DType, bool_, is_float

from ..c_expr import TYPES, Reducer, expression, memory_type, reducer
from ..rendering import reindented, render
from ..schedule.stages import Stage, split_into_stages, varying
from ..schedule.steps import READS, Body, cost
from .float16 import buffered

# A block is summed in the compute type, and the blocks' sums in float64.
ROW_BLOCK = 2048
COLUMN_BLOCK = 64
COLUMN_TILE = 1024
STREAMED_TILE = 256
# A pass of at most this cost takes several steps at once, so that no total waits for itself.
LIGHT_PASS = 6
LIGHT_STEPS = 4


class Form(NamedTuple):
    """All that the source depends on. A stride of None is a run-time argument."""

    writer: Callable[["Form"], "Writer"]
    body: Body
    dtypes: tuple[DType | None, ...]
    per_element: tuple[bool, ...]
    lanes: tuple[int | None, ...]
    steps: tuple[int | None, ...]
    tile: int
    rows: int = 1


class Source(NamedTuple):
    text: str
    phases: int
    reductions: int
    kept: int
    kept_itemsize: int


@lru_cache(4096)
def loop_source(form: Form) -> Source:
    k = form.writer(form)
    text = reindented(render(f"cpu/templates/{k.template}.c.j2", k=k))
    itemsize = max((k.values[n].dtype.itemsize for n in k.kept_values), default=0)
    return Source(text, len(k.stages), len(k.reducers), len(k.kept), itemsize)


class Pointer(NamedTuple):
    number: int
    name: str
    type: str
    start: str


class _Reduction(NamedTuple):
    name: str
    reducer: Reducer
    term: str
    offset: str


@dataclass
class Pass:
    """`of_row` takes from the `arrays` of this and earlier passes what `per_element` needs."""

    stage: Stage
    uniform: list[str]
    arrays: list[str]
    per_row: list[str]
    of_row: list[str]
    per_element: list[str]
    pointers: list[Pointer]
    starts: list[str]
    reductions: list[_Reduction]


class Writer:
    """`j` counts lanes across a tile, and `r` steps along a row. The vector runs across."""

    template = "reduce"
    block = COLUMN_BLOCK
    is_along = False
    # Where a row's values and totals lie in their arrays, and an element among those kept.
    lane = "j"
    kept_at = "(r0 + r) * tile + j"

    def __init__(self, form: Form) -> None:
        self.form = form
        body, self.buffered = buffered(form.body, self.contiguous)
        self.form = form._replace(body=body)
        self.written = [operand for operand, _ in body.stores]
        self.values = body.values
        self.reducers = {
            number: self._reducer(str(value.detail), value.dtype)
            for number, value in enumerate(self.values)
            if value.kind == "reduce"
        }
        self.is_element = varying(body, form.per_element, reductions=False)
        self.by_lane = varying(body, self.differing, reductions=True)

        stages, row_stores = split_into_stages(body, form.per_element, keep=bool(self.kept_at))
        self.kept_values = [number for stage in stages for number in stage.keeps]
        self.kept = [
            (f"kept{number}", TYPES[self.values[number].dtype], slot)
            for slot, number in enumerate(self.kept_values)
        ]
        self.pointers = [self._pointer(i) for i in range(len(form.dtypes))]
        self.stages = [self._pass(stage) for stage in stages]
        self.row_stores = self._from_arrays(x for _, x in row_stores) + self._stores(row_stores)

    @property
    def tile(self) -> int:
        """The most rows that are in hand at once."""
        return self.form.tile

    @property
    def is_narrow(self) -> bool:
        return not self.is_along and self.tile < COLUMN_TILE

    @cached_property
    def contiguous(self) -> Collection[int]:
        """The operands that come in long runs. The columns of a reduction are too short."""
        return ()

    @cached_property
    def takes(self) -> dict[int, int]:
        """The gathers that are done ahead of the vector loop, and the operands of their indices."""
        return {}

    def _simple_gathers(self) -> dict[int, int]:
        lanes = self.form.lanes
        return {
            number: index.operand
            for number, x in enumerate(self.values)
            if x.kind == "gather" and x.dtype.itemsize == 4 and lanes[x.operand] == 0
            if (index := self.values[x.args[0]]).kind == "load" and lanes[index.operand] == 1
        }

    def _take(self, number: int, pointers: Sequence[str], size: int, count: str) -> list[str]:
        return [
            f"{TYPES[self.values[number].dtype]} v{number}_taken[{size}];",
            f"take(v{number}_taken, {', '.join(pointers)}, {count});",
        ]

    @property
    def differing(self) -> list[bool]:
        """The operands that differ among the rows of a tile."""
        return [stride != 0 for stride in self.form.lanes]

    def steps_at_once(self, each: Pass) -> list[int]:
        """A wide tile's totals are in memory, so a light pass adds several terms to each."""
        is_contiguous = all(self.form.lanes[p.number] is not None for p in each.pointers)
        is_light = is_contiguous and self._cost(each) <= LIGHT_PASS and not each.stage.stores
        return [LIGHT_STEPS, 1] if is_light and not self.is_narrow else [1]

    def _cost(self, each: Pass) -> int:
        return cost(self.values[number] for number in each.stage.per_element)

    def widen(self, pointers: Iterable[Pointer], suffix: str, count: str) -> list[str]:
        lines = []
        for p in pointers:
            if p.number in self.buffered:
                lines.append(f"f32 {p.name}_wide[{ROW_BLOCK}];")
                if p.number not in self.written:
                    lines.append(f"widen_f16({p.name}_wide, {p.name}{suffix}, {count});")
        return lines

    def narrow(self, pointers: Iterable[Pointer], suffix: str, count: str) -> list[str]:
        return [
            f"narrow_f16({p.name}{suffix}, {p.name}_wide, {count});"
            for p in pointers
            if p.number in self.buffered and p.number in self.written
        ]

    @property
    def constants(self) -> list[str]:
        lines = [
            f"{p.type}const {p.name}_data = DATA({p.number});"
            for p in self.pointers
            if self.form.dtypes[p.number] is not None
        ]
        for number, value in enumerate(self.values):
            if value.kind == "scalar":
                field = "real" if is_float(value.dtype) else "whole"
                lines.append(self._define(number, f"SCALAR({value.detail}).{field}"))
        for field, classes in (("lane", self.form.lanes), ("step", self.form.steps)):
            lines += [
                f"const i64 {p.name}_{field} = args->operands[{p.number}].{field};"
                for p, stride in zip(self.pointers, classes)
                if stride is None
            ]
        return lines

    def _reducer(self, combiner: str, dtype: DType) -> Reducer:
        return reducer(combiner, dtype)

    def _pointer(self, i: int) -> Pointer:
        dtype, name = self.form.dtypes[i], self.form.body.operand_name(i)
        offset = " + ".join(self._start(i, name))
        if dtype is None:
            return Pointer(i, name, "i64", f"args->operands[{i}].byte_offset + {offset}")
        type = f"{'' if i in self.written else 'const '}{memory_type(dtype)} *"
        return Pointer(i, name, type, f"{name}_data + {offset}")

    def _start(self, i: int, name: str) -> list[str]:
        """The terms of an operand's offset at the start of a tile."""
        return [f"row[{i}]", *scaled("j0", self.form.lanes[i], f"{name}_lane")]

    def _index(self, i: int, name: str) -> list[str]:
        """The terms of the current element's offset."""
        along = scaled("r", self.form.steps[i], f"{name}_step") * self.form.per_element[i]
        return along + scaled("j", self.form.lanes[i], f"{name}_lane")

    def _element(self, i: int, *extra: str) -> str:
        name, form = self.pointers[i].name, self.form
        index = " + ".join([*self._index(i, name), *extra]) or "0"
        base = name + ("_wide" if i in self.buffered else "" if form.per_element[i] else "_row")
        return f"{base} + {index}" if form.dtypes[i] is None else f"{base}[{index}]"

    def _is_array(self, number: int) -> bool:
        return bool(self.reducers) and self.by_lane[number] and not self.is_element[number]

    def _name(self, number: int) -> str:
        value = self.values[number]
        if value.kind == "literal":
            return f"({TYPES[value.dtype]}){value.detail}"
        return f"c{value.detail}" if value.kind == "scalar" else f"v{number}"

    def _define(self, number: int, formula: str | None = None) -> str:
        type = TYPES[self.values[number].dtype]
        return f"const {type} {self._name(number)} = {formula or self._formula(number)};"

    def _formula(self, number: int) -> str:
        value = self.values[number]
        args = [*map(self._name, value.args)]
        if number in self.takes:
            return f"v{number}_taken[j]"
        if value.kind in READS:
            return self._element(value.operand, *args) + " != 0" * (value.dtype == bool_)
        if value.kind == "reduce":
            return self.reducers[number].leave.format(f"v{number}_total[{self.lane}]")
        return expression(value, args, [self.values[arg].dtype for arg in value.args])

    def _from_arrays(self, numbers: Iterable[int]) -> list[str]:
        arrays = filter(self._is_array, sorted(set(numbers)))
        return [self._define(number, f"v{number}_each[{self.lane}]") for number in arrays]

    def _args(self, numbers: Sequence[int]) -> set[int]:
        return {arg for number in numbers for arg in self.values[number].args}

    def _stores(self, stores: Iterable[tuple[int, int]]) -> list[str]:
        return [f"{self._element(operand)} = {self._name(number)};" for operand, number in stores]

    def _pass(self, stage: Stage) -> Pass:
        rows = [n for n in stage.per_row if self.values[n].kind not in ("scalar", "literal")]
        lanes, arrays = [n for n in rows if self.by_lane[n]], [*filter(self._is_array, rows)]
        earlier = self._args([n for n in lanes if n not in self.reducers]) - {*lanes}
        per_row = [*self._from_arrays(earlier), *map(self._define, lanes)]
        per_row += [f"v{n}_each[{self.lane}] = v{n};" for n in arrays]

        body = [self._define(n, f"kept{n}[{self.kept_at}]") for n in stage.recalls]
        body += map(self._define, stage.per_element)
        body += [f"kept{n}[{self.kept_at}] = v{n};" for n in stage.keeps]
        body += self._stores(stage.stores)
        reductions = []
        for number in stage.reductions:
            how, term = self.reducers[number], self._name(self.values[number].args[0])
            if how.enter != "{}":
                body.append(f"const {how.part} v{number}_key = {how.enter.format(term)};")
                term = f"v{number}_key"
            slot = list(self.reducers).index(number)
            offset = f"{len(self.kept)} * kept_bytes + {slot * self.tile * 8} * chunks"
            reductions.append(_Reduction(f"v{number}", how, term, offset))
        needed = self._args(stage.per_element + stage.reductions) | {x for _, x in stage.stores}

        reads = [self.values[n].operand for n in stage.per_element if self.values[n].kind in READS]
        used = sorted({*reads, *(operand for operand, _ in stage.stores)})
        pointers = [self.pointers[i] for i in used if self.form.per_element[i]]
        starts = [f"{p.type} {p.name} = {p.name}_row + piece[{p.number}];" for p in pointers]
        if stage.keeps or stage.recalls:
            starts.append(f"const i64 r0 = piece[{len(self.pointers) + 1}];")
        return Pass(
            stage,
            uniform=[self._define(n) for n in rows if not self.by_lane[n]],
            arrays=[f"{_held(self.values[n].dtype)} v{n}_each[{self.tile}];" for n in arrays],
            per_row=per_row,
            of_row=self._from_arrays(needed),
            per_element=body,
            pointers=pointers,
            starts=starts,
            reductions=reductions,
        )


class MapWriter(Writer):
    """An operand with a step of 1 is contiguous from one task to the next, and is `turned`."""

    template = "map"
    turned_rows = 16
    streamed_tile = STREAMED_TILE

    @property
    def streamed(self) -> list[Pointer]:
        """A lone result can go past the caches."""
        can_stream = len(self.written) == 1 and self.written[0] in self.contiguous
        return [self.pointers[self.written[0]]] if can_stream else []

    @property
    def fetched_ahead(self) -> list[Pointer]:
        """A streamed map waits for its inputs, unless a costly function hides that."""
        if not self.streamed or any(cost([value]) > 1 for value in self.values):
            return []
        loads = {x.operand for x in self.values if x.kind == "load"}
        return [self.pointers[i] for i in self.contiguous if i in loads]

    @property
    def turned(self) -> list[Pointer]:
        return [p for p in self.pointers if self.form.steps[p.number]]

    def _element(self, i: int, *extra: str) -> str:
        if self.form.steps[i]:
            return f"{self.pointers[i].name}_turned[turn_at][j]"
        return super()._element(i, *extra)

    @cached_property
    def contiguous(self) -> Collection[int]:
        return [i for i, stride in enumerate(self.form.lanes) if stride == 1]

    @cached_property
    def takes(self) -> dict[int, int]:
        return self._simple_gathers()

    @property
    def preloads(self) -> list[str]:
        lines = self.widen(self.pointers, "_row", "lanes")
        for number, index in self.takes.items():
            rows = (f"{self.pointers[i].name}_row" for i in (self.values[number].operand, index))
            lines += self._take(number, tuple(rows), ROW_BLOCK, "lanes")
        return lines


def _held(dtype: DType) -> str:
    """gcc cannot vectorise a choice by a bool that it has loaded."""
    return "i32" if dtype == bool_ else TYPES[dtype]


def scaled(counter: str, stride: int | None, name: str) -> list[str]:
    return [] if stride == 0 else [counter if stride == 1 else f"{counter} * {stride or name}"]
