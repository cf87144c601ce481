"""Attention, and the rotation that gives it positions."""

import math
from functools import partial

import numpy as np

from graphops import draw, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from .linalg import matmul
from .normalization import softmax

# Batch, heads, queries, keys, and the sizes of a key and of a value.
B, H, L, S, E, F = map(size, "BHLSEF", (2, 3, 4, 6, 5, 2))


def _by_groups(a: Tensor, x: Tensor, *, trans_y: bool = False) -> Tensor:
    """A product in which consecutive heads of `a` share one of `x`, if it has fewer.

    A group's rows are stacked, so `x` is neither copied nor read once for each head.
    """
    heads, own = (y.shape[-3] if y.ndim > 2 else 1 for y in (a, x))
    if not f.surely((own > 1) & (own < heads)) or heads % own:
        return matmul(a, x, trans_y=trans_y)
    *batch, _, length, width = a.shape
    y = matmul(f.reshape(a, (*batch, own, heads // own * length, width)), x, trans_y=trans_y)
    return f.reshape(y, (*y.shape[:-3], heads, length, y.shape[-1]))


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
    if scale is None:
        scale = float(f.larger(q.shape[-1], 1)) ** -0.5
    scores = scale * _by_groups(q, k, trans_y=True)
    if mask is not None:
        f.broadcast_to(mask, scores.shape)
        if mask.dtype == f.bool_:
            scores = f.where(mask, scores, -math.inf)
        else:
            scores = scores + f.astype(mask, scores.dtype)
    if is_causal:
        scores = f.where(f.iota(scores.shape, -1) <= f.iota(scores.shape, -2), scores, -math.inf)
    if mask is None:
        return _by_groups(softmax(scores), v)
    blind = f.all(scores == -math.inf, -1, keepdims=True)
    return _by_groups(f.where(blind, 0, softmax(f.where(blind, 0, scores))), v)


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


P, D = size("P", 7), 2 * size("pairs", 4)


def _rotated(x: Tensor, sin: Tensor, cos: Tensor, is_interleaved: bool) -> Tensor:
    half = x.shape[-1] // 2
    split, axis = ((half, 2), -1) if is_interleaved else ((2, half), -2)
    (a, b), sines, cosines = (
        [f.narrow(f.reshape(each, (*each.shape[:-1], *split)), axis, i, 1) for i in (0, 1)]
        for each in (x, sin, cos)
    )
    turned = a * cosines[0] - b * sines[0], b * cosines[1] + a * sines[1]
    return f.reshape(f.concat([f.astype(each, x.dtype) for each in turned], axis), x.shape)


def _at_positions(table: Tensor, positions: Tensor | None, length: int, width: int) -> Tensor:
    """The table as [B or 1, S, 1, D]."""
    shape = list(table.shape)
    f.require(
        (table.ndim == 2 or (table.ndim == 4 and f.shapes_agree(shape[2:3], [1])))
        and shape[-1] == width,
        f"sin and cos must have shape [P, {width}] or [B, P, 1, {width}], got {shape}",
    )
    table = table[None, :, None] if table.ndim == 2 else table
    if positions is not None:
        return f.take_along_axis(table, positions[..., None, None], 1)
    f.require(table.shape[1] >= length, f"sin and cos need {length} positions, got shape {shape}")
    return f.narrow(table, 1, 0, length)


@op(
    type="fused_rotary_position_embedding",
    inputs=[
        *"qkv",
        slot("sin", grad=False),
        slot("cos", grad=False),
        slot("position_ids", f.INDICES),
    ],
    outputs=["out_q", "out_k", "out_v"],
    samples=[
        sample((B, S, H, D), None, None, (S, D), (S, D)),
        sample((B, S, H, D), (B, S, F, D), (B, S, F, D)),
        sample((B, S, H, D), None, None, *[(B, S, 1, D)] * 2, use_neox_rotary_style=False),
        sample(
            *[(S, B, H, D), (S, B, F, D), None, (1, P, 1, D), (1, P, 1, D), draw((B, S), 0, P)],
            time_major=True,
        ),
    ],
)
def rotary_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """q, k and v of shape [B, S, heads, D], each pair (a, b) made (a cos - b sin, b cos + a sin).

    As in Paddle, the "neox" style pairs neighbours, and the other pairs the two halves of D.
    sin and cos, [P, D] or [B or 1, P, 1, D], have a value for each element and position. Without
    them, pair i turns by position * base ** (-2i / D). position_ids, [B, S], default to 0, 1, ...
    With `time_major`, q, k and v are [S, B, heads, D].
    """
    f.require(
        q.ndim == 4 and q.shape[-1] % 2 == 0,
        f"q needs four axes, the last of even size, got shape {list(q.shape)}",
    )
    for x in (k, v):
        f.require(
            x is None or f.shapes_agree(x.shape[:2] + x.shape[3:], q.shape[:2] + q.shape[3:]),
            f"k and v may differ from q's shape {list(q.shape)} only in their heads",
        )
    f.require((sin is None) == (cos is None), "sin and cos must be given together")
    (batch, length), width = q.shape[1::-1] if time_major else q.shape[:2], q.shape[-1]
    if position_ids is not None:
        position_ids = f.broadcast_to(position_ids, (batch, length))
    if sin is None or cos is None:
        f.require(rotary_emb_base > 0, f"rotary_emb_base must be positive, got {rotary_emb_base}")
        element = f.arange(width)
        pair = element // 2 if use_neox_rotary_style else element % f.larger(width // 2, 1)
        positions = f.arange(length)[None] if position_ids is None else position_ids
        dtype = f.result_type(q, f.full((), 0, f.float32))
        frequencies = rotary_emb_base ** (f.astype(-2 * pair, dtype) / width)
        angles = f.astype(positions[..., None, None], dtype) * frequencies
        sin, cos = f.sin(angles), f.cos(angles)
    else:
        sin, cos = (_at_positions(x, position_ids, length, width) for x in (sin, cos))
    sin, cos = (f.broadcast_to(x, (batch, length, 1, width)) for x in (sin, cos))
    if time_major:
        sin, cos = f.moveaxis(sin, 0, 1), f.moveaxis(cos, 0, 1)
    turn = partial(_rotated, sin=sin, cos=cos, is_interleaved=use_neox_rotary_style)
    return turn(q), None if k is None else turn(k), None if v is None else turn(v)


@rotary_embedding.reference
def _(
    q: Array,
    k: Array | None,
    v: Array | None,
    sin: Array | None,
    cos: Array | None,
    position_ids: Array | None,
    *,
    use_neox_rotary_style: bool,
    time_major: bool,
    rotary_emb_base: float,
) -> tuple[Array | None, ...]:
    batch, length, _, width = (q.swapaxes(0, 1) if time_major else q).shape
    at = np.broadcast_to(
        np.arange(length) if position_ids is None else position_ids, (batch, length)
    )
    first, second = (
        np.arange(width).reshape(-1, 2).T
        if use_neox_rotary_style
        else np.split(np.arange(width), 2)
    )
    if sin is None or cos is None:
        angles = np.empty((batch, length, width))
        steps = rotary_emb_base ** -np.linspace(0, 1, width // 2, endpoint=False)
        angles[..., first] = angles[..., second] = at[..., None] * steps
        tables = [np.sin(angles), np.cos(angles)]
    else:
        stacks = (x[None] if x.ndim == 2 else x[:, :, 0] for x in (sin, cos))
        tables = [x[np.arange(len(x))[:, None], at] for x in stacks]
    sines, cosines = ((x.swapaxes(0, 1) if time_major else x)[:, :, None] for x in tables)

    def turned(x: Array) -> Array:
        quarter = np.empty_like(x)
        quarter[..., first], quarter[..., second] = -x[..., second], x[..., first]
        return np.asarray(x * cosines + quarter * sines)

    return tuple(None if x is None else turned(x) for x in (q, k, v))
