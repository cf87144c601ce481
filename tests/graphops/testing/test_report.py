import json

import numpy as np
import pytest

import graphops as go
from graphops.testing import check_op, compare_places, gradcheck


@pytest.mark.parametrize("factor", [1, 2])
def test_every_kind_of_report_has_one_json_form(factor, main):
    place, x = go.CustomPlace("dev"), np.array([0.5, -1.0])
    place.kernel("tanh", ["float64"])(lambda i, o, a: {"Out": np.tanh(i["X"]) * factor})
    y = go.ops.tanh(go.data("x", [2], "float64"))
    reports = [
        check_op("tanh", place, ["float64"], cases="sample0"),
        gradcheck(np.sin, lambda g, x: g * np.cos(x) * factor, x),
        compare_places(main, {"x": x}, [y], place, "reference"),
    ]
    documents = [json.loads(report.as_json()) for report in reports]
    assert all(isinstance(report, type(reports[0])) for report in reports)
    assert len({(*each, *each["results"][0]) for each in documents}) == 1
    assert [each["ok"] for each in documents] == [factor == 1] * 3
    assert {each["results"][0]["status"] for each in documents} == {
        "pass" if factor == 1 else "fail"
    }
