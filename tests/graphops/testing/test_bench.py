"""Timing, counting, the roofline, the table and the plot, and `bench_op`."""

from itertools import groupby
from xml.etree import ElementTree

import numpy as np
import pytest
from bench_clock import Clock

import graphops as go
from graphops._cli import main
from graphops._declare.registry import find_op
from graphops.testing import bench_op
from graphops.testing._bench.benchmark import Benchmark
from graphops.testing._bench.roofline import Roofline, measure
from graphops.testing._bench.row import Row
from graphops.testing._bench.timing import Timed, interleaved
from graphops.testing._bench.work import Work
from graphops.testing._calls.invocation import Invocation
from graphops.testing._calls.report import Report

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return Clock(monkeypatch, step=1)


def queued(clock, seconds, log=None, name=""):
    """A device that returns at once, and works when it is waited for. Its first call compiles."""
    queue, cost = [], iter([100.0])

    def call():
        queue.append(next(cost, seconds))
        if log is not None:
            log.append(name)

    def wait():
        clock.now += sum(queue)
        queue.clear()

    clock.step = 0
    return Timed(call, wait)


def test_times_wait_for_the_device_and_leave_out_the_first_call(clock):
    log = []
    times = interleaved({"a": queued(clock, 1e-4, log, "a"), "b": queued(clock, 0.02, log, "b")})
    assert times == {"a": pytest.approx([1e-4] * 15), "b": pytest.approx([0.02] * 15)}
    # After the warm-ups come a b, b a, a b: 128 calls of a fill a batch, and one of b does.
    runs = [(name, len([*own])) for name, own in groupby(log)]
    assert runs[2:6] == [("a", 128), ("b", 2), ("a", 256), ("b", 2)]


def test_a_slow_call_gets_fewer_rounds(clock):
    assert interleaved({"a": queued(clock, 2)}) == {"a": [2] * 5}


def test_an_error_names_its_contender():
    with pytest.raises(go.GraphOpsError, match="b raised ZeroDivisionError"):
        interleaved({"a": Timed(list, list), "b": Timed(lambda: 1 / 0, list)})


def call(op_type, attrs=None, dtype="float32", **inputs):
    arrays = {k: [np.ones(x, dtype) if isinstance(x, tuple) else x] for k, x in inputs.items()}
    return Invocation(find_op(op_type), arrays, attrs or {})


def test_work_is_counted_as_by_hand():
    product = call("matmul_v2", X=(3, 5), Y=(5, 7))
    assert Work.of([product]) == (4 * (15 + 35 + 21), 2 * 3 * 5 * 7)
    gradient = product.backward(product.cotangents(np.random.default_rng(0)))
    assert Work.of([product, gradient]) == (2 * 4 * (15 + 35 + 21), 3 * 2 * 3 * 5 * 7)
    assert Work.of([call("elementwise_add", dtype="float16", X=(4, 6), Y=(6,))]) == (2 * 54, 24)
    assert Work.of([call("reduce_sum", {"dim": [1]}, X=(4, 6))]) == (4 * 28, 24)
    assert Work.of([call("transpose2", {"axis": [1, 0]}, X=(4, 6))]) == (4 * 48, 0)


def test_a_lookup_reads_only_its_rows():
    lookup = call("gather", X=(1000, 8), Index=np.array([1, 5, 7]))
    assert Work.of([lookup]) == (3 * 8 + 2 * 4 * 24, 0)


def test_a_step_that_the_gradient_repeats_counts_once():
    forward = call("exp", X=(10,))
    gradient = forward.backward(forward.cotangents(np.random.default_rng(0)))
    assert Work.of([forward, gradient]) == (4 * 4 * 10, 2 * 10)


def test_the_roofline_is_the_best_rate(clock):
    class Probes:
        name = "a toy"

        def copies(self, elements):
            yield queued(clock, 8 * elements / 5e9)

        def products(self, side, dtype):
            yield queued(clock, 2 * side**3 / (side * dtype.itemsize * 1e7))

    # A float32 product of side 512 takes 13 ms, and so is the last. In float16 it is slower.
    roofline = measure(Probes(), np.dtype("float16"))
    assert (roofline.bandwidth, roofline.flops) == pytest.approx((5e9, 512 * 4e7))
    assert "5.0 GB/s" in roofline.method and "512x512 float32" in roofline.method


def test_the_roofline_allows_the_longer_of_two_times():
    roofline = Roofline(10, 100, "")
    assert [roofline.seconds(Work(20, flops)) for flops in (100, 500, None)] == [2, 5, 2]
    assert Roofline(None, 100, "").seconds(Work(20, 100)) is None


