"""Wrong PyTorch kernels that must fail, and their honest neighbours."""

import pytest

import graphops as go
from graphops.testing import check_op

torch = pytest.importorskip("torch", reason="needs the torch extra")

from graphops.torch import check_function  # noqa: E402


class Altered(torch.overrides.TorchFunctionMode):
    def __init__(self, name, change):
        super().__init__()
        self.name, self.change = name, change

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return self.change(result) if function.__name__ == self.name else result


@pytest.mark.parametrize("change", [torch.flatten, torch.Tensor.double])
@pytest.mark.parametrize(
    ("op_type", "name"),
    [
        ("tanh", "tanh"),
        ("layer_norm", "layer_norm"),
        ("softsign", "softsign"),
        ("arg_max", "argmax"),
    ],
)
def test_a_result_is_never_reshaped_or_recast(op_type, name, change):
    def check():
        return check_op(op_type, "torch:cpu", ["float32"], cases="sample*", backward=False)

    assert check().ok
    with Altered(name, change):
        assert check().failures


@pytest.mark.parametrize(
    ("message", "shape", "is_excused"),
    [
        ("tanh does not support Float", [2], True),
        ("tanh does not support Half", [2], False),
        ("CUBLAS: this launch is not supported", [2], False),
        ("expected a non-empty tensor", [0], True),
        ("invalid configuration argument", [0], False),
    ],
)
def test_only_a_refused_dtype_or_empty_tensor_is_excused(message, shape, is_excused):
    def refuse(result):
        raise RuntimeError(message)

    place = go.TorchPlace()
    assert place.supported_dtypes("tanh")
    with Altered("tanh", refuse), pytest.raises(go.GraphOpsError, match=message) as raised:
        go.run_op("tanh", {"X": torch.ones(shape).numpy()}, place=place)
    assert isinstance(raised.value, NotImplementedError) == is_excused


def test_tf32_is_off_during_a_step_only():
    levels, seen = (torch.backends.cudnn.conv, torch.backends.cuda.matmul), set()

    def modes():
        return tuple(level.fp32_precision for level in levels)

    levels[1].fp32_precision = "tf32"
    try:
        with Altered("tanh", lambda y: seen.add(modes()) or y):
            go.run_op("tanh", {"X": torch.ones(2).numpy()}, place="torch:cpu")
        assert (seen, modes()) == ({("ieee", "ieee")}, ("tf32", "tf32"))
    finally:
        levels[1].fp32_precision = "none"


def with_gradient(change):
    """The identity, whose cotangent goes through `change`."""

    class Changed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: change(g))

    return Changed.apply


@pytest.mark.parametrize("factor", [1, 1.25])
def test_a_half_gradient_inside_a_lambda_gets_no_allowance(factor):
    scaled = with_gradient(lambda g: factor * g)
    report = check_function(
        "softmax", lambda x, axis: scaled(x).softmax(axis), "bfloat16", cases="sample*"
    )
    assert {r.check for r in report.failures} == (set() if factor == 1 else {"gradient"}), report


@pytest.mark.parametrize("factor", [1, 1.3])
def test_attention_with_a_wrong_query_gradient(factor):
    scaled = with_gradient(lambda g: factor * g)

    def attention(q, k, v, mask, **attrs):
        return torch.nn.functional.scaled_dot_product_attention(scaled(q), k, v, mask, **attrs)

    report = check_function("scaled_dot_product_attention", attention, "bfloat16", cases="5to1")
    assert ["Q@GRAD" in r.reason for r in report.failures] == [True] * (factor != 1), report


def flat(x, extra=0):
    return x.as_strided((x.numel() + extra,), (1,))


def by_address(cache):
    return lambda x: cache.setdefault(x.data_ptr(), x.tanh()).clone()


def overruns(x):
    flat(x.data, 1)[-1] = 0
    return x.tanh()


def into(output):
    return lambda x: output.copy_(x.detach().tanh())


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: flat(x).tanh().reshape(x.shape), "with X as a transposed view"),
        (lambda x: x.as_strided(x.shape, x.stride(), 0).tanh(), "Out[3, 7] is wrong"),
        (lambda x: x.tanh() + 0 * flat(x.detach(), 1)[-1], "outside the inputs"),
        (lambda x: x.tanh() * (0 not in x.stride()), "stride zero"),
        (lambda x: with_gradient(lambda g: flat(g).view(g.shape))(x.tanh()), "with Out@GRAD as"),
        (overruns, "past the end of its input X"),
        (by_address({}), "stale cache"),
        (into(torch.empty(3, 7)), "the result of an earlier call"),
    ],
)
def test_a_function_that_misuses_memory_fails(function, problem):
    report = check_function("tanh", function, "float32", cases="sample0")
    assert problem in report.failures[0].reason


def test_a_function_may_return_a_view_or_decline_a_layout():
    def dense_only(x):
        if not x.is_contiguous():
            raise NotImplementedError
        return x.tanh()

    assert check_function("tanh", dense_only, "float32", cases="sample0").ok
    assert check_function("transpose2", lambda x, axis: x.permute(axis), "float32", cases="sample0")


def test_a_function_that_always_declines_is_not_ok():
    def declines(x):
        raise NotImplementedError

    assert not check_function("tanh", declines, "float32", cases="sample*").ok


def test_a_function_takes_the_switches():
    def check(function, **switches):
        return check_function("tanh", function, "float32", cases="sample0", **switches)

    assert check(torch.tanh_, in_place=True).ok
    assert check(lambda x: x.tanh().detach(), backward=False).ok
    assert "in_place=True)" in check(torch.sin_, in_place=True).failures[0].replay
