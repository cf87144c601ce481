"""Attention."""

import math

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from .linalg import matmul
from .normalization import softmax

# Batch, heads, queries, keys, and the sizes of a key and of a value.
B, H, L, S, E, F = map(size, "BHLSEF", (2, 3, 4, 6, 5, 2))


def _for_each_query_head(x: Tensor, q: Tensor) -> Tensor:
    """Consecutive heads of Q share one of `x`, if it has fewer."""
    heads, own = (y.shape[-3] if y.ndim > 2 else 1 for y in (q, x))
    if not f.surely((own > 1) & (own < heads)) or heads % own:
        return x
    *batch, _, length, width = x.shape
    grouped = f.broadcast_to(x[..., None, :, :], (*batch, own, heads // own, length, width))
    return f.reshape(grouped, (*batch, heads, length, width))


@op(
    inputs=["Q", "K", "V", slot("Mask", (*f.FLOATS, f.bool_))],
    samples=[
        sample((B, H, L, E), (B, H, S, E), (B, H, S, F)),
        sample((B, S, E), (B, S, E), (B, S, F), is_causal=True),
        sample((B, L, E), (1, S, E), (1, S, F), (L, S), scale=0.3),
        sample((B, S, E), (B, L, E), (B, L, F), draw((S, L), dtype="bool"), is_causal=True),
        sample((B, H, L, E), (B, H, S, E), (B, H, S, F), (B, H, L, S)),
        sample((B, H * size("G", 2), L, E), (B, H, S, E), (B, H, S, F)),
    ],
)
def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * Q @ K^T + Mask) @ V, for Q [..., L, E], K [..., S, E] and V [..., S, F].

    `scale` defaults to 1 / sqrt(E). A bool Mask is True where a query may look, and `is_causal`
    lets query i see keys 0 to i. A query that may see no key gives zeros. With fewer
    heads (axis -3) than Q, each head of K and V serves a group of consecutive ones.
    """
    f.require(
        min(q.ndim, k.ndim, v.ndim) >= 2,
        f"Q, K and V need two axes or more, got {list(q.shape)}, {list(k.shape)}, {list(v.shape)}",
    )
    k, v = (_for_each_query_head(x, q) for x in (k, v))
    if scale is None:
        scale = float(f.larger(q.shape[-1], 1)) ** -0.5
    scores = scale * matmul(q, k, trans_y=True)
    if mask is not None:
        f.broadcast_to(mask, scores.shape)
        if mask.dtype == f.bool_:
            scores = f.where(mask, scores, -math.inf)
        else:
            scores = scores + f.astype(mask, scores.dtype)
    if is_causal:
        scores = f.where(f.iota(scores.shape, -1) <= f.iota(scores.shape, -2), scores, -math.inf)
    if mask is None:
        return f.matmul(softmax(scores), v)
    blind = f.all(scores == -math.inf, -1, keepdims=True)
    return f.matmul(f.where(blind, 0, softmax(f.where(blind, 0, scores))), v)


@scaled_dot_product_attention.reference
def _(
    q: Array, k: Array, v: Array, mask: Array | None, *, is_causal: bool, scale: float | None
) -> Array:
    k, v = (
        np.repeat(x, q.shape[-3] // x.shape[-3], -3)
        if min(q.ndim, x.ndim) > 2 and 1 < x.shape[-3] < q.shape[-3]
        else x
        for x in (k, v)
    )
    scores = q @ k.mT * (1 / np.sqrt(max(q.shape[-1], 1)) if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - peak)
    weights /= weights.sum(-1, keepdims=True)
    return (weights if mask is None else np.where(peak == -np.inf, 0, weights)) @ v
