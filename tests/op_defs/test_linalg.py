import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphops as go
from graphops import ops

rng = np.random.default_rng(0)
DTYPES = {"b": "bool", "i": "int32", "f": "float32"}
MIXES = ["bbb", "bii", "bff", "bif", "iii", "iif", "iff", "ibf", "fff", "fif", "fii", "fib"]


def addr(place, input, vec1, vec2, **attrs):
    return go.run_op("addr", {"Input": input, "Vec1": vec1, "Vec2": vec2}, attrs, place)["Out"]


def drawn(shape, dtype):
    return rng.random(shape) < 0.5 if dtype == "bool" else rng.uniform(1, 100, shape).astype(dtype)


@pytest.mark.parametrize("mix", MIXES)
def test_addr_promotes_mixed_inputs(place, mix):
    arrays = [drawn(shape, DTYPES[letter]) for shape, letter in zip([(5, 3), 5, 3], mix)]
    out = addr(place, *arrays)
    input, vec1, vec2 = (x.astype("float64") for x in arrays)
    assert out.dtype == DTYPES[max(mix, key="bif".index)]
    assert_allclose(out, (input + np.outer(vec1, vec2)).astype(out.dtype), rtol=3e-7)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("target", ["input", (5, 3), (3,)], ids=["in_place", "out", "resized"])
def test_addr_writes_to_an_existing_variable(place, dtype, target):
    feed = {"input": drawn((5, 3), dtype), "u": drawn(5, dtype), "v": drawn(3, dtype)}
    expected = 2 * feed["input"] + 3 * np.outer(feed["u"], feed["v"])
    variables = [go.data(name, x.shape, dtype) for name, x in feed.items()]
    out = variables[0] if target == "input" else go.data("out", target, dtype)
    assert ops.addr(*variables, beta=2, alpha=3, out=out) is out
    assert out.shape == (5, 3)
    assert_allclose(go.Executor(place).run(feed=feed, fetch_list=[out])[0], expected, rtol=3e-7)


def test_a_zero_beta_drops_nan_but_a_zero_alpha_does_not(place):
    nan = np.full((2, 2), np.nan, "float32")
    assert_array_equal(addr(place, nan, [1.0, 2.0], [3.0, 4.0], beta=0), [[3, 4], [6, 8]])
    assert_array_equal(addr(place, 1.0, [np.inf, 2.0], [3.0], alpha=0), [[np.nan], [1]])
    inputs = {"Input": nan, "X": [[1.0], [2.0]], "Y": [[3.0, 4.0]]}
    assert_array_equal(go.run_op("addmm", inputs, {"Beta": 0}, place)["Out"], [[3, 4], [6, 8]])


def test_a_product_over_no_terms_is_zero(place):
    out = go.run_op("matmul_v2", {"X": np.ones((2, 0)), "Y": np.ones((0, 3))}, place=place)["Out"]
    assert_array_equal(out, np.zeros((2, 3)), strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("iij,jj->i", [(3, 3, 4), (4, 4)]),
        ("iii", [(3, 3, 3)]),
        ("bA,aB", [(2, 3), (4, 5)]),
        ("i...j,j...->...i", [(2, 3, 1, 4), (4, 5)]),
        ("ij,jk,ki,i->", [(2, 3), (3, 4), (4, 2), (2,)]),
        ("ij,kl,jl->ik", [(2, 3), (4, 5), (3, 5)]),
        (" , i -> i", [(), (3,)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes):
    operands = [rng.normal(size=shape) for shape in shapes]
    out = go.run_op("einsum", {"Operands": operands}, {"equation": equation}, "reference")["Out"]
    assert_allclose(out, np.einsum(equation, *operands), strict=True)


def test_a_query_that_sees_no_key_gives_zeros_and_no_gradient(place):
    inputs = {"Q": np.zeros((2, 3)), "K": np.ones((2, 3)), "V": np.array([[1.0], [3.0]])}
    inputs["Mask"] = np.array([[True, True], [False, False]])
    op = "scaled_dot_product_attention"
    assert_array_equal(go.run_op(op, inputs, place=place)["Out"], [[2], [0]])
    grads = go.run_op(f"{op}_grad", inputs | {"Out@GRAD": np.ones((2, 1))}, place=place)
    assert_array_equal(grads["V@GRAD"], [[0.5], [0.5]])
    assert_allclose(grads["Q@GRAD"], 0, atol=1e-15)


@pytest.mark.parametrize(("neox", "turned"), [(True, [-2, 1, -4, 3]), (False, [-3, -4, 1, 2])])
def test_each_batch_is_rotated_by_its_own_table(neox, turned, place):
    q = np.tile([1.0, 2, 3, 4], (2, 1, 1, 1))
    sin = np.ones_like(q) * np.reshape([0, 1], (2, 1, 1, 1))
    inputs, attrs = {"q": q, "sin": sin, "cos": 1 - sin}, {"use_neox_rotary_style": neox}
    out = go.run_op("fused_rotary_position_embedding", inputs, attrs, place)["out_q"]
    assert out.reshape(2, 4).tolist() == [[1, 2, 3, 4], turned]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.addr(x(2, 2), x(2, 1), x(2)), "must be vectors"),
        (lambda x: ops.addr(x(3, 2), x(2), x(2), beta=0), "does not broadcast"),
        (lambda x: ops.addr(*[x(2).astype("int32")] * 3, alpha=0.5), "whole numbers"),
        (lambda x: ops.addr(*[x(2).astype("int8")] * 3, alpha=300), "300 does not fit in int8"),
        (lambda x: ops.matmul(x(2, 3), x(4, 5)), r"\[2, 3\] and \[4, 5\]"),
        (lambda x: ops.bmm(x(1, 2, 3), x(2, 3, 4)), r"\[B, M, K\]"),
        (lambda x: ops.dot(x(2, 3), x(3)), "one shape"),
        (lambda x: ops.cross(x(2, 4), x(2, 4)), "no axis has size 3"),
        (lambda x: ops.diag_embed(x(2), dim1=1), "two different axes"),
        (lambda x: ops.rotary_embedding(x(1, 2, 3, 5)), "even size"),
        (lambda x: ops.rotary_embedding(x(1, 2, 3, 4), sin=x(2, 4)), "together"),
        (lambda x: ops.rotary_embedding(x(1, 2, 3, 4), sin=x(2, 2), cos=x(2, 2)), r"\[P, 4\]"),
        (lambda x: ops.rotary_embedding(x(1, 2, 3, 4), sin=x(1, 4), cos=x(1, 4)), "2 positions"),
        (lambda x: ops.einsum([x(2, 3), x(4, 5)], equation="ij,jk"), r"axis j .* \[3, 4\]"),
        (lambda x: ops.einsum([x(2, 3)], equation="ij->k"), "axes of the operands"),
        (lambda x: ops.einsum([x(2, 3)], equation="ijk"), "rank 2"),
        (lambda x: ops.einsum([x(2, 3)], equation="i+j"), "expected an equation"),
    ],
)
def test_bad_input_is_refused(main, build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(lambda *shape: main.global_block().create_var(None, shape, "float32"))
