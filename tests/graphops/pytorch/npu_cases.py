"""Run by test_npu.py, in a process of its own, under --graphops-compat=torch_npu."""

import copy
import io
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_npu
from torch_npu.testing.common_utils import SupportedDevices, create_common_tensor
from torch_npu.testing.decorator import Dtypes, instantiate_tests
from torch_npu.testing.testcase import TestCase

import graphops as go
from graphops._compat.torch_npu import launch

checker = TestCase()
ROWS, COLUMNS = torch.tensor([2, 0, -1]), torch.tensor([[1], [3]])
PICKS = torch.tensor([[3, 0], [1, 1]])


def each(*names):
    return lambda x, y: [getattr(torch, name)(x) for name in names]


def scattered(x, y):
    picks = PICKS.to(x.device)
    return (
        x.gather(1, picks),
        x.scatter(0, picks % 3, 5.0),
        x.scatter_add(1, picks, y[:2, :2]),
        x.int().index_fill(1, picks[0], 9 * y.detach()[0, 0]),
    )


def assigned(x, y):
    x = x.clone()
    x[x > 0.5], x[ROWS[:2], 1:] = 7, y[0, :3]
    return x


def images(x, y):
    x, weight = x.view(1, 1, 3, 4), y.view(3, 1, 2, 2)
    return (
        F.conv2d(x, weight, y[:, 0], padding=1),
        F.conv_transpose2d(x, weight.transpose(0, 1), stride=2),
        F.avg_pool2d(x, 2, padding=1),
        F.adaptive_avg_pool2d(x, (2, 3)),
        F.grid_sample(x, y.view(1, 2, 3, 2), align_corners=False),
        F.interpolate(x.detach(), scale_factor=2),
    )


def losses(x, y):
    labels = torch.tensor([[3, 0, -1, 1], [1, 1, 1, 1], [-1, 2, 0, 0]], device=x.device)
    margins = partial(F.multilabel_margin_loss, x.detach(), labels)
    return (
        *(margins(reduction=each) for each in ("none", "mean", "sum")),
        F.multilabel_margin_loss(x.detach()[0], labels[0]),
        F.mse_loss(x, y, reduction="none"),
        F.mse_loss(x[:0], y[:0]).nan_to_num(),
    )


def into_targets(x, y):
    grid, truth = x.new_zeros(2, 3), x.new_zeros(4, dtype=torch.bool)
    torch.linspace(1, 4, 4, out=grid[:, 1:])
    return grid, torch.all((x > -0.5).byte(), 0, out=truth)


