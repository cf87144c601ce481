"""Paddle runs each test file as a script, so a file imports those beside it by their bare names."""

import os
import pkgutil
import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import pytest


class Neighbours:
    """A plugin that keeps the current file's folder first on the path."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        # For each folder so far, those of its modules whose names another folder has taken.
        self._hidden: dict[Path, dict[str, ModuleType]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if isinstance(collector, pytest.Module):
            self._enter(collector.path.parent)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._enter(item.path.parent)

    def pytest_unconfigure(self) -> None:
        self._leave()

    def _enter(self, folder: Path) -> None:
        if folder == self._folder:
            return
        self._leave()
        self._folder = folder
        sys.path.insert(0, str(folder))
        own = {module.name for module in pkgutil.iter_modules([str(folder)])} - {"conftest"}
        homes = {name: _home(sys.modules[name]) for name in own & sys.modules.keys()}
        for name in list(sys.modules):
            home = homes.get(name.partition(".")[0])
            if home and home != folder and home in self._hidden:
                self._hidden[home][name] = sys.modules.pop(name)
        sys.modules.update(self._hidden.get(folder, {}))
        self._hidden[folder] = {}

    def _leave(self) -> None:
        if self._folder:
            with suppress(ValueError):
                sys.path.remove(str(self._folder))


def _home(module: ModuleType) -> Path | None:
    """The folder from which it was imported."""
    if not (file := getattr(module, "__file__", None)):
        return None
    path = Path(os.path.abspath(file))
    return path.parents[1] if path.stem == "__init__" else path.parent
