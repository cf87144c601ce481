"""A feed for a model that was given none, or only a part of one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._arguments import checked_count
from ..._declare.opdef import check_shape
from ..._declare.slots import members
from ..._dtypes import Array, convert, is_float
from ..._errors import OutOfMemory, unknown_name
from ..._ir.dims import Shape
from ..._model import Model
from ..._program.program import Block
from ..._program.variable import Variable, parse_shape
from .._calls.instance import generator

# What a size of -1 becomes, on the first axis and on the others.
BATCH, LENGTH = 2, 32
# By op, the slot of a table and the slot that picks its rows.
_LOOKUPS = {"lookup_table_v2": ("W", "Ids"), "gather": ("X", "Index"), "gather_nd": ("X", "Index")}
_KEEPING_VALUES = ("assign", "cast", "reshape2", "squeeze2", "stack", "unsqueeze2")


def completed(
    model: Model,
    feed: Mapping[str, Any],
    sizes: Mapping[str, int],
    shapes: Mapping[str, Sequence[int]],
    seed: int,
) -> dict[str, Any]:
    """`sizes` go by the names that an imported model has for them, and `shapes` by input."""
    block, names = model.program.global_block(), model._size_names
    for name in (*feed, *shapes):
        if name not in model.inputs:
            raise unknown_name("input", name, model.inputs)
    known = {name for each in names.values() for name in each if name}
    for name, size in sizes.items():
        if name not in known:
            raise unknown_name("size", name, known)
        checked_count(f"size {name!r}", size, least=0)
    given = {name: parse_shape(name, shape) for name, shape in shapes.items()}
    given |= {name: np.shape(x) for name, x in feed.items()}
    sizes = {
        size_name: size
        for name, shape in given.items()
        for size_name, size in zip(names.get(name, ()), shape)
        if size_name and size >= 0
    } | dict(sizes)

    def shape_of(x: Variable) -> Shape:
        own = dict(enumerate(names.get(x.name, ())))
        return tuple(
            int(n) if n >= 0 else sizes.get(own.get(axis, ""), LENGTH if axis else BATCH)
            for axis, n in enumerate(given.get(x.name, x.shape))
        )

    missing = [block.var(name) for name in model.inputs if name not in feed]
    return {**feed, **{x.name: _drawn(block, x, shape_of(x), seed) for x in missing}}


def _drawn(block: Block, x: Variable, shape: Shape, seed: int) -> Array:
    """Floats are normal, and tokens are any of the table's. The rest is taken for a mask."""
    check_shape(shape)
    rng = generator(seed, x.name)
    try:
        if is_float(x.dtype):
            return convert(np.asarray(rng.standard_normal(shape, np.float32)), x.dtype)
        if rows := _rows_picked_by(block, x.name):
            return convert(np.asarray(rng.integers(rows, size=shape)), x.dtype)
        mask = np.ones(shape, x.dtype)
    except MemoryError:
        raise OutOfMemory(f"input {x.name!r} of shape {list(shape)} is too large") from None
    if mask.ndim > 1:
        # The last sample is padded, as in a batch of sentences.
        mask[-1:, ..., mask.shape[-1] - mask.shape[-1] // 4 :] = 0
    return mask


def _rows_picked_by(block: Block, name: str) -> int:
    """Of the shortest table that the variable indexes, or 0."""
    same, rows = {name}, []
    for op in block.ops:
        if op.type in _KEEPING_VALUES and same.intersection(op.input("X")):
            same.update(members(op.outputs))
        if op.type in _LOOKUPS:
            table, index = (op.input(slot)[0] for slot in _LOOKUPS[op.type])
            size = block.var(table).shape[op.attrs.get("axis", 0)]
            rows += [int(size)] * (index in same and size > 0)
    return min(rows, default=0)
