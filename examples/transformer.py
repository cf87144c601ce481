"""Train one transformer block to reverse sequences of tokens."""

import argparse
from typing import Any

import numpy as np
from rich.progress import track

import graphops as go
from graphops import ops

TOKENS, LENGTH, WIDTH, HEADS, BATCH = 16, 12, 48, 4, 32


def linear(x: go.Variable, width: int) -> go.Variable:
    weight = go.create_parameter([x.shape[-1], width])
    return x @ weight + go.create_parameter([width], is_bias=True)


def normalised(x: go.Variable) -> go.Variable:
    scale = go.create_parameter([WIDTH], default_initializer=go.initializer.Constant(1.0))
    bias = go.create_parameter([WIDTH], is_bias=True)
    return ops.layer_norm(x, scale, bias, begin_norm_axis=2)[0]


def dropped(x: go.Variable) -> go.Variable:
    return ops.dropout(x, dropout_prob=0.1, dropout_implementation="upscale_in_train")[0]


def attention(x: go.Variable) -> go.Variable:
    packed = ops.reshape(linear(x, 3 * WIDTH), shape=[0, LENGTH, 3, HEADS, WIDTH // HEADS])
    q, k, v = ops.unbind(ops.transpose(packed, axis=[2, 0, 3, 1, 4]))
    heads = ops.transpose(ops.scaled_dot_product_attention(q, k, v), axis=[0, 2, 1, 3])
    return linear(ops.flatten(heads, start_axis=2), WIDTH)


def block(x: go.Variable) -> go.Variable:
    x += dropped(attention(normalised(x)))
    return x + dropped(linear(ops.gelu(linear(normalised(x), 4 * WIDTH)), WIDTH))


def sequences(rng: np.random.Generator, count: int) -> dict[str, Any]:
    tokens = rng.integers(TOKENS, size=(count, LENGTH))
    return {"tokens": tokens, "targets": tokens[:, ::-1, None]}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", help="where to run, such as cpu or reference")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args(argv)

    program, startup = go.Program(), go.Program()
    with go.program_guard(program, startup):
        tokens = go.data("tokens", [-1, LENGTH], "int64")
        targets = go.data("targets", [-1, LENGTH, 1], "int64")
        x = ops.embedding(tokens, go.create_parameter([TOKENS, WIDTH]))
        x += go.create_parameter([LENGTH, WIDTH])
        logits = linear(normalised(block(x)), TOKENS)
        loss = ops.mean(ops.softmax_with_cross_entropy(logits, targets)[1])
        go.optimizer.AdamW(0.003).minimize(loss)

    executor, rng = go.Executor(arguments.place), np.random.default_rng(0)
    go.seed(0)
    executor.run(startup)
    for step in track(range(1, arguments.steps + 1), "Training", transient=True):
        [value] = executor.run(program, sequences(rng, BATCH), [loss])
        if step == 1 or step % 20 == 0:
            print(f"step {step:3}  loss {value:.4f}")

    fresh = sequences(rng, 500)
    [scores] = executor.run(program.clone(for_test=True), fresh, [logits])
    answers = scores.argmax(-1)
    print(f"{fresh['tokens'][0].tolist()} -> {answers[0].tolist()}")
    print(f"new sequences reversed: {(answers == fresh['targets'][..., 0]).all(1).mean():.1%}")


if __name__ == "__main__":
    main()
