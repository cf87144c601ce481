"""Pointing errors at the user's line that added an op."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from .._errors import GraphOpsError

# PyTorch stands between the user and a custom op.
_LIBRARIES = ("graphops", "torch")


def user_line() -> str:
    """The innermost caller outside the libraries, as `file:line`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def with_context(message: object, op_type: str, origin: str) -> str:
    """A call that a check made up has no line, and its result names the op."""
    return f"op {op_type}: {message} (added at {origin})" if origin else str(message)


@contextmanager
def error_context(op_type: str, origin: str) -> Iterator[None]:
    """Add the op and its line to the message of an error raised inside."""
    try:
        yield
    except GraphOpsError as error:
        error.args = (with_context(error, op_type, origin),)
        raise
