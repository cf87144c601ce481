"""A persistable variable that each run extends."""

import numpy as np
import pytest

import graphops as go
from graphops._runtime.scope import global_scope

o = go.ops
EMPTY = np.zeros((2, 0, 3), "float32")


def cache_of(main):
    return main.global_block().create_var("cache", [2, -1, 3], "float32", persistable=True)


def rows(count, seed):
    return np.random.default_rng(seed).integers(9, size=(2, count, 3)).astype("float32")


def test_it_has_the_value_of_a_plain_concatenation(main, place):
    cache, new = cache_of(main), go.data("new", [2, -1, 3])
    before = o.sum(cache.reshape([-1]))
    joined = o.concat([cache, new], axis=-2)
    # This reads the old value after the new one has been written.
    late = o.sum(cache.reshape([-1]))
    o.assign(joined, out=cache)
    executor, expected, fetched = go.Executor(place), EMPTY, []
    global_scope()["cache"] = expected
    for seed, count in enumerate([2, 2, 0, 2, 10, 2, 2]):
        feed = {"new": rows(count, seed)}
        *sums, value = executor.run(feed=feed, fetch_list=[before, late, cache])
        assert sums == [expected.sum()] * 2
        expected = np.concatenate([expected, feed["new"]], 1)
        fetched.append((value, global_scope()["cache"], expected))
    for *values, expected in fetched:
        for value in values:
            np.testing.assert_array_equal(value, expected, strict=True)
            assert value.flags.c_contiguous


def test_it_is_seldom_moved(main):
    cache = cache_of(main)
    o.concat([cache, go.data("new", [2, 1, 3])], axis=1, out=cache)
    executor, stores = go.Executor("cpu"), []
    global_scope()["cache"] = EMPTY
    for seed in range(300):
        executor.run(feed={"new": rows(1, seed)})
        stores.append(global_scope()._values["cache"][1].store)
    assert len(set(map(id, stores))) < 16 and stores[-1].shape[1] <= 1.25 * 300
    expected = np.concatenate([rows(1, seed) for seed in range(300)], 1)
    np.testing.assert_array_equal(global_scope()["cache"], expected)


def test_a_failed_run_adds_nothing_and_other_programs_can_use_it(main, tmp_path):
    cache, index = cache_of(main), go.data("index", [1], "int64")
    o.concat([cache, go.data("new", [2, 1, 3])], axis=1, out=cache)
    picked, executor = o.gather(cache, index, axis=1), go.Executor("cpu")
    global_scope()["cache"] = rows(3, 0)
    executor.run(feed={"new": rows(1, 1), "index": [0]}, fetch_list=[picked])
    with pytest.raises(IndexError, match="index 5 is out of range for an axis of size 5"):
        executor.run(feed={"new": rows(1, 2), "index": [5]}, fetch_list=[picked])
    expected = np.concatenate([rows(3, 0), rows(1, 1)], 1)

    go.save(tmp_path, main)
    go.load(tmp_path, loaded := go.Scope())
    np.testing.assert_array_equal(loaded["cache"], expected)
    with go.program_guard(other := go.Program()):
        doubled = cache_of(other) * 2
    np.testing.assert_array_equal(executor.run(other, fetch_list=[doubled])[0], 2 * expected)


@pytest.fixture
def decoder(main):
    past, x = go.data("past", [2, -1, 3]), go.data("x", [2, -1, 3])
    present = o.concat([past, x], axis=1, out="present")
    y = o.softmax(x @ present.transpose([0, 2, 1])) @ present
    return go.Model(main, go.Scope(), [x, past], [y, present])


def test_a_model_can_keep_its_past(decoder):
    kept, past = decoder.with_state({"past": "present"}), EMPTY
    assert (kept.inputs, kept.outputs) == (["x"], decoder.outputs[:1])
    kept.scope["past"] = past
    for seed, count in enumerate([14, 1, 1, 1]):
        expected, past = decoder.run([rows(count, seed), past], "reference")
        np.testing.assert_allclose(kept.run([rows(count, seed)])[0], expected, 1e-5, 1e-6)
    np.testing.assert_array_equal(kept.scope["past"], past)


def test_state_must_pair_an_input_with_an_output(decoder):
    with pytest.raises(ValueError, match="unknown input 'pats'"):
        decoder.with_state({"pats": "present"})
    with pytest.raises(ValueError, match="unknown output 'x'"):
        decoder.with_state({"past": "x"})
    with pytest.raises(go.GraphOpsError, match="state must be a dict"):
        decoder.with_state(["past"])
