"""Matrix products, convolutions, sampling, normalisation and attention."""

from typing import Any

from ... import ops
from ..._errors import Unsupported
from ..._program.backward import gradients
from ..._program.variable import Variable
from .pooling import per_axis
from .table import converters, derived, detached

converters(
    {
        "mm dot": ops.matmul,
        "bmm": ops.bmm,
        "addmm": lambda c, a, b, beta, alpha: ops.addmm(c, a, b, Beta=beta, Alpha=alpha),
        "addr": lambda c, a, b, beta, alpha: ops.addr(c, a, b, beta=beta, alpha=alpha),
    }
)


def _convolution(
    x: Variable,
    weight: Variable,
    bias: Variable | None,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Any:
    is_line = x.ndim == 3
    if is_line:
        x, weight = (ops.unsqueeze(y, axes=[2]) for y in (x, weight))

    def spread(values: list[int], neutral: int) -> list[int]:
        return [neutral, *values] if is_line else per_axis(values, x.ndim - 2)

    window: dict[str, Any] = {
        "strides": spread(strides, 1),
        "paddings": spread(paddings, 0),
        "dilations": spread(dilations, 1),
        "groups": groups,
    }
    if transposed:
        window["output_padding"] = spread(output_padding, 0)
        y = (ops.conv2d_transpose if x.ndim == 4 else ops.conv3d_transpose)(x, weight, **window)
    else:
        y = (ops.conv2d if x.ndim == 4 else ops.conv3d)(x, weight, **window)
    y = ops.squeeze(y, axes=[2]) if is_line else y
    return y if bias is None else ops.add(y, bias, axis=1)


def _convolution_backward(g: Variable, x: Variable, weight: Variable, *rest: Any) -> Any:
    *options, wanted = rest
    x.stop_gradient = weight.stop_gradient = False
    results = gradients([_convolution(x, weight, None, *options)], [x, weight], [g])
    results.append(ops.sum(g, dim=[0, *range(2, g.ndim)]))
    return tuple(y if is_wanted else None for y, is_wanted in zip(results, wanted))


def _grid_sample(x: Variable, grid: Variable, mode: int, padding: int, align_corners: bool) -> Any:
    if mode == 2:
        raise Unsupported("bicubic grid sampling")
    return ops.grid_sample(
        x,
        grid,
        mode=("bilinear", "nearest")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=align_corners,
    )


def _layer_norm(x: Variable, shape: list[int], weight: Any, bias: Any, epsilon: float) -> Any:
    first = x.ndim - len(shape)
    y, mean, variance = ops.layer_norm(x, weight, bias, epsilon=epsilon, begin_norm_axis=first)
    return y, mean, ops.rsqrt(variance + epsilon)


converters(
    {
        "convolution_overrideable": _convolution,
        "convolution_backward_overrideable": _convolution_backward,
    },
    infers=True,
)
converters(
    {
        # Its decomposition would round halves at each step.
        "mish_backward": derived(ops.mish),
        # PyTorch's generic kernel would give a half input the dtype of its weights.
        "native_layer_norm": _layer_norm,
        "grid_sampler_2d grid_sampler_3d": _grid_sample,
        "grid_sampler_2d_backward grid_sampler_3d_backward": derived(
            lambda *args: _grid_sample(*args[:-1]), inputs=2
        ),
    }
)


def _linear(x: Variable, weight: Variable, bias: Variable | None) -> Any:
    y = ops.matmul(x, weight, trans_y=weight.ndim > 1)
    return y if bias is None else y + bias


def _batch_norm(x: Variable, weight: Any, bias: Any, *rest: Any) -> Any:
    """The running statistics are read, and never updated."""
    mean, variance, is_training, _, epsilon = rest[:5]
    if mean is None:
        mean = variance = ops.fill_constant(shape=[x.shape[1]], value=1.0, dtype=x.dtype)
    return ops.batch_norm(
        x, weight, bias, mean, variance, is_test=not is_training, epsilon=epsilon
    )[0]


def _instance_norm(x: Variable, weight: Any, bias: Any, *rest: Any) -> Any:
    _, _, uses_own_statistics, _, epsilon = rest[:5]
    if not uses_own_statistics:
        return _batch_norm(x, weight, bias, *rest)
    return ops.instance_norm(x, weight, bias, epsilon=epsilon)[0]


def _attention(q: Variable, k: Variable, v: Variable, mask: Variable | None, *rest: Any) -> Any:
    dropout, is_causal, scale, _ = rest
    if dropout:
        raise Unsupported("attention with dropout")
    if isinstance(scale, Variable):
        q, scale = q * scale._as(q.dtype), 1.0
    return ops.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, scale=scale)


def _dropout(x: Variable, p: float, is_training: bool) -> Any:
    if not (is_training and p):
        return x
    return ops.dropout(x, dropout_prob=p, dropout_implementation="upscale_in_train")[0]


def _embedding(table: Variable, ids: Variable, padding: int, by_frequency: bool, *rest: Any) -> Any:
    """The padding row is read like any other, and only takes no gradient."""
    if by_frequency:
        raise Unsupported("scale_grad_by_freq")
    rows = ops.embedding(ids, table)
    if padding < 0:
        return rows
    return ops.where(ops.unsqueeze(ids == padding, axes=[-1]), detached(rows), rows)


converters(
    {
        "matmul mv": ops.matmul,
        "linear": _linear,
        "convolution": _convolution,
        "layer_norm": lambda *args: _layer_norm(*args[:5])[0],
        "group_norm": lambda x, groups, weight, bias, epsilon, cudnn: ops.group_norm(
            x, weight, bias, groups=groups, epsilon=epsilon
        )[0],
        "batch_norm": _batch_norm,
        "instance_norm": _instance_norm,
        "scaled_dot_product_attention": _attention,
        "dropout": _dropout,
        "embedding": _embedding,
    },
    in_graphs=True,
)
