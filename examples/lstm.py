"""Train a character-level LSTM whose steps are a `while_loop`, and continue a text with it."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track

import graphops as go
from graphops import nn, ops

TEXT = (
    "an op is written once, as its formula. its shapes, its gradient, its kernels and its tests "
    "all follow from that. a loop runs its body until its condition fails, and then its gradient "
    "walks back through the same steps. "
)
WIDTH, HIDDEN, BATCH = 16, 64, 16
LEARNING_RATE, CLIP_NORM = 0.01, 0.25


def build(letters: int) -> tuple[go.Variable, go.Variable]:
    """Add the network and its training step. Returns the next letter's logits, and the loss."""
    ids = go.data("ids", [-1, -1], "int64")
    targets = go.data("targets", [-1, -1], "int64")
    batch, length = ops.shape(ids)
    embedded = nn.Embedding(letters, WIDTH, name="embedding")(ids)
    inputs = nn.Linear(WIDTH, 4 * HIDDEN, name="input")(embedded)
    recurrent = nn.Linear(HIDDEN, 4 * HIDDEN, bias_attr=False, name="recurrent")
    output = nn.Linear(HIDDEN, letters, name="output")

    def step(t: go.Variable, h: go.Variable, c: go.Variable, total: go.Variable) -> list[Any]:
        admit, forget, new, emit = (inputs[:, t] + recurrent(h)).split(4, axis=1)
        c = forget.sigmoid() * c + admit.sigmoid() * new.tanh()
        h = emit.sigmoid() * c.tanh()
        _, losses = ops.softmax_with_cross_entropy(output(h), targets[:, t, None])
        return [t + 1, h, c, total + losses.mean()]

    zeros = ops.fill_constant(shape=[batch, HIDDEN])
    _, h, _, total = go.while_loop(lambda t, *_: t < length, step, [0, zeros, zeros, 0.0])
    logits, loss = output(h), total / length
    go.optimizer.Adam(LEARNING_RATE, grad_clip=nn.ClipGradByGlobalNorm(CLIP_NORM)).minimize(loss)
    return logits, loss


def excerpts(rng: np.random.Generator, text: Any) -> dict[str, Any]:
    """A batch of pieces of the encoded text. Their length differs from batch to batch."""
    length = rng.choice([12, 18, 24])
    positions = rng.integers(len(text), size=(BATCH, 1)) + np.arange(length + 1)
    ids = text.take(positions, mode="wrap")
    return {"ids": ids[:, :-1], "targets": ids[:, 1:]}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", help="where to run, such as cpu or reference")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--text", type=Path, metavar="FILE", help="learn this text")
    arguments = parser.parse_args(argv)
    source = arguments.text.read_text() if arguments.text else TEXT
    letters, text = np.unique([*source], return_inverse=True)

    program, startup = go.Program(), go.Program()
    with go.program_guard(program, startup):
        logits, loss = build(len(letters))

    executor, rng = go.Executor(arguments.place), np.random.default_rng(0)
    go.seed(0)
    executor.run(startup)
    for step in track(range(1, arguments.steps + 1), "Training", transient=True):
        [value] = executor.run(program, excerpts(rng, text), [loss])
        if step == 1 or step % 20 == 0:
            print(f"step {step:3}  loss {value:.4f}")

    with tempfile.TemporaryDirectory() as folder:
        scope = go.Scope()
        go.save(folder, program.clone(for_test=True))
        predictor = go.load(folder, scope)
    written = [*text[:12]]
    for _ in range(78):
        [scores] = executor.run(predictor, {"ids": [written[-24:]]}, [logits.name], scope=scope)
        written.append(scores.argmax())
    print("".join(letters[written]))


if __name__ == "__main__":
    main()
