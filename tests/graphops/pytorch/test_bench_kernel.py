"""`bench_kernel`, and `graphops bench --reference REF.py --kernel NEW.py`."""

import pytest
from bench_clock import Clock

import graphops as go
from graphops._cli import main

torch = pytest.importorskip("torch", reason="needs the torch extra")

from graphops.torch import bench_kernel  # noqa: E402

# Its input is 64 GiB.
REFERENCE = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2

def get_inputs():
    return [torch.rand(2**30, 16)]

def get_init_inputs():
    return []
"""


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch, step=1)


def square(x):
    return x * x


def test_each_contender_is_timed_at_each_shape(clock, monkeypatch):
    seen = set()

    def slower(seconds):
        def call(x):
            clock.now += seconds
            seen.add((seconds, *x.shape, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")))
            return x * x

        return call

    monkeypatch.setattr(torch, "compile", lambda function, dynamic: slower(7))
    with torch.autocast("cpu"):
        result = bench_kernel(
            slower(3), square, torch.randn(4, 8), shapes=[(2, 8), {"x[1]": 32}], compile=True
        )
    assert [(x.shape, x.bytes, x.flops) for x in result.rows] == [
        ("2x8", 128, 16),
        ("x[1]=32", 1024, 128),
    ]
    assert result.rows[1].ratio("reference") == [1 / 4] * 3
    assert result.rows[1].ratio("torch.compile") == [2] * 3
    assert {x[1:] for x in seen if x[0] == 7} == {(2, 8, False, False), (4, 32, False, False)}


def test_a_fault_at_one_shape_leaves_no_figure():
    def faulty(x):
        return x * x * (1 + 0.01 * (len(x) == 3))

    result = bench_kernel(faulty, square, torch.randn(4, 8), shapes=[(2, 8), (3, 8)])
    assert not result.ok and not result.rows
    assert "not timed" in str(result) and "call: x[3, 8]" in str(result)


def test_a_backward_pass_is_checked_before_it_is_timed():
    result = bench_kernel(lambda x: x * x.detach(), square, torch.randn(4, 8), backward=True)
    assert not result.ok and [x.check for x in result.report.failures] == ["gradient"]


def test_a_module_is_timed_with_its_gradients_and_left_as_it_was():
    class Counting(torch.nn.Linear):
        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    reference, candidate = torch.nn.Linear(5, 7, bias=False), Counting(5, 7, bias=False)
    candidate.register_buffer("calls", torch.zeros(()))
    gradients = []
    candidate.weight.register_hook(gradients.append)
    [row] = bench_kernel(candidate, reference, torch.randn(3, 5), backward=True).rows
    assert (row.shape, row.bytes, row.flops) == ("input=3x5", 8 * (15 + 35 + 21), 3 * 2 * 3 * 5 * 7)
    assert gradients and candidate.weight.grad is None and candidate.calls == 0


def test_an_untraced_reference_has_no_count_of_arithmetic():
    def branching(x):
        return x * x if x.abs().sum() >= 0 else x

    result = bench_kernel(square, branching, torch.randn(4, 8))
    assert [(x.bytes, x.flops) for x in result.rows] == [(256, None)]
    assert "untraced, so there is no count" in str(result)


def test_a_step_that_is_too_large_to_check_is_refused():
    def spread(x):
        return (x[:, None] - x).abs().sum(1)

    with pytest.raises(go.GraphOpsError, match="needs about 64 GiB"):
        bench_kernel(spread, spread, torch.randn(8), shapes=[(32768,)])


@pytest.mark.full
def test_torch_compile_runs():
    result = bench_kernel(square, square, torch.randn(4, 8), compile=True, backward=True)
    assert [*result.rows[0].seconds] == ["kernel", "reference", "torch.compile"]


@pytest.fixture
def bench(folder):
    def bench(result, *flags, reference=REFERENCE):
        (folder / "ref.py").write_text(reference)
        kernel = reference.replace("Model", "ModelNew").replace("x * 2", result)
        (folder / "new.py").write_text(kernel)
        return main(["bench", "--reference", "ref.py", "--kernel", "new.py", *flags])

    return bench


def test_a_file_is_cut_only_if_it_does_not_fit(bench, capsys):
    # 1/256 GiB has room for 65,536 elements.
    assert bench("x + x", "--memory", str(1 / 256), "--dtype", "bfloat16") == 0
    output = capsys.readouterr().out
    assert "x=4096x16" in output and "were cut: 1073741824 to 4096" in output
    assert "new against ref on cpu, bfloat16, forward" in output
    assert bench("x + x", reference=REFERENCE.replace("2**30", "100")) == 0
    output = capsys.readouterr().out
    assert "x=100x16" in output and "cut" not in output


def test_a_size_that_the_model_shares_is_cut_too(bench, capsys):
    shared = REFERENCE.replace("2**30, 16", "1024, 1024").replace("return []", "return [1024]")
    shared = shared.replace(
        "    def forward",
        "    def __init__(self, n):\n        super().__init__()\n\n    def forward",
    )
    assert bench("x + x", "--memory", str(1 / 256), reference=shared) == 0
    assert "x=256x256" in capsys.readouterr().out


def test_a_file_that_fails_gets_no_plot(bench, folder, capsys):
    assert bench("x * 2.01", "--memory", "0.001", "--plot", "p.svg") == 1
    assert "grade: wrong" in capsys.readouterr().out and not (folder / "p.svg").exists()
