"""Running a foreign kernel in ways that expose its use of memory, and its state."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, takewhile
from typing import Any, NamedTuple

import numpy as np

from ..._declare.gradient import GradientDef
from ..._declare.slots import BySlot, members
from ..._dtypes import Array
from ..._errors import GraphOpsError
from ..._runtime.memory import HostMemory
from ..._runtime.place import BufferKernel, Place, Runner
from ..._runtime.stepwise import has_kernel, kernel_name
from .._cases.values import DUPLICATES
from .._oracle.compare import Verdict
from .buffers import HUGE, GuardedBuffers, Layout, unwritten
from .invocation import Invocation, run
from .judge import judge_results
from .report import OWN_RANDOMNESS
from .watch import watcher

# By case id. Colliding indices are where updates race.
REPEATS = {"sample0": 32, DUPLICATES: 512}
FIRST_REPEATS = 8
# From this many elements on, a call gets fewer layouts: the small ones have tried the rest.
LARGE = 20_000
UNSTEADY = "the same call gives different results, as in a race"


class Fault(AssertionError):
    """The kernel's values are wrong in some circumstance, which the verdict names."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.problem)
        self.verdict = verdict


def skip_reason(place: Place, invocation: Invocation) -> str:
    """Why the place's kernel cannot be judged on this invocation, if it cannot."""
    call = invocation.call
    if not has_kernel(place, call):
        return f"it needs a {kernel_name(call)} kernel"
    op, draws_its_own = call.definition, place._draws_its_own
    if isinstance(op, GradientDef):
        # An intermediate output, such as a mask, tells a gradient kernel what was drawn.
        draws_its_own &= not any(slot.is_intermediate for slot in op.forward.outputs)
    else:
        draws_its_own |= bool(place.buffer_kernel(call))
    if invocation.effects.draws and draws_its_own:
        return OWN_RANDOMNESS
    return ""


def probe(
    place: Place,
    invocation: Invocation,
    wanted: Collection[str] | None = None,
    runner: Runner | None = None,
    repeats: int = 1,
    in_place: bool = False,
    seconds: float = math.inf,
) -> BySlot[Array]:
    """The place's results. Raises if a foreign kernel misuses memory or keeps state."""
    if kernel := place.buffer_kernel(invocation.call):
        return Probe(place, kernel, invocation, wanted, repeats, in_place).results(seconds)
    return run(place, invocation, wanted, runner)


class Variation(NamedTuple):
    """Another way to make a call, which should give what the `plain` way gave."""

    circumstance: str
    run: Callable[[str], BySlot[Array]]
    invocation: Invocation
    plain: BySlot[Array]
    # What a wrong result means, if that says more than the circumstance.
    cause: str = ""


