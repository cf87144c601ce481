"""Growing some sizes of a sample, with the others kept as small as the op allows."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from ..._declare.opdef import OpDef
from ..._declare.samples import named_in
from ..._ir.tensor import Tensor
from .case import case_id
from .outline import MAX_SQUARE, Outline, outline
from .sizes import Sizes, at_sizes, declared_sizes, numbers_of, owner, template
from .support import Support
from .variants import variants_of

# One more output, as of `unbind`, adds fewer steps than a turn of a loop does.
STEPS_OF_A_LOOP = 16


@lru_cache(4096)
def _work_alone(op: OpDef, origin: int, name: str, value: int) -> float | None:
    found = outline(op, at_sizes(op, template(op, origin), {name: value}))
    return found and found.work


class Sizing:
    """One sample, with some of its variants' words applied. A `cap` is in the units of `work`."""

    def __init__(self, op: OpDef, support: Support, origin: int, words: Sequence[str] = ()) -> None:
        self.op, self.support, self.origin, self.words = op, support, origin, words
        self.sample = variants_of(op, origin).applied(words)
        self.declared = declared_sizes(op, self.sample)
        self.base = self._supported(self.declared)
        self._far = 4 * max(self.declared.values(), default=0) + 60
        self._work: dict[tuple[int, ...], tuple[float | None, float]] = {}

    @cached_property
    def _labels(self) -> dict[str, list[str]]:
        labels: dict[str, list[str]] = {}
        for label, number in numbers_of(self.op, self.sample).items():
            for name in named_in(number):
                labels.setdefault(name, []).append(label)
        return labels

    @cached_property
    def of_attributes(self) -> list[str]:
        """The sizes that an attribute sets, and those that another bounds, as a window's.

        Attributes that set every size are just the op's way to give a shape.
        """
        if not self.sample.inputs:
            return []
        attrs = {*self.sample.attrs}
        if all(attrs & {*map(owner, labels)} for labels in self._labels.values()):
            attrs = set()
        return [
            name
            for name, labels in self._labels.items()
            if attrs & {*map(owner, labels)} or self._work_far_along(name) is None
        ]

    def _work_far_along(self, name: str) -> float | None:
        return _work_alone(self.op, self.origin, name, self._far)

    @cached_property
    def of_loops(self) -> list[str]:
        """The sizes that the body loops over, so that each one more is many more steps."""

        def deepens(name: str) -> bool:
            longer = outline(self.op, at_sizes(self.op, self.sample, {name: self.base[name] + 1}))
            return longer is not None and longer.steps > self.steps + STEPS_OF_A_LOOP

        return [x for x in self.base if self._work_far_along(x) == math.inf and deepens(x)]

    @cached_property
    def of_axes(self) -> list[str]:
        """The others, with the innermost axes first."""

        def depth(name: str) -> int:
            axes = (x.rpartition("[")[2][:-1] for x in self._labels[name] if x.endswith("]"))
            return min((abs(int(axis)) for axis in axes), default=0)

        special = {*self.of_attributes, *self.of_loops}
        return sorted((name for name in self.base if name not in special), key=depth)

    @cached_property
    def of_first_input(self) -> list[str]:
        first = owner(next(iter(numbers_of(self.op, self.sample)), ""))
        return [name for name in self.of_axes if first in map(owner, self._labels[name])]

    @cached_property
    def _outline(self) -> Outline:
        return outline(self.op, at_sizes(self.op, self.sample, self.base)) or Outline(0)

    @property
    def steps(self) -> int:
        return self._outline.steps

    @property
    def has_several_shapes(self) -> bool:
        """Whether the op reduces, moves or broadcasts anything."""
        return sum(math.prod(shape) > 1 for shape in self._outline.shapes) > 1

    def named_at(self, label: str) -> str | None:
        return next((name for name in self.of_axes if label in self._labels[name]), None)

    def work(self, sizes: Sizes, cap: float = MAX_SQUARE) -> float | None:
        """None if the op refuses these sizes, or the kernel does not support them.

        Past the cap it may be too low, since there the op is not asked in full.
        """
        key = tuple(sizes[name] for name in self.base)
        work, asked_up_to = self._work.get(key, (0, -1))
        if work is not None and asked_up_to < work <= cap:
            # A body that loops over a size takes long to trace, only to prove too deep.
            far = (name for name in self.base if sizes[name] >= self._far)
            if any(self._work_far_along(name) == math.inf for name in far):
                return math.inf
            sample = at_sizes(self.op, self.sample, sizes)
            is_supported = not self.support.objection(self.op, sample)
            found = outline(self.op, sample, limit=cap) if is_supported else None
            work = found and found.work
            self._work[key] = work, cap
        return work

    def outputs(self, sizes: Sizes) -> tuple[Tensor, ...]:
        found = outline(self.op, at_sizes(self.op, self.sample, self._supported(sizes)))
        return found.outputs if found else ()

    def fit(self, wanted: Sizes, cap: float, *, shrinks: bool = False) -> Sizes | None:
        """All the sizes, given some. With `shrinks`, the others leave room for `grow`."""
        wanted = self._supported(wanted)
        for level in range(shrinks, 6):
            sizes = self._with_room(
                {**(self._levels[level] if level else self.base), **wanted}, wanted, cap
            )
            if sizes is not None and self._fits(sizes, cap):
                return sizes
        return None

    def grow(self, sizes: Sizes, changes: Iterable[tuple[str, int]], cap: float) -> Sizes:
        """Make each change in turn, if it fits."""
        for name, value in changes:
            changed = sizes | self._supported({name: value})
            sizes = changed if self._fits(changed, cap) else sizes
        return sizes

    def with_tiled_outputs(self, sizes: Sizes, tile: int) -> Sizes:
        """A window makes its output a little shorter than its input, which then must be longer."""

        def tiled(sizes: Sizes) -> int:
            axes = [size for y in self.outputs(sizes) for size in y.shape]
            return sum(size >= tile and size % tile == 0 for size in axes)

        for name in (x for x in self.of_axes if sizes[x] >= tile and self.of_attributes):
            sizes = max(
                (sizes | {name: sizes[name] + x} for x in (0, 1, 2, 3, 4, -1, -2)), key=tiled
            )
        return sizes

    def id(self, sizes: Sizes, pattern: str = "") -> str:
        changed = {name: sizes[name] for name, x in self.declared.items() if sizes[name] != x}
        return case_id(self.origin, self.words, changed, pattern)

    def _fits(self, sizes: Sizes, cap: float) -> bool:
        least = self.work(self._levels[-1]) if self.support.limits else 0
        cap = max(cap, 2 * (least or 0))
        work = self.work(sizes, cap)
        return work is not None and work < math.inf and work <= cap

    def _supported(self, sizes: Sizes) -> Sizes:
        return self.support.nearest(self.op, self.sample, sizes)

    def _with_room(self, sizes: Sizes, wanted: Sizes, cap: float) -> Sizes | None:
        """A window, a stride or a `k` needs an input that is larger still."""
        if self.work(sizes, cap) is not None:
            return sizes
        free = [name for name in self.of_first_input if name not in wanted]
        room = 2 * max(wanted.values(), default=0) + 3
        for names in (*([name] for name in free), free[:2], free[:3]):
            roomy = sizes | self._supported(dict.fromkeys(names, room))
            if self.work(roomy, cap) is not None:
                return roomy
        return None

    @cached_property
    def _levels(self) -> list[Sizes]:
        """Ever smaller sizes that the op takes. Windows and the innermost axes shrink last."""
        levels, names = [self.base], [*reversed(self.base)]
        kept = self.of_attributes + self.of_loops
        for size, spared in ((2, kept), (1, [*kept, *self.of_axes[:2]]), (2, []), (1, [])):
            sizes = levels[-1]
            # Twice, as an image can shrink only after its window has.
            for name in (name for name in names * 2 if name not in spared):
                tries = range(size, min(sizes[name], size + 3))
                smaller = (sizes | self._supported({name: x}) for x in tries)
                sizes = next((x for x in smaller if self.work(x) is not None), sizes)
            levels.append(sizes)
        sizes = levels[-1]
        for name in (x for x in names if owner(x) in self.sample.attrs and self.sample.inputs):
            unpadded = sizes | self._supported({name: 0})
            sizes = unpadded if any(y.size for y in self.outputs(unpadded)) else sizes
        return [*levels, sizes]
