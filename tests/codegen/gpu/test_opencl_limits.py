"""Devices that the OpenCL specification allows, played by the one that is present."""

import numpy as np
import pytest

import graphops as go
from graphops.testing import check_op
from graphops_codegen.gpu import opencl

pytestmark = pytest.mark.parametrize("place", ["opencl"], indirect=True)
cl = pytest.importorskip("pyopencl")
FLAGS = cl.device_fp_config


@pytest.fixture
def reporting(place, monkeypatch):
    """A place, with kernels of its own, on a device that reports these properties."""

    def reporting(**properties):
        for name, value in properties.items():
            monkeypatch.setattr(cl.Device, name, value)
        other = go.OpenCLPlace()
        other._kernels = {}
        return other

    return reporting


def checked(op, place, cases="sample0"):
    return check_op(op, place, "float32", cases=cases, backward=False)


def test_a_device_may_flush_subnormals_if_it_says_so(place, reporting):
    if not place.queue.device.single_fp_config & FLAGS.DENORM:
        pytest.skip("the device always flushes")
    hiding, honest = reporting(), reporting(single_fp_config=FLAGS.ROUND_TO_NEAREST | FLAGS.INF_NAN)
    for each in (hiding, honest):
        each._options += " -cl-denorms-are-zero"
    if go.run_op("square", {"X": np.float32([1e-20])}, place=hiding)["Out"]:
        pytest.skip("the device never flushes")
    assert [x.case for x in checked("square", hiding, ["sample0", "tiny"]).failures] == ["tiny"]
    report = checked("square", honest, ["sample0", "tiny"])
    assert report.ok and "may flush float32 subnormals" in str(report)


@pytest.mark.parametrize(("off", "is_sound"), [(14, True), (48, False)])
def test_pow_is_held_to_the_specifications_16_ulps(reporting, monkeypatch, off, is_sound):
    place = reporting()

    def load(built, name):
        skewed = built.replace(
            b"return pow(a, b)", b"return as_float(as_int(pow(a, b)) + %d)" % off
        )
        assert skewed != built
        return opencl.OpenCLPlace._load(place, skewed, name)

    monkeypatch.setattr(place, "_load", load)
    report = checked("elementwise_pow", place)
    assert report.ok == is_sound
    assert not is_sound or "its pow is held only to the 16 ulps it declares" in str(report)


@pytest.mark.parametrize(
    ("profile", "flags", "limits"),
    [
        ("FULL_PROFILE", FLAGS.CORRECTLY_ROUNDED_DIVIDE_SQRT, (None, None, 3)),
        ("FULL_PROFILE", 0, (2.5, 3, 3)),
        ("EMBEDDED_PROFILE", 0, (3, 4, 4)),
    ],
)
def test_the_limits_follow_the_profile_and_the_rounding(reporting, profile, flags, limits):
    place = reporting(profile=profile, single_fp_config=flags)
    for dtype, expected in (("float32", limits), ("float64", (None, None, 3))):
        assert (*map(place.ulps("sqrt", np.dtype(dtype)).get, ("div", "sqrt", "exp")),) == expected


@pytest.mark.parametrize(
    "op", ["bilinear_interp_v2", "nearest_interp_v2", "linspace", "randint", "randperm"]
)
def test_an_op_that_computes_in_float64_is_not_claimed_without_it(reporting, op):
    dtype = "int64" if op == "randint" else "float32"
    report = check_op(op, reporting(extensions=""), dtype, cases=["sample0", "*to0"])
    kernels = [r for r in report.results if r.check in ("forward", "gradient")]
    assert {r.status for r in kernels} == {"not implemented"}
    assert f"beyond the device: op {op}" in str(report) and "needs float64" in str(report)


def test_other_ops_still_pass_without_float64(reporting):
    assert checked("square", reporting(extensions="")).ok


def test_temporaries_are_split_among_buffers_of_the_largest_size(reporting, monkeypatch):
    limit, sizes = 64 * 64 * 4, []
    place, array = reporting(max_mem_alloc_size=limit), cl.array.Array

    class Measured(array):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            sizes.append(cl.MemoryObjectHolder.get_info(self.base_data, cl.mem_info.SIZE))

    monkeypatch.setattr(cl.array, "Array", Measured)
    x = go.data("x", [-1, 64], "float32")
    once = go.ops.cumsum(x, axis=1)
    twice = go.ops.cumsum(once, axis=1)
    y = go.ops.cumsum(twice, axis=1) - twice - once
    data = np.random.default_rng(0).integers(-4, 5, (64, 64)).astype("float32")
    [got] = go.Executor(place).run(feed={"x": data}, fetch_list=[y])
    sums = data.cumsum(1)
    np.testing.assert_array_equal(got, sums.cumsum(1).cumsum(1) - sums.cumsum(1) - sums)
    assert max(sizes) == limit and sum(sizes) >= 5 * limit
    with pytest.raises(MemoryError, match="needs 16,640 bytes, and the device allows 16,384"):
        place.upload(np.zeros((65, 64), "float32"))
