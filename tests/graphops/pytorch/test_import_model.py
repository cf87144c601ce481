"""PyTorch modules as Models. PyTorch's own results, in float64, are the expected ones."""

import numpy as np
import pytest

import graphops as go

torch = pytest.importorskip("torch", reason="needs the torch extra")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from graphops.torch import import_model  # noqa: E402


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def writes_to_views(x):
    y = x.clone()
    y[:, 0] = 7
    y[..., 1:3].mul_(2)
    return y


def writes_in_place(x):
    y = x * 2
    y += 1
    y[y > 2] = 0
    return y.relu_()


def causal(x):
    length = x.shape[-2]
    hidden = torch.ones(length, length, dtype=torch.bool).triu(1)
    scores = (x @ x.mT / x.shape[-1] ** 0.5).masked_fill(hidden, -torch.inf)
    return scores.softmax(-1) @ x + torch.arange(length)[:, None]


def rotated(x):
    half = x.shape[-1] // 2
    return torch.cat([-x[..., half:], x[..., :half]], -1)


FUNCTIONS = {
    "views": lambda x: x.transpose(0, 2).reshape(x.shape[2], -1).T.unsqueeze(1).flatten(0, 1),
    "pieces": lambda x: torch.stack([x[:, -1, ::2].sum(), *(y.mean() for y in x.chunk(2, 1))]),
    "broadcast": lambda x: x[:, :1].expand(-1, 3, -1).repeat(2, 1, 1) + x.new_ones(x.shape[-1]),
    "statistics": lambda x: (x.var(1, keepdim=True), x.std((0, 2)), x.logsumexp(1), x.max(2)[0]),
    "activations": lambda x: F.elu(x) + F.selu(x) + F.hardtanh(x) + F.logsigmoid(x) + (1 - x),
    "padding": lambda x: (F.pad(x, (1, -2, 2, 0), value=3.0), x.unfold(2, 3, 2), x.roll(1, 2)),
    "padding by sizes": lambda x: (F.pad(x, (0, -x.shape[2] % 3)), F.pad(x[None], (1, 0))),
    "resizing": lambda x: F.interpolate(x[:, None], scale_factor=2, mode="bilinear"),
    "pooling a view": lambda x: F.adaptive_avg_pool1d(x.mT, 1),
    "pooling": lambda x: (F.max_pool2d(x, 2, 2, 1, 2, ceil_mode=True), F.avg_pool1d(x, 2)),
    "gathering": lambda x: (x.gather(2, x.argsort(2)), x[:, torch.tensor([2, 0])]),
    "products": lambda x: torch.einsum("bij,bkj->bik", x, x) @ x,
    "writes to views": writes_to_views,
    "writes in place": writes_in_place,
    "causal": causal,
    "rotated": rotated,
}
LAYERS = {
    "convolutions": lambda: nn.Sequential(
        nn.Conv1d(4, 6, 3, padding=1, groups=2),
        nn.BatchNorm1d(6),
        nn.ConvTranspose1d(6, 4, 3, 2),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm1d(4),
        nn.PReLU(),
        nn.AdaptiveAvgPool1d(1),
    ),
    "transformer": lambda: nn.Sequential(
        Function(lambda x: x.mT),
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        nn.RMSNorm(4),
    ),
}


def assert_same(model, module, *inputs):
    expected = torch.utils._pytree.tree_leaves(module(*inputs))
    got = model.run([x.numpy() for x in inputs], "reference")
    for y, right in zip(got, expected, strict=True):
        np.testing.assert_allclose(y, right.detach().numpy(), rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_a_module_runs_at_other_sizes_than_its_example(name):
    torch.manual_seed(0)
    module = (LAYERS[name]() if name in LAYERS else Function(FUNCTIONS[name])).double().eval()
    model = import_model(module, torch.randn(2, 4, 10).double())
    for shape in ((2, 4, 10), (1, 4, 14), (5, 4, 8)):
        assert_same(model, module, torch.randn(shape).double())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 9, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids, labels, smoothing=0.0):
        logits = self.head(self.table(ids))
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=smoothing)


def test_a_model_is_differentiated_and_saved(tmp_path):
    torch.manual_seed(0)
    module, example = Tied().double(), torch.ones(1, 3, dtype=torch.int64)
    model = import_model(module, {"ids": example, "labels": example, "smoothing": 0.25})
    assert model.inputs == ["ids", "labels"]
    ids, labels = torch.randint(9, (2, 6, 5))
    labels[0] = -100
    (loss := module(ids, labels, 0.25)).backward()
    feed = {"ids": ids.numpy(), "labels": labels.numpy()}

    go.save(tmp_path / "model", model.program, model.scope)
    loaded = go.load(tmp_path / "model", scope := go.Scope())
    [weight] = loaded.all_parameters()
    with go.program_guard(loaded):
        gradients = go.gradients([loaded.global_block().var(model.outputs[0])], [weight])
    y, g = go.Executor("reference").run(loaded, feed, [*model.outputs, *gradients], scope=scope)
    np.testing.assert_allclose(y, loss.item(), rtol=1e-12)
    np.testing.assert_allclose(g, module.table.weight.grad, rtol=1e-9, atol=1e-14)


def test_an_exported_program_keeps_its_own_dynamic_sizes():
    module, shapes = nn.Conv2d(2, 3, 3).double(), ({0: torch.export.Dim("batch")},)
    example = torch.randn(2, 2, 5, 5).double()
    model = import_model(torch.export.export(module, (example,), dynamic_shapes=shapes))
    assert_same(model, module, torch.randn(7, 2, 5, 5).double())
    with pytest.raises(go.GraphOpsError, match="does not match"):
        model.run([np.zeros((2, 2, 6, 5))])


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).real


def test_an_unsupported_op_is_named_with_its_line():
    line = Spectrum.forward.__code__.co_firstlineno + 1
    with pytest.raises(
        go.GraphOpsError, match=f"fft_rfft.default at .*test_import_model.py:{line}"
    ):
        import_model(Spectrum(), torch.ones(3, 4))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((torch.relu, torch.ones(3)), "expected a module"),
        ((nn.ReLU(),), "needs example inputs"),
        ((nn.Linear(2, 2), torch.ones(3)), "torch.export raised"),
    ],
)
def test_bad_input_is_refused(arguments, words):
    with pytest.raises(go.GraphOpsError, match=words):
        import_model(*arguments)
