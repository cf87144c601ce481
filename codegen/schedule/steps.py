"""What a target is asked to run. A step's axes list a stride for each of its operands."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from graphops.backend import Argsort, Elimination, Map, Scan, Scatter, Suppress
from graphops.formula import DType, Scalar

from .layout import Axis, Buffer, Numbered, Operand, is_injective, volume

READS = ("load", "position", "gather")
SUPPRESS_OPERANDS = ("left", "top", "right", "bottom", "limits", "eligible", "out")


class Value(NamedTuple):
    """One line of scalar code. `args` are the numbers of earlier values.

    kind      detail        meaning
    load      operand       the element at the current index
    position  operand       the address of that element, for an operand with no buffer
    gather    operand       the element `args[0]` further on
    scalar    its number    a run-time argument
    literal   0 or 1        a constant
    cast                    the only arithmetic that takes or gives a narrow type
    map       the function  an elementwise function of `args`
    reduce    the combiner  `args[0]`, combined over the reduced axes
    """

    kind: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: int | str | Map = 0

    @property
    def operand(self) -> int:
        assert isinstance(self.detail, int)
        return self.detail


def cost(values: Iterable[Value]) -> int:
    """Roughly, the simple operations that these values take."""
    return sum(12 if isinstance(x.detail, Map) and x.detail.costly else 1 for x in values)


class Body(NamedTuple):
    """A kernel with its sizes, constants and names left out: equal bodies share one compilation."""

    values: tuple[Value, ...]
    # (operand, value)
    stores: tuple[tuple[int, int], ...]

    def operand_name(self, i: int) -> str:
        written = [operand for operand, _ in self.stores]
        return f"out{written.index(i)}" if i in written else f"in{i}"


@dataclass
class Step(ABC):
    """`ops` are the op types that went into it, and `reason` says why it is a kernel apart."""

    operands: list[Operand]
    ops: list[str] = field(default_factory=list, kw_only=True)
    reason: str = field(default="", kw_only=True)

    @property
    def dtypes(self) -> tuple[DType | None, ...]:
        return tuple(x.buffer.dtype if x.buffer else None for x in self.operands)

    @property
    @abstractmethod
    def volume(self) -> int:
        """The points that its loops visit."""

    @property
    def written(self) -> list[Buffer]:
        """Unless a subclass says otherwise, the last operand is the result."""
        return [x.buffer for x in self.operands[-1:] if x.buffer]

    @property
    def reads_what_it_writes(self) -> bool:
        """Or else writes two parts of one buffer."""
        written = self.written
        return sum(x.buffer in written for x in self.operands) > len(set(written))


@dataclass
class Loop(Step):
    """Maps and reductions. `per_element` tells the operands that vary along the reduced axes.

    When every kept axis has size one, `batch_of_one` is the axis that a larger batch would have.
    """

    kept: list[Axis]
    reduced: list[Axis]
    per_element: tuple[bool, ...]
    scalars: list[Scalar]
    body: Body
    batch_of_one: Axis | None = None

    def __str__(self) -> str:
        if self.reduces:
            return f"reduce {volume(self.kept)} x {volume(self.reduced)}"
        return f"map {volume(self.kept)}"

    @property
    def volume(self) -> int:
        return volume([*self.kept, *self.reduced])

    @property
    def roles(self) -> list[list[Axis]]:
        return [self.kept, self.reduced]

    def with_roles(self, roles: Sequence[list[Axis]], operands: list[Operand]) -> Self:
        return replace(self, operands=operands, kept=roles[0], reduced=roles[1])

    @property
    def slides(self) -> bool:
        """Whether it reduces windows, which have several axes, or overlap, or are gathered."""
        if (
            not self.kept
            or not self.reduced
            or (runs_along_rows(self) and self.reduced[-1].extent > 8)
        ):
            return False
        axes, loads = [*self.kept, *self.reduced], [x for x in self.body.values if x.kind == "load"]
        gathers = any(x.kind == "gather" for x in self.body.values)
        return (
            gathers
            or len(self.reduced) > 1
            or not all(
                is_injective((n, own[x.operand]) for n, own in axes if own[x.operand])
                for x in loads
            )
        )

    @property
    def reduces(self) -> bool:
        return any(value.kind == "reduce" for value in self.body.values)

    @property
    def written(self) -> list[Buffer]:
        return [x for operand, _ in self.body.stores if (x := self.operands[operand].buffer)]


def runs_along_rows(loop: Loop) -> bool:
    """Whether the vector goes along a row, as opposed to across neighbouring rows."""
    if not loop.kept or not loop.reduced:
        return not loop.kept
    along, across = loop.reduced[-1], loop.kept[-1]
    if len(loop.reduced) > 1 and along.extent < min(across.extent, 8):
        return False
    axes = [*loop.kept, *loop.reduced]
    largest = max(
        range(len(loop.operands)),
        key=lambda i: (
            loop.operands[i].buffer is not None and loop.per_element[i],
            volume(axis for axis in axes if axis.strides[i]),
        ),
    )
    step, lane = abs(along.strides[largest]), abs(across.strides[largest])
    return lane == 0 or 0 < step < lane


@dataclass
class AxisStep(Step):
    """A primitive that is serial along one axis, on which `length` results are read.

    A reverse scan's operands start at their last element, and its strides are negated.
    """

    primitive: Scan | Argsort | Scatter | Suppress
    kept: list[Axis]
    axis: Axis
    length: int

    @property
    def volume(self) -> int:
        return volume(self.kept) * max(self.axis.extent, self.length)

    def __str__(self) -> str:
        return f"{type(self.primitive).__name__.lower()} {volume(self.kept)} x {self.axis.extent}"


@dataclass
class MatrixStep(Step):
    """An elimination. Its `columns` are those of the last argument, and its result is dense."""

    primitive: Elimination
    batch: list[Axis]
    rows: Axis
    columns: Axis

    @property
    def kind(self) -> str:
        return type(self.primitive).__name__.lower()

    @property
    def volume(self) -> int:
        return volume([*self.batch, self.rows, self.rows, self.columns])

    def __str__(self) -> str:
        return f"{self.kind} {volume(self.batch)} x [{self.rows.extent}, {self.columns.extent}]"


@dataclass
class MatMul(Step):
    """`c[batch, m, n] = sum(a[batch, m, k] * b[batch, k, n])`. Each role may be several axes."""

    batch: list[Axis]
    m: list[Axis]
    n: list[Axis]
    k: list[Axis]

    @property
    def roles(self) -> list[list[Axis]]:
        return [self.batch, self.m, self.n, self.k]

    def with_roles(self, roles: Sequence[list[Axis]], operands: list[Operand]) -> Self:
        batch, m, n, k = roles
        return replace(self, operands=operands, batch=batch, m=m, n=n, k=k)

    @property
    def volume(self) -> int:
        return volume([*self.batch, *self.m, *self.n, *self.k])

    def __str__(self) -> str:
        batch, m, n, k = map(volume, (self.batch, self.m, self.n, self.k))
        return f"matmul {f'{batch} x ' * (batch > 1)}[{m}, {k}] @ [{k}, {n}]"


@dataclass
class FusedMatMul(MatMul):
    """A product that goes straight into a map, whose operands follow `a` and `b`.

    The first of those is the product itself, which is never in memory. With `has_zeros`, many
    elements of `a` are likely to be zero.
    """

    body: Body
    scalars: list[Scalar]
    has_zeros: bool = False

    def transposed(self) -> Self:
        """The same product, with `a` and `b` exchanged."""
        batch, m, n, k = (
            [Axis(extent, (b, a, *rest)) for extent, (a, b, *rest) in axes] for axes in self.roles
        )
        a, b, *others = self.operands
        return replace(self.with_roles([batch, n, m, k], [b, a, *others]), has_zeros=False)

    @property
    def written(self) -> list[Buffer]:
        return [x for operand, _ in self.body.stores if (x := self.operands[2 + operand].buffer)]


@dataclass
class Nest(Step):
    """Steps that one thread runs in turn, for each position on the `outer` axes.

    The groups are independent. In their steps, each of `stand_ins` is the operand of that number
    at the position, and any other buffer is private to the thread.
    """

    outer: list[Axis]
    groups: list[list[Step]]
    stand_ins: list[Buffer]

    @property
    def volume(self) -> int:
        return volume(self.outer) * sum(step.volume for group in self.groups for step in group)

    @property
    def written(self) -> list[Buffer]:
        inner = {x for group in self.groups for step in group for x in step.written}
        pairs = zip(self.operands, self.stand_ins)
        return [x for (x, _), stand_in in pairs if x and stand_in in inner]

    def __str__(self) -> str:
        return f"{volume(self.outer)} x tiles of {'; '.join(map(str, self.groups[0][:3]))}"


@dataclass
class Banded(Step):
    """Steps in parts, in which a Numbered buffer is that operand, and any other is its own.

    Their number depends on the sizes, so passes do not look inside.
    """

    steps: list[Step]
    writes: list[int]
    points: int

    @property
    def volume(self) -> int:
        return self.points

    @property
    def written(self) -> list[Buffer]:
        return [x for i in self.writes if (x := self.operands[i].buffer)]

    def __str__(self) -> str:
        return "; ".join(map(str, self.steps[:3]))

    def apart(self) -> list[Step]:
        """Its steps, on the plan's buffers. Equal layers share steps, so each gets its own too."""
        buffers = {x: Buffer(x.size, x.dtype) for y in self.steps for x, _ in y.operands if x}
        buffers |= {x: self.operands[x.number][0] or x for x in buffers if type(x) is Numbered}
        return [
            replace(
                step,
                operands=[Operand(x and buffers[x], offset) for x, offset in step.operands],
                ops=self.ops,
                reason=self.reason,
            )
            for step in self.steps
        ]


def numbered(
    steps: Sequence[Step], last: Container[Buffer] = ()
) -> tuple[list[Step], list[Buffer]]:
    """The steps without their names, on Numbered buffers, and the buffer of each number."""
    used = dict.fromkeys(x for step in steps for x, _ in step.operands if x)
    buffers = sorted(used, key=last.__contains__)
    twins = {x: Numbered(x.size, x.dtype, x.is_constant, number=i) for i, x in enumerate(buffers)}

    def twin(step: Step) -> Step:
        operands = [Operand(x and twins[x], offset) for x, offset in step.operands]
        return replace(step, operands=operands, ops=[], reason="")

    return [*map(twin, steps)], buffers
