"""Check ops on generated cases: their bodies, their gradient rules and a place's kernels."""

import argparse
import io
import signal
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from .._declare.registry import all_ops, find_op
from .._device.custom import collecting_rejections
from .._dtypes import as_dtype
from .._errors import BadValue
from .._reports.files import report_paths, write_reports
from .._reports.findings import Findings
from .._reports.known import DEFAULT_FILE, KnownFailure, read_known_failures
from .._runtime.places import as_place, defined
from ..testing._calls.report import Report, Result, outcome
from ..testing._check import Job, jobs_for, select_cases
from ..testing._options import Options
from .isolation import Event, Found, Planned, in_process, isolated
from .targets import op_types

# Reports are rewritten this often, so that even a run that is killed outright leaves them.
SECONDS_BETWEEN_SAVES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="OP | FILE.py", help="by default, all ops")
    parser.add_argument(
        "--place", help="where the kernels run (default: the place that a file defines, or cpu)"
    )
    parser.add_argument("--dtype", action="append", help="only this dtype; may be repeated")
    parser.add_argument(
        "--case", action="append", help="only the cases with this id or wildcard; may be repeated"
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the data (default: 0)")
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="sweep N seeds, from --seed on"
    )
    parser.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write FILE.html or FILE.json; may be repeated",
    )
    parser.add_argument(
        "--config", metavar="FILE", help=f"the list of known failures (default: {DEFAULT_FILE})"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="the limit on one call of a kernel (default: 30)",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help="use N processes (default: one per core on cpu and reference, otherwise 1)",
    )
    parser.add_argument(
        "--no-isolation",
        action="store_true",
        help="run the kernels in this process, as a debugger needs, with no time limit",
    )


def run(options: argparse.Namespace) -> int:
    if not 0 < options.timeout <= 1e6:
        raise BadValue(f"--timeout must be above 0 and at most 1e6 s, got {options.timeout:g}")
    if options.jobs is not None and not 1 <= options.jobs <= (1 if options.no_isolation else 256):
        raise BadValue(
            f"--jobs must be from 1 to 256, and 1 with --no-isolation, got {options.jobs}"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A kernel's message or a user's reason must not end the run on an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    paths = report_paths(options.report)
    findings = Findings(read_known_failures(options.config), partial(_covers, options))
    # Loaded once here, so that each child process starts with them.
    all_ops()
    planner = partial(_plan, options)
    events = (
        in_process(planner)
        if options.no_isolation
        else isolated(planner, options.timeout, options.jobs)
    )
    try:
        with _termination_as_interrupt(), closing(events):
            statuses = _follow(events, findings, paths)
        findings.is_complete = True
    except KeyboardInterrupt:
        write_reports(findings, paths)
        raise
    except Exception:
        # A mistyped command must not replace the last report with an empty one.
        write_reports(findings, paths if findings.results else [])
        raise
    if not statuses:
        raise BadValue("no case matches this selection")
    write_reports(findings, paths)
    for message in (*findings.doubts, *findings.complaints):
        print(message)
    if statuses.total() > 1:
        print(", ".join(f"{status}: {count}" for status, count in statuses.most_common()))
    return 0 if findings.ok else 1


def _plan(options: argparse.Namespace) -> tuple[list[Job], list[str]]:
    """Among several ops, a selection leaves out those that it does not fit."""
    before = set(defined)
    with collecting_rejections() as rejections:
        types = op_types(options.targets)
        new = [name for name in defined if name not in before]
        if len(new) > 1 and not options.place:
            raise BadValue(f"the files define {' and '.join(new)}; choose one with --place")
        place = as_place(options.place or next(iter(new), None))
    patterns, seeds = options.case or ["*"], range(options.seed, options.seed + options.seeds)
    jobs = []
    for op in map(find_op, types):
        dtypes = options.dtype
        if len(types) > 1:
            dtypes = dtypes and [dtype for dtype in dtypes if as_dtype(dtype) in op.dtypes]
            if dtypes == [] or (options.case and not select_cases(op, patterns)):
                continue
        jobs += [
            job for s in seeds for job in jobs_for(op.type, place, dtypes, Options(s, patterns))
        ]
    return jobs, rejections


def _covers(options: argparse.Namespace, entry: KnownFailure) -> bool:
    has_dtypes = not options.dtype or entry.dtype in [as_dtype(x).name for x in options.dtype]
    return has_dtypes and (not options.case or entry.case in options.case)


def _follow(events: Iterator[Event], findings: Findings, paths: list[Path]) -> Counter[str]:
    """Print each op as it ends, and count the ops by status."""
    console = Console(stderr=True)
    # With no thread to refresh it, so that this process can fork.
    progress = Progress(
        console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    )
    task = progress.add_task("")
    statuses: Counter[str] = Counter()
    jobs: list[Result] = []
    found: defaultdict[int, list[Result]] = defaultdict(list)
    finished: set[int] = set()
    # The jobs of each op that is not yet printed. They finish in any order.
    waiting: deque[list[int]] = deque()
    saved = time.monotonic()

    def results(numbers: Iterable[int]) -> list[Result]:
        return [result for number in numbers for result in found[number]]

    try:
        for event in events:
            if isinstance(event, Found):
                found[event.job].append(event.result)
                continue
            if isinstance(event, Planned):
                jobs, findings.errors = event.jobs, event.errors
                by_op = groupby(enumerate(jobs), lambda pair: pair[1].op)
                waiting += ([number for number, _ in own] for _, own in by_op)
            else:
                finished.add(event.job)
            while waiting and finished.issuperset(waiting[0]):
                if own_results := findings.excused(results(waiting.popleft())):
                    statuses[status := outcome(own_results)] += 1
                    if status != "not implemented" or jobs[0].op == jobs[-1].op:
                        # The bar is taken down, so that reports go to standard output untouched.
                        progress.stop()
                        print(Report.of(own_results), end="\n\n", flush=True)
            if paths and time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                findings.results = results(sorted(found))
                write_reports(findings, paths)
                saved = time.monotonic()
            if waiting:
                op = jobs[waiting[0][0]].op
                progress.start()
                progress.update(task, description=op, completed=len(finished), total=len(jobs))
                progress.refresh()
    finally:
        progress.stop()
        findings.results = results(sorted(found))
    return statuses


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
