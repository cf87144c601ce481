"""Large maps and reductions, and training steps, against functions that every backend supplies."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from case import Case, Input, Shape


def norm(b: Any, x: Any, axis: int) -> list[Any]:
    return [b.norm(x, axis)]


def mlp(b: Any, p: list[Any], x: Any) -> Any:
    for weight, bias in zip(p[:-2:2], p[1:-2:2]):
        x = b.relu(x @ weight + bias)
    return x @ p[-2] + p[-1]


def cnn(b: Any, p: list[Any], x: Any) -> Any:
    for weight, bias in zip(p[:-2:2], p[1:-2:2]):
        x = b.max_pool(b.relu(b.conv(x, weight) + bias))
    return b.reshape(x, (x.shape[0], -1)) @ p[-2] + p[-1]


def transformer(b: Any, p: list[Any], x: Any) -> Any:
    scale1, shift1, wq, wk, wv, wo, scale2, shift2, up, up_bias, down, down_bias = p
    batch, length, width = x.shape
    h = b.layer_norm(x, scale1, shift1)
    q, k, v = (b.reshape(h @ w, (batch, length, 4, width // 4)) for w in (wq, wk, wv))
    x = x + b.reshape(b.attention(q, k, v), x.shape) @ wo
    return x + b.gelu(b.layer_norm(x, scale2, shift2) @ up + up_bias) @ down + down_bias


def _residual_blocks() -> Iterator[tuple[int, int, int]]:
    """The channels in and out, and the stride."""
    for width in (64, 128, 256, 512):
        yield (width, width, 1) if width == 64 else (width // 2, width, 2)
        yield width, width, 1


def resnet18_parameters() -> list[Shape]:
    filters = [(64, 3, 7, 7)]
    for before, width, stride in _residual_blocks():
        filters += [(width, before, 1, 1)] * (stride > 1)
        filters += [(width, before, 3, 3), (width, width, 3, 3)]
    return [*(x for shape in filters for x in (shape, shape[:1], shape[:1])), (512, 1000), (1000,)]


def resnet18(b: Any, p: list[Any], x: Any) -> Any:
    layers = zip(p[::3], p[1::3], p[2::3])

    def layer(x: Any, stride: int) -> Any:
        weight, scale, shift = next(layers)
        return b.batch_norm(b.conv(x, weight, stride), scale + 1, shift)

    x = b.max_pool(b.relu(layer(x, 2)), 3)
    for _, _, stride in _residual_blocks():
        shortcut = layer(x, stride) if stride > 1 else x
        x = b.relu(layer(b.relu(layer(x, stride)), 1) + shortcut)
    return b.global_average(x) @ p[-2] + p[-1]


def training(
    model: Callable[..., Any], parameters: list[Shape], x: Shape, y: Shape, group: str
) -> Case:
    """One step of SGD on a squared error."""

    def step(b: Any, *inputs: Any) -> list[Any]:
        *p, batch, target = inputs

        def loss(*p: Any) -> Any:
            error = model(b, list(p), batch) - target
            return b.mean(error * error)

        return b.sgd(loss, p, 0.01)

    return Case(step, [*parameters, x, y], group=group, state=len(parameters), scale=0.1)


def _cases() -> dict[str, Case]:
    cases = {}
    for shape, axis in (((128, 1024, 14, 14), 2), ((2048, 2048), 1)):
        for dtype in ("float32", "bfloat16"):
            name, function = f"{list(shape)} {dtype}", partial(norm, axis=axis)
            cases[f"norm {name}"] = Case(function, [shape], dtype)
            cases[f"norm_grad {name}"] = Case(function, [shape], dtype, gradient=True)
    for dtype in ("float32", "float16"):
        cases[f"tanh {dtype}"] = Case(lambda b, x: [b.tanh(x)], [(64, 448, 448)], dtype)
    sizes = np.random.default_rng(0).integers(1, 101, (50, 2)).tolist()
    rows, row = (4096, 1024), (1024,)
    falsehoods = Input((128, 32, 8, 1024), lambda x: np.full(x.shape, False))
    cases |= {
        "addr": Case(lambda b, *xs: [b.addr(*xs)], [(4096, 4096), (4096,), (4096,)]),
        "any": Case(lambda b, x: [b.any(x)], [falsehoods]),
        "foreach_norm": Case(lambda b, *xs: b.foreach_norm(list(xs)), [*map(tuple, sizes)]),
        "softmax": Case(lambda b, x: [b.softmax(x)], [rows]),
        "softmax_grad": Case(lambda b, x: [b.softmax(x)], [rows], gradient=True),
        "layer_norm": Case(lambda b, *xs: [b.layer_norm(*xs)], [rows, row, row]),
        "layer_norm_grad": Case(
            lambda b, *xs: [b.layer_norm(*xs)], [rows, row, row], gradient=True
        ),
        "bias_gelu": Case(lambda b, x, bias: [b.gelu(x + bias)], [rows, row]),
        "adam": Case(lambda b, *xs: b.adam(*xs), [(10_000_000,)] * 2, state=1, traffic=28 * 10**7),
    }
    layers = [(784, 512), (512,), (512, 256), (256,), (256, 10), (10,)]
    filters = [(16, 1, 3, 3), (16, 1, 1), (32, 16, 3, 3), (32, 1, 1), (128, 10), (10,)]
    w, d = (256, 256), (256,)
    block, tokens = [d, d, w, w, w, w, d, d, (256, 1024), (1024,), (1024, 256), d], (8, 128, 256)
    return cases | {
        "train transformer": training(transformer, block, tokens, tokens, "training"),
        "train ResNet-18": training(
            resnet18, resnet18_parameters(), (8, 3, 224, 224), (8, 1000), "training"
        ),
        "train mlp": training(mlp, layers, (128, 784), (128, 10), "small"),
        "train cnn": training(cnn, filters, (64, 1, 8, 8), (64, 10), "small"),
        "small norm": Case(partial(norm, axis=1), [(2, 3, 4, 5)], group="small"),
    }


CASES = _cases()
