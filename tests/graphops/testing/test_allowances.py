"""Each allowance of the checker is as narrow as its reason."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from planted import Kernel, shifted, softmax, ten_bits
from verdicts import normal, verdict_on

import graphops as go
from graphops import formula as f
from graphops.testing import check_op


def test_a_matrix_product_may_not_skip_zero_terms():
    def skipping(X, Y, **_):
        return np.where(X[:, :, None] == 0, 0, X[:, :, None] * Y).sum(1)

    x, y = np.array([[0.0, 1.0], [2.0, 3.0]]), np.array([[np.nan, 1.0], [2.0, 3.0]])
    assert verdict_on(Kernel("matmul_v2", "float32", skipping), X=x, Y=y).grade == "non-finite"


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(("groups", "side"), [(1, 4), (2, 4), (1, 300), (2, 300)])
def test_a_convolution_and_its_gradient_may_skip_their_padding(groups, side, skips):
    def terms(x, factor):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
        return np.where((windows == 0) & skips, 0, windows * factor)

    def forward(Input, Filter, **_):
        planes = [terms(x, w[0]).sum((2, 3)) for x, w in zip(Input[0], Filter)]
        return np.array([planes])

    def backward(Input, Filter, g, **_):
        dx = [terms(dy, w[0, ::-1, ::-1]).sum((2, 3)) for dy, w in zip(g[0], Filter)]
        dw = [[terms(x, dy[..., None, None]).sum((0, 1))] for x, dy in zip(Input[0], g[0])]
        return np.array([dx]), np.array(dw)

    x, w = normal((1, groups, side, side)), normal((groups, 1, 3, 3))
    attrs = {"paddings": [1, 1], "groups": groups}
    assert not verdict_on(
        Kernel("conv2d_grad", "float32", backward), attrs, Input=x, Filter=w
    ).problem
    w[0, 0, 0, 0] = np.nan
    verdict = verdict_on(Kernel("conv2d", "float32", forward), attrs, Input=x, Filter=w)
    assert not verdict.problem
    assert verdict.unjudged == 2 * side - 1


def test_a_half_convolutions_gradient_may_round_the_sum_of_each_tap():
    def backward(Input, Filter, g, **_):
        x, w, g = (each.astype("float32") for each in (Input, Filter, g))
        dx, dw = np.zeros_like(x), np.zeros_like(w)
        for i in range(3):
            columns = np.einsum("nmhw,mc->nchw", g, w[..., 0, i]).astype("float16")
            dx[..., i : i + 30] += columns
            dw[..., 0, i] = np.einsum("nmhw,nchw->mc", g, x[..., i : i + 30])
        return dx.astype("float16"), dw.astype("float16")

    x, w = normal((1, 16, 8, 32)).astype("float16"), normal((4, 16, 1, 3), 1).astype("float16")
    verdict = verdict_on(Kernel("conv2d_grad", "float16", backward), Input=x, Filter=w)
    assert verdict.grade == "imprecise"


@go.op(samples=[go.sample((7,))])
def centred_sum(x):
    return f.sum((x - f.mean(x)) * 3, keepdims=True)


@pytest.mark.parametrize(("offset", "grade"), [(0, "imprecise"), (0.01, "wrong")])
def test_halves_less_one_float32_mean_may_all_round_the_same_way(offset, grade):
    def centred(X, **_):
        mean = X.astype("float32").mean() + offset
        return 3 * (X - mean).astype("float16").sum(keepdims=True, dtype="float32")

    x = normal((8192,)).astype("float16")
    x -= x.astype("float32").mean().astype("float16")
    x[0] += 3
    assert verdict_on(Kernel("centred_sum", "float16", centred), X=x).grade == grade


def test_causal_attention_may_skip_the_values_that_it_masks():
    def by_row(Q, K, V, **_):
        return np.array([softmax(K[: i + 1] @ q / 2, -1) @ V[: i + 1] for i, q in enumerate(Q)])

    q, v = normal((3, 4)), normal((3, 2))
    v[2, 0] = np.nan
    kernel = Kernel("scaled_dot_product_attention", "float32", by_row)
    verdict = verdict_on(kernel, {"is_causal": True}, Q=q, K=q, V=v)
    assert (verdict.problem, verdict.unjudged) == ("", 2)


@pytest.mark.parametrize("inner", [3, 1025, 8193])
@pytest.mark.parametrize("shape", [np.positive, np.abs])
def test_eleven_bits_buy_tf32_operands_and_no_more(inner, shape):
    def cut(x):
        return (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)

    def problem(product):
        kernel = Kernel("matmul_v2", "float32", lambda X, Y, **_: product(X, Y), bits=11)
        x, y = shape(normal((16, inner))), shape(normal((inner, 16), 1))
        return verdict_on(kernel, X=x, Y=y).problem

    assert not problem(lambda x, y: ten_bits(x) @ ten_bits(y))
    assert not problem(lambda x, y: cut(x) @ cut(y))
    assert problem(lambda x, y: 1.01 * (x @ y))


@pytest.mark.parametrize("width", [7, 8193])
def test_eleven_bits_buy_no_softmax_that_is_two_percent_too_large(width):
    def problem(function):
        kernel = Kernel("softmax", "float32", lambda X, **_: function(X), bits=11)
        x = np.random.default_rng(0).uniform(-3, 3, (3, width))
        return verdict_on(kernel, X=x).problem

    assert not problem(lambda x: ten_bits(softmax(ten_bits(x), -1)))
    assert problem(lambda x: 1.02 * softmax(x, -1))


def test_eleven_bits_buy_an_elementwise_op_one_ulp_of_them_on_each_side():
    def problem(function):
        kernel = Kernel("tanh", "float32", lambda X, **_: function(X), bits=11)
        return verdict_on(kernel, X=3 * normal(500)).problem

    assert not problem(lambda x: ten_bits(np.tanh(ten_bits(x))))
    assert problem(lambda x: np.tanh(x) * (1 + 2**-9))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_attention_is_judged_where_a_row_has_a_clear_winner(dtype):
    def verdict(factor):
        def kernel(Q, K, V, **_):
            return factor * softmax(Q @ K.mT / 2, -1) @ V

        inputs = {"Q": 1e5 * normal((8, 4)), "K": 400 * normal((6, 4), 1), "V": normal((6, 3))}
        return verdict_on(Kernel("scaled_dot_product_attention", dtype, kernel), **inputs)

    assert verdict(1).is_evidence and not verdict(1).problem
    assert verdict(0).grade == verdict(1.1).grade == "wrong"


@go.op(dtypes=["float32"], samples=[go.sample((3, 70))])
def through_bfloat16(x):
    return f.cast(f.cast(x, "bfloat16"), "float32")


@go.op(dtypes=["float32"], samples=[go.sample((3, 7000))])
def coarse_tanh(x):
    return 3 * f.cast(f.cast(f.tanh(x), "bfloat16"), "float32")


coarse_tanh.reference(lambda x: 3 * np.tanh(x))


@pytest.mark.parametrize(
    ("op_type", "inner", "factor"), [("through_bfloat16", np.copy, 1), ("coarse_tanh", np.tanh, 3)]
)
def test_a_cast_in_a_body_is_a_value(op_type, inner, factor):
    def check(via):
        def kernel(X, **_):
            return factor * inner(X).astype(via).astype(np.float32)

        return check_op(op_type, Kernel(op_type, "float32", kernel), cases="sample0")

    assert check(bfloat16).ok, check(bfloat16)
    assert check(np.float32).failures[0].grade == "wrong"


def serial(x):
    return np.add.accumulate(x, -1)[..., -1]


def pairwise(x):
    return x.sum(-1)


def blocked(x):
    return serial(np.add.reduceat(x, range(0, x.shape[-1], 32), -1))


def in_lanes(x):
    return sum(serial(x[..., lane::4]) for lane in range(4))


ROWS = {
    "signed": lambda x: x,
    "positive": np.abs,
    "sorted": np.sort,
    "constant": lambda x: x[:, :1] + 0 * x,
    "offset": lambda x: x + 3000,
    "few values": lambda x: np.rint(x) / 10 + 1,
    "peaked": lambda x: np.exp(4 * x),
}


def long_rows(width, rows=4):
    return np.random.default_rng(0).uniform(-3, 3, (rows, width))


@pytest.mark.parametrize("width", [200, 8193, 131072])
@pytest.mark.parametrize("values", ROWS)
def test_a_long_float32_sum_passes_in_any_order(values, width):
    x = ROWS[values](long_rows(width, 2))
    for add in (serial, pairwise, blocked, in_lanes):
        kernel = Kernel("reduce_sum", "float32", lambda X, add=add, **_: add(X))
        assert not verdict_on(kernel, {"dim": [1]}, X=x).problem, add


@pytest.mark.parametrize("values", ROWS)
def test_other_long_serial_sums_pass(values):
    def normalised(X, **_):
        weights = np.exp(shifted(X, -1))
        return weights / serial(weights)[:, None]

    x = ROWS[values](long_rows(131072, 2))
    for kernel, attrs, inputs in (
        (("softmax", normalised), {}, {"X": x}),
        (("cumsum", lambda X, **_: np.cumsum(X, 1)), {}, {"X": x}),
        (("reduce_sum", lambda X, **_: serial(X.T)), {"dim": [0]}, {"X": x.T.copy()}),
        (("matmul_v2", lambda X, Y, **_: serial(X[:, None] * Y.T)), {}, {"X": x, "Y": x.T.copy()}),
    ):
        assert not verdict_on(Kernel(kernel[0], "float32", kernel[1]), attrs, **inputs).problem


@pytest.mark.parametrize(("width", "dropped"), [(8193, 1), (131072, 32)])
def test_a_dropped_tail_of_a_long_row_shows(width, dropped):
    def normalised(X, **_):
        weights = np.exp(shifted(X, -1))
        return weights / weights[:, :-dropped].sum(-1, keepdims=True)

    x = long_rows(width)
    for kernel, attrs, inputs in (
        (("softmax", normalised), {}, {"X": x}),
        (("reduce_sum", lambda X, **_: X[:, :-dropped].sum(1)), {"dim": [1]}, {"X": x}),
        (("reduce_sum", lambda X, **_: X[:, :-dropped].sum(1)), {"dim": [1]}, {"X": abs(x)}),
        (
            ("matmul_v2", lambda X, Y, **_: X[:, :-dropped] @ Y[:-dropped]),
            {},
            {"X": x, "Y": normal((width, 2))},
        ),
    ):
        verdict = verdict_on(Kernel(kernel[0], "float32", kernel[1]), attrs, **inputs)
        assert verdict.grade == "wrong", kernel[0]
