"""Ops that make a tensor from attributes, from a few numbers, or from the shape of another."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, DType, Scalar, Tensor

MOST_LISTED_VALUES = 4096
N = size("N", 11)


@op(inputs=[], dtypes=f.ALL, samples=[sample(shape=(3, 7), value=1), sample(value=3)])
def fill_constant(
    *, shape: Sequence[int] = (), value: Scalar = 0.0, dtype: DType = f.float32
) -> Tensor:
    """A tensor of `shape` that is `value` everywhere."""
    return f.full(shape, value, dtype)


@fill_constant.reference
def _(*, shape: Sequence[int], value: Scalar, dtype: DType) -> Array:
    return np.full(shape, value, dtype)


@op(inputs=[], dtypes=f.ALL, samples=[sample(shape=(3, 7))])
def empty(*, shape: Sequence[int] = (), dtype: DType = f.float32) -> Tensor:
    """A tensor of `shape` to be written later. It holds zeros, where Paddle's holds anything."""
    return f.full(shape, 0, dtype)


empty.reference(lambda *, shape, dtype: np.zeros(shape, dtype))


@op(dtypes=f.ALL, grad=False, samples=[sample((3, 7), value=3)])
def fill_any_like(x: Tensor, *, value: Scalar = 0.0, dtype: DType | None = None) -> Tensor:
    """A tensor of X's shape that is `value` everywhere, by default in X's dtype."""
    return f.full(x.shape, value, x.dtype if dtype is None else dtype)


@fill_any_like.reference
def _(x: Array, *, value: Scalar, dtype: DType | None) -> Array:
    return np.full_like(x, value, dtype)


@op(
    inputs=slot("Input", f.ALL),
    dtypes=f.ALL,
    grad=False,
    samples=[
        sample((5, 7), shape=(-1, 3), value=3),
        sample((5, 7), shape=(2, -1), input_dim_idx=1, output_dim_idx=1, value=1),
    ],
)
def fill_constant_batch_size_like(
    input: Tensor,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    value: Scalar = 0.0,
    dtype: DType = f.float32,
) -> Tensor:
    """`fill_constant`, with size `output_dim_idx` taken from axis `input_dim_idx` of Input."""
    f.require(input.ndim > 0 and len(shape) > 0, "Input and shape need at least one axis each")
    sizes = list(shape)
    sizes[f.axis_of(output_dim_idx, len(shape))] = input.shape[f.axis_of(input_dim_idx, input.ndim)]
    return f.full(sizes, value, dtype)


@fill_constant_batch_size_like.reference
def _(
    input: Array,
    *,
    shape: Sequence[int],
    input_dim_idx: int,
    output_dim_idx: int,
    value: Scalar,
    dtype: DType,
) -> Array:
    sizes = np.array(shape)
    sizes[output_dim_idx] = input.shape[input_dim_idx]
    return np.full(sizes, value, dtype)


@op(inputs=[], dtypes=f.ALL, samples=[sample(shape=(2, 3), values=(3, 0, 4, 1, 5, 9))])
def assign_value(
    *, shape: Sequence[int], values: Sequence[Scalar] = (), dtype: DType = f.float32
) -> Tensor:
    """Up to 4096 `values`, in row-major order. Feed a larger tensor, or set it in the scope."""
    f.require(
        len(values) <= MOST_LISTED_VALUES,
        f"expected up to {MOST_LISTED_VALUES} values, got {len(values)}; feed a larger tensor",
    )
    elements = [f.full([1], value, dtype) for value in values]
    return f.reshape(f.concat(elements, 0) if values else f.full([0], 0, dtype), shape)


@assign_value.reference
def _(*, shape: Sequence[int], values: Sequence[Scalar], dtype: DType) -> Array:
    return np.array(values, dtype).reshape(shape)


@op(inputs=[], dtypes=f.ALL, samples=[sample(num_rows=5), sample(num_rows=3, num_columns=7)])
def eye(*, num_rows: int, num_columns: int = -1, dtype: DType = f.float32) -> Tensor:
    """Ones on the diagonal and zeros elsewhere. The matrix is square if `num_columns` is -1."""
    shape = num_rows, num_rows if f.surely(num_columns == -1) else num_columns
    f.require(f.smaller(*shape) >= 0, f"a matrix cannot have shape {list(shape)}")
    return f.cast(f.iota(shape, 0) == f.iota(shape, 1), dtype)


