"""Ops that a device runs as one kernel, though others can be put together to give them."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from graphops import draw, op, sample, size
from graphops import formula as f
from graphops.formula import Array, Tensor

from .activation import gelu, relu, silu
from .linalg import matmul
from .normalization import group_norm, layer_norm, softmax
from .random import dropout, splitmix_uniform

Maybe: TypeAlias = Tensor | None
Dropping: TypeAlias = Literal["downgrade_in_infer", "upscale_in_train"]

# Batch, heads, positions, cached positions, and the sizes of a head, the model and a hidden layer.
B, H, S, C, D, E, F = map(size, "BHSCDEF", (2, 2, 3, 2, 2, 4, 5))


def _require_shape(name: str, x: Tensor, *shape: int) -> None:
    f.require(
        f.shapes_agree(x.shape, shape), f"{name} must have shape {list(shape)}, got {list(x.shape)}"
    )


def _numpy_softmax(x: Array) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True)


@op(inputs=["X", "Mask"], samples=[sample((B, H, S, F), (B, 1, S, F))])
def fused_softmax_mask(x: Tensor, mask: Tensor) -> Tensor:
    """softmax(X + Mask) along the last axis. Mask broadcasts to X."""
    return softmax(x + f.broadcast_to(f.astype(mask, x.dtype), x.shape))


fused_softmax_mask.reference(lambda x, mask: _numpy_softmax(x + mask))


@op(
    type="group_norm_silu_xpu",
    inputs=["x", "scale", "bias"],
    outputs="out",
    samples=[sample((B, H * D, S, 3), (H * D,), (H * D,), groups=H)],
    special={"epsilon": [0.5]},
)
def group_norm_silu(
    x: Tensor, scale: Tensor, bias: Tensor, *, groups: int, epsilon: float = 1e-5
) -> Tensor:
    """`silu` of the `group_norm` of x [N, C, ...]."""
    return silu(group_norm(x, scale, bias, groups=groups, epsilon=epsilon)[0])


@group_norm_silu.reference
def _(x: Array, scale: Array, bias: Array, *, groups: int, epsilon: float) -> Any:
    rows = x.reshape(len(x) * groups, math.prod(x.shape[1:]) // groups)
    y = _numpy_layer_norm(rows, None, None, epsilon).reshape(x.shape)
    y = np.moveaxis(np.moveaxis(y, 1, -1) * scale.ravel() + bias.ravel(), -1, 1)
    return y / (1 + np.exp(-y))


@op(
    inputs=["X", "Y", "Bias"],
    samples=[
        sample((B, S, E), (E, F), (F,)),
        sample((E, S), (F, E), (F,), trans_x=True, trans_y=True, activation="gelu"),
        sample((S, E), (F, E), (F,), trans_y=True, activation="relu"),
    ],
)
def fused_gemm_epilogue(
    x: Tensor,
    y: Tensor,
    bias: Maybe = None,
    *,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> Tensor:
    """activation(X @ Y + Bias), for a matrix Y. "gelu" is the tanh approximation."""
    f.require(
        x.ndim >= 2 and y.ndim == 2,
        f"X needs two axes or more, and Y two, got {list(x.shape)} and {list(y.shape)}",
    )
    out = matmul(x, y, trans_x=trans_x, trans_y=trans_y)
    if bias is not None:
        _require_shape("Bias", bias, out.shape[-1])
        out = out + bias
    if activation == "none":
        return out
    return relu(out) if activation == "relu" else gelu(out, approximate=True)


@fused_gemm_epilogue.reference
def _(x: Array, y: Array, bias: Any, *, trans_x: bool, trans_y: bool, activation: str) -> Any:
    z = _numpy_affine((x.mT if trans_x else x) @ (y.T if trans_y else y), None, bias)
    if activation == "gelu":
        gate = (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2
        return np.where(gate == 0, 0, z * gate)
    return np.maximum(z, 0) if activation == "relu" else z


def _linear(name: str, x: Tensor, weight: Tensor, bias: Maybe) -> Tensor:
    f.require(weight.ndim == 2, f"{name} must be a matrix, got shape {list(weight.shape)}")
    if bias is None:
        return f.matmul(x, weight)
    _require_shape(f"the bias of {name}", bias, weight.shape[1])
    return f.matmul(x, weight) + bias


def _normalised(x: Tensor, scale: Maybe, bias: Maybe, epsilon: float) -> Tensor:
    return layer_norm(x, scale, bias, epsilon=epsilon, begin_norm_axis=-1)[0]


def _dropped(x: Tensor, is_test: bool, rate: float, way: Dropping, fix: bool, seed: int) -> Tensor:
    if rate == 0:
        return x
    return dropout(
        x, dropout_prob=rate, is_test=is_test, dropout_implementation=way, fix_seed=fix, seed=seed
    )[0]


def _numpy_affine(x: Array, scale: Array | None, bias: Array | None) -> Any:
    return x * (1 if scale is None else scale.ravel()) + (0 if bias is None else bias.ravel())


def _numpy_layer_norm(x: Array, scale: Array | None, bias: Array | None, epsilon: float) -> Any:
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return _numpy_affine(y, scale, bias)


def _numpy_dropout(x: Array, name: str, attrs: dict[str, Any], draws: Iterator[int]) -> Any:
    """By the attributes whose names start with `name`."""
    rate, upscale = attrs[f"{name}_rate"], attrs[f"{name}_implementation"] == "upscale_in_train"
    if rate == 0 or attrs["is_test"]:
        return x if upscale else x * (1 - rate)
    kept = splitmix_uniform(x.shape, f.float32, attrs[f"{name}_seed"] or -1, next(draws)) >= rate
    return np.where(kept, x / (1 - rate) if upscale else x, 0)


def _weights(*shape: int) -> Any:
    return draw(shape, -0.5, 0.5)


@op(
    inputs=[
        *("X", "Linear1Weight", "Linear2Weight", "Linear1Bias", "Linear2Bias"),
        *("Ln1Scale", "Ln1Bias", "Ln2Scale", "Ln2Bias"),
    ],
    samples=[
        sample(
            *((S, E), _weights(E, F), _weights(F, E), (F,), (E,), None, None, (E,), (E,)),
            dropout1_rate=0,
            dropout2_rate=0,
        ),
        sample(
            *((B, S, E), _weights(E, F), _weights(F, E), None, None, (E,), (E,)),
            pre_layer_norm=True,
            act_method="relu",
            dropout1_rate=0.25,
            dropout1_implementation="upscale_in_train",
            dropout1_fix_seed=True,
            dropout2_fix_seed=True,
            dropout1_seed=2,
            dropout2_seed=3,
            ln1_epsilon=0.5,
            ln2_epsilon=0.25,
        ),
    ],
)
def fused_feedforward(
    x: Tensor,
    linear1_weight: Tensor,
    linear2_weight: Tensor,
    linear1_bias: Maybe = None,
    linear2_bias: Maybe = None,
    ln1_scale: Maybe = None,
    ln1_bias: Maybe = None,
    ln2_scale: Maybe = None,
    ln2_bias: Maybe = None,
    *,
    pre_layer_norm: bool = False,
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    act_method: Literal["gelu", "relu"] = "gelu",
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    dropout1_implementation: Dropping = "downgrade_in_infer",
    dropout2_implementation: Dropping = "downgrade_in_infer",
    is_test: bool = False,
    dropout1_fix_seed: bool = False,
    dropout2_fix_seed: bool = False,
    dropout1_seed: int = 0,
    dropout2_seed: int = 0,
    add_residual: bool = True,
) -> Tensor:
    """X + dropout2(linear2(dropout1(activation(linear1(X))))), with one layer norm.

    With `pre_layer_norm`, Ln1 acts before linear1. Without it, Ln2 acts on the result.
    """
    y = _normalised(x, ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = _linear("Linear1Weight", y, linear1_weight, linear1_bias)
    y = gelu(y) if act_method == "gelu" else relu(y)
    y = _dropped(
        y, is_test, dropout1_rate, dropout1_implementation, dropout1_fix_seed, dropout1_seed
    )
    y = _linear("Linear2Weight", y, linear2_weight, linear2_bias)
    y = _dropped(
        y, is_test, dropout2_rate, dropout2_implementation, dropout2_fix_seed, dropout2_seed
    )
    _require_shape("the result of Linear2Weight", y, *x.shape)
    y = x + y if add_residual else y
    y = y if pre_layer_norm else _normalised(y, ln2_scale, ln2_bias, ln2_epsilon)
    return f.astype(y, x.dtype)


@fused_feedforward.reference
def _(x: Array, w1: Array, w2: Array, b1: Any, b2: Any, *norms: Any, **a: Any) -> Any:
    draws = itertools.count(1)
    y = _numpy_layer_norm(x, norms[0], norms[1], a["ln1_epsilon"]) if a["pre_layer_norm"] else x
    y = _numpy_affine(y @ w1, None, b1)
    gate = np.vectorize(math.erfc, [float])(-y / math.sqrt(2)) / 2
    y = np.where(gate == 0, 0, y * gate) if a["act_method"] == "gelu" else np.maximum(y, 0)
    y = _numpy_affine(_numpy_dropout(y, "dropout1", a, draws) @ w2, None, b2)
    y = _numpy_dropout(y, "dropout2", a, draws) + (x if a["add_residual"] else 0)
    return y if a["pre_layer_norm"] else _numpy_layer_norm(y, norms[2], norms[3], a["ln2_epsilon"])


@op(
    inputs=[
        *("X", "QKVW", "OutLinearW", "QKVBias", "OutLinearBias", "SrcMask", "CacheKV"),
        *("LnScale", "LnBias", "Ln2Scale", "Ln2Bias"),
    ],
    outputs=["Y", "CacheKVOut"],
    samples=[
        sample(
            *((B, S, H * D), _weights(3, H, D, H * D), _weights(H * D, H * D)),
            *((3, H, D), (H * D,), (B, 1, S, S), None, None, None, (H * D,), (H * D,)),
            attn_dropout_rate=0,
            dropout_rate=0,
        ),
        sample(
            *((B, S, H * D), _weights(H * D, 3 * H * D), _weights(H * D, H * D)),
            *(None, None, None, (2, B, H, C, D), (H * D,), (H * D,)),
            num_heads=H,
            transpose_qkv_wb=True,
            pre_layer_norm=True,
            attn_dropout_rate=0.25,
            attn_dropout_seed=2,
            dropout_seed=3,
            epsilon=0.5,
            ln_epsilon=0.25,
        ),
    ],
)
def fused_attention(
    x: Tensor,
    qkv_weight: Tensor,
    out_weight: Tensor,
    qkv_bias: Maybe = None,
    out_bias: Maybe = None,
    src_mask: Maybe = None,
    cache_kv: Maybe = None,
    ln_scale: Maybe = None,
    ln_bias: Maybe = None,
    ln2_scale: Maybe = None,
    ln2_bias: Maybe = None,
    *,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
    pre_layer_norm: bool = False,
    epsilon: float = 1e-5,
    attn_dropout_rate: float = 0.5,
    is_test: bool = False,
    attn_dropout_fix_seed: bool = True,
    attn_dropout_seed: int = 0,
    attn_dropout_implementation: Dropping = "upscale_in_train",
    dropout_rate: float = 0.5,
    dropout_fix_seed: bool = True,
    dropout_seed: int = 0,
    dropout_implementation: Dropping = "downgrade_in_infer",
    ln_epsilon: float = 1e-5,
    add_residual: bool = True,
) -> tuple[Tensor, Maybe]:
    """X + dropout(linear(self-attention(X))) for X [batch, length, E], with one layer norm.

    QKVW is [3, heads, D, E], or with `transpose_qkv_wb` it is [E, 3 * `num_heads` * D]. SrcMask is
    added to the scores. CacheKV [2, batch, heads, earlier, D] has earlier keys and values, and
    CacheKVOut has all of them. With `pre_layer_norm` Ln acts first, and without it Ln2 acts last.
    """
    f.require(x.ndim == 3, f"X must have three axes, got shape {list(x.shape)}")
    f.require(
        qkv_weight.ndim == (2 if transpose_qkv_wb else 4),
        f"QKVW must have four axes, or two with transpose_qkv_wb, got {list(qkv_weight.shape)}",
    )
    batch, length, model = x.shape
    if transpose_qkv_wb:
        f.require(num_heads > 0, f"transpose_qkv_wb needs num_heads, got {num_heads}")
        heads, width = num_heads, qkv_weight.shape[1] // (3 * num_heads)
        _require_shape("QKVW", qkv_weight, model, 3 * heads * width)
    else:
        heads, width = qkv_weight.shape[1:3]
        _require_shape("QKVW", qkv_weight, 3, heads, width, model)
        qkv_weight = f.transpose(f.reshape(qkv_weight, (3 * heads * width, model)), (1, 0))
    y = _normalised(x, ln_scale, ln_bias, epsilon) if pre_layer_norm else x
    qkv_bias = None if qkv_bias is None else f.reshape(qkv_bias, [qkv_bias.size])
    y = _linear("QKVW", y, qkv_weight, qkv_bias)
    qkv = f.transpose(f.reshape(y, (batch, length, 3, heads, width)), (2, 0, 3, 1, 4))
    q, kv = qkv[0], qkv[1:]
    if cache_kv is not None:
        kv = f.concat([f.astype(cache_kv, kv.dtype), kv], 3)
    scores = matmul(q, kv[0], trans_y=True) * float(f.larger(width, 1)) ** -0.5
    if src_mask is not None:
        scores = scores + f.broadcast_to(f.astype(src_mask, scores.dtype), scores.shape)
    shares = _dropped(
        *(softmax(scores), is_test, attn_dropout_rate, attn_dropout_implementation),
        *(attn_dropout_fix_seed, attn_dropout_seed),
    )
    y = f.reshape(f.moveaxis(f.matmul(shares, kv[1]), 1, 2), (batch, length, heads * width))
    _require_shape("OutLinearW", out_weight, heads * width, model)
    y = _linear("OutLinearW", y, out_weight, out_bias)
    y = _dropped(y, is_test, dropout_rate, dropout_implementation, dropout_fix_seed, dropout_seed)
    y = x + y if add_residual else y
    y = y if pre_layer_norm else _normalised(y, ln2_scale, ln2_bias, ln_epsilon)
    return f.astype(y, x.dtype), None if cache_kv is None else f.astype(kv, x.dtype)


@fused_attention.reference
def _(x: Array, w: Array, w_out: Array, b: Any, b_out: Any, *rest: Any, **a: Any) -> Any:
    (mask, cache, *norms), draws = rest, itertools.count(1)
    if a["transpose_qkv_wb"]:
        w = w.T.reshape(3, a["num_heads"], w.shape[1] // (3 * a["num_heads"]), len(w))
    y = _numpy_layer_norm(x, norms[0], norms[1], a["epsilon"]) if a["pre_layer_norm"] else x
    qkv = y[:, None] @ w[:, None].mT
    q, k, v = qkv if b is None else qkv + b.reshape(3, 1, w.shape[1], 1, w.shape[2])
    if cache is not None:
        k, v = np.concatenate([cache, [k, v]], 3)
    shares = _numpy_softmax(q @ k.mT / np.sqrt(max(w.shape[2], 1)) + (0 if mask is None else mask))
    y = (_numpy_dropout(shares, "attn_dropout", a, draws) @ v).swapaxes(1, 2)
    y = _numpy_affine(y.reshape(*x.shape[:2], len(w_out)) @ w_out, None, b_out)
    y = _numpy_dropout(y, "dropout", a, draws) + (x if a["add_residual"] else 0)
    y = y if a["pre_layer_norm"] else _numpy_layer_norm(y, norms[2], norms[3], a["ln_epsilon"])
    return y, None if cache is None else np.stack([k, v])