# Each takes two tensors [3, 4] with values in (-1, 1).
FUNCTIONS = {
    "declared": each("tanh", "exp", "sigmoid", "abs", "floor", "round", "sign", "relu", "atan"),
    "analytic": each("neg", "erf", "erfc", "tan", "asin", "acos", "sinh", "cosh", "asinh", "atanh"),
    "shrinking": lambda x, y: (F.softshrink(x, 0.3), F.hardshrink(y, 0.4)),
    "arithmetic": lambda x, y: (x.add(y, alpha=3), 2 - x, x / y, x.abs() ** y, 2**x, x % 0.3),
    "rounding": lambda x, y: (x.div(y, rounding_mode="trunc"), (9 * x).fmod(2), (9 * x).trunc()),
    "integers": lambda x, y: [(9 * x).int() // 2, (9 * x).char() << 1, (9 * x).long() >> 2 | 5],
    "promotion": lambda x, y: (x.half() * 1e5, (x > 0) + 1, x.int() + y.double(), x.half() > 0.1),
    "choice": lambda x, y: (x.where(x > y, y), x.clamp(-0.5, 0.2), x.fmax(y), x.maximum(y)),
    "reductions": lambda x, y: (x.sum(), x.mean(0, True), x.prod(1), x.var(1), *x.max(1)),
    "truth": lambda x, y: ((x > 0).any(()), (x > 0).all(1), (x > 2).byte().any(), x.argmin()),
    "norms": lambda x, y: (x.norm(), x.norm(1, dim=0), *torch._foreach_norm([x, y[0]], 3)),
    "order": lambda x, y: (*x.sort(0, descending=True), *x.topk(2), *x.kthvalue(2), x.cumsum(1)),
    "search": lambda x, y: torch.searchsorted(x.detach().sort()[0], y, right=True),
    "products": lambda x, y: (x @ y.T, x.addr(y[:, 0], y[0], beta=2), y[:, 0].addmv(x, y[0])),
    "joining": lambda x, y: (torch.cat([x, y], 1), x.flip(0), x.triu(1), F.pad(x, (1, 2))),
    "indexing": lambda x, y: (x[ROWS, COLUMNS], x[:, ROWS], x.view(3, 2, 2)[ROWS, :, ROWS % 2]),
    "masks": lambda x, y: (x[y > 0], x.nonzero(), assigned(x, y)),
    "scattering": scattered,
    "layers": lambda x, y: (x.softmax(0), F.gelu(x), F.layer_norm(x, [4]), F.mse_loss(x, y)),
    "layer norm": lambda x, y: (
        F.layer_norm(x, [4], y[0], y[1]),
        F.layer_norm(x, [3, 4], y),
        F.layer_norm(x.half(), [4], y[0], y[1]),
    ),
    "losses": losses,
    "images": images,
    "targets": into_targets,
    "a scalar's top": lambda x, y: x[0, 0].detach().topk(0),
    "factories": lambda x, y: torch.arange(1, 3, 0.5, device=x.device) + x.new_ones(4),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_equal_the_cpus(name):
    def results(device):
        torch.manual_seed(1)
        inputs = [(2 * torch.rand(3, 4) - 1).to(device).requires_grad_() for _ in range(2)]
        outputs = FUNCTIONS[name](*inputs)
        outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
        assert {y.device.type for y in outputs} == {device}
        live = [y for y in outputs if y.requires_grad and y.dtype == torch.float32]
        weights = [torch.randn(y.shape).to(device) for y in live]
        if live:
            outputs += torch.autograd.grad(live, inputs, weights, materialize_grads=True)
        return [y.cpu() for y in outputs]

    try:
        torch.testing.assert_close(results("npu"), results("cpu"))
    except pytest.skip.Exception as skipped:
        pytest.fail(str(skipped))


def along_an_axis(x, y):
    picks = torch.zeros(x.shape, dtype=torch.int64, device=x.device)
    return x.gather(0, picks), x.scatter(0, picks, 3), x.scatter_add(0, picks, y)


def put(x, y):
    rows = torch.arange(len(x) if x.ndim else 1, device=x.device)
    x, y = torch.atleast_1d(x, y)
    return x[rows.int()], x.index_put((rows,), y), x.index_put((rows,), y, accumulate=True)


def squared_error(x, y):
    backward = torch.ops.aten.mse_loss_backward
    return backward(y, x, y, 0), backward(x.new_ones(()), x, y, 1), backward(y, x, y, 2)


# Converters that take several ops, and the dtypes that they are tried in besides the floats.
WHOLE = [torch.uint8, torch.int32]
COMPOSED = {
    "unary": (each("neg", "exp2", "erfc", "signbit", "trunc", "sinh", "asinh", "acosh"), WHOLE),
    "choice": (lambda x, y: (x.fmax(y), x.fmin(y)), [*WHOLE, torch.bool]),
    "remainder": (lambda x, y: (x.fmod(y.abs() + 1), x.fmod(-3.0), x.atan2(y)), WHOLE),
    "variance": (lambda x, y: (x.var(correction=0), x.var(-1, keepdim=True)), []),
    "search": (
        lambda x, y: [torch.searchsorted(x.flatten().sort()[0], z) for z in (y, 2.5)],
        WHOLE,
    ),
    "range": (lambda x, y: [torch.arange(9, 0, -2, dtype=x.dtype, device=x.device)], WHOLE),
    "along an axis": (along_an_axis, WHOLE),
    "put": (put, WHOLE),
    "squared error": (squared_error, []),
}


@pytest.mark.filterwarnings("ignore:var..:UserWarning")
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
@pytest.mark.parametrize("name", COMPOSED)
def test_compositions_equal_the_cpus_in_each_dtype_and_rank(name, shape):
    function, others = COMPOSED[name]
    torch.manual_seed(1)
    for dtype in (torch.float16, torch.float64, *others):
        x, y = torch.randint(-9, 9, (2, *shape)).to(dtype)
        results = [z.cpu() for z in function(x.npu(), y.npu())]
        torch.testing.assert_close(results, list(function(x, y)), equal_nan=True)


def test_out_is_resized_and_its_views_follow():
    x, out = torch.tensor([0.0, 1, 2]), torch.zeros(1).npu()
    view = out[:1]
    with pytest.warns(UserWarning, match="resized"):
        assert torch.exp(x.npu(), out=out) is out
    torch.testing.assert_close(out.cpu(), x.exp())
    assert view.item() == 1


def test_in_place_forms_write_through_views():
    x = torch.ones(2, 2).npu()
    x.T[0].tanh_().mul_(0)
    assert x.tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: x.int().tanh_(), RuntimeError, "can't be cast"),
        (lambda x: x + torch.ones(2), RuntimeError, "same device"),
        (lambda x: x.add_(x.new_ones(2, 2)), RuntimeError, "shape"),
        (lambda x: x[torch.tensor([2])], IndexError, "out of range"),
        (lambda x: x.gather(0, torch.tensor([-1]).npu()), IndexError, "out of range"),
        (lambda x: x.to("npu:1"), RuntimeError, "npu:0"),
        (lambda x: torch.searchsorted(x, x, side="middle"), RuntimeError, "middle"),
        (lambda x: x.half().random_(0, 5000), pytest.skip.Exception, "5000 in float16"),
        (lambda x: x.cpu().to_sparse().to("npu"), pytest.skip.Exception, "sparse"),
        (lambda x: torch.npu.amp.autocast(), pytest.skip.Exception, "torch.npu.amp.autocast"),
        (lambda x: x.lgamma(), pytest.skip.Exception, "aten.lgamma"),
        (lambda x: x * 1j, pytest.skip.Exception, "complex"),
        (lambda x: torch_npu.npu_iou(x, x), pytest.skip.Exception, "torch_npu.npu_iou"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call(torch.ones(2).npu())


def test_the_chosen_place_does_the_arithmetic():
    place, before = go.CustomPlace("always_seven"), launch._place
    place.kernel("tanh")(lambda inputs, outputs, attrs: outputs["Out"].fill(7))
    launch.use_place(place)
    try:
        assert torch.ones(2).npu().tanh().tolist() == [7, 7]
        with pytest.raises(pytest.skip.Exception, match="float32 exp on place always_seven"):
            torch.ones(2).npu().exp()
    finally:
        launch.use_place(before)


def test_copying_saving_and_printing():
    x, file = torch.tensor([1.5, -2]).npu(), io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for other in (copy.deepcopy(x), torch.load(file)):
        assert (other.device, other.tolist()) == (x.device, [1.5, -2])
        assert other.data_ptr() != x.data_ptr()
    assert repr(x) == "tensor([ 1.5000, -2.0000], device='npu:0')"
    assert torch.tensor([1j]).npu().conj().cpu().item() == -1j


def test_a_module_keeps_its_parameters_when_it_moves():
    layer = torch.nn.Linear(2, 1)
    weight = layer.weight
    layer.npu()(torch.ones(3, 2).npu()).sum().backward()
    assert layer.weight is weight and weight.grad.tolist() == [[3, 3]]


def test_an_error_in_a_gradient_hook_is_raised():
    x = torch.ones(2).npu().requires_grad_()
    x.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        x.sum().backward()


def test_random_numbers_follow_the_seed():
    draws = []
    for _ in range(2):
        torch.manual_seed(3)
        draws.append(torch.empty(4000, device="npu").uniform_(2, 4).cpu())
    assert draws[0].equal(draws[1]) and abs(draws[0].mean() - 3) < 0.05
    assert abs(draws[0].npu().bernoulli_().mean().item() - 0.5) < 0.05


def test_both_forms_of_dropout_keep_the_same_elements():
    results = []
    for inplace in (False, True):
        torch.manual_seed(3)
        results.append(F.dropout(torch.ones(400).npu(), 0.25, inplace=inplace).cpu())
    torch.testing.assert_close(*results)
    assert 70 < (results[0] == 0).sum() < 130


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.zeros(3_000_000, "float32"), np.eye(1, 3_000_000, 2_999_999, "float32")[0]),
        (np.int32([100_000]), np.int32([100_001])),
        (np.int8([0]), np.int8([-128])),
        (np.float32([np.inf]), np.float32([3e38])),
        (np.float32([np.nan]), np.float32([1])),
        (np.float32([1]), np.float64([1])),
        (np.float32([1]), np.float32([[1]])),
        (np.array([True]), np.array([False])),
        ([np.float32(1)], [np.float32(1)] * 2),
    ],
)
def test_no_element_may_be_wrong(x, y):
    checker.assertRtolEqual(x, x)
    with pytest.raises(AssertionError):
        checker.assertRtolEqual(x, y)


def test_tolerances():
    checker.assertRtolEqual(np.float32([1e-5, 1e4]), np.float32([9e-5, 1e4 + 0.9]))
    checker.assertEqual({"a": [torch.ones(1).npu()]}, {"a": [1 + 9e-6]})
    with pytest.raises(AssertionError, match=r"at \[1\]"):
        checker.assertEqual(torch.ones(2), torch.tensor([1, 1.0001]))
    checker.assertNotEqual(torch.ones(2), torch.tensor([1, 1.0001]))
    with pytest.raises(AssertionError, match="both are"):
        checker.assertNotEqual(torch.ones(2), torch.ones(2).npu())


@instantiate_tests
class TestInTheVendorsStyle(TestCase):
    @SupportedDevices(["Ascend910B"])
    def test_common_tensor(self):
        on_cpu, on_npu = create_common_tensor([np.float16, 3, (2, 5)], -2, 2)
        self.assertRtolEqual(on_cpu.float().tanh().half(), on_npu.tanh())

    @Dtypes(torch.int8, torch.bfloat16)
    def test_dtypes(self, device, dtype):
        self.assertRtolEqual(torch.full([2], 2, dtype=dtype), torch.ones(2).to(device, dtype) * 2)
