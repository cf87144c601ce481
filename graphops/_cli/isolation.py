"""Running checks in a child process, so that a kernel that crashes or hangs fails only its case.

The parent loads neither the user's files nor the place, so no driver is ever live across a fork.
"""

import faulthandler
import multiprocessing
import signal
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import NamedTuple, TypeAlias

from .._errors import GraphOpsError, PlaceError
from ..testing._check import Job
from ..testing._report import Result
from ..testing._watch import Watcher, watcher

# Each one costs the whole time-out, so after this many the rest of a kernel's cases are skipped.
HANGS_PER_JOB = 2


class Planned(NamedTuple):
    """For each job, the failure to report if it dies outside its cases."""

    jobs: list[Result]
    errors: list[str]


class Finished(NamedTuple):
    job: int


Event: TypeAlias = Planned | Result | Finished
# Loads whatever the run needs. Gives its jobs, and the kernels that could not be registered.
Planner: TypeAlias = Callable[[], tuple[list[Job], list[str]]]


class _Expected(NamedTuple):
    failure: Result


@dataclass
class _Position:
    """The job to go on with, and its cases that have a result."""

    job: int = 0
    done: set[str] = field(default_factory=set)
    reason_to_skip: str = ""


def in_process(planner: Planner, position: _Position | None = None) -> Generator[Event, None, None]:
    position = position or _Position()
    jobs, errors = planner()
    is_restart = position != _Position()
    yield Planned([] if is_restart else [job.failure("*") for job in jobs], errors)
    for number, job in enumerate(jobs[position.job :], position.job):
        if number != position.job or not position.done:
            yield from job.results()
        else:
            rest = tuple(case.id for case in job.cases if case.id not in position.done)
            if position.reason_to_skip:
                yield from (job.result(case, "skip", position.reason_to_skip) for case in rest)
            else:
                yield from replace(job, patterns=rest).results()
        yield Finished(number)


def isolated(planner: Planner, timeout: float) -> Generator[Event, None, None]:
    """The events of `in_process`. After a death, a new child goes on with the next case."""
    plan: Planned | None = None
    position, hangs = _Position(), Counter[int]()
    while plan is None or position.job < len(plan.jobs):
        child = _Child(planner, position, timeout)
        has_loaded, expected, circumstance = False, None, ""
        try:
            for message in child.messages():
                if isinstance(message, GraphOpsError):
                    raise message
                if isinstance(message, _Expected):
                    expected = message.failure
                elif isinstance(message, str):
                    circumstance = message
                elif isinstance(message, Planned):
                    if plan is None:
                        plan = message
                        yield message
                    has_loaded = True
                else:
                    expected = None
                    if isinstance(message, Result):
                        position.done.add(message.case)
                    else:
                        position = _Position(message.job + 1)
                    yield message
            cause = child.cause_of_death()
        finally:
            child.stop()
        if plan is None or not has_loaded:
            raise PlaceError(f"loading the place and the files ended the process: it {cause}")
        if position.job == len(plan.jobs):
            return
        failure = expected or plan.jobs[position.job]
        kernel = failure.op + ("" if failure.check == "forward" else "_grad")
        death = f"the {failure.dtype} {kernel} kernel of place {failure.place} {cause}"
        reason = f"{circumstance}, {death}" if circumstance and expected else death
        yield replace(failure, reason=failure.reason or reason)
        position.done.add(failure.case)
        hangs[position.job] += child.timed_out
        if expected is None:
            yield Finished(position.job)
            position = _Position(position.job + 1)
        elif hangs[position.job] >= HANGS_PER_JOB:
            position.reason_to_skip = f"the kernel has hung in {HANGS_PER_JOB} other cases"


class _Child:
    def __init__(self, planner: Planner, position: _Position, timeout: float) -> None:
        self._timeout = timeout
        self._reader, writer = multiprocessing.Pipe(duplex=False)
        self._process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(planner, position, writer)
        )
        self._process.start()
        writer.close()

    def _work(self, planner: Planner, position: _Position, pipe: Connection) -> None:
        self._reader.close()
        faulthandler.disable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # The alarm's default action ends the process, wherever in C it is stuck.
        for number in (signal.SIGALRM, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        watcher.set(_Reporter(pipe, self._timeout))
        with suppress(BrokenPipeError):
            try:
                for event in in_process(planner, position):
                    pipe.send(event)
            except GraphOpsError as error:
                pipe.send(error)

    def messages(self) -> Iterator[Event | _Expected | str | GraphOpsError]:
        # The pipe alone could stay open, in a process that a kernel has started.
        while self._reader.poll(0.2) or self._process.is_alive() or self._reader.poll():
            if self._reader.poll():
                try:
                    yield self._reader.recv()
                except (EOFError, OSError):
                    return

    @property
    def timed_out(self) -> bool:
        return self._process.exitcode == -signal.SIGALRM

    def cause_of_death(self) -> str:
        self._process.join(self._timeout)
        status = self._process.exitcode or 0
        if self.timed_out:
            return f"timed out: it did not return within {self._timeout:g} s"
        if status < 0:
            return f"crashed with {signal.Signals(-status).name} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._reader.close()


class _Reporter(Watcher):
    survives_crashes = True

    def __init__(self, pipe: Connection, timeout: float) -> None:
        self._pipe, self._timeout, self._circumstance = pipe, timeout, ""

    def expect(self, failure: Result) -> None:
        self._pipe.send(_Expected(failure))

    @contextmanager
    def running(self, circumstance: str) -> Iterator[None]:
        if circumstance != self._circumstance:
            self._circumstance = circumstance
            self._pipe.send(circumstance)
        signal.setitimer(signal.ITIMER_REAL, self._timeout)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
