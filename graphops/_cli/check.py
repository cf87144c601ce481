"""Check ops and a place's kernels on generated cases, or the kernels on a model's calls."""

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

from .._declare.registry import all_ops
from .._errors import BadValue
from .._reports.files import report_paths, require_writable, write_reports
from .._reports.findings import Findings
from .._reports.known import DEFAULT_FILE, add_known_failures, read_known_failures
from ..testing._calls.progress import Progress
from ..testing._calls.report import Report, Result, outcome
from ..testing._isolation import Event, Found, Planned, in_process, isolated
from ..testing._models.report import describe
from .model_files import is_model
from .model_plan import ModelCheck
from .plan import add_selection, covers, options_of, plan

# Reports are rewritten this often, so that even a run that is killed outright leaves them.
SECONDS_BETWEEN_SAVES = 20
# The checks wait while a report is written, so a large one is rewritten less often.
SHARE_OF_TIME_SAVING = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument(
        "--fail-fast", action="store_true", help="stop at the first failure that is not known"
    )
    parser.add_argument(
        "--budget",
        type=float,
        metavar="SECONDS",
        help="spend about this long on the whole run, on the most telling cases first",
    )
    parser.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write FILE.html, FILE.json or FILE.xml (JUnit); may be repeated",
    )
    parser.add_argument(
        "--config", metavar="FILE", help=f"the list of known failures (default: {DEFAULT_FILE})"
    )
    parser.add_argument(
        "--write-known",
        action="store_true",
        help="add this run's new failures to the list of known failures",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="the limit on one call of a kernel or of a device's memory (default: 30)",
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
    config = Path(options.config or DEFAULT_FILE)
    if options.write_known:
        require_writable(config)
    is_new = options.write_known and not config.exists()
    known = [] if is_new else read_known_failures(options.config)
    findings = Findings(known, partial(covers, options), command=options.command_line)
    # A job would stop at a known failure too, and hide what comes after it.
    switches = options_of(options, fail_fast=options.fail_fast and not known)
    deadline = options.budget and time.monotonic() + options.budget
    # Loaded once here, so that each child process starts with them.
    all_ops()
    model = ModelCheck(options, switches) if any(map(is_model, options.targets)) else None
    planner = model or partial(plan, options, switches)
    events = (
        in_process(planner, deadline)
        if options.no_isolation
        else isolated(planner, deadline, options.timeout, options.jobs)
    )
    try:
        with _termination_as_interrupt(), closing(events):
            statuses = _follow(events, findings, paths, options.fail_fast, is_model=bool(model))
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
    if model:
        model.save_test(findings.marked(findings.results))
    for message in (*findings.doubts, *findings.complaints):
        print(message)
    if statuses.total() > 1:
        print(", ".join(f"{status}: {count}" for status, count in statuses.most_common()))
    if statuses.keys().isdisjoint({"pass", "fail", "unproven"}):
        print("not ok: no kernel passed a case")
    if options.write_known:
        add_known_failures(config, entries := findings.unlisted)
        print(f"known failures added to {config}: {len(entries)}")
    return 0 if findings.ok else 1


def _follow(
    events: Iterator[Event],
    findings: Findings,
    paths: list[Path],
    fail_fast: bool,
    *,
    is_model: bool,
) -> Counter[str]:
    """Print each op as it ends, and count the ops by outcome. A model counts as one op."""
    progress = Progress(0, in_logs=True)
    statuses: Counter[str] = Counter()
    jobs: list[Result] = []
    preface = ""
    found: defaultdict[int, list[Result]] = defaultdict(list)
    finished: set[int] = set()
    # The jobs of each op that is not yet printed. They finish in any order.
    waiting: deque[list[int]] = deque()
    next_save = time.monotonic() + SECONDS_BETWEEN_SAVES

    def results(numbers: Iterable[int]) -> list[Result]:
        return [result for number in numbers for result in found[number]]

    def print_op(numbers: Iterable[int]) -> None:
        if own := findings.excused(results(numbers)):
            statuses[status := outcome(own)] += 1
            if is_model:
                progress.clear()
                print(describe(own).removeprefix(preface), flush=True)
            elif status != "not implemented" or jobs[0].op == jobs[-1].op:
                progress.clear()
                print(Report.of(own), end="\n\n", flush=True)

    try:
        for event in events:
            if isinstance(event, Found):
                progress.count(event.job, result := event.result)
                found[event.job].append(result)
                if fail_fast and result.status == "fail" and not findings.excuse(result):
                    print_op(next(own for own in waiting if event.job in own))
                    print("stopped at the first failure")
                    return statuses
            elif isinstance(event, Planned):
                jobs, findings.errors, findings.setting = event.jobs, event.errors, event.setting
                print(preface := event.preface, end="", flush=True)
                progress = Progress(len(jobs), in_logs=True)
                by_op = groupby(enumerate(jobs), lambda pair: is_model or pair[1].op)
                waiting += ([number for number, _ in own] for _, own in by_op)
            else:
                finished.add(event.job)
            while waiting and finished.issuperset(waiting[0]):
                print_op(waiting.popleft())
            if paths and (now := time.monotonic()) > next_save:
                findings.results = results(sorted(found))
                write_reports(findings, paths)
                spent = time.monotonic() - now
                next_save = now + max(SECONDS_BETWEEN_SAVES, spent / SHARE_OF_TIME_SAVING)
        findings.is_complete = True
    finally:
        progress.clear()
        findings.results = results(sorted(found))
    return statuses


@contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