@eye.reference
def _(*, num_rows: int, num_columns: int, dtype: DType) -> Array:
    return np.eye(num_rows, None if num_columns < 0 else num_columns, dtype=dtype)


@op(
    type="range",
    inputs=["Start", "End", "Step"],
    dtypes=f.NUMBERS,
    grad=False,
    samples=[
        sample(np.array(1), draw((), 2 * N, 2 * N + 1), np.array(2)),
        sample(np.array(1), np.array(40), np.array(3)),
        sample(draw((1,), 0, 4), draw((1,), 20, 30), draw((1,), 1, 4)),
    ],
)
def arange(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    """Start, Start + Step, and so on, stopping before End. Each input has one element."""
    dtype = f.result_type(start, end, step)
    first, last, stride = map(f.read, (start, end, step))
    problem = f"cannot count from {first} to {last} in steps of {stride}"
    f.require((abs(stride) > 0) & (abs(stride) < math.inf), problem)
    f.require(abs((last - first) / stride) < math.inf, problem)
    count = math.ceil((last - first) / stride) if f.is_float(dtype) else -((first - last) // stride)
    steps = f.astype(f.arange(f.larger(count, 0)), dtype)
    start, step = f.reshape(start, ()), f.reshape(step, ())
    # A span this wide can overflow, and half of it cannot.
    is_wide = f.surely(abs(last - first) > 2.0**126)
    return 2 * (start / 2 + steps * (step / 2)) if is_wide else start + steps * step


@arange.reference
def _(start: Array, end: Array, step: Array) -> Array:
    return np.arange(start.item(), end.item(), step.item())


@op(
    inputs=["Start", "Stop", slot("Num", f.INDICES)],
    dtypes=f.NUMBERS,
    grad=False,
    samples=[sample((1,), (1,), draw((1,), N, N + 1)), sample((), (), np.array(1))],
)
def linspace(start: Tensor, stop: Tensor, num: Tensor, *, dtype: DType | None = None) -> Tensor:
    """Num evenly spaced values from Start to Stop, both included.

    For an integer `dtype` the two ends are truncated, and then so is each value.
    """
    count = f.read(num)
    f.require(count >= 0, f"Num must be 0 or more, got {count}")
    dtype = f.result_type(start, stop) if dtype is None else dtype
    first, last = (f.reshape(x, ()) for x in (start, stop))
    i, steps = f.arange(count), f.larger(count - 1, 1)
    if not f.is_float(dtype):
        first, last = (f.astype(f.cast(x, dtype), f.int64) for x in (first, last))
        return f.cast(_whole_steps(first, last, i, steps), dtype)
    first, last = (f.astype(x, f.float64) for x in (first, last))
    # The span of two finite ends can overflow, and that of their halves cannot.
    scale = f.where(abs(last / 2 - first / 2) > 2.0**1022, f.full((), 0.5, f.float64), 1)
    inner = (first * scale + i * ((last * scale - first * scale) / steps)) / scale
    return f.cast(f.where(i == 0, first, f.where(i == count - 1, last, inner)), dtype)


def _whole_steps(first: Tensor, last: Tensor, i: Tensor, steps: int) -> Tensor:
    """(first * (steps - i) + last * i) / steps, truncated, with no digit lost on the way."""
    rest = first % steps * (steps - i) + last % steps * i
    floor = first // steps * (steps - i) + last // steps * i + rest // steps
    return f.where((floor < 0) & (rest % steps != 0), floor + 1, floor)


@linspace.reference
def _(start: Array, stop: Array, num: Array, *, dtype: DType | None) -> Array:
    dtype = np.result_type(start, stop) if dtype is None else dtype
    first, last, count = start.item(), stop.item(), num.item()
    if dtype.kind in "iu":
        step = Fraction(int(last) - int(first), max(count - 1, 1))
        return np.array([int(int(first) + i * step) for i in range(count)], np.int64).astype(dtype)
    values = np.linspace(first, last, count)
    values[:1] = first
    return values
