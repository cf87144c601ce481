"""Rounding each step to a half type is imprecise. Anything worse is not excused as that."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from planted import Kernel, softmax, total, truncated
from verdicts import HALVES, normal, verdict_on

from graphops.testing import OpTest, check_op


def rounded(x, dtype):
    return np.asarray(x, np.float32).astype(dtype).astype(np.float32)


def llama(X, storage, epsilon, begin_norm_axis, Scale=None):
    rows = X.reshape(*X.shape[:begin_norm_axis], -1)
    y = rounded(rows / np.sqrt((rows * rows).mean(-1, keepdims=True) + epsilon), storage)
    return (y if Scale is None else y * Scale.ravel()).reshape(X.shape)


@pytest.mark.parametrize("dtype", HALVES)
def test_llamas_rms_norm_is_imprecise_and_fails_only_under_strict(dtype):
    def check(**switches):
        place = Kernel("rms_norm", dtype, llama)
        cases = ["sample*", "offset", "constant", "large"]
        return check_op("rms_norm", place, [dtype], cases=cases, backward=False, **switches)

    report = check()
    assert report.ok, report
    assert {result.grade for result in report.results} == {"accurate", "imprecise"}
    assert 1 < max(result.ulps for result in report.results) < 1.51
    failure = check(strict=True).failures[0]
    assert failure.grade == "imprecise"
    assert failure.reason.startswith("imprecise by up to 1.")
    assert "misses the bound for float32 arithmetic in" in failure.reason


def test_op_test_passes_an_imprecise_kernel():
    class Test(OpTest):
        def runTest(self):
            x, scale = (normal(shape).astype(np.float16) for shape in ((40, 64), (64,)))
            self.op_type, self.inputs = "rms_norm", {"X": x, "Scale": scale}
            self.outputs = {"Y": x / np.sqrt(np.square(x, dtype=float).mean(1)[:, None]) * scale}
            self.check_output_with_place(Kernel("rms_norm", "float16", llama))

    result = Test().run()
    assert result.wasSuccessful() and not result.skipped, result.failures + result.errors


def flash(Q, K, V, storage, **_):
    """Online softmax over blocks of keys. Also gives each row's log of the sum."""
    q = rounded(Q * Q.shape[-1] ** -0.5, storage)
    peak, weight, out = np.float32(-np.inf), 0, 0
    for at in range(0, K.shape[-2], 32):
        scores = q @ K[..., at : at + 32, :].mT
        before, peak = peak, np.maximum(peak, scores.max(-1, keepdims=True))
        p, decay = np.exp(scores - peak), np.exp(before - peak)
        weight = weight * decay + p.sum(-1, keepdims=True)
        out = out * decay + rounded(p, storage) @ V[..., at : at + 32, :]
    return out / weight, peak + np.log(weight)


def flash_backward(Q, K, V, Out, g, storage, **_):
    scale = Q.shape[-1] ** -0.5
    p = np.exp(rounded(Q * scale, storage) @ K.mT - flash(Q, K, V, storage)[1])
    scores = rounded(p * (g @ V.mT - (g * Out).sum(-1, keepdims=True)), storage)
    return scale * (scores @ K), scale * (scores.mT @ Q), rounded(p, storage).mT @ g


def eager(Q, K, V, storage, **_):
    scores = rounded(rounded(Q @ K.mT, storage) * Q.shape[-1] ** -0.5, storage)
    return rounded(softmax(scores, -1), storage) @ V


def attention(function, dtype, keys=200, size=1.0, suffix=""):
    q, k, v = normal((2, 24, 40)) * size, normal((2, keys, 40), 1), normal((2, keys, 8), 2)
    kernel = Kernel(f"scaled_dot_product_attention{suffix}", dtype, function)
    return verdict_on(kernel, Q=q, K=k, V=v)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("keys", "size"), [(5, 1), (200, 1), (200, 3), (513, 1)])
@pytest.mark.parametrize(
    ("function", "suffix"), [(eager, ""), (flash, ""), (flash_backward, "_grad")]
)
def test_attention_with_half_weights_is_imprecise(function, suffix, keys, size, dtype):
    verdict = attention(function, dtype, keys, size, suffix)
    assert (verdict.grade, verdict.problem, verdict.is_evidence) == ("imprecise", "", True)


@pytest.mark.parametrize("keys", [5, 200, 513])
def test_a_gradient_of_the_queries_that_is_too_large_is_wrong(keys):
    def too_large(**inputs):
        dq, dk, dv = flash_backward(**inputs)
        return 1.3 * dq, dk, dv

    verdict = attention(too_large, "bfloat16", keys, suffix="_grad")
    assert (verdict.grade, verdict.mismatch.tensor) == ("wrong", "Q@GRAD")


def test_attention_that_drops_its_last_block_is_wrong():
    def dropping(K, V, **others):
        return flash(K=K[:, :-32], V=V[:, :-32], **others)

    assert attention(dropping, "bfloat16", 1025).grade == "wrong"


@pytest.mark.parametrize("factor", [1, 1.1, 1.25])
@pytest.mark.parametrize("width", [37, 8193])
def test_a_chain_of_half_kernels_excuses_no_wrong_factor(width, factor):
    def chain(Out, g, storage, **_):
        terms = rounded(Out * g, storage)
        return factor * (terms - rounded(Out * rounded(total(terms, -1), storage), storage))

    kernel = Kernel("softmax_grad", "bfloat16", chain)
    verdict = verdict_on(kernel, X=normal((16, width)))
    assert (verdict.grade == "wrong") == (factor != 1)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(("block", "grade"), [(2048, "accurate"), (16, "wrong")])
