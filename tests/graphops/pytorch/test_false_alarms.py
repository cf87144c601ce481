"""Sound PyTorch kernels that differ from the body: in their ties, or by rounding a step."""

import pytest

from graphops.testing import check_op

pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_attention_is_imprecise(dtype):
    report = check_op("scaled_dot_product_attention", "torch:cpu", [dtype], cases="cube")
    assert report.ok, report
    assert "imprecise" in {result.grade for result in report.results}


def test_top_k_picks_its_own_ties():
    report = check_op("top_k_v2", "torch:cpu", ["float32"], cases=["ties", "constant"])
    assert report.ok, report
    assert "another valid choice among ties" in str(report)
