"""Proving a kernel wrong, with neither the checker's cases nor its bounds."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import ml_dtypes
import numpy as np
from faults import IgnoredAttribute, Loop, Reduction, SizeFault, reductions
from kernels import Kernel, Run
from recipes import PATTERNS, Group, Pattern, Recipe
from sums import RoundedSteps, Summation, is_sum

from graphops._declare.gradient import gradient_of
from graphops._declare.opdef import OpDef
from graphops._declare.slots import BySlot, members
from graphops._dtypes import Array, DType, convert, float32, float64, is_float, is_narrow
from graphops._errors import GraphOpsError
from graphops._ir.primitives.boxes import Suppress
from graphops._ir.primitives.reductions import Contract

MAX_AXIS = 131_072
# The most elements in one node, and an eighth of the most products.
MAX_WORK = 1 << 22
# How many times further off than rounding a result must be.
MARGIN = 8
# In float32, errors below this are left to a sum's order.
LEAST_NOISE = 2.0**-15
# Two sizes from which the growth of a loop, and of the work, is extrapolated.
PROBES = (12, 24)
GROWN_RECIPES = 3
LONG_SUM = 4096
# These do more work than they have elements.
HEAVY = Contract, Suppress


@dataclass(frozen=True)
class Witness:
    text: str
    # Two mutants that give the same results on the same witness count as one.
    fingerprint: str


class Search:
    """For the kernels of one op, dtype and direction."""

    def __init__(self, op: OpDef, dtype: DType, is_gradient: bool) -> None:
        self.op, self.dtype, self.is_gradient = op, dtype, is_gradient
        self._probes: dict[str, Run | None] = {}
        recipes = (Recipe.of(op, sample, dtype) for sample in op.samples)
        self.samples = {recipe: run for recipe in recipes if (run := self._probe(recipe))}

    def witness(self, kernel: Kernel) -> Witness | None:
        # Derivatives at kinks and at NaN are a matter of convention.
        patterns = PATTERNS[:3] if self.is_gradient else PATTERNS
        for recipe in self._recipes(kernel):
            for pattern in patterns:
                run = self._run(recipe, pattern)
                try:
                    got = run and kernel(run)
                except (IndexError, ValueError):
                    continue
                if got and (error := _gross_error(run, got, self.dtype)):
                    text = f"{run}, {pattern} values"
                    data = b"".join([text.encode(), *(y.tobytes() for y in members(got))])
                    return Witness(f"{text}: {error}", hashlib.sha256(data).hexdigest()[:16])
        return None

    def changes_results(self, kernel: Kernel) -> bool:
        """Whether an honest variant's arithmetic differs from the op's own at all."""
        runs = self.samples.values()
        return any(not _identical(kernel(run), run.results()) for run in runs)

    def _recipes(self, kernel: Kernel) -> Iterator[Recipe]:
        if isinstance(kernel, SizeFault):
            grown = (
                found
                for length in kernel.telling_lengths()
                for recipe in self.samples
                for found in islice(self._grown(recipe, kernel.loops, length), 2)
                if all(kernel.strikes(loop.length(self._run(found))) for loop in kernel.loops)
            )
            yield from islice(grown, GROWN_RECIPES)
            return
        yield from self.samples
        if isinstance(kernel, Summation):
            grown = (
                found
                for recipe, run in self.samples.items()
                for number, node in enumerate(reductions(run))
                if is_sum(node)
                for found in islice(self._grown(recipe, (Reduction(number),), LONG_SUM), 1)
            )
            yield from islice(grown, GROWN_RECIPES)
        for attribute in self.op.attributes:
            if isinstance(kernel, IgnoredAttribute) and attribute.name == kernel.name:
                yield from (other for recipe in self.samples for other in recipe.varied(attribute))

    def _grown(self, recipe: Recipe, loops: tuple[Loop, ...], length: int) -> Iterator[Recipe]:
        """Valid recipes in which each loop has about this length."""
        loop, *others = loops
        if not (run := self._probe(recipe)) or not loop.length(run):
            return
        if loop.length(run) == length:
            yield from self._grown(recipe, tuple(others), length) if others else [recipe]
            return
        for group in recipe.groups():
            if not self._size_for(recipe, group, loop, length):
                continue
            # Tiles of several loops are short, so slimming never undoes an earlier one.
            slim = self._slimmed(recipe, group, loop) if length > 256 else recipe
            size = self._size_for(slim, group, loop, length)
            if not size or not self._is_affordable(slim, group, size):
                continue
            # An op may need a multiple of its groups, heads or blocks.
            for near in dict.fromkeys([size, size + -size % PROBES[0]]):
                if self._run(found := slim.resized(group, near)):
                    yield from self._grown(found, tuple(others), length) if others else [found]
                    break

    def _size_for(self, recipe: Recipe, group: Group, loop: Loop, length: int) -> int:
        """What the group's size must be for the loop to have this length, or zero if none will."""
        small, large = (self._probe(recipe.resized(group, size)) for size in PROBES)
        if not (small and large and loop.length(large) > loop.length(small)):
            return 0
        slope = (loop.length(large) - loop.length(small)) / (PROBES[1] - PROBES[0])
        return max(1, PROBES[0] + math.ceil((length - loop.length(small)) / slope))

    def _slimmed(self, recipe: Recipe, kept: Group, loop: Loop) -> Recipe:
        for group in recipe.groups():
            sizes = recipe.sizes()
            if all(isinstance(s[0], int) and s not in kept and sizes[s] > 2 for s in group):
                slim = recipe.resized(group, 2)
                if (run := self._probe(slim)) and loop.length(run):
                    recipe = slim
        return recipe

    def _is_affordable(self, recipe: Recipe, group: Group, size: int) -> bool:
        """Told before any array is drawn, as the work may grow with a power of the size."""
        small, large = (self._probe(recipe.resized(group, each)) for each in PROBES)
        if len(large.nodes) > len(small.nodes) + PROBES[0] // 2 and size > 1024:
            return False
        power = math.log2(_work(large) / _work(small))
        return size <= MAX_AXIS and _work(large) * (size / PROBES[1]) ** power <= MAX_WORK

    def _probe(self, recipe: Recipe) -> Run | None:
        key = repr(([(slot.name, spec) for slot, spec in recipe.inputs], recipe.attrs))
        if key not in self._probes:
            self._probes[key] = self._run(recipe)
        return self._probes[key]

    def _run(self, recipe: Recipe, pattern: Pattern = "signed") -> Run | None:
        """None unless the op accepts the call, and it is within the limits."""
        if any(math.prod(spec.shape) > MAX_WORK for _, spec in recipe.inputs):
            return None
        rng = np.random.default_rng(0)
        try:
            run = Run.of(self.op, recipe.arrays(pattern, rng), recipe.attrs)
            tensors = members(run.call.inputs) + members(run.call.outputs)
            if _work(run) > MAX_WORK or not all(
                0 < n <= MAX_AXIS for x in tensors for n in x.shape
            ):
                return None
            if not self.is_gradient:
                return run
            gradient = gradient_of(self.op)
            cotangents = {
                slot.name: [
                    convert(
                        np.asarray(rng.uniform(0.5 if pattern == "near one" else -1, 1, y.shape)),
                        y.dtype,
                    )
                    for y in run.call.outputs[name]
                ]
                for name, slot in gradient.upstream.items()
                if name in run.call.outputs
            }
            return Run.of(gradient, run.arrays | cotangents, recipe.attrs)
        except GraphOpsError:
            return None