def figures(name="new"):
    times = {name: [2e-3, 1e-3, 4e-3, 2e-3, 2e-3], "old": [2e-3, 2e-3, 12e-3, 8e-3, 10e-3]}
    tenth = {k: [x / 10 for x in own] for k, own in times.items()}
    rows = [Row("large", 8_000_000, 30_000_000, 1e-3, times), Row("small", 800, None, 1e-5, tenth)]
    return Benchmark(name, Report(()), rows, Roofline(8e9, 1e11, "by hand"))


def test_the_table():
    lines = [" ".join(line.split()) for line in str(figures()).splitlines()]
    assert lines[2:6] == [
        "shape time GB/s GFLOP/s of roofline speed-up of new",
        "large new 2 ms 4.00 15.00 50.0%",
        "old 8 ms 1.00 3.75 12.5% 3 (2 to 4)",
        "small new 200 us 0.00 - 5.0%",
    ]
    assert "roofline: by hand" in lines


def test_the_plot_is_in_order_of_size_and_its_text_stays_text(tmp_path):
    figures("<script>&").save_plot(tmp_path / "plot.svg")
    root = ElementTree.parse(tmp_path / "plot.svg").getroot()
    texts = [x.text for x in root.iter(f"{SVG}text")]
    assert "Speed-up of <script>&" in texts and texts.index("small") < texts.index("large")
    # The scale has 50 pixels a decade, from 100 ms down, and 0.2 ms is 2.7 decades below that.
    lines = [x.get("points").split() for x in root.iter(f"{SVG}polyline")]
    assert len(lines) == 4 and lines[0] == ["150.0,134.9", "450.0,84.9"]
    with pytest.raises(go.GraphOpsError, match="cannot write the plot"):
        figures().save_plot(tmp_path / "missing" / "plot.svg")


def with_tanh(place, fault=lambda x: 1):
    @place.kernel("tanh", dtypes=["float32"])
    def tanh(inputs, outputs, attrs):
        return {"Out": np.tanh(inputs["X"]) * fault(inputs["X"])}

    return place


def test_a_place_that_passes_is_timed(device):
    result = bench_op("tanh", with_tanh(device), shapes=[(4, 8), "X=16x8"])
    assert result.ok and result.report.ok
    assert [(x.shape, x.bytes, x.flops) for x in result.rows] == [
        ("4x8", 256, 32),
        ("X=16x8", 1024, 128),
    ]
    assert [*result.rows[0].seconds] == ["dev", "reference"]
    assert result.rows[0].least == 256 / (2 << 20)


@pytest.mark.parametrize("is_baseline", [False, True])
def test_a_fault_at_one_shape_leaves_no_figure(device, tmp_path, is_baseline):
    places = [with_tanh(device, lambda x: 1 + 0.01 * (len(x) == 16)), "reference"]
    own, other = places[::-1] if is_baseline else places
    result = bench_op("tanh", own, against=other, shapes=[(4, 8), (16, 8)])
    assert not result and not result.rows
    assert result.report.failures[0].reason in str(result) and "GB/s" not in str(result)
    with pytest.raises(go.GraphOpsError, match="nothing to plot"):
        result.save_plot(tmp_path / "plot.svg")


def test_a_skip_or_a_missing_kernel_is_no_pass(device):
    def declines(x):
        if len(x) == 16:
            raise NotImplementedError("too many rows")
        return 1

    with_tanh(device, declines)
    skipped = bench_op("tanh", device, shapes=[(4, 8), (16, 8)])
    assert not skipped.ok and "too many rows" in str(skipped)
    assert not bench_op("tanh", device, shapes=[(4, 8)], backward=True).ok


def test_the_command(folder, capsys):
    words = ["bench", "exp", "--shape", "4x8", "--against", "cpu", "--backward", "--plot", "p.svg"]
    assert main(words) == 0
    output = capsys.readouterr().out
    assert "exp on cpu, float32, forward and backward" in output and "cpu again" in output
    assert ElementTree.parse(folder / "p.svg").getroot().tag == f"{SVG}svg"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "name one op"),
        ("tanh", "give a shape"),
        ("tanh --shape four", "a shape is written as"),
        ("tanh --shape 4x8 --compile", "go with --reference"),
        ("tanh --shape 4x8 --plot p.png", "*.svg"),
        ("tanh --shape 4x8 --plot missing/p.svg", "cannot write"),
        ("tanh --shape 4x8 --memory nan", "memory must be"),
        ("softmax --shape 4x8 --dtype int32", "has the dtypes"),
        ("sign --shape 4x8 --dtype int32 --backward", "no gradient to time"),
        ("matmul_v2 --shape X=32768x2,Y=2x32768", "needs about 64 GiB, and the limit is 4"),
        ("tanh --kernel new.py", "take no op"),
    ],
)
def test_bad_input_is_refused(folder, capsys, words, cause):
    assert main(["bench", *words.split()]) == 2
    assert cause in capsys.readouterr().err
