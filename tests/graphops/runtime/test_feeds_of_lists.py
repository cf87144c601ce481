"""Lists and scalars reach a kernel with the values that they hold, or not at all."""

import numpy as np
import pytest

import graphops as go

BITS = np.uint16([16256, 16384])


def fed(value, dtype):
    x = go.data("x", [-1] * np.ndim(value), dtype)
    return go.Executor("reference").run(feed={"x": value}, fetch_list=x)[0]


@pytest.mark.parametrize(
    ("value", "dtype", "right"),
    [
        ([BITS], "bfloat16", [[1, 2]]),
        ([BITS, [1, 2]], "bfloat16", [[1, 2], [1, 2]]),
        ([[BITS[0], 3], (0.5, BITS[1])], "bfloat16", [[1, 3], [0.5, 2]]),
        ([np.float64([0.5, 2]), [1, 2]], "float32", [[0.5, 2], [1, 2]]),
        ([2**53 + 1, 2.0], "int64", [2**53 + 1, 2]),
        ([np.int64([2**53 + 1]), [2.0]], "int64", [[2**53 + 1], [2]]),
        ([2**63 - 1, -(2.0**63)], "int64", [2**63 - 1, -(2**63)]),
        ([2**64 - 1, 1], "uint64", [2**64 - 1, 1]),
        ([2**64], "float64", [2.0**64]),
        (10**30, "float64", 1e30),
        (range(2), "bool", [False, True]),
        ([], "int8", []),
    ],
)
def test_a_list_keeps_its_values(value, dtype, right):
    got = fed(value, dtype)
    assert got.dtype.name == dtype and got.tolist() == right


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ([np.uint16([1, 2])], "float32", "bits of bfloat16"),
        ([np.uint16(1), 2], "int32", "bits of bfloat16"),
        ([2.0**63], "int64", "do not fit"),
        ([2**63], "int64", "do not fit"),
        ([-(2**63) - 1], "int64", "do not fit"),
        ([2**60, 0.5], "int64", "do not fit"),
        ([2**60, np.nan], "int64", "do not fit"),
        ([10**400], "float64", "too large"),
        ([None], "float32", "unsupported dtype"),
        (["1"], "float32", "unsupported dtype"),
        ([1j], "float32", "unsupported dtype"),
    ],
)
def test_a_list_that_would_change_is_refused(value, dtype, message):
    with pytest.raises(go.GraphOpsError, match=message):
        fed(value, dtype)


@pytest.mark.parametrize(
    ("value", "dtype", "right"),
    [
        ([np.float64([0.1, 1e300])], "float64", [[0.1, 1e300]]),
        ([BITS, [3, 4]], "bfloat16", [[1, 2], [3, 4]]),
        ([np.int8([1]), [300]], "int64", [[1], [300]]),
        ([np.int8([1]), [0.5]], "float32", [[1], [0.5]]),
        ([0.5, 2], "float32", [0.5, 2]),
        ([1e300], "float64", [1e300]),
    ],
)
def test_a_scope_takes_the_dtype_of_the_arrays_in_a_list(value, dtype, right):
    scope = go.Scope()
    scope["w"] = value
    assert scope["w"].dtype.name == dtype and scope["w"].tolist() == right


def test_integers_that_no_dtype_holds_do_not_become_floats():
    with pytest.raises(go.GraphOpsError, match="do not fit"):
        go.Scope()["w"] = [2**63, -1]


def test_bits_hold_in_run_op():
    assert go.run_op("sum", {"X": [[BITS], [BITS]]})["Out"].tolist() == [[2, 4]]
    assert go.run_op("abs", {"X": [[1, 2], BITS]})["Out"].tolist() == [[1, 2], [1, 2]]
