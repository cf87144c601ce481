"""The sizes that a kernel supports, as its author states them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample, Size
from ..._errors import BadValue, unknown_name
from .sizes import Sizes, declared_sizes, numbers_of, samples_of, sizes_in, template


@dataclass(frozen=True)
class Support:
    """The values, in order, that are allowed for a named size or for an axis such as `X[-1]`."""

    limits: tuple[tuple[str, Sequence[int]], ...] = ()

    @staticmethod
    def of(op: OpDef, sizes: Mapping[str, Any]) -> "Support":
        known: set[str] = set()
        for origin in range(len(samples_of(op)) if sizes else 0):
            sample = template(op, origin)
            known |= {*declared_sizes(op, sample), *_labelled(op, sample)}
        for name in sizes.keys() - known:
            raise unknown_name(f"size of {op.type}", name, known)
        return Support(tuple((name, allowed_values(name, x)) for name, x in sizes.items()))

    def by_name(self, op: OpDef, sample: Sample) -> dict[str, Sequence[int]]:
        """The limits, under the names that a template has for their sizes."""
        numbers = _labelled(op, sample)
        names = {label: x.name for label, x in numbers.items() if isinstance(x, Size)}
        return {names.get(key, key): values for key, values in self.limits}

    def nearest(self, op: OpDef, sample: Sample, sizes: Sizes) -> Sizes:
        """Each size rounded up to a supported one, or else down."""
        limits = self.by_name(op, sample) if self.limits else {}
        return {k: nearest(limits[k], x) if k in limits else x for k, x in sizes.items()}

    def objection(self, op: OpDef, sample: Sample) -> str:
        """Why a sample in plain numbers is not supported, if it is not."""
        numbers = sizes_in(op, sample) | _labelled(op, sample) if self.limits else {}
        for name, values in self.limits:
            if name in numbers and numbers[name] not in values:
                return f"{name} is {numbers[name]:,}, and the kernel supports {spelt(values)}"
        return ""


def _labelled(op: OpDef, sample: Sample) -> dict[str, int]:
    """With each axis in both spellings."""
    numbers = numbers_of(op, sample)
    for slot, spec in zip(op.inputs, sample.inputs):
        for axis, size in enumerate(spec.shape if isinstance(spec, Draw) else ()):
            numbers[f"{slot.name}[{axis}]"] = size
    return numbers


def nearest(values: Sequence[int], size: int) -> int:
    return values[min(bisect_left(values, size), len(values) - 1)]


def allowed_values(name: str, given: Any) -> Sequence[int]:
    """From a range, a number, a collection of them, or text: `64,128` or `16,32,...,8192`."""
    values = [given] if isinstance(given, int) else given
    if isinstance(given, str):
        text = given.replace(" ", "")
        if run := re.fullmatch(r"(\d+),(\d+),(?:\.\.\.|…),(\d+)", text):
            first, second, last = map(int, run.groups())
            values = range(first, last + 1, second - first) if second > first else None
        else:
            values = [int(x) if x.isdecimal() else x for x in text.split(",")]
    if isinstance(values, range) and values and values.step > 0 and values.start >= 0:
        return values
    listed = [*values] if isinstance(values, Iterable) else []
    if not listed or not all(type(x) is int and x >= 0 for x in listed):
        raise BadValue(
            f"the supported values of {name} must be sizes, such as range(16, 8193, 16), "
            f"'16,32,...,8192' or [64, 128], got {given!r:.80}"
        )
    return tuple(sorted(set(listed)))


def spelt(values: Sequence[int]) -> str:
    if isinstance(values, range) and len(values) > 3:
        return f"{values[0]},{values[1]},...,{values[-1]}"
    return ",".join(map(str, values))
