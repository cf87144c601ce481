"""The two float8 types: their values, their checks, and their ways in and out."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphops as go
from graphops import formula as f
from graphops.testing import check_op

E4M3, E5M2 = f.FLOAT8
nan, inf = np.nan, np.inf
each_dtype = pytest.mark.parametrize("dtype", f.FLOAT8, ids=str)


@pytest.mark.parametrize(
    ("dtype", "x", "expected"),
    [
        (E4M3, [288, 320, 1.0625, 1.1875, 1.0625 + 1e-12], [288, 320, 1, 1.25, 1.125]),
        (E4M3, [2**-10, 3 * 2**-10, 464, 465, -inf], [0, 2**-8, 448, nan, nan]),
        (E5M2, [1.125, 1.375, 2**-16, 61439, -61440, nan], [1, 1.5, 2**-16, 57344, -inf, nan]),
    ],
)
def test_a_cast_rounds_once_to_nearest_even(place, dtype, x, expected):
    out = go.run_op("cast", {"X": np.array(x)}, {"out_dtype": dtype.name}, place)["Out"]
    assert out.dtype == dtype
    assert_array_equal(out.astype(float), expected)


CASTS = {
    "overflowing": (lambda x: x, True),
    "saturating": (lambda x: np.clip(x, -448, 448), True),
    "saturating from 256 on": (lambda x: np.where(abs(x) >= 256, np.sign(x) * 448, x), False),
    "rounding halves up": (lambda x: np.nextafter(x, 2 * x), False),
    "flushing subnormals": (lambda x: np.where(abs(x) < 2**-6, 0, x), False),
    "overflowing to zero": (lambda x: np.where(abs(x) > 464, 0, x), False),
    "overflowing to the other sign": (lambda x: np.where(x < -464, 448, x), False),
}


@pytest.mark.parametrize("kind", CASTS)
def test_the_checker_tells_right_casts_from_wrong_ones(kind):
    (before, is_right), device = CASTS[kind], go.CustomPlace("converter")

    @device.kernel("cast", dtypes=["float32"])
    def cast(inputs, outputs, attrs):
        x, dtype = inputs["X"], attrs["out_dtype"]
        with np.errstate(over="ignore"):
            return {"Out": (before(x) if dtype == E4M3 else x).astype(dtype)}

    report = check_op("cast", device, ["float32"], cases="out_dtype=*", backward=False)
    failed = [result.case for result in report.failures]
    assert failed == ([] if is_right else ["out_dtype=float8_e4m3fn,every-float8"]), report


@pytest.mark.parametrize(("dtypes", "status"), [(["float32"], "skip"), (["float32", E5M2], "fail")])
def test_only_a_place_that_claims_float8_must_cast_to_it(dtypes, status):
    device = go.CustomPlace("plain")

    @device.kernel("cast", dtypes=dtypes)
    def cast(inputs, outputs, attrs):
        raise KeyError(attrs["out_dtype"])

    report = check_op("cast", device, ["float32"], cases="*e5m2*", backward=False)
    assert [result.status for result in report.results] == [status]


def test_a_kernel_that_names_no_dtypes_claims_none_of_the_opt_in_ones():
    device = go.CustomPlace("copier")
    device.kernel("assign")(lambda inputs, outputs, attrs: {"Out": inputs["X"]})
    assert device.supported_dtypes("assign") == f.ALL


@each_dtype
def test_an_op_that_names_it_passes_its_check(dtype, place):
    @go.op(inputs=["X", "Y"], dtypes=[dtype], samples=[go.sample((3, 7), (7, 2))])
    def squashed(x: f.Tensor, y: f.Tensor) -> f.Tensor:
        return 200 * f.tanh(f.matmul(x, y)) + 300

    squashed.reference(lambda x, y: 200 * np.tanh(x @ y) + 300)
    report = check_op("squashed", place, cases=["sample0", "thousands", "nan-tail"])
    assert report.ok, report


@each_dtype
def test_other_ops_and_promotion_refuse_it(dtype):
    with pytest.raises(go.GraphOpsError, match=dtype.name):
        go.run_op("abs", {"X": np.ones(2, dtype)})
    with pytest.raises(go.GraphOpsError, match="no common dtype"):
        f.result_type(f.full((), 1, dtype), f.full((), 1, "float32"))


@each_dtype
def test_a_parameter_is_saved_bit_for_bit(dtype, main, tmp_path):
    every = np.arange(256, dtype=np.uint8)
    w = main.global_block().create_parameter("w", [256], dtype)
    go.global_scope()["w"] = every.view(dtype)
    out = go.ops.reshape(w, shape=[16, 16])
    go.save(tmp_path, main)
    with go.scope_guard(go.Scope()):
        [got] = go.Executor().run(go.load(tmp_path), fetch_list=[out.name])
    assert got.dtype == dtype
    assert_array_equal(got.view(np.uint8).ravel(), every)


@each_dtype
@pytest.mark.parametrize("place", ["cpu", "torch:cpu"])
def test_a_pytorch_tensor_is_fed(dtype, place):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    x = torch.tensor([[1.5, -96], [2**-8, 0]]).to(getattr(torch, dtype.name))
    out = go.run_op("assign", {"X": x.T}, place=place)["Out"]
    assert out.dtype == dtype
    assert out.astype(float).tolist() == [[1.5, 2**-8], [-96, 0]]
