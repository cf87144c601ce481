"""Shapes, slices and constant tensors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go
from graphops import ops

CASES = {
    "reshape": (
        lambda x: ops.reshape(x, shape=[0, 3, 2]),
        lambda x: x.reshape(-1, 3, 2),
        (-1, 3, 2),
    ),
    "tile": (lambda x: ops.tile(x, repeat_times=[2, 2]), lambda x: np.tile(x, (2, 2)), (-1, 12)),
    "roll": (lambda x: ops.roll(x, shifts=2, axis=0), lambda x: np.roll(x, 2, 0), (-1, 6)),
    "slice": (lambda x: ops.slice(x, axes=0, starts=1, ends=3), lambda x: x[1:3], (-1, 6)),
    "split": (lambda x: ops.split(x, sections=[2, -1], axis=1)[1], lambda x: x[:, 2:], (-1, 4)),
    "shape": (ops.shape, lambda x: np.int32(x.shape), (2,)),
}


@pytest.mark.parametrize(("build", "expected", "shape"), CASES.values(), ids=CASES)
def test_one_program_serves_every_batch(place, build, expected, shape):
    y, executor = build(go.data("x", [-1, 6])), go.Executor(place)
    assert y.shape == shape
    for batch in (5, 1, 0):
        x = np.arange(batch * 6, dtype="float32").reshape(batch, 6)
        assert_array_equal(executor.run(None, {"x": x}, [y])[0], expected(x), strict=True)


def test_the_gradient_of_a_slice_of_an_empty_batch(place):
    inputs = {"Input": np.ones((0, 6)), "Out@GRAD": np.ones((0, 2))}
    grads = go.run_op("slice_grad", inputs, {"axes": [1], "starts": [0], "ends": [2]}, place)
    assert grads["Input@GRAD"].shape == (0, 6)


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (5, 0, -2, [5, 3, 1]),
        (5, 0, 1, []),
        (0.0, 1.0, 0.25, [0, 0.25, 0.5, 0.75]),
        (2**60, 2**60 + 3, 2, [2**60, 2**60 + 2]),
    ],
)
def test_range(place, start, end, step, expected):
    out = go.run_op("range", {"Start": start, "End": end, "Step": step}, place=place)["Out"]
    assert out.tolist() == expected


@pytest.mark.parametrize(("end", "step"), [(1.0, 0.0), (np.inf, 1.0), (1.0, np.nan), (1e30, 1.0)])
def test_an_endless_range_is_refused(place, end, step):
    with pytest.raises(go.GraphOpsError, match=r"op range: .*(cannot count|too large)"):
        go.run_op("range", {"Start": 0.0, "End": end, "Step": step}, place=place)


def test_linspace_ends_exactly_at_stop(place):
    inputs = {"Start": np.array(0.1), "Stop": np.array(0.9), "Num": 50}
    assert go.run_op("linspace", inputs, place=place)["Out"][[0, -1]].tolist() == [0.1, 0.9]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.reshape(x, shape=[5, -1]), r"cannot reshape \[4, 6\] to \[5, -1\]"),
        (lambda x: ops.reshape(x, shape=[4, 6, 0]), "has no axis"),
        (lambda x: ops.transpose(x, axis=[0, 0]), "not a permutation"),
        (lambda x: ops.squeeze(x, axes=[2]), "axis 2 is out of range"),
        (lambda x: ops.flatten(x, start_axis=1, stop_axis=0), "comes after"),
        (lambda x: ops.stack([x, ops.flatten(x)]), "one shape"),
        (lambda x: ops.expand(x, shape=[-1, 4, 6]), "does not broadcast"),
        (lambda x: ops.expand(x, shape=[4]), "does not broadcast"),
        (lambda x: ops.tile(x, repeat_times=[2**40, 2**40]), "too large"),
        (lambda x: ops.roll(x, shifts=[1, 2]), "one shift per axis"),
        (lambda x: ops.split(x, num=3), "size 4 into 3 parts"),
        (lambda x: ops.split(x, sections=[1, 2]), r"into sections \[1, 2\]"),
        (lambda x: ops.split(x, sections=[5, -1]), "into sections"),
        (lambda x: ops.split(go.data("y", [-1]), num=2**40), "up to 65536 pieces"),
        (lambda x: ops.unstack(x, num=3), "num is 3"),
        (lambda x: ops.slice(x, axes=[0, 1], starts=[0], ends=[1]), "one start, end"),
        (lambda x: ops.slice(x, axes=0, starts=0, ends=2, decrease_axis=0), "cannot remove"),
        (lambda x: ops.strided_slice(x, axes=0, starts=0, ends=2, strides=0), "cannot be 0"),
        (lambda x: ops.pad(x, paddings=[0, 0, -1, 0]), "negative"),
        (lambda x: ops.fill_constant(value=300, dtype="int8"), "does not fit in int8"),
        (lambda x: ops.fill_constant(shape=[2**40, 2**40]), "too large"),
        (lambda x: ops.assign_value(shape=[3], values=[1, 2]), "cannot reshape"),
        (lambda x: ops.eye(num_rows=-2), "cannot have shape"),
    ],
)
def test_bad_input_is_refused(build, message):
    with pytest.raises(go.GraphOpsError, match=message):
        build(go.data("x", [4, 6]))


@pytest.mark.parametrize("batch", [0, 2])
def test_reshape_knows_the_rest_beside_a_kept_batch(batch, main, place):
    x = go.data("x", [-1, 3, 4])
    y = go.ops.reshape(x, shape=[0, -1, 2])
    assert y.shape == (-1, 6, 2)
    values = np.arange(batch * 12, dtype="float32").reshape(batch, 3, 4)
    [result] = go.Executor(place).run(main, {"x": values}, [y])
    np.testing.assert_array_equal(result, values.reshape(batch, 6, 2), strict=True)
    with pytest.raises(ValueError, match="cannot reshape"):
        go.ops.reshape(x, shape=[0, -1, 5])


@pytest.mark.parametrize(
    ("before", "shape", "after"),
    [((0, 3, 4), (3, 4, 0), (3, 4, 0)), ((0,), (2, 0), (2, 0)), ((0, 3, 4), (0, 0, 4), (0, 3, 4))],
)
def test_a_zero_is_a_size_where_keeping_one_cannot_fit(before, shape, after):
    result = go.run_op("reshape2", {"X": np.zeros(before)}, {"shape": shape}, "reference")
    assert result["Out"].shape == after
