import numpy as np
import pytest

import graphops as go
from graphops import formula as f

torch = pytest.importorskip("torch", reason="needs the torch extra")

from torch.autograd import forward_ad  # noqa: E402

from graphops.torch import check_function, custom_op  # noqa: E402


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.manual_seed(sum(shape))).requires_grad_()


CALLS = {
    "norm": lambda: ((leaf(3, 4),), {"axis": 0}),
    "concat": lambda: (([leaf(2, 3), leaf(1, 3)],), {}),
    "layer_norm": lambda: ((leaf(3, 4), None, leaf(4)), {"epsilon": 0.1}),
    "split": lambda: ((leaf(5, 2),), {"sections": [2, -1]}),
    "gather": lambda: ((leaf(4, 2), torch.tensor([3, 0, 3])), {}),
    "top_k_v2": lambda: ((leaf(2, 5),), {"k": 2}),
    "cast": lambda: ((leaf(3),), {"out_dtype": torch.bfloat16}),
    "masked_select": lambda: ((leaf(3), torch.tensor([True, False, True])), {}),
    "addr": lambda: ((leaf(2, 3), leaf(2), leaf(3)), {"alpha": 0.5}),
}


@pytest.mark.parametrize(
    "op", [name if name == "norm" else pytest.param(name, marks=pytest.mark.full) for name in CALLS]
)
def test_a_custom_op_passes_opcheck(op):
    results = torch.library.opcheck(custom_op(op), *CALLS[op]())
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.full
def test_every_built_in_op_has_a_schema():
    for name in dir(go.ops):
        assert custom_op(getattr(go.ops, name))


def test_a_users_op_has_first_and_second_gradients_in_pytorch():
    @go.op(inputs=["X", "Y"])
    def damped(x: f.Tensor, y: f.Tensor, *, rate: float = 1.0) -> f.Tensor:
        return f.sin(x) * f.exp(-rate * y)

    function, x, y = custom_op(damped), leaf(2, 3), leaf(3)
    torch.testing.assert_close(torch.ops.graphops.damped(x, y, rate=2), x.sin() * (-2 * y).exp())
    assert torch.autograd.gradcheck(function, (x, y))
    assert torch.autograd.gradgradcheck(function, (x, y))


def test_lists_absent_inputs_and_intermediates():
    x, bias = leaf(3, 4), leaf(4)
    y, mean, _ = custom_op("layer_norm")(x, None, bias)
    expected = torch.nn.functional.layer_norm(x, [4], None, bias)
    assert not mean.requires_grad
    own, theirs = (torch.autograd.grad((z**3).sum(), [x, bias]) for z in (y, expected))
    torch.testing.assert_close(own, theirs)
    assert torch.autograd.gradcheck(lambda *xs: custom_op("concat")(xs), (leaf(2), leaf(3)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_is_shared_in_both_directions(dtype, monkeypatch):
    seen, original = {}, go.Executor.run

    def spy(self, program, feed, fetch_list):
        results = original(self, program, feed, fetch_list)
        seen.update(fed=next(iter(feed.values())), fetched=results[0])
        return results

    monkeypatch.setattr(go.Executor, "run", spy)
    x = torch.tensor([-1.5, 2], dtype=dtype)
    y = custom_op("relu")(x)
    assert y.tolist() == [0, 2] and y.dtype == dtype
    assert (seen["fed"].ctypes.data, seen["fetched"].ctypes.data) == (x.data_ptr(), y.data_ptr())


def test_forward_mode_is_refused_rather_than_zero():
    tanh, x = custom_op("tanh"), torch.zeros(2)
    with pytest.raises(go.GraphOpsError, match="no forward-mode"):
        torch.func.jvp(tanh, (x,), (x + 1,))
    with forward_ad.dual_level(), pytest.raises(go.GraphOpsError, match="no forward-mode"):
        tanh(forward_ad.make_dual(x, x + 1))
    assert torch.func.jvp(lambda y: y + tanh(x), (x,), (x + 1,))[1].tolist() == [1, 1]


def test_an_op_can_be_declared_again():
    for power in (2, 3):
        x = torch.tensor(3.0, requires_grad=True)
        custom_op(go.op(type="redeclared")(lambda x: x**power))(x).backward()  # noqa: B023
        assert x.grad == power * 3 ** (power - 1)


def test_meta_tensors_and_one_axis_for_a_list():
    y = custom_op("reduce_sum")(torch.ones(2, 3, device="meta"), dim=1)
    assert (y.shape, y.device.type) == ((2,), "meta")


def test_bad_calls_are_explained():
    with pytest.raises(go.GraphOpsError, match=r"added at .*test_library\.py"):
        custom_op("elementwise_add")(leaf(3), leaf(2))
    with pytest.raises(go.GraphOpsError, match="draws random numbers"):
        custom_op("dropout")(leaf(3))
    with pytest.raises(go.GraphOpsError, match="complex64"):
        custom_op("tanh")(torch.ones(2, dtype=torch.complex64))
    with pytest.raises(go.GraphOpsError, match="did you mean 'tanh'"):
        custom_op("tanhh")


def leaky(slope_in_backward):
    class Leaky(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, alpha):
            ctx.save_for_backward(x)
            ctx.alpha = alpha
            return torch.where(x < 0, alpha * x, x)

        @staticmethod
        def backward(ctx, g):
            return torch.where(ctx.saved_tensors[0] < 0, slope_in_backward(ctx) * g, g), None

    return Leaky


def test_an_autograd_function_is_checked_forward_and_backward():
    assert check_function("leaky_relu", leaky(lambda ctx: ctx.alpha), cases="sample*").ok
    report = check_function("leaky_relu", leaky(lambda ctx: 0.01), torch.float32, cases="sample*")
    assert {result.check for result in report.failures} == {"gradient"}
    assert "check_function(..., ['float32'], cases='sample0', seed=0)" in str(report)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: x.tanh().double(), "float64[3, 7], expected float32"),
        (lambda x: x.tanh().flatten(), "expected float32[3, 7]"),
        (lambda x: x.tanh().detach(), "X@GRAD"),
        (lambda x: x.half().tanh().float(), "is wrong in"),
        (lambda x: x.no_such_method(), "AttributeError"),
        (lambda x: x.numpy(), "gave ndarray for Out, not a tensor"),
        (lambda x: x.tanh_(), "wrote to its input X"),
    ],
)
def test_a_wrong_function_fails(function, problem):
    report = check_function(go.ops.tanh, function, ["float32"], cases="sample0")
    assert problem in report.failures[0].reason


def test_a_function_may_leave_intermediate_outputs_out():
    def normalise(x, axis, epsilon):
        return x * (x.square().sum(axis, keepdim=True) + epsilon).rsqrt()

    assert check_function("norm", normalise, [np.float64], cases="sample*").ok
    assert not check_function("norm", lambda x, **_: x, [np.float64], cases="sample*").ok


def test_each_note_is_given_once():
    product = go.op(type="product", inputs=["X", "W"])(lambda x, w: x * w)
    report = check_function(product, torch.mul, "bfloat16", cases="sample0")
    assert str(report).count("the op has no reference") == 1
