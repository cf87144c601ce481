"""Sample cases: the seeds from which an op's tests are generated."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._arguments import entry_point
from .._dtypes import Array, DType, as_dtype, convert
from .._errors import BadValue


def _operator(function: Callable[[int, int], int], *, reflected: bool = False) -> Any:
    def method(self: "Size", other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        named = {name: x for each in (a, b) for name, x in named_in(each).items()}
        return Size(lambda sizes: function(value_at(a, sizes), value_at(b, sizes)), named)

    return method


class Size(int):
    """A number in a sample that follows from named sizes. `named` has their declared values."""

    formula: Callable[[Mapping[str, int]], int]
    named: dict[str, int]
    # Empty unless it is one of them, as it is.
    name = ""

    def __new__(cls, formula: Callable[[Mapping[str, int]], int], named: dict[str, int]) -> Self:
        self = super().__new__(cls, formula(named))
        self.formula, self.named = formula, named
        return self

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __floordiv__ = _operator(operator.floordiv)

    def __neg__(self) -> int:
        return self * -1  # type: ignore[no-any-return]


def size(name: str, value: int) -> int:
    """A size with a name, for the shapes, index ranges and attributes of samples.

    Tests vary it everywhere at once. It takes `+ - * //`, as in `(batch, groups * channels)`.
    """
    if not (isinstance(name, str) and name.isidentifier() and type(value) is int and value >= 0):
        raise BadValue(f"a size is a name such as 'heads' and a count, got {name!r} and {value!r}")
    return named_size(name, value)


def named_size(name: str, value: int) -> Size:
    result = Size(operator.itemgetter(name), {name: value})
    result.name = name
    return result


def named_in(number: int) -> dict[str, int]:
    return number.named if isinstance(number, Size) else {}


def value_at(number: int, sizes: Mapping[str, int]) -> int:
    return number.formula({**number.named, **sizes}) if isinstance(number, Size) else number


@dataclass(frozen=True)
class Draw:
    """Random values in [low, high). Without a dtype they take the one under test."""

    shape: tuple[int, ...]
    low: float | None = None
    high: float | None = None
    dtype: DType | None = None
    then: Callable[[Array], Array] | None = None

    def finished(self, values: Array) -> Array:
        if self.then is None:
            return values
        # Every input is also tried with no axis, which functions such as `np.sort` refuse.
        shaped = np.reshape(self.then(np.atleast_1d(values)), values.shape)
        return convert(shaped, values.dtype)


@entry_point
def draw(
    shape: Sequence[int],
    low: float | None = None,
    high: float | None = None,
    dtype: DType | str | None = None,
    *,
    then: Callable[[Array], Array] | None = None,
) -> Draw:
    """A sample input with its own range or dtype: `draw((4,), 0, 7)` indexes an axis of 7.

    `then` gives the drawn values a structure that the op needs at any size, as `np.sort` does.
    """
    return Draw(tuple(shape), low, high, None if dtype is None else as_dtype(dtype), then)


@dataclass(frozen=True)
class Sample:
    """Each input is None, a Draw, an array, or a list of these for a list slot."""

    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    # For a derived one, which of the op's samples it comes from.
    origin: int = 0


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
