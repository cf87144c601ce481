"""Values that are computed from weights once, and again only when those change.

The plans for different shapes share them. One is freed with any of its weights, or with the last
plan that reads it.
"""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from graphops.backend import Graph, Runner
from graphops.formula import Array

from ..schedule.constants import Folded
from ..schedule.layout import Numbered
from .launch import Launch
from .packing import Flagged
from .pool import POOL
from .table import Kernels, Table, encoded


class _Recipe:
    # Neither this nor a watcher runs Python code, in which a KeyboardInterrupt would be lost.
    __del__ = property(attrgetter("values.clear"))

    def __init__(self, key: Hashable, make: Callable[[Sequence[Array]], Any]) -> None:
        self.key, self.make = key, make
        # By the identities of the weights: the value, and the watchers that remove it.
        self.values: dict[tuple[int, ...], tuple[Any, object]] = {}

    def __call__(self, weights: Sequence[Array]) -> Any:
        key = tuple(map(id, weights))
        if (entry := self.values.get(key)) is None:
            watchers = [weakref.ref(x, partial(self.values.pop, key)) for x in weights]
            entry = self.values[key] = self.make(weights), watchers
        return entry[0]


_RECIPES: weakref.WeakValueDictionary[Hashable, _Recipe] = weakref.WeakValueDictionary()


class Prepared(NamedTuple):
    recipe: _Recipe
    positions: tuple[int, ...]

    def value(self, inputs: Sequence[Array] | Mapping[int, Array]) -> Any:
        return self.recipe([*map(inputs.__getitem__, self.positions)])


def _shared(key: Hashable, make: Callable[[Sequence[Array]], Any]) -> _Recipe:
    return _RECIPES.setdefault(key, _Recipe(key, make))


def together(parts: Sequence[Prepared]) -> Prepared:
    """The list of their values, which a run then looks up at once."""
    positions = tuple([i for part in parts for i in part.positions])

    def make(weights: Sequence[Array]) -> list[Array]:
        inputs = dict(zip(positions, weights))
        return [part.value(inputs) for part in parts]

    return Prepared(_shared(tuple(parts), make), positions)


def folding(x: Folded, compile: Callable[[Graph], Runner]) -> Prepared:
    return Prepared(_shared(x.key, partial(_fold, cache(partial(compile, x.graph)))), x.positions)


def is_preparation(launch: Launch) -> bool:
    """Whether it packs weights."""
    return all(x and x.is_constant for x, _ in launch.operands)


class Packing:
    """A launch that packs the buffer numbered `source` into `result`."""

    def __init__(self, launch: Launch) -> None:
        (source, _), (result, _) = launch.operands
        assert isinstance(source, Numbered) and result
        self.source, self.result, self._launch = source.number, result, launch
        self._recipes: dict[_Recipe | None, _Recipe] = {}

    def of(self, source: Prepared | int, kernels: Kernels) -> Prepared:
        """For a folded constant, or for the input at a position."""
        folded, positions = (None, (source,)) if isinstance(source, int) else source
        if folded not in self._recipes:
            launch = self._launch
            sizes = launch.operands[0].offset, tuple(launch.sizes), *map(tuple, launch.walks)
            key = launch.source, isinstance(self.result, Flagged), sizes, folded and folded.key
            self._recipes[folded] = _shared(key, partial(_pack, launch, kernels, folded))
        return Prepared(self._recipes[folded], positions)


def _fold(runner: Callable[[], Runner], weights: Sequence[Array]) -> Array:
    result: Array = runner()(weights)[0]
    return result


def _pack(
    launch: Launch, kernels: Kernels, folded: _Recipe | None, weights: Sequence[Array]
) -> Array:
    source, packed = (x for x, _ in launch.operands if x)
    own = encoded(launch, lambda x: (int(x is not source), 0), kernels)
    table = Table([([own], [(0, 0), (1, 0)])], kernels)
    result = POOL.empty((packed.size,), packed.dtype, packed.nbytes)
    values = folded.make(weights) if folded else weights[0]
    table.run([values, result], 0, table.starts[-1])
    if isinstance(packed, Flagged):
        result[-1] = np.isfinite(values).all()
    return result
