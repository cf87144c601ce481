"""The checker catches each planted fault, and passes each correct variant, with nothing tuned."""

import pytest
from planted import CONTROLS, FAULTS, Kernel, operands_cut_to_ten_bits

from graphops.testing._calls.report import KERNEL_CHECKS, Report
from graphops.testing._check import jobs_for
from graphops.testing._options import Options


def results(kernel, seed=0):
    for job in jobs_for(kernel.op, kernel, [kernel.dtype], Options(seed)):
        if job.check in KERNEL_CHECKS:
            yield from job.results()


@pytest.mark.parametrize("kernel", FAULTS, ids=str)
def test_a_planted_fault_is_caught_by_its_values(kernel):
    failures = (result for result in results(kernel) if result.status == "fail")
    assert any(r.mismatch or "rounded toward zero" in r.reason for r in failures)


def test_every_kind_of_fault_in_values_is_planted():
    assert {kernel.kind for kernel in FAULTS} == {*range(1, 16), *range(21, 25)}


@pytest.mark.parametrize("kernel", CONTROLS, ids=str)
@pytest.mark.thorough
def test_a_correct_variant_passes(kernel):
    report = Report(tuple(results(kernel)))
    assert report.ok, report


@pytest.mark.full
@pytest.mark.parametrize("kernel", CONTROLS, ids=str)
def test_a_correct_variant_passes_for_100_seeds(kernel):
    for seed in range(100):
        report = Report(tuple(results(kernel, seed)))
        assert report.ok, report


def test_a_declared_precision_is_allowed_for_and_reported():
    kernel = Kernel("matmul_v2", "float32", operands_cut_to_ten_bits, bits=11)
    report = Report(tuple(results(kernel)))
    assert report.ok, report
    assert "held only to the 11 bits it declares" in str(report)
    kernel.bits = 16
    assert not Report(tuple(results(kernel))).ok
