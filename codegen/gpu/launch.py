"""A kernel with its run-time arguments."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphops.backend import compute_type, convert
from graphops.formula import DType, Scalar, is_float

from ..c_expr import TYPES, cast, memory_type
from ..rendering import reindented, render
from ..schedule.layout import Axis, Buffer, Operand, ceil_div, contiguous, stride_class, volume
from .target import BLOCK, Target


@dataclass
class Launch:
    """`source` defines one kernel, `NAME`. It takes a pointer for each operand, then an array:
    the operands' offsets, followed by `words`.
    """

    source: str
    operands: list[Operand]
    words: list[int]
    blocks: int
    threads: int


class Walk(NamedTuple):
    """Nested loops as one flat counter. A stride of None is a run-time argument.

    For a counter `e`, the coordinates are `e0`, `e1`, ..., and `x_e1` is a stride of operand `x`.
    """

    counter: str
    operands: tuple[str, ...]
    strides: tuple[tuple[int | None, ...], ...]

    @property
    def coordinates(self) -> str:
        e, rest, parts = self.counter, self.counter, []
        for axis in reversed(range(len(self.strides))):
            parts.append(f"{e}{axis} = {rest} % {e}{axis}_extent" if axis else f"{e}0 = {rest}")
            rest += f" / {e}{axis}_extent"
        return f"const Index {', '.join(reversed(parts))};" if len(parts) > 1 else ""

    def terms(self, operand: str) -> list[str]:
        names = [f"{self.counter}{axis}" for axis in range(len(self.strides))]
        names = names if len(names) > 1 else [self.counter]
        return [x for axis, name in enumerate(names) for x in self.scaled(name, operand, axis)]

    def offset(self, operand: str) -> str:
        return " + ".join(self.terms(operand)) or "0"

    def scaled(self, count: str, operand: str, axis: int) -> list[str]:
        """`count` steps along an axis, as a term of a sum, or no term."""
        stride = self.strides[axis][self.operands.index(operand)]
        name = f"{operand}_{self.counter}{axis % len(self.strides)}"
        return [] if stride == 0 else [count if stride == 1 else f"{count} * {name}"]


def walk(
    counter: str, operands: Sequence[str], axes: Sequence[Axis], *, plain: bool = True
) -> tuple[Walk, dict[str, int]]:
    """A Walk and its arguments. If `plain`, no stride is compiled in, and so more is shared."""
    axes = axes or [Axis(1, (0,) * len(operands))]
    sizes = {f"{counter}_count": volume(axes)}
    for axis, (extent, strides) in enumerate(axes):
        sizes[f"{counter}{axis}_extent"] = extent
        sizes |= {f"{x}_{counter}{axis}": stride for x, stride in zip(operands, strides)}
    # No kernel reads this. It bounds the offsets of operands that have no buffer to do so.
    sizes[f"{counter}_reach"] = sum(n * max(map(abs, strides)) for n, strides in axes)
    classes = tuple(tuple(None if plain else stride_class(s) for s in x.strides) for x in axes)
    return Walk(counter, tuple(operands), classes), sizes


def launch(
    target: Target,
    body: str,
    operands: Mapping[str, Operand],
    sizes: Mapping[str, int],
    *,
    written: Collection[str],
    blocks: int,
    threads: int = BLOCK,
    scalars: Sequence[tuple[Scalar, DType]] = (),
    may_alias: bool = False,
) -> Launch:
    """`body` may name the operands, any of `sizes`, and the scalars as `c0`, `c1`, ...

    An operand with no buffer is a size: its offset.
    """
    words = _words_of(body)
    buffers = {name: x.buffer for name, x in operands.items() if x.buffer and name in words}
    sizes = {**sizes, **{name: x.offset for name, x in operands.items() if not x.buffer}}
    used = {name: size for name, size in sizes.items() if name in words}
    largest = max(blocks * threads, *map(abs, sizes.values()), *(x.size for x in buffers.values()))
    source = _source(
        body,
        tuple((name, memory_type(x.dtype), name in written) for name, x in buffers.items()),
        tuple(used),
        tuple(TYPES[dtype] for _, dtype in scalars),
        threads,
        64 if largest >= target.wide else 32,
        may_alias,
    )
    pointers = [operands[name] for name in buffers]
    values = [*used.values(), *(_bits(*x) for x in scalars)]
    return Launch(source, pointers, values, blocks, threads)


@cache
def rendered(template: str, **context: Any) -> str:
    return render(f"gpu/templates/{template}.j2", **context)


def pointwise(
    target: Target,
    template: str,
    operands: dict[str, Operand],
    walked: Sequence[str],
    axes: Sequence[Axis],
    sizes: dict[str, int],
    **context: Any,
) -> Launch:
    """A thread for each point `p` of the axes, which have a stride for each name in `walked`."""
    points, own = walk("p", walked, axes)
    body = rendered(template, p=points, threads=BLOCK, **context)
    written = [name for name in operands if name.startswith("out")]
    blocks = ceil_div(volume(axes), BLOCK)
    return launch(target, body, operands, sizes | own, written=written, blocks=blocks)


def dtype_of(operand: Operand) -> DType:
    assert operand.buffer
    return operand.buffer.dtype


def widened(operand: Operand) -> str:
    return cast("{}", dtype_of(operand), compute_type(dtype_of(operand)))


def with_dense(axes: Sequence[Axis], unit: int) -> list[Axis]:
    """The axes with one more operand, which has `unit` elements for each of their points."""
    dense = contiguous(tuple(axis.extent for axis in axes))
    return [Axis(extent, (*strides, s * unit)) for (extent, strides), s in zip(axes, dense)]


def temporary(size: int, dtype: DType) -> Operand:
    return Operand(Buffer(size, dtype), 0)


@lru_cache(4096)
def _words_of(body: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", re.sub(r"//.*", "", body)))


@lru_cache(4096)
def _source(
    body: str,
    pointers: tuple[tuple[str, str, bool], ...],
    sizes: tuple[str, ...],
    scalars: tuple[str, ...],
    threads: int,
    bits: int,
    may_alias: bool,
) -> str:
    text = render(
        "gpu/templates/kernel.j2",
        body=body.strip(),
        pointers=pointers,
        sizes=sizes,
        scalars=scalars,
        threads=threads,
        bits=bits,
        restrict="" if may_alias else "RESTRICT ",
    )
    return reindented(text)


def _bits(value: Scalar, dtype: DType) -> int:
    if not is_float(dtype):
        return int(value)
    return int(convert(np.array(value), dtype).view(f"i{dtype.itemsize}"))
