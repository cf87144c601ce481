"""The library's other families, at the shapes of the models that the names below stand for."""

from functools import partial
from typing import Any

import numpy as np
from case import Case, Input, flags, indices, positive, weight
from pairs import both_ways, pair, same

# BERT-base on 8 sentences of 128 tokens.
HIDDEN, WIDE, SCORES, VOCABULARY = (1024, 768), (1024, 3072), (8, 12, 128, 128), 30522
# ResNet on 8 images, a U-Net's decoder, and 128 positions of GPT-2.
STEM, EARLY, LATE = (8, 64, 112, 112), (8, 64, 56, 56), (8, 2048, 7, 7)
DECODER, LOGITS = (2, 320, 32, 32), (128, 50257)
# A graph of 20,000 nodes and 100,000 edges, with 64 features.
NODES, EDGES = (20_000, 64), (100_000, 64)


def _rotary(join: Any, x: Any, cos: Any, sin: Any) -> Any:
    return x * cos + join([-x[..., 32:], x[..., :32]]) * sin


MAPS = {
    **both_ways(
        {
            "gelu": same("gelu", WIDE),
            "swiglu": pair(lambda o, *xs: o.swiglu(*xs), lambda t, x, y: t.silu(x) * y, WIDE, WIDE),
            "add relu": pair(*[lambda f, x, y: f.relu(x + y)] * 2, EARLY, EARLY),
            "pow 0.3": pair(
                lambda o, x: o.pow(x, factor=0.3), lambda t, x: x**0.3, positive(*HIDDEN)
            ),
        }
    ),
    "gelu tanh": pair(
        lambda o, x: o.gelu(x, approximate=True), lambda t, x: t.gelu(x, approximate="tanh"), WIDE
    ),
    "sigmoid": same("sigmoid", HIDDEN),
    "hardswish": same("hardswish", EARLY),
    "exp": same("exp", HIDDEN),
    "log": same("log", positive(*HIDDEN)),
    "pow of tensors": pair(*[lambda f, x, y: x**y] * 2, positive(*HIDDEN), HIDDEN),
    "sin cos float64": pair(
        *[lambda f, x: (f.sin(x), f.cos(x))] * 2, (4096, 64), dtype="float64", scale=100
    ),
    "erfinv": same("erfinv", Input(HIDDEN, lambda x: np.tanh(x) * 0.999)),
    "compare where": pair(*[lambda f, x, y: f.where(x > y, x, y * 0.5)] * 2, HIDDEN, HIDDEN),
    "cast to bfloat16": pair(lambda o, x: x.astype("bfloat16"), lambda t, x: x.bfloat16(), WIDE),
    "quantize": pair(
        lambda o, x: o.quantize_linear(x, o.fill_constant(value=0.05), scale_is_step=True) * 0.05,
        lambda t, x: t.fake_quantize_per_tensor_affine(x, 0.05, 0, -128, 127),
        Input(EARLY, lambda x: np.round(x * 20) / 20 + 0.01),
    ),
    "rotary embedding": pair(
        lambda o, *xs: _rotary(partial(o.concat, axis=-1), *xs),
        lambda t, *xs: _rotary(partial(t.cat, dim=-1), *xs),
        *[(1, 32, 512, 64), (512, 64), (512, 64)],
    ),
    "dropout": pair(
        lambda o, x: o.dropout(x, dropout_prob=0.1, dropout_implementation="upscale_in_train")[0],
        lambda t, x: t.dropout(x, 0.1),
        HIDDEN,
        random=True,
    ),
    "normal noise": pair(
        lambda o, x: x + o.gaussian_random(shape=x.shape),
        lambda t, x: x + t.randn_like(x),
        DECODER,
        random=True,
    ),
}


def total(shape: tuple[int, ...], *axes: int) -> Case:
    return pair(lambda o, x: o.sum(x, dim=axes), lambda t, x: x.sum(axes), shape)


def softmax(*shape: int, axis: int = -1) -> Case:
    return pair(lambda o, x: o.softmax(x, axis=axis), lambda t, x: x.softmax(axis), shape)


def layer_norm(rows: int, width: int) -> Case:
    return pair(
        lambda o, *xs: o.layer_norm(*xs)[0],
        lambda t, x, *p: t.layer_norm(x, [width], *p),
        *[(rows, width), weight(width), weight(width)],
    )


