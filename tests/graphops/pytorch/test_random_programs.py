"""Seeded random Programs over the public builders, against the same steps in PyTorch."""

import math
import random

import numpy as np
import pytest

import graphops as go
from graphops import ops as o

torch = pytest.importorskip("torch", reason="needs the torch extra")
F = torch.nn.functional

# Each is well conditioned on any finite input.
UNARY = [
    *((getattr(o, x), getattr(torch, x)) for x in ("tanh", "sigmoid", "sin", "cos", "erf", "atan")),
    *((getattr(o, x), getattr(F, x)) for x in ("gelu", "silu", "softsign", "mish", "logsigmoid")),
    (o.asinh, torch.asinh),
    (lambda x: o.elu(x, alpha=0.5), lambda x: F.elu(x, 0.5)),
    (lambda x: o.sqrt(x * x + 1), lambda x: (x * x + 1).sqrt()),
    (lambda x: o.log1p(x**2), lambda x: (x**2).log1p()),
    (lambda x: o.exp(-o.square(x)), lambda x: (-x.square()).exp()),
    (lambda x: o.scale(x, scale=0.5, bias=2), lambda x: x * 0.5 + 2),
    *((f, f) for f in (lambda x: 1 - x / 3, lambda x: 2 / (2 + x * x), lambda x: -x)),
]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
]


def first(result):
    return result[0] if isinstance(result, tuple) else result


