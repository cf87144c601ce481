import json
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import graphops as go

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FEEDS = {
    "list": VALUES.tolist(),
    "integer list": [[0, 1, 2], [3, 4, 5]],
    "column-major": np.asfortranarray(VALUES),
    "stepped": np.repeat(VALUES, 2, axis=1)[:, ::2],
    "reversed": VALUES[::-1].copy()[::-1],
    "read-only": np.broadcast_to(VALUES, (2, 3)),
    "unaligned": unaligned(VALUES),
    "byte-swapped": VALUES.astype(">f4"),
    "subclass": VALUES.view(np.recarray),
}


@pytest.mark.parametrize("form", FEEDS)
def test_any_form_of_array_is_an_ordinary_feed(form, main, place):
    out = go.ops.sum(go.data("x", [-1, 3]), dim=[1])
    assert go.Executor(place).run(main, {"x": FEEDS[form]}, [out])[0].tolist() == [3, 12]


def test_scalars_empty_tensors_and_bfloat16_bits_are_ordinary_feeds(main, place):
    fetches = [go.data("s", []) * 2, go.data("e", [-1, 3]) * 2, go.data("b", [1], "bfloat16") * 2]
    feed = {"s": 1.5, "e": np.zeros((0, 3), "float32"), "b": np.array([0x3FC0], np.uint16)}
    s, e, b = go.Executor(place).run(main, feed, fetches)
    assert (type(s), s.shape, s.item(), e.shape) == (np.ndarray, (), 3, (0, 3))
    assert (b.dtype, b.item()) == (ml_dtypes.bfloat16, 3)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r"no value for 'x', int32\[-1, 2\], declared at .*test_executor.py.* op tanh"),
        ({"X": [[1, 2]]}, "unknown feed 'X'; did you mean 'x'"),
        ({"x": [1, 2]}, r"is int32\[2\], which does not match 'x', int32\[-1, 2\].* op tanh"),
        ({"x": np.ones((1, 2))}, r"is float64\[1, 2\], which does not match"),
        ({"x": [[1.5, 2]]}, "do not fit int32"),
        ({"x": [[2**40, 2]]}, "do not fit int32"),
        ({"x": [[1, 2], [3]]}, "cannot make an array"),
        ({"x": None}, "unsupported dtype"),
        ({"x": [[1, 2]], "tanh_0.Out": [[1, 2]]}, "cannot feed 'tanh_0.Out'"),
    ],
)
def test_a_wrong_feed_is_named(feed, message, main, place):
    out = go.ops.tanh(go.data("x", [-1, 2], "int32"))
    with pytest.raises(go.GraphOpsError, match=message):
        go.Executor(place).run(main, feed, [out])


def test_sizes_that_disagree_at_run_time_point_at_the_op(main, place):
    out = go.data("x", [-1]) + go.data("y", [-1])
    message = r"op elementwise_add: shapes \[2\] and \[3\] do not broadcast .*test_executor.py"
    with pytest.raises(ValueError, match=message):
        go.Executor(place).run(main, {"x": [1, 2], "y": [1, 2, 3]}, [out])


def test_only_what_is_fetched_needs_a_feed(main, place):
    wanted, _ = go.data("x", [1]) + 1, go.data("y", [1]) + 1
    assert go.Executor(place).run(main, {"x": [1]}, wanted)[0].tolist() == [2]


def test_an_op_added_after_a_run_takes_effect(main, place):
    x, executor = go.data("x", [1]), go.Executor(place)
    assert executor.run(main, {"x": [1]}, [x])[0].tolist() == [1]
    go.ops.add(x, x, out=x)
    assert executor.run(main, {"x": [1]}, [x])[0].tolist() == [2]


