import json
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphops as go
from graphops._declare.registry import all_ops, is_installed
from graphops.testing import check_op

torch = pytest.importorskip("torch", reason="needs the torch extra")

from graphops._torch.to_torch import COUNTERPARTS  # noqa: E402

DOCS = Path(__file__).parents[3] / "docs"
DIFFERENCES = (DOCS / "pytorch-differences.md").read_text()
SECTIONS = {part.split()[0].lower(): part for part in DIFFERENCES.split("\n## ")[1:]}
REPRODUCER = re.compile(r"^\|[^|]*\| ([^|]*) \| `(.*)` \| (.*) \| (.*) \|$", re.MULTILINE)
ONE_OF_EACH_KIND = "elementwise_div conv2d layer_norm split top_k_v2 gather momentum fill_constant"


def ops_named_in(section):
    """The op types in the first column of a section's tables."""
    cells = " ".join(re.findall(r"^\| ([^|]*)\|", section, re.MULTILINE))
    return set(re.findall(r"`(\w+)`", cells))


@pytest.mark.parametrize("op_type", ONE_OF_EACH_KIND.split())
def test_samples(op_type):
    report = check_op(op_type, "torch:cpu", ["float32"], cases="sample*")
    assert report.ok, report


@pytest.mark.full
@pytest.mark.parametrize("op_type", COUNTERPARTS)
def test_every_disagreement_with_pytorch_is_documented(op_type, tmp_path):
    # Some of PyTorch's kernels crash, which only the command line survives.
    command = f"-m graphops check {op_type} --place torch:cpu --report report.json".split()
    run = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode in (0, 1), run.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["complete"], run.stdout
    results = report["results"]
    assert any(r["status"] == "pass" and r["check"] == "forward" for r in results), run.stdout
    for failure in (r for r in results if r["status"] == "fail"):
        assert op_type in ops_named_in(SECTIONS[failure["grade"] or "crashes"]), failure


PRELUDE = """
from math import inf, nan, nan as NaN
import torch, torch.nn.functional as F
from torch import ones, tensor as t
h = lambda *xs: t(xs).half()
grad = lambda f, x: torch.autograd.grad(f(x.requires_grad_()).sum(), x)[0]
"""


@pytest.mark.full
@pytest.mark.parametrize(("cause", "code", "gives", "right"), REPRODUCER.findall(DIFFERENCES))
def test_each_reproducer_gives_what_the_page_says(cause, code, gives, right):
    if "on x86-64" in cause and platform.machine() != "x86_64":
        pytest.skip("needs x86-64")
    if cause.startswith("oneDNN") and (
        torch.backends.cpu.get_cpu_capability() != "AVX512"
        or torch.cpu._is_avx512_bf16_supported() != ("with bfloat16 instructions" in cause)
    ):
        pytest.skip("oneDNN has other kernels for this CPU")
    if gives == "SIGSEGV":
        assert subprocess.run([sys.executable, "-c", PRELUDE + code]).returncode == -signal.SIGSEGV
        return
    names = {}
    exec(PRELUDE, names)
    if gives.endswith("Error"):
        with pytest.raises(eval(gives)):
            eval(code, names)
        return
    got, gives, right = eval(code, names).double().numpy(), eval(gives, names), eval(right, names)
    np.testing.assert_allclose(got, np.broadcast_to(gives, got.shape), rtol=1e-3)
    assert not np.allclose(got, right, rtol=1e-6, atol=0, equal_nan=True)


def test_every_op_without_a_counterpart_is_documented():
    section = (
        (DOCS / "pytorch.md").read_text().partition("## TorchPlace\n")[2].partition("\n## ")[0]
    )
    built_in = {op.type for op in all_ops().values() if is_installed(op)}
    assert built_in - COUNTERPARTS.keys() == ops_named_in(section)
    assert COUNTERPARTS.keys() <= built_in