REDUCTIONS = {
    "sum of all, in cache": total(HIDDEN, 0, 1),
    "sum of rows, in cache": total(HIDDEN, 1),
    "sum of short rows": total((65536, 16), 1),
    "sum over the first axis": total(WIDE, 0),
    "sum by channel": total(EARLY, 0, 2, 3),
    "max over the first axis": pair(lambda o, x: o.max(x, dim=[0]), lambda t, x: x.amax(0), HIDDEN),
    "argmax": pair(lambda o, x: o.argmax(x), lambda t, x: x.argmax(-1), LOGITS),
    "logsumexp": pair(lambda o, x: o.logsumexp(x, axis=[1]), lambda t, x: x.logsumexp(1), HIDDEN),
    "cumsum": pair(lambda o, x: o.cumsum(x), lambda t, x: x.cumsum(-1), (32, 50257)),
    "topk 50": pair(lambda o, x: o.topk(x, k=50)[0], lambda t, x: x.topk(50)[0], (8, 50257)),
    "sort": pair(lambda o, x: o.argsort(x), lambda t, x: x.sort(stable=True), (8, 50257)),
    "unique": pair(
        lambda o, x: o.unique(x, is_sorted=True)[0], lambda t, x: x.unique(), indices(5000, 65536)
    ),
    "softmax of 8": softmax(16384, 8),
    "softmax of 49": softmax(192, 49, 49),
    "softmax over channels": softmax(2, 21, 128, 128, axis=1),
    "layer_norm of 96": layer_norm(12544, 96),
    **both_ways(
        {
            "softmax of 128": softmax(*SCORES),
            "layer_norm of 768": layer_norm(*HIDDEN),
            "rms_norm": pair(
                lambda o, x, w: o.rms_norm(x, w),
                lambda t, x, w: t.rms_norm(x, w.shape, w, 1e-5),
                *[(512, 2048), weight(2048)],
            ),
            "batch_norm training": pair(
                lambda o, x, w, b: o.batch_norm(x, w, b, b, w)[0],
                lambda t, x, w, b: t.batch_norm(x, None, None, w, b, training=True),
                *[EARLY, (64,), (64,)],
            ),
            "group_norm": pair(
                lambda o, *xs: o.group_norm(*xs, groups=32)[0],
                lambda t, x, *p: t.group_norm(x, 32, *p),
                *[DECODER, weight(320), weight(320)],
            ),
            "cross entropy": pair(
                lambda o, x, y: o.softmax_with_cross_entropy(x, y)[1],
                lambda t, x, y: t.cross_entropy(x, y[:, 0], reduction="none")[:, None],
                *[LOGITS, indices(50257, 128, 1)],
            ),
            "binary cross entropy": pair(
                lambda o, x, y: o.mean(o.sigmoid_cross_entropy_with_logits(x, y)),
                lambda t, x, y: t.binary_cross_entropy_with_logits(x, y),
                *[(8400, 80), Input((8400, 80), lambda x: 1.0 * (x > 1), takes_gradient=False)],
            ),
        }
    ),
}


def pool(kind: str, shape: tuple[int, ...], size: int, stride: int, padding: int) -> Case:
    window = {"ksize": [size], "strides": [stride], "paddings": [padding] * 2, "exclusive": False}
    return pair(
        lambda o, x: o.pool2d(x, pooling_type=kind, **window),
        lambda t, x: getattr(t, f"{kind}_pool2d")(x, size, stride, padding),
        shape,
    )


def resize(mode: str, shape: tuple[int, ...], side: int) -> Case:
    sizes = {"out_h": side, "out_w": side, "align_corners": False, "align_mode": 0}
    return pair(
        lambda o, x: getattr(o, f"{mode}_interp")(x, **sizes),
        lambda t, x: t.interpolate(x, (side, side), mode=mode),
        shape,
    )


def _flow(noise: np.ndarray) -> np.ndarray:
    """Each pixel moves by about two, as in optical flow."""
    steps = np.linspace(-1, 1, noise.shape[1], dtype="float32")
    return np.stack(np.meshgrid(steps, steps), -1) + noise * (4 / len(steps))


IMAGES = {
    **both_ways(
        {
            "max pool 3x3": pool("max", STEM, 3, 2, 1),
            "average pool 2x2": pool("avg", (8, 128, 56, 56), 2, 2, 0),
            "bilinear x2": resize("bilinear", (2, 128, 64, 64), 128),
            "nearest x2": resize("nearest", DECODER, 64),
            "grid_sample": pair(
                lambda o, x, grid: o.grid_sample(x, grid, align_corners=True),
                lambda t, x, grid: t.grid_sample(x, grid, align_corners=True),
                *[(4, 32, 64, 64), Input((4, 64, 64, 2), _flow)],
            ),
        }
    ),
    "average pool 3x3": pool("avg", (8, 192, 35, 35), 3, 1, 1),
    "global average pool": pair(
        lambda o, x: o.pool2d(x, pooling_type="avg", global_pooling=True),
        lambda t, x: t.adaptive_avg_pool2d(x, 1),
        LATE,
    ),
    "bicubic to 224": resize("bicubic", (4, 3, 480, 480), 224),
    "pixel_shuffle": pair(
        lambda o, x: o.pixel_shuffle(x, upscale_factor=2),
        lambda t, x: t.pixel_shuffle(x, 2),
        (1, 256, 96, 96),
    ),
}


