"""Every declared op, by type. Installed packages add theirs through `graphops.ops` entry points."""

import threading
import warnings
from functools import lru_cache
from importlib.metadata import entry_points

from .._errors import BadValue, unknown_name
from .gradient import gradient_of
from .opdef import OpDef

_declared: dict[str, OpDef] = {}
_installed: dict[str, OpDef] = {}
_lock = threading.RLock()
_packages: list[str] = []
_loading_started = False


def _load_installed() -> None:
    global _loading_started
    with _lock:
        if _loading_started:
            return
        _loading_started = True
        for entry in (entries := entry_points(group="graphops.ops")):
            try:
                entry.load()
            except Exception as error:
                warnings.warn(f"the ops of {entry.value} did not load: {error!r}", stacklevel=2)
        _installed.update(_declared)
        _packages.extend(f"{entry.module}." for entry in entries)


def register(opdef: OpDef) -> None:
    """The latest declaration of a type wins, so a new built-in never breaks a user's op."""
    _load_installed()
    previous = _installed.get(opdef.type)
    if previous and previous.body.__module__ != opdef.body.__module__:
        message = f"op {opdef.type} replaces the one in {previous.body.__module__}"
        warnings.warn(message, stacklevel=3)
    _declared[opdef.type] = opdef
    # A package that is imported directly is still loading when its entry point is.
    if f"{opdef.body.__module__}.".startswith(tuple(_packages)):
        _installed.setdefault(opdef.type, opdef)


def all_ops() -> dict[str, OpDef]:
    """The forward ops, sorted by type."""
    _load_installed()
    return dict(sorted(_declared.items()))


def installed_ops() -> dict[str, OpDef]:
    """With those that a user's op has replaced."""
    _load_installed()
    return dict(_installed)


def is_installed(opdef: OpDef) -> bool:
    """Whether the op comes from an installed package, so that every process knows it."""
    return _installed.get(opdef.type) is opdef


def find_builtin(type: str) -> OpDef:
    """For an op that graphops adds itself, whose meaning no user's op of that type may change."""
    _load_installed()
    return _find_in(_installed, type) or find_op(type)


def find_op(type: str) -> OpDef:
    _load_installed()
    opdef = _find_in(_declared, str(type))
    if opdef is None:
        for other in _declared.values():
            if other.name == str(type).removesuffix("_grad"):
                name = other.name
                raise BadValue(f"unknown op {type!r}; ops.{name} adds the type {other.type!r}")
        raise unknown_name("op", type, _declared)
    return opdef


def find_by_name(name: str) -> OpDef | None:
    """By the name of its builder, or else by its type."""
    _load_installed()
    return _by_name(tuple(_declared.values())).get(name) or _declared.get(name)


@lru_cache(1)
def _by_name(declared: tuple[OpDef, ...]) -> dict[str, OpDef]:
    return {op.name: op for op in (*_installed.values(), *sorted(declared, key=lambda x: x.type))}


def _find_in(ops: dict[str, OpDef], type: str) -> OpDef | None:
    if type in ops or not type.endswith("_grad"):
        return ops.get(type)
    forward = _find_in(ops, type.removesuffix("_grad"))
    return forward and gradient_of(forward)