def test_a_program_with_a_second_gradient():
    x = go.data("x", [-1], "float64")
    x.stop_gradient = False
    [first] = go.gradients([go.ops.sin(x) * x], [x])
    [second] = go.gradients([first], [x])
    fed = np.array([0.5, 2.0])
    results = go.Executor(go.TorchPlace()).run(feed={"x": fed}, fetch_list=[first, second])
    expected = np.sin(fed) + fed * np.cos(fed), 2 * np.cos(fed) - fed * np.sin(fed)
    np.testing.assert_allclose(results, expected, rtol=1e-12)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_modes_change_no_result(mode):
    x = go.data("x", [1, 1], "float32")
    fetches = [x @ x, *go.gradients([go.ops.sin(x)], [x])]
    with mode():
        results = go.Executor("torch:cpu").run(feed={"x": [[1.001]]}, fetch_list=fetches)
    np.testing.assert_allclose(np.ravel(results), [1.002001, np.cos(1.001)], rtol=1e-6)


def test_a_result_that_stays_on_the_device_speaks_dlpack():
    y = -go.data("x", [2], "float32")
    [result] = go.Executor("torch:cpu").run(feed={"x": [1, 2]}, fetch_list=[y], return_numpy=False)
    assert torch.from_dlpack(result).tolist() == [-1, -2]


def test_a_result_never_shares_a_fed_arrays_memory():
    fed = np.ones((2, 3), "float32")
    result = go.run_op("reshape2", {"X": fed}, {"shape": [6]}, "torch:cpu")["Out"]
    assert result.shape == (6,) and not np.shares_memory(result, fed)


def test_what_pytorch_lacks_is_not_a_failure():
    place = go.TorchPlace()
    assert [x.name for x in place.supported_dtypes("inverse")] == ["float32", "float64"]
    assert not place.supported_dtypes("dropout")
    [result] = check_op("bilinear_interp_v2", place, "float32", cases="sample1").results[:1]
    assert result.status == "skip" and "align_mode 1" in result.reason


@pytest.mark.parametrize("device", ["gpu", "meta", "xla"])
def test_an_unusable_device_is_refused(device):
    with pytest.raises(go.GraphOpsError, match=device):
        go.TorchPlace(device)


@pytest.mark.parametrize("op_type", ["conv2d", "depthwise_conv2d"])
def test_a_convolution_may_skip_its_padding_even_under_a_nan_weight(op_type):
    report = check_op(op_type, "torch:cpu", ["float32"], cases="nan-start")
    assert report.ok, report


@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [
        ("prelu", {"X": (2, 3), "Alpha": (1,)}),
        ("bce_loss", {"X": (2, 3), "Label": (2, 3)}),
        ("layer_norm", {"X": (2, 3), "Scale": (3,), "Bias": (3,)}),
    ],
)
def test_a_half_beside_a_float32_gives_the_ops_dtypes(op_type, shapes):
    rng = np.random.default_rng(0)
    inputs = {
        slot: rng.uniform(0.1, 0.9, shape).astype("float16") for slot, shape in shapes.items()
    }
    inputs[[*shapes][-1]] = inputs[[*shapes][-1]].astype("float32")
    got, right = (go.run_op(op_type, inputs, place=place) for place in ("torch:cpu", "reference"))
    for slot, y in right.items():
        np.testing.assert_allclose(got[slot], y, rtol=2e-3, strict=True)


def test_the_gradient_of_a_broadcast_float32_value_is_not_summed_in_half():
    inputs = {
        "x": np.zeros(2, "float16"),
        "indices": [np.array([0, 1])],
        "value": np.zeros(1, "float32"),
        "out@GRAD": np.array([2048, 1], "float16"),
    }
    assert go.run_op("index_put_grad", inputs, place="torch:cpu")["value@GRAD"].tolist() == [2049]


def test_an_end_that_overflows_the_dtype_is_declined():
    inputs = {"Start": np.float32([0]), "Stop": np.float32([65536]), "Num": np.int32([3])}
    with pytest.raises(NotImplementedError, match="overflows the dtype"):
        go.run_op("linspace", inputs, {"dtype": "float16"}, "torch:cpu")


def test_id_255_in_uint8_is_not_the_padding_index():
    inputs = {"Ids": np.uint8([255]), "W": np.arange(300.0)[:, None]}
    assert go.run_op("lookup_table_v2", inputs, place="torch:cpu")["Out"].tolist() == [[255]]
