"""Running checks in child processes, so that a kernel that crashes or hangs fails only its case.

So does one that raises a device's error: after a bad address, CUDA refuses all calls of a process.
The command loads the user's files and the place in the child, so no driver is live across a fork.
"""

import faulthandler
import multiprocessing
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.context import ForkContext, SpawnContext
from typing import NamedTuple, TypeAlias

from .._errors import GraphOpsError, PlaceError
from .._runtime.place import usable_cores
from ._calls.progress import Progress
from ._calls.report import Result
from ._calls.watch import Watcher, watcher
from ._check import Job
from ._options import Options

# Each one costs the whole time-out, so after this many the rest of a kernel's cases are skipped.
HANGS_PER_JOB = 2
# What a job is given once the run's budget is spent.
LEAST_SECONDS = 1e-3


class Plan(NamedTuple):
    jobs: list[Job]
    # About the kernels that could not be registered.
    errors: list[str]
    # What the run is made with, as its reports state it.
    setting: dict[str, list[str]]
    is_shareable: bool
    # What a command prints before the first job.
    preface: str = ""


class Planned(NamedTuple):
    """A plan as the parent knows it. A job is the failure to report if it dies outside a case."""

    jobs: list[Result]
    # The numbers of the jobs that have a kernel to run, and so need time.
    busy: set[int]
    errors: list[str]
    setting: dict[str, list[str]]
    is_shareable: bool
    preface: str

    @staticmethod
    def of(plan: Plan) -> "Planned":
        jobs = enumerate(plan.jobs)
        busy = {n for n, job in jobs if job.is_claimed}
        return Planned([job.failure("*") for job in plan.jobs], busy, *plan[1:])


class Found(NamedTuple):
    job: int
    result: Result


class Finished(NamedTuple):
    job: int


Event: TypeAlias = Planned | Found | Finished
# Loads whatever the run needs.
Planner: TypeAlias = Callable[[], Plan]


class _Expected(NamedTuple):
    failure: Result


class _Retired(NamedTuple):
    """The child's device may have stopped working, so it takes no more cases."""


@dataclass
class _Task:
    """A job, and how far the children that died on it got."""

    job: int
    done: set[str] = field(default_factory=set)
    hangs: int = 0
    budget: float | None = None

    def events(self, jobs: list[Job]) -> Iterator[Event]:
        job = jobs[self.job]
        job = replace(job, options=replace(job.options, budget=self.budget or job.options.budget))
        if self.done:
            rest = (case.id for case in job.cases if case.id not in self.done)
            job = replace(job, options=replace(job.options, cases=tuple(rest)))
        results = job.results()
        if self.hangs >= HANGS_PER_JOB:
            reason = f"the kernel has hung in {HANGS_PER_JOB} other cases"
            results = (job.result(case, "skip", reason) for case in job.options.cases)
        yield from (Found(self.job, result) for result in results)
        yield Finished(self.job)


def _next_task(tasks: deque[_Task], plan: Planned, workers: int, deadline: float | None) -> _Task:
    """With its share of the time left, so that what one job saves or overspends is spread."""
    if deadline is not None:
        turns = max(sum(task.job in plan.busy for task in tasks) / workers, 1)
        tasks[0].budget = max((deadline - time.monotonic()) / turns, LEAST_SECONDS)
    return tasks.popleft()


def in_process(planner: Planner, deadline: float | None) -> Generator[Event, None, None]:
    plan = planner()
    yield (planned := Planned.of(plan))
    tasks = deque(map(_Task, range(len(plan.jobs))))
    while tasks:
        yield from _next_task(tasks, planned, 1, deadline).events(plan.jobs)


def isolated(
    planner: Planner, deadline: float | None, timeout: float, count: int | None
) -> Generator[Event, None, None]:
    """The events of `in_process`, from up to `count` children, which each take a job when free.

    After a death or a device's error, a new child goes on with the next case.
    """
    children = [_Child(planner, timeout, [], is_first=True)]
    try:
        while (plan := children[0].plan) is None:
            wait([children[0].pipe], 0.2)
            yield from children[0].events()
        count = count or (usable_cores() if plan.is_shareable else 1)
        tasks = deque(map(_Task, range(len(plan.jobs))))
        while tasks or any(child.task for child in children):
            while len(children) < count and len(tasks) > sum(not x.task for x in children):
                children.append(_Child(planner, timeout, children))
            for child in children:
                if tasks and not child.task:
                    child.assign(_next_task(tasks, plan, count, deadline))
            # A death does not close a pipe that a process started by a kernel still holds.
            wait([child.pipe for child in children], 0.2)
            for child in [*children]:
                yield from child.events()
                if child.death or child.has_retired:
                    children.remove(child)
                    child.stop()
                    yield from child.last_events(plan, tasks)
        for child in children:
            child.dismiss()
    finally:
        for child in children:
            child.stop()


def results_of(plan: Plan, options: Options, timeout: float | None) -> list[Result]:
    """With a `timeout` the jobs run in a forked child, and otherwise in this process."""
    deadline = options.budget and time.monotonic() + options.budget
    if timeout is None:
        events = in_process(lambda: plan, deadline)
    else:
        events = isolated(lambda: plan, deadline, timeout, 1)
    results, progress = [], Progress(len(plan.jobs), in_logs=False)
    try:
        for job, result in (event for event in events if isinstance(event, Found)):
            progress.count(job, result)
            results.append(result)
            if options.fail_fast and result.status == "fail":
                break
    finally:
        progress.clear()
        events.close()
    return results


