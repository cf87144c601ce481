"""A PyTorch function as the specification."""

import ctypes
import os
import re
import time
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import graphops as go

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from graphops._torch.kernels import candidate  # noqa: E402
from graphops.torch import assert_kernel, check_kernel  # noqa: E402

# Enough for a fault that needs no particular size.
FEW = {"cases": ["sample0", "example"], "isolate": False}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def rms_norm(x, weight, eps=1e-6):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def softmax(x):
    return x.softmax(-1)


def grades(report):
    return {result.grade for result in report.results if result.grade}


def tried(report, name):
    return {result.sizes[name] for result in report.results if name in result.sizes}


def test_a_sound_kernel_passes_at_many_sizes_in_both_directions():
    def kernel(x):
        e = (x - x.amax(-1, keepdim=True)).exp()
        return e / e.sum(-1, keepdim=True)

    report = check_kernel(kernel, softmax, torch.randn(4, 50))
    assert report.ok, report
    assert {result.check for result in report.results} == {"forward", "gradient"}
    assert {1, 50, 127, 1025, 131072} <= tried(report, "x[1]")
    assert "sensitivity" not in str(report)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x: x * 0,
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda x: F.pad(x[:, :1024].softmax(-1), (0, max(x.shape[1] - 1024, 0))),
        lambda x: x.half().softmax(-1).float(),
    ],
    ids=["zeros", "no maximum", "one block", "hidden half"],
)
def test_a_wrong_kernel_fails(kernel):
    report = check_kernel(kernel, softmax, torch.randn(4, 50), fail_fast=True, isolate=False)
    assert [failure.grade for failure in report.failures] == ["wrong"]


def test_a_failure_is_replayed_by_its_case():
    def kernel(x):
        return x.relu() * (x.shape[1] != 129)

    x = torch.randn(4, 50)
    [failure] = check_kernel(kernel, torch.relu, x, fail_fast=True, isolate=False).failures
    assert f"cases={failure.case!r}" in failure.replay
    again = check_kernel(kernel, torch.relu, x, cases=failure.case, backward=False)
    assert [result.reason for result in again.results] == [failure.reason]


def test_the_casts_of_the_reference_buy_no_allowance():
    def rounded_once(x, weight, eps):
        return rms_norm(x.float(), weight.float(), eps).to(x.dtype)

    def summed_in_half(x, weight, eps):
        total = sum((x[:, i : i + 1] ** 2 for i in range(x.shape[1])), torch.zeros_like(x[:, :1]))
        return weight * x * torch.rsqrt(total / x.shape[1] + eps)

    examples = torch.randn(4, 1024).bfloat16(), torch.randn(1024).bfloat16(), 1e-6
    assert grades(check_kernel(rounded_once, rms_norm, *examples, **FEW)) == {"accurate"}
    itself = check_kernel(rms_norm, rms_norm, *examples, **FEW)
    assert itself.ok and "imprecise" in grades(itself)
    assert not check_kernel(rms_norm, rms_norm, *examples, strict=True, **FEW).ok
    assert "wrong" in grades(
        check_kernel(summed_in_half, rms_norm, *examples, backward=False, **FEW)
    )


def test_a_cast_to_less_than_the_tested_dtype_is_a_value():
    def reference(x):
        return x.bfloat16().float() * 3

    assert check_kernel(reference, reference, torch.randn(8, 9), backward=False, **FEW).ok
    assert not check_kernel(lambda x: x * 3, reference, torch.randn(8, 9), **FEW).ok


def test_an_error_that_the_reference_shares_is_imprecise():
    class Sloppy(torch.autograd.Function):
        """Its formula is exact, as a traced op's is, but its float32 kernel is not."""

        @staticmethod
        def forward(ctx, x):
            return x * (1 + 1e-4 * (x.dtype == torch.float32 and not torch.compiler.is_exporting()))

    x, options = torch.randn(4, 33), {"backward": False, **FEW}
    report = check_kernel(lambda x: x * 1.00015, Sloppy, x, **options)
    assert report.ok and grades(report) == {"imprecise"}
    assert "no more than the reference's own" in str(report)
    assert grades(check_kernel(lambda x: x * 1.0003, Sloppy, x, **options)) == {"wrong"}
    assert grades(check_kernel(torch.clone, Sloppy, x, **options)) == {"accurate"}
    strict = check_kernel(Sloppy, Sloppy, x, strict=True, **options)
    assert "as the reference itself is" in strict.failures[0].reason


