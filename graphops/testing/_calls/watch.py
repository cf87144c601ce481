"""Where the checks say what they are about to do, in case the process does not survive it."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from .report import Result


class Watcher:
    """This one does nothing. An isolated worker installs one that tells its parent."""

    survives_crashes = False

    def expect(self, failure: Result) -> None:
        """What to report if the process dies. With no reason in it, the death is the reason."""

    def running(self, circumstance: str) -> AbstractContextManager[None]:
        """Surrounds each run of the place under test."""
        return nullcontext()


watcher = ContextVar("watcher", default=Watcher())  # noqa: B039