def _work(run: Run) -> float:
    costs = (x.primitive.cost(x) / 2 for x in run.nodes if isinstance(x.primitive, HEAVY))
    return max([1, *costs, *(x.size for x in run.nodes + members(run.call.inputs))])


def _identical(a: BySlot[Array], b: BySlot[Array]) -> bool:
    return all(x.tobytes() == y.tobytes() for x, y in zip(members(a), members(b)))


def _noise_of(*dtypes: DType) -> float:
    return max([LEAST_NOISE, *(float(ml_dtypes.finfo(d).eps) for d in dtypes if is_float(d))])


def _shaken(run: Run, noise: float) -> Run:
    """With each float input moved by about a rounding, which also breaks ties."""
    rng = np.random.default_rng(1)

    def shake(x: Array) -> Array:
        wide = x.astype(float64)
        return np.asarray(wide + noise * rng.uniform(-1, 1, x.shape) * (np.abs(wide) + noise))

    arrays = run.arrays.items()
    return run.given({s: [shake(x) if is_float(x.dtype) else x for x in xs] for s, xs in arrays})


def _at_least_typical(sizes: Array) -> Array:
    """One element's may be small by chance."""
    finite = sizes[np.isfinite(sizes)]
    return np.maximum(sizes, finite.mean() if finite.size else 0)


@np.errstate(all="ignore")
def _gross_error(run: Run, got: BySlot[Array], dtype: DType) -> str:
    """An element of `got` that rounding cannot explain, in words, if there is one.

    What rounding explains is measured: by how far the float64 result moves when the inputs are
    shaken either way, and by how far from it the unmutated op is when it rounds every step
    (in float32, that is when it sums serially).
    """
    if _identical(got, run.results()):
        return ""
    noise = _noise_of(dtype, *(x.dtype for x in members(run.arrays)))
    exact = run.in_float64()
    sound = [_shaken(run, side * noise).in_float64() for side in (-1, 1)]
    sound.append((RoundedSteps() if is_narrow(dtype) else Summation("serial", float32))(run))
    for slot, ys in got.items():
        for position, y in enumerate(ys):
            right, others = exact[slot][position], [each[slot][position] for each in sound]
            if is_float(y.dtype):
                spread = np.max([np.abs(other.astype(float64) - right) for other in others], 0)
                allowed = _at_least_typical(spread)
                allowed += _noise_of(dtype, y.dtype) * _at_least_typical(np.abs(right))
                allowed += float(ml_dtypes.finfo(y.dtype).tiny)
                is_near = np.abs(y.astype(float64) - right) <= MARGIN * allowed
                is_wrong = np.isfinite(allowed) & ~is_near
            else:
                is_wrong = (y != right) & np.all([other == right for other in others], 0)
            if is_wrong.any():
                at = np.unravel_index(is_wrong.argmax(), y.shape)
                return (
                    f"{slot}{[*map(int, at)]} is {y[at].item():.6g}, not {right[at].item():.6g} "
                    f"({is_wrong.sum():,} of {y.size:,} elements are wrong)"
                )
    return ""