def test_tied_sizes_vary_together_and_the_others_apart():
    seen = []

    def kernel(q, k, v):
        seen.append((q.shape, k.shape, v.shape))
        return q @ k.T @ v

    x = torch.randn(8, 8)
    options = {"cases": "*=33*", "backward": False, "isolate": False}
    assert check_kernel(kernel, lambda q, k, v: q @ k.T @ v, x, x, x, **options).ok
    assert any(q[0] != k[0] for q, k, _ in seen)
    seen.clear()
    sizes = {"k[0]": "q[0]", "v[-1]": range(16, 257, 16)}
    assert check_kernel(kernel, lambda q, k, v: q @ k.T @ v, x, x, x, sizes=sizes, **options).ok
    assert seen and all(q[0] == k[0] and v[1] % 16 == 0 for q, k, v in seen)


def test_sizes_keep_their_proportions():
    def gated(x, weight):
        gate, up = x.chunk(2, -1)
        return gate * up * weight

    report = check_kernel(gated, gated, torch.randn(3, 12), torch.randn(6), cases="*=16,*")
    assert report.ok
    assert all(r.sizes["x[1]"] == 2 * r.sizes["weight[0]"] for r in report.results)
    assert len(tried(report, "x[1]")) > 1


def test_a_shape_of_the_user_is_tried_and_a_bad_one_refused():
    examples = torch.randn(4, 16), torch.randn(16)
    report = check_kernel(rms_norm, rms_norm, *examples, shapes=[(3, 777)], cases="*777")
    assert report.ok and tried(report, "weight[0]") == {777}
    with pytest.raises(go.GraphOpsError, match=r"does not let .* be"):
        check_kernel(rms_norm, rms_norm, *examples, shapes=[{"x": (3, 7), "weight": (8,)}])


def test_labels_follow_their_axis_and_some_are_ignored():
    def counts_every_label(logits, labels):
        return F.cross_entropy(logits, labels, reduction="sum") / len(labels)

    examples = torch.randn(10, 10), torch.randint(10, (10,))
    options = {"cases": ["sample0", "ignored", "*[1]=8"], "isolate": False}
    report = check_kernel(counts_every_label, F.cross_entropy, *examples, **options)
    assert {failure.case for failure in report.failures} == {"ignored"}
    assert check_kernel(F.cross_entropy, F.cross_entropy, *examples, **options).ok


def test_the_argument_of_a_logarithm_stays_positive():
    def kernel(x, y):
        assert (x > 0).all()
        lowest.append(float(y.min()))
        return x.log() * y

    lowest, options = [], {"cases": ["sample0", "negative"], "backward": False, "isolate": False}
    assert check_kernel(kernel, lambda x, y: x.log() * y, *torch.rand(2, 4, 9), **options).ok
    assert min(lowest) < 0


def test_a_triangular_example_stays_triangular():
    a, b = torch.randn(9, 9).triu(), torch.randn(9, 5)
    assert check_kernel(lambda a, b: a.triu() @ b, torch.matmul, a, b, backward=False, **FEW).ok


class Scaled(nn.Module):
    def __init__(self, uses_bias=True, trains_scale=True):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(16)), nn.Parameter(torch.zeros(16))
        self.uses_bias, self.trains_scale = uses_bias, trains_scale

    def forward(self, x):
        gamma = self.gamma if self.trains_scale else self.gamma.detach()
        return F.layer_norm(x, (16,)) * gamma + self.beta * self.uses_bias


def test_parameters_are_inputs_and_have_gradients():
    x, reference = torch.randn(4, 16), nn.LayerNorm(16)
    assert check_kernel(Scaled(), reference, x, dtypes=["float32", torch.bfloat16], **FEW).ok
    assert check_kernel(Scaled(uses_bias=False), reference, x, **FEW).failures[0].check == "forward"
    failures = check_kernel(Scaled(trains_scale=False), reference, x, **FEW).failures
    assert failures and all("self.weight@GRAD" in failure.reason for failure in failures)
    assert torch.equal(reference.weight, torch.ones(16)) and reference.weight.grad is None


def test_parameters_that_the_candidate_lacks_are_named():
    reference = nn.Linear(5, 3)
    report = check_kernel(lambda x: reference(x), reference, torch.randn(4, 5), **FEW)
    assert report.ok and "no match for self.weight, self.bias" in str(report)


def test_requires_grad_chooses_the_gradients():
    x, table = torch.randn(4, 5), torch.randn(5)
    assert not check_kernel(lambda x, t: x * t.detach(), torch.mul, x, table, **FEW).ok
    x.requires_grad_()
    assert check_kernel(lambda x, t: x * t.detach(), torch.mul, x, table, **FEW).ok


