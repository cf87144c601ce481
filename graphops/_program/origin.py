"""Pointing errors at the user's line that added an op."""

import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from .._errors import GraphOpsError

# PyTorch stands between the user and a custom op, and contextlib before `error_context`.
_LIBRARIES = ("graphops", "torch", "contextlib")
_PYTHON = sysconfig.get_path("stdlib"), "<frozen "
# The nearest ones, after which only the outermost is kept.
MAX_CALLERS = 4


class Origin(str):
    """`file:line`. If that is in a helper or a layer, `callers` are the lines that led there."""

    callers: Sequence[str] = ()


_given = ContextVar("origin", default="")


@contextmanager
def origin_guard(origin: str) -> Iterator[None]:
    """Ops added inside come from this, such as `node 'conv1'` of a model, and not from a line."""
    token = _given.set(origin)
    try:
        yield
    finally:
        _given.reset(token)


def user_line() -> str:
    """The innermost caller outside the libraries."""
    if given := _given.get():
        return given
    frame: FrameType = sys._getframe(1)
    while frame.f_back and _is_in_a_library(frame):
        frame = frame.f_back
    origin, callers, has_met_user = Origin(_line(frame)), [], not _is_installed(frame)
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
        if _is_in_a_library(frame):
            continue
        if not _is_installed(frame):
            callers.append(frame)
            has_met_user = True
        elif has_met_user:
            break
    origin.callers = [*map(_line, callers[:MAX_CALLERS] + callers[MAX_CALLERS:][-1:])]
    return origin


def _is_installed(frame: FrameType) -> bool:
    """A layer that the user's code calls, or a test runner that calls the user's code."""
    return frame.f_code.co_filename.startswith(_PYTHON) or "-packages" in frame.f_code.co_filename


def _is_in_a_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def called_from(origin: str) -> str:
    callers = getattr(origin, "callers", ())
    return f" (called from {', '.join(callers)})" if callers else ""


def with_context(message: object, op_type: str, origin: str) -> str:
    """A call that a check made up has no line, and its result names the op."""
    if not origin:
        return str(message)
    return f"op {op_type}: {message}{called_from(origin)} (added at {origin})"


@contextmanager
def error_context(op_type: str, origin: str | None = None) -> Iterator[None]:
    """Add the op and its line, by default the user's, to the message of an error raised inside."""
    try:
        yield
    except GraphOpsError as error:
        error.args = (with_context(error, op_type, user_line() if origin is None else origin),)
        raise
