"""graphops ops inside PyTorch, and PyTorch functions under the graphops checker."""

from ._torch.checking import check_function
from ._torch.kernels.bench import bench_kernel
from ._torch.kernels.check import assert_kernel, check_kernel
from ._torch.library import custom_op
from ._torch.models import import_model

__all__ = [
    "assert_kernel",
    "bench_kernel",
    "check_function",
    "check_kernel",
    "custom_op",
    "import_model",
]
