import re
import runpy
from itertools import islice
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import graphops as go


def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / name)


def percentage(text):
    return float(re.search(r"([\d.]+)%", text)[1])


def test_digits_are_learnt_and_survive_a_reload(capsys):
    example("digits.py")["main"]([])
    printed = capsys.readouterr().out
    assert percentage(printed) >= 97
    assert "identical predictions" in printed


def test_the_first_digits_losses_are_pytorchs(main):
    torch = pytest.importorskip("torch")
    functional, digits = torch.nn.functional, example("digits.py")
    _, loss = digits["build"]()
    executor, scope = go.Executor(), go.global_scope()
    go.seed(0)
    executor.run(go.default_startup_program())
    weights = {
        x.name: torch.tensor(scope[x.name], requires_grad=True) for x in main.all_parameters()
    }
    adam = torch.optim.Adam(weights.values(), digits["LEARNING_RATE"])

    ours, theirs = [], []
    for batch in islice(digits["batches"](digits["datasets"]()[0], 1), 20):
        ours += executor.run(main, batch, [loss])
        x = torch.tensor(batch["image"])
        for layer in ("conv1", "conv2"):
            x = functional.conv2d(x, weights[f"{layer}.weight"], padding=1)
            x = torch.relu(x + weights[f"{layer}.bias"])
        x = functional.max_pool2d(x, 2).flatten(1) @ weights["dense.weight"] + weights["dense.bias"]
        value = functional.cross_entropy(x, torch.tensor(batch["label"][:, 0]))
        adam.zero_grad()
        value.backward()
        adam.step()
        theirs.append(value.item())
    assert_allclose(ours, theirs, rtol=1e-4)


def test_the_transformer_learns_to_reverse(capsys):
    example("transformer.py")["main"](["--steps", "80"])
    assert percentage(capsys.readouterr().out) >= 99
