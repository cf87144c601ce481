"""Whole models, from their inputs to their outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from case import Array, normal

NEW_TOKENS = 30


@dataclass(frozen=True)
class ModelCase:
    """`function(model, *inputs)` returns a list of results. `traffic` is the weights it reads."""

    model: str
    arrays: Callable[[], list[Array]]
    traffic: int
    function: Callable[..., list[Any]] = lambda model, *inputs: model(*inputs)

    group, dtype = "models", "float32"
    state = flops = 0
    random = gradient = False


def sentences(batch: int, length: int) -> list[Array]:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return [ids, np.ones_like(ids), np.zeros_like(ids)]


def image() -> list[Array]:
    return [normal((1, 3, 224, 224), 0)]


def prompt() -> list[Array]:
    """ "A compiler turns a graph into", and an empty cache."""
    past = [np.zeros((1, 12, 0, 64), "float32") for _ in range(12)]
    return [np.array([[32, 17050, 4962, 257, 4823, 656]]), *past]


def decode(model: Callable[..., Any], tokens: Any, *past: Any) -> list[Any]:
    chosen = []
    for _ in range(NEW_TOKENS):
        logits, *past = model(tokens, *past)
        chosen.append(tokens := logits[:, -1:].argmax(-1))
    return [logits, *chosen]


# The parameters are counted without the tables that are only looked up.
MODELS = {
    "MiniLM 1x16": ModelCase("minilm", partial(sentences, 1, 16), 4 * 10_650_000),
    "MiniLM 8x128": ModelCase("minilm", partial(sentences, 8, 128), 4 * 10_650_000),
    "ResNet-50": ModelCase("resnet50", image, 4 * 25_560_000),
    "ViT-base": ModelCase("vit", image, 4 * 86_570_000),
    "distilgpt2, 30 tokens": ModelCase("gpt2", prompt, NEW_TOKENS * 4 * 81_130_000, decode),
}
