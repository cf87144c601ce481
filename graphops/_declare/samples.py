"""Sample cases: the seeds from which an op's tests are generated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._dtypes import DType, as_dtype


@dataclass(frozen=True)
class Draw:
    """Random values in [low, high). Without a dtype they take the one under test."""

    shape: tuple[int, ...]
    low: float | None = None
    high: float | None = None
    dtype: DType | None = None


def draw(
    shape: Sequence[int],
    low: float | None = None,
    high: float | None = None,
    dtype: DType | str | None = None,
) -> Draw:
    """A sample input with its own range or dtype: `draw((4,), 0, 7)` indexes an axis of 7."""
    return Draw(tuple(shape), low, high, None if dtype is None else as_dtype(dtype))


@dataclass(frozen=True)
class Sample:
    """Each input is None, a Draw, an array, or a list of these for a list slot."""

    inputs: tuple[Any, ...]
    attrs: dict[str, Any]


def sample(*inputs: Any, **attrs: Any) -> Sample:
    """One call of the op. An input is a shape tuple, a `draw`, a fixed array, or None.

    A list slot takes a list of these.
    """
    attrs = {name.removesuffix("_"): value for name, value in attrs.items()}
    return Sample(tuple(map(_as_input, inputs)), attrs)


def _as_input(spec: Any) -> Any:
    if isinstance(spec, list | tuple) and all(isinstance(size, int) for size in spec):
        return draw(spec)
    return [_as_input(member) for member in spec] if isinstance(spec, list) else spec
