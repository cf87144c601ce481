"""Train one transformer block to reverse sequences of tokens."""

import argparse
from typing import Any

import numpy as np
from rich.progress import track

import graphops as go
from graphops import nn, ops
from graphops.optimizer import AdamW, lr

TOKENS, LENGTH, WIDTH, HEADS, BATCH = 16, 12, 48, 4, 32


def dropped(x: go.Variable) -> go.Variable:
    return ops.dropout(x, dropout_prob=0.1, dropout_implementation="upscale_in_train")[0]


def block(x: go.Variable) -> go.Variable:
    x += dropped(nn.MultiHeadAttention(WIDTH, HEADS)(nn.LayerNorm(WIDTH)(x)))
    hidden = ops.gelu(nn.Linear(WIDTH, 4 * WIDTH)(nn.LayerNorm(WIDTH)(x)))
    return x + dropped(nn.Linear(4 * WIDTH, WIDTH)(hidden))


def sequences(rng: np.random.Generator, count: int) -> dict[str, Any]:
    return {"tokens": rng.integers(TOKENS, size=(count, LENGTH))}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", help="where to run, such as cpu or reference")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args(argv)

    schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.01, arguments.steps), 10, 0.001, 0.01)
    program, startup = go.Program(), go.Program()
    with go.program_guard(program, startup):
        tokens = go.data("tokens", [-1, LENGTH], "int64")
        x = nn.Embedding(TOKENS, WIDTH)(tokens) + go.create_parameter([LENGTH, WIDTH])
        logits = nn.Linear(WIDTH, TOKENS)(nn.LayerNorm(WIDTH)(block(x)))
        loss = ops.softmax_with_cross_entropy(logits, tokens[:, ::-1, None])[1].mean()
        AdamW(schedule, grad_clip=nn.ClipGradByGlobalNorm(1.0)).minimize(loss)

    executor, rng = go.Executor(arguments.place), np.random.default_rng(0)
    go.seed(0)
    executor.run(startup)
    for step in track(range(1, arguments.steps + 1), "Training", transient=True):
        [value] = executor.run(program, sequences(rng, BATCH), [loss])
        schedule.step()
        if step == 1 or step % 20 == 0:
            print(f"step {step:3}  loss {value:.4f}")

    fresh = sequences(rng, 500)
    [scores] = executor.run(program.clone(for_test=True), fresh, [logits])
    answers = scores.argmax(-1)
    print(f"{fresh['tokens'][0].tolist()} -> {answers[0].tolist()}")
    print(f"new sequences reversed: {(answers == fresh['tokens'][:, ::-1]).all(1).mean():.1%}")


if __name__ == "__main__":
    main()
