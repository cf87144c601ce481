"""Paddle's operator tests, run by the graphops checker: `pytest --graphops-compat=paddle`."""

import pytest

from ..stubs import install_modules
from . import descs, hooks
from .modules import FALLBACKS, MODULES
from .neighbours import Neighbours


def install(config: pytest.Config) -> None:
    install_modules(config, MODULES, FALLBACKS)
    descs.install(config)
    config.pluginmanager.register(hooks)
    config.pluginmanager.register(Neighbours())
