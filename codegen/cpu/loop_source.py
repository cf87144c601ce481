"""The statements of a map or reduction kernel, for its template to lay out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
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
PREFETCH_BLOCK = 256
# A pass that only sums terms of at most this cost is spread over strands, each with its own total.
LIGHT_PASS = 6
STRANDS = 32


class Form(NamedTuple):
    """All that the source depends on. A stride of None is a run-time argument.

    With a `tile` of 0 the vector runs along the row. Otherwise it runs across that many rows.
    """

    body: Body
    dtypes: tuple[DType | None, ...]
    per_element: tuple[bool, ...]
    lanes: tuple[int | None, ...]
    steps: tuple[int | None, ...]
    tile: int


class Source(NamedTuple):
    text: str
    phases: int
    reductions: int
    kept: int
    kept_itemsize: int


@lru_cache(4096)
def loop_source(form: Form) -> Source:
    kernel = _Kernel(form)
    template = "reduce" if kernel.reducers else "map"
    text = reindented(render(f"cpu/templates/{template}.c.j2", k=kernel))
    itemsize = max((kernel.values[n].dtype.itemsize for n in kernel.kept_values), default=0)
    return Source(text, len(kernel.stages), len(kernel.reducers), len(kernel.kept), itemsize)


class _Pointer(NamedTuple):
    number: int
    name: str
    declaration: str
    start: str


class _Reduction(NamedTuple):
    name: str
    reducer: Reducer
    offset: str


@dataclass
class _Pass:
    uniform: list[str]
    arrays: list[str]
    per_row: list[str]
    per_element: list[str]
    per_strand: list[str]
    pointers: list[_Pointer]
    reductions: list[_Reduction]
    uses_kept: bool
    prefetches: Sequence[str] = ()


class _Kernel:
    """`j` counts lanes across a tile, and `r` steps along a row."""

    def __init__(self, form: Form) -> None:
        reduces = any(value.kind == "reduce" for value in form.body.values)
        # The columns of a reduction are too short for a buffer to pay.
        along = () if reduces and form.tile else form.steps if reduces else form.lanes
        self.contiguous = [i for i, stride in enumerate(along) if stride == 1]
        body, self.buffered = buffered(form.body, self.contiguous)
        self.form = form = form._replace(body=body)
        self.written = [operand for operand, _ in body.stores]
        self.values = form.body.values
        self.tile = form.tile
        self.is_narrow = 0 < form.tile < COLUMN_TILE
        self.block = COLUMN_BLOCK if form.tile else ROW_BLOCK
        self.lane = "[j]" if form.tile else ""
        self.reducers = {
            number: reducer(str(value.detail), value.dtype)
            for number, value in enumerate(self.values)
            if value.kind == "reduce"
        }
        self.strands = STRANDS
        self.prefetch_block = PREFETCH_BLOCK
        self.is_element = varying(form.body, form.per_element, reductions=False)
        self.by_lane = varying(form.body, [s != 0 for s in form.lanes], reductions=bool(form.tile))

        stages, row_stores = split_into_stages(form.body, form.per_element)
        self.kept_values = [number for stage in stages for number in stage.keeps]
        self.kept = [
            (f"kept{number}", TYPES[self.values[number].dtype], slot)
            for slot, number in enumerate(self.kept_values)
        ]
        self.pointers = [self._pointer(i) for i in range(len(form.dtypes))]
        self.stages = [self._pass(stage) for stage in stages]
        self.row_stores = self._stores(row_stores)
        if len(stages) > 1 and not form.tile:
            self._prefetch_in_heaviest_pass(stages)

    def widen(self, pointers: Iterable[_Pointer], suffix: str, count: str) -> list[str]:
        lines = []
        for p in pointers:
            if p.number in self.buffered:
                lines.append(f"f32 {p.name}_wide[{ROW_BLOCK}];")
                if p.number not in self.written:
                    lines.append(f"widen_f16({p.name}_wide, {p.name}{suffix}, {count});")
        return lines

    def narrow(self, pointers: Iterable[_Pointer], suffix: str, count: str) -> list[str]:
        return [
            f"narrow_f16({p.name}{suffix}, {p.name}_wide, {count});"
            for p in pointers
            if p.number in self.buffered and p.number in self.written
        ]

    def _prefetch_in_heaviest_pass(self, stages: Sequence[Stage]) -> None:
        """Fetch the next row of what the first pass reads, and this row of what later ones use."""
        costs = [cost(self.values[n] for n in stage.per_element) for stage in stages]
        heaviest = max(range(1, len(stages)), key=costs.__getitem__)
        if not costs[heaviest]:
            return
        first_use: dict[_Pointer, int] = {}
        for index, stage in enumerate(self.stages):
            first_use |= {p: first_use.get(p, index) for p in stage.pointers}
        self.stages[heaviest].prefetches = [
            f"{p.name}_row + piece[{p.number}]" + " + ahead" * (index == 0)
            for p, index in first_use.items()
            if p.number in self.contiguous and self.form.dtypes[p.number] is not None
            if index == 0 or index > heaviest
        ]

    @property
    def constants(self) -> list[str]:
        lines = [
            f"{p.declaration} {p.name}_data = DATA({p.number});"
            for p in self.pointers
            if self.form.dtypes[p.number] is not None
        ]
        for number, value in enumerate(self.values):
            if value.kind == "scalar":
                field = "real" if is_float(value.dtype) else "whole"
                lines.append(
                    f"const {TYPES[value.dtype]} {self._name(number)} = "
                    f"SCALAR({value.detail}).{field};"
                )
        for field, classes in (("lane", self.form.lanes), ("step", self.form.steps)):
            lines += [
                f"const i64 {p.name}_{field} = args->operands[{p.number}].{field};"
                for p, stride in zip(self.pointers, classes)
                if stride is None and (field == "lane" or self.form.per_element[p.number])
            ]
        return lines

    def _pointer(self, i: int) -> _Pointer:
        dtype, name = self.form.dtypes[i], self.form.body.operand_name(i)
        lane = _scaled("j0", self.form.lanes[i], f"{name}_lane")
        offset = " + ".join([f"row[{i}]", *lane])
        if dtype is None:
            return _Pointer(i, name, "const i64", f"args->operands[{i}].byte_offset + {offset}")
        type = f"{'' if i in self.written else 'const '}{memory_type(dtype)} *"
        return _Pointer(i, name, f"{type}const", f"{name}_data + {offset}")

    def _element(self, i: int, *extra: str) -> str:
        name, form = self.pointers[i].name, self.form
        along = _scaled("r", form.steps[i], f"{name}_step") if form.per_element[i] else []
        index = " + ".join([*along, *_scaled("j", form.lanes[i], f"{name}_lane"), *extra]) or "0"
        base = name + ("_wide" if i in self.buffered else "" if form.per_element[i] else "_row")
        return f"{base} + {index}" if form.dtypes[i] is None else f"{base}[{index}]"

    def _is_array(self, number: int) -> bool:
        return bool(self.reducers) and self.by_lane[number] and not self.is_element[number]

    def _name(self, number: int) -> str:
        value = self.values[number]
        if value.kind == "literal":
            return f"({TYPES[value.dtype]}){value.detail}"
        if value.kind == "scalar":
            return f"c{value.detail}"
        return f"v{number}[j]" if self._is_array(number) else f"v{number}"

    def _define(self, number: int, formula: str | None = None) -> str:
        declaration = "" if self._is_array(number) else f"const {TYPES[self.values[number].dtype]} "
        return f"{declaration}{self._name(number)} = {formula or self._formula(number)};"

    def _formula(self, number: int) -> str:
        value = self.values[number]
        args = [*map(self._name, value.args)]
        if value.kind in READS:
            return self._element(value.operand, *args) + " != 0" * (value.dtype == bool_)
        if value.kind == "reduce":
            return self.reducers[number].leave.format(f"v{number}_total{self.lane}")
        return expression(value, args, [self.values[arg].dtype for arg in value.args])

    def _stores(self, stores: Iterable[tuple[int, int]]) -> list[str]:
        return [f"{self._element(operand)} = {self._name(number)};" for operand, number in stores]

    def _kept(self, number: int) -> str:
        return f"kept{number}[{'(r0 + r) * tile + j' if self.tile else 'r0 + r'}]"

    def _waits(self, stage: Stage) -> bool:
        """Whether one vector of totals would leave a pass waiting for its own additions."""
        values = [self.values[number] for number in stage.per_element]
        loads = [x for x in values if x.kind in READS]
        return (
            {self.reducers[number].name for number in stage.reductions} == {"sum_f64"}
            and not stage.stores
            and cost(values) <= LIGHT_PASS
            # Narrower elements already fill two vectors in each step.
            and all(x.operand in self.contiguous and x.dtype.itemsize >= 4 for x in loads)
        )

    def _pass(self, stage: Stage) -> _Pass:
        rows = [n for n in stage.per_row if self.values[n].kind not in ("scalar", "literal")]
        body = [self._define(number, self._kept(number)) for number in stage.recalls]
        body += map(self._define, stage.per_element)
        body += [f"{self._kept(number)} = v{number};" for number in stage.keeps]
        body += self._stores(stage.stores)
        reductions = []
        for number in stage.reductions:
            how, term = self.reducers[number], self._name(self.values[number].args[0])
            if how.enter != "{}":
                body.append(f"const {how.part} v{number}_key = {how.enter.format(term)};")
                term = f"v{number}_key"
            body.append(how.combine(f"v{number}_part{self.lane}", term))
            slot = list(self.reducers).index(number)
            offset = f"{len(self.kept)} * kept_bytes + {slot * max(self.tile, 1) * 8} * chunks"
            reductions.append(_Reduction(f"v{number}", how, offset))
        per_strand = [x.replace("_part", "_strand[s]") for x in body] if self._waits(stage) else []
        reads = [self.values[n].operand for n in stage.per_element if self.values[n].kind in READS]
        used = {*reads, *(operand for operand, _ in stage.stores)}
        return _Pass(
            uniform=[self._define(n) for n in rows if not self.by_lane[n]],
            arrays=[
                f"{TYPES[self.values[n].dtype]} v{n}[{self.tile}];"
                for n in rows
                if self._is_array(n)
            ],
            per_row=[self._define(n) for n in rows if self.by_lane[n]],
            per_element=body,
            per_strand=per_strand,
            pointers=[
                p for p in self.pointers if p.number in used and self.form.per_element[p.number]
            ],
            reductions=reductions,
            uses_kept=bool(stage.keeps or stage.recalls),
        )


def _scaled(counter: str, stride: int | None, name: str) -> list[str]:
    return [] if stride == 0 else [counter if stride == 1 else f"{counter} * {name}"]
