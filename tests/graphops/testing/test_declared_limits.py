"""A place that declares flushing or its ulps is allowed that, and no more."""

import numpy as np
import pytest

import graphops as go
from graphops._declare.registry import find_op
from graphops.testing import check_grad, check_op
from graphops.testing._calls.invocation import Invocation
from graphops.testing._calls.judge import judge_results

NORMAL = 2.0**-126
FLUSHES = {"flushes": ["float32"]}


@pytest.fixture
def passes(device):
    def passes(op, inputs, out, declared, dtype="float32"):
        device.kernel(op, dtype, **declared)(print)
        arrays = {slot: [np.array(x, dtype)] for slot, x in zip("XY", inputs)}
        results = {"Out": [np.array(out, dtype)]}
        call = Invocation(find_op(op), arrays, {})
        return not judge_results(device.with_fallback(), call, results).problem

    return passes


@pytest.mark.parametrize(
    ("op", "inputs", "out", "attrs"),
    [
        ("square", [[1e-20]], [0], {}),
        ("square", [[1e-20]], [0], {"dtype": "bfloat16"}),
        ("elementwise_mul", [[1e-39], [1e30]], [0], {}),
        ("elementwise_sub", [[1.5 * NORMAL], [NORMAL]], [0], {}),
        ("sqrt", [[1e-40]], [0], {}),
        ("ceil", [[1e-40]], [0], {}),
        ("greater_than", [[1e-40], [0]], [False], {"out_dtype": "bool"}),
        ("cast", [[1e-40]], [0], {"out_dtype": "float64"}),
        ("cast", [[1e-40]], [0], {"dtype": "float64", "out_dtype": "float32"}),
        ("matmul_v2", [[[1e-20] * 200], [[1e-20]] * 200], [[0]], {}),
        # Each pair cancels to a subnormal running total, in a sum that is judged in chunks too.
        ("reduce_sum", [[1.5 * NORMAL, -NORMAL] * 4], 0, {}),
        ("reduce_sum", [[1.5 * NORMAL, -NORMAL] * 50_000], 0, {}),
    ],
)
def test_flushing_passes_only_where_it_is_declared(device, op, inputs, out, attrs):
    dtype = attrs.get("dtype", "float32")
    own = {"out_dtype": attrs["out_dtype"]} if op == "cast" else {}
    call = Invocation(find_op(op), {s: [np.array(x, dtype)] for s, x in zip("XY", inputs)}, own)
    results = {"Out": [np.array(out, attrs.get("out_dtype", dtype))]}
    for declared in ({}, {"flushes": "float64"}, FLUSHES):
        device.kernel(op, dtype, **declared)(print)
        assert bool(judge_results(device, call, results).problem) == (declared != FLUSHES)


@pytest.mark.parametrize(
    ("op", "inputs", "out", "dtype"),
    [
        ("elementwise_mul", [[1.01 * NORMAL], [1]], [0], "float32"),
        ("elementwise_mul", [[3 * NORMAL], [1]], [3.001 * NORMAL], "float32"),
        ("square", [[1e-20]], [NORMAL], "float32"),
        ("square", [[0]], [1e-40], "float32"),
        ("square", [[1e-20, 2]], [0, 4.0001], "float32"),
        ("reduce_sum", [[NORMAL, NORMAL]], 0, "float32"),
        ("assign", [[1e-40]], [0], "float32"),
        ("square", [[1e-3]], [0], "float16"),
        ("square", [[1e-160]], [0], "float64"),
    ],
)
def test_flushing_excuses_nothing_else(passes, op, inputs, out, dtype):
    assert not passes(op, inputs, out, FLUSHES, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("declared", "off", "is_sound"),
    [({}, 24, False), ({"pow": 24}, 24, True), ({"pow": 24}, 50, False), ({"exp": 99}, 24, False)],
)
def test_a_function_may_be_as_far_off_as_declared(passes, dtype, declared, off, is_sound):
    out = 4 + off * np.spacing(np.dtype(dtype).type(4))
    assert passes("elementwise_pow", [[2], [2]], [out], {"ulps": declared}, dtype) == is_sound


def test_a_declared_limit_is_not_doubled_and_never_tightens(passes):
    ulp = 2.0**-21
    assert not passes("elementwise_pow", [[2], [2]], [4 + 18 * ulp], {"ulps": {"pow": 16}})
    assert passes("elementwise_pow", [[2], [2]], [4 + 8 * ulp], {"ulps": {"pow": 1}})


def test_the_report_states_the_declarations_that_bear_on_the_op(device):
    @device.kernel("exp", "float32", ulps={"exp": 64, "pow": 16}, **FLUSHES)
    def exp(inputs, outputs, attrs):
        return {"Out": np.exp(inputs["X"]) * np.float32(1 + 2.0**-18)}

    report = check_op("exp", device, "float32", cases="sample0")
    assert report.ok and "pow" not in str(report)
    assert "note: its exp is held only to the 64 ulps it declares" in str(report)
    assert "note: it may flush float32 subnormals to zero, as it declares" in str(report)


def test_a_whole_program_is_held_to_all_that_its_ops_declare(device, main):
    error = np.float32(1 + 2.0**-18)
    device.kernel("exp", "float32", ulps={"exp": 64})(
        lambda i, o, a: {"Out": np.exp(i["X"]) * error}
    )
    device.kernel("exp_grad", "float32", ulps={"exp": 64})(
        lambda i, o, a: {"X@GRAD": np.exp(i["X"]) * error * i["Out@GRAD"]}
    )
    device.kernel("tanh", "float32")(lambda i, o, a: {"Out": np.tanh(i["X"])})
    device.kernel("tanh_grad", "float32")(
        lambda i, o, a: {"X@GRAD": i["Out@GRAD"] / np.cosh(i["X"]) ** 2}
    )
    device.kernel("assign", "float32")(lambda i, o, a: {"Out": i["X"].copy()})
    x = go.data("x", [3], "float32")
    y = go.ops.exp(go.ops.tanh(x))
    report = check_grad(main, {"x": np.float32([0.1, 0.2, 0.3])}, y, x, device.with_fallback())
    assert report.ok and "skip" not in str(report), report


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"ulps": 16}, "must be a dict"),
        ({"ulps": {"power": 16}}, "did you mean 'pow'"),
        ({"ulps": {"add": 2}}, "unknown function in ulps 'add'"),
        ({"ulps": {"pow": float("inf")}}, "at most 65,536"),
        ({"flushes": True}, r"as in \['float32'\]"),
        ({"flushes": ["float16"]}, "may list float32"),
    ],
)
def test_a_bad_declaration_is_refused(device, declared, message):
    with pytest.raises(go.GraphOpsError, match=message):
        device.kernel("exp", **declared)
