# Written by tools/generate_docs.py from the declarations in op_defs/.
# ruff: noqa: E501, RUF100
# fmt: off
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import DTypeLike, NDArray

from ._program.variable import Variable

_Operand: TypeAlias = Variable | NDArray[Any] | float
_Target: TypeAlias = Variable | Sequence[Variable] | None
_Targets: TypeAlias = _Target | tuple[_Target, ...]

def __getattr__(name: str) -> Any:
    """The builder of an op that is declared elsewhere."""

def celu(x: _Operand, *, alpha: float = 1.0, out: _Targets = None) -> Variable:
    """X where it is positive, and alpha * (exp(X / alpha) - 1) elsewhere.

    Appends the op `celu`, and returns Out.
    """

def elu(x: _Operand, *, alpha: float = 1.0, out: _Targets = None) -> Variable:
    """X where it is positive, and alpha * (exp(X) - 1) elsewhere.

    Appends the op `elu`, and returns Out.
    """

def gelu(x: _Operand, *, approximate: bool = False, out: _Targets = None) -> Variable:
    """X times the standard normal distribution function of X, or its tanh approximation.

    Appends the op `gelu`, and returns Out.
    """

def hardshrink(x: _Operand, *, threshold: float = 0.5, out: _Targets = None) -> Variable:
    """X, and 0 where |X| is at most `threshold`.

    Appends the op `hard_shrink`, and returns Out.
    """

def hardsigmoid(x: _Operand, *, slope: float = 0.2, offset: float = 0.5, out: _Targets = None) -> Variable:
    """slope * X + offset, limited to [0, 1].

    Appends the op `hard_sigmoid`, and returns Out.
    """

def hardswish(x: _Operand, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, out: _Targets = None) -> Variable:
    """X * clip(X + offset, 0, threshold) / scale.

    Appends the op `hard_swish`, and returns Out.
    """

def hardtanh(x: _Operand, *, t_min: float = 0.0, t_max: float = 24.0, out: _Targets = None) -> Variable:
    """X limited to [t_min, t_max]. The gradient at both ends is 0.

    Appends the op `brelu`, and returns Out.
    """

def leaky_relu(x: _Operand, *, alpha: float = 0.02, out: _Targets = None) -> Variable:
    """alpha * X where X is negative, and X elsewhere. The gradient at 0 is 1.

    Appends the op `leaky_relu`, and returns Out.
    """

def log_sigmoid(x: _Operand, *, out: _Targets = None) -> Variable:
    """log(sigmoid(X)).

    Appends the op `logsigmoid`, and returns Out.
    """

def mish(x: _Operand, *, threshold: float = 20.0, out: _Targets = None) -> Variable:
    """X * tanh(softplus(X, threshold=threshold)).

    Appends the op `mish`, and returns Out.
    """

def prelu(x: _Operand, alpha: _Operand, *, data_format: Literal['NC', 'NCL', 'NCHW', 'NCDHW', 'NLC', 'NHWC', 'NDHWC'] = 'NCHW', mode: Literal['all', 'channel', 'element'] = 'all', out: _Targets = None) -> Variable:
    """X where it is positive, and Alpha * X elsewhere.

    By `mode`, Alpha holds one slope, one per channel, or one per element of a sample.

    Appends the op `prelu`, and returns Out.
    """

def relu(x: _Operand, *, out: _Targets = None) -> Variable:
    """max(X, 0). The gradient at 0 is 0.

    Appends the op `relu`, and returns Out.
    """

def relu6(x: _Operand, *, out: _Targets = None) -> Variable:
    """X limited to [0, 6].

    Appends the op `relu6`, and returns Out.
    """

def selu(x: _Operand, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, out: _Targets = None) -> Variable:
    """scale * elu(X, alpha).

    Appends the op `selu`, and returns Out.
    """

def sigmoid(x: _Operand, *, out: _Targets = None) -> Variable:
    """1 / (1 + exp(-X)).

    Appends the op `sigmoid`, and returns Out.
    """

def silu(x: _Operand, *, out: _Targets = None) -> Variable:
    """X * sigmoid(X).

    Appends the op `silu`, and returns Out.
    """

def soft_relu(x: _Operand, *, threshold: float = 40.0, out: _Targets = None) -> Variable:
    """log(1 + exp(X)), with X first limited to [-threshold, threshold].

    Appends the op `soft_relu`, and returns Out.
    """

def softplus(x: _Operand, *, beta: float = 1.0, threshold: float = 20.0, out: _Targets = None) -> Variable:
    """log(1 + exp(beta * X)) / beta, and X itself where beta * X exceeds `threshold`.

    Appends the op `softplus`, and returns Out.
    """

def softshrink(x: _Operand, *, lambda_: float = 0.5, out: _Targets = None) -> Variable:
    """X moved toward zero by `lambda`, and 0 where |X| is at most that.

    Appends the op `softshrink`, and returns Out.
    """

def softsign(x: _Operand, *, out: _Targets = None) -> Variable:
    """X / (1 + |X|).

    Appends the op `softsign`, and returns Out.
    """

def swiglu(x: _Operand, y: _Operand | None = None, *, out: _Targets = None) -> Variable:
    """silu(x) * y. Without y, the two are the halves of x's last axis.

    Appends the op `swiglu`, and returns out.
    """

def swish(x: _Operand, *, out: _Targets = None) -> Variable:
    """The same as `silu`, under Paddle's other name for it.

    Appends the op `swish`, and returns Out.
    """

def tanh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The hyperbolic tangent. Bool and integer inputs give float32.

    Appends the op `tanh`, and returns Out.
    """

def thresholded_relu(x: _Operand, *, threshold: float = 1.0, value: float = 0.0, out: _Targets = None) -> Variable:
    """X where it exceeds `threshold`, and `value` elsewhere.

    Appends the op `thresholded_relu`, and returns Out.
    """

def rotary_embedding(q: _Operand, k: _Operand | None = None, v: _Operand | None = None, sin: _Operand | None = None, cos: _Operand | None = None, position_ids: _Operand | None = None, *, use_neox_rotary_style: bool = True, time_major: bool = False, rotary_emb_base: float = 10000.0, out: _Targets = None) -> tuple[Variable, Variable | None, Variable | None]:
    """q, k and v of shape [B, S, heads, D], each pair (a, b) made (a cos - b sin, b cos + a sin).

    As in Paddle, the "neox" style pairs neighbours, and the other pairs the two halves of D.
    sin and cos, [P, D] or [B or 1, P, 1, D], have a value for each element and position. Without
    them, pair i turns by position * base ** (-2i / D). position_ids, [B, S], default to 0, 1, ...
    With `time_major`, q, k and v are [S, B, heads, D].

    Appends the op `fused_rotary_position_embedding`, and returns out_q, out_k, out_v.
    """

def scaled_dot_product_attention(q: _Operand, k: _Operand, v: _Operand, mask: _Operand | None = None, *, is_causal: bool = False, scale: float | None = None, out: _Targets = None) -> Variable:
    """softmax(scale * Q @ K^T + Mask) @ V, for Q [..., L, E], K [..., S, E] and V [..., S, F].

    `scale` defaults to 1 / sqrt(E). A bool Mask is True where a query may look, and `is_causal`
    lets query i see keys 0 to i. A query that may see no key gives zeros. With fewer
    heads (axis -3) than Q, each head of K and V serves a group of consecutive ones.

    Appends the op `scaled_dot_product_attention`, and returns Out.
    """

def add(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X + Y.

    Appends the op `elementwise_add`, and returns Out.
    """

def add_n(xs: Sequence[_Operand], *, out: _Targets = None) -> Variable:
    """The elementwise sum of a list of tensors that have one shape.

    Appends the op `sum`, and returns Out.
    """

