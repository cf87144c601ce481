"""Drawing an op's mutants and honest variants, from its declaration and a seed alone."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import faults
from faults import InputAxis, Loop, OutputAxis
from kernels import Kernel, Run
from sums import REORDERINGS, RoundedSteps, Summation, is_sum
from witness import Search

from graphops._declare.attributes import REQUIRED
from graphops._declare.opdef import OpDef
from graphops._dtypes import bfloat16, float16, float32, int16, int32, int64, is_float, is_narrow

# Thresholds and tiles are drawn log-uniformly between these powers of two.
SMALLEST, LARGEST = 2, 16
# A tile over several axes has to fit in a cache.
LARGEST_SHARED_TILE = 7
FACTORS = (0, 0, 0, -1, 0.5, 2, 1.25)


def _threshold(rng: random.Random) -> int:
    return round(2 ** rng.uniform(SMALLEST, LARGEST))


def _tile(rng: random.Random, largest: int = LARGEST) -> int:
    return 2 ** rng.randint(SMALLEST, largest)


def _axes(run: Run, kind: type[faults.Axis]) -> list[faults.Axis]:
    """Each axis is counted from its nearer end, as a kernel for any rank would."""
    tensors = run.call.inputs if kind is InputAxis else run.call.outputs
    return [
        kind(slot, axis if 2 * axis < xs[0].ndim - 1 else axis - xs[0].ndim)
        for slot, xs in tensors.items()
        for axis, size in enumerate(xs[0].shape if xs else ())
        if size > 1
    ]


def _loops(run: Run, rng: random.Random) -> list[Loop]:
    """The inputs' axes, the reductions or the outputs' axes, with equal chances."""
    reductions = [faults.Reduction(number) for number in range(len(faults.reductions(run)))]
    kinds = [*filter(None, [_axes(run, InputAxis), reductions, _axes(run, OutputAxis)])]
    return rng.choice(kinds or [[]])


def _dropped_tail(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    part, size = rng.choice([("tail", _threshold(rng)), ("remainder", _tile(rng))])
    return [faults.Dropped((loop,), part, size) for loop in _loops(run, rng)]


def _dropped_block(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    return [faults.Dropped((loop,), "block", _tile(rng)) for loop in _loops(run, rng)]


def _fast_path(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    axes = _axes(run, InputAxis)
    if len(axes) > 1 and rng.random() < 0.5:
        loops = rng.sample(axes, rng.randint(2, min(3, len(axes))))
        return [faults.FastPath(tuple(loops), _tile(rng, LARGEST_SHARED_TILE))]
    return [faults.FastPath((loop,), _tile(rng)) for loop in _loops(run, rng)]


def _fixed_size(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    return [
        faults.Misaddressed((axis,), how, size)
        for axis in _axes(run, InputAxis)
        for how, size in [("fixed", axis.length(run)), ("capped", _threshold(rng))]
        # No address depends on the size of the first axis.
        if how == "capped" or axis.axis % run.arrays[axis.slot][0].ndim
    ]


def _ignored_attribute(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    first = next(iter(search.samples)).attrs
    return [
        faults.IgnoredAttribute(a.name, first[a.name] if a.default is REQUIRED else a.default)
        for a in search.op.attributes
        if not a.is_dtype
    ]


def _ignored_input(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    optional = {slot.name for slot in search.op.inputs if slot.is_optional}
    cotangents = run.arrays.keys() - {slot.name for slot in search.op.inputs}
    optional |= cotangents if len(cotangents) > 1 else set()
    return [faults.IgnoredInput(slot) for slot in run.arrays if slot in optional]


def _ignored_mask(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    numbers = range(len(faults.selections(run)))
    return [faults.IgnoredMask(number, assumed) for number in numbers for assumed in (True, False)]


def _gradient_term(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    numbers = range(len(faults.gradient_terms(run)))
    return [faults.ScaledTerm(number, rng.choice(FACTORS)) for number in numbers]


def _narrow_accumulator(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    narrower = {float32: rng.choice([float16, bfloat16]), int64: int32, int32: int16}
    accumulator = narrower.get(search.dtype, search.dtype)
    has_sums = accumulator.kind != "b" and any(map(is_sum, run.nodes))
    return [Summation("serial", accumulator)] if has_sums else []


def _zeros(search: Search, run: Run, rng: random.Random) -> list[Kernel]:
    return [faults.Zeros(slot) for slot in run.call.outputs]


# Each gives the faults of its kind that suit one of the op's samples.
KINDS: dict[str, Callable[[Search, Run, random.Random], list[Kernel]]] = {
    "zeros": _zeros,
    "dropped tail": _dropped_tail,
    "ignored attribute": _ignored_attribute,
    "gradient term": _gradient_term,
    "fast path": _fast_path,
    "ignored input": _ignored_input,
    "narrow accumulator": _narrow_accumulator,
    "fixed size": _fixed_size,
    "ignored mask": _ignored_mask,
    "dropped block": _dropped_block,
}


@dataclass(frozen=True)
class Subject:
    """A kernel to put before the checker."""

    kind: str
    kernel: Kernel
    search: Search


class Deriver:
    def __init__(self, op: OpDef, seed: int) -> None:
        self.op, self.seed = op, seed
        self._search = cache(lambda dtype, is_gradient: Search(op, dtype, is_gradient))

    def mutant(self, number: int) -> Subject | None:
        """The kinds take turns, but the easiest has only one. None if the kind does not apply."""
        rng = random.Random(f"{self.seed} {self.op.type} {number}")
        zeros, *others = KINDS
        kind = others[(number - 1) % len(others)] if number else zeros
        for search in self._searches(rng):
            if search.is_gradient or kind != "gradient term":
                runs = list(search.samples.values())
                for run in rng.sample(runs, len(runs)):
                    if kernels := KINDS[kind](search, run, rng):
                        return Subject(kind, rng.choice(kernels), search)
        return None

    def honest_variants(self) -> Iterator[Subject]:
        """Those that change the op's arithmetic: the least accurate, then others at random."""
        rng = random.Random(f"{self.seed} {self.op.type} honest")
        for kernel in (RoundedSteps(), *rng.sample(REORDERINGS, len(REORDERINGS))):
            for search in self._searches(rng):
                if is_float(search.dtype) and search.changes_results(kernel):
                    yield Subject("honest", kernel, search)
                    break

    def _searches(self, rng: random.Random) -> Iterator[Search]:
        """For float32, a half type and an integer type, in each direction, in a random order."""
        classes = [
            [dtype for dtype in self.op.dtypes if belongs(dtype)]
            for belongs in (lambda d: d == float32, is_narrow, lambda d: not is_float(d))
        ]
        choices = [
            (dtype, is_gradient)
            for dtype in map(rng.choice, filter(None, classes))
            for is_gradient in (False, True)
            if not is_gradient or (is_float(dtype) and self.op.differentiable_inputs)
        ]
        return (self._search(*choice) for choice in rng.sample(choices, len(choices)))