def branching(x):
    return x.exp().cumsum(-1) if x.sum() > -1e30 else x


def spectrum(x):
    return torch.fft.rfft(x).abs()


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, g):
        return g


@pytest.mark.parametrize(
    ("reference", "why"),
    [
        (branching, "torch.export raised"),
        (spectrum, f"fft_rfft.default at {__file__}:{spectrum.__code__.co_firstlineno + 1}"),
        (Rounded, "other gradients"),
        (lambda x: x[x > 0] * 3, "could not be traced"),
    ],
    ids=["branch", "unsupported op", "custom backward", "shape from data"],
)
def test_a_reference_that_cannot_be_traced_is_measured(reference, why):
    call, x = getattr(reference, "apply", reference), torch.randn(4, 30)
    honest = check_kernel(lambda x: call(x.double()).float(), reference, x, **FEW)
    assert honest.ok and grades(honest) == {"accurate"}, honest
    assert "sensitivity to rounding, a weaker method" in str(honest) and why in str(honest)
    wrong = check_kernel(lambda x: call(x) * 1.001, reference, x, **FEW)
    assert {failure.check for failure in wrong.failures} == {"forward", "gradient"}
    assert "weaker method" in str(wrong)


def leaves_the_last(x):
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    y.view(-1)[:-1] = (x * 0).flatten()[:-1]
    return y + x


def stores_past_the_end(x):
    y = torch.empty(x.shape).copy_(x)
    ctypes.memset(y.data_ptr() + y.nbytes, 0, 8)
    return y


def ignores_strides(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride()).clone()


def cached(x, results={}):  # noqa: B006
    return results.setdefault(x.shape, x.clone()).clone()


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (leaves_the_last, "got nan"),
        (stores_past_the_end, "wrote 8 bytes past the end of a tensor"),
        (ignores_strides, "transposed view"),
        (cached, "stale cache"),
        (lambda x: x.mul_(1), "wrote to its input x"),
        (lambda x: (x, x), "gave 2 results, and the reference 1"),
        (lambda x: x.T, "Out is float32[37, 3], expected float32[3, 37]"),
        (lambda x: x.double(), "Out is float64"),
        (lambda x: x.numpy(), "gave ndarray for Out"),
    ],
)
def test_the_candidate_is_not_trusted(kernel, words):
    options = {"cases": "sample0", "backward": False, "isolate": False}
    report = check_kernel(kernel, lambda x: x.clone(), torch.randn(4, 5), **options)
    assert words in report.failures[0].reason


def test_a_kernel_may_refuse_strides_or_be_spared_them():
    def asserting(x):
        assert x.is_contiguous()
        return x.clone()

    assert check_kernel(asserting, torch.clone, torch.randn(4, 5), **FEW).ok
    assert check_kernel(
        ignores_strides, torch.clone, torch.randn(4, 5), strided=False, backward=False, **FEW
    ).ok


def test_a_missing_backward_pass_is_named():
    report = check_kernel(lambda x: x.detach() * 2, lambda x: x * 2, torch.randn(4, 5), **FEW)
    assert "has no backward pass" in report.failures[0].reason


@pytest.mark.parametrize(
    ("trouble", "words"),
    [(os.abort, "crashed with SIGABRT"), (lambda: time.sleep(60), "timed out")],
)
def test_a_crash_or_a_hang_fails_one_case(trouble, words):
    def kernel(x):
        if x.shape[1] == 16:
            trouble()
        return x * 2

    options = {"cases": ["x[0]=3,x[1]=16", "x[0]=3,x[1]=17"], "backward": False, "timeout": 2}
    report = check_kernel(kernel, lambda x: x * 2, torch.randn(4, 5), **options)
    assert [result.status for result in report.results] == ["fail", "pass"]
    assert words in report.failures[0].reason


