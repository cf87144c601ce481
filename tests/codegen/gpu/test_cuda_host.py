"""CUDAPlace's host code on a fake driver. This shows nothing about its kernels, or about CuPy."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_cupy import Driver
from ml_dtypes import bfloat16

import graphops as go
from graphops._cli import main as command
from graphops.testing import check_op
from graphops_codegen.gpu import cuda

X = np.arange(12, dtype="float32").reshape(3, 4)
CASES = ["sample0", "7to31", "0-d"]


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """Every kernel squares, and faults on the shape `driver.bad_shape`."""

    def square(x, out):
        driver.has_faulted = x.shape == driver.bad_shape
        np.square(x, out=out)

    def forget():
        for cached in (cuda._cupy, cuda._module, cuda._kernels_of):
            cached.cache_clear()

    driver = Driver(square)
    driver.bad_shape = None
    monkeypatch.setitem(sys.modules, "cupy", driver)
    monkeypatch.setenv("GRAPHOPS_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    forget()
    yield driver
    forget()


@pytest.fixture
def square(driver):
    y = go.ops.square(go.data("x", [-1, -1], "float32"))

    def square(x, index=0, **options):
        return go.Executor(go.CUDAPlace(index)).run(feed={"x": x}, fetch_list=[y], **options)[0]

    return square


def test_a_pinned_feed_may_be_refilled_as_soon_as_the_run_returns(driver, square):
    feed, results = driver.pinned(X.copy()), []
    for step in range(3):
        feed[...] = X + step
        results.append(square(feed, return_numpy=False))
    feed[...] = -1
    np.testing.assert_array_equal([y.get() for y in results], [(X + i) ** 2 for i in range(3)])


def test_runs_on_device_arrays_wait_for_nothing_and_keep_their_order(driver, square):
    y = square(square(go.CUDAPlace().upload(X), return_numpy=False), return_numpy=False)
    assert len(driver.stream.work) == 2
    np.testing.assert_array_equal(y.get(), X**4)


def test_work_follows_the_callers_on_the_current_stream(driver, square):
    with driver.cuda.Stream():
        x = driver.ndarray(X.shape, X.dtype)
        x.set(X)
        np.testing.assert_array_equal(square(x), X**2)
    assert not driver.stream.work


@pytest.mark.parametrize("index", [np.s_[:, ::2], np.s_[1:]])
def test_a_strided_or_unaligned_array_is_copied_first(square, index):
    x = X.reshape(4, 3)
    np.testing.assert_array_equal(square(go.CUDAPlace().upload(x)[index]), x[index] ** 2)


def test_a_place_uses_its_own_device_and_restores_the_callers(driver, square):
    y = square(X, 1, return_numpy=False)
    assert (y.data.device_id, driver.devices) == (1, [0])
    with pytest.raises(go.GraphOpsError, match="another device"):
        square(y, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", bfloat16])
@pytest.mark.parametrize("trans_x", [False, True])
@pytest.mark.parametrize("trans_y", [False, True])
def test_cublas_is_asked_for_the_right_product(driver, dtype, trans_x, trans_y):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-3, 4, shape) for shape in [(2, 3, 5), (2, 5, 4)])
    feeds = {"X": x.mT if trans_x else x, "Y": y.mT if trans_y else y}
    # A half product is summed in float32, into the arena, and a kernel rounds it.
    driver.kernel = lambda arena, out: np.copyto(
        out, arena[: 4 * out.size].view("float32").reshape(out.shape), "unsafe"
    )
    attrs = {"trans_x": trans_x, "trans_y": trans_y}
    inputs = {slot: value.astype(dtype) for slot, value in feeds.items()}
    got = go.run_op("matmul_v2", inputs, attrs, go.CUDAPlace())["Out"]
    np.testing.assert_array_equal(got.astype(int), x @ y)


def test_running_out_of_memory_does_not_stick(driver, square):
    driver.largest = X.nbytes
    with pytest.raises(MemoryError, match="ran out of memory"):
        square(np.tile(X, 2))
    np.testing.assert_array_equal(square(X), X**2)


def test_a_fault_shows_at_the_next_wait_and_says_that_it_is_final(driver, square):
    driver.bad_shape = X.shape
    y = square(X, return_numpy=False)
    for call in (lambda: go.CUDAPlace().download(y), lambda: square(X[:1])):
        with pytest.raises(go.GraphOpsError, match=r"IllegalAddress.*until the process restarts"):
            call()


@pytest.mark.skipif(sys.platform == "darwin", reason="only a forked child has the fake driver")
def test_graphops_check_fails_only_the_case_that_faults(driver):
    driver.bad_shape = (3, 7)
    arguments = ["check", "square", "--place=cuda", "--dtype=float32", "--dtype=float64"]
    command([*arguments, *(f"--case={x}" for x in CASES), "--forward-only", "--report=r.json"])
    results = json.loads(Path("r.json").read_text())["results"]
    assert sorted((r["case"], r["status"]) for r in results) == sorted(
        2 * [("sample0", "fail"), ("7to31", "pass"), ("0-d", "pass")]
    )


def test_check_op_blames_no_later_kernel(driver):
    driver.bad_shape = (3, 7)
    report = check_op("square", "cuda", ["float32", "float64"], cases=CASES, backward=False)
    assert [r.status for r in report.results] == ["fail"] + 5 * ["skip"]
    [failure] = check_op("square", "cuda", "float32", cases=CASES, backward=False).failures
    assert failure.reason.startswith("the device had stopped working before this case")