def test_a_half_accumulator_between_blocks_is_wrong(block, grade, dtype):
    def blocked(X, Y, storage, **_):
        out = 0
        for at in range(0, len(Y), block):
            out = rounded(out + X[:, at : at + block] @ Y[at : at + block], storage)
        return out

    kernel = Kernel("matmul_v2", dtype, blocked)
    assert verdict_on(kernel, X=normal((16, 2048)), Y=normal((2048, 16), 1)).grade == grade


@pytest.mark.parametrize(("rows", "grade"), [(8193, "imprecise"), (8192 - 64, "wrong")])
def test_a_long_sum_of_rounded_terms_still_shows_dropped_rows(rows, grade):
    def backward(X, Scale, g, storage, epsilon, **_):
        scaling = 1 / np.sqrt((X * X).mean(-1, keepdims=True) + epsilon)
        y, h = rounded(X * scaling, storage), g * Scale
        terms = rounded(g * y, storage)[:rows]
        return scaling * (h - y * (h * y).mean(-1, keepdims=True)), terms.sum(0)

    kernel = Kernel("rms_norm_grad", "bfloat16", backward)
    assert verdict_on(kernel, X=normal((8193, 8)), Scale=normal(8)).grade == grade


def test_a_sum_of_squares_that_overflows_float16_is_wrong():
    def overflowing(X, storage, **_):
        return X / np.sqrt(rounded(total(X * X, -1), storage) / X.shape[-1])

    kernel = Kernel("rms_norm", "float16", overflowing)
    assert not verdict_on(kernel, X=normal((4, 64))).problem
    assert verdict_on(kernel, X=normal((4, 64)) * 100).grade == "wrong"


@pytest.mark.parametrize("factor", [0.3, 0.7, 1.01, 0.123])
def test_a_rounded_constant_is_not_one_sided_rounding_but_truncation_is(factor):
    def honest(X, scale, storage, **_):
        return X * rounded(scale, storage)

    def truncating(X, scale, **_):
        return truncated(X * np.float32(scale))

    verdicts = [
        verdict_on(Kernel("scale", "bfloat16", f), {"scale": factor}, X=normal(4000))
        for f in (honest, truncating)
    ]
    assert not verdicts[0].problem
    assert verdicts[1].grade == "wrong" and "rounded toward zero" in verdicts[1].problem


def test_truncation_at_each_step_is_not_excused_as_double_rounding():
    def truncating(X, Scale, **_):
        return truncated(truncated(X / np.sqrt((X * X).mean(-1, keepdims=True))) * Scale)

    kernel = Kernel("rms_norm", "bfloat16", truncating)
    verdict = verdict_on(kernel, X=normal((64, 64)), Scale=normal(64))
    assert verdict.grade == "wrong" and "rounded toward zero" in verdict.problem


def test_float32_through_a_half_type_is_wrong():
    kernel = Kernel("tanh", "float32", lambda X, **_: rounded(np.tanh(X), np.float16))
    assert verdict_on(kernel, X=normal(50)).grade == "wrong"


def test_an_imprecise_result_is_no_evidence_where_zeros_would_be_imprecise_too():
    def centred(X, storage, **_):
        mean = rounded(X.mean(-1, keepdims=True), storage)
        variance = np.square(X - mean).mean(-1, keepdims=True)
        return (X - mean) / np.sqrt(variance + 1e-5), X.mean(-1), X.var(-1)

    x = np.array([[254, 255, 255]], bfloat16)
    verdict = verdict_on(Kernel("layer_norm", "bfloat16", centred), X=x)
    assert (verdict.grade, verdict.problem, verdict.is_evidence) == ("imprecise", "", False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("row", "grade"), [(0, "non-finite"), (1, "wrong")])
@pytest.mark.parametrize("special", [np.nan, -np.inf])
def test_non_finite_is_only_for_the_elements_that_one_reaches(special, row, grade, dtype):
    def spoiling(X, axis, **_):
        out = softmax(X, axis)
        out[row] = 7
        return out

    x = normal((2, 9))
    x[0, 3] = special
    verdict = verdict_on(Kernel("softmax", dtype, spoiling), X=x)
    assert verdict.grade == grade and verdict.problem


@pytest.mark.parametrize(("dtype", "steps"), [("float32", 3), ("float16", 5), ("bfloat16", 40)])
def test_the_error_is_counted_in_ulps_of_the_output(dtype, steps):
    def moved(X, **_):
        return (X.astype(dtype).view(f"u{np.dtype(dtype).itemsize}") + steps).view(dtype)

    verdict = verdict_on(Kernel("abs", dtype, moved), X=np.array([1.0, 1.25, 320.0]))
    assert (verdict.ulps, verdict.elements, verdict.unjudged) == (steps, 3, 0)


@pytest.mark.parametrize("filling", [None, 0, np.nan])
def test_never_written_is_said_only_where_it_is_so(device, filling):
    @device.kernel("tanh", ["float32"])
    def _(inputs, outputs, attrs):
        out = outputs["Out"].reshape(-1)
        out[:-2] = np.tanh(inputs["X"]).ravel()[:-2]
        if filling is not None:
            out[-2:] = filling

    [failure] = check_op("tanh", device, ["float32"], cases="sample0", backward=False).failures
    assert ("never written" in failure.reason) == (filling is None)
    assert ("2 of the outputs' elements" in failure.reason) == (filling is None)
