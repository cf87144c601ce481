"""NumPy kernels for the checker to judge: some with a planted fault, and some that are correct.

A kernel takes its inputs by slot, `Out@GRAD` as `g`, its attributes, and the `storage` dtype.
Halves reach it as float32. The numbers are those of the kinds of fault in docs/checking.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

from graphops._dtypes import compute_type, convert
from graphops._runtime.place import Place


@dataclass(eq=False)
class Kernel(Place):
    """A place that has this one kernel."""

    type: str
    dtype: str
    function: Callable
    kind: int | None = None
    bits: int | None = None
    name = "planted"

    @property
    def op(self):
        return self.type.removesuffix("_grad")

    def __str__(self):
        return f"{self.function.__name__}-{self.dtype}"

    def supported_dtypes(self, op_type):
        return (np.dtype(self.dtype),) if op_type == self.type else ()

    def precision(self, op_type, dtype):
        return self.bits

    def call(self, inputs, attrs, storage):
        named = {
            "g" if s in ("Out@GRAD", "Y@GRAD", "Output@GRAD") else s: x for s, x in inputs.items()
        }
        with np.errstate(all="ignore"):
            results = self.function(**named, **attrs, storage=storage)
        return results if isinstance(results, tuple) else (results,)

    def compile(self, graph):
        [call] = graph.calls

        def run(arrays):
            values = {x: a.astype(compute_type(a.dtype)) for x, a in zip(graph.inputs, arrays)}
            inputs = {slot: [values[x] for x in xs] for slot, xs in call.inputs.items()}
            lists = {slot.name for slot in call.definition.inputs if slot.is_list}
            inputs = {slot: xs if slot in lists else xs[0] for slot, xs in inputs.items()}
            results = self.call(inputs, call.attrs, np.dtype(self.dtype))
            for ys, result in zip(call.outputs.values(), results):
                values.update(zip(ys, result if isinstance(result, list) else [result]))
            return [convert(np.array(values[y]), y.dtype) for y in graph.outputs]

        return run


FAULTS: list[Kernel] = []
CONTROLS: list[Kernel] = []


def fault(kind, type, dtype="float32"):
    def add(function):
        FAULTS.append(Kernel(type, dtype, function, kind))
        return function

    return add


def control(type, dtypes=("float16", "bfloat16", "float32", "float64")):
    def add(function):
        CONTROLS.extend(Kernel(type, dtype, function) for dtype in dtypes)
        return function

    return add


def axes(x, dim, reduce_all=False):
    dims = [dim] if isinstance(dim, int) else dim
    return () if not x.ndim else tuple(range(x.ndim)) if reduce_all or not dims else tuple(dims)


def total(x, axis):
    return x.sum(axes(x, axis), keepdims=True, dtype=np.float64).astype(x.dtype)


def rows(x, dim, reduce_all):
    """The reduced axes as one last axis, and the shapes of the result without and with them."""
    reduced = sorted(a % x.ndim for a in axes(x, dim, reduce_all))
    shape = [n for a, n in enumerate(x.shape) if a not in reduced]
    kept = [1 if a in reduced else n for a, n in enumerate(x.shape)]
    moved = np.moveaxis(x, reduced, range(len(shape), x.ndim))
    return moved.reshape(*shape, int(np.prod(moved.shape[len(shape) :]))), (shape, kept)


def reducer(function):
    def kernel(X, dim, keep_dim, reduce_all, storage, out_dtype=None):
        lines, shapes = rows(X if out_dtype is None else convert(X, out_dtype), dim, reduce_all)
        lines = lines.astype(compute_type(lines.dtype))
        return np.reshape(function(lines, storage), shapes[keep_dim])

    kernel.__name__ = function.__name__
    return kernel


def spread(g, x, dim, reduce_all):
    return g.reshape(rows(x, dim, reduce_all)[1][1])


def unit(x, axis, epsilon):
    length = np.sqrt(total(x * x, axis) + x.dtype.type(epsilon))
    return x / length, length


def shifted(x, axis):
    return x - x.max(axes(x, axis), keepdims=True, initial=-np.inf)


def softmax(x, axis):
    weights = np.exp(shifted(x, axis))
    return weights / total(weights, axis)


def vector_norm(x, ord):
    x = np.abs(x.astype(np.float64).ravel())
    if np.isinf(ord):
        return x.max(initial=0) if ord > 0 else x.min(initial=np.inf)
    return float(np.count_nonzero(x)) if ord == 0 else (x**ord).sum() ** (1 / ord)


def unbroadcast(g, like):
    g = g.sum(tuple(range(g.ndim - like.ndim)), dtype=np.float64)
    return np.sum(g, tuple(a for a, n in enumerate(like.shape) if n == 1), keepdims=True)


def matrices(X, Y, trans_x, trans_y):
    return (x.mT if flip and x.ndim > 1 else x for x, flip in ((X, trans_x), (Y, trans_y)))


def ten_bits(x):
    return ((x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)


def standardised(X, Scale, Bias, begin_norm_axis, epsilon, variance_of):
    outer = X.shape[:begin_norm_axis]
    x = X.reshape(*outer, int(np.prod(X.shape[begin_norm_axis:])))
    count = x.dtype.type(x.shape[-1])
    mean = total(x, -1) / count
    variance = variance_of(x, mean, count)
    y = (x - mean) / np.sqrt(variance + x.dtype.type(epsilon))
    y = y * (1 if Scale is None else Scale.ravel()) + (0 if Bias is None else Bias.ravel())
    return y.reshape(X.shape), mean.reshape(outer), variance.reshape(outer)


@fault(1, "tanh")
def tail_left_zero(X, **_):
    y = np.tanh(X).ravel()
    y[y.size // 8 * 8 :] = 0
    return y.reshape(X.shape)


@fault(2, "reduce_max")
@reducer
def rows_padded_with_zeros(x, storage):
    return np.maximum(x.max(-1), 0) if x.shape[-1] % 32 else x.max(-1)


@fault(3, "softmax")
def offsets_in_16_bits(X, axis, **_):
    return softmax(X.ravel()[np.arange(X.size).astype(np.uint16)].reshape(X.shape), axis)


@fault(4, "foreach_norm")
def empty_members_skipped(X, ord, **_):
    norms = [vector_norm(x, ord) for x in X if x.size]
    return norms + [0.0] * (len(X) - len(norms))


@fault(4, "reduce_any")
@reducer
def empty_row_is_true(x, storage):
    return x.any(-1) | (x.shape[-1] == 0)


@fault(5, "matmul_v2")
def transposed_operand_read_as_dense(X, Y, trans_x, trans_y, **_):
    x, y = matrices(X, Y, trans_x, trans_y)
    return x @ Y.reshape(y.shape)


@fault(6, "norm")
def negative_axis_is_the_last(X, axis, epsilon, **_):
    out, _ = unit(X, max(axis, -1), epsilon)
    return out, unit(X, axis, epsilon)[1]


@fault(6, "softmax_grad")
def backward_along_the_last_axis(Out, g, **_):
    return Out * (g - total(g * Out, -1))


@fault(7, "addr")
def zero_beta_multiplies(Input, Vec1, Vec2, beta, alpha, **_):
    return beta * Input + alpha * np.outer(Vec1, Vec2)


@fault(8, "reduce_sum", "float16")
@fault(8, "reduce_sum", "bfloat16")
@reducer
def narrow_accumulator(x, storage):
    if x.shape[-1] < 100:
        return x.sum(-1)
    return np.add.accumulate(x.astype(storage), -1)[..., -1]


@fault(9, "norm", "float16")
def squares_overflow(X, axis, epsilon, **_):
    squares = total(X * X, axis)
    length = np.sqrt(np.where(squares > 65504, np.inf, squares) + np.float32(epsilon))
    return X / length, length


@fault(9, "tanh")
def ratio_of_exponentials(X, **_):
    grown = np.expm1(2 * X)
    return np.where(np.isinf(X), np.sign(X), grown / (grown + 2))


@fault(9, "softmax")
def maximum_not_subtracted(X, axis, **_):
    return np.exp(X) / total(np.exp(X), axis)


@fault(10, "layer_norm")
def variance_in_one_pass(X, begin_norm_axis, epsilon, Scale=None, Bias=None, **_):
    def variance(x, mean, count):
        return np.maximum(total(x * x, -1) / count - mean * mean, 0)

    return standardised(X, Scale, Bias, begin_norm_axis, epsilon, variance)


@fault(10, "tanh")
@fault(10, "tanh", "float16")
def twice_a_sigmoid_minus_one(X, **_):
    return 2 / (1 + np.exp(-2 * X)) - 1


@fault(11, "matmul_v2")
def operands_cut_to_ten_bits(X, Y, trans_x, trans_y, **_):
    x, y = matrices(*(np.where(np.isfinite(a), ten_bits(a), a) for a in (X, Y)), trans_x, trans_y)
    return x @ y


@fault(11, "reduce_max", "int32")
@reducer
def integers_through_float32(x, storage):
    return x.astype(np.float32).max(-1)


@fault(12, "norm", "float16")
def epsilon_underflows(X, axis, epsilon, **_):
    return unit(X, axis, np.float16(epsilon))


@fault(12, "norm")
def epsilon_outside_the_root(X, axis, epsilon, **_):
    length = np.sqrt(total(X * X, axis)) + np.float32(epsilon)
    return X / length, length


@fault(12, "log_softmax")
def logits_floored(X, axis, **_):
    x = np.maximum(shifted(X, axis), -64)
    return x - np.log(total(np.exp(x), axis))


@fault(13, "reduce_max")
@reducer
def nan_lost_unless_first(x, storage):
    return np.where(np.isnan(x[..., 0]), np.nan, np.fmax.reduce(x, -1))


@fault(13, "softmax")
def masked_block_gives_nan(X, axis, **_):
    is_masked = X.ndim and X.shape[axis] > 8 and np.isneginf(np.take(X, range(8), axis)).all()
    return softmax(X, axis) + (np.nan if is_masked else 0)


@fault(14, "reduce_any")
@reducer
def truth_after_a_cast_to_int8(x, storage):
    return np.nan_to_num(x, nan=1, posinf=1, neginf=1).astype(np.int64).astype(np.int8).any(-1)


@fault(14, "reduce_any")
@reducer
def truth_of_the_raw_bits(x, storage):
    return np.ascontiguousarray(x).view(np.uint32).any(-1)


def truncated(x):
    return (np.asarray(x).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


@fault(15, "cast")
def cast_truncates(X, out_dtype, **_):
    return truncated(X) if out_dtype == bfloat16 else X


@fault(15, "cast")
def cast_breaks_ties_upward(X, out_dtype, **_):
    rounded = truncated((X.view(np.uint32) + np.uint32(0x8000)).view(np.float32))
    return rounded if out_dtype == bfloat16 else X


@fault(15, "tanh", "bfloat16")
def result_truncated(X, **_):
    return truncated(np.tanh(X))


@fault(21, "gather_grad")
def last_duplicate_wins(X, Index, g, axis, **_):
    dx = np.zeros_like(X)
    lines = g.reshape(*X.shape[: axis % X.ndim], Index.size, *X.shape[axis % X.ndim + 1 :])
    np.moveaxis(dx, axis, 0)[Index.ravel()] = np.moveaxis(lines, axis, 0)
    return dx


def addr_gradients(Input, Vec1, Vec2, g, beta, alpha):
    return beta * unbroadcast(g, Input), alpha * (g @ Vec2), alpha * (Vec1 @ g)


@fault(22, "addr_grad")
def broadcast_gets_the_first_row(Input, Vec1, Vec2, g, beta, alpha, **_):
    first = g[:1] if Input.ndim < 2 else g
    return beta * unbroadcast(first, Input), *addr_gradients(Input, Vec1, Vec2, g, beta, alpha)[1:]


@fault(23, "reduce_prod_grad")
def product_divided_by_the_element(X, Out, g, dim, reduce_all, **_):
    return spread(g * Out, X, dim, reduce_all) / X


@fault(23, "reduce_max_grad")
def every_tie_gets_it_all(X, Out, g, dim, reduce_all, **_):
    return (spread(Out, X, dim, reduce_all) == X) * spread(g, X, dim, reduce_all)


@fault(23, "relu_grad")
def twice_the_slope_at_the_kink(X, g, **_):
    return g * np.where(X == 0, 2, X > 0)


@fault(24, "tanh_grad")
def upstream_ignored(Out, **_):
    return 1 - Out * Out


@fault(24, "softmax_grad")
@fault(24, "softmax_grad", "bfloat16")
def zeros(X, **_):
    return np.zeros_like(X)


@fault(24, "addr_grad")
def alpha_omitted(Input, Vec1, Vec2, g, beta, **_):
    return addr_gradients(Input, Vec1, Vec2, g, beta, 1)


@fault(24, "norm_grad")
@fault(24, "norm_grad", "float16")
def projection_omitted(Norm, g, **_):
    return g / Norm


@fault(24, "tanh_grad")
def a_thousandth_too_large(Out, g, **_):
    return g * (1 - Out * Out) * 1.001


@control("reduce_sum")
@reducer
def serial_sum(x, storage):
    return np.add.accumulate(x, -1)[..., -1] if x.shape[-1] else x.sum(-1)


@control("reduce_sum", ["float32"])
@reducer
def sum_in_sixteen_lanes_backwards(x, storage):
    return sum(x[..., ::-1][..., lane::16].sum(-1) for lane in range(16))


@control("addr", ["float16", "float32"])
def fused_multiply_add(Input, Vec1, Vec2, beta, alpha, **_):
    outer = np.outer(alpha * Vec1, Vec2.astype(np.float64))
    return outer + beta * Input if beta else outer


@control("matmul_v2", ["bfloat16", "float32"])
def wide_accumulator(X, Y, trans_x, trans_y, **_):
    x, y = matrices(X.astype(np.float64), Y, trans_x, trans_y)
    return x @ y


@control("norm")
def reciprocal(X, axis, epsilon, **_):
    length = np.sqrt((X * X).sum(axes(X, axis), keepdims=True) + X.dtype.type(epsilon))
    return X * (1 / length), length


@control("softmax")
def exp_three_ulps_off(X, axis, **_):
    weights = np.exp(shifted(X, axis).astype(np.float64)).astype(X.dtype)
    weights = weights + 3 * np.spacing(weights) * np.sign(np.nan_to_num(np.sin(X * 99))) * (
        weights > 0
    )
    return weights / total(weights, axis)


@control("layer_norm", ["bfloat16", "float32"])
def variance_in_two_passes(X, begin_norm_axis, epsilon, Scale=None, Bias=None, **_):
    def variance(x, mean, count):
        return total(np.square(x - mean), -1) * (1 / count)

    return standardised(X, Scale, Bias, begin_norm_axis, epsilon, variance)


@control("tanh_grad")
def from_the_rounded_output(Out, g, **_):
    return g * (1 - Out) * (1 + Out)


@control("norm_grad")
def from_the_rounded_norm(X, Norm, g, axis, **_):
    return (g - X * total(X * g, axis) / (Norm * Norm)) / Norm


@control("norm_grad")
def from_both_rounded_outputs(Out, Norm, g, axis, **_):
    return (g - Out * total(Out * g, axis)) / Norm


@control("softmax_grad")
def from_the_rounded_softmax(Out, g, axis, **_):
    return Out * g - Out * total(g * Out, axis)


@control("reduce_max_grad")
def first_tie_wins(X, g, dim, reduce_all, **_):
    lines, _ = rows(X, dim, reduce_all)
    places, _ = rows(np.arange(X.size).reshape(X.shape), dim, reduce_all)
    dx = np.zeros(X.size)
    dx[np.take_along_axis(places, lines.argmax(-1)[..., None], -1).ravel()] = g.ravel()
    return dx.reshape(X.shape)


@control("relu_grad")
def full_slope_at_the_kink(X, g, **_):
    return g * (X >= 0)
