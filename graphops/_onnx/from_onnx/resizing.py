"""Resize. What the interpolation ops lack is done an axis at a time, by gathering taps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ... import ops
from ..._dtypes import float32, int64, is_float
from ..._errors import BadValue
from ..._ir.dims import axis_of
from ..._program.variable import Variable
from .sizes import (
    Size,
    along,
    arange,
    as_dtype,
    constant,
    entries,
    is_size_of,
    larger,
    resolved,
    size,
    smaller,
    take,
    widened,
)
from .table import converter

# By mode and transformation: the op for images, and its attributes.
_DIRECT: dict[tuple[str, str], tuple[str, dict[str, Any]]] = {
    ("linear", "half_pixel"): ("bilinear_interp", {"align_corners": False, "align_mode": 0}),
    ("linear", "pytorch_half_pixel"): (
        "bilinear_interp",
        {"align_corners": False, "align_mode": 0},
    ),
    ("linear", "asymmetric"): ("bilinear_interp", {"align_corners": False, "align_mode": 1}),
    ("floor", "asymmetric"): ("nearest_interp", {"align_corners": False}),
}


@dataclass(frozen=True)
class _Axis:
    """`scale` is a float or a Variable. `exact` is the output's length before it is rounded."""

    axis: int
    length: Size
    count: Size
    scale: Any
    exact: Any


def _real(n: Any) -> Variable:
    return as_dtype(n, float32)


def _floor(value: Any) -> Size:
    return ops.floor(value)._as(int64) if isinstance(value, Variable) else math.floor(value)


def _by_scales(x: Variable, axes: list[int], scales: list[float]) -> list[_Axis]:
    result = []
    for axis, scale in zip(axes, scales, strict=True):
        if not 0 < scale < math.inf:
            raise BadValue(f"scales must be positive, got {scales}")
        exact = (length := size(x, axis)) * float32.type(scale).item()
        exact = exact if isinstance(exact, Variable) else float32.type(exact).item()
        result.append(_Axis(axis, length, length if scale == 1 else _floor(exact), scale, exact))
    return result


def _by_sizes(x: Variable, axes: list[int], wanted: list[Any], policy: str) -> list[_Axis]:
    result = []
    for axis, entry in zip(axes, wanted, strict=True):
        length, count = size(x, axis), resolved(entry)
        scale = 1.0 if is_size_of(entry, x, axis) else count / length
        result.append(_Axis(axis, length, count, scale, count))
    if policy == "stretch":
        return result
    scale = reduce(
        {"not_larger": smaller, "not_smaller": larger}[policy], [a.scale for a in result]
    )
    return [
        _Axis(a.axis, a.length, _floor(a.length * scale + 0.5), scale, a.length * scale)
        for a in result
    ]


def _sources(a: _Axis, transformation: str, start: float, end: float) -> Any:
    """For each output, its position in the input."""
    i, last = arange(a.count)._as(float32), a.length - 1
    centred = (i + 0.5) / a.scale - 0.5
    is_long, gaps = _real(a.count) > 1, larger(_real(a.count) - 1, 1)
    formulas: dict[str, Callable[[], Any]] = {
        "half_pixel": lambda: centred,
        "half_pixel_symmetric": lambda: centred + a.length / 2 * (1 - a.count / a.exact),
        "pytorch_half_pixel": lambda: ops.where(is_long, centred, 0),
        "tf_half_pixel_for_nn": lambda: (i + 0.5) / a.scale,
        "asymmetric": lambda: i / a.scale,
        "align_corners": lambda: i * last / gaps,
        "tf_crop_and_resize": lambda: ops.where(
            is_long, start * last + i * (end - start) * last / gaps, (start + end) / 2 * last
        ),
    }
    return formulas[transformation]()


def _nearest(at: Variable, mode: str) -> Variable:
    return {
        "round_prefer_floor": lambda: ops.ceil(at - 0.5),
        "round_prefer_ceil": lambda: ops.floor(at + 0.5),
        "floor": lambda: ops.floor(at),
        "ceil": lambda: ops.ceil(at),
    }[mode]()._as(int64)


def _weights(d: Variable, mode: str, a: float) -> Any:
    """Of taps at the distances `d`: a triangle, or Keys' cubic."""
    if mode == "linear":
        return larger(1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return ops.where(d <= 1, near, ops.where(d < 2, far, 0))


def _blended(
    x: Variable, a: _Axis, at: Variable, mode: str, cubic: float, antialias: int, exclude: int
) -> Variable:
    squeeze = smaller(a.scale, 1.0) if antialias else 1.0
    reach = -_floor(-{"linear": 1, "cubic": 2}[mode] / squeeze)
    taps = ops.floor(at)._as(int64)[:, None] + (arange(2 * reach) + 1 - reach)
    weights = _weights(abs(taps._as(float32) - at[:, None]) * squeeze, mode, cubic)
    if exclude:
        weights = ops.where((taps >= 0) & (taps < a.length), weights, 0)
    if exclude or antialias:
        weights = weights / weights.sum(1, keepdim=True)
    values = take(x, smaller(larger(taps, 0), a.length - 1), a.axis)
    return (values * along(weights, a.axis, values.ndim)).sum(a.axis + 1)


@converter("Resize")
def _resize(
    x: Variable,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    nearest_mode: str,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    antialias: int = 0,
    axes: Any = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Variable:
    transformation = coordinate_transformation_mode
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    if sizes is None or 0 in sizes.shape:
        every = _by_scales(x, axes, constant(scales, "scales"))
    else:
        every = _by_sizes(x, axes, entries(sizes), keep_aspect_ratio_policy)
    crops = transformation == "tf_crop_and_resize"
    bounds = constant(roi, "roi") if crops else [0] * len(axes) + [1] * len(axes)
    changes = [
        (a, start, end)
        for a, start, end in zip(every, bounds, bounds[len(axes) :])
        if isinstance(a.scale, Variable) or (a.scale, start, end) != (1, 0, 1)
    ]
    direct = _DIRECT.get((nearest_mode if mode == "nearest" else mode, transformation))
    is_image = is_float(x.dtype) and x.ndim == 4 and [a.axis for a, _, _ in changes] == [2, 3]
    if direct and is_image and not antialias and all(_is_whole(a.scale) for a, _, _ in changes):
        return getattr(ops, direct[0])(x, scale=[a.scale for a, _, _ in changes], **direct[1])  # type: ignore[no-any-return]

    y = x if mode == "nearest" else widened(x) if is_float(x.dtype) else x._as(float32)
    for a, start, end in changes:
        at = _sources(a, transformation, start, end)
        if mode == "nearest":
            y = take(y, smaller(larger(_nearest(at, nearest_mode), 0), a.length - 1), a.axis)
        else:
            y = _blended(y, a, at, mode, cubic_coeff_a, antialias, exclude_outside)
        if crops:
            inside = along((at >= 0) & (at <= a.length - 1), a.axis, y.ndim)
            y = ops.where(inside, y, extrapolation_value)
    return (y if is_float(x.dtype) or y.dtype == x.dtype else ops.round(y))._as(x.dtype)


def _is_whole(scale: Any) -> bool:
    """Other scales can round to other lengths and pixels than they do in the ops."""
    return isinstance(scale, float) and scale.is_integer()
