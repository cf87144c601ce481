"""Setting the device up for one pytest run."""

from functools import cache

import pytest

from ..._torch.from_aten.schema import find_op
from ..session import chosen_place
from ..stubs import install_modules
from . import dispatch, internals, launch, memory, modules


def install(config: pytest.Config) -> None:
    _add_device()
    install_modules(config, modules.MODULES, modules.FALLBACKS)
    config.pluginmanager.register(_ChoosePlace())


@cache
def _add_device() -> None:
    """PyTorch allows this once in a process, and has no way back."""
    internals.add_device(modules.NPU)
    for name, function in memory.KERNELS.items():
        internals.register(find_op(name), function)
    dispatch.install()


class _ChoosePlace:
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        launch.use_place(chosen_place(session.config))
