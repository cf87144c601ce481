"""A kernel that multiplies by a float32 ratio lands just beside a pixel that the op hits."""

import numpy as np
import pytest
from planted import Kernel
from verdicts import normal, verdict_on

import graphops as go
from graphops import formula as f

# In float32, 7 * (31 / 7) is under 31. And 11 * (58 / 22) is over 29.
DOWN, UP = (32, 8), (59, 23)


def positions(length, count):
    return np.float32((length - 1) / (count - 1)) * np.arange(count, dtype="float32")


def weights(length, count, shift=0):
    at = positions(length, count) - np.float32(shift)
    return np.maximum(1 - np.abs(at[:, None] - np.arange(length, dtype="float32")), 0)


def verdicts(op_type, sizes, dtype, shift=0):
    def resized(x, matrices):
        x = x.astype("float32")
        for matrix in matrices:
            x = np.moveaxis(x, 2, -1) @ matrix
        return x.astype(dtype)

    def forward(X, **_):
        return resized(X, [weights(*pair, shift).T for pair in sizes])

    def backward(g, **_):
        return resized(g, [weights(*pair, shift) for pair in sizes])

    attrs = dict(zip(["out_w", "out_h", "out_d"], [count for _, count in reversed(sizes)]))
    x = normal((2, 3 if sizes[1:] else 300, *(length for length, _ in sizes)))
    kernels = Kernel(op_type, dtype, forward), Kernel(f"{op_type}_grad", dtype, backward)
    return [verdict_on(kernel, attrs, X=x) for kernel in kernels]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op_type", "sizes"),
    [
        ("linear_interp_v2", [DOWN]),
        ("bilinear_interp_v2", [DOWN, UP]),
        ("trilinear_interp_v2", [DOWN, UP, DOWN]),
    ],
)
def test_a_position_may_be_rounded_into_either_cell(op_type, sizes, dtype):
    for verdict in verdicts(op_type, sizes, dtype):
        assert (verdict.problem, verdict.grade, verdict.unjudged) == ("", "accurate", 0)


def test_a_position_that_is_further_off_than_its_rounding_fails():
    for verdict in verdicts("linear_interp_v2", [DOWN], "float32", shift=1e-4):
        assert verdict.grade == "wrong"


def test_another_nearest_pixel_is_still_wrong():
    def forward(X, **_):
        return X[..., (positions(*DOWN) * 2).astype(int)]

    attrs = {"out_h": 1, "out_w": 8, "align_corners": False, "scale": (1, 7 / 62)}
    x = normal((1, 1, 1, 71))
    verdict = verdict_on(Kernel("nearest_interp_v2", "float32", forward), attrs, X=x)
    assert (verdict.grade, verdict.mismatch.index[-1], verdict.mismatch.count) == ("wrong", 7, 1)


@go.op(samples=[go.sample((32,))])
def unclamped_resize(x):
    at = f.cast(f.arange(8) + 7, f.float64) * 31 / 7
    return f.take(x, 62 - f.cast(at, f.int64), 0)


def test_a_cell_beyond_the_edge_does_not_stop_the_check():
    kernel = Kernel("unclamped_resize", "float32", lambda X, **_: X[:8])
    assert verdict_on(kernel, X=normal(32)).grade == "wrong"


def position(x, number=float):
    for factor in (1.015625, 1.03125, 0.984375, 1.0625, 0.96875):
        x = x * number(factor)
    return x


@go.op(samples=[go.sample((32,))])
def signed_by_cell(x, *, period: int = 2):
    return f.where(f.floor(position(x)) % period == 0, x, -x)


@pytest.mark.parametrize("period", [2, 16])
@pytest.mark.parametrize(("shift", "grade"), [(0, "imprecise"), (0.25, "wrong")])
def test_roundings_that_add_up_may_turn_a_floor(period, shift, grade):
    def forward(X, storage, **_):
        cell = np.floor(position(X.astype(storage), np.dtype(storage).type) + shift)
        return np.where(cell % period == 0, X, -X)

    kernel = Kernel("signed_by_cell", "float16", forward)
    assert verdict_on(kernel, {"period": period}, X=100 * normal(20000)).grade == grade
