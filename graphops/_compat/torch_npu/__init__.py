"""torch_npu's operator tests, run on graphops kernels: `pytest --graphops-compat=torch_npu`.

`memory` holds the device's tensors. `dispatch` receives PyTorch's calls and reduces each to a
function of `kernels`, most of which `launch` a Program. `modules` is what the test files import.
"""

import pytest

from ..._errors import GraphOpsError

SUPPORTED_TORCH = "2.13"


def install(config: pytest.Config) -> None:
    try:
        from ... import _torch  # noqa: F401
    except GraphOpsError as error:
        raise pytest.UsageError(f"--graphops-compat=torch_npu: {error}") from None
    import torch

    if not torch.__version__.startswith(f"{SUPPORTED_TORCH}."):
        raise pytest.UsageError(
            f"the npu device relies on private calls of PyTorch {SUPPORTED_TORCH}, and this is "
            f"{torch.__version__}; run: pip install 'torch=={SUPPORTED_TORCH}.*'"
        )
    from . import plugin

    plugin.install(config)
