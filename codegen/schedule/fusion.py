"""Which nodes share a kernel.

A kernel runs over one shape, and reduces over one set of axes. Each of its nodes has that shape
(a value per element) or that shape with the reduced axes as one (a value per row). Broadcasting
then makes every node read a reduced value at its own row; any other access is a Strided node,
and goes through memory.

Only anchors are placed: reductions, and nodes that must be in memory. The maps that lead to an
anchor follow it.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from graphops.backend import Cast, Const, Contract, Gather, Input, Iota, Map, Reduce, Scatter, Shape
from graphops.formula import Tensor, int64, is_float

from .lower import FUSABLE, BufferValue, Strided, Write, base_of

# Compile time grows faster than kernel size, and many streams defeat the prefetcher.
MAX_EXPRESSION = 64
MAX_KERNEL = 128
MAX_RECOMPUTED = 6
SHORTEST_TAKEN_ROW = 8
MAX_STORES = 12
# A kernel keeps alive all the results that it waits for, such as the terms of a long sum.
MAX_TERMS = 4


@dataclass(eq=False)
class Group:
    """The nodes of one kernel. `reduced` counts axes from the end."""

    shape: Shape
    reason: str
    reduced: tuple[int, ...] = ()
    members: list[Tensor] = field(default_factory=list)
    is_open: bool = True
    # Filled in last: what it writes to memory, and what it computes for that.
    stores: list[Tensor] = field(default_factory=list)
    computes: set[Tensor] = field(default_factory=set)

    def holds(self, shape: Shape) -> bool:
        rank = len(self.shape)
        row = tuple(1 if i - rank in self.reduced else n for i, n in enumerate(self.shape))
        return _trimmed(shape) in (_trimmed(self.shape), _trimmed(row))


def _trimmed(shape: Shape) -> Shape:
    """For comparing shapes. The rank comes first, so that unrelated sizes are not compared."""
    while shape[:1] == (1,):
        shape = shape[1:]
    return len(shape), *shape


def scalar_args(node: Tensor) -> tuple[Tensor, ...]:
    """The arguments that a kernel needs at the current index only."""
    if isinstance(node.primitive, Gather):
        return node.args[1:]
    if isinstance(node.primitive, Write):
        return node.args[:1]
    return node.args if isinstance(node.primitive, FUSABLE) else ()


def _memory_args(node: Tensor) -> list[Tensor]:
    """The nodes that must be complete in memory before this one is computed."""
    if isinstance(node.primitive, Gather):
        args = node.args[:1]
    else:
        args = node.args[len(scalar_args(node)) :]
    return [base_of(arg) for arg in args]


def is_costly(node: Tensor) -> bool:
    return isinstance(node.primitive, Map) and node.primitive.costly


def _is_slow(node: Tensor) -> bool:
    """Few processors have a vector instruction that makes a float of an int64, such as a mask."""
    if isinstance(node.primitive, Cast) and not isinstance(base_of(node.args[0]).primitive, Iota):
        return node.args[0].storage == int64 and is_float(node.storage) and node.size > 1
    return is_costly(node)


def _takes_rows(node: Tensor) -> bool:
    """Such a gather costs no more than loading its result would."""
    is_gather = isinstance(node.primitive, Gather)
    return is_gather and node.args[1].shape[-1] == 1 and node.shape[-1] >= SHORTEST_TAKEN_ROW


def _takes_elements(node: Tensor) -> bool:
    """Whether it is a gather along the last axis, with an index for each element."""
    if not (isinstance(node.primitive, Gather) and node.primitive.axis == node.ndim - 1):
        return False
    return node.shape[-1] >= SHORTEST_TAKEN_ROW and node.args[1].shape == node.shape


def _code(node: Tensor) -> int:
    return 8 if is_costly(node) else 4 if isinstance(node.primitive, Write) else 1


def fuse(order: Sequence[Tensor], outputs: Iterable[Tensor]) -> list[Group | Tensor]:
    """The kernels, in running order. A bare node needs a kernel of its own kind."""
    return _Fusion(order, outputs).run()


class _Fusion:
    def __init__(self, order: Sequence[Tensor], outputs: Iterable[Tensor]) -> None:
        self.order = order
        self.stored = {*outputs, *(base for node in order for base in _memory_args(node))}
        self.steps: list[Group | Tensor] = []
        # The step that first computes a node, and the latest group to read one from memory.
        self.home: dict[Tensor, int] = {}
        self.last_reader: dict[Tensor, int] = {}
        # Steps whose results another step reads. The others may still run later than planned.
        self.awaited: set[int] = set()
        self.partial_sums: set[Tensor] = set()
        self.products = {x for x in order if isinstance(x.primitive, Contract | Scatter)}
        self.element_gathers = {*filter(_takes_elements, order)}
        self.slow = {*filter(_is_slow, order)}
        self.code = {x: _code(x) for x in order}
        self.arrays = {x for x in order if not isinstance(x.primitive, (*FUSABLE, Const))}
        # Slow values and indices that a larger node reads many times.
        self.computed_once: set[Tensor] = set()

    def run(self) -> list[Group | Tensor]:
        anchors = self._anchors()
        for node in self.order:
            if node in anchors:
                self._place(node)
            elif isinstance(node.primitive, BufferValue):
                self.home[node] = max(self.home[write] for write in node.args)
                self.awaited.update(self.home[write] for write in node.args)
            elif not isinstance(node.primitive, (*FUSABLE, Input, Const, Iota, Strided)):
                self.home[node] = len(self.steps)
                self.steps.append(node)
                self.awaited.update(self.home.get(x, -1) for x in _memory_args(node))
        # A group's stores are known once every later group has chosen what to load.
        for index, step in reversed(list(enumerate(self.steps))):
            if isinstance(step, Group):
                self._complete(step, index)
        return [step for step in self.steps if not isinstance(step, Group) or step.stores]

    def _anchors(self) -> set[Tensor]:
        anchors: set[Tensor] = set()
        expression: dict[Tensor, set[Tensor]] = {}
        for node in self.order:
            if not isinstance(node.primitive, (*FUSABLE, Write)):
                continue
            if isinstance(node.primitive, Reduce | Write) or node in self.stored:
                anchors.add(node)
            own = expression[node] = {node}
            for arg in scalar_args(node):
                if arg in anchors or arg not in expression:
                    continue
                is_slow = isinstance(node.primitive, Gather) or not self.slow.isdisjoint(
                    expression[arg]
                )
                if (is_slow and 1 < arg.size < node.size) or node in self.element_gathers:
                    self.computed_once.add(arg)
                if (
                    arg in self.computed_once
                    or self._weight(own | expression[arg]) > MAX_EXPRESSION
                ):
                    anchors.add(arg)
                else:
                    own |= expression[arg]
            is_rounded_sum = isinstance(node.primitive, Cast) and node.args[0] in self.partial_sums
            if is_rounded_sum or self._terms_held(own) >= MAX_TERMS:
                anchors.add(node)
                self.partial_sums.add(node)
        return anchors

    def _weight(self, nodes: Collection[Tensor]) -> int:
        """What nodes add to a kernel: their code, and a pointer for each array that they touch."""
        arrays = self.arrays.intersection(chain.from_iterable([x.args for x in nodes]))
        return sum(map(self.code.__getitem__, nodes)) + 3 * len(arrays)

    def _terms_held(self, nodes: Collection[Tensor]) -> int:
        """The products and partial sums that stay in memory until these nodes are computed."""
        if not self.products:
            return 0
        read = {base_of(x) for node in nodes for x in scalar_args(node) if x.size == node.size}
        return len((read & self.products | read & self.partial_sums).difference(nodes))

    def _place(self, anchor: Tensor) -> None:
        region, direct, through_memory = self._expand(anchor)
        shape = anchor.shape
        reduced: tuple[int, ...] = ()
        if isinstance(anchor.primitive, Reduce):
            shape = anchor.args[0].shape
            reduced = tuple(axis - anchor.ndim for axis in anchor.primitive.axes)
        # A kernel that updates a buffer must visit each element exactly once.
        alone = isinstance(anchor.primitive, Write) and len(anchor.args) > 1

        barrier = max((self.home.get(x, -1) for x in through_memory), default=-1)
        latest = max([barrier, *(self.home.get(x, -1) for x in direct)])
        sources = direct | through_memory
        siblings = {
            reader
            for x in sources
            if (reader := self.last_reader.get(x, -1)) > latest and x.size >= anchor.size
        }
        reason = "it reads only inputs"
        for index in [latest, *sorted(siblings)]:
            if index < 0:
                continue
            step = self.steps[index]
            if not isinstance(step, Group):
                refusal = "it reads a kernel that is not a map or a reduction"
            elif index == barrier or alone or not step.is_open:
                refusal = "it reads an earlier result at other positions"
            else:
                refusal = self._refusal(step, shape, reduced, region)
            if not refusal:
                break
            reason = refusal if index == latest else reason
        else:
            index = len(self.steps)
            self.steps.append(Group(shape, reason, is_open=not alone))

        self._add(index, [anchor], shape, reduced)
        # Fills of different buffers, such as borders, would share a kernel and so start together.
        shared = region[1:] if sources or not isinstance(anchor.primitive, Write) else []
        self._add(index, [x for x in shared if self._group(index).holds(x.shape)], (), ())
        self.awaited.update(self.home.get(x, -1) for x in through_memory)
        for earlier in sorted({self.home[x] for x in direct} - self.awaited - {index}):
            self._absorb(index, earlier)
        self.awaited.update({self.home[x] for x in direct} - {index})
        for x in sources:
            self.last_reader[x] = max(index, self.last_reader.get(x, -1))

    def _add(self, index: int, nodes: list[Tensor], shape: Shape, reduced: tuple[int, ...]) -> None:
        group = self._group(index)
        if reduced:
            group.shape, group.reduced = max(group.shape, shape, key=len), reduced
        group.members += nodes
        self.home |= dict.fromkeys(nodes, index)

    def _absorb(self, index: int, earlier: int) -> None:
        """Move an earlier group, which nothing else waits for, into one that reads it."""
        group, other = self._group(index), self._group(earlier)
        same_frame = (
            group.is_open and other.is_open and _trimmed(other.shape) == _trimmed(group.shape)
        )
        if same_frame and not self._refusal(group, other.shape, other.reduced, other.members):
            self._add(index, other.members, other.shape, other.reduced)
            other.members, other.is_open = [], False

    def _refusal(
        self, group: Group, shape: Shape, reduced: tuple[int, ...], added: list[Tensor]
    ) -> str:
        """Why an anchor cannot join the group, or "" if it can."""
        fits = _trimmed(shape) == _trimmed(group.shape) if reduced else group.holds(shape)
        if not fits:
            return "its shape differs from that of the kernel it reads"
        if reduced and group.reduced not in ((), reduced):
            return "it reduces other axes than the kernel it reads"
        nodes = group.members + added
        if any(x.args[1] in {*nodes} for x in self.element_gathers.intersection(nodes)):
            return "a gather is faster once its indices are in memory"
        is_full = (
            self._weight(nodes) > MAX_KERNEL or len(self.stored.intersection(nodes)) > MAX_STORES
        )
        return (
            "the kernel it reads is full" if is_full or self._terms_held(nodes) > MAX_TERMS else ""
        )

    def _group(self, index: int) -> Group:
        group = self.steps[index]
        assert isinstance(group, Group)
        return group

    def _expand(self, anchor: Tensor) -> tuple[list[Tensor], set[Tensor], set[Tensor]]:
        """The unplaced nodes behind an anchor, and what they read in step and through memory."""
        region, direct, through_memory = {anchor: None}, set(), set()
        stack = [anchor]
        while stack:
            node = stack.pop()
            through_memory.update(_memory_args(node))
            for arg in scalar_args(node):
                if isinstance(arg.primitive, Const | Iota) or arg in region:
                    continue
                if not isinstance(arg.primitive, FUSABLE):
                    through_memory.add(base_of(arg))
                elif arg in self.home:
                    direct.add(arg)
                else:
                    region[arg] = None
                    stack.append(arg)
        return list(region), direct, through_memory

    def _complete(self, group: Group, index: int) -> None:
        group.stores = [node for node in group.members if node in self.stored]
        group.computes = set(group.stores)
        stack, loaded = list(group.stores), set[Tensor]()
        # Costly values of earlier kernels, which wait until it is known what this one loads.
        undecided: list[Tensor] = []
        while stack or undecided:
            is_last = not stack
            for arg in [undecided.pop()] if is_last else scalar_args(stack.pop()):
                if not isinstance(arg.primitive, FUSABLE):
                    loaded.add(arg)
                    continue
                if arg in group.computes:
                    continue
                home = self.home.get(arg, index)
                arrays, costly = self._recipe(arg, home) if home < index else (set(), 0)
                if costly == 1 and not is_last:
                    undecided.append(arg)
                elif costly == 0 or (costly == 1 and arrays <= loaded):
                    group.computes.add(arg)
                    stack.append(arg)
                else:
                    self.stored.add(arg)
                    loaded.add(arg)

    def _recipe(self, node: Tensor, home: int) -> tuple[set[Tensor], float]:
        """The arrays of the node's size that computing it again would read, and its costly steps.

        Those are infinite unless it takes a few steps, and at most one such array. One costly
        step is worth it if the array is read anyway, as an activation's gradient reads its input.
        """
        never = set[Tensor](), math.inf
        if node in self.stored or node in self.computed_once:
            return never
        if _trimmed(node.shape) != _trimmed(self._group(home).shape):
            return never
        work: set[Tensor] = set()
        arrays, stack = set(), [node]
        while stack and len(work) <= 2 * MAX_RECOMPUTED:
            x = stack.pop()
            if x.size < node.size or isinstance(x.primitive, Const | Iota):
                continue
            if x not in self.stored and _takes_rows(x):
                work.add(x)
            elif x in self.stored or not isinstance(x.primitive, Map | Cast):
                arrays.add(x)
            elif x not in work:
                work.add(x)
                stack += x.args
        costly = len(work & self.slow)
        is_short = node in work and not stack and (costly or len(work) <= MAX_RECOMPUTED)
        suits = is_short and len(arrays) <= 1 and self._in_memory(arrays)
        return (arrays, costly) if suits else never

    def _in_memory(self, nodes: Collection[Tensor]) -> bool:
        return all(x in self.stored or not isinstance(x.primitive, FUSABLE) for x in nodes)
