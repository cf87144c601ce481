import re
import runpy
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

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
            weight, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
            x = torch.relu(functional.conv2d(x, weight, bias, padding=1))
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


def test_the_first_lstm_losses_are_pytorchs_and_it_survives_a_reload(main, tmp_path):
    torch, lstm = pytest.importorskip("torch"), example("lstm.py")
    letters, text = np.unique([*lstm["TEXT"]], return_inverse=True)
    logits, loss = lstm["build"](len(letters))
    executor, scope, rng = go.Executor(), go.global_scope(), np.random.default_rng(0)
    go.seed(0)
    executor.run(go.default_startup_program())

    def start(name, *, transposed=False):
        return torch.nn.Parameter(torch.tensor(scope[name].T if transposed else scope[name]))

    cell = torch.nn.LSTM(lstm["WIDTH"], lstm["HIDDEN"], batch_first=True)
    cell.weight_ih_l0 = start("input.weight", transposed=True)
    cell.weight_hh_l0 = start("recurrent.weight", transposed=True)
    cell.bias_ih_l0 = start("input.bias")
    cell.bias_hh_l0.requires_grad_(False).zero_()
    table, weight, bias = map(start, ("embedding.weight", "output.weight", "output.bias"))
    parameters = [table, weight, bias, *cell.parameters()]
    adam = torch.optim.Adam(parameters, lstm["LEARNING_RATE"])

    ours, theirs, norms = [], [], []
    for _ in range(20):
        batch = lstm["excerpts"](rng, text)
        ours += executor.run(main, batch, [loss])
        scores = cell(table[torch.tensor(batch["ids"])])[0] @ weight + bias
        value = torch.nn.functional.cross_entropy(scores.mT, torch.tensor(batch["targets"]))
        adam.zero_grad()
        value.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(parameters, lstm["CLIP_NORM"]))
        adam.step()
        theirs.append(value.item())
    assert_allclose(ours, theirs, rtol=1e-5)
    assert min(norms) < lstm["CLIP_NORM"] < max(norms)

    predictor, fresh, feed = (
        main.clone(for_test=True),
        go.Scope(),
        {"ids": text[:120].reshape(3, 40)},
    )
    go.save(tmp_path, predictor)
    reloaded = executor.run(go.load(tmp_path, fresh), feed, [logits.name], scope=fresh)
    assert_array_equal(reloaded, executor.run(predictor, feed, [logits]))


@pytest.mark.full
def test_the_lstm_recites_its_text(capsys):
    lstm = example("lstm.py")
    lstm["main"]([])
    assert lstm["TEXT"][:90] in capsys.readouterr().out