class Twins:
    """Builds pairs of a Variable and the tensor that it should equal."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.feed, self.inputs = {}, []
        shape = [self.rng.choice([1, 2, 3, 5, 8]) for _ in range(self.rng.randint(1, 4))]
        self.pairs = [self.input(shape)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        steps = self.rng.randint(3, 12)
        while len(self.pairs) <= steps:
            x, t = self.rng.choice(self.pairs[-3:])
            x, t = (x, t) if t.ndim else (o.unsqueeze(x, axes=[0]), t[None])
            move = self.rng.choice(moves + [self.do_unary, self.do_binary] * 3)
            pair = move(x, t, self.rng.randrange(-t.ndim, t.ndim))
            if pair and pair[1].numel() < 4000 and pair[1].ndim < 6:
                self.pairs.append((first(pair[0]), pair[1]))

    def fed(self, array, declared=None):
        x = go.data(f"x{len(self.feed)}", declared or array.shape, array.dtype)
        self.feed[x.name] = array
        return x, torch.tensor(array)

    def input(self, shape):
        declared = [-1 if self.rng.random() < 0.2 else size for size in shape]
        x, t = self.fed(np.asarray(self.numbers.normal(size=tuple(shape))), declared)
        self.inputs.append((x, t.requires_grad_()))
        return x, t

    def do_unary(self, x, t, axis):
        ours, theirs = self.rng.choice(UNARY)
        return ours(x), theirs(t)

    def do_binary(self, x, t, axis):
        alike = [pair for pair in self.pairs if pair[1].shape == t.shape]
        broadcast = [self.rng.choice([1, size]) for size in t.shape[axis:]]
        y, u = self.rng.choice([*alike, self.input(broadcast)])
        combine = self.rng.choice(BINARY)
        return combine(x, y), combine(t, u)

    def do_kinked(self, x, t, axis):
        # Fresh noise keeps clear of ties and kinks, where the two may choose differently.
        y, u = self.input(t.shape)
        x, t, k = x + y, t + u, self.rng.randint(1, t.shape[axis])
        return self.rng.choice(
            [
                lambda: (o.relu(x), t.relu()),
                lambda: (abs(x), abs(t)),
                lambda: (o.clip(x, min=-0.5, max=1), t.clamp(-0.5, 1)),
                lambda: (o.maximum(x, y * 2), torch.maximum(t, u * 2)),
                lambda: (o.where(y > 0, x, -y), torch.where(u > 0, t, -u)),
                lambda: (o.max(x, dim=[axis]), t.amax(axis)),
                lambda: (o.topk(x, k=k, axis=axis), t.topk(k, axis).values),
                lambda: (o.argsort(x, axis=axis), t.sort(axis).values),
            ]
        )()

    def do_reduce(self, x, t, axis):
        name, keep = self.rng.choice(["sum", "mean"]), self.rng.random() < 0.5
        y = getattr(o, f"reduce_{name}")(x, dim=[axis], keep_dim=keep)
        return y, getattr(t, name)(axis, keep)

    def do_row(self, x, t, axis):
        name = self.rng.choice(["softmax", "log_softmax", "cumsum"])
        return getattr(o, name)(x, axis=axis), getattr(t, name)(axis)

    def do_logsumexp(self, x, t, axis):
        return o.logsumexp(x, axis=[axis]), t.logsumexp(axis)

    def do_layer_norm(self, x, t, axis):
        y = o.layer_norm(x, begin_norm_axis=axis % t.ndim, epsilon=0.1)
        return y, F.layer_norm(t, t.shape[axis:], eps=0.1)

    def do_matmul(self, x, t, axis):
        w, u = self.input([t.shape[-1], self.rng.randint(1, 7)])
        return x @ w, t @ u

    def do_attention(self, x, t, axis):
        if t.ndim > 1:
            y = o.scaled_dot_product_attention(x, o.tanh(x), x, is_causal=axis < 0)
            return y, F.scaled_dot_product_attention(t, t.tanh(), t, is_causal=axis < 0)

    def do_image(self, x, t, axis):
        if t.ndim == 4:
            pad, step = self.rng.randint(1, 2), self.rng.randint(1, 2)
            w, u = self.input([3, t.shape[1], 3, 2])
            y = o.conv2d(x, w, paddings=[pad, pad], strides=[step, 1])
            return y, F.conv2d(t, u, None, (step, 1), pad)

    def do_transpose(self, x, t, axis):
        order = self.rng.sample(range(t.ndim), t.ndim)
        return o.transpose(x, axis=order), t.permute(order)

    def do_reshape(self, x, t, axis):
        shape = [math.prod(t.shape[:axis]), -1]
        return o.reshape(x, shape=shape), t.reshape(shape)

    def do_slice(self, x, t, axis):
        start = self.rng.randrange(t.shape[axis])
        y = o.slice(x, axes=[axis], starts=[start], ends=[start + 3])
        return y, t.narrow(axis, start, min(3, t.shape[axis] - start))

    def do_move(self, x, t, axis):
        return self.rng.choice(
            [
                lambda: (o.flip(x, axis=[axis]), t.flip(axis)),
                lambda: (o.roll(x, shifts=[2], axis=[axis]), t.roll(2, axis)),
                lambda: (o.concat([x, x * 2, x], axis=axis), torch.cat([t, t * 2, t], axis)),
                lambda: (o.stack([x, o.sin(x)], axis=axis), torch.stack([t, t.sin()], axis)),
                lambda: (o.tile(x, repeat_times=[2]), t.tile(2)),
            ]
        )()

    def do_gather(self, x, t, axis):
        index, rows = self.fed(self.numbers.integers(t.shape[axis], size=4))
        return o.gather(x, index, axis=axis), t.index_select(axis, rows)

    def do_overwrite(self, x, t, axis):
        copy = o.assign(x)
        used = o.sin(copy)
        o.tanh(copy, out=copy)
        return copy * used, t.tanh() * t.sin()


def assert_agrees(seed, place):
    twins = Twins(seed)
    outputs = [twins.pairs[-1], twins.rng.choice(twins.pairs[1:])]
    weights = [twins.fed(np.asarray(twins.numbers.normal(size=t.shape))) for _, t in outputs]
    (ys, ts), (gs, us), (xs, leaves) = (zip(*pairs) for pairs in (outputs, weights, twins.inputs))
    right = torch.autograd.grad(ts, leaves, us, allow_unused=True)
    gradients = go.gradients(ys, xs, gs)
    assert [g is None for g in gradients] == [g is None for g in right]
    pairs = [*outputs, *((g, t) for g, t in zip(gradients, right) if g is not None)]
    results = go.Executor(place).run(feed=twins.feed, fetch_list=[x for x, _ in pairs])
    for got, (x, t) in zip(results, pairs):
        assert all(size in (-1, n) for size, n in zip(x.shape, t.shape, strict=True))
        np.testing.assert_allclose(got, t.detach().numpy(), rtol=1e-7, atol=1e-8, strict=True)


@pytest.mark.parametrize(
    "start", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(50, 2000, 50))]
)
def test_random_programs_agree_with_pytorch(start):
    for seed in range(start, start + 50):
        for place in ["reference", "cpu"][: 1 + (seed % 20 == 0)]:
            with go.program_guard(go.Program()):
                try:
                    assert_agrees(seed, place)
                except Exception as error:
                    error.add_note(f"seed {seed} on {place}:\n{go.default_main_program()}")
                    raise
