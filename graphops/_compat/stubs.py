"""Stubs of a framework's modules. What they lack can be named, and skips when used."""

import inspect
import sys
import unittest
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import wraps
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import pytest

from .._errors import Unsupported


def unsupported(what: str) -> NoReturn:
    """Skip. Unlike unittest's, pytest's skip is not caught by `assertRaises(Exception)`."""
    __tracebackhide__ = True
    pytest.skip(f"graphops does not support {what}", allow_module_level=True)


@contextmanager
def skip_unsupported() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except Unsupported as error:
        pytest.skip(str(error), allow_module_level=True)


class Stub(ModuleType):
    """A module, or any name in one that is not supplied."""

    def __init__(self, name: str, supplied: Mapping[str, Mapping[str, Any]]) -> None:
        super().__init__(name)
        self.__supplied = supplied
        vars(self).update(supplied.get(name, {}))

    def __getattr__(self, name: str) -> "Stub":
        if name.startswith("__"):
            raise AttributeError(name)
        vars(self)[name] = child = Stub(f"{self.__name__}.{name}", self.__supplied)
        return child

    def __call__(self, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        """A decorator, or an object made on import, skips only its users, not the file."""
        __tracebackhide__ = True
        if len(args) == 1 and not kwargs and inspect.isfunction(args[0]):
            return wraps(args[0])(lambda *args, **kwargs: unsupported(self.__name__))
        is_class = self.__name__.rpartition(".")[2][0].isupper()
        if is_class and sys._getframe(1).f_code.co_name == "<module>":
            return Stub(f"{self.__name__}()", {})
        unsupported(self.__name__)

    def __bool__(self) -> NoReturn:
        unsupported(self.__name__)

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """A file can define a subclass. Making an instance skips, as do a test class's tests."""
        if self.__name__.startswith("test_"):
            skipped = unittest.skip(f"graphops does not support {self.__name__}")
            # `runTest` stands for the tests that would have been inherited.
            base = type(self.__name__, (unittest.TestCase,), {"runTest": lambda _: None})
            return (skipped(base),)
        return (type(self.__name__, (), {"__new__": lambda *_, **__: unsupported(self.__name__)}),)

    def __instancecheck__(self, instance: object) -> bool:
        return False


class _Finder(MetaPathFinder, Loader):
    def __init__(self, supplied: Mapping[str, Mapping[str, Any]], names: Collection[str]) -> None:
        self._supplied, self._names = supplied, names

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if isinstance(parent, Stub) or any(fnmatchcase(name, each) for each in self._names):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        parent, _, name = spec.name.rpartition(".")
        if isinstance(sys.modules.get(parent), Stub):
            return getattr(sys.modules[parent], name)  # type: ignore[no-any-return]
        return Stub(spec.name, self._supplied)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install_modules(
    config: pytest.Config, supplied: Mapping[str, Mapping[str, Any]], fallbacks: Collection[str]
) -> None:
    """Supply modules, as their members by their dotted names, until the run ends.

    They win over real ones, except for the `fallbacks`, whose names a project may use itself.
    Those may be wildcards.
    """
    winners = supplied.keys() - fallbacks
    first, last = _Finder(supplied, winners), _Finder(supplied, fallbacks)
    hidden = _unload(lambda name: name in winners or name.partition(".")[0] in winners)
    sys.meta_path[:] = [first, *sys.meta_path, last]

    def restore() -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in (first, last)]
        _unload(lambda name: isinstance(sys.modules[name], Stub))
        sys.modules.update(hidden)

    config.add_cleanup(restore)


def _unload(is_chosen: Callable[[str], bool]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if is_chosen(name)}