class Probe:
    """Bits that differ between calls go to the oracle: a correct kernel may reorder its sums."""

    def __init__(
        self,
        place: Place,
        kernel: BufferKernel,
        invocation: Invocation,
        wanted: Collection[str] | None,
        repeats: int,
        in_place: bool,
    ) -> None:
        self.place, self.kernel, self.invocation = place, kernel, invocation
        self.wanted, self.repeats = wanted, repeats
        self.buffers = partial(GuardedBuffers, kernel, invocation, in_place=in_place)
        # Judging costs far more than a call, and many variations give the same bits.
        self._verdicts: list[tuple[Invocation, BySlot[Array], Verdict]] = []
        op = invocation.definition
        # The inputs that can take other values. Those of a gradient must agree with saved outputs.
        own = op.upstream.values() if isinstance(op, GradientDef) else None
        slots = own or [slot for slot in op.inputs if slot.dtypes is None and not slot.is_fixed]
        self.free = [slot.name for slot in slots if slot.name in invocation.arrays]

    def results(self, seconds: float) -> BySlot[Array]:
        """The results of the plain call, for the caller to judge."""
        invocation, buffers, start = self.invocation, self.buffers(), time.monotonic()

        def within(share: float, variations: Iterator[Variation]) -> Iterator[Variation]:
            return takewhile(lambda _: time.monotonic() - start < share * seconds, variations)

        first = buffers.run(invocation.arrays)
        for variation in within(1 / 3, self._same_call(buffers, first)):
            got = variation.run(variation.circumstance)
            if not self._same(got, first):
                self._blame(
                    variation, got, self._judge(invocation, first) | self._judge(invocation, got)
                )
        others = self._other_memory(first, buffers.written)
        for variation in within(1, chain(self._refilled(buffers, first), others)):
            try:
                got = variation.run(variation.circumstance)
            except NotImplementedError:
                # A kernel may decline a layout, and is still judged on the others.
                continue
            if not self._same(got, variation.plain):
                if self._judge(invocation, first).problem:
                    break
                self._blame(variation, got, self._judge(variation.invocation, got))
        buffers.require_intact(" from an earlier call")
        return self._selected(first)

    def _blame(self, variation: Variation, got: BySlot[Array], verdict: Verdict) -> None:
        if verdict.problem:
            is_steady = self._same(variation.run(variation.circumstance), got)
            if self.place._peer and self._is_as_good_as_peer(variation, got):
                return
            cause = (variation.cause or variation.circumstance) if is_steady else UNSTEADY
            count = sum(map(unwritten, members(variation.plain), members(got)))
            unset = f"; {count:,} of the outputs' elements were never written" if count else ""
            raise Fault(replace(verdict, problem=f"{cause}: {verdict.problem}{unset}"))

    def _is_as_good_as_peer(self, variation: Variation, got: BySlot[Array]) -> bool:
        """For some views PyTorch takes a less accurate path, or gives a wrong gradient."""
        selected, complete = self._selected(got), self.wanted is None
        return not judge_results(
            self.place, variation.invocation, selected, complete=complete, as_last_laid_out=True
        ).problem

    def _same_call(self, buffers: GuardedBuffers, first: BySlot[Array]) -> Iterator[Variation]:
        again = partial(buffers.run, self.invocation.arrays)
        repeat = Variation("when called again", again, self.invocation, first, UNSTEADY)
        # Enough to tell a race from what follows. The rest may be cut short for time.
        yield from [repeat] * min(self.repeats, FIRST_REPEATS)
        for way, cause in (
            (partial(again, poison=HUGE), "the result depends on what the outputs held before"),
            (partial(again, guard=HUGE), "the result depends on memory outside the inputs"),
        ):
            yield repeat._replace(run=way, cause=cause)
        yield from [repeat] * (self.repeats - FIRST_REPEATS)

    def _refilled(self, buffers: GuardedBuffers, first: BySlot[Array]) -> Iterator[Variation]:
        changed = {
            slot: [np.array(np.flip(x), order="C") for x in self.invocation.arrays[slot]]
            for slot in self.free
        }
        if other := self._altered(changed):
            text = "when the same buffers hold new values, as with a stale cache"
            fresh = self.buffers().run(other.arrays, "on other values")
            # A cache that knows only the shapes gives the old answer in fresh buffers too.
            plain = {} if self._same(fresh, first) else fresh
            buffers.require_intact(" from an earlier call")
            yield Variation(text, partial(buffers.run, other.arrays), other, plain)

    def _other_memory(self, first: BySlot[Array], written: set[str]) -> Iterator[Variation]:
        invocation, arrays = self.invocation, self.invocation.arrays
        # An input that the kernel overwrites cannot share its elements.
        read_only = [slot for slot in self.free if slot not in written]

        def same_values(text: str, buffers: GuardedBuffers) -> Variation:
            return Variation(text, partial(buffers.run, arrays), invocation, first)

        def new_values(
            text: str, buffers: GuardedBuffers, changed: BySlot[Array]
        ) -> Iterator[Variation]:
            if other := self._altered(changed):
                plain = self.buffers().run(other.arrays, "on other values")
                yield Variation(text, partial(buffers.run, other.arrays), other, plain)

        for output, source in self.kernel.in_place.items():
            if _types(invocation.outputs, output) == _types(arrays, source) != []:
                buffers = self.buffers(shared={output: source})
                yield same_values(f"with {output} in the memory of {source}", buffers)
        pairs = combinations(read_only, 2)
        for a, b in [(a, b) for a, b in pairs if _types(arrays, a) == _types(arrays, b)][:1]:
            buffers = self.buffers(shared={b: a})
            yield from new_values(f"with one tensor as {a} and {b}", buffers, {b: arrays[a]})
        layout: Layout
        if self.kernel.strided:
            fixed = {slot.name for slot in invocation.definition.inputs if slot.is_fixed}
            loose = [slot for slot in invocation.inputs if slot not in fixed]
            sides = loose, [slot for slot in invocation.outputs if slot in written]
            is_large = sum(x.size for x in members(arrays)) >= LARGE
            for layout in ("transposed", "stepped"):
                # Inputs and outputs take turns, or a flat loop over equal layouts would be right.
                for slots in filter(None, sides if is_large else [[s] for s in chain(*sides)]):
                    text = f"with {', '.join(slots)} as a {layout} view"
                    yield same_values(text, self.buffers(dict.fromkeys(slots, layout)))
            yield same_values("with each buffer one element off alignment", self.buffers("offset"))
            for slot in () if is_large else read_only:
                rows = [np.broadcast_to(x[:1] if x.ndim else x, x.shape) for x in arrays[slot]]
                text, buffers = (
                    f"with {slot} as a view of stride zero",
                    self.buffers({slot: "broadcast"}),
                )
                yield from new_values(text, buffers, {slot: [x.copy() for x in rows]})
        if watcher.get().survives_crashes and type(self.kernel.memory) is HostMemory:
            for layout, side in (("page end", "after"), ("page start", "before")):
                text = f"with a protected page just {side} each buffer"
                yield same_values(text, self.buffers(layout))

    def _altered(self, changed: BySlot[Array]) -> Invocation | None:
        """The invocation with other values, if the op takes them and gives the same shapes."""
        invocation = self.invocation
        if not changed or invocation.effects.reads_values:
            return None
        arrays = invocation.arrays | changed
        try:
            return Invocation(invocation.definition, arrays, invocation.attrs, invocation.traces)
        except GraphOpsError:
            return None

    def _selected(self, results: BySlot[Array]) -> BySlot[Array]:
        return {slot: results[slot] for slot in self.invocation.selected(self.wanted)}

    def _same(self, got: BySlot[Array], other: BySlot[Array]) -> bool:
        if not other:
            return False
        pairs = zip(members(self._selected(got)), members(self._selected(other)))
        return all(np.array_equal(_bits(a), _bits(b)) for a, b in pairs)

    def _judge(self, invocation: Invocation, results: BySlot[Array]) -> Verdict:
        selected, complete = self._selected(results), self.wanted is None
        for other, seen, verdict in self._verdicts:
            if other is invocation and self._same(results, seen):
                return verdict
        verdict = judge_results(self.place, invocation, selected, complete=complete)
        self._verdicts.append((invocation, results, verdict))
        return verdict


def _bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _types(tensors: BySlot[Any], slot: str) -> list[object]:
    return [(x.shape, x.dtype) for x in tensors.get(slot, ())]