def transpose(shape: tuple[int, ...], *order: int) -> Case:
    return pair(
        lambda o, x: o.transpose(x, axis=order), lambda t, x: x.permute(order).contiguous(), shape
    )


MOVEMENT = {
    "transpose a matrix": transpose(HIDDEN, 1, 0),
    "transpose heads": transpose((8, 128, 12, 64), 0, 2, 1, 3),
    "transpose to channels last": transpose(EARLY, 0, 2, 3, 1),
    "concat": pair(
        lambda o, *xs: o.concat([*xs], axis=1), lambda t, *xs: t.cat(xs, 1), DECODER, DECODER
    ),
    "pad by reflection": pair(
        lambda o, x: o.pad3d(x, paddings=[1, 1, 1, 1, 0, 0], mode="reflect"),
        lambda t, x: t.pad(x, [1, 1, 1, 1, 0, 0], "reflect"),
        (1, 256, 1, 64, 64),
    ),
    "roll": pair(
        lambda o, x: o.roll(x, shifts=[-3, -3], axis=[1, 2]),
        lambda t, x: x.roll((-3, -3), (1, 2)),
        (4, 56, 56, 96),
    ),
    "tril": pair(lambda o, x: o.tril_triu(x, lower=True), lambda t, x: x.tril(), (1024, 1024)),
    "masked_select": same("masked_select", (8400, 80), flags(0.05, 8400, 80)),
    **both_ways(
        {
            "embedding": same(
                "embedding",
                *[indices(VOCABULARY, 8, 128), weight(VOCABULARY, 768)],
                traffic=2 * 4 * 1024 * 768,
            ),
            "gather rows": pair(
                lambda o, x, i: o.index_select(x, i),
                lambda t, x, i: x.index_select(0, i),
                *[NODES, indices(NODES[0], EDGES[0])],
            ),
            "gather along rows": pair(
                lambda o, x, i: o.take_along_axis(x, i, Axis=-1),
                lambda t, x, i: x.gather(-1, i),
                *[(12, 256, 512), indices(512, 12, 256, 256)],
            ),
        }
    ),
    "scatter-add rows": pair(
        lambda o, x, i, y: o.index_add(x, i, y),
        lambda t, x, i, y: x.index_add(0, i, y),
        *[NODES, indices(NODES[0], EDGES[0]), EDGES],
    ),
    "scatter-add along rows": pair(
        lambda o, x, i, y: o.put_along_axis(x, i, y, Axis=1, Reduce="add"),
        lambda t, x, i, y: x.scatter_add(1, i, y),
        *[(64, 8192), indices(8192, 64, 4096), (64, 4096)],
    ),
}


def covariance(*shape: int) -> Input:
    size = shape[-1]
    return Input(shape, lambda x: x @ x.swapaxes(-1, -2) / size + np.eye(size, dtype="float32"))


def _our_lstm(o: Any, x: Any, h: Any, c: Any, *weights: Any) -> Any:
    return o.rnn(x, [h, c], [*weights], mode="LSTM", input_size=256, hidden_size=256)[0]


SOLVERS = {
    "inverse 256": same("inverse", covariance(256, 256), flops=2 * 256**3),
    "inverse of 4x4s": same("inverse", covariance(4096, 4, 4)),
    "cholesky 512": pair(
        lambda o, x: o.cholesky(x),
        lambda t, x: t.linalg.cholesky(x),
        covariance(512, 512),
        flops=512**3 / 3,
    ),
    **both_ways(
        {
            "solve 16 of 64": pair(
                lambda o, a, b: o.solve(a, b),
                lambda t, a, b: t.linalg.solve(a, b),
                *[covariance(16, 64, 64), (16, 64, 16)],
            ),
            "lstm": pair(
                _our_lstm,
                lambda t, x, h, c, *w: t.lstm(
                    x, (h, c), w, True, 1, 0.0, x.requires_grad, False, False
                )[0],
                *[(32, 16, 256), (1, 16, 256), (1, 16, 256)],
                *[weight(1024, 256), weight(1024, 256), weight(1024), weight(1024)],
                flops=2 * 32 * 16 * 512 * 1024,
            ),
        }
    ),
}

LIBRARY = MAPS | REDUCTIONS | IMAGES | MOVEMENT | SOLVERS
