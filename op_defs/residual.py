"""A residual block as one op, as accelerators fuse it."""

import math
from typing import Any, Literal

import numpy as np

from graphops import draw, intermediate, op, sample, size, slot
from graphops import formula as f
from graphops.formula import Array, Tensor

from . import convolution
from .activation import relu
from .normalization import batch_norm, reference_batch_norm

# Batch, channels, outputs, height and width.
N, C, M, H, W = map(size, "NCMHW", (2, 2, 3, 4, 3))


def _inputs(n: int) -> list[Any]:
    statistics = slot(f"Mean{n}", grad=False), slot(f"Var{n}", grad=False, domain=(0, math.inf))
    return [f"Filter{n}", f"Scale{n}", f"Bias{n}", *statistics]


def _outputs(n: int) -> list[Any]:
    saved = intermediate(f"Conv{n}"), intermediate(f"SavedMean{n}"), intermediate(f"SavedInvstd{n}")
    return [*saved, slot(f"Mean{n}Out", grad=False), slot(f"Var{n}Out", grad=False)]


def _layer(outputs: int, channels: int, window: int) -> list[Any]:
    # A zero Scale and Bias put a whole channel on relu's kink. The usual gradient is then not
    # between the two slopes that finite differences see.
    scale = draw((outputs,), 0.25, 2)
    return [(outputs, channels, window, window), scale, *[(outputs,)] * 3]


@op(
    inputs=["X", *_inputs(1), *_inputs(2), *_inputs(3)],
    outputs=["Y", intermediate("Conv2Input"), *_outputs(1), *_outputs(2), *_outputs(3)],
    samples=[
        sample((N, C, H, W), *_layer(M, C, 3), *_layer(C, M, 1), padding1=1),
        sample(
            (N, C, H, W),
            *_layer(M, C, 1),
            *_layer(M, M, 2),
            *_layer(M, C, 1),
            stride1=2,
            padding2=1,
            dilation2=2,
            stride3=2,
            has_shortcut=True,
            use_global_stats=True,
            epsilon=0.5,
        ),
        sample(
            (N, 2, 4, 3),
            *_layer(4, 1, 2),
            *_layer(2, 2, 1),
            *_layer(2, 1, 2),
            padding1=1,
            dilation1=2,
            stride2=2,
            stride3=2,
            padding3=1,
            dilation3=2,
            group=2,
            has_shortcut=True,
        ),
    ],
)
def resnet_basic_block(
    x: Tensor,
    filter1: Tensor,
    scale1: Tensor,
    bias1: Tensor,
    mean1: Tensor,
    var1: Tensor,
    filter2: Tensor,
    scale2: Tensor,
    bias2: Tensor,
    mean2: Tensor,
    var2: Tensor,
    filter3: Tensor | None = None,
    scale3: Tensor | None = None,
    bias3: Tensor | None = None,
    mean3: Tensor | None = None,
    var3: Tensor | None = None,
    *,
    stride1: int = 1,
    stride2: int = 1,
    stride3: int = 1,
    padding1: int = 0,
    padding2: int = 0,
    padding3: int = 0,
    dilation1: int = 1,
    dilation2: int = 1,
    dilation3: int = 1,
    group: int = 1,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Literal["NCHW"] = "NCHW",
    has_shortcut: bool = False,
    use_global_stats: bool = False,
    is_test: bool = False,
    trainable_statistics: bool = False,
    act_type: Literal["relu"] = "relu",
) -> tuple[
    Tensor, Tensor,
    Tensor, Tensor, Tensor, Tensor, Tensor,
    Tensor, Tensor, Tensor, Tensor, Tensor,
    Tensor | None, Tensor | None, Tensor | None, Tensor | None, Tensor | None,
]:  # fmt: skip
    """relu(layer2(relu(layer1(X))) + X), where a layer is `conv2d` and then `batch_norm`.

    With `has_shortcut`, layer3(X) is added in place of X. Each layer also gives its convolution
    and its statistics, and Conv2Input is what the second one reads.
    """

    def layer(x: Tensor, tensors: Any, stride: int, padding: int, dilation: int) -> list[Tensor]:
        filter, *parameters = tensors
        product = convolution.conv2d(
            x, filter, strides=[stride], paddings=[padding], dilations=[dilation], groups=group
        )
        y, mean, variance, *saved = batch_norm(
            product,
            *parameters,
            momentum=momentum,
            epsilon=epsilon,
            use_global_stats=use_global_stats,
            is_test=is_test,
            trainable_statistics=trainable_statistics,
        )
        return [y, product, *saved, mean, variance]

    y, *first = layer(x, (filter1, scale1, bias1, mean1, var1), stride1, padding1, dilation1)
    hidden = relu(y)
    y, *second = layer(hidden, (filter2, scale2, bias2, mean2, var2), stride2, padding2, dilation2)
    third: list[Any] = [None] * 5
    if has_shortcut:
        tensors = filter3, scale3, bias3, mean3, var3
        f.require(
            all(each is not None for each in tensors),
            "has_shortcut needs Filter3, Scale3, Bias3, Mean3 and Var3",
        )
        x, *third = layer(x, tensors, stride3, padding3, dilation3)
    f.require(
        f.shapes_agree(x.shape, y.shape),
        f"the two paths must end in one shape, got {list(y.shape)} and {list(x.shape)}",
    )
    return relu(y + x), hidden, *first, *second, *third  # type: ignore[return-value]


@resnet_basic_block.reference
def _(x: Array, *tensors: Any, **attrs: Any) -> tuple[Any, ...]:
    def layer(n: int, x: Array) -> list[Any]:
        filter, *parameters = tensors[5 * n - 5 : 5 * n]
        product = convolution.reference(
            x,
            filter,
            strides=attrs[f"stride{n}"],
            paddings=[attrs[f"padding{n}"]],
            padding_algorithm="EXPLICIT",
            dilations=attrs[f"dilation{n}"],
            groups=attrs["group"],
            data_format="NCHW",
        )
        y, mean, variance, *saved = reference_batch_norm(
            product, *parameters, data_layout="NCHW", **attrs
        )
        return [y, product, *saved, mean, variance]

    y, *first = layer(1, x)
    hidden = np.maximum(y, 0)
    y, *second = layer(2, hidden)
    skipped, *third = layer(3, x) if attrs["has_shortcut"] else [x, *[None] * 5]
    return np.maximum(y + skipped, 0), hidden, *first, *second, *third
