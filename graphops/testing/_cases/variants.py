"""The ways in which a call can differ from a sample, apart from its sizes. Each has a word."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias, get_args, get_origin

from ..._arguments import alternatives
from ..._declare.attributes import REQUIRED, Attribute, is_sequence, show_value
from ..._declare.opdef import OpDef
from ..._declare.samples import Draw, Sample, Size, named_in, named_size
from ..._declare.slots import Slot
from ..._dtypes import bfloat16, float32, is_float
from .outline import outline
from .sizes import AXIS, at_sizes, declared_sizes, numbers_of, samples_of, template

Edit: TypeAlias = Callable[[Sample], Sample]
# The data inputs after the first are float32, beside a half first input and output.
MIXED = "float32-parameters"
MANY = 38


class Variants:
    """The words that the op takes for one sample. Those of a factor exclude each other."""

    def __init__(self, op: OpDef, origin: int) -> None:
        self.op, self.sample = op, template(op, origin)
        self.factors: dict[str, list[str]] = {}
        self.edits: dict[str, Edit] = {}
        for factor, word, edit in (*self._attributes(), *self._inputs()):
            if word not in self.edits and self._takes(edit):
                self.factors.setdefault(factor, []).append(word)
                self.edits[word] = edit
        if self._has_parameters():
            self.edits[MIXED] = partial(_with_float32_parameters, op)

    def applied(self, words: Iterable[str]) -> Sample:
        sample, chosen = self.sample, set(words)
        for word, edit in self.edits.items():
            sample = edit(sample) if word in chosen else sample
        return sample

    def _takes(self, edit: Edit, **sizes: int) -> bool:
        return outline(self.op, at_sizes(self.op, edit(self.sample), sizes)) is not None

    def _attributes(self) -> Iterator[tuple[str, str, Edit]]:
        op, samples = self.op, samples_of(self.op)
        rank = max((len(spec.shape) for spec in draws(self.sample)), default=0)
        for attribute in op.attributes:
            name, used = attribute.name, self.sample.attrs.get(attribute.name, attribute.default)
            values = [*op.special.get(name, ()), *other_values(attribute, samples)]
            # Where a negative default stands for "none", a kernel may take 0 for that too.
            is_absent = type(attribute.default) is int and attribute.default < 0
            values += [0] * (is_absent and attribute.annotation is int and not AXIS.search(name))
            if AXIS.search(name) and takes(attribute, int):
                values += range(-rank, 0)
            elif not attribute.is_dtype and not isinstance(used, Size):
                seen = (x.attrs.get(name, attribute.default) for x in samples)
                values += [x for x in seen if type(x) in (bool, int, float, str)]
            # A kernel could have built in the one value that all the samples give.
            if takes(attribute, float) and type(used) in (int, float) and {*values} == {used}:
                values += [used * 0.75] * (abs(used) > 1e-3)
            for value in values:
                if value != used:
                    text = re.sub(r"[ '()\[\]]", "", show_value(value)).replace(",", "x")
                    yield name, f"{name}={text}", partial(_with_attribute, name, value)

    def _inputs(self) -> Iterator[tuple[str, str, Edit]]:
        """Another leading axis; then each input broadcast or not, of another dtype, or absent."""
        specs = draws(self.sample)
        if specs and "batch" not in declared_sizes(self.op, self.sample):
            yield "batched", "batched", _batched
        for position, (slot, spec) in enumerate(zip(self.op.inputs, self.sample.inputs)):
            if isinstance(spec, list) and spec and isinstance(spec[0], Draw):
                yield f"{slot.name} members", f"{slot.name}:many", partial(_with_many, position)
            if not isinstance(spec, Draw):
                continue
            name, change = slot.name, partial(_with_input, position)
            if len(specs) > 1:
                yield from self._broadcasts(name, position, spec)
            for dtype in _other_dtypes(slot, spec):
                yield f"{name} dtype", f"{name}:{dtype}", partial(change, {"dtype": dtype})
            if slot.is_optional:
                yield f"{name} rank", f"{name}:none", partial(change, None)

    def _broadcasts(self, name: str, position: int, spec: Draw) -> Iterator[tuple[str, str, Edit]]:
        rank, sizes = len(spec.shape), declared_sizes(self.op, self.sample)
        for axis, size in enumerate(spec.shape, -rank):
            label = f"{name}[{axis}]"
            # An axis that may have any size is not broadcast when it has one.
            others = (x for k, x in numbers_of(self.op, self.sample).items() if k != label)
            is_free = named_in(size).keys() - {name for x in others for name in named_in(x)}
            grown: list[int] = [named_size(k, x) for k, x in sizes.items() if x > 1]
            for new in [] if is_free else [1] if size != 1 else [] if named_in(size) else grown:
                # A size that is merely equal to the right one is refused when it changes.
                moved = {name: x + 1 for name, x in named_in(new).items()}
                for edit in (
                    partial(_with_axis, x, axis, new) for x in ([position], self._like(spec))
                ):
                    if self._takes(edit, **moved):
                        yield label, f"{label}:{getattr(new, 'name', new)}", edit
        for lower in range(rank):
            yield f"{name} rank", f"{name}:{lower}-d", partial(_with_rank, position, lower)
        if rank < max(len(each.shape) for each in draws(self.sample)):
            yield f"{name} rank", f"{name}:all-axes", partial(_with_rank, position, None)

    def _like(self, spec: Draw) -> list[int]:
        inputs = enumerate(self.sample.inputs)
        return [i for i, x in inputs if isinstance(x, Draw) and x.shape == spec.shape]

    def _has_parameters(self) -> bool:
        """Whether the op keeps the dtype of its first input, where others would promote it."""
        sample = at_sizes(self.op, self.sample, {})
        mixed = _with_float32_parameters(self.op, sample)
        is_changed = any(a is not b for a, b in zip(sample.inputs, mixed.inputs))
        found = outline(self.op, mixed, bfloat16) if is_changed else None
        return bool(found and found.outputs and found.outputs[0].dtype == bfloat16)


variants_of = lru_cache(2048)(Variants)


def draws(sample: Sample) -> list[Draw]:
    groups = (spec if isinstance(spec, list) else [spec] for spec in sample.inputs)
    return [spec for group in groups for spec in group if isinstance(spec, Draw)]


def with_draws(sample: Sample, change: Callable[[Draw], Draw]) -> Sample:
    def changed(spec: Any) -> Any:
        if isinstance(spec, list):
            return [*map(changed, spec)]
        return change(spec) if isinstance(spec, Draw) else spec

    return replace(sample, inputs=tuple(map(changed, sample.inputs)))


def _with_attribute(name: str, value: Any, sample: Sample) -> Sample:
    return replace(sample, attrs={**sample.attrs, name: value})


def _with_input(position: int, changes: dict[str, Any] | None, sample: Sample) -> Sample:
    inputs = list(sample.inputs)
    inputs[position] = inputs[position] and changes and replace(inputs[position], **changes)
    return replace(sample, inputs=tuple(inputs))


def _with_axis(positions: list[int], axis: int, size: int, sample: Sample) -> Sample:
    for position in positions:
        shape = list(sample.inputs[position].shape if sample.inputs[position] else ())
        if len(shape) >= -axis:
            shape[axis] = size
            sample = _with_input(position, {"shape": tuple(shape)}, sample)
    return sample


def _with_rank(position: int, rank: int | None, sample: Sample) -> Sample:
    """Without its leading axes, or with those of the input that has the most."""
    longest, own = max((x.shape for x in draws(sample)), key=len), sample.inputs[position].shape
    shape = (*longest[: len(longest) - len(own)], *own) if rank is None else own[len(own) - rank :]
    return _with_input(position, {"shape": shape}, sample)


def _with_many(position: int, sample: Sample) -> Sample:
    """More members than one launch of a multi-tensor kernel takes."""
    inputs = list(sample.inputs)
    inputs[position] = [inputs[position][0]] * (MANY - len(inputs[position])) + inputs[position]
    return replace(sample, inputs=tuple(inputs))


def _batched(sample: Sample) -> Sample:
    rank, batch = max(len(spec.shape) for spec in draws(sample)), named_size("batch", 2)
    return with_draws(
        sample, lambda x: replace(x, shape=(batch, *x.shape)) if len(x.shape) == rank else x
    )


def _with_float32_parameters(op: OpDef, sample: Sample) -> Sample:
    data = [i for i, slot in enumerate(op.inputs[: len(sample.inputs)]) if slot.dtypes is None]
    for position in data[1:]:
        if isinstance(spec := sample.inputs[position], Draw) and spec.dtype is None:
            sample = _with_input(position, {"dtype": float32}, sample)
    return sample


def _other_dtypes(slot: Slot, spec: Draw) -> list[Any]:
    """Of the floats, only float32 goes with every tested dtype."""
    options = slot.dtypes if slot.dtypes and len(slot.dtypes) > 1 else ()
    return [x for x in options if x is not spec.dtype and (x == float32 or not is_float(x))]


def takes(attribute: Attribute, kind: type) -> bool:
    options = alternatives(attribute.annotation)
    return any(o is kind or (is_sequence(o) and get_args(o)[0] is kind) for o in options)


def other_values(attribute: Attribute, samples: list[Sample]) -> list[Any]:
    """The other side of a flag, the other choices of a Literal, and a scalar off its default."""
    used = samples[0].attrs.get(attribute.name, attribute.default)
    options = alternatives(attribute.annotation)
    if float in options:
        is_varied = any(attribute.name in sample.attrs for sample in samples)
        if is_varied or used is REQUIRED or used is None or not 1e-3 < abs(used or 1) < 1e3:
            return []
        return [used * 0.75 or 0.25]
    if bool in options:
        return [not used]
    literals = (option for option in options if get_origin(option) is Literal)
    return [value for literal in literals for value in get_args(literal) if value != used]
