"""Column reductions that ride along with the row kernel over the same matrix.

The gradient of layer_norm reduces rows for X and columns for Scale. Apart, each kernel reads the
whole matrix. Together, a team goes through many rows and keeps its columns' totals in registers;
these are the chunks of the column reduction, and only its last launch remains.
"""

from dataclasses import replace

from ..schedule.layout import Axis, Operand, ceil_div, volume
from ..schedule.stages import split_into_stages
from ..schedule.steps import READS, Body, Loop, Step, Value
from .geometry import BLOCK_BYTES, MOST_ROUNDS
from .launch import Launch
from .loop import chunk_totals, launch_pass, launch_totals, reduction_geometry
from .target import BLOCK, Target

# As many blocks as a large GPU runs at once: more would only leave more totals to combine.
BLOCKS = 256


def launch_together(target: Target, rows: Step, columns: Step) -> tuple[Launch, Launch] | None:
    """A launch for each of two consecutive steps, if the second can ride along."""
    if not (isinstance(rows, Loop) and isinstance(columns, Loop) and _cross(rows, columns)):
        return None
    stages, _ = split_into_stages(columns.body, columns.per_element)
    merger = _Merger(rows, columns)
    if len(stages) != 2 or any(stage.stores for stage in stages) or not merger.is_possible:
        return None
    reductions = {number: columns.body.values[number] for number in stages[0].reductions}
    terms = [merger.value(x.args[0]) for x in reductions.values()]

    shape = reduction_geometry(target, merger.loop, rereads=True)
    shape = shape._replace(threads=max(shape.threads, BLOCK))
    totals_bytes = shape.band * shape.round * sum(x.dtype.itemsize for x in reductions.values())
    if shape.across or not shape.held or totals_bytes > BLOCK_BYTES // 2:
        return None
    bands = ceil_div(volume(rows.kept), shape.band)
    wanted = max(min(BLOCKS, target.threads // BLOCK), ceil_div(bands, MOST_ROUNDS))
    blocks = min(wanted, bands)

    totals = chunk_totals(columns, blocks * shape.band)
    combiners = tuple(
        (merger.store(totals[number], term), str(reduction.detail))
        for (number, reduction), term in zip(reductions.items(), terms)
    )
    return (
        launch_pass(target, merger.loop, shape, blocks=blocks, columns=combiners),
        launch_totals(target, columns, blocks * shape.band, 1, totals),
    )


def _cross(a: Loop, b: Loop) -> bool:
    """Whether each reduces the axis of a matrix that the other keeps."""
    pairs = (a.kept, b.reduced), (a.reduced, b.kept)
    same = all(len(x) == len(y) == 1 and volume(x) == volume(y) for x, y in pairs)
    return same and a.reduces and b.reduces


# An operand, with its strides from row to row and from column to column.
Way = tuple[Operand, int, int]


class _Merger:
    """Adds values of the column kernel to the row kernel."""

    def __init__(self, rows: Loop, columns: Loop) -> None:
        self._rows, self._columns = rows, columns
        self._ways: list[Way] = [*zip(rows.operands, rows.kept[0].strides, rows.reduced[0].strides)]
        self._theirs = [*zip(columns.operands, columns.reduced[0].strides, columns.kept[0].strides)]
        self._values = {value: number for number, value in enumerate(rows.body.values)}
        self._stores = [*rows.body.stores]
        self._scalars = [*rows.scalars]
        self._done: dict[int, int] = {}
        # What the row kernel loads or stores, it has at hand.
        self._at_hand = {
            self._ways[x.operand]: n for x, n in self._values.items() if x.kind == "load"
        }
        self._at_hand |= {self._ways[operand]: number for operand, number in self._stores}

    @property
    def is_possible(self) -> bool:
        """They share a matrix, and the columns need the rows' results only where they are made."""
        reads = [
            (x.kind, self._theirs[x.operand]) for x in self._columns.body.values if x.kind in READS
        ]
        shared = [way for kind, way in reads if kind == "load" and way in self._at_hand]
        others = {way[0].buffer for kind, way in reads if kind != "load" or way not in shared}
        return any(all(way[1:]) for way in shared) and others.isdisjoint(self._rows.written)

    @property
    def loop(self) -> Loop:
        operands, down, along = zip(*self._ways)
        return replace(
            self._rows,
            operands=[*operands],
            kept=[Axis(volume(self._rows.kept), down)],
            reduced=[Axis(volume(self._rows.reduced), along)],
            per_element=tuple(map(bool, along)),
            scalars=self._scalars,
            body=Body(tuple(self._values), tuple(self._stores)),
        )

    def value(self, number: int) -> int:
        if number not in self._done:
            self._done[number] = self._copy(self._columns.body.values[number])
        return self._done[number]

    def store(self, totals: Operand, number: int) -> int:
        self._stores.append((self._operand((totals, 0, 1)), number))
        return self._stores[-1][0]

    def _copy(self, value: Value) -> int:
        if value.kind == "load" and self._theirs[value.operand] in self._at_hand:
            return self._at_hand[self._theirs[value.operand]]
        value = value._replace(args=tuple(map(self.value, value.args)))
        if value.kind in READS:
            value = value._replace(detail=self._operand(self._theirs[value.operand]))
        elif value.kind == "scalar":
            self._scalars.append(self._columns.scalars[value.operand])
            value = value._replace(detail=len(self._scalars) - 1)
        return self._values.setdefault(value, len(self._values))

    def _operand(self, way: Way) -> int:
        self._ways.append(way)
        return len(self._ways) - 1
