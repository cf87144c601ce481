"""Every built-in op against its reference, its derivatives and the generated CPU kernels."""

import pytest

from graphops._declare.registry import all_ops, is_installed
from graphops._dtypes import float32
from graphops.testing import check_op, generate_tests

OPS = {type: op for type, op in all_ops().items() if is_installed(op)}


@pytest.mark.parametrize("op_type", OPS)
def test_the_declared_samples(op_type):
    dtypes = OPS[op_type].dtypes
    dtype = float32 if float32 in dtypes else dtypes[-1]
    compiled = ["sample0", "ties", "nan-middle", "inf-tail"]
    for place, cases in (("reference", "sample*"), ("cpu", compiled)):
        report = check_op(op_type, place, [dtype], cases=cases)
        assert report.ok, report


@pytest.mark.parametrize("op_type", OPS)
@pytest.mark.thorough
def test_the_first_sample_in_every_dtype(op_type):
    dtypes = OPS[op_type].dtypes
    compiled = [dtype for dtype in dtypes if dtype.name in ("bfloat16", "int32")]
    for place, chosen in (("reference", dtypes), ("cpu", compiled))[: 1 + bool(compiled)]:
        report = check_op(op_type, place, chosen, cases="sample0")
        assert report.ok, report


generated = {"__name__": __name__}
generate_tests(generated, OPS)
globals().update({name: pytest.mark.full(c) for name, c in generated.items() if name != "__name__"})
