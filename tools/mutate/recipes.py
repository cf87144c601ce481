"""Calls to try, made from an op's samples. Nothing here is shared with the checker's cases."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args, get_origin

import numpy as np

from graphops._arguments import alternatives
from graphops._declare.attributes import Attribute
from graphops._declare.opdef import OpDef
from graphops._declare.samples import Draw, Sample
from graphops._declare.slots import BySlot, Slot
from graphops._dtypes import Array, DType, bool_, convert, float32, int64, is_float, is_integer
from graphops._runtime.feeds import as_array

Pattern: TypeAlias = Literal["signed", "near one", "wide", "sparse", "non-finite"]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)
# An input's position and one of its axes, or an attribute's name and a position in its value.
Site: TypeAlias = tuple[int | str, int]
# Stands for an axis in the site of an input that is one integer, such as the end of a range.
VALUE = -1
# Sizes that change together.
Group: TypeAlias = tuple[Site, ...]


@dataclass(frozen=True, eq=False)
class Recipe:
    op: OpDef
    dtype: DType
    inputs: tuple[tuple[Slot, Draw | Array], ...]
    attrs: dict[str, Any]

    @staticmethod
    def of(op: OpDef, sample: Sample, dtype: DType) -> "Recipe":
        inputs = tuple(
            (slot, spec if isinstance(spec, Draw) else as_array(spec))
            for slot, given in zip(op.inputs, sample.inputs)
            if given is not None
            for spec in (given if isinstance(given, list) else [given])
        )
        attrs = op.parse_attrs(sample.attrs)
        if all(slot.dtypes for slot in op.inputs):
            attrs |= dict.fromkeys([a.name for a in op.attributes if a.is_dtype][:1], dtype)
        return Recipe(op, dtype, inputs, attrs)

    def sizes(self) -> dict[Site, int]:
        found: dict[Site, int] = {}
        for position, (_, spec) in enumerate(self.inputs):
            found |= {(position, axis): int(size) for axis, size in enumerate(spec.shape)}
            if not isinstance(spec, Draw) and spec.size == 1 and is_integer(spec.dtype):
                found[position, VALUE] = spec.item()
        for name, value in self.attrs.items():
            items = enumerate(value if isinstance(value, tuple) else (value,))
            found |= {(name, i): item for i, item in items if type(item) is int}
        return {site: size for site, size in found.items() if size > 0}

    def groups(self) -> list[Group]:
        """Guesses at which sizes are tied. The op refuses the wrong ones."""
        sizes = self.sizes()
        axes = [site for site in sizes if isinstance(site[0], int)]
        found: list[Group] = []
        for size in dict.fromkeys(sizes.values()):
            equal = tuple(site for site in axes if sizes[site] == size)
            found += [equal, tuple(site for site in sizes if sizes[site] == size)]
            if size > 1:
                found.append(tuple(site for site in axes if sizes[site] % size == 0))
            if size > 1 and len(equal) <= 4:
                found += itertools.combinations(equal, 2)
        return [*dict.fromkeys(filter(None, found + [(site,) for site in sizes]))]

    def resized(self, group: Group, size: int) -> "Recipe":
        """The group's smallest size becomes `size`, and the others keep their ratio to it."""
        sizes = self.sizes()
        old = min(sizes[site] for site in group)
        new = {site: sizes[site] // old * size for site in group}
        inputs = []
        for position, (slot, spec) in enumerate(self.inputs):
            shape = tuple(new.get((position, axis), int(n)) for axis, n in enumerate(spec.shape))
            if (position, VALUE) in new:
                spec = np.full(shape, new[position, VALUE], spec.dtype)
            elif not isinstance(spec, Draw):
                spec = spec[np.ix_(*(np.arange(n) % own for n, own in zip(shape, spec.shape)))]
            elif spec.high == old and not is_float(self._dtype_of(slot, spec)):
                # These are indices into the resized axis.
                spec = replace(spec, shape=shape, low=spec.low and max(spec.low, -size), high=size)
            else:
                spec = replace(spec, shape=shape)
            inputs.append((slot, spec))
        attrs = {
            name: tuple(new.get((name, i), item) for i, item in enumerate(value))
            if isinstance(value, tuple)
            else new.get((name, 0), value)
            for name, value in self.attrs.items()
        }
        return replace(self, inputs=tuple(inputs), attrs=attrs)

    def varied(self, attribute: Attribute) -> Iterator["Recipe"]:
        """With other values of the attribute."""
        value = self.attrs[attribute.name]
        values = list(self.op.special.get(attribute.name, ()))
        for option in alternatives(attribute.annotation):
            if get_origin(option) is Literal:
                values += get_args(option)
            values += {bool: [True, False], int: [0, 1, 2, -1], float: [0.25, 0.75]}.get(option, [])
        if isinstance(value, tuple) and all(type(item) is int for item in value):
            values += [tuple(item + 1 for item in value), value[::-1]]
        for other in values:
            if repr(other) != repr(value):
                yield replace(self, attrs=self.attrs | {attribute.name: other})

    def arrays(self, pattern: Pattern, rng: np.random.Generator) -> BySlot[Array]:
        arrays: BySlot[Array] = {}
        for slot, spec in self.inputs:
            dtype = self._dtype_of(slot, spec)
            if isinstance(spec, Draw):
                domain = slot.domain or (None if slot.dtypes else self.op.domain)
                low, high = domain or (-math.inf, math.inf)
                low = low if spec.low is None else spec.low
                high = high if spec.high is None else spec.high
                spec = spec.finished(_values(spec.shape, dtype, low, high, pattern, rng))
            arrays.setdefault(slot.name, []).append(convert(np.asarray(spec), dtype))
        return arrays

    def _dtype_of(self, slot: Slot, spec: Draw | Array) -> DType:
        if isinstance(spec, Draw) and spec.dtype is not None:
            return spec.dtype
        allowed = slot.dtypes or (self.dtype,)
        own = () if isinstance(spec, Draw) or is_float(spec.dtype) else (spec.dtype,)
        return next(d for d in (*own, self.dtype, int64, float32, allowed[0]) if d in allowed)


def _values(
    shape: tuple[int, ...],
    dtype: DType,
    low: float,
    high: float,
    pattern: Pattern,
    rng: np.random.Generator,
) -> Array:
    """Values in [low, high)."""
    unit, rare = rng.random(shape), 1 / max((2, *shape))
    if dtype == bool_:
        return unit < {"near one": 1 - rare, "sparse": rare}.get(pattern, 0.5)
    is_free = (low, high) == (-math.inf, math.inf)
    if is_free and pattern == "sparse":
        return 1 * (unit < rare)
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        reach = max(100, 2 ** (limits.bits * 5 // 8)) if pattern == "wide" else 9
        if is_free and pattern == "near one":
            return rng.integers(1, 4, shape)
        low = max(low if low > -math.inf else min(high, 0) - reach, limits.min)
        high = min(high if high < math.inf else max(low, 0) + reach, limits.max)
        return rng.integers(math.ceil(low), max(math.ceil(high), math.ceil(low) + 1), shape)
    if is_free and pattern == "near one":
        return 0.98 + 0.04 * unit
    if is_free and pattern == "non-finite":
        return np.where(unit < 0.3, rng.choice([np.nan, np.inf, -np.inf], shape), unit)
    reach = 30 if pattern == "wide" else 2
    low = low if low > -math.inf else min(high, 0) - reach
    high = high if high < math.inf else max(low, 0) + reach
    # The margins keep a value inside once it is rounded.
    return low + (high - low) * (0.02 + 0.96 * unit)
