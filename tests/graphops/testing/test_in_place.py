import numpy as np
import pytest

import graphops as go
from graphops.testing import check_op


def checked(op_type, kernel, **switches):
    place = go.CustomPlace("fused")
    place.kernel(op_type, ["float32"], strided=True)(kernel)
    return check_op(op_type, place, ["float32"], cases="sample0", backward=False, **switches)


def returns_its_input(inputs, outputs, attrs):
    return {"Out": np.multiply(inputs["X"], inputs["Y"], out=inputs["X"])}


def uses_its_input_as_scratch(inputs, outputs, attrs):
    inputs["X"] *= inputs["Y"]
    outputs["Out"][...] = inputs["X"]
    inputs["X"][...] = 0


@pytest.mark.parametrize("kernel", [returns_its_input, uses_its_input_as_scratch])
def test_a_kernel_may_overwrite_its_inputs_only_if_asked(kernel):
    assert "of its input X" in checked("elementwise_mul", kernel).failures[0].reason
    report = checked("elementwise_mul", kernel, in_place=True)
    assert report.ok, report


def test_guard_zones_still_hold():
    def overruns(inputs, outputs, attrs):
        x = inputs["X"]
        np.lib.stride_tricks.as_strided(x, [x.size + 1], [x.itemsize])[-1] = 0
        return {"Out": np.tanh(x, out=x)}

    assert (
        "past the end of its input X" in checked("tanh", overruns, in_place=True).failures[0].reason
    )


def test_values_are_judged_by_the_inputs_as_they_were():
    def twice(inputs, outputs, attrs):
        return {"Out": np.tanh(np.tanh(inputs["X"], out=inputs["X"]))}

    assert checked("tanh", twice, in_place=True).failures[0].mismatch
