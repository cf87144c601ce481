"""Every error is a GraphOpsError and also the built-in that fits."""

import difflib
from collections.abc import Iterable


class GraphOpsError(Exception):
    """Base class of every error that graphops raises."""


class BadValue(GraphOpsError, ValueError):
    pass


class BadType(GraphOpsError, TypeError):
    pass


class BadIndex(GraphOpsError, IndexError):
    pass


class BadAxis(BadIndex, BadValue):
    """Both built-ins, as NumPy's AxisError is."""


class BadDType(BadType, BadValue):
    """Both built-ins: NumPy raises TypeError for a wrong dtype, and Paddle ValueError."""


class BadPath(BadValue, OSError):
    pass


class BadKey(BadValue, KeyError):
    __str__ = BadValue.__str__


class DivisionByZero(BadValue, ZeroDivisionError):
    pass


class OutOfMemory(BadValue, MemoryError):
    pass


class PlaceError(GraphOpsError, RuntimeError):
    """A place cannot do its work: no compiler, no device, no kernel."""


class BadResult(PlaceError, ValueError):
    """A kernel ran to its end, but what it left has the wrong form or is in the wrong memory."""


class Unsupported(PlaceError, NotImplementedError):
    """A valid call that a kernel or a conversion does not cover. A check counts it as a skip."""


class NoKernel(Unsupported):
    """Only running the call showed that the place has no kernel for it."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> BadValue:
    """An error that suggests the nearest known name, or lists them when they are few."""
    names = sorted(known)
    by_lower = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    if nearest:
        hint = f"; did you mean {by_lower[nearest[0]]!r}?"
    elif len(names) <= 12:
        hint = f"; the choices are {', '.join(names)}" if names else "; there are none"
    else:
        hint = ""
    return BadValue(f"unknown {kind} {name!r}{hint}")
