"""Checking ops and kernels against a float64 oracle, with bounds derived from each op's body."""

from ._bench.places import bench_op
from ._check import check_op
from ._generate import OpTestWrapper, create_test_class, generate_tests, supported_dtypes
from ._gradients.gradcheck import gradcheck
from ._gradients.numeric import numeric_gradient
from ._models.check import check_model
from ._op_test import OpTest, convert_float_to_uint16, convert_uint16_to_float
from ._program import check_grad
from ._two_places import compare_places

__all__ = [
    "OpTest",
    "OpTestWrapper",
    "bench_op",
    "check_grad",
    "check_model",
    "check_op",
    "compare_places",
    "convert_float_to_uint16",
    "convert_uint16_to_float",
    "create_test_class",
    "generate_tests",
    "gradcheck",
    "numeric_gradient",
    "supported_dtypes",
]
