"""Covering designs: the ids of cases that cross an op's sizes, variants and values."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, count, islice, product, takewhile

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw
from ..._dtypes import bool_
from .arrays import ignored_label
from .effort import LONGEST_RAGGED, SIZES, TALL, WIDE, effort_for, weight
from .outline import MAX_SQUARE, MAX_WORK
from .sizes import AXIS, Sizes, is_index, owner, samples_of
from .sizing import Sizing
from .support import Support
from .values import AT_SIZE, DUPLICATES, IGNORED, MASKS, ONE_SIGNED
from .variants import MIXED, draws, takes, variants_of

# The widths of real models. A kernel for exactly one of them has no tail, and no second block.
WIDTHS, USUAL_WIDTHS = (16384, 8192, 4096, 2048, 512), (4096, 512)
ATTRIBUTE_SIZES = (2, 3, 5, 8, 16, 33, 129, 1024, 8193, 65536)
LONG_ROW = 5003
# The work of a case in which many sizes are large, of one that has several, and of a crossing.
LARGE, PACKED, CROSSED = 1 << 16, 1 << 15, 1 << 13
# The work of the longest cases, times the weight of the op's samples.
LONGEST_WORK = 1 << 25
MAX_CORNERS = 32
SIZE_CLASSES = ("declared", "ragged", "tiled", "long", "one")


# The level of each factor. None is as the sample has it.
Choice = dict[str, str | None]


@lru_cache(512)
def design(op: OpDef, support: Support) -> list[list[str]]:
    """The ids, by family."""
    own = _Design(op, support)
    families = own.together(), own.crossings(), own.values(), own.alone(), own.corners()
    more = own.attributes(), own.inputs(), own.forms(), own.reductions()
    paths = own.masks(), own.units(), own.windows(), own.grids(), own.widths()
    later = own.later_tiles(), own.longest(), own.numbers(), own.squares(), own.loops()
    return [[*dict.fromkeys(family)] for family in (*families, *more, *paths, *later)]


def is_heavy(op: OpDef) -> bool:
    return effort_for(_samples(op, Support())).is_heavy


def _samples(op: OpDef, support: Support) -> list[Sizing]:
    return [_sizing(op, support, origin, ()) for origin in range(len(samples_of(op)))]


def around(op: OpDef, origin: int, words: Sequence[str]) -> list[tuple[list[str], str]]:
    """For a user's shape: itself, then each variant of an attribute, then each pattern."""
    variants = variants_of(op, origin)
    sized = {owner(name) for name in Sizing(op, Support(), origin).of_attributes}
    factors = (variants.factors.get(x.name, []) for x in op.attributes if x.name not in sized)
    changed = [([*words, word], "") for factor in factors for word in factor]
    return [([*words], ""), *changed, *(([*words], x) for x in _patterns(op, origin))]


