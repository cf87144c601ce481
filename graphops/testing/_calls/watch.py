"""Where the checks say what they are about to do, in case the process does not survive it."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from .report import Result


class Watcher:
    """This one does nothing. An isolated worker installs one that tells its parent."""

    survives_crashes = False

    def expect(self, failure: Result) -> None:
        """What to report if the process dies. With no reason in it, the death is the reason."""

    def distrust(self) -> None:
        """The place raised an error that may spoil the rest of this process's calls."""

    def running(self, circumstance: str | None = None) -> AbstractContextManager[None]:
        """Surrounds each call of the place under test, by default in the last circumstance.

        A device may return from a kernel at once, and hang in whichever call waits for it.
        """
        return nullcontext()


watcher = ContextVar("watcher", default=Watcher())  # noqa: B039
