"""Ops that scale an image channel by channel."""

import numpy as np

from graphops import formula as f
from graphops import intermediate, op, sample, size
from graphops.formula import Array, Tensor

from ._sliding import Format2d, channels_first, in_format

N, C, H, W = map(size, "NCHW", (2, 6, 3, 4))


@op(
    inputs=["X", "Scale", "Bias"],
    samples=[
        sample((N, C, H, W), (C,), (C,)),
        sample((N, H, W, C), (C,), (C,), data_layout="NHWC"),
        sample((N, C), (C,), (C,)),
    ],
)
def affine_channel(
    x: Tensor, scale: Tensor, bias: Tensor, *, data_layout: Format2d = "NCHW"
) -> Tensor:
    """X * Scale + Bias, with one Scale and one Bias for each channel of X, of any rank from 2."""
    f.require(x.ndim >= 2, f"X needs a batch axis and a channel axis, got {list(x.shape)}")
    axis = 1 if data_layout == "NCHW" else x.ndim - 1
    channels, inner = x.shape[axis], [1] * (x.ndim - 1 - axis)
    f.require(
        f.shapes_agree(scale.shape, [channels]) and f.shapes_agree(bias.shape, [channels]),
        f"Scale and Bias must have the shape [{channels}], "
        f"got {list(scale.shape)} and {list(bias.shape)}",
    )
    y = x * f.reshape(scale, (channels, *inner)) + f.reshape(bias, (channels, *inner))
    return f.astype(y, x.dtype)


@affine_channel.reference
def _(x: Array, scale: Array, bias: Array, *, data_layout: str) -> Array:
    axis = 1 if data_layout == "NCHW" else -1
    return np.moveaxis(np.moveaxis(x, axis, -1) * scale + bias, -1, axis)


@op(
    outputs=["Out", intermediate("MidOut")],
    samples=[
        sample((N, C, H, W), n=2 * size("reach", 2) + 1, alpha=0.3),
        sample((N, H, W, C), n=3, k=1.0, alpha=0.5, beta=1.25, data_format="NHWC"),
    ],
)
def lrn(
    x: Tensor,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Format2d = "NCHW",
) -> tuple[Tensor, Tensor]:
    """Local response normalisation: X / MidOut ** beta.

    MidOut is k + alpha * sum(X ** 2), over the `n` channels around each. PyTorch's alpha is `n`
    times this one.
    """
    f.require(n > 0 and n % 2 == 1, f"n must be positive and odd, got {n}")
    x = channels_first(x, data_format)
    f.require(x.shape[1] > 0, "X needs at least one channel")
    squares = f.pad(x * x, [(n // 2, n // 2), (0, 0), (0, 0)])
    windows = f.windows(f.moveaxis(squares, 1, -1), [n], [1], [1])
    middle = k + alpha * f.sum(f.transpose(windows, (0, 3, 4, 1, 2)), 1)
    return in_format(x * middle**-beta, data_format), in_format(middle, data_format)


@lrn.reference
def _(
    x: Array, *, n: int, k: float, alpha: float, beta: float, data_format: str
) -> tuple[Array, Array]:
    axis = data_format.index("C")
    squares = np.moveaxis(x, axis, 0) ** 2
    sums = [squares[max(c - n // 2, 0) : c + n // 2 + 1].sum(0) for c in range(len(squares))]
    middle = k + alpha * np.stack(sums, axis)
    return x / middle**beta, middle
