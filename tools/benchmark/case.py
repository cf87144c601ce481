"""What a case is, and its inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    """Normal values, passed through `then`. A `weight` is stored once where it takes no update."""

    shape: Shape
    then: Callable[[Array], Array] = lambda x: x
    weight: bool = False
    takes_gradient: bool = True


def weight(*shape: int) -> Input:
    return Input(shape, lambda x: x * 0.05, weight=True)


def positive(*shape: int) -> Input:
    return Input(shape, lambda x: abs(x) + 0.1)


def indices(limit: int, *shape: int) -> Input:
    return Input(
        shape, lambda _: np.random.default_rng(0).integers(0, limit, shape), takes_gradient=False
    )


def flags(share: float, *shape: int) -> Input:
    return Input(
        shape, lambda _: np.random.default_rng(0).random(shape) < share, takes_gradient=False
    )


@cache
def _normal_values() -> Array:
    # A prime count, so that no two rows are alike.
    return np.random.default_rng(0).standard_normal(1_000_003, np.float32)


def normal(shape: Shape, seed: int) -> Array:
    return np.resize(np.roll(_normal_values(), -seed * 38_197), math.prod(shape)).reshape(shape)


@dataclass(frozen=True)
class Case:
    """`function(backend, *inputs)` returns a list of results.

    With `gradient`, the inputs' gradients for a fixed upstream gradient follow the one result.
    With `state`, the leading results replace that many inputs, as with parameters.
    `traffic` is the bytes that must be moved, where these are not all inputs and results.
    `flops` counts the terms of products. A `random` case agrees in its spread alone.
    """

    function: Callable[..., list[Any]]
    given: Sequence[Shape | Input]
    dtype: str = "float32"
    group: str = "ops"
    gradient: bool = False
    state: int = 0
    traffic: int = 0
    flops: float = 0
    scale: float = 1.0
    random: bool = False

    @property
    def inputs(self) -> list[Input]:
        return [x if isinstance(x, Input) else Input(x) for x in self.given]

    def arrays(self) -> list[Array]:
        """Each backend casts those that are floats to `dtype`."""
        return [x.then(normal(x.shape, i) * self.scale) for i, x in enumerate(self.inputs)]

    def sources(self, values: Sequence[Any]) -> list[Any]:
        """Of one value for each input, those whose gradients are wanted."""
        return [y for x, y in zip(self.inputs, values) if x.takes_gradient]

    def upstream(self, shape: Sequence[int]) -> Array:
        return normal(tuple(shape), len(self.given))