def copysign(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """|x| with the sign bit of y, which -0 has too. The two broadcast.

    Appends the op `copysign`, and returns out.
    """

def divide(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X / Y. A quotient of integers is truncated toward zero.

    Appends the op `elementwise_div`, and returns Out.
    """

def floor_divide(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X / Y, rounded down to a whole number.

    Appends the op `elementwise_floordiv`, and returns Out.
    """

def fmax(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """The larger of X and Y. NaN loses, and a tie shares the gradient.

    Appends the op `elementwise_fmax`, and returns Out.
    """

def fmin(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """The smaller of X and Y. NaN loses, and a tie shares the gradient.

    Appends the op `elementwise_fmin`, and returns Out.
    """

def heaviside(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """0 where X is negative, Y where it is zero, and 1 where it is positive. NaN stays NaN.

    Appends the op `elementwise_heaviside`, and returns Out.
    """

def lerp(x: _Operand, y: _Operand, weight: _Operand, *, out: _Targets = None) -> Variable:
    """X + Weight * (Y - X). All three broadcast.

    Appends the op `lerp`, and returns Out.
    """

def maximum(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """The larger of X and Y. NaN wins, and a tie shares the gradient.

    Appends the op `elementwise_max`, and returns Out.
    """

def minimum(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """The smaller of X and Y. NaN wins, and a tie shares the gradient.

    Appends the op `elementwise_min`, and returns Out.
    """

def multiply(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X * Y.

    Appends the op `elementwise_mul`, and returns Out.
    """

def power(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X ** Y. A negative power of an integer is truncated toward zero.

    Appends the op `elementwise_pow`, and returns Out.
    """

def remainder(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X - floor(X / Y) * Y, which has the sign of Y.

    Appends the op `elementwise_mod`, and returns Out.
    """

def subtract(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X - Y.

    Appends the op `elementwise_sub`, and returns Out.
    """

def where(condition: _Operand, x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """X where Condition is true, and Y elsewhere. All three broadcast.

    Appends the op `where`, and returns Out.
    """

def affine_channel(x: _Operand, scale: _Operand, bias: _Operand, *, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """X * Scale + Bias, with one Scale and one Bias for each channel of X, of any rank from 2.

    Appends the op `affine_channel`, and returns Out.
    """

def lrn(x: _Operand, *, n: int = 5, k: float | Variable = 2.0, alpha: float = 0.0001, beta: float = 0.75, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> tuple[Variable, Variable]:
    """Local response normalisation: X / MidOut ** beta.

    MidOut is k + alpha * sum(X ** 2), over the `n` channels around each. PyTorch's alpha is `n`
    times this one.

    Appends the op `lrn`, and returns Out, MidOut.
    """

def bitwise_and(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """X & Y, bit by bit.

    Appends the op `bitwise_and`, and returns Out.
    """

def bitwise_left_shift(x: _Operand, y: _Operand, *, is_arithmetic: bool = True, out: _Targets = None) -> Variable:
    """x << y, arithmetic or not. A count that is negative, or not below the width, gives 0.

    Appends the op `bitwise_left_shift`, and returns out.
    """

def bitwise_not(x: _Operand, *, out: _Targets = None) -> Variable:
    """X with every bit flipped. For bool it is the logical negation.

    Appends the op `bitwise_not`, and returns Out.
    """

def bitwise_or(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """X | Y, bit by bit.

    Appends the op `bitwise_or`, and returns Out.
    """

def bitwise_right_shift(x: _Operand, y: _Operand, *, is_arithmetic: bool = True, out: _Targets = None) -> Variable:
    """x >> y. The sign fills the top bits, or zeros do without `is_arithmetic`.

    A count that is negative or too large leaves only that filling.

    Appends the op `bitwise_right_shift`, and returns out.
    """

def bitwise_xor(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """X ^ Y, bit by bit.

    Appends the op `bitwise_xor`, and returns Out.
    """

def equal(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X == Y. NaN equals nothing.

    Appends the op `equal`, and returns Out.
    """

def greater_equal(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X >= Y.

    Appends the op `greater_equal`, and returns Out.
    """

def greater_than(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X > Y.

    Appends the op `greater_than`, and returns Out.
    """

def isclose(input: _Operand, other: _Operand, *, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False, out: _Targets = None) -> Variable:
    """|Input - Other| <= atol + rtol * |Other|. An infinity is close only to itself.

    Appends the op `isclose`, and returns Out.
    """

def isfinite(x: _Operand, *, out: _Targets = None) -> Variable:
    """Whether X is neither infinite nor NaN.

    Appends the op `isfinite_v2`, and returns Out.
    """

def isinf(x: _Operand, *, out: _Targets = None) -> Variable:
    """Whether X is infinite, of either sign.

    Appends the op `isinf_v2`, and returns Out.
    """

def isnan(x: _Operand, *, out: _Targets = None) -> Variable:
    """Whether X is NaN.

    Appends the op `isnan_v2`, and returns Out.
    """

def less_equal(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X <= Y.

    Appends the op `less_equal`, and returns Out.
    """

def less_than(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X < Y.

    Appends the op `less_than`, and returns Out.
    """

def logical_and(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """Whether both X and Y are non-zero.

    Appends the op `logical_and`, and returns Out.
    """

def logical_not(x: _Operand, *, out: _Targets = None) -> Variable:
    """Whether X is zero.

    Appends the op `logical_not`, and returns Out.
    """

def logical_or(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """Whether X or Y is non-zero.

    Appends the op `logical_or`, and returns Out.
    """

def logical_xor(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """Whether exactly one of X and Y is non-zero.

    Appends the op `logical_xor`, and returns Out.
    """

def not_equal(x: _Operand, y: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """X != Y. NaN differs from everything.

    Appends the op `not_equal`, and returns Out.
    """

def conv2d(input: _Operand, filter: _Operand, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', dilations: Sequence[int] | int = (1, 1), groups: int = 1, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Cross-correlate images with Filter [outputs, channels / groups, height, width].

    `paddings` holds one size per axis, or a before and after pair. "SAME" pads to give
    ceil(size / stride) positions and ignores `dilations`; "VALID" does not pad.

    Appends the op `conv2d`, and returns Output.
    """

def conv3d(input: _Operand, filter: _Operand, *, strides: Sequence[int] | int = (1, 1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', dilations: Sequence[int] | int = (1, 1, 1), groups: int = 1, data_format: Literal['NCDHW', 'NDHWC'] = 'NCDHW', out: _Targets = None) -> Variable:
    """`conv2d` for volumes: Filter is [outputs, channels / groups, depth, height, width].

    Appends the op `conv3d`, and returns Output.
    """

def depthwise_conv2d(input: _Operand, filter: _Operand, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', dilations: Sequence[int] | int = (1, 1), groups: int = 1, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """`conv2d` under the name that Paddle uses when `groups` is the number of channels.

    Appends the op `depthwise_conv2d`, and returns Output.
    """

def arange(start: _Operand, end: _Operand, step: _Operand, *, out: _Targets = None) -> Variable:
    """Start, Start + Step, and so on, stopping before End. Each input has one element.

    Appends the op `range`, and returns Out.
    """

def assign_value(*, shape: Sequence[int | Variable] | int | Variable, values: Sequence[bool | int | float] | bool | int | float = (), dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """Up to 4096 `values`, in row-major order. Feed a larger tensor, or set it in the scope.

    Appends the op `assign_value`, and returns Out.
    """

def empty(*, shape: Sequence[int | Variable] | int | Variable = (), dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """A tensor of `shape` to be written later. It holds zeros, where Paddle's holds anything.

    Appends the op `empty`, and returns Out.
    """

def eye(*, num_rows: int | Variable, num_columns: int | Variable = -1, dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """Ones on the diagonal and zeros elsewhere. The matrix is square if `num_columns` is -1.

    Appends the op `eye`, and returns Out.
    """

def fill_any_like(x: _Operand, *, value: bool | int | float = 0.0, dtype: DTypeLike | None = None, out: _Targets = None) -> Variable:
    """A tensor of X's shape that is `value` everywhere, by default in X's dtype.

    Appends the op `fill_any_like`, and returns Out.
    """

def fill_constant(*, shape: Sequence[int | Variable] | int | Variable = (), value: bool | int | float = 0.0, dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """A tensor of `shape` that is `value` everywhere.

    Appends the op `fill_constant`, and returns Out.
    """

def fill_constant_batch_size_like(input: _Operand, *, shape: Sequence[int | Variable] | int | Variable, input_dim_idx: int = 0, output_dim_idx: int = 0, value: bool | int | float = 0.0, dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """`fill_constant`, with size `output_dim_idx` taken from axis `input_dim_idx` of Input.

    Appends the op `fill_constant_batch_size_like`, and returns Out.
    """

def linspace(start: _Operand, stop: _Operand, num: _Operand, *, dtype: DTypeLike | None = None, out: _Targets = None) -> Variable:
    """Num evenly spaced values from Start to Stop, both included.

    For an integer `dtype` the two ends are truncated, and then so is each value.

    Appends the op `linspace`, and returns Out.
    """

def repeat_interleave(x: _Operand, repeats_tensor: _Operand | None = None, *, Repeats: int = 0, dim: int = 0, out: _Targets = None) -> Variable:
    """Each slice of X along `dim`, `Repeats` times in a row, or slice i RepeatsTensor[i] times.

    Appends the op `repeat_interleave`, and returns Out.
    """

def unique(x: _Operand, *, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False, axis: Sequence[int] | int = (), dtype: DTypeLike = 'int64', is_sorted: bool = False, out: _Targets = None) -> tuple[Variable, Variable | None, Variable | None, Variable | None]:
    """The distinct elements of X, or its distinct slices along `axis`. No NaN equals another.

    They rise if `is_sorted`, and else come as they first appear. On request, Indices has each one's
    first position, Counts how often it occurs, and Index the place in Out of each of X's. Index is
    always given without `is_sorted`.

    Appends the op `unique`, and returns Out, Indices, Index, Counts.
    """

def unique_consecutive(x: _Operand, *, return_inverse: bool = False, return_counts: bool = False, axis: Sequence[int] | int = (), dtype: DTypeLike = 'int64', out: _Targets = None) -> tuple[Variable, Variable | None, Variable | None]:
    """The first of each run of equal elements of X, or of equal slices along `axis`.

    On request, Counts has each run's length, and Index the place in Out of each of X's.

    Appends the op `unique_consecutive`, and returns Out, Index, Counts.
    """

def einsum(operands: Sequence[_Operand], *, equation: str, out: _Targets = None) -> Variable:
    """Sum products over the axes that `equation` leaves out of its result, as NumPy does.

    Operands are multiplied in pairs from left to right.

    Appends the op `einsum`, and returns Out.
    """

def fused_attention(x: _Operand, qkv_weight: _Operand, out_weight: _Operand, qkv_bias: _Operand | None = None, out_bias: _Operand | None = None, src_mask: _Operand | None = None, cache_kv: _Operand | None = None, ln_scale: _Operand | None = None, ln_bias: _Operand | None = None, ln2_scale: _Operand | None = None, ln2_bias: _Operand | None = None, *, num_heads: int = -1, transpose_qkv_wb: bool = False, pre_layer_norm: bool = False, epsilon: float = 1e-05, attn_dropout_rate: float = 0.5, is_test: bool = False, attn_dropout_fix_seed: bool = True, attn_dropout_seed: int = 0, attn_dropout_implementation: Literal['downgrade_in_infer', 'upscale_in_train'] = 'upscale_in_train', dropout_rate: float = 0.5, dropout_fix_seed: bool = True, dropout_seed: int = 0, dropout_implementation: Literal['downgrade_in_infer', 'upscale_in_train'] = 'downgrade_in_infer', ln_epsilon: float = 1e-05, add_residual: bool = True, out: _Targets = None) -> tuple[Variable, Variable | None]:
    """X + dropout(linear(self-attention(X))) for X [batch, length, E], with one layer norm.

    QKVW is [3, heads, D, E], or with `transpose_qkv_wb` it is [E, 3 * `num_heads` * D]. SrcMask is
    added to the scores. CacheKV [2, batch, heads, earlier, D] has earlier keys and values, and
    CacheKVOut has all of them. With `pre_layer_norm` Ln acts first, and without it Ln2 acts last.

    Appends the op `fused_attention`, and returns Y, CacheKVOut.
    """

def fused_feedforward(x: _Operand, linear1_weight: _Operand, linear2_weight: _Operand, linear1_bias: _Operand | None = None, linear2_bias: _Operand | None = None, ln1_scale: _Operand | None = None, ln1_bias: _Operand | None = None, ln2_scale: _Operand | None = None, ln2_bias: _Operand | None = None, *, pre_layer_norm: bool = False, ln1_epsilon: float = 1e-05, ln2_epsilon: float = 1e-05, act_method: Literal['gelu', 'relu'] = 'gelu', dropout1_rate: float = 0.5, dropout2_rate: float = 0.5, dropout1_implementation: Literal['downgrade_in_infer', 'upscale_in_train'] = 'downgrade_in_infer', dropout2_implementation: Literal['downgrade_in_infer', 'upscale_in_train'] = 'downgrade_in_infer', is_test: bool = False, dropout1_fix_seed: bool = False, dropout2_fix_seed: bool = False, dropout1_seed: int = 0, dropout2_seed: int = 0, add_residual: bool = True, out: _Targets = None) -> Variable:
    """X + dropout2(linear2(dropout1(activation(linear1(X))))), with one layer norm.

    With `pre_layer_norm`, Ln1 acts before linear1. Without it, Ln2 acts on the result.

    Appends the op `fused_feedforward`, and returns Out.
    """

def fused_gemm_epilogue(x: _Operand, y: _Operand, bias: _Operand | None = None, *, trans_x: bool = False, trans_y: bool = False, activation: Literal['none', 'relu', 'gelu'] = 'none', out: _Targets = None) -> Variable:
    """activation(X @ Y + Bias), for a matrix Y. "gelu" is the tanh approximation.

    Appends the op `fused_gemm_epilogue`, and returns Out.
    """

def fused_softmax_mask(x: _Operand, mask: _Operand, *, out: _Targets = None) -> Variable:
    """softmax(X + Mask) along the last axis. Mask broadcasts to X.

    Appends the op `fused_softmax_mask`, and returns Out.
    """

def group_norm_silu(x: _Operand, scale: _Operand, bias: _Operand, *, groups: int, epsilon: float = 1e-05, out: _Targets = None) -> Variable:
    """`silu` of the `group_norm` of x [N, C, ...].

    Appends the op `group_norm_silu_xpu`, and returns out.
    """

def embedding(ids: _Operand, w: _Operand, *, padding_idx: int = -1, out: _Targets = None) -> Variable:
    """Row Ids[i] of the table W. Row `padding_idx` reads as zeros; -1 means that there is none.

    Appends the op `lookup_table_v2`, and returns Out.
    """

def gather(x: _Operand, index: _Operand, *, axis: int = 0, out: _Targets = None) -> Variable:
    """The slices of X at Index along `axis`. A 0-d Index removes the axis.

    An Index [N, 1] counts as [N], and a negative index counts from the end.

    Appends the op `gather`, and returns Out.
    """

def gather_nd(x: _Operand, index: _Operand, *, out: _Targets = None) -> Variable:
    """Out[i] = X[tuple(Index[i])]: the last axis of Index holds coordinates.

    Appends the op `gather_nd`, and returns Out.
    """

def index_put(x: _Operand, indices: Sequence[_Operand], value: _Operand, *, accumulate: bool = False, out: _Targets = None) -> Variable:
    """x after `x[*indices] = value`, for masks and integer indices. They and `value` broadcast.

    Of several values for one element the last wins, or with `accumulate` all are added to it.
    With a mask that picks nothing, `value` may have any shape.

    Appends the op `index_put`, and returns out.
    """

def index_sample(x: _Operand, index: _Operand, *, out: _Targets = None) -> Variable:
    """Out[i, j] = X[i, Index[i, j]], for indices of 0 or more.

    Appends the op `index_sample`, and returns Out.
    """

def index_select(x: _Operand, index: _Operand, *, dim: int = 0, out: _Targets = None) -> Variable:
    """The slices of X at Index along `dim`.

    Appends the op `index_select`, and returns Out.
    """

def masked_select(x: _Operand, mask: _Operand, *, out: _Targets = None) -> Variable:
    """The elements of X where Mask is True, as a vector. The two broadcast.

    Appends the op `masked_select`, and returns Y.
    """

def nonzero(condition: _Operand, *, out: _Targets = None) -> Variable:
    """The coordinates of the non-zero elements, as int64 [count, rank].

    Appends the op `where_index`, and returns Out.
    """

def one_hot(x: _Operand, *, depth: int | Variable = -1, dtype: DTypeLike = 'float32', allow_out_of_range: bool = False, out: _Targets = None) -> Variable:
    """A new last axis of `depth` zeros, with a one at position X.

    Appends the op `one_hot_v2`, and returns Out.
    """

def scatter(x: _Operand, ids: _Operand, updates: _Operand, *, overwrite: bool = True, out: _Targets = None) -> Variable:
    """X with row Ids[i] replaced by Updates[i].

    Of several updates to one row the last wins, or without `overwrite` their sum does.

    Appends the op `scatter`, and returns Out.
    """

def scatter_nd_add(x: _Operand, index: _Operand, updates: _Operand, *, out: _Targets = None) -> Variable:
    """X with Updates[i] added at tuple(Index[i]): the last axis of Index holds coordinates.

    Appends the op `scatter_nd_add`, and returns Out.
    """

def take_along_axis(input: _Operand, index: _Operand, *, Axis: int, out: _Targets = None) -> Variable:
    """Result[i, j] = Input[i, Index[i, j]] for Axis 1. The other axes broadcast.

    Appends the op `take_along_axis`, and returns Result.
    """

def addmm(input: _Operand, x: _Operand, y: _Operand, *, Beta: float = 1.0, Alpha: float = 1.0, out: _Targets = None) -> Variable:
    """Beta * Input + Alpha * (X @ Y). With Beta = 0, Input's values are ignored, even NaN.

    Appends the op `addmm`, and returns Out.
    """

def addr(input: _Operand, vec1: _Operand, vec2: _Operand, *, beta: bool | int | float = 1, alpha: bool | int | float = 1, out: _Targets = None) -> Variable:
    """beta * Input + alpha * outer(Vec1, Vec2), in the dtype that the three inputs promote to.

    With beta = 0, Input's values are ignored, even NaN. For bool, * is "and" and + is "or".

    Appends the op `addr`, and returns Out.
    """

def bmm(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """X[b] @ Y[b] for two equally long stacks of matrices.

    Appends the op `bmm`, and returns Out.
    """

def cross(x: _Operand, y: _Operand, *, dim: int | None = None, out: _Targets = None) -> Variable:
    """The cross products of the vectors along `dim`, by default the first axis of size 3.

    Appends the op `cross`, and returns Out.
    """

def diag(x: _Operand, *, offset: int = 0, padding_value: bool | int | float = 0.0, out: _Targets = None) -> Variable:
    """A matrix's diagonal, or the matrix that has a vector as its diagonal.

    Appends the op `diag_v2`, and returns Out.
    """

def diag_embed(input: _Operand, *, offset: int = 0, dim1: int = -2, dim2: int = -1, out: _Targets = None) -> Variable:
    """Zeros whose diagonal over the axes `dim1` and `dim2` is the last axis of Input.

    Appends the op `diag_embed`, and returns Out.
    """

def diagonal(input: _Operand, *, offset: int = 0, axis1: int = 0, axis2: int = 1, out: _Targets = None) -> Variable:
    """The diagonal of two axes, as a new last axis.

    Appends the op `diagonal`, and returns Out.
    """

def dot(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """sum(X * Y) over the last axis, for two vectors or for the rows of two matrices.

    Appends the op `dot`, and returns Out.
    """

def kron(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """The Kronecker product: a block of Y, scaled, for each element of X.

    Appends the op `kron`, and returns Out.
    """

def matmul(x: _Operand, y: _Operand, *, trans_x: bool = False, trans_y: bool = False, out: _Targets = None) -> Variable:
    """X @ Y. Leading axes broadcast, and a vector acts as one row or column.

    Appends the op `matmul_v2`, and returns Out.
    """

def mul(x: _Operand, y: _Operand, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1, out: _Targets = None) -> Variable:
    """The matrix product of X and Y, whose first `*_num_col_dims` axes count as their rows.

    Appends the op `mul`, and returns Out.
    """

def trace(input: _Operand, *, offset: int = 0, axis1: int = 0, axis2: int = 1, out: _Targets = None) -> Variable:
    """The sum of the diagonal of two axes.

    Appends the op `trace`, and returns Out.
    """

def tril_triu(x: _Operand, *, diagonal: int | Variable = 0, lower: bool = False, out: _Targets = None) -> Variable:
    """The upper or lower triangle of each matrix, from `diagonal` on, and zeros elsewhere.

    Appends the op `tril_triu`, and returns Out.
    """

def accuracy(values: _Operand, indices: _Operand, label: _Operand, *, out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """The share of rows whose Label [N] or [N, 1] is among their Indices [N, k]; 0 for no rows.

    The first two inputs are the results of `topk`. Accuracy is float32, and the counts int32.

    Appends the op `accuracy`, and returns Accuracy, Correct, Total.
    """

def bce_loss(x: _Operand, label: _Operand, *, out: _Targets = None) -> Variable:
    """-Label * log(X) - (1 - Label) * log(1 - X), for probabilities X.

    As in Paddle and PyTorch, 0 and 1 stay finite: each logarithm is at least -100, and the
    gradient's divisor X * (1 - X) at least 1e-12.

    Appends the op `bce_loss`, and returns Out.
    """

def huber_loss(x: _Operand, y: _Operand, *, delta: float = 1.0, out: _Targets = None) -> tuple[Variable, Variable]:
    """r ** 2 / 2 for the residual r = Y - X, continued by straight lines past |r| = delta.

    Appends the op `huber_loss`, and returns Out, Residual.
    """

def kldiv_loss(x: _Operand, target: _Operand, *, reduction: Literal['none', 'batchmean', 'mean', 'sum'] = 'mean', log_target: bool = False, out: _Targets = None) -> Variable:
    """Target * (log(Target) - X) for log-probabilities X, and 0 where Target is not positive.

    With `log_target`, Target holds logarithms too. "batchmean" divides the sum by the batch size.

    Appends the op `kldiv_loss`, and returns Loss.
    """

def label_smooth(x: _Operand, prior_dist: _Operand | None = None, *, epsilon: float = 0.0, out: _Targets = None) -> Variable:
    """(1 - epsilon) * X + epsilon * PriorDist, which is by default uniform over the last axis.

    Appends the op `label_smooth`, and returns Out.
    """

def log_loss(predicted: _Operand, labels: _Operand, *, epsilon: float = 0.0001, out: _Targets = None) -> Variable:
    """-Labels * log(Predicted + epsilon) - (1 - Labels) * log(1 - Predicted + epsilon).

    Appends the op `log_loss`, and returns Loss.
    """

def nll_loss(x: _Operand, label: _Operand, weight: _Operand | None = None, *, ignore_index: int = -100, reduction: Literal['none', 'mean', 'sum'] = 'mean', out: _Targets = None) -> tuple[Variable, Variable]:
    """-Weight[Label] * X[Label], for log-probabilities X [N, C, ...] and classes Label [N, ...].

    The mean divides by Total_weight unless that is 0. With no reduction, Total_weight is 0.

    Appends the op `nll_loss`, and returns Out, Total_weight.
    """

def sigmoid_cross_entropy_with_logits(x: _Operand, label: _Operand, pos_weight: _Operand | None = None, *, normalize: bool = False, ignore_index: int = -100, out: _Targets = None) -> Variable:
    """-Label * log(sigmoid(X)) - (1 - Label) * log(1 - sigmoid(X)), and 0 for an ignored Label.

    With `pos_weight` it is (1 - Label) * X - pos_weight * log(sigmoid(X)), so to weigh positives
    by w, pass 1 + (w - 1) * Label. `normalize` divides by the number of labels that count.

    Appends the op `sigmoid_cross_entropy_with_logits`, and returns Out.
    """

def softmax_with_cross_entropy(logits: _Operand, label: _Operand, *, soft_label: bool = False, use_softmax: bool = True, numeric_stable_mode: bool = True, ignore_index: int = -100, axis: int = -1, out: _Targets = None) -> tuple[Variable, Variable]:
    """softmax(Logits), and the loss -log(softmax(Logits))[Label], which keeps `axis` with size 1.

    Label holds classes, with `axis` absent or of size 1; with `soft_label`, a weight per class.
    Without `use_softmax`, Logits already are probabilities. The formula is always the stable one.

    Appends the op `softmax_with_cross_entropy`, and returns Softmax, Loss.
    """

def batch_norm(x: _Operand, scale: _Operand | None, bias: _Operand | None, mean: _Operand, variance: _Operand, *, is_test: bool = False, momentum: float = 0.9, epsilon: float = 1e-05, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', use_global_stats: bool = False, trainable_statistics: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable, Variable]:
    """Standardise each channel over the batch, then scale and shift it.

    MeanOut is momentum * Mean + (1 - momentum) * the batch's mean, and VarianceOut likewise, from
    the biased variance. `out=(None, mean, variance)` updates them in place. Mean and Variance are
    used as they are with `use_global_stats`, for an empty batch, and with `is_test` unless
    `trainable_statistics` is set. SavedVariance is 1 / sqrt(variance + epsilon).

    Appends the op `batch_norm`, and returns Y, MeanOut, VarianceOut, SavedMean, SavedVariance.
    """

def clip_by_norm(x: _Operand, *, max_norm: float, out: _Targets = None) -> Variable:
    """X, scaled down if its L2 norm exceeds `max_norm`.

    Appends the op `clip_by_norm`, and returns Out.
    """

def group_norm(x: _Operand, scale: _Operand | None = None, bias: _Operand | None = None, *, groups: int, epsilon: float = 1e-05, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """Standardise each sample's groups of adjacent channels, then scale and shift by channel.

    Appends the op `group_norm`, and returns Y, Mean, Variance.
    """

def instance_norm(x: _Operand, scale: _Operand | None = None, bias: _Operand | None = None, *, epsilon: float = 1e-05, out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """Standardise each channel of each sample of X [N, C, ...], then scale and shift it.

    The statistics have shape [N * C], and SavedVariance is 1 / sqrt(variance + epsilon).

    Appends the op `instance_norm`, and returns Y, SavedMean, SavedVariance.
    """

def layer_norm(x: _Operand, scale: _Operand | None = None, bias: _Operand | None = None, *, epsilon: float = 1e-05, begin_norm_axis: int = 1, out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """Standardise X over the axes from `begin_norm_axis` on, then scale and shift it.

    Appends the op `layer_norm`, and returns Y, Mean, Variance.
    """

def log_softmax(x: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """log(softmax(X)), with no underflow and no lower limit.

    Appends the op `log_softmax`, and returns Out.
    """

def norm(x: _Operand, *, axis: int = -1, epsilon: float = 1e-10, out: _Targets = None) -> tuple[Variable, Variable]:
    """Scale X to unit L2 length along `axis`.

    Appends the op `norm`, and returns Out, Norm.
    """

def rms_norm(x: _Operand, scale: _Operand | None = None, *, epsilon: float = 1e-05, begin_norm_axis: int = -1, out: _Targets = None) -> Variable:
    """X / sqrt(mean(X ** 2) + epsilon) * Scale, over the axes from `begin_norm_axis` on.

    Appends the op `rms_norm`, and returns Y.
    """

def softmax(x: _Operand, *, axis: int = -1, out: _Targets = None) -> Variable:
    """exp(X), scaled to sum to one along `axis`.

    Appends the op `softmax`, and returns Out.
    """

def adadelta(param: _Operand, grad: _Operand, avg_squared_grad: _Operand, avg_squared_update: _Operand, learning_rate: _Operand, master_param: _Operand | None = None, *, rho: float = 0.95, epsilon: float = 1e-06, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable | None]:
    """A step along Grad, scaled by the running size of updates over that of gradients.

    Appends the op `adadelta`, and returns ParamOut, AvgSquaredGradOut, AvgSquaredUpdateOut, MasterParamOut.
    """

def adagrad(param: _Operand, grad: _Operand, moment: _Operand, learning_rate: _Operand, master_param: _Operand | None = None, *, epsilon: float = 1e-06, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable | None]:
    """Param - LearningRate * Grad / (sqrt(Moment + Grad**2) + epsilon).

    Appends the op `adagrad`, and returns ParamOut, MomentOut, MasterParamOut.
    """

def adam(param: _Operand, grad: _Operand, learning_rate: _Operand, moment1: _Operand, moment2: _Operand, beta1_pow: _Operand, beta2_pow: _Operand, moment2_max: _Operand | None = None, master_param: _Operand | None = None, skip_update: _Operand | None = None, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, amsgrad: bool = False, use_global_beta_pow: bool = False, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable, Variable, Variable | None, Variable | None]:
    """Param - LearningRate / (1 - Beta1Pow) * m / (sqrt(v / (1 - Beta2Pow)) + epsilon).

    m and v are the updated running means of Grad and its square; `amsgrad` uses the largest v so
    far. The powers advance unless `use_global_beta_pow`. If SkipUpdate is True, nothing changes.

    Appends the op `adam`, and returns ParamOut, Moment1Out, Moment2Out, Beta1PowOut, Beta2PowOut, Moment2MaxOut, MasterParamOut.
    """

def adamw(param: _Operand, grad: _Operand, learning_rate: _Operand, moment1: _Operand, moment2: _Operand, beta1_pow: _Operand, beta2_pow: _Operand, moment2_max: _Operand | None = None, master_param: _Operand | None = None, skip_update: _Operand | None = None, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, lr_ratio: float = 1.0, coeff: float = 0.01, with_decay: bool = False, amsgrad: bool = False, use_global_beta_pow: bool = False, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable, Variable, Variable | None, Variable | None]:
    """`adam` at rate = `lr_ratio` * LearningRate. `with_decay` first scales by 1 - rate * coeff.

    Appends the op `adamw`, and returns ParamOut, Moment1Out, Moment2Out, Beta1PowOut, Beta2PowOut, Moment2MaxOut, MasterParamOut.
    """

def check_finite_and_unscale(x: Sequence[_Operand], scale: _Operand, *, out: _Targets = None) -> tuple[list[Variable], Variable]:
    """Each X / Scale, and a bool [1] that tells whether any X holds an infinity or NaN.

    Appends the op `check_finite_and_unscale`, and returns Out, FoundInfinite.
    """

def momentum(param: _Operand, grad: _Operand, velocity: _Operand, learning_rate: _Operand, master_param: _Operand | None = None, *, mu: float, use_nesterov: bool = False, regularization_method: Literal['', 'l2_decay'] = '', regularization_coeff: float = 0.0, rescale_grad: float = 1.0, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable | None]:
    """v = mu * Velocity + g, then a step along v, or along g + mu * v with `use_nesterov`.

    g is `rescale_grad` * Grad, plus `regularization_coeff` * Param for "l2_decay".

    Appends the op `momentum`, and returns ParamOut, VelocityOut, MasterParamOut.
    """

def rmsprop(param: _Operand, mean_square: _Operand, grad: _Operand, moment: _Operand, learning_rate: _Operand, mean_grad: _Operand | None = None, master_param: _Operand | None = None, *, epsilon: float = 1e-10, decay: float = 0.9, momentum: float = 0.0, centered: bool = False, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable | None, Variable | None]:
    """A step along Grad over its running root mean square, or its deviation if `centered`.

    Appends the op `rmsprop`, and returns ParamOut, MomentOut, MeanSquareOut, MeanGradOut, MasterParamOut.
    """

def sgd(param: _Operand, learning_rate: _Operand, grad: _Operand, master_param: _Operand | None = None, *, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable | None]:
    """Param - LearningRate * Grad.

    Appends the op `sgd`, and returns ParamOut, MasterParamOut.
    """

def max_pool2d_with_index(x: _Operand, *, ksize: Sequence[int] | int = (), strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), global_pooling: bool = False, adaptive: bool = False, ceil_mode: bool = False, out: _Targets = None) -> tuple[Variable, Variable]:
    """Max pooling as in `pool2d`. The int32 Mask is each maximum's row * width + column.

    Of equal maxima it names the first.

    Appends the op `max_pool2d_with_index`, and returns Out, Mask.
    """

def max_pool3d_with_index(x: _Operand, *, ksize: Sequence[int] | int = (), strides: Sequence[int] | int = (1, 1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0), global_pooling: bool = False, adaptive: bool = False, ceil_mode: bool = False, out: _Targets = None) -> tuple[Variable, Variable]:
    """`max_pool2d_with_index` for volumes: Mask counts the elements of a volume in order.

    Appends the op `max_pool3d_with_index`, and returns Out, Mask.
    """

def pool2d(x: _Operand, *, pooling_type: Literal['max', 'avg'], ksize: Sequence[int] | int = (), strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', ceil_mode: bool = False, exclusive: bool = True, global_pooling: bool = False, adaptive: bool = False, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """The maximum or mean of each `ksize` window. With `adaptive`, `ksize` is the output's size.

    `ceil_mode` keeps a last, partial window if it starts before the image ends. An `exclusive`
    mean does not count padding. Of equal maxima, the first gets the gradient.

    Appends the op `pool2d`, and returns Out.
    """

def pool3d(x: _Operand, *, pooling_type: Literal['max', 'avg'], ksize: Sequence[int] | int = (), strides: Sequence[int] | int = (1, 1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', ceil_mode: bool = False, exclusive: bool = True, global_pooling: bool = False, adaptive: bool = False, data_format: Literal['NCDHW', 'NDHWC'] = 'NCDHW', out: _Targets = None) -> Variable:
    """`pool2d` for volumes.

    Appends the op `pool3d`, and returns Out.
    """

def dequantize_linear(x: _Operand, scale: _Operand, zero_point: _Operand | None = None, *, quant_axis: int = 0, block_shape: Sequence[int] | int = (), scale_is_step: bool = False, bit_length: int = 8, qmin: int | None = None, qmax: int | None = None, out: _Targets = None) -> Variable:
    """(X - ZeroPoint) * Scale / qmax, in Scale's dtype: the inverse of `quantize_linear`.

    With `scale_is_step` there is no division. qmin has no effect.

    Appends the op `dequantize_linear`, and returns Y.
    """

def quantize_linear(x: _Operand, scale: _Operand, zero_point: _Operand | None = None, *, quant_axis: int = 0, block_shape: Sequence[int] | int = (), scale_is_step: bool = False, bit_length: int = 8, qmin: int | None = None, qmax: int | None = None, round_type: Literal[0, 1] = 0, out_dtype: DTypeLike | None = None, out: _Targets = None) -> Variable:
    """round(X / Scale * qmax) + ZeroPoint, limited to [qmin, qmax], in X's dtype or `out_dtype`.

    Scale is the value that becomes qmax, as in Paddle. With `scale_is_step` it is the one that
    becomes 1, as in ONNX and PyTorch. Scale and ZeroPoint have one value, or one for each index of
    `quant_axis`, or one for each block of `block_shape` on the last axes.

    qmax defaults to the largest value of `bit_length` bits, or of float8, and qmin to the matching
    least. For a float8 `out_dtype`, or a qmax of 448 or 57344, rounding is to that format. Halves
    go to even; with `round_type` 1 they go away from zero, and no value falls below -qmax.

    Appends the op `quantize_linear`, and returns Y.
    """

def scaled_matmul(x: _Operand, y: _Operand, scale_x: _Operand, scale_y: _Operand, bias: _Operand | None = None, *, block_size: int = 128, out_dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """(X * ScaleX) @ (Y * ScaleY) + Bias, for int8 or float8 matrices, summed in float32.

    Along each axis of its matrix, a scale has one value, or one for each element, or one for each
    `block_size` of them.

    Appends the op `scaled_matmul`, and returns Out.
    """

def dropout(x: _Operand, *, dropout_prob: float = 0.5, is_test: bool = False, dropout_implementation: Literal['downgrade_in_infer', 'upscale_in_train'] = 'downgrade_in_infer', fix_seed: bool = False, seed: int = 0, out: _Targets = None) -> tuple[Variable, Variable]:
    """Zero each element with probability p = `dropout_prob`. Mask is 1 (uint8) where X is kept.

    "upscale_in_train" divides the rest by 1 - p; "downgrade_in_infer" instead multiplies by 1 - p
    under `is_test`, when nothing is dropped. With `fix_seed` every run has the mask of `seed`.

    Appends the op `dropout`, and returns Out, Mask.
    """

def gaussian_random(*, shape: Sequence[int | Variable] | int | Variable = (), mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """Normally distributed numbers, by the Box-Muller transform. Seed 0 draws anew.

    Appends the op `gaussian_random`, and returns Out.
    """

def multinomial(x: _Operand, *, num_samples: int = 1, replacement: bool = False, seed: int = 0, out: _Targets = None) -> Variable:
    """`num_samples` positions in a vector X, or in each row, drawn in proportion to their values.

    Without `replacement` each is drawn from those that are left. Seed 0 draws anew.

    Appends the op `multinomial`, and returns Out.
    """

def randint(*, low: int, high: int, shape: Sequence[int | Variable] | int | Variable = (), seed: int = 0, dtype: DTypeLike = 'int64', out: _Targets = None) -> Variable:
    """Uniform integers from `low` to `high` - 1, at most 2**53 of them. Seed 0 draws anew.

    Appends the op `randint`, and returns Out.
    """

def randperm(*, n: int, seed: int = 0, dtype: DTypeLike = 'int64', out: _Targets = None) -> Variable:
    """The numbers 0 to n - 1 in a random order. Seed 0 draws anew.

    Appends the op `randperm`, and returns Out.
    """

def truncated_gaussian_random(*, shape: Sequence[int | Variable] | int | Variable = (), mean: float = 0.0, std: float = 1.0, seed: int = 0, a: float = -2.0, b: float = 2.0, dtype: DTypeLike = 'float32', out: _Targets = None) -> Variable:
    """The normal distribution's numbers that lie from `a` to `b`. Seed 0 draws anew.

    That range must have at least a billionth of the probability.

    Appends the op `truncated_gaussian_random`, and returns Out.
    """

def uniform_random(*, shape: Sequence[int | Variable] | int | Variable = (), min: float = -1.0, max: float = 1.0, seed: int = 0, dtype: DTypeLike = 'float32', diag_num: int = 0, diag_step: int = 0, diag_val: float = 1.0, out: _Targets = None) -> Variable:
    """Uniform numbers from `min` to `max`, which only rounding can reach. Seed 0 draws anew.

    The first `diag_num` elements that lie `diag_step` + 1 apart are set to `diag_val`.

    Appends the op `uniform_random`, and returns Out.
    """

def channel_shuffle(x: _Operand, *, groups: int, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Cut the channels into `groups` runs, and take one from each run in turn.

    Appends the op `channel_shuffle`, and returns Out.
    """

def fold(x: _Operand, *, output_sizes: Sequence[int] | int, kernel_sizes: Sequence[int] | int, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0, 0), dilations: Sequence[int] | int = (1, 1), out: _Targets = None) -> Variable:
    """The adjoint of `unfold`: add each column into its window of images of `output_sizes`.

    Appends the op `fold`, and returns Y.
    """

def pixel_shuffle(x: _Operand, *, upscale_factor: int = 1, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Spread each r * r channels over a block of r by r pixels, for `upscale_factor` r.

    Appends the op `pixel_shuffle`, and returns Out.
    """

def pixel_unshuffle(x: _Operand, *, downscale_factor: int = 1, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """The inverse of `pixel_shuffle`: each block of r by r pixels becomes r * r channels.

    Appends the op `pixel_unshuffle`, and returns Out.
    """

def temporal_shift(x: _Operand, *, seg_num: int, shift_ratio: float = 0.25, data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Within clips of `seg_num` consecutive images, move some channels by one image.

    The first `shift_ratio` of the channels come from the image before, and as many again from
    the image after. Beyond a clip they are zero.

    Appends the op `temporal_shift`, and returns Out.
    """

def unfold(x: _Operand, *, kernel_sizes: Sequence[int] | int, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0, 0), dilations: Sequence[int] | int = (1, 1), out: _Targets = None) -> Variable:
    """The sliding windows of images, as columns: [N, channels * window, positions].

    `paddings` holds one size per axis, or those of the top, left, bottom and right.

    Appends the op `unfold`, and returns Y.
    """

def rnn(input: _Operand, pre_state: Sequence[_Operand], weight_list: Sequence[_Operand], sequence_length: _Operand | None = None, *, mode: Literal['LSTM', 'GRU', 'RNN_TANH', 'RNN_RELU'] = 'RNN_TANH', input_size: int = 10, hidden_size: int = 100, num_layers: int = 1, is_bidirec: bool = False, dropout_prob: float = 0.0, seed: int = 0, is_test: bool = False, out: _Targets = None) -> tuple[Variable, list[Variable]]:
    """Recurrent layers over Input [up to 4096 steps, batch, `input_size`], a cell a direction.

    PreState and State are the hidden state, and an LSTM's memory, as [cells, batch, `hidden_size`].
    WeightList has each cell's input and hidden matrices, and then each cell's two biases. An LSTM's
    gates are input, forget, candidate and output; a GRU's are reset, update and candidate. Past its
    SequenceLength a sequence keeps its state and gives zeros. Dropout acts between layers.

    Appends the op `rnn`, and returns Out, State.
    """

def warpctc(logits: _Operand, label: _Operand, logits_length: _Operand | None = None, label_length: _Operand | None = None, *, blank: int = 0, out: _Targets = None) -> Variable:
    """The CTC loss [batch, 1] of Logits [time, batch, classes], for Label [batch, most labels].

    It is -log of the probability, under softmax(Logits), of all paths that give the labels once
    repeats are merged and each `blank` is removed. If no path can give them, it is 0. There may be
    up to 4096 steps of time.

    Appends the op `warpctc`, and returns Loss.
    """

def all(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """Whether every element over `dim` is non-zero. NaN is true, and an empty axis gives True.

    Appends the op `reduce_all`, and returns Out.
    """

def amax(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The same as `max`, under Paddle's other name for it.

    Appends the op `reduce_amax`, and returns Out.
    """

def amin(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The same as `min`, under Paddle's other name for it.

    Appends the op `reduce_amin`, and returns Out.
    """

def any(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """Whether any element over `dim` is non-zero. NaN is true, and an empty axis gives False.

    Appends the op `reduce_any`, and returns Out.
    """

def foreach_norm(xs: Sequence[_Operand], *, ord: float = 2.0, dtype: DTypeLike | None = None, out: _Targets = None) -> list[Variable]:
    """The norm of each tensor of a list, over all its elements, as PyTorch's `_foreach_norm`.

    Order 0 counts the non-zeros, inf is the largest |X|, and -inf the smallest. `dtype` is the
    type of the results, and may only widen.

    Appends the op `foreach_norm`, and returns Out.
    """

def logsumexp(x: _Operand, *, axis: Sequence[int] | int = (), keepdim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """log(sum(exp(X))) over `axis`, by default over all axes, without overflow.

    Appends the op `logsumexp`, and returns Out.
    """

def max(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The largest value over `dim`. NaN wins, and ties share the gradient.

    Appends the op `reduce_max`, and returns Out.
    """

def mean(x: _Operand, *, out: _Targets = None) -> Variable:
    """The mean of all elements, as a 0-d tensor. It is NaN if there are none.

    Appends the op `mean`, and returns Out.
    """

def min(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The smallest value over `dim`. NaN wins, and ties share the gradient.

    Appends the op `reduce_min`, and returns Out.
    """

def p_norm(x: _Operand, *, porder: float = 2.0, axis: int = -1, epsilon: float = 1e-12, keepdim: bool = False, asvector: bool = False, out: _Targets = None) -> Variable:
    """sum(|X| ** porder) ** (1 / porder) along `axis`, or over all axes with `asvector`.

    Order 0 counts the non-zeros, inf is the largest |X|, and -inf the smallest. The gradient at
    zero is 0 without help from `epsilon`, which has no effect.

    Appends the op `p_norm`, and returns Out.
    """

def prod(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The product over `dim`; over all axes if `dim` is empty or `reduce_all` is set.

    Appends the op `reduce_prod`, and returns Out.
    """

def reduce_mean(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out: _Targets = None) -> Variable:
    """The mean over `dim`; over all axes if `dim` is empty or `reduce_all` is set.

    Appends the op `reduce_mean`, and returns Out.
    """

def squared_l2_norm(x: _Operand, *, out: _Targets = None) -> Variable:
    """The sum of the squares of all elements, with shape [1].

    Appends the op `squared_l2_norm`, and returns Out.
    """

def sum(x: _Operand, *, dim: Sequence[int] | int = (0,), keep_dim: bool = False, reduce_all: bool = False, out_dtype: DTypeLike | None = None, out: _Targets = None) -> Variable:
    """The sum over `dim`; over all axes if `dim` is empty or `reduce_all` is set.

    X is first cast to `out_dtype`, which for bool and integers defaults to int64.

    Appends the op `reduce_sum`, and returns Out.
    """

def distribute_fpn_proposals(fpn_rois: _Operand, rois_num: _Operand | None = None, *, min_level: int, max_level: int, refer_level: int, refer_scale: int, pixel_offset: bool = True, out: _Targets = None) -> tuple[list[Variable], list[Variable], Variable]:
    """Share boxes out among the levels of a feature pyramid, keeping their order.

    A box's level is refer_level + floor(log2(sqrt(area) / refer_scale + 1e-6)), or the nearest that
    exists. Each level gets its boxes, and how many are each image's. RestoreIndex is each box's
    row among those of all the levels. `pixel_offset` adds one to the sides.

    Appends the op `distribute_fpn_proposals`, and returns MultiFpnRois, MultiLevelRoIsNum, RestoreIndex.
    """

def prior_box(input: _Operand, image: _Operand, *, min_sizes: Sequence[float] | float, max_sizes: Sequence[float] | float = (), aspect_ratios: Sequence[float] | float = (), variances: Sequence[float] | float = (0.1, 0.1, 0.2, 0.2), flip: bool = True, clip: bool = True, step_w: float = 0.0, step_h: float = 0.0, offset: float = 0.5, min_max_aspect_ratios_order: bool = False, out: _Targets = None) -> tuple[Variable, Variable]:
    """SSD's default boxes [H, W, priors, 4] for the feature map Input, as fractions of the Image.

    Each of `min_sizes` gives a square, a box of that area for each of the other `aspect_ratios`
    (and its inverse, with `flip`), and a square of area min_size * max_size, which
    `min_max_aspect_ratios_order` puts second. Cell i has its centre at (i + offset) * step. If a
    step is 0, the cells span the Image. Variances repeats `variances` for every box.

    Appends the op `prior_box`, and returns Boxes, Variances.
    """

def roi_align(x: _Operand, rois: _Operand, rois_num: _Operand | None = None, *, pooled_height: int = 1, pooled_width: int = 1, spatial_scale: float = 1.0, sampling_ratio: int = -1, aligned: bool = False, out: _Targets = None) -> Variable:
    """Cut each region of the images X into bins, and average points read between the pixels.

    ROIs are (left, top, right, bottom) / `spatial_scale`, and RoisNum says how many are each
    image's. A bin has `sampling_ratio` points along a side, or else one for each pixel or part of
    one; a region can then be at most 8 times the image's size. Points more than a pixel outside
    read 0. `aligned` regions move back half a pixel, and others are at least one pixel in size.

    Appends the op `roi_align`, and returns Out.
    """

def bicubic_interp(x: _Operand, *, out_h: int | Variable = 0, out_w: int | Variable = 0, out_d: int | Variable = 0, scale: Sequence[float] | float = (), interp_method: Literal['bicubic'] = 'bicubic', align_corners: bool = True, align_mode: Literal[0, 1] = 1, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Resize images as `bilinear_interp` does, by cubic convolution over 16 pixels with a = -0.75.

    Without `align_corners`, output i reads (i + 0.5) * ratio - 0.5, whatever `align_mode` is.
    Beyond the edge, the edge's pixels repeat.

    Appends the op `bicubic_interp_v2`, and returns Out.
    """

def bilinear_interp(x: _Operand, *, out_h: int | Variable = 0, out_w: int | Variable = 0, out_d: int | Variable = 0, scale: Sequence[float] | float = (), interp_method: Literal['bilinear'] = 'bilinear', align_corners: bool = True, align_mode: Literal[0, 1] = 1, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Resize images by a positive `scale`, or else to `out_h` by `out_w`, blending four pixels.

    Output i reads position i * ratio. Without `align_corners`, `align_mode` 0 reads
    (i + 0.5) * ratio - 0.5 instead, as PyTorch does.

    Appends the op `bilinear_interp_v2`, and returns Out.
    """

def linear_interp(x: _Operand, *, out_h: int | Variable = 0, out_w: int | Variable = 0, out_d: int | Variable = 0, scale: Sequence[float] | float = (), interp_method: Literal['linear'] = 'linear', align_corners: bool = True, align_mode: Literal[0, 1] = 1, data_layout: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """`bilinear_interp` for signals [N, C, W], which NCHW stands for, or else [N, W, C].

    Appends the op `linear_interp_v2`, and returns Out.
    """

def nearest_interp(x: _Operand, *, out_h: int | Variable = 0, out_w: int | Variable = 0, out_d: int | Variable = 0, scale: Sequence[float] | float = (), interp_method: Literal['nearest'] = 'nearest', align_corners: bool = True, align_mode: Literal[0, 1] = 1, data_layout: Literal['NCHW', 'NHWC', 'NCDHW', 'NDHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """Resize images or volumes by a positive `scale`, or else to the `out_*` sizes.

    Output i copies pixel floor(i * ratio), or the nearest one with `align_corners`.
    `align_mode` has no effect, and NCHW and NHWC also stand for their 5-d forms.

    Appends the op `nearest_interp_v2`, and returns Out.
    """

def trilinear_interp(x: _Operand, *, out_h: int | Variable = 0, out_w: int | Variable = 0, out_d: int | Variable = 0, scale: Sequence[float] | float = (), interp_method: Literal['trilinear'] = 'trilinear', align_corners: bool = True, align_mode: Literal[0, 1] = 1, data_layout: Literal['NCHW', 'NHWC', 'NCDHW', 'NDHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """`bilinear_interp` for volumes. NCHW and NHWC stand for their 5-d forms.

    Appends the op `trilinear_interp_v2`, and returns Out.
    """

def resnet_basic_block(x: _Operand, filter1: _Operand, scale1: _Operand, bias1: _Operand, mean1: _Operand, var1: _Operand, filter2: _Operand, scale2: _Operand, bias2: _Operand, mean2: _Operand, var2: _Operand, filter3: _Operand | None = None, scale3: _Operand | None = None, bias3: _Operand | None = None, mean3: _Operand | None = None, var3: _Operand | None = None, *, stride1: int = 1, stride2: int = 1, stride3: int = 1, padding1: int = 0, padding2: int = 0, padding3: int = 0, dilation1: int = 1, dilation2: int = 1, dilation3: int = 1, group: int = 1, momentum: float = 0.9, epsilon: float = 1e-05, data_format: Literal['NCHW'] = 'NCHW', has_shortcut: bool = False, use_global_stats: bool = False, is_test: bool = False, trainable_statistics: bool = False, act_type: Literal['relu'] = 'relu', out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable, Variable | None, Variable | None, Variable | None, Variable | None, Variable | None]:
    """relu(layer2(relu(layer1(X))) + X), where a layer is `conv2d` and then `batch_norm`.

    With `has_shortcut`, layer3(X) is added in place of X. Each layer also gives its convolution
    and its statistics, and Conv2Input is what the second one reads.

    Appends the op `resnet_basic_block`, and returns Y, Conv2Input, Conv1, SavedMean1, SavedInvstd1, Mean1Out, Var1Out, Conv2, SavedMean2, SavedInvstd2, Mean2Out, Var2Out, Conv3, SavedMean3, SavedInvstd3, Mean3Out, Var3Out.
    """

def cummax(x: _Operand, *, axis: int = -1, dtype: DTypeLike = 'int64', out: _Targets = None) -> tuple[Variable, Variable]:
    """The largest value so far along `axis`, and its latest position. NaN wins.

    Appends the op `cummax`, and returns out, indices.
    """

def cummin(x: _Operand, *, axis: int = -1, dtype: DTypeLike = 'int64', out: _Targets = None) -> tuple[Variable, Variable]:
    """The smallest value so far along `axis`, and its latest position. NaN wins.

    Appends the op `cummin`, and returns out, indices.
    """

def cumprod(x: _Operand, *, dim: int, exclusive: bool = False, reverse: bool = False, out: _Targets = None) -> Variable:
    """Running products along `dim`. With `exclusive`, each leaves out its own element.

    Appends the op `cumprod`, and returns Out.
    """

def cumsum(x: _Operand, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False, out: _Targets = None) -> Variable:
    """Running sums along `axis`. With `exclusive`, each leaves out its own element.

    Appends the op `cumsum`, and returns Out.
    """

def logcumsumexp(x: _Operand, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False, out: _Targets = None) -> Variable:
    """log(cumsum(exp(X))) along `axis`, without overflow or underflow.

    Appends the op `logcumsumexp`, and returns Out.
    """

def concat(x: Sequence[_Operand], *, axis: int = 0, out: _Targets = None) -> Variable:
    """Join tensors along an axis that they have.

    Appends the op `concat`, and returns Out.
    """

def expand(x: _Operand, *, shape: Sequence[int | Variable] | int | Variable = (), out: _Targets = None) -> Variable:
    """Broadcast X to `shape`, where -1 keeps X's size.

    Appends the op `expand_v2`, and returns Out.
    """

def expand_as(x: _Operand, y: _Operand | None = None, *, target_shape: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Broadcast X to Y's shape, or without Y to `target_shape`.

    Appends the op `expand_as_v2`, and returns Out.
    """

def flatten(x: _Operand, *, start_axis: int = 0, stop_axis: int = -1, out: _Targets = None) -> Variable:
    """Merge the axes from `start_axis` to `stop_axis`, both included.

    Appends the op `flatten_contiguous_range`, and returns Out.
    """

def flatten2(x: _Operand, *, axis: int = 1, out: _Targets = None) -> Variable:
    """X as a matrix, whose rows are the axes before `axis`.

    Appends the op `flatten2`, and returns Out.
    """

def flip(x: _Operand, *, axis: Sequence[int] | int, out: _Targets = None) -> Variable:
    """Reverse the order along each of `axis`.

    Appends the op `flip`, and returns Out.
    """

def meshgrid(x: Sequence[_Operand], *, out: _Targets = None) -> list[Variable]:
    """Grids of one shape, in which vector i runs along axis i.

    Appends the op `meshgrid`, and returns Out.
    """

def reshape(x: _Operand, *, shape: Sequence[int | Variable] | int | Variable = (), out: _Targets = None) -> Variable:
    """X's elements in `shape`, where 0 keeps X's size on that axis and one -1 takes the rest.

    If X is empty and none of the sizes to keep is 0, each 0 is itself a size.

    Appends the op `reshape2`, and returns Out.
    """

def roll(x: _Operand, *, shifts: Sequence[int | Variable] | int | Variable = (), axis: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Move elements forward along each axis, wrapping around. With no axis, X counts as flat.

    Appends the op `roll`, and returns Out.
    """

def shape(input: _Operand, *, out: _Targets = None) -> Variable:
    """Input's sizes, as an int32 vector.

    Appends the op `shape`, and returns Out.
    """

def size(input: _Operand, *, out: _Targets = None) -> Variable:
    """The number of elements, as a 0-d int64.

    Appends the op `size`, and returns Out.
    """

def squeeze(x: _Operand, *, axes: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Remove those of `axes`, by default all, that have size one.

    A size of -1 stays. If it is among `axes` and is fed as one, the run is refused.

    Appends the op `squeeze2`, and returns Out.
    """

def stack(x: Sequence[_Operand], *, axis: int = 0, out: _Targets = None) -> Variable:
    """Join tensors of one shape along a new axis.

    Appends the op `stack`, and returns Y.
    """

def tile(x: _Operand, *, repeat_times: Sequence[int | Variable] | int | Variable = (), out: _Targets = None) -> Variable:
    """Repeat the whole of X along its last axes. Further counts add leading axes.

    Appends the op `tile`, and returns Out.
    """

def transpose(x: _Operand, *, axis: Sequence[int] | int, out: _Targets = None) -> Variable:
    """Axis i of the result is axis `axis[i]` of X.

    Appends the op `transpose2`, and returns Out.
    """

def unsqueeze(x: _Operand, *, axes: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Insert an axis of size one at each of `axes`, one after another.

    Appends the op `unsqueeze2`, and returns Out.
    """

def pad(x: _Operand, *, paddings: Sequence[int | Variable] | int | Variable, pad_value: bool | int | float = 0.0, out: _Targets = None) -> Variable:
    """Surround X with `pad_value`. `paddings` has a size before and one after each axis.

    Appends the op `pad`, and returns Out.
    """

def pad3d(x: _Operand, *, paddings: Sequence[int | Variable] | int | Variable, mode: Literal['constant', 'reflect', 'replicate', 'circular'] = 'constant', value: bool | int | float = 0.0, data_format: Literal['NCDHW', 'NDHWC'] = 'NCDHW', out: _Targets = None) -> Variable:
    """Pad volumes. `paddings` has a size before and one after each of W, H and D, in that order.

    Appends the op `pad3d`, and returns Out.
    """

def slice(input: _Operand, *, axes: Sequence[int] | int, starts: Sequence[int | Variable] | int | Variable = (), ends: Sequence[int | Variable] | int | Variable = (), decrease_axis: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Python's `start:end` on each of `axes`. The axes in `decrease_axis` are removed.

    Appends the op `slice`, and returns Out.
    """

def split(x: _Operand, *, sections: Sequence[int | Variable] | int | Variable = (), num: int = 0, axis: int = 0, out: _Targets = None) -> list[Variable]:
    """Cut X into `sections`, where one -1 takes the rest, or else into `num` equal parts.

    Appends the op `split`, and returns Out.
    """

def strided_slice(input: _Operand, *, axes: Sequence[int] | int, starts: Sequence[int | Variable] | int | Variable = (), ends: Sequence[int | Variable] | int | Variable = (), strides: Sequence[int] | int = (), decrease_axis: Sequence[int] | int = (), out: _Targets = None) -> Variable:
    """Python's `start:end:stride` on each of `axes`. The axes in `decrease_axis` are removed.

    Appends the op `strided_slice`, and returns Out.
    """

def unbind(x: _Operand, *, axis: int = 0, out: _Targets = None) -> list[Variable]:
    """Each slice of X along `axis`, without that axis.

    Appends the op `unbind`, and returns Out.
    """

def unstack(x: _Operand, *, axis: int = 0, num: int = 0, out: _Targets = None) -> list[Variable]:
    """Each slice of X along `axis`, without that axis. `num` counts them if the size is -1.

    Appends the op `unstack`, and returns Y.
    """

def cholesky(x: _Operand, *, upper: bool = False, out: _Targets = None) -> Variable:
    """The lower triangle L with L @ L^T = X, or with `upper` its transpose, for up to 4096 rows.

    X is taken as (X + X^T) / 2, so its gradient is symmetric. It must be positive definite.

    Appends the op `cholesky`, and returns Out.
    """

def det(input: _Operand, *, out: _Targets = None) -> Variable:
    """The determinant of each matrix of up to 4096 rows. A singular one has a gradient too.

    Appends the op `determinant`, and returns Out.
    """

def inverse(input: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse of each matrix of up to 4096 rows. A pivot of exactly zero is an error.

    Appends the op `inverse`, and returns Output.
    """

def solve(x: _Operand, y: _Operand, *, out: _Targets = None) -> Variable:
    """The Out with X @ Out = Y, for up to 4096 rows. A pivot of exactly zero is an error.

    Y holds vectors if it has one axis, or X's shape without the last. Leading axes broadcast.

    Appends the op `solve`, and returns Out.
    """

def triangular_solve(x: _Operand, y: _Operand, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False, out: _Targets = None) -> Variable:
    """The Out with T @ Out = Y, where T is a triangle of X, or the transpose of that triangle.

    With `unitriangular`, T's diagonal is ones. A zero on it is an error. Leading axes broadcast.

    Appends the op `triangular_solve`, and returns Out.
    """

def argmax(x: _Operand, *, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DTypeLike = 'int64', out: _Targets = None) -> Variable:
    """The first position of the largest value, or of a NaN, along `axis` or in the flattened X.

    Appends the op `arg_max`, and returns Out.
    """

def argmin(x: _Operand, *, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DTypeLike = 'int64', out: _Targets = None) -> Variable:
    """The first position of the smallest value, or of a NaN, along `axis` or in the flattened X.

    Appends the op `arg_min`, and returns Out.
    """

def argsort(x: _Operand, *, axis: int = -1, descending: bool = False, stable: bool = False, out: _Targets = None) -> tuple[Variable, Variable]:
    """X sorted along `axis`, and where each value came from. Ties keep their order.

    A device's kernel must keep that order only with `stable`.

    Appends the op `argsort`, and returns Out, Indices.
    """

def bincount(x: _Operand, weights: _Operand | None = None, *, minlength: int = 0, out: _Targets = None) -> Variable:
    """How often each number from 0 on occurs in the vector X, or the sum of its Weights.

    The result reaches X's largest value, or `minlength`. Integer Weights give float64.

    Appends the op `bincount`, and returns Out.
    """

def kthvalue(x: _Operand, *, k: int | Variable = 1, axis: int = -1, keepdim: bool = False, out: _Targets = None) -> tuple[Variable, Variable]:
    """The `k`th smallest value along `axis`, counting from 1, and its position.

    Appends the op `kthvalue`, and returns Out, Indices.
    """

def searchsorted(sorted_sequence: _Operand, values: _Operand, *, out_int32: bool = False, right: bool = False, out: _Targets = None) -> Variable:
    """Where each value belongs in its rising row: before equal ones, or after them with `right`.

    A vector serves all the values. Otherwise the two agree in every axis but the last.

    Appends the op `searchsorted`, and returns Out.
    """

def topk(x: _Operand, *, k: int | Variable = 1, axis: int = -1, largest: bool = True, sorted: bool = True, out: _Targets = None) -> tuple[Variable, Variable]:
    """The `k` largest or smallest values along `axis`, always sorted, and their positions.

    Appends the op `top_k_v2`, and returns Out, Indices.
    """

def digamma(x: _Operand, *, out: _Targets = None) -> Variable:
    """The derivative of `lgamma`. It is NaN at the negative integers. Integers give float32.

    Appends the op `digamma`, and returns Out.
    """

def erfinv(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse of the error function. It is infinite at -1 and 1, and NaN beyond.

    Appends the op `erfinv`, and returns Out.
    """

def lgamma(x: _Operand, *, out: _Targets = None) -> Variable:
    """log |Gamma(X)|. It is infinite at 0 and at the negative integers. Integers give float32.

    Appends the op `lgamma`, and returns Out.
    """

def logit(x: _Operand, *, eps: float = 1e-06, out: _Targets = None) -> Variable:
    """log(X / (1 - X)), with X limited to [eps, 1 - eps]. With eps = 0, X is not limited.

    Appends the op `logit`, and returns Out.
    """

def generate_proposals(scores: _Operand, bbox_deltas: _Operand, im_shape: _Operand, anchors: _Operand, variances: _Operand, *, pre_nms_topN: int = 6000, post_nms_topN: int = 1000, nms_thresh: float = 0.5, min_size: float = 0.1, eta: float = 1.0, pixel_offset: bool = True, out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """Faster R-CNN's proposals: each image's boxes, best first, their scores, and their number.

    The `pre_nms_topN` best Anchors [H, W, A, 4] by Scores [N, A, H, W] are moved and scaled by
    Variances * BboxDeltas [N, 4 * A, H, W], and cut to the (height, width) in ImShape. Those with a
    side below `min_size` or 1 are dropped. If `nms_thresh` is positive, `post_nms_topN` of the rest
    are chosen as in `multiclass_nms`. A count of 0 means all, and an image with no box left gets
    one of zeros. With `pixel_offset`, a box includes the pixels at its right and bottom edges.

    Appends the op `generate_proposals_v2`, and returns RpnRois, RpnRoiProbs, RpnRoisNum.
    """

def multiclass_nms(bboxes: _Operand, scores: _Operand, rois_num: _Operand | None = None, *, score_threshold: float, nms_top_k: int, keep_top_k: int, nms_threshold: float = 0.3, normalized: bool = True, nms_eta: float = 1.0, background_label: int = 0, out: _Targets = None) -> tuple[Variable, Variable, Variable]:
    """`nms` for each image and class but the background: rows of (class, score, *box).

    It takes the `nms_top_k` best boxes that score above `score_threshold`, and then keeps each
    image's `keep_top_k` best; -1 means all. Of equal scores the earlier is the better. Each kept
    box scales an `nms_threshold` above 0.5 by `nms_eta`. Unless `normalized`, a box includes the
    pixels at its right and bottom edges.

    With BBoxes [N, M, 4] and Scores [N, C, M], rows go by image, class and rank. With BBoxes
    [M, C, 4], Scores [M, C] and each image's RoisNum, they go by image, class and box. Index is
    the row of the flattened BBoxes, and NmsRoisNum counts each image's rows.

    Appends the op `multiclass_nms3`, and returns Out, Index, NmsRoisNum.
    """

def nms(boxes: _Operand, *, iou_threshold: float = 1.0, out: _Targets = None) -> Variable:
    """Non-maximum suppression of Boxes [count, 4], which come best first: the int64 rows to keep.

    A box is (left, top, right, bottom). It is dropped if its intersection over union with a box
    kept before it exceeds `iou_threshold`. One that is empty or not finite overlaps nothing.

    Appends the op `nms`, and returns KeepBoxesIdxs.
    """

def coalesce_tensor(input: Sequence[_Operand], *, dtype: DTypeLike = 'float32', copy_data: bool = False, set_constant: bool = False, constant: bool | int | float = 0.0, use_align: bool = True, align_size: int = -1, user_defined_size_of_dtype: int = -1, out: _Targets = None) -> tuple[list[Variable], Variable]:
    """One vector with room for each of Input, and copies of its parts in their shapes.

    It holds Input with `copy_data`, else `constant` with `set_constant`, and else zeros. With
    `use_align` each part takes a multiple of `align_size` bytes, by default 256.

    Appends the op `coalesce_tensor`, and returns Output, FusedOutput.
    """

def lamb(param: _Operand, grad: _Operand, learning_rate: _Operand, moment1: _Operand, moment2: _Operand, beta1_pow: _Operand, beta2_pow: _Operand, master_param: _Operand | None = None, skip_update: _Operand | None = None, *, weight_decay: float, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-06, always_adapt: bool = False, multi_precision: bool = False, out: _Targets = None) -> tuple[Variable, Variable, Variable, Variable, Variable, Variable | None]:
    """A step along u = `adam`'s direction + `weight_decay` * Param, scaled by |Param| / |u|.

    The scale is 1 if either L2 norm is 0, and without decay unless `always_adapt`. If SkipUpdate
    is True, nothing changes.

    Appends the op `lamb`, and returns ParamOut, Moment1Out, Moment2Out, Beta1PowOut, Beta2PowOut, MasterParamOut.
    """

def merged_adam(param: Sequence[_Operand], grad: Sequence[_Operand], learning_rate: Sequence[_Operand], moment1: Sequence[_Operand], moment2: Sequence[_Operand], beta1_pow: Sequence[_Operand], beta2_pow: Sequence[_Operand], moment2_max: Sequence[_Operand] | None = None, master_param: Sequence[_Operand] | None = None, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, amsgrad: bool = False, use_global_beta_pow: bool = False, multi_precision: bool = False, out: _Targets = None) -> tuple[list[Variable], list[Variable], list[Variable], list[Variable], list[Variable], list[Variable] | None, list[Variable] | None]:
    """`adam` for each of Param.

    Appends the op `merged_adam`, and returns ParamOut, Moment1Out, Moment2Out, Beta1PowOut, Beta2PowOut, Moment2MaxOut, MasterParamOut.
    """

def merged_momentum(param: Sequence[_Operand], grad: Sequence[_Operand], velocity: Sequence[_Operand], learning_rate: Sequence[_Operand], master_param: Sequence[_Operand] | None = None, *, mu: float, use_nesterov: bool = False, regularization_method: Sequence[Literal['', 'l2_decay']] | Literal['', 'l2_decay'] = (), regularization_coeff: Sequence[float] | float = (), rescale_grad: float = 1.0, multi_precision: bool = False, out: _Targets = None) -> tuple[list[Variable], list[Variable], list[Variable] | None]:
    """`momentum` for each of Param, with its own regularisation. One LearningRate may serve all.

    Appends the op `merged_momentum`, and returns ParamOut, VelocityOut, MasterParamOut.
    """

def update_loss_scaling(x: Sequence[_Operand], found_infinite: _Operand, prev_loss_scaling: _Operand, in_good_steps: _Operand, in_bad_steps: _Operand, *, incr_every_n_steps: int, decr_every_n_nan_or_inf: int, incr_ratio: float, decr_ratio: float, stop_update: bool = False, out: _Targets = None) -> tuple[list[Variable], Variable, Variable, Variable]:
    """Zero each X if FoundInfinite, and count the run of good or of bad steps.

    A run that reaches its `every_n` starts again, and multiplies the scale by its ratio: down to
    no less than 1, or up unless that overflows. With `stop_update` the scale and counts stay.

    Appends the op `update_loss_scaling`, and returns Out, LossScaling, OutGoodSteps, OutBadSteps.
    """

def conv2d_transpose(input: _Operand, filter: _Operand, bias: _Operand | None = None, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), output_padding: Sequence[int] | int = (), output_size: Sequence[int] | int = (), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', groups: int = 1, dilations: Sequence[int] | int = (1, 1), data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """The adjoint of `conv2d`, with Filter [channels, outputs / groups, height, width].

    `output_padding` adds rows and columns at the far edges; `output_size` overrides it.

    Appends the op `conv2d_transpose`, and returns Output.
    """

def conv3d_transpose(input: _Operand, filter: _Operand, *, strides: Sequence[int] | int = (1, 1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0, 0), output_padding: Sequence[int] | int = (), output_size: Sequence[int] | int = (), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', groups: int = 1, dilations: Sequence[int] | int = (1, 1, 1), data_format: Literal['NCHW', 'NHWC', 'NCDHW', 'NDHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """The adjoint of `conv3d`, with Filter [channels, outputs / groups, depth, height, width].

    The attributes are those of `conv2d_transpose`. NCHW and NHWC stand for their 5-d forms.

    Appends the op `conv3d_transpose`, and returns Output.
    """

def depthwise_conv2d_transpose(input: _Operand, filter: _Operand, bias: _Operand | None = None, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), output_padding: Sequence[int] | int = (), output_size: Sequence[int] | int = (), padding_algorithm: Literal['EXPLICIT', 'SAME', 'VALID'] = 'EXPLICIT', groups: int = 1, dilations: Sequence[int] | int = (1, 1), data_format: Literal['NCHW', 'NHWC'] = 'NCHW', out: _Targets = None) -> Variable:
    """`conv2d_transpose` under the name that Paddle uses when each channel is a group.

    Appends the op `depthwise_conv2d_transpose`, and returns Output.
    """

def acos(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse cosine, in radians. Integers give float32.

    Appends the op `acos`, and returns Out.
    """

def acosh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse hyperbolic cosine. Integers give float32.

    Appends the op `acosh`, and returns Out.
    """

def asin(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse sine, in radians. Integers give float32.

    Appends the op `asin`, and returns Out.
    """

def asinh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse hyperbolic sine. Integers give float32.

    Appends the op `asinh`, and returns Out.
    """

def atan(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse tangent, in radians. Integers give float32.

    Appends the op `atan`, and returns Out.
    """

def atan2(x1: _Operand, x2: _Operand, *, out: _Targets = None) -> Variable:
    """The angle of the point (X2, X1), from -pi to pi. The two broadcast.

    Appends the op `atan2`, and returns Out.
    """

def atanh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The inverse hyperbolic tangent. Integers give float32.

    Appends the op `atanh`, and returns Out.
    """

def cos(x: _Operand, *, out: _Targets = None) -> Variable:
    """The cosine of X radians. Integers give float32.

    Appends the op `cos`, and returns Out.
    """

def cosh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The hyperbolic cosine. Integers give float32.

    Appends the op `cosh`, and returns Out.
    """

def sin(x: _Operand, *, out: _Targets = None) -> Variable:
    """The sine of X radians. Integers give float32.

    Appends the op `sin`, and returns Out.
    """

def sinh(x: _Operand, *, out: _Targets = None) -> Variable:
    """The hyperbolic sine. Integers give float32.

    Appends the op `sinh`, and returns Out.
    """

def tan(x: _Operand, *, out: _Targets = None) -> Variable:
    """The tangent of X radians. Integers give float32.

    Appends the op `tan`, and returns Out.
    """

def abs(x: _Operand, *, out: _Targets = None) -> Variable:
    """|X|. The gradient at 0 is 0.

    Appends the op `abs`, and returns Out.
    """

def assign(x: _Operand, *, out: _Targets = None) -> Variable:
    """A copy of X.

    Appends the op `assign`, and returns Out.
    """

def cast(x: _Operand, *, out_dtype: DTypeLike, out: _Targets = None) -> Variable:
    """X in another dtype.

    Floats round to nearest even, and overflow to infinity, or to NaN in float8_e4m3fn. They become
    integers by truncation: NaN gives 0, and a value saturates at the type's range. For a type
    narrower than int32, it saturates at int32's and then wraps.

    Appends the op `cast`, and returns Out.
    """

def ceil(x: _Operand, *, out: _Targets = None) -> Variable:
    """The smallest whole number that is not below X. The gradient is 0.

    Appends the op `ceil`, and returns Out.
    """

def clip(x: _Operand, *, min: float = float("-inf"), max: float = float("inf"), out: _Targets = None) -> Variable:
    """X limited to [min, max]. For integers, the bounds are truncated.

    Appends the op `clip`, and returns Out.
    """

def erf(x: _Operand, *, out: _Targets = None) -> Variable:
    """The error function. Integers give float32.

    Appends the op `erf`, and returns Out.
    """

def exp(x: _Operand, *, out: _Targets = None) -> Variable:
    """e ** X. Integers give float32.

    Appends the op `exp`, and returns Out.
    """

def expm1(x: _Operand, *, out: _Targets = None) -> Variable:
    """e ** X - 1, accurate for small X. Integers give float32.

    Appends the op `expm1`, and returns Out.
    """

def floor(x: _Operand, *, out: _Targets = None) -> Variable:
    """The largest whole number that is not above X. The gradient is 0.

    Appends the op `floor`, and returns Out.
    """

def increment(x: _Operand, *, step: float = 1.0, out: _Targets = None) -> Variable:
    """X + step, for a counter. For integers, `step` is truncated.

    Appends the op `increment`, and returns Out.
    """

def log(x: _Operand, *, out: _Targets = None) -> Variable:
    """The natural logarithm. Integers give float32.

    Appends the op `log`, and returns Out.
    """

def log10(x: _Operand, *, out: _Targets = None) -> Variable:
    """The logarithm to base 10. Integers give float32.

    Appends the op `log10`, and returns Out.
    """

def log1p(x: _Operand, *, out: _Targets = None) -> Variable:
    """log(1 + X), accurate for small X. Integers give float32.

    Appends the op `log1p`, and returns Out.
    """

def log2(x: _Operand, *, out: _Targets = None) -> Variable:
    """The logarithm to base 2. Integers give float32.

    Appends the op `log2`, and returns Out.
    """

def nan_to_num(x: _Operand, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, out: _Targets = None) -> Variable:
    """X with numbers in place of NaN and the infinities, by default 0 and the dtype's limits.

    Appends the op `nan_to_num`, and returns Out.
    """

def pow(x: _Operand, *, factor: float = 1.0, out: _Targets = None) -> Variable:
    """X ** factor. For integers, `factor` and a negative power are truncated.

    Appends the op `pow`, and returns Out.
    """

def reciprocal(x: _Operand, *, out: _Targets = None) -> Variable:
    """1 / X. Integers give float32.

    Appends the op `reciprocal`, and returns Out.
    """

def round(x: _Operand, *, decimals: int = 0, out: _Targets = None) -> Variable:
    """X rounded to `decimals` places, halves to even. The gradient is 0.

    Appends the op `round`, and returns Out.
    """

def rsqrt(x: _Operand, *, out: _Targets = None) -> Variable:
    """1 / sqrt(X). Integers give float32.

    Appends the op `rsqrt`, and returns Out.
    """

def scale(x: _Operand, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True, out: _Targets = None) -> Variable:
    """scale * X + bias, or scale * (X + bias). For integers, `scale` and `bias` are truncated.

    Appends the op `scale`, and returns Out.
    """

def sign(x: _Operand, *, out: _Targets = None) -> Variable:
    """-1, 0 or 1 by the sign of X. NaN stays NaN.

    Appends the op `sign`, and returns Out.
    """

def sqrt(x: _Operand, *, out: _Targets = None) -> Variable:
    """The square root. Integers give float32.

    Appends the op `sqrt`, and returns Out.
    """

def square(x: _Operand, *, out: _Targets = None) -> Variable:
    """X * X.

    Appends the op `square`, and returns Out.
    """

def trunc(x: _Operand, *, out: _Targets = None) -> Variable:
    """X rounded toward zero. The gradient is 0.

    Appends the op `trunc`, and returns Out.
    """

def affine_grid(theta: _Operand, *, output_shape: Sequence[int] | int = (), align_corners: bool = True, out: _Targets = None) -> Variable:
    """The Grid with which `grid_sample` warps images by the matrices Theta [N, 2, 3].

    Each pixel of `output_shape` [N, C, H, W] gets Theta @ (x, y, 1), where x and y run from -1 to
    1. Volumes take [N, 3, 4] and [N, C, D, H, W]. N and C of `output_shape` are not used.

    Appends the op `affine_grid`, and returns Output.
    """

def deformable_conv(input: _Operand, offset: _Operand, filter: _Operand, mask: _Operand | None = None, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), dilations: Sequence[int] | int = (1, 1), deformable_groups: int = 1, groups: int = 1, out: _Targets = None) -> Variable:
    """`conv2d` in which each tap moves by an Offset, reads between pixels, and is scaled by Mask.

    Mask is [N, deformable_groups * window, outH, outW]. Offset has twice its channels: a step
    down and a step to the right for each. Each of `deformable_groups` serves a run of channels.

    Appends the op `deformable_conv`, and returns Output.
    """

def deformable_conv_v1(input: _Operand, offset: _Operand, filter: _Operand, *, strides: Sequence[int] | int = (1, 1), paddings: Sequence[int | Variable] | int | Variable = (0, 0), dilations: Sequence[int] | int = (1, 1), deformable_groups: int = 1, groups: int = 1, out: _Targets = None) -> Variable:
    """`deformable_conv` without a Mask, under the name that Paddle gives it.

    Appends the op `deformable_conv_v1`, and returns Output.
    """

def grid_sample(x: _Operand, grid: _Operand, *, mode: Literal['bilinear', 'nearest'] = 'bilinear', padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros', align_corners: bool = True, out: _Targets = None) -> Variable:
    """Read images X at the (x, y) points of Grid [N, outH, outW, 2], or volumes at (x, y, z).

    -1 and 1 are the centres of the outer pixels with `align_corners`, and otherwise their edges.

    Appends the op `grid_sampler`, and returns Output.
    """

def fill(x: _Operand, *, value: bool | int | float = 0.0, out: _Targets = None) -> Variable:
    """X with every element replaced by `value`, so its gradient is zero.

    Appends the op `fill_any`, and returns Out.
    """

def fill_diagonal_tensor(x: _Operand, y: _Operand, *, offset: int = 0, dim1: int = 0, dim2: int = 1, out: _Targets = None) -> Variable:
    """X with Y as its `diagonal` over the axes `dim1` and `dim2`.

    Appends the op `fill_diagonal_tensor`, and returns Out.
    """

def index_add(x: _Operand, index: _Operand, add_value: _Operand, *, axis: int = 0, out: _Targets = None) -> Variable:
    """X with slice i of AddValue added to its slice Index[i], along `axis`.

    Appends the op `index_add`, and returns Out.
    """

def put_along_axis(input: _Operand, index: _Operand, value: _Operand, *, Axis: int, Reduce: Literal['assign', 'add', 'mean', 'mul', 'multiply', 'amax', 'amin'] = 'assign', Include_self: bool = True, out: _Targets = None) -> Variable:
    """Input with Value[i, j] sent to [i, Index[i, j]], for Axis 1. Value broadcasts to Index.

    Values for one element are combined by `Reduce`, together with Input's own if `Include_self`;
    under "assign" the last wins. An integer mean rounds down. On its other axes Index may be
    shorter than Input.

    Appends the op `put_along_axis`, and returns Result.
    """

def set_value(input: _Operand, value_tensor: _Operand | None = None, *, axes: Sequence[int] | int, starts: Sequence[int | Variable] | int | Variable = (), ends: Sequence[int | Variable] | int | Variable = (), steps: Sequence[int] | int = (), decrease_axes: Sequence[int] | int = (), none_axes: Sequence[int] | int = (), values: Sequence[bool | int | float] | bool | int | float = (), shape: Sequence[int | Variable] | int | Variable = (), out: _Targets = None) -> Variable:
    """Input after ValueTensor, or else `values` in `shape`, is assigned to a `strided_slice` of it.

    The value broadcasts to the slice, which loses `decrease_axes` and gains an axis of size one
    before each of Input's `none_axes`.

    Appends the op `set_value`, and returns Out.
    """
