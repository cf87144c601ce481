"""`x[key]` and `x[key] = value` under NumPy's rules, as ordinary ops."""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .._declare.dynamic import require_known
from .._dtypes import bool_, int64, is_integer
from .._errors import BadIndex, BadType, BadValue
from .variable import Variable

# A slice's bound beyond the end of any axis.
_FAR = 2**62


def read(x: Variable, key: Any) -> Variable:
    parts = [_parsed(x, part) for part in (key if isinstance(key, tuple) else (key,))]
    picks = [i for i, part in enumerate(parts) if isinstance(part, int | Variable)]
    are_adjacent = not picks or picks[-1] - picks[0] == len(picks) - 1
    parts = _one_for_each_axis(x, parts)
    y = _without_tensors(x, [part for part in parts if part is not None])
    parts = [part for part in parts if not _is_one(part)]
    if new := [axis for axis, part in enumerate(parts) if part is None]:
        y = y._op("unsqueeze2", axes=new)
    if indices := {axis: part for axis, part in enumerate(parts) if isinstance(part, Variable)}:
        y = _gathered(y, indices, min(indices) if are_adjacent else 0)
    # Writing to the result must not change `x`.
    return x._op("assign") if y is x else y


def write(x: Variable, key: Any, value: Any) -> None:
    block = x._builder
    value = block._variable(value, "the value", x.dtype)._as(x.dtype)
    parts = [_parsed(x, part) for part in (key if isinstance(key, tuple) else (key,))]
    indices = _one_for_each_axis(x, parts)
    while indices and _is_everything(indices[-1]):
        indices.pop()
    if not x.ndim:
        row = x[None]
        row[0, *parts] = value
        block._apply("assign", {"X": row[0]}, None, x)
        return
    if not (indices and all(isinstance(part, int | Variable) for part in indices)):
        indices = [read(grid, tuple(parts)) for grid in _grids(x)]
    indices = [block._variable(part, "an index")._as(int64) for part in indices]
    block._apply("index_put", {"x": x, "indices": indices, "value": value}, None, x)


def _grids(x: Variable) -> Iterator[Variable]:
    """For each axis, every element's position along it."""
    sizes = _sizes(x, range(x.ndim))
    for axis, size in enumerate(sizes):
        line = x._builder._apply("range", {"Start": 0, "End": size, "Step": 1})
        others = [each for each in range(x.ndim) if each != axis]
        yield (line.unsqueeze(others) if others else line).expand(sizes)


def _parsed(x: Variable, part: Any) -> Any:
    """An int, a slice, None, the ellipsis, or a Variable of integers or bools."""
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, bool | np.bool_):
        raise BadType(f"cannot index with {part}; for == between Variables, use x.equal(y)")
    if isinstance(part, int | np.integer):
        return _whole(part)
    if isinstance(part, list | tuple | range):
        part = _of_list(x, part)
    if isinstance(part, np.ndarray | Variable):
        index = x._builder._variable(part, "an index")
        if is_integer(index.dtype) or (index.dtype == bool_ and index.ndim):
            return index
    raise BadType(
        "an index must be an integer, a slice, None, ..., or an array or Variable of integers "
        f"or of bools, got {part!r:.60}"
    )


def _of_list(x: Variable, items: Sequence[Any]) -> Any:
    if any(isinstance(item, Variable) for item in items):
        return x._builder._apply("stack", {"X": list(items)})
    require_known(list(items))
    try:
        array = np.array(items)
    except ValueError as error:
        raise BadValue(f"cannot make an index of this list: {error}") from None
    return array if array.size else array.astype(int64)


def _whole(number: Any) -> int:
    require_known(number)
    if not isinstance(number, int | np.integer):
        raise BadType(f"a slice takes integers, and its bounds also Variables, got {number!r:.60}")
    return max(-_FAR, min(int(number), _FAR))


def _is_mask(part: Any) -> bool:
    return isinstance(part, Variable) and part.dtype == bool_


def _is_everything(part: Any) -> bool:
    return isinstance(part, slice) and all(x is None for x in (part.start, part.stop, part.step))


def _is_one(part: Any) -> bool:
    return isinstance(part, int) or (isinstance(part, Variable) and part.ndim == 0)


