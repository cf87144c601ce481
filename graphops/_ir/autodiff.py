"""Reverse-mode differentiation, and the markers that steer it."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .._dtypes import Array, is_float
from .dims import broadcast_shapes, identical, surely, with_size
from .primitives.bases import aligned_axes
from .primitives.movement import (
    Affine,
    Fold,
    Movement,
    Reshape,
    broadcast_to,
    concat,
    reshape,
    stacked,
)
from .primitives.reductions import Contract, contract, sum_to
from .primitives.scalars import astype
from .rounding import Format
from .tensor import Args, SlicedAxes, Tensor, topological_order

Rule: TypeAlias = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class CustomGradient(Movement):
    """The value of the first argument, with one gradient rule, or None, per argument."""

    rules: tuple[Rule | None, ...]

    def evaluate(self, node: Tensor, *args: Array) -> Array:
        return args[0]

    def gradient(self, node: Tensor, g: Tensor, position: int) -> Tensor | None:
        rule = self.rules[position]
        return rule(g, node) if rule else None

    def slice_rule(self, node: Tensor, axis: int) -> SlicedAxes:
        return aligned_axes(node, axis)

    def batch_rule(self, node: Tensor, args: Sequence[Tensor], count: int) -> Tensor:
        return stacked(node, args, count)[0]

    def error_bound(self, node: Tensor, value: Array, args: Args, format: Format) -> Array | None:
        return args[0].error


def _mark(value: Tensor, rules: tuple[Rule | None, ...], *others: Tensor) -> Tensor:
    return Tensor(CustomGradient(rules), (value, *others), value.shape, value.dtype, value.storage)


def alias(x: Tensor) -> Tensor:
    """A node of its own for `x`, so that two uses of one tensor get separate gradients."""
    return _mark(x, (lambda g, y: g,))


def stop_gradient(x: Tensor) -> Tensor:
    """`x`, treated as a constant by differentiation."""
    return _mark(x, (None,))


def custom_gradient(value: Tensor, *rules: tuple[Tensor, Rule]) -> Tensor:
    """`value`, with each `(x, rule)` giving the gradient of `x` as `rule(upstream, value)`."""
    return _mark(value, (None, *(rule for _, rule in rules)), *(x for x, _ in rules))


def vjp(
    seeds: Iterable[tuple[Tensor, Tensor]], inputs: Sequence[Tensor], stop: Iterable[Tensor] = ()
) -> list[Tensor | None]:
    """The cotangents of `inputs`, from `(output, cotangent)` pairs. None means zero.

    The graph behind `inputs` and `stop` is not visited.
    """
    seeds, leaves = list(seeds), {*inputs, *stop}
    order = topological_order([output for output, _ in seeds], leaves)
    varying = set(inputs)
    for node in order:
        if node not in leaves and is_float(node.dtype) and not varying.isdisjoint(node.args):
            varying.add(node)

    parts: dict[Tensor, list[Tensor]] = {}

    def contribute(node: Tensor, g: Tensor) -> None:
        g = broadcast_to(g, broadcast_shapes(g.shape, node.shape))
        parts.setdefault(node, []).append(astype(sum_to(g, node.shape), node.dtype))

    for output, g in seeds:
        contribute(output, g)
    for node in reversed(order):
        if node in leaves or node not in parts:
            continue
        g = _total(parts.pop(node))
        for position, arg in enumerate(node.args):
            part = node.primitive.gradient(node, g, position) if arg in varying else None
            if part is not None:
                contribute(arg, part)
    return [_total(parts[x]) if x in parts else None for x in inputs]


def _total(parts: list[Tensor]) -> Tensor:
    """The gradients of a split's pieces are joined, as adding them would be quadratic."""
    folds = [(x.primitive.index, x.args[0]) for x in parts if isinstance(x.primitive, Fold)]
    whole = parts[0].shape
    for axis in range(len(whole)) if len(folds) == len(parts) > 1 else ():
        end = 0
        folds.sort(key=lambda fold: fold[0].starts)
        for index, piece in folds:
            is_next = index == Affine.shifted(axis, len(whole), end)
            if not is_next or with_size(piece.shape, axis, whole[axis]) != whole:
                break
            end += piece.shape[axis]
        else:
            if end == whole[axis]:
                return concat([piece for _, piece in folds], axis)
    product = _one_product(parts) if len(parts) > 2 else None
    return functools.reduce(operator.add, parts) if product is None else product


def _one_product(parts: list[Tensor]) -> Tensor | None:
    """A sum of thin products, as of a weight that each step of a recurrence uses, is a long one."""
    first, *_ = products = [x.args[0] if isinstance(x.primitive, Reshape) else x for x in parts]
    if not isinstance(first.primitive, Contract):
        return None
    for x in products:
        if x.primitive != first.primitive or x.dtype != first.dtype:
            return None
        is_thin = surely(x.args[0].size + x.args[1].size < x.size)
        if not is_thin or not all(identical(a.shape, b.shape) for a, b in zip(x.args, first.args)):
            return None
    axes = first.primitive.axes
    a, b = (concat(factors, axes[0]) for factors in zip(*(x.args for x in products)))
    return reshape(contract(a, b, axes), parts[0].shape)
