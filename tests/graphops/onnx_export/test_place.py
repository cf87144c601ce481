import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go
from graphops._declare.registry import all_ops
from graphops.testing import check_op

pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

from graphops._cli import main  # noqa: E402
from graphops._onnx.to_onnx.convert import CONVERTERS  # noqa: E402

# It is a part of the usual build, and takes no node of ONNX's own.
IDLE = "AzureExecutionProvider"
needs_idle = pytest.mark.skipif(IDLE not in runtime.get_available_providers(), reason=f"no {IDLE}")


@pytest.fixture(scope="module")
def provider():
    return go.OnnxRuntimePlace()


@pytest.mark.parametrize(
    "op_type", ["conv2d", "cummax", "cumprod", "elementwise_floordiv", "gather", "randint"]
)
def test_converted_and_lowered_ops_and_their_gradients_pass(provider, op_type):
    dtype = "int64" if op_type == "randint" else "float32"
    assert (report := check_op(op_type, provider, [dtype], cases="sample0")).ok, report


@pytest.mark.full
def test_the_first_sample_of_most_ops_passes(provider):
    ops = [op for op in all_ops().values() if np.dtype("float32") in op.dtypes]
    reports = (
        check_op(op.type, provider, ["float32"], cases="sample0", backward=False) for op in ops
    )
    assert sum(report.ok for report in reports) >= 240


def test_an_op_that_onnx_has_is_one_node(capsys):
    assert main(["show", "softmax", "--target", "onnxruntime"]) == 0
    assert re.findall(r"= ([A-Z]\w+)", capsys.readouterr().out) == ["Softmax", "Identity"]


def test_the_docs_list_the_ops_that_are_converted():
    page = (Path(__file__).parents[3] / "docs/onnxruntime.md").read_text()
    section = page.partition("## Which nodes an op becomes")[2].partition("\n## ")[0]
    listed = (line.split("|")[2] for line in section.splitlines() if line.startswith("|"))
    assert set(re.findall(r"`(\w+)`", "".join(listed))) == CONVERTERS.keys()


def test_bfloat16_keeps_its_bits(provider):
    x = np.array([[1.5, -0.0, 3e38]], ml_dtypes.bfloat16)
    y = go.run_op("transpose2", {"X": x}, {"axis": [1, 0]}, provider)["Out"]
    assert_array_equal(y.view("u2"), x.T.view("u2"))


def test_a_call_with_no_kernel_is_refused_and_is_no_pass(provider):
    """The CPU provider has OneHot for float32 results, and not for bool or int32."""
    arguments = "one_hot_v2", {"X": np.array([1, 0])}, {"depth": 2, "dtype": "bool"}
    with pytest.raises(NotImplementedError, match="OneHot"):
        go.run_op(*arguments, provider)
    for place in (provider, provider.with_fallback()):
        report = check_op("one_hot_v2", place, ["int64"], cases="sample*")
        assert "not implemented" in {result.status for result in report.results}


@needs_idle
def test_a_node_that_the_provider_leaves_to_the_cpu_is_no_pass():
    idle = go.OnnxRuntimePlace("azure")
    assert idle.name == f"onnxruntime:{IDLE}"
    for op_type in ("relu", "fill_constant", "shape", "assign", "assign_value", "size"):
        report = check_op(op_type, idle, ["float32"], cases="sample0")
        assert {result.status for result in report.results} == {"not implemented"}, report


def test_a_provider_that_is_not_there_is_refused():
    with pytest.raises(go.GraphOpsError, match="unknown execution provider 'Nope'"):
        go.OnnxRuntimePlace("Nope")
