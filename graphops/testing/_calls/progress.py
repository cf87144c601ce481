"""Showing, on standard error, how far a long run has got."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import rich.progress
from rich.console import Console
from rich.table import Column

from .report import Result

SECONDS_BEFORE_FIRST = 2.0
SECONDS_BETWEEN_REDRAWS = 0.1
# In a log, where no line can be redrawn.
SECONDS_BETWEEN_LINES = 15.0


class Progress:
    """On a terminal it is a bar, which `clear` takes down. Elsewhere it is an occasional line."""

    def __init__(self, jobs: int, *, in_logs: bool) -> None:
        self._console = Console(stderr=True)
        self._is_live = self._console.is_interactive
        words = Column(no_wrap=True, ratio=1)
        # With no thread to refresh it, so that this process can fork.
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(16),
            rich.progress.TextColumn("{task.description}", markup=False, table_column=words),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            expand=True,
        )
        self._task, self._jobs = self._bar.add_task("", total=jobs), jobs
        self._cases: Counter[int] = Counter()
        self._start = time.monotonic()
        in_log = SECONDS_BETWEEN_LINES if in_logs else math.inf
        self._due = self._start + (SECONDS_BEFORE_FIRST if self._is_live else in_log)

    def count(self, job: int, result: Result) -> None:
        """Note one more case of the job with this number."""
        self._cases[job] += 1
        if (now := time.monotonic()) >= self._due:
            text = (
                f"{now - self._start:.0f} s, check {len(self._cases):,} of {self._jobs:,}: "
                f"{result.op} {result.dtype} {result.check}, case {self._cases[job]:,}"
            )
            if self._is_live:
                self._bar.update(self._task, description=text, completed=len(self._cases) - 1)
                self._bar.start()
                self._bar.refresh()
            else:
                self._console.out(text, highlight=False)
            self._due = now + (SECONDS_BETWEEN_REDRAWS if self._is_live else SECONDS_BETWEEN_LINES)

    def clear(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def of(self, job: int, results: Iterable[Result]) -> Iterator[Result]:
        """Count a job's results as they pass through."""
        try:
            for result in results:
                self.count(job, result)
                yield result
        finally:
            self.clear()