class _Design:
    def __init__(self, op: OpDef, support: Support) -> None:
        self.op, self.support = op, support
        self.samples = _samples(op, support)
        self.first = self.samples[0]
        self.effort = effort_for(self.samples)

    def alone(self) -> Iterator[str]:
        for sizing in self.samples:
            values = self.effort.sizes if sizing is self.first else self.effort.later
            yield from _each_size(sizing, {name: [*values] for name in sizing.of_axes})

    def widths(self) -> Iterator[str]:
        """All on the innermost size. The next two, and a later sample's innermost, get some."""
        for sizing in self.samples[: 1 if self.effort.is_heavy else None]:
            lists = (WIDTHS, *[USUAL_WIDTHS] * 2) if sizing is self.first else (USUAL_WIDTHS,)
            yield from _each_size(sizing, dict(zip(sizing.of_axes, map(list, lists))))

    def longest(self) -> Iterator[str]:
        """Each size of a later sample, as long as the op can afford: whole tiles, and ragged."""
        cap = min(LONGEST_WORK // max(weight(self.samples), 1), MAX_WORK)
        for sizing, start in product(self.samples[1:], (65536, LONGEST_RAGGED)):
            for name in sizing.of_axes:
                lengths = takewhile(lambda x: x > 1024, (start >> n for n in count()))
                fits = (_in_few_rows(sizing, name, x, cap) for x in lengths)
                yield from _first_that_fits(sizing, fits)

    def squares(self) -> Iterator[str]:
        """A size that is both sides of a matrix needs more work than others to pass a tile."""
        for sizing in () if self.effort.is_heavy else self.samples:
            for name, extra in product(sizing.of_axes, (0, 1)):
                for wanted in ({name: x + extra} for x in (1024, 512, 256)):
                    if sizing.fit(wanted, MAX_WORK, shrinks=True):
                        break
                    if sizes := sizing.fit(wanted, MAX_SQUARE, shrinks=True):
                        yield sizing.id(sizes)
                        break

    def loops(self) -> Iterator[str]:
        """As many turns of a loop as fit: past a tile, and in the first sample at one too."""
        for sizing in self.samples:
            for name, extra in product(sizing.of_loops, (1, 0) if sizing is self.first else (1,)):
                fits = (sizing.fit({name: x + extra}, PACKED) for x in (32, 16, 8))
                yield from _first_that_fits(sizing, fits)

    def later_tiles(self) -> Iterator[str]:
        """A later sample's sizes at whole tiles together: a few large, from either end, or all."""
        for sizing in (x for x in self.samples[1:] if len(x.of_axes) > 1):
            names, cap = sizing.of_axes, CROSSED if self.effort.is_heavy else LARGE
            if small := sizing.fit({}, cap, shrinks=True):
                for order, values in (names, [128]), (names[::-1], [128]), (names, [8, 16, 32, 64]):
                    steps = chain(*(stepped(order, x) for x in values))
                    yield sizing.id(sizing.grow(small, steps, cap))

    def numbers(self) -> Iterator[str]:
        """Each value of a number by itself, in every sample, as it may matter in only one."""
        numeric = (x.name for x in self.op.attributes if takes(x, float) or x.annotation is int)
        names = [name for name in numeric if not AXIS.search(name)]
        for sizing in self.samples:
            factors = variants_of(self.op, sizing.origin).factors
            for word in chain(*(factors.get(name, ()) for name in names)):
                variant = _sizing(self.op, self.support, sizing.origin, (word,))
                yield variant.id(variant.base)

    def reductions(self) -> Iterator[str]:
        """Along each size that the outputs lack, the deciding element in every octave."""
        sizing = self.first
        for name, length in product(sizing.of_axes, self.effort.reduced):
            short, long = (sizing.outputs(sizing.base | {name: x}) for x in (8, 16))
            if short and long and short[0].size == long[0].size:
                sizes = sizing.fit({name: length}, 8 * length)
                patterns = ("holes", "specks") if long[0].dtype == bool_ else ("winners",)
                yield from (sizing.id(sizes, pattern) for pattern in patterns if sizes)

    def together(self) -> Iterator[str]:
        """As many sizes as fit, from either end; then pairs and triples of them, at tiles."""
        sizing, names = self.first, self.first.of_axes
        small = sizing.fit({}, LARGE, shrinks=True) if len(names) > 1 else None
        if not small:
            return
        orders = [(names, x) for x in (128, 129, 64, 16)] + [(names[::-1], x) for x in (64, 65)]
        made = [sizing.grow(small, stepped(order, value), LARGE) for order, value in orders]
        for value, pair in product((128, 32, 33), combinations(names, 2)):
            if not any(all(x[n] >= value and x[n] % 2 == value % 2 for n in pair) for x in made):
                sizes = sizing.fit(dict.fromkeys(pair, value), LARGE, shrinks=True)
                others = [name for name in names if name not in pair]
                made += [sizing.grow(sizes, stepped(others, value), PACKED)] if sizes else []
        for value, triple in product((64, 32), combinations(names[: self.effort.axes], 3)):
            if not any(all(x[n] % value == 0 for n in triple) for x in made):
                cap = MAX_WORK // 2 if len(names) < 5 else LARGE
                made += filter(None, [sizing.fit(dict.fromkeys(triple, value), cap, shrinks=True)])
        made += [sizing.with_tiled_outputs(sizes, 16) for sizes in made[2:5]]
        yield from map(sizing.id, made)

    def attributes(self) -> Iterator[str]:
        """The sizes that attributes set, each attribute in turn, on inputs that are larger yet."""
        done: set[str] = set()
        for sizing in self.samples:
            names = [name for name in sizing.of_attributes if name not in done]
            done.update(names)
            for attribute, start in product(
                dict.fromkeys(map(owner, names)), range(len(ATTRIBUTE_SIZES))
            ):
                first, *others = (name for name in names if owner(name) == attribute)
                value = ATTRIBUTE_SIZES[start]
                if sizes := sizing.fit({first: value}, min(max(PACKED, 8 * value), MAX_WORK // 2)):
                    inputs = [
                        (x, 2 * value + 3) for x in sizing.of_first_input if sizes[x] <= 2 * value
                    ]
                    rest = ((x, ATTRIBUTE_SIZES[start - i - 1]) for i, x in enumerate(others))
                    yield sizing.id(sizing.grow(sizes, [*inputs[:3], *rest], PACKED))
                # On a sorted row, all of the k largest lie in one block.
                row = dict.fromkeys(self._row(sizing), LONG_ROW)
                if value == 33 and (sizes := sizing.fit({first: value, **row}, PACKED)):
                    yield sizing.id(sizes, "close")
                for name in others if value == 8193 else ():
                    fits = (sizing.fit({name: x}, 2 * LARGE) for x in (4096, 512))
                    yield from _first_that_fits(sizing, fits)

    def windows(self) -> Iterator[str]:
        """Square windows of the usual sizes on many channels, with each attribute in turn at 2."""
        sizing, attrs = self.first, self.first.sample.attrs
        by_owner = {x: [n for n in sizing.of_attributes if owner(n) == x] for x in attrs}
        window = [name for name in sizing.of_attributes if owner(name) not in attrs]
        for size, doubled in product((3, 1), [[], *filter(None, by_owner.values())] * bool(window)):
            wanted = dict.fromkeys(window, size) | dict.fromkeys(doubled, 2)
            if sizes := sizing.fit(wanted, PACKED):
                channels_first = stepped(sizing.of_axes[::-1][1:], 16)
                yield sizing.id(sizing.grow(sizes, channels_first, PACKED))

    def units(self) -> Iterator[str]:
        """A size of one has kernels of its own, as in a matrix-vector or a depthwise product."""
        modes = (_sizing(self.op, self.support, 0, words) for words in self._settings()[:4])
        for sizing in (*modes, *self.samples[1:]):
            for name in sizing.of_axes[: self.effort.axes]:
                if sizes := sizing.fit({name: 1}, CROSSED):
                    others = [x for x in sizing.of_axes if x != name]
                    steps = chain(stepped(others, 9), stepped(others, WIDE))
                    yield sizing.id(sizing.grow(sizes, steps, CROSSED))

    def grids(self) -> Iterator[str]:
        """Two sizes of many tiles each, if the op is more than a map of its elements."""
        sizing = self.first
        pairs = combinations(sizing.of_axes[:3], 2) if sizing.has_several_shapes else ()
        for (inner, outer), tall in zip(pairs, (1031, TALL, TALL)):
            if sizes := sizing.fit({inner: WIDE, outer: tall}, MAX_WORK, shrinks=True):
                yield sizing.id(sizes)

    def masks(self) -> Iterator[str]:
        """Masks that hide whole blocks, on the first sample that has each."""
        for slot in (x for x in self.op.inputs if bool_ in (x.dtypes or ())):
            labels = f"{slot.name}[-2]", f"{slot.name}[-1]"
            for sizing in islice((x for x in self.samples if all(map(x.named_at, labels))), 1):
                wanted = {str(sizing.named_at(x)): n for x, n in zip(labels, (67, WIDE + 64))}
                dtypes = variants_of(self.op, sizing.origin).factors.get(f"{slot.name} dtype", ())
                for words, pattern in product([(), *((x,) for x in dtypes)], MASKS):
                    own = _sizing(self.op, self.support, sizing.origin, words)
                    if sizes := own.fit(wanted, LARGE, shrinks=True):
                        yield own.id(sizes, f"{slot.name}:{pattern}")

    def crossings(self) -> Iterator[str]:
        """Every pair of levels of the sample, its variants and the class of its sizes."""
        spaces = [self._factors(origin) for origin in range(len(self.samples))]
        wanted = {pair: None for space in spaces for pair in _pairs_in(space)}
        for turn in range(self.effort.crossings):
            choice = None
            while wanted and not choice:
                seed = next(iter(wanted))
                del wanted[seed]
                origins = [(turn + i) % len(spaces) for i in range(len(spaces))]
                found = (self._completed(x, spaces[x], dict(seed), wanted) for x in origins)
                choice = next(filter(None, found), None)
            if not choice:
                return
            for pair in combinations(sorted(choice.items()), 2):
                wanted.pop(pair, None)
            sizing = self._sizing(choice)
            if (sizes := _of_class(sizing, choice["sizes"], turn)) is not None:
                yield sizing.id(sizes)

    def _factors(self, origin: int) -> dict[str, list[str | None]]:
        variants = variants_of(self.op, origin).factors
        space: dict[str, list[str | None]] = {k: [*words, None] for k, words in variants.items()}
        classes = SIZE_CLASSES[::-1] if self.samples[origin].of_axes else SIZE_CLASSES[:1]
        return {"sample": [str(origin)], "sizes": [*classes], **space}

    def _sizing(self, choice: Choice) -> Sizing:
        words = [x for k, x in sorted(choice.items()) if x and k not in ("sample", "sizes")]
        return _sizing(self.op, self.support, int(choice["sample"] or 0), tuple(words))

    def _completed(
        self,
        origin: int,
        space: dict[str, list[str | None]],
        seed: Choice,
        wanted: dict["Pair", None],
    ) -> Choice | None:
        """Give each other factor the level that covers the most pairs, of those that are taken."""

        def is_taken(choice: Choice) -> bool:
            sizing = self._sizing(choice)
            return sizing.work(sizing.base) is not None

        choice: Choice = {"sample": str(origin)} | seed
        if any(level not in space.get(k, ()) for k, level in seed.items()) or not is_taken(choice):
            return None
        for factor in (factor for factor in space if factor not in choice):
            gains = {
                level: sum(_pair((factor, level), other) in wanted for other in choice.items())
                for level in space[factor]
            }
            levels = sorted(gains, key=gains.__getitem__)[::-1]
            choice[factor] = next(x for x in levels if is_taken(choice | {factor: x}))
        return choice

    def values(self) -> Iterator[str]:
        """The patterns of real work, along long rows and at the shapes that are declared large."""
        for sizing in self.samples:
            innermost = sizing.of_axes[: min(self.effort.axes, 4)]
            names = innermost if sizing is self.first else self._row(sizing)
            shapes = [sizing.fit({name: LONG_ROW}, 4 * LONG_ROW) for name in names]
            shapes += [sizing.base] * (max(sizing.base.values(), default=0) > 64)
            patterns = _patterns(self.op, sizing.origin)
            if sizing is not self.first and sizing.base not in shapes:
                patterns = [x for x in patterns if x not in AT_SIZE[4:]]
            for sizes, pattern in product(filter(None, shapes), patterns):
                yield sizing.id(sizes, pattern)

    def _row(self, sizing: Sizing) -> list[str]:
        """The size along which the sample's `axis` runs, or else its innermost."""
        specs, attrs = draws(sizing.sample), sizing.sample.attrs.items()
        axes = [x for name, x in attrs if AXIS.search(name) and isinstance(x, int)]
        if specs and axes and (rank := len(specs[0].shape)):
            name = sizing.named_at(f"{self.op.inputs[0].name}[{axes[0] % rank - rank}]")
            return [name] if name else sizing.of_axes[:1]
        return sizing.of_axes[:1]

    def corners(self) -> Iterator[str]:
        """Each special value, size of one and ignored label, under every setting of the modes."""
        sizing, factors = self.first, variants_of(self.op, 0).factors
        modes = {x.name for x in self.op.attributes if x.is_mode}
        corners: list[tuple[list[str], Sizes, str]] = [
            *(([], {name: 1}, "") for name in sizing.of_attributes if sizing.base[name] > 1),
            *(([], {}, pattern) for pattern in IGNORED if pattern in _patterns(self.op, 0)),
            *(([x], {}, "") for k in self.op.special if k not in modes for x in factors.get(k, ())),
        ]
        crossed = product(self._settings(), corners)
        for setting, (words, wanted, pattern) in islice(crossed, MAX_CORNERS):
            own = _sizing(self.op, self.support, 0, (*words, *setting))
            if (sizes := own.fit(wanted, PACKED)) is not None:
                yield own.id(sizes, pattern)

    def _settings(self) -> list[tuple[str, ...]]:
        """The words for each setting of the flags and choices."""
        factors = variants_of(self.op, 0).factors
        modes = (["", *factors.get(x.name, [])] for x in self.op.attributes if x.is_mode)
        return [tuple(filter(None, words)) for words in islice(product(*modes), MAX_CORNERS)]

    def forms(self) -> Iterator[str]:
        """Each variant of an input by itself, and an axis broadcast in all inputs but the first."""
        seen = set()
        for sizing in self.samples:
            factors = variants_of(self.op, sizing.origin).factors
            own = [word for words in factors.values() for word in words if "=" not in word]
            later = [x for x in own if x.endswith("]:1") and owner(x) != self.op.inputs[0].name]
            joint = (tuple(x for x in later if f"[{axis}]" in x) for axis in range(-4, 0))
            ranks = tuple(len(spec.shape) for spec in draws(sizing.sample))
            for words in (*((word,) for word in own), *filter(None, joint)):
                variant = _sizing(self.op, self.support, sizing.origin, words)
                if (words, ranks) not in seen and variant.work(variant.base) is not None:
                    seen.add((words, ranks))
                    yield variant.id(variant.base)

    def inputs(self) -> Iterator[str]:
        """One input huge beside the others, hidden rows, long lists, and float32 parameters."""
        for sizing in self.samples:
            variants, specs = variants_of(self.op, sizing.origin), sizing.sample.inputs
            slots = [s for s, x in zip(self.op.inputs, specs) if isinstance(x, Draw)]
            data = [slot.name for slot in slots if slot.dtypes is None]
            for name in data if sizing is self.first and len(data) > 1 else ():
                yield from (sizing.id(sizing.base, f"{name}:{x}") for x in ("huge", "thousands"))
            ways = [
                ([*filter(None, [word])], f"{slot.name}:masked-row")
                for slot in slots
                if bool_ in (slot.dtypes or ())
                for word in ("", *variants.factors.get(f"{slot.name} dtype", ()))
            ]
            lists = [x.name for x in self.op.inputs if f"{x.name}:many" in variants.edits]
            ways += [([f"{x}:many"], f"{x}:nan-tail") for x in lists if sizing is self.first]
            ways += [([MIXED], "")] * (MIXED in variants.edits)
            for (words, pattern), size_class in product(ways, SIZE_CLASSES[:2]):
                own = _sizing(self.op, self.support, sizing.origin, tuple(words))
                if (sizes := _of_class(own, size_class, 0)) is not None:
                    yield own.id(sizes, pattern)


_sizing = lru_cache(1024)(Sizing)
Level = tuple[str, str | None]
Pair = tuple[Level, Level]


def _pair(a: Level, b: Level) -> Pair:
    return (a, b) if a[0] < b[0] else (b, a)


def _pairs_in(space: dict[str, list[str | None]]) -> Iterator[Pair]:
    levels = [(factor, level) for factor, own in space.items() for level in own]
    return (_pair(a, b) for a, b in combinations(levels, 2) if a[0] != b[0])


def stepped(names: Sequence[str], value: int) -> Iterator[tuple[str, int]]:
    """Whole tiles are all alike. Ragged sizes differ, so that none can be taken for another."""
    return zip(names, count(value, 2 * (value % 2)))


def _first_that_fits(sizing: Sizing, fits: Iterator[Sizes | None]) -> Iterator[str]:
    return map(sizing.id, islice(filter(None, fits), 1))


def _each_size(sizing: Sizing, wanted: dict[str, list[int]]) -> Iterator[str]:
    """Each size at each of its falling values. Sizes that are small enough share a case."""
    while names := sorted(filter(wanted.get, wanted), key=lambda x: -wanted[x][0]):
        name, value = names[0], wanted[names[0]].pop(0)
        if sizes := _alone(sizing, name, value):
            if value == SIZES[0] and (half := _alone(sizing, name, value // 2)):
                tiled = sizing.with_tiled_outputs(half, half[name] // 4)
                yield from [sizing.id(tiled)] * (tiled != half)
            for other in names[1:]:
                sizes = sizing.grow(sizes, [(other, wanted[other][-1])], PACKED)
                wanted[other] = [x for x in wanted[other] if x != sizes[other]]
            yield sizing.id(sizes, ONE_SIGNED if value == 8193 else "")


def _alone(sizing: Sizing, name: str, value: int) -> Sizes | None:
    """One size at this value, or if that is too much work, at a half of it as often as needed."""
    while value >= min(SIZES):
        # Two rows, but for the longest, where the size before it has shown the second.
        for cap in (max(PACKED, value * (1 + (value < SIZES[0]))), 2 * value, MAX_WORK):
            if sizes := sizing.fit({name: value}, min(cap, MAX_WORK), shrinks=True):
                return sizes
        value = value // 2 | value % 2 if value > 256 else 0
    return None


def _in_few_rows(sizing: Sizing, name: str, value: int, cap: int) -> Sizes | None:
    fits = (sizing.fit({name: value}, x, shrinks=True) for x in (min(2 * value, cap), cap))
    return next(filter(None, fits), None)


def _of_class(sizing: Sizing, size_class: str | None, turn: int) -> Sizes | None:
    names = sizing.of_axes
    if size_class == "declared" or not names:
        return sizing.fit({}, MAX_WORK)
    if size_class in ("long", "one"):
        wanted = {names[turn % len(names)]: 1025 if size_class == "long" else 1}
        return sizing.fit(wanted, CROSSED) or sizing.fit({}, MAX_WORK)
    sizes = sizing.fit({}, CROSSED, shrinks=True)
    steps = (stepped(names, x) for x in ((9, 33, 67) if size_class == "ragged" else (8, 32, 64)))
    return sizes and sizing.grow(sizes, chain(*steps), 2 * CROSSED)


def _patterns(op: OpDef, origin: int) -> list[str]:
    sample = samples_of(op)[origin]
    specs = draws(sample)
    patterns = [*AT_SIZE] * any(spec.low is None and spec.high is None for spec in specs)
    patterns += [DUPLICATES] * any(map(is_index, specs))
    return patterns + [*IGNORED] * (len(specs) > 1 and ignored_label(op, sample) is not None)
