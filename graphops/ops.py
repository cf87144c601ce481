"""A builder for every declared op, under its function's name: `ops.norm(x, axis=1)`."""

from typing import Any as _Any

from ._declare.registry import all_ops as _all_ops
from ._declare.registry import find_by_name as _find_by_name
from ._errors import BadValue as _BadValue
from ._errors import unknown_name as _unknown_name
from ._program.builder import Builder as _Builder


class _NoSuchOp(_BadValue, AttributeError):
    pass


def __getattr__(name: str) -> _Any:
    if name.startswith("__"):
        raise AttributeError(name)
    definition = _find_by_name(name)
    if definition is None:
        raise _NoSuchOp(*_unknown_name("op", name, __dir__()).args)
    return _Builder(definition)


def __dir__() -> list[str]:
    return sorted(op.name for op in _all_ops().values())