def _one_for_each_axis(x: Variable, parts: list[Any]) -> list[Any]:
    """The ellipsis becomes slices, and a mask its coordinates. Each None stays."""
    widths = [
        part.ndim if _is_mask(part) else int(part is not None and part is not ...) for part in parts
    ]
    spare, ellipses = x.ndim - sum(widths), sum(part is ... for part in parts)
    if spare < 0:
        raise BadIndex(f"too many indices for {x!r}: {sum(widths)}")
    if ellipses > 1:
        raise BadIndex("an index can have only one ellipsis")
    result: list[Any] = []
    for part in parts if ellipses else [*parts, ...]:
        axis = sum(each is not None for each in result)
        if part is ...:
            result += [slice(None)] * spare
        elif _is_mask(part):
            result += _coordinates(x, axis, part)
        else:
            if isinstance(part, int) and (size := x.shape[axis]) >= 0 and not -size <= part < size:
                raise BadIndex(f"index {part} is out of range for axis {axis} of {x!r}")
            result.append(part)
    return result


def _coordinates(x: Variable, axis: int, mask: Variable) -> list[Variable]:
    axes = range(axis, axis + mask.ndim)
    pairs = [(x.shape[each], size) for each, size in zip(axes, mask.shape)]
    if any(m != n and min(m, n) >= 0 for m, n in pairs):
        raise BadIndex(f"the mask {mask!r} does not match {x!r} from axis {axis}")
    if any(-1 in pair for pair in pairs):
        # Only a mask of just these sizes passes both ops.
        sizes = _sizes(x, axes)
        mask = mask.expand(sizes) & mask.reshape(sizes)
    found = x._builder._apply("where_index", {"Condition": mask})
    return [found[:, i] for i in range(mask.ndim)]


def _sizes(x: Variable, axes: Sequence[int]) -> list[Any]:
    if all(x.shape[axis] >= 0 for axis in axes):
        return [x.shape[axis] for axis in axes]
    shape = x._builder._apply("shape", {"Input": x})
    return [shape[axis] if x.shape[axis] < 0 else x.shape[axis] for axis in axes]


def _without_tensors(x: Variable, parts: list[Any]) -> Variable:
    """Apply the slices and the single indices, of which `parts` has one for each axis."""
    bounds, removed, gathered = {}, [], {}
    for axis, part in enumerate(parts):
        if isinstance(part, int) and x.shape[axis] >= 0:
            bounds[axis] = part, part + 1 or _FAR, 1
            removed.append(axis)
        elif _is_one(part):
            # Unlike a slice, a gather reports an index that turns out to be out of range.
            gathered[axis - len(removed)] = part._as(int64) if isinstance(part, Variable) else part
        elif isinstance(part, slice) and not _is_everything(part):
            bounds[axis] = _bounds(part)
    if bounds:
        starts, ends, steps = zip(*bounds.values())
        attrs = {"axes": [*bounds], "starts": starts, "ends": ends, "decrease_axis": removed}
        type, strides = ("slice", {}) if {*steps} == {1} else ("strided_slice", {"strides": steps})
        x = x._builder._apply(type, {"Input": x}, attrs | strides)
    for axis, index in reversed(gathered.items()):
        x = x._builder._apply("gather", {"X": x, "Index": index}, {"axis": axis})
    return x


def _bounds(part: slice) -> tuple[Any, Any, int]:
    step = 1 if part.step is None else _whole(part.step)
    start, end = (
        default if x is None else x if isinstance(x, Variable) else _whole(x)
        for x, default in zip((part.start, part.stop), (0, _FAR) if step > 0 else (-1, -_FAR))
    )
    return start, end, step


def _gathered(x: Variable, by_axis: dict[int, Variable], position: int) -> Variable:
    """The indices broadcast together, and their axes start at `position` in the result."""
    block, indices = x._builder, [index._as(int64) for index in by_axis.values()]
    if [index.ndim for index in indices] == [1] and position in by_axis:
        return block._apply("gather", {"X": x, "Index": indices[0]}, {"axis": position})
    if len(indices) > 1:
        zeros = reduce(operator.add, indices)._op("fill_any_like")
        indices = [index + zeros for index in indices]
    others = [axis for axis in range(x.ndim) if axis not in by_axis]
    coordinates = block._apply("stack", {"X": indices}, {"axis": -1})
    y = block._apply("gather_nd", {"X": _permuted(x, [*by_axis, *others]), "Index": coordinates})
    rank = indices[0].ndim
    rest = range(rank, y.ndim)
    return _permuted(y, [*rest[:position], *range(rank), *rest[position:]])


def _permuted(x: Variable, order: list[int]) -> Variable:
    return x if order == sorted(order) else x.transpose(order)
