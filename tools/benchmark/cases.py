"""The cases. Each is written once, against functions that every backend supplies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """`function(backend, *inputs)` returns a list of results.

    With `gradient`, the last input is an upstream gradient, and the gradients of the others follow
    the results. With `state`, the leading results replace that many inputs, as with parameters.
    `traffic` is the bytes read and written by a case that only streams memory.
    """

    function: Callable[..., list[Any]]
    shapes: list[Shape]
    dtype: str = "float32"
    group: str = "ops"
    gradient: bool = False
    state: int = 0
    traffic: int = 0
    scale: float = 1.0

    def inputs(self) -> list[np.ndarray[Any, Any]]:
        """float32 or bool; each backend casts them."""
        if self.dtype == "bool":
            return [np.full(shape, False) for shape in self.shapes]
        rng = np.random.default_rng(0)
        return [rng.standard_normal(shape, np.float32) * self.scale for shape in self.shapes]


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


def training(model: Callable[..., Any], parameters: list[Shape], x: Shape, y: Shape) -> Case:
    """One step of SGD on a squared error."""

    def step(b: Any, *inputs: Any) -> list[Any]:
        *p, batch, target = inputs

        def loss(*p: Any) -> Any:
            error = model(b, list(p), batch) - target
            return b.mean(error * error)

        return b.sgd(loss, p, 0.01)

    return Case(step, [*parameters, x, y], group="training", state=len(parameters), scale=0.1)


def _cases() -> dict[str, Case]:
    cases = {}
    for shape, axis in (((128, 1024, 14, 14), 2), ((2048, 2048), 1)):
        for dtype in ("float32", "bfloat16"):
            name, function = f"{list(shape)} {dtype}", partial(norm, axis=axis)
            size = math.prod(shape) * (4 if dtype == "float32" else 2)
            cases[f"norm {name}"] = Case(function, [shape], dtype, traffic=2 * size)
            cases[f"norm_grad {name}"] = Case(
                function, [shape] * 2, dtype, gradient=True, traffic=4 * size
            )
    for dtype in ("float32", "float16"):
        cases[f"tanh {dtype}"] = Case(lambda b, x: [b.tanh(x)], [(64, 448, 448)], dtype)
    sizes = np.random.default_rng(0).integers(1, 101, (50, 2)).tolist()
    rows, row = (4096, 1024), (1024,)
    cases |= {
        "addr": Case(lambda b, *xs: [b.addr(*xs)], [(4096, 4096), (4096,), (4096,)], traffic=2**27),
        "any": Case(lambda b, x: [b.any(x)], [(128, 32, 8, 1024)], "bool", traffic=2**25),
        "foreach_norm": Case(lambda b, *xs: b.foreach_norm(list(xs)), [*map(tuple, sizes)]),
        "softmax": Case(lambda b, x: [b.softmax(x)], [rows]),
        "softmax_grad": Case(lambda b, x: [b.softmax(x)], [rows, rows], gradient=True),
        "layer_norm": Case(lambda b, *xs: [b.layer_norm(*xs)], [rows, row, row], traffic=2**25),
        "layer_norm_grad": Case(
            lambda b, *xs: [b.layer_norm(*xs)], [rows, row, row, rows], gradient=True
        ),
        "bias_gelu": Case(lambda b, x, bias: [b.gelu(x + bias)], [rows, row]),
        "adam": Case(lambda b, *xs: b.adam(*xs), [(10_000_000,)] * 2, state=1, traffic=28 * 10**7),
    }
    layers = [(784, 512), (512,), (512, 256), (256,), (256, 10), (10,)]
    filters = [(16, 1, 3, 3), (16, 1, 1), (32, 16, 3, 3), (32, 1, 1), (128, 10), (10,)]
    w, d = (256, 256), (256,)
    block = [d, d, w, w, w, w, d, d, (256, 1024), (1024,), (1024, 256), d]
    return cases | {
        "train mlp": training(mlp, layers, (128, 784), (128, 10)),
        "train cnn": training(cnn, filters, (64, 1, 8, 8), (64, 10)),
        "train transformer": training(transformer, block, (8, 128, 256), (8, 128, 256)),
        "small norm": Case(partial(norm, axis=1), [(2, 3, 4, 5)], group="latency"),
    }


CASES = _cases()
