"""Scalar code in the C that every target speaks. Each target's prelude defines the functions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphops.backend import DTYPES, Map, identity, is_narrow, saturating_type, scalars
from graphops.formula import DType, bool_, float32, is_float

from .schedule.steps import Value

TYPES = {dtype: row.c_name for dtype, row in DTYPES.items()}


def memory_type(dtype: DType) -> str:
    return "u8" if dtype == bool_ else TYPES[dtype]


def cast(x: str, source: DType, target: DType) -> str:
    if source == target:
        return x
    if is_narrow(source):
        return cast(f"{TYPES[source]}_to_f32({x})", float32, target)
    if target == bool_:
        return f"{x} != 0"
    if is_narrow(target):
        is_exact_in_f32 = np.can_cast(source, float32)
        return f"f32_to_{TYPES[target]}({x if is_exact_in_f32 else f'round_to_odd({x})'})"
    if is_float(source) and not is_float(target):
        return f"{TYPES[source]}_to_{TYPES[saturating_type(target)]}({x})"
    return f"({TYPES[target]}){x}"


def expression(value: Value, args: Sequence[str], types: Sequence[DType]) -> str:
    """A cast or a map, given the spellings and the types of its arguments."""
    if value.kind == "cast":
        return cast(args[0], types[0], value.dtype)
    function, dtype = value.detail, types[-1]
    assert isinstance(function, Map)
    if dtype == bool_ and function in _ON_BOOLS:
        return _ON_BOOLS[function].format(*args)
    if function.c:
        return function.c.format(*args)
    return f"{function.name}_{TYPES[dtype]}({', '.join(args)})"


_ON_BOOLS = {scalars.not_: "!{0}", scalars.maximum: "{0} | {1}", scalars.minimum: "{0} & {1}"}


class Reducer(NamedTuple):
    """How to combine values: `part` takes a block of them, and `total` takes the parts.

    Floats are compared as ordered integers, in which NaN wins: a NaN-aware select would be
    vectorised into one that loses it.
    """

    part: str
    total: str
    start: str
    operator: str
    enter: str = "{}"
    leave: str = "{}"

    @property
    def name(self) -> str:
        """Tells apart the ways to combine totals."""
        words = {"+": "sum", "*": "prod", "|": "any", "&": "all"}
        return f"{words.get(self.operator, self.operator)}_{self.total}"

    @property
    def part_name(self) -> str:
        return self._replace(total=self.part).name

    def combine(self, a: str, b: str) -> str:
        """A statement that folds `b` into `a`. It may evaluate `b` twice."""
        if self.operator in ("max", "min"):
            return f"{a} = {b} {'>' if self.operator == 'max' else '<'} {a} ? {b} : {a};"
        return f"{a} {self.operator}= {b};"


def reducer(combiner: str, dtype: DType) -> Reducer:
    own = memory_type(dtype)
    if combiner in ("sum", "prod"):
        start, operator = ("0", "+") if combiner == "sum" else ("1", "*")
        return Reducer(own, "f64" if is_float(dtype) else own, start, operator)
    if dtype == bool_:
        return Reducer(own, own, *(("0", "|") if combiner == "max" else ("1", "&")))
    if not is_float(dtype):
        return Reducer(own, own, _extreme(combiner, dtype), combiner)
    key = np.dtype(f"i{dtype.itemsize}")
    enter, leave = f"{combiner}_key_{own}({{}})", f"from_key_{own}({{}})"
    return Reducer(TYPES[key], TYPES[key], _extreme(combiner, key), combiner, enter, leave)


def _extreme(combiner: str, dtype: DType) -> str:
    value = identity("max" if combiner == "max" else "min", dtype)
    # C has no negative literals, and the lowest value's magnitude does not fit. A hexadecimal
    # literal is unsigned if it has to be.
    return f"({value + 1} - 1)" if value < 0 else f"{value:#x}"
