"""Paddle's operator tests, run by the graphops checker: `pytest --graphops-compat=paddle`."""

import pytest

from ..stubs import install_modules
from . import hooks
from .modules import FALLBACKS, MODULES


def install(config: pytest.Config) -> None:
    install_modules(config, MODULES, FALLBACKS)
    config.pluginmanager.register(hooks)