def test_a_custom_op_is_a_candidate():
    @torch.library.custom_op("graphops_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty(x.shape)
        y[1:] = 2 * x[1:]
        return y

    report = check_kernel(twice, lambda x: 2 * x, torch.randn(4, 5), backward=False, **FEW)
    assert "NaN" in report.failures[0].reason


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((torch.relu, nn.Dropout(), torch.ones(3, 4)), {}, "draws random numbers"),
        ((torch.relu, lambda x: x * np.random.rand(), torch.ones(3, 4)), {}, "random numbers"),
        ((torch.relu, torch.relu, 3), {}, "no tensor among"),
        ((None, torch.relu, torch.ones(3)), {}, "candidate must be a function"),
        (
            (torch.relu, torch.matmul, torch.ones(3, 4), torch.ones(3, 4)),
            {},
            "fails on the example",
        ),
        ((torch.relu, lambda x: 1.0, torch.ones(3)), {}, "float, not a tensor"),
        ((torch.relu, torch.relu, torch.ones(3, device="meta")), {}, "meta device"),
        ((softmax, softmax, torch.ones(3, 4)), {"sizes": {"y[0]": [1]}}, "unknown size"),
        ((softmax, softmax, torch.ones(3, 4)), {"dtypes": ["int32"]}, "can be checked in"),
        ((softmax, softmax, torch.ones(3, 4)), {"stirct": True}, "did you mean 'strict'"),
        ((softmax, softmax, torch.ones(3, 4)), {"cases": "nothing"}, "unknown case"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, options, words):
    with pytest.raises(go.GraphOpsError, match=words):
        check_kernel(*arguments, **options)


def test_the_assertion_shows_the_report():
    assert_kernel(softmax, softmax, torch.randn(3, 4), **FEW)
    with pytest.raises(AssertionError, match=r"softmax on lambda: fail[\s\S]*2 times the right"):
        assert_kernel(lambda x: 2 * softmax(x), softmax, torch.randn(3, 4), **FEW)


def test_a_view_that_the_reference_gets_wrong_too_is_not_held_against_a_kernel():
    def norm(x):
        return F.instance_norm(x[:, None, None]).squeeze(1).squeeze(1)

    x, g = torch.randn(2, 64, requires_grad=True), torch.randn(2, 64)
    dense, strided = (torch.autograd.grad(norm(x), x, each)[0] for each in (g, g.T.contiguous().T))
    if torch.allclose(dense, strided, atol=1e-3):
        pytest.skip("this PyTorch's batch norm takes such a view")
    assert check_kernel(norm, norm, x, **FEW).ok


@pytest.mark.full
def test_a_compiled_kernel_stays_compiled_past_the_limit_on_recompiling():
    def drops_a_tail(graph, inputs):
        return lambda *args: [y * (torch.arange(y.shape[-1]) != 100) for y in graph(*args)]

    def twice(x):
        return x * 2

    kernel = torch.compile(twice, backend=drops_a_tail, dynamic=False)
    options = {"cases": ["sample0", "x[0]=2,x[1]=128"], "backward": False, "isolate": False}
    with torch._dynamo.config.patch(recompile_limit=1):
        [failure] = check_kernel(kernel, twice, torch.randn(4, 5), **options).failures
    assert failure.case == "x[0]=2,x[1]=128"


def test_the_headline_counts_the_cases_that_had_no_time():
    report = check_kernel(softmax, softmax, torch.randn(3, 4), budget=1e-6, isolate=False)
    assert re.match(r"softmax on softmax: pass; no time for 1\d\d of 1\d\d cases", str(report))


def test_a_kernel_may_read_the_tf32_switches():
    def kernel(x):
        return x * (2 + torch.backends.cudnn.allow_tf32 + torch.backends.cuda.matmul.allow_tf32)

    assert check_kernel(kernel, lambda x: x * 2, torch.randn(3), backward=False, **FEW).ok
    assert torch.backends.cudnn.allow_tf32


def test_the_long_rows_of_a_loss_run_along_its_classes():
    examples = torch.randn(4, 100), torch.tensor([1, 5, 99, 0])
    options = {"cases": "*131072,masked", "backward": False, "isolate": False}
    report = check_kernel(F.cross_entropy, F.cross_entropy, *examples, **options)
    assert tried(report, "input[1]") == {131072}


def test_a_slow_kernel_is_spared_many_rows_but_not_a_longer_one(monkeypatch):
    monkeypatch.setattr(candidate, "time", SimpleNamespace(perf_counter=count().__next__))
    options = {"cases": ["sample0", "*[1]=1024", "x[0]=1025,x[1]=2"], "backward": False}
    report = check_kernel(softmax, softmax, torch.randn(4, 5), isolate=False, **options)
    assert {r.case for r in report.results if r.status != "pass"} == {"x[0]=1025,x[1]=2"}


@pytest.mark.full
def test_a_reference_that_loops_over_a_size_is_spared_long_ones():
    def running_sum(x):
        sums = [x[0]]
        for row in x[1:]:
            sums.append(sums[-1] + row)
        return torch.stack(sums)

    options = {"cases": "*[1]=2", "backward": False, "isolate": False}
    report = check_kernel(lambda x: x.cumsum(0), running_sum, torch.randn(4, 5), **options)
    assert report.ok and 128 <= max(tried(report, "x[0]")) <= 300
