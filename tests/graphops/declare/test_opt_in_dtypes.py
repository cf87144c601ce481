"""uint32 and uint64, which an op gets only by naming them. Python's integers are the reference."""

import itertools

import numpy as np
import pytest

import graphops as go
from graphops import formula as f
from graphops.formula import Tensor
from graphops.testing import check_op

pytestmark = pytest.mark.parametrize("dtype", ["uint32", "uint64"])

HALVE = """
#include <graphops.h>
const char *halve_kernel(const go_call *call) {
  if (call->inputs->dtype != CODE) return "another dtype";
  const TYPE *x = call->inputs->data;
  for (int64_t i = 0; i < call->inputs->size; i++) ((TYPE *)call->outputs->data)[i] = x[i] / 2;
  return NULL;
}
"""


def edges(dtype):
    most = int(np.iinfo(dtype).max)
    return [most, 0, 1, most // 2 + 2, 7, most // 2, most - 1]


def declare_halve(dtype):
    @go.op(inputs="X", dtypes=[dtype], grad=False, samples=[go.sample((3, 7))])
    def halve(x: Tensor) -> Tensor:
        return x // 2

    @halve.reference
    def _(x):
        return x >> 1

    return halve


def test_an_op_that_does_not_name_it_refuses_it(dtype):
    assert dtype not in f.ALL
    with pytest.raises(go.GraphOpsError, match=dtype):
        go.run_op("abs", {"X": np.ones(2, dtype)})


def test_an_op_that_names_it_passes_its_check(dtype, place):
    declare_halve(dtype)
    report = check_op("halve", place)
    assert report.ok, report


@pytest.mark.parametrize("is_signed", [False, True])
def test_a_c_kernel_fails_if_it_takes_the_top_bit_for_a_sign(dtype, is_signed):
    declare_halve(dtype)
    c_type = f"{dtype.removeprefix('u') if is_signed else dtype}_t"
    device = go.CustomPlace("unsigned")
    source = HALVE.replace("TYPE", c_type).replace("CODE", f"GO_{dtype.upper()}")
    device.c_kernel("halve", [dtype], source=source)
    report = check_op("halve", device)
    assert report.ok != is_signed, report


def test_arithmetic_is_exact_over_the_whole_range(dtype, place):
    most = int(np.iinfo(dtype).max)

    @go.op(inputs=["X", "Y"], dtypes=[dtype], grad=False)
    def several(x: Tensor, y: Tensor) -> list[Tensor]:
        return [x * y, x // y, x % y, x < y, x ^ (most - 2), f.min(x), f.max(x), f.argsort(x)]

    pairs = [(a, b) for a, b in itertools.product(edges(dtype), repeat=2) if b]
    x, y = np.array(pairs, dtype).T
    results = go.run_op("several", {"X": x, "Y": y}, place=place)["Out"]
    assert [out.tolist() for out in results] == [
        [a * b % (most + 1) for a, b in pairs],
        [a // b for a, b in pairs],
        [a % b for a, b in pairs],
        [a < b for a, b in pairs],
        [a ^ (most - 2) for a, _ in pairs],
        0,
        most,
        sorted(range(len(pairs)), key=lambda i: pairs[i][0]),
    ]


def test_floats_saturate_at_its_range(dtype, place):
    @go.op(inputs="X", grad=False)
    def to_unsigned(x: Tensor) -> Tensor:
        return f.cast(x, dtype)

    most = int(np.iinfo(dtype).max)
    large = 3 * (most + 1) // 4
    x = np.float32([1.9, -1.9, large, most, np.inf, -np.inf, np.nan])
    out = go.run_op("to_unsigned", {"X": x}, place=place)["Out"]
    assert out.tolist() == [1, 0, large, most, most, 0, 0]


def test_a_saved_program_is_fed_a_list_exactly(dtype, main, tmp_path):
    out = declare_halve(dtype)(go.data("x", [-1], dtype))
    go.save(tmp_path, main)
    executor = go.Executor(go.ReferencePlace())
    [got] = executor.run(go.load(tmp_path), feed={"x": edges(dtype)}, fetch_list=[out.name])
    assert got.dtype == dtype
    assert got.tolist() == [x // 2 for x in edges(dtype)]
