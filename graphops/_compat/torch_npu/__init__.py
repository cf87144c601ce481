"""torch_npu's operator tests, run on graphops kernels: `pytest --graphops-compat=torch_npu`.

`memory` holds the device's tensors. `dispatch` receives PyTorch's calls and reduces each to a
function of `kernels`, which `launch` runs as a Program. `modules` is what the test files import.
"""

import pytest

from ..._errors import GraphOpsError


def install(config: pytest.Config) -> None:
    try:
        # In this order: the first explains a missing PyTorch, and the second a wrong version.
        from ... import _torch  # noqa: F401
        from . import internals, plugin  # noqa: F401
    except GraphOpsError as error:
        raise pytest.UsageError(f"--graphops-compat=torch_npu: {error}") from None
    plugin.install(config)
