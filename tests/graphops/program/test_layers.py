"""Layers, schedules and clipping, against PyTorch's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphops as go
from graphops import nn
from graphops.optimizer import lr

torch = pytest.importorskip("torch")
F, schedules = torch.nn.functional, torch.optim.lr_scheduler
F64 = {"dtype": "float64"}


def run(fetches, program=None, **feed):
    return go.Executor("reference").run(program, feed, fetches)


def randomised(layer):
    """Give the parameters values that hide no mistake, and return them as tensors."""
    run(None, go.default_startup_program())
    rng, scope = np.random.default_rng(0), go.global_scope()
    scope.update({x.name: rng.normal(size=x.shape) for x in layer.parameters()})
    return [torch.tensor(scope[x.name]) for x in layer.parameters()]


def channels_last(function):
    return lambda x, *rest: function(x.movedim(3, 1), *rest).movedim(1, 3)


@pytest.mark.parametrize(
    ("make", "right"),
    [
        (lambda: nn.Linear(6, 2, **F64), lambda x, w, b: x @ w + b),
        (lambda: nn.Linear(6, 2, bias_attr=False, **F64), torch.matmul),
        (
            lambda: nn.Conv2D(4, 6, [3, 2], 2, [1, 2], 2, 2, **F64),
            lambda x, w, b: F.conv2d(x, w, b, 2, [1, 2], 2, 2),
        ),
        (
            lambda: nn.Conv2D(6, 3, 3, padding="same", data_format="NHWC", **F64),
            channels_last(lambda x, w, b: F.conv2d(x, w, b, padding=1)),
        ),
        (
            lambda: nn.LayerNorm([5, 6], 0.1, **F64),
            lambda x, w, b: F.layer_norm(x, [5, 6], w.view(5, 6), b.view(5, 6), 0.1),
        ),
        (lambda: nn.RMSNorm(6, **F64), lambda x, w: F.rms_norm(x, [6], w, 1e-5)),
        (lambda: nn.GroupNorm(2, 4, **F64), lambda x, w, b: F.group_norm(x, 2, w, b)),
        (
            lambda: nn.BatchNorm2D(6, data_format="NHWC", **F64),
            channels_last(lambda x, w, b: F.batch_norm(x, None, None, w, b, True)),
        ),
    ],
)
def test_a_layer(main, make, right):
    layer, x = make(), np.random.default_rng(1).normal(size=(3, 4, 5, 6))
    got = layer(go.data("x", [-1, 4, 5, 6], "float64"))
    assert layer.parameters() == main.all_parameters()
    expected = right(torch.tensor(x), *randomised(layer))
    assert_allclose(run(got, x=x)[0], expected, atol=1e-12)


@pytest.mark.parametrize("padding", [None, 0, -1])
def test_embedding(padding):
    layer, ids = nn.Embedding(4, 3, padding, **F64), np.array([[0, 3], [1, 3]])
    y = layer(ids)
    table = randomised(layer)[0].numpy()
    if padding is not None:
        table[padding] = 0
    assert_allclose(run(y)[0], table[ids])


@pytest.mark.parametrize("dropout", [0, 0.5])
@pytest.mark.parametrize("kind", ["none", "bool", "int64", "float64"])
def test_attention(main, kind, dropout):
    rng, layer = np.random.default_rng(1), nn.MultiHeadAttention(6, 2, dropout, 4, 5, **F64)
    feed = {name: rng.normal(size=(2, *s)) for name, s in zip("qkv", [(3, 6), (7, 4), (7, 5)])}
    mask = None if kind == "none" else np.tri(3, 7, -1).astype(kind)
    y = layer(*(go.data(name, [-1, -1, x.shape[2]], "float64") for name, x in feed.items()), mask)
    parameters = randomised(layer)
    weights, biases = parameters[::2], parameters[1::2]
    q, k, v = (
        (torch.tensor(x) @ w + b).unflatten(2, (2, 3)).transpose(1, 2)
        for x, w, b in zip(feed.values(), weights, biases)
    )
    theirs = None if mask is None else torch.tensor(mask if kind == "float64" else mask != 0)
    heads = F.scaled_dot_product_attention(q, k, v, theirs).transpose(1, 2).flatten(2)
    right = heads @ weights[3] + biases[3]
    assert_allclose(run(y, main.clone(for_test=True), **feed)[0], right, atol=1e-12)
    assert np.allclose(run(y, **feed)[0], right) == (dropout == 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: nn.Linear(0, 2), "in_features must be from 1"),
        (lambda x: nn.Linear(3, 2)(x), "matmul_v2"),
        (lambda x: nn.Linear(4, 2, dtype="int32"), "must be a float type"),
        (lambda x: nn.Conv2D(3, 4, 3, groups=2), "not a multiple of groups"),
        (lambda x: nn.Conv2D(3, 4, 3, padding="same", dilation=2), "ignores dilation"),
        (lambda x: nn.LayerNorm(2)(x), "does not end in normalized_shape"),
        (lambda x: nn.GroupNorm(3, 4), "not a multiple of num_groups"),
        (lambda x: nn.Embedding(3, 2, 3), "one of the 3 rows"),
        (lambda x: nn.MultiHeadAttention(4, 3), "not a multiple of num_heads"),
        (lambda x: nn.MultiHeadAttention(4, 2)(x), "got rank 2"),
        (lambda x: nn.ClipGradByValue(1, 2), "above max"),
        (lambda x: nn.ClipGradByGlobalNorm(0), "above 0"),
        (lambda x: go.optimizer.SGD(grad_clip=1.0), "grad_clip must be like"),
        (lambda x: go.optimizer.SGD(lr.StepDecay(1, 2)).set_lr(1), "follows a schedule"),
        (lambda x: lr.PiecewiseDecay([2, 1], [1, 2, 3]), "rising boundaries"),
    ],
)
def test_mistakes_are_refused_with_the_cause(mistake, message):
    with pytest.raises(go.GraphOpsError, match=message):
        mistake(go.data("x", [2, 4]))


def warmed_up(sgd):
    parts = schedules.LinearLR(sgd, 0.25, 1, 3), schedules.ExponentialLR(sgd, 0.5)
    return schedules.SequentialLR(sgd, parts, [3])


@pytest.mark.parametrize(
    ("make", "theirs"),
    [
        (lambda **k: lr.StepDecay(2, 3, 0.5, **k), lambda sgd: schedules.StepLR(sgd, 3, 0.5)),
        (lambda **k: lr.ExponentialDecay(2, 0.9, **k), lambda s: schedules.ExponentialLR(s, 0.9)),
        (
            lambda **k: lr.PiecewiseDecay([2, 5], [2, 1, 0.5], **k),
            lambda sgd: schedules.MultiStepLR(sgd, [2, 5], 0.5),
        ),
        (
            lambda **k: lr.CosineAnnealingDecay(2, 5, 0.1, **k),
            lambda sgd: schedules.CosineAnnealingLR(sgd, 5, 0.1),
        ),
        (
            lambda **k: lr.NoamDecay(16, 3, 2, **k),
            lambda sgd: schedules.LambdaLR(sgd, lambda n: n and min(n**-0.5, n * 3**-1.5) / 4),
        ),
        (lambda **k: lr.LinearWarmup(lr.ExponentialDecay(2, 0.5), 3, 0.5, 2, **k), warmed_up),
    ],
)
def test_a_schedule_sets_each_steps_rate(make, theirs):
    ours, sgd = make(), torch.optim.SGD([torch.zeros(1)], 2)
    schedule, executor = theirs(sgd), go.Executor("reference")
    w = go.create_parameter([], "float64", is_bias=True)
    go.optimizer.SGD(ours).minimize(-w)
    executor.run(go.default_startup_program())
    total = 0
    for epoch in range(8):
        total += schedule.get_last_lr()[0]
        assert_allclose(executor.run(fetch_list=[w]), total, rtol=1e-12)
        assert make(last_epoch=epoch - 1)() == ours()
        for each in (sgd, schedule, ours):
            each.step()


def test_a_loaded_program_keeps_the_rate_that_it_was_saved_with(main, tmp_path):
    w, schedule = go.create_parameter([], name="w", is_bias=True), lr.ExponentialDecay(1, 0.5)
    go.optimizer.SGD(schedule).minimize(-w)
    run(None, go.default_startup_program())
    schedule.step()
    go.save(tmp_path, main)
    schedule.step()
    assert run("w", go.load(tmp_path)) == [0.5]


@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize(
    ("kind", "clip"),
    [
        (nn.ClipGradByValue, torch.nn.utils.clip_grad_value_),
        (nn.ClipGradByGlobalNorm, torch.nn.utils.clip_grad_norm_),
        (nn.ClipGradByNorm, lambda xs, n: [torch.nn.utils.clip_grad_norm_(x, n) for x in xs]),
    ],
)
def test_clipping_comes_before_weight_decay(kind, clip, limit):
    layer = nn.Linear(3, 2, **F64)
    x = np.array([[1.0, -2, 0.1]])
    go.optimizer.SGD(1, weight_decay=0.5, grad_clip=kind(limit)).minimize(layer(x).square().sum())
    w, b = theirs = [each.requires_grad_() for each in randomised(layer)]
    (torch.tensor(x) @ w + b).square().sum().backward()
    clip(theirs, limit)
    torch.optim.SGD(theirs, 1, weight_decay=0.5).step()
    # PyTorch adds 1e-6 to the norm.
    for got, right in zip(run(layer.parameters()), theirs, strict=True):
        assert_allclose(got, right.detach(), atol=1e-6)


def test_the_global_norm_of_half_gradients_does_not_overflow():
    g = go.data("g", [2], "float16")
    [(_, clipped)] = nn.ClipGradByGlobalNorm(5)([(g, g)])
    assert_allclose(run(clipped, g=[3000, 4000])[0], np.float16([3, 4]), strict=True)
