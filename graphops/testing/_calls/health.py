"""Telling a kernel's own error from one that takes its device with it, as a bad address does."""

import numpy as np

from ..._dtypes import DType
from ..._runtime.place import Place
from .watch import watcher

# What Python and NumPy raise for a mistake in the host's code. Drivers raise none of these.
_OF_THE_HOST = (
    ArithmeticError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    NotImplementedError,
    TypeError,
    ValueError,
)


def may_stick(error: BaseException) -> bool:
    """Whether later calls in this process may fail because of it."""
    while error.__cause__:
        error = error.__cause__
    return not isinstance(error, _OF_THE_HOST)


def outage(place: Place, dtype: DType) -> str:
    """The error with which the device refuses even to copy one element, if it does."""
    try:
        with watcher.get().running():
            place.download(place.upload(np.zeros(1, dtype)))
    except Exception as error:
        return (str(error) or repr(error)) if may_stick(error) else ""
    return ""
