"""The symbolic sizes of an exported graph, as values of a Program."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from ... import formula as f
from ... import ops
from ..._errors import Unsupported
from ..._program.variable import Variable
from .table import Size


def _variable(x: Size) -> Any:
    if isinstance(x, Variable):
        return x
    return ops.fill_constant(value=x, dtype=f.int64 if isinstance(x, int) else f.float64)


def _real(x: Size) -> Any:
    return _variable(x)._as(f.float64)


# By the name of the SymPy function.
_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Max": lambda *xs: reduce(ops.maximum, map(_variable, xs)),
    "Min": lambda *xs: reduce(ops.minimum, map(_variable, xs)),
    "Pow": lambda x, power: math.prod([x] * power) if power > 0 else _real(x) ** power,
    "FloatPow": lambda x, power: _real(x) ** power,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "IntTrueDiv": lambda x, y: _real(x) / y,
    "FloatTrueDiv": lambda x, y: _real(x) / y,
    "ToFloat": _real,
    "TruncToInt": lambda x: x.astype(f.int64),
    "FloorToInt": lambda x: ops.floor(x).astype(f.int64),
    "CeilToInt": lambda x: ops.ceil(x).astype(f.int64),
    "OpaqueUnaryFn_sqrt": lambda x: ops.sqrt(_real(x)),
}


class Sizes:
    """Works out each size from those of the inputs."""

    def __init__(self) -> None:
        self._known: dict[Any, Size] = {}
        self._axes: dict[Any, tuple[Variable, int]] = {}
        self._free: list[tuple[Any, Variable, int]] = []

    def learn(self, x: Variable, like: torch.Tensor) -> None:
        for axis, size in enumerate(like.shape):
            if isinstance(size, torch.SymInt):
                self._axes.setdefault(size.node.expr, (x, axis))
            if fixed(size) < 0:
                self._free.append((size, x, axis))

    def require_free(self) -> None:
        """A decomposition that reads a size as a number fixes it in the whole graph."""
        for size, x, axis in self._free:
            if fixed(size) >= 0:
                raise Unsupported(f"it fixes axis {axis} of {x.name}, so that cannot be dynamic")

    def __call__(self, number: Any) -> Size:
        return number if isinstance(number, int | float) else self._value(number.node.expr)

    def _value(self, expression: Any) -> Size:
        if expression.is_number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._known:
            self._known[expression] = self._computed(expression)
        return self._known[expression]

    def _computed(self, expression: Any) -> Size:
        if expression in self._axes:
            x, axis = self._axes[expression]
            return ops.shape(x)[axis]._as(f.int64)
        if (function := _FUNCTIONS.get(type(expression).__name__)) is None:
            raise Unsupported(f"the number {expression}, which the inputs' sizes do not give")
        return function(*map(self._value, expression.args))


def fixed(size: Any) -> int:
    """-1 for a size that the feed decides."""
    return int(size) if isinstance(size, int) or size.node.expr.is_number else -1
