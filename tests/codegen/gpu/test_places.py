"""The GPU places as a user meets them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import graphops as go
from graphops._declare.registry import all_ops
from graphops.testing import check_op

X = np.arange(12, dtype="float32").reshape(3, 4)


def doubling():
    x = go.data("x", [-1, 4], "float32")
    return x + x


def test_arrays_can_stay_on_the_device(place):
    y, executor = doubling(), go.Executor(place)
    [once] = executor.run(feed={"x": X}, fetch_list=[y], return_numpy=False)
    assert place.holds(once)
    twice, fed = executor.run(feed={"x": once[1:]}, fetch_list=[y, "x"])
    np.testing.assert_array_equal(twice, 4 * X[1:])
    np.testing.assert_array_equal(fed, 2 * X[1:])
    np.testing.assert_array_equal(place.download(once), 2 * X)
    assert executor.run(feed={"x": X[:0]}, fetch_list=[y])[0].shape == (0, 4)


def test_an_unaligned_device_array_can_be_fed(eager_place):
    shifted = eager_place.upload(np.arange(13, dtype="float32"))[1:].reshape(3, 4)
    [y] = go.Executor(eager_place).run(feed={"x": shifted}, fetch_list=[doubling()])
    np.testing.assert_array_equal(y, 2 * (X + 1))


def test_a_device_array_is_refused_elsewhere(place):
    with pytest.raises(go.GraphOpsError, match=r"the feed for 'x'.*(another device|\.get\(\))"):
        go.Executor("reference").run(feed={"x": place.upload(X)}, fetch_list=[doubling()])


def test_a_profile_lists_the_kernels(place):
    [kernel] = go.Executor(place).profile(feed={"x": X}, fetch_list=[doubling()]).kernels
    assert (kernel.ops, kernel.work) == (["elementwise_add"], "map 12")


def test_a_bad_index_is_reported_as_on_the_cpu(place):
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 3"):
        go.run_op("gather", {"X": X, "Index": np.array([0, 7])}, place=place)


def test_the_executor_works_after_running_out_of_memory(place):
    y, executor = doubling(), go.Executor(place)
    huge = go.ops.expand(go.ops.reshape(y, shape=[1, 3, 4]), shape=[1 << 36, 3, 4])
    with pytest.raises(MemoryError, match="ran out of memory") as caught:
        executor.run(feed={"x": X}, fetch_list=[huge])
    assert isinstance(caught.value, go.GraphOpsError)
    np.testing.assert_array_equal(executor.run(feed={"x": X}, fetch_list=[y])[0], 2 * X)


def test_a_bad_device_index_lists_the_devices(place):
    for index in (-1, 99):
        with pytest.raises(go.GraphOpsError, match=f"no device {index}: 0 is "):
            type(place)(index)
    with pytest.raises(go.GraphOpsError, match="number of a device"):
        type(place)("first")


@pytest.mark.parametrize("place", ["opencl"], indirect=True)
def test_a_device_without_float64_says_so(place):
    place.target = replace(place.target, has_float64=False)
    assert "float32" in place.supported_dtypes("tanh")
    assert "float64" not in place.supported_dtypes("tanh")
    with pytest.raises(go.GraphOpsError, match="needs float64"):
        go.run_op("tanh", {"X": X.astype("float64")}, place=place)


def test_without_the_extras_source_is_shown_and_a_place_says_what_to_install():
    script = """
import sys
sys.modules["cupy"] = sys.modules["pyopencl"] = None
from graphops._cli import main
for name in ("cuda", "opencl"):
    main(["show", "softmax", "--target", name])
    main(["check", "softmax", "--place", name])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "__global__" in result.stdout and "__kernel" in result.stdout
    assert "graphops[cuda]" in result.stderr and "graphops[opencl]" in result.stderr


@pytest.mark.full
def test_offsets_past_32_bits(place):
    x = np.zeros((2, (1 << 30) + 8), "uint8")
    x[1, -3] = 5
    assert go.run_op("reduce_max", {"X": x}, {"dim": [1]}, place)["Out"].tolist() == [0, 5]


@pytest.mark.full
@pytest.mark.parametrize("op_type", all_ops())
def test_every_op_passes_its_checks(place, op_type):
    report = check_op(op_type, place)
    assert report.ok, report
