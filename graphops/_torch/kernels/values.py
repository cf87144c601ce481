"""The values that each input may take: an index's range, a logarithm's domain, a triangle."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..._declare.samples import Draw, Sample, named_size
from ..._dtypes import Array, bool_, convert, float64, int64, is_float
from ...testing._cases.values import DUPLICATES, IGNORED, MASKS, fill
from ..arrays import dtype_of, to_array
from .signature import Input, Shapes
from .sizes import Axis, label
from .wide import WideReference, widened

Range: TypeAlias = tuple[float | None, float | None]
# Widest first. A float input gets the first in which the results stay finite.
RANGES: tuple[Range, ...] = (
    (None, None),
    (0.0, None),
    (-1.0, 1.0),
    (0.0, 1.0),
    (1.0, None),
    (None, 0.0),
)
# A kernel for such matrices may read half of them.
STRUCTURES: tuple[Callable[[Array], Array], ...] = (
    np.triu,
    np.tril,
    lambda x: np.where(np.tri(x.shape[-1], dtype=bool), x, x.mT),
)
# Which of two writes to one place wins is not defined.
_SCATTERS = {"scatter", "index_put", "_index_put_impl", "index_copy", "put"}


def structure_of(x: Input) -> Callable[[Array], Array] | None:
    shape = x.example.shape
    if x.is_state or not x.example.is_floating_point() or len(shape) < 2:
        return None
    if shape[-1] != shape[-2] or shape[-1] < 3:
        return None
    corner = to_array(x.example[(*[0] * (len(shape) - 2), slice(64), slice(64))]).astype(float64)
    is_varied = len(np.unique(corner)) > len(corner) + 1
    return next((f for f in STRUCTURES if is_varied and np.array_equal(f(corner), corner)), None)


def pinned_inputs(reference: WideReference) -> list[Input]:
    """Integers that are more than a draw: offsets that the reference reads, or distinct targets."""
    ops = reference.sketched(reference.signature.shapes).ops
    scatters = not _SCATTERS.isdisjoint(name.partition(".")[0].removesuffix("_") for name in ops)

    def is_pinned(x: Array) -> bool:
        is_sorted = x.ndim <= 1 and bool((x.flat[:-1] <= x.flat[1:]).all())
        return scatters or (reference.reads_data and is_sorted)

    integers = (x for x in reference.signature.inputs if x.is_integer and not x.is_state)
    return [x for x in integers if is_pinned(to_array(x.example))]


def pinned_axes(reference: WideReference, pinned: list[Input]) -> Iterator[Axis]:
    """Their own, and those that they may point into."""
    for x in pinned:
        top = int(x.example.max()) if x.example.numel() else 0
        for name, shape in reference.signature.shapes.items():
            yield from ((name, i) for i, size in enumerate(shape) if name == x.name or size >= top)


class Domains:
    """Learnt by running the reference at the small `shapes`."""

    def __init__(self, reference: WideReference, shapes: Shapes, pinned: list[Input]) -> None:
        self._reference, self._shapes = reference, shapes
        self._inputs, self._pinned = reference.signature.inputs, {x.name for x in pinned}
        self._arrays = reference.like_examples(shapes)
        self._arrays |= {x.name: to_array(x.example) for x in pinned}
        self._label = reference.sketched(reference.signature.shapes).ignored_label
        drawn = [x for x in self._inputs if not x.is_state and x.name not in self._pinned]
        # For each index, the axis that it points into.
        self._targets = {x.name: at for x in drawn if x.is_integer and (at := self._target(x))}
        self._ranges = {x.name: self._range(x) for x in drawn if x.name not in self._targets}
        self._structures = {x.name: structure_of(x) for x in drawn}

    @property
    def patterns(self) -> list[str]:
        """Those for masks, indices and labels."""
        masks = [x.name for x in self._inputs if x.dtype == bool_ and x.name in self._ranges]
        found = [f"{name}:{pattern}" for name in masks for pattern in ("masked-row", *MASKS)]
        if self._targets:
            found += [DUPLICATES, *(IGNORED if self._label is not None else ())]
        return found

    def is_fixed(self, x: Input) -> bool:
        """Whether other values, such as the same ones reversed, may not be valid."""
        return x.is_state or x.name in self._pinned or bool(self._structures[x.name])

    def sample(self, shapes: Shapes, pattern: str = "") -> Sample:
        return Sample(tuple(self._spec(x, shapes, pattern) for x in self._inputs), {})

    def _spec(self, x: Input, shapes: Shapes, pattern: str) -> Any:
        if x.is_state or x.name in self._pinned:
            return _near(x) if _is_learnt(x) else to_array(x.example)
        shape = tuple(named_size(label((x.name, i)), n) for i, n in enumerate(shapes[x.name]))
        if x.name not in self._targets:
            return Draw(shape, *self._ranges[x.name], x.dtype, self._structures[x.name])
        (name, axis), ignored = self._targets[x.name], self._label

        def with_ignored(labels: Array) -> Array:
            labels.flat[:: IGNORED[pattern]] = ignored
            return labels

        is_labels = pattern in IGNORED and x.name == [*self._targets][-1]
        return Draw(shape, 0, shapes[name][axis], x.dtype, with_ignored if is_labels else None)

    def _trouble(self, changed: dict[str, Array]) -> float:
        """How many results are not finite. A refusal is the worst."""
        try:
            results = self._reference(widened(self._arrays | changed))
        except Exception:
            return math.inf
        return sum(int((~y.isfinite()).sum()) for y in results)

    def _target(self, x: Input) -> Axis | None:
        """The axis whose last position the reference takes, and not the next."""
        example, shape = self._reference.signature.shapes, self._shapes[x.name]
        top = int(x.example.max()) if x.example.numel() else 0

        def takes(index: int) -> bool:
            return self._trouble({x.name: np.full(shape, index, x.dtype)}) < math.inf

        for name, own in self._shapes.items():
            for axis, size in enumerate(own):
                fits = top < example[name][axis] and size < np.iinfo(x.dtype or int64).max
                if fits and takes(size - 1) and not takes(size):
                    return name, axis
        return None

    def _range(self, x: Input) -> Range:
        values, shape = to_array(x.example), self._shapes[x.name]
        if values.dtype == bool_ or not values.size:
            return None, None
        if not is_float(values.dtype):
            return int(values.min()), int(values.max()) + 1
        rng, before = np.random.default_rng(0), self._trouble({})
        for low, high in RANGES:
            spec = Draw(shape, low, high, float64, structure_of(x))
            draws = [spec.finished(fill(spec, rng, None, 0, is_data=True)) for _ in range(3)]
            if all(self._trouble({x.name: each}) <= before for each in draws):
                self._arrays[x.name] = draws[0]
                return low, high
        return float(values.min()), float(values.max())


def _is_learnt(x: Input) -> bool:
    """Other buffers hold masks and tables, which a kernel may build in."""
    is_statistic = x.name.endswith(("running_mean", "running_var"))
    return x.is_state and x.is_shared and (x.has_gradient or is_statistic)


def _near(x: Input) -> Draw:
    """Around the module's own values, whose scale suits it. A bias of zeros would hide a fault."""
    values = to_array(x.example).astype(float64)
    if not values.any():
        values = np.random.default_rng(0).uniform(-0.5, 0.5, values.shape)
    spec = Draw(values.shape, 0.5, 1.5, x.dtype and dtype_of(x.example))
    return replace(spec, then=lambda factors: values * convert(factors, float64))
