"""Train a small CNN on scikit-learn's digits, save it, and predict with the reloaded model."""

import argparse
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits  # type: ignore[import-untyped]

import graphops as go
from graphops import nn, ops

BATCH = 32
LEARNING_RATE = 0.003

Feed = dict[str, Any]


def datasets() -> tuple[Feed, Feed]:
    """1,437 images to train on, and 360 to hold out."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    labels = digits.target[:, None].astype("int64")
    order = np.random.default_rng(0).permutation(len(images))
    train, held_out = ({"image": images[i], "label": labels[i]} for i in np.split(order, [-360]))
    return train, held_out


def batches(data: Feed, epoch: int) -> Iterator[Feed]:
    order = np.random.default_rng(epoch).permutation(len(data["label"]))
    for start in range(0, len(order), BATCH):
        yield {name: array[order[start : start + BATCH]] for name, array in data.items()}


def build() -> tuple[go.Variable, go.Variable]:
    """Add the network and its training step to the default programs. Returns logits and loss."""
    image = go.data("image", [-1, 1, 8, 8], "float32")
    label = go.data("label", [-1, 1], "int64")
    x = ops.relu(nn.Conv2D(1, 16, 3, padding=1, name="conv1")(image))
    x = ops.relu(nn.Conv2D(16, 32, 3, padding=1, name="conv2")(x))
    x = ops.pool2d(x, pooling_type="max", ksize=[2, 2], strides=[2, 2]).flatten(1)
    logits = nn.Linear(x.shape[1], 10, name="dense")(x)
    _, losses = ops.softmax_with_cross_entropy(logits, label)
    loss = losses.mean()
    go.optimizer.Adam(LEARNING_RATE).minimize(loss)
    return logits, loss


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", help="where to run, such as cpu or reference")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--save", metavar="FOLDER", help="keep the trained model here")
    arguments = parser.parse_args(argv)

    program, startup = go.Program(), go.Program()
    with go.program_guard(program, startup):
        logits, loss = build()
    predictor = program.clone(for_test=True)
    train, held_out = datasets()

    executor = go.Executor(arguments.place)
    go.seed(0)
    executor.run(startup)
    for epoch in track(range(1, arguments.epochs + 1), "Training", transient=True):
        losses = [executor.run(program, batch, [loss])[0] for batch in batches(train, epoch)]
        print(f"epoch {epoch:2}  loss {np.mean(losses):.4f}")

    images = {"image": held_out["image"]}
    [scores] = executor.run(predictor, images, [logits])
    print(f"held-out accuracy {np.mean(scores.argmax(1) == held_out['label'][:, 0]):.1%}")

    with tempfile.TemporaryDirectory() as scratch:
        folder, scope = arguments.save or scratch, go.Scope()
        go.save(folder, predictor)
        [again] = executor.run(go.load(folder, scope), images, [logits.name], scope=scope)
    same = np.array_equal(scores, again)
    print(f"the reloaded model gives {'identical' if same else 'different'} predictions")


if __name__ == "__main__":
    main()