@pytest.mark.parametrize("size", [4, 100_000])
def test_fetched_arrays_belong_to_the_caller(size, main, place):
    x = go.data("x", [-1])
    y = x + 1
    fetches = [x, y, y, go.ops.assign(y), go.ops.reshape(y, shape=[2, -1]), go.ops.assign(x)]
    executor, fed = go.Executor(place), np.zeros(size, "float32")
    results = executor.run(main, {"x": fed}, fetches)
    arrays = [fed, *results]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    views = [result[1:] for result in results]
    del results, arrays
    for _ in range(3):
        executor.run(main, {"x": fed + 7}, fetches)
    assert [np.unique(view).tolist() for view in views] == [[0], [1], [1], [1], [1], [0]]


def counter(main, size):
    total = main.global_block().create_var("total", [size], "float32", persistable=True)
    go.global_scope()["total"] = np.zeros(size, "float32")
    return total


def test_persistable_variables_live_in_the_scope(main, place):
    total, executor = counter(main, 2), go.Executor(place)
    go.ops.add(total, go.data("x", [2]), out=total)
    [first] = executor.run(main, {"x": [1, 2]}, [total])
    executor.run(main, {"x": [1, 2]})
    assert first.tolist() == [1, 2]
    assert np.array(go.global_scope().find_var("total").get_tensor()).tolist() == [2, 4]
    with pytest.raises(ValueError, match="run the startup program"):
        executor.run(main, {"x": [1, 2]}, scope=go.Scope())


def test_an_update_that_reads_other_positions_sees_the_old_values(main, place):
    total = counter(main, 9000)
    go.global_scope()["total"] = start = np.arange(9000, dtype="float32")
    before = total * 2
    go.ops.add(go.ops.flip(total, axis=[0]), before, out=total)
    [doubled] = go.Executor(place).run(main, {}, [before])
    np.testing.assert_array_equal(go.global_scope()["total"], start[::-1] + 2 * start)
    np.testing.assert_array_equal(doubled, 2 * start)


def test_a_failed_run_changes_no_parameter(main, place):
    total = counter(main, 2)
    go.ops.add(total, go.data("x", [2]), out=total)
    picked = go.ops.gather(total, go.data("i", [1], "int64"))
    with pytest.raises(IndexError, match=r"op gather: index 5 is out of range"):
        go.Executor(place).run(main, {"x": [1, 2], "i": [5]}, [picked])
    assert go.global_scope()["total"].tolist() == [0, 0]


def test_memory_that_cannot_be_had_is_an_error(main, place):
    out = go.ops.fill_constant(shape=[2**47])
    with pytest.raises(go.GraphOpsError, match="out of memory"):
        go.Executor(place).run(main, {}, [out])


def test_threads_share_an_executor(main, place):
    out, executor = go.ops.sum(go.data("x", [-1, 500]) * 2, dim=[1]), go.Executor(place)

    def run(n):
        return executor.run(main, {"x": np.full((300 + n % 3, 500), n, "float32")}, [out])[0]

    with ThreadPoolExecutor(4) as threads:
        for n, result in enumerate(threads.map(run, range(100))):
            assert (result == 1000 * n).all()


def test_the_profile_names_each_kernels_ops_and_why_it_is_apart(main, tmp_path):
    x = go.data("x", [8, 8])
    out = go.ops.sum(go.ops.softmax(go.ops.tanh(x)), dim=[0])
    profile = go.Executor(go.CPUPlace()).profile(main, {"x": np.eye(8, dtype="float32")}, [out])
    assert [kernel.ops[-1] for kernel in profile.kernels] == ["softmax", "reduce_sum"]
    assert "reduces other axes" in str(profile).splitlines()[2]
    profile.save_chrome_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["name"], second["ts"]) == ("tanh, softmax", first["dur"])


def test_a_variable_made_persistable_after_a_run_is_kept(main):
    y = go.data("x", [2, 3]) * 2
    executor, scope = go.Executor("reference"), go.Scope()
    executor.run(main, {"x": VALUES}, [y], scope=scope)
    assert y.name not in scope
    y.persistable = True
    executor.run(main, {"x": VALUES}, [y], scope=scope)
    np.testing.assert_array_equal(scope[y.name], VALUES * 2)