def _context() -> ForkContext | SpawnContext:
    """A fork starts sooner, but the system libraries of macOS may crash in one."""
    if sys.platform == "darwin":
        return multiprocessing.get_context("spawn")
    return multiprocessing.get_context("fork")


def _work(
    planner: Planner, pipe: Connection, inherited: list[Connection], timeout: float, is_first: bool
) -> None:
    for each in inherited:
        each.close()
    faulthandler.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The alarm's default action ends the process, wherever in C it is stuck.
    for number in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    watcher.set(reporter := _Reporter(pipe, timeout))
    with suppress(ConnectionError, EOFError):
        try:
            plan = planner()
            pipe.send(Planned.of(plan if is_first else plan._replace(jobs=[])))
            while True:
                for event in pipe.recv().events(plan.jobs):
                    pipe.send(event)
                    # The places that processes can share have no device to lose.
                    if reporter.is_distrusted and not plan.is_shareable:
                        sys.stdout.flush()
                        pipe.send(_Retired())
                        return
        except GraphOpsError as error:
            pipe.send(error)


class _Child:
    """One process, as its parent knows it. Only the first one's `plan` lists the jobs."""

    def __init__(
        self, planner: Planner, timeout: float, others: list["_Child"], *, is_first: bool = False
    ) -> None:
        self.plan: Planned | None = None
        self.task: _Task | None = None
        self.death, self.has_retired = "", False
        self._timeout, self._is_first = timeout, is_first
        self._expected: Result | None = None
        self._circumstance = ""
        self.pipe, theirs = multiprocessing.Pipe()
        context = _context()
        is_forked = context.get_start_method() == "fork"
        inherited = [child.pipe for child in (*others, self) if is_forked]
        self._process = context.Process(
            target=_work, args=(planner, theirs, inherited, timeout, is_first)
        )
        # OpenMP's threads belong to the thread that used them, and its child would wait for them.
        starter = threading.Thread(target=self._process.start)
        starter.start()
        starter.join()
        theirs.close()

    def assign(self, task: _Task) -> None:
        self.task = task
        with suppress(ConnectionError):
            self.pipe.send(task)

    def events(self) -> Iterator[Event]:
        """Those that have arrived. Sets `death` once no more can come."""
        is_alive = self._process.is_alive()
        while self.pipe.poll():
            try:
                message = self.pipe.recv()
            except (EOFError, OSError):
                is_alive = False
                break
            yield from self._heard(message)
        if not (is_alive or self.has_retired):
            self.death = self._cause_of_death()
            if self.plan is None:
                cause = f"ended the process: it {self.death}"
                raise PlaceError(f"loading the place and the files {cause}")

    def _heard(
        self, message: Event | _Expected | _Retired | str | GraphOpsError
    ) -> Iterator[Event]:
        if isinstance(message, GraphOpsError):
            raise message
        if isinstance(message, _Expected):
            self._expected, self._circumstance = message.failure, ""
        elif isinstance(message, _Retired):
            self.has_retired = True
        elif isinstance(message, str):
            self._circumstance = message
        elif isinstance(message, Planned):
            self.plan = message
            if self._is_first:
                yield message
        else:
            self._expected = None
            if isinstance(message, Finished):
                self.task = None
            elif self.task:
                self.task.done.add(message.result.case)
            yield message

    def last_events(self, plan: Planned, tasks: deque[_Task]) -> Iterator[Event]:
        """Fail the case that the child died in, and put the rest of its job back in `tasks`."""
        if not (task := self.task):
            return
        if self.has_retired:
            tasks.appendleft(task)
            return
        failure = self._expected or plan.jobs[task.job]
        kernel = failure.op + ("" if failure.check == "forward" else "_grad")
        reason = f"the {failure.dtype} {kernel} kernel of place {failure.place} {self.death}"
        if self._circumstance and self._expected:
            reason = f"{self._circumstance}, {reason}"
        yield Found(task.job, replace(failure, reason=failure.reason or reason))
        if self._expected:
            task.done.add(failure.case)
            task.hangs += self._process.exitcode == -signal.SIGALRM
            tasks.appendleft(task)
        else:
            yield Finished(task.job)

    def _cause_of_death(self) -> str:
        self._process.join(self._timeout)
        status = self._process.exitcode or 0
        if status == -signal.SIGALRM:
            return f"timed out: it did not return within {self._timeout:g} s"
        if status < 0:
            return f"crashed with {signal.Signals(-status).name} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def dismiss(self) -> None:
        """Let it end by itself, and so flush what its kernels printed."""
        self.pipe.close()
        self._process.join(self._timeout)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


class _Reporter(Watcher):
    survives_crashes = True

    def __init__(self, pipe: Connection, timeout: float) -> None:
        self._pipe, self._timeout, self._circumstance = pipe, timeout, ""
        self.is_distrusted = self._is_timing = False

    def distrust(self) -> None:
        self.is_distrusted = True

    def expect(self, failure: Result) -> None:
        self._circumstance = ""
        self._pipe.send(_Expected(failure))

    @contextmanager
    def running(self, circumstance: str | None = None) -> Iterator[None]:
        if self._is_timing:
            # The garbage collector frees a buffer in the middle of another call.
            yield
            return
        if circumstance is not None and circumstance != self._circumstance:
            self._circumstance = circumstance
            self._pipe.send(circumstance)
        self._is_timing = True
        signal.setitimer(signal.ITIMER_REAL, self._timeout)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            self._is_timing = False
