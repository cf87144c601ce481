"""Values that are computed from weights once, and again only when those change.

The plans for different shapes share them. One is freed with any of its weights, or with the last
plan that reads it.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from graphops.backend import Graph, Runner
from graphops.formula import Array

from ..schedule.layout import Buffer
from ..schedule.plan import Plan
from .launch import Launch
from .pool import POOL
from .table import Kernels, Table


class _Recipe:
    # Neither this nor a watcher runs Python code, in which a KeyboardInterrupt would be lost.
    __del__ = property(attrgetter("values.clear"))

    def __init__(self, key: Hashable, make: Callable[[Sequence[Array]], Array]) -> None:
        self.key, self.make = key, make
        # By the identities of the weights: the value, and the watchers that remove it.
        self.values: dict[tuple[int, ...], tuple[Array, object]] = {}


_RECIPES: weakref.WeakValueDictionary[Hashable, _Recipe] = weakref.WeakValueDictionary()


class Prepared(NamedTuple):
    recipe: _Recipe
    positions: tuple[int, ...]

    def value(self, inputs: Sequence[Array]) -> Array:
        weights, values = [inputs[i] for i in self.positions], self.recipe.values
        key = tuple(map(id, weights))
        if (entry := values.get(key)) is None:
            watchers = [weakref.ref(x, partial(values.pop, key)) for x in weights]
            entry = values[key] = self.recipe.make(weights), watchers
        return entry[0]


def _shared(key: Hashable, make: Callable[[Sequence[Array]], Array]) -> _Recipe:
    return _RECIPES.setdefault(key, _Recipe(key, make))


def is_preparation(launch: Launch) -> bool:
    """Whether it packs weights."""
    return all(x and x.is_constant for x, _ in launch.operands)


def prepare(
    plan: Plan, launches: Sequence[Launch], kernels: Kernels, compile: Callable[[Graph], Runner]
) -> dict[Buffer, Prepared]:
    """The folded and packed constants that runs read. One that is only packed is not kept."""
    known = {
        buffer: Prepared(
            _shared(x.key, partial(_fold, cache(partial(compile, x.graph)))), x.positions
        )
        for buffer, x in plan.folded.items()
    }
    positions = {buffer: i for i, buffer in enumerate(plan.inputs)}
    for launch in filter(is_preparation, launches):
        (source, offset), (packed, _) = launch.operands
        assert source and packed
        folded, own = known.get(source) or (None, (positions[source],))
        walks = tuple(map(tuple, launch.walks))
        key = launch.source, offset, tuple(launch.sizes), walks, folded and folded.key
        known[packed] = Prepared(_shared(key, partial(_pack, launch, kernels, folded)), own)
    read = {x for launch in launches if not is_preparation(launch) for x, _ in launch.operands}
    return {buffer: x for buffer, x in known.items() if buffer in read}


def _fold(runner: Callable[[], Runner], weights: Sequence[Array]) -> Array:
    result: Array = runner()(weights)[0]
    return result


def _pack(
    launch: Launch, kernels: Kernels, folded: _Recipe | None, weights: Sequence[Array]
) -> Array:
    source, packed = (x for x, _ in launch.operands if x)
    table = Table([[launch]], [source, packed], kernels)
    result = POOL.empty((packed.size,), packed.dtype, packed.nbytes)
    table.run([folded.make(weights) if folded else weights[0], result], 0, table.starts[-1])
    return result
