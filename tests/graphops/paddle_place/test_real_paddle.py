"""These need the paddle extra. The last two need the plug-in `custom_cpu` as well."""

import json
import platform

import numpy as np
import pytest

import graphops as go
from graphops.testing import check_op

pytestmark = pytest.mark.full

ONE_OF_EACH_KIND = """
    elementwise_div conv2d group_norm split reshape2 top_k_v2 gather cast fill_constant
    softmax_with_cross_entropy einsum norm lerp isclose unfold deformable_conv_v1
    update_loss_scaling warpctc quantize_linear fill_diagonal_tensor
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def cpu():
    pytest.importorskip("paddle", reason="needs the paddle extra")
    return go.PaddlePlace("cpu")


@pytest.fixture(scope="module")
def plug_in():
    paddle = pytest.importorskip("paddle", reason="needs the paddle extra")
    if "custom_cpu" not in paddle.device.get_all_custom_device_type():
        pytest.skip("needs the plug-in custom_cpu")
    return go.PaddlePlace("custom_cpu")


@pytest.mark.parametrize("op_type", ONE_OF_EACH_KIND)
def test_samples_pass_in_every_dtype_that_paddle_has(cpu, op_type):
    report = check_op(op_type, cpu, cases="sample0", finite=True)
    assert report.ok, report


def test_the_command_line_finds_the_clipping_and_outlives_a_crash(cpu, python, folder):
    command = "check norm log_softmax --place paddle:cpu --dtype float32 --report r.json"
    cases = ["--case", "0-d", "--case", "thousands"]
    assert python("-m", "graphops", *command.split(), *cases).returncode == 1
    report = json.loads((folder / "r.json").read_text())
    assert report["complete"] and any("crashed" in r["reason"] for r in report["results"])
    wrong = [r["mismatch"] for r in report["results"] if r["grade"] == "wrong" and r["mismatch"]]
    assert any(x["got"] == -64 > x["expected"] for x in wrong)


def test_the_reproducers_give_what_the_docs_say(cpu, python, pytestconfig):
    done = python(pytestconfig.rootpath / "tools" / "reproduce_paddle.py")
    assert done.returncode == 0, done.stdout


def test_a_gradient_is_not_judged_where_the_forward_op_is_refused(cpu):
    report = check_op("conv2d", cpu, "float32", cases="4to0")
    assert {r.status for r in report.results if r.check in ("forward", "gradient")} == {"skip"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc fills new memory")
def test_an_output_that_a_kernel_leaves_unwritten_is_not_zero(cpu):
    inputs = {"X": np.ones((1, 2, 0), "float32"), "Y": np.ones((1, 0, 2), "float32")}
    assert go.run_op("bmm", inputs, place=cpu)["Out"].tobytes() == b"\x7f" * 16


def test_a_program_trains(cpu):
    w = go.create_parameter([2], "float32", default_initializer=go.initializer.Constant(3.0))
    go.optimizer.SGD(0.25).minimize(go.ops.sum(w * w))
    executor = go.Executor(cpu)
    executor.run(go.default_startup_program())
    for _ in range(2):
        executor.run()
    assert np.array(go.global_scope().find_var(w.name).get_tensor()).tolist() == [0.75, 0.75]


def test_a_loop_over_a_size_runs_with_open_slices(cpu):
    x = go.data("x", [-1], "float32")
    length, start = go.ops.shape(x)[0], np.zeros(())
    _, total = go.while_loop(
        lambda i, _: i < length, lambda i, total: (i + 1, total + x[i:].sum()), [0, start]
    )
    fetches = [total, x[::-1], *go.gradients(total, x)]
    got = go.Executor(cpu).run(feed={"x": [3, -1, 2]}, fetch_list=fetches)
    assert [y.tolist() for y in got] == [7, [2, -1, 3], [1, 2, 3]]


def test_dropouts_gradient_has_the_mask_that_paddle_drew(cpu):
    x = go.data("x", [100], "float32")
    x.stop_gradient = False
    y, _ = go.ops.dropout(x)
    fetches = [y, *go.gradients([y], [x])]
    executor, feed = go.Executor(cpu), {"x": np.ones(100, "float32")}
    (first, gradient), (second, _) = (executor.run(feed=feed, fetch_list=fetches) for _ in "12")
    assert first.tolist() == gradient.tolist() != second.tolist()


def test_a_call_that_paddles_op_does_not_take_is_declined(cpu):
    inputs = {"Condition": np.ones((2, 1), bool), "X": np.ones(3), "Y": np.ones(3)}
    with pytest.raises(NotImplementedError, match="InvalidArgument"):
        go.run_op("where", inputs, place=cpu)


@pytest.mark.parametrize("device", ["xpu:99", "cpu:1", "nosuch"])
def test_an_absent_device_is_refused(cpu, device):
    with pytest.raises(go.GraphOpsError, match=f"has no device '{device}', only cpu"):
        go.PaddlePlace(device)


PADDLE_TEST = """
import numpy as np, paddle
from op_test import OpTest

class TestNear(OpTest):
    gap = 10
    def test(self):
        x = np.float32([0, -self.gap])
        self.op_type, self.inputs = "log_softmax", {"X": x}
        self.outputs = {"Out": x - np.log1p(np.exp(x[1]))}
        self.check_output_with_place(paddle.XPUPlace(0))

class TestFar(TestNear):
    gap = 100
"""


def test_a_file_under_the_stubs_runs_on_real_kernels(cpu, python, folder):
    (folder / "test_it.py").write_text(PADDLE_TEST)
    done = python("-m", "pytest", "--graphops-compat=paddle", "--graphops-place=paddle:cpu")
    assert "1 failed, 1 passed" in done.stdout and "got -64" in done.stdout, done.stdout


def test_a_plug_in_is_checked_where_it_has_kernels(plug_in):
    report = check_op("softmax", plug_in, cases="sample*")
    assert report.ok and {"forward", "gradient"} <= {
        r.check for r in report.results if r.status == "pass"
    }
    assert {r.status for r in check_op("tanh", plug_in).results} == {"not implemented"}


def test_a_fallback_that_the_registry_does_not_foretell_is_no_pass(plug_in):
    class Boastful(go.PaddlePlace):
        supported_dtypes = go.Place.supported_dtypes

    report = check_op("tanh", Boastful("custom_cpu"), "float32", cases="sample0")
    own = [r for r in report.results if r.check in ("forward", "gradient")]
    assert [(r.status, "on the CPU instead" in r.reason) for r in own] == [
        ("not implemented", True)
    ] * 2
