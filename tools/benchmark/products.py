"""The library's matrix products, convolutions and attention, and the cases for the peak rate."""

from typing import Any

from case import Case, weight
from pairs import both_ways, pair, same


def linear(rows: int, depth: int, columns: int) -> Case:
    return pair(
        lambda o, x, w, bias: o.matmul(x, w, trans_y=True) + bias,
        lambda t, x, w, bias: t.linear(x, w, bias),
        *[(rows, depth), weight(columns, depth), weight(columns)],
        flops=2 * rows * depth * columns,
    )


def conv(
    batch: int,
    channels: int,
    side: int,
    filters: int,
    size: int,
    stride: int = 1,
    groups: int = 1,
    **options: Any,
) -> Case:
    window = {"strides": [stride] * 2, "paddings": [size // 2] * 2, "groups": groups}
    return pair(
        lambda o, x, w: o.conv2d(x, w, **window),
        lambda t, x, w: t.conv2d(x, w, None, stride, size // 2, 1, groups),
        *[(batch, channels, side, side), weight(filters, channels // groups, size, size)],
        flops=2 * batch * filters * (side // stride) ** 2 * channels // groups * size**2,
        **options,
    )


def attention(batch: int, queries: int, keys: int, causal: bool = False) -> Case:
    """Of 12 heads of 64."""

    def ours(o: Any, *qkv: Any) -> Any:
        return o.scaled_dot_product_attention(*qkv, is_causal=causal)

    return pair(
        ours,
        lambda t, *qkv: t.scaled_dot_product_attention(*qkv, is_causal=causal),
        *[(batch, 12, length, 64) for length in (queries, keys, keys)],
        flops=4 * batch * 12 * queries * keys * 64 / (1 + causal),
    )


def square_product(side: int) -> Case:
    return same("matmul", (side, side), (side, side), flops=2 * side**3, group="peak")


PRODUCTS = {
    "matmul 1x4096x4096": linear(1, 4096, 4096),
    "matmul 1x768x3072": linear(1, 768, 3072),
    "matmul 8x768x3072": linear(8, 768, 3072),
    "matmul 8x4096x4096": linear(8, 4096, 4096),
    **both_ways({"matmul 512x768x3072": linear(512, 768, 3072)}),
    "matmul batched 96x128x64x128": same("bmm", (96, 128, 64), (96, 64, 128), flops=192 * 2**20),
    "matmul einsum": pair(
        lambda o, *xs: o.einsum([*xs], equation="bhwc,hkc->bhwk"),
        lambda t, *xs: t.einsum("bhwc,hkc->bhwk", *xs),
        *[(300, 14, 14, 64), (14, 14, 64)],
        flops=2 * 300 * 14**3 * 64,
    ),
    **both_ways(
        {
            "conv 3x3 64@56": conv(4, 64, 56, 64, 3),
            "conv 7x7 stride 2": conv(4, 3, 224, 64, 7, 2),
            "conv 1x1 1024@14": conv(4, 1024, 14, 256, 1),
        }
    ),
    "conv 3x3 512@7": conv(1, 512, 7, 512, 3),
    "conv 3x3 stride 2": conv(4, 128, 56, 128, 3, 2),
    "conv transposed 4x4": pair(
        lambda o, x, w: o.conv2d_transpose(x, w, strides=[2, 2], paddings=[1, 1]),
        lambda t, x, w: t.conv_transpose2d(x, w, None, 2, 1),
        *[(8, 256, 16, 16), weight(256, 128, 4, 4)],
        flops=2 * 8 * 256 * 256 * 128 * 16,
    ),
    **both_ways(
        {
            "attention 8x128": attention(8, 128, 128),
            "attention causal 1024": attention(1, 1024, 1024, causal=True),
        }
    ),
    "attention 1 of 1024": attention(1, 1, 1024),
    **both_ways(
        {
            "depthwise 3x3 144@56": conv(4, 144, 56, 144, 3, groups=144),
            "depthwise 7x7 384@14": conv(4, 384, 14, 384, 7, groups=384),
        }
    ),
    "depthwise 5x5 512@7": conv(8, 512, 7, 512, 5, groups=512),
    "depthwise transposed 4x4": pair(
        lambda o, x, w: o.conv2d_transpose(x, w, strides=[2, 2], paddings=[1, 1], groups=64),
        lambda t, x, w: t.conv_transpose2d(x, w, None, 2, 1, groups=64),
        *[(2, 64, 32, 32), weight(64, 1, 4, 4)],
        flops=2 * 2 * 64 * 1024 * 16,
    ),
    "depthwise 3x3 stride 2": conv(4, 96, 112, 96, 3, 2, groups=96),
}

PEAK = {
    "peak matmul 1024": square_product(1024),
    "peak matmul 2048": square_product(2048),
    "peak conv 3x3 128@56": conv(8, 128, 56, 128, 3, group="peak"),
    "peak conv 3x3 256@28": conv(8, 256, 28, 256, 3, group="peak"),
}
