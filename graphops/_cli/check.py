"""Check ops on generated cases: their bodies, their gradient rules and a place's kernels."""

import argparse
from collections import Counter
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress

from .._declare.registry import find_op
from .._dtypes import as_dtype
from .._errors import BadValue
from .._runtime.places import as_place
from ..testing._check import Job, jobs_for, select_cases
from ..testing._report import Report, Result, status_of
from .targets import op_types


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="OP | FILE.py", help="by default, all ops")
    parser.add_argument("--place", help="where the kernels run (default: cpu)")
    parser.add_argument("--dtype", action="append", help="only this dtype; may be repeated")
    parser.add_argument(
        "--case", action="append", help="only the cases with this id or wildcard; may be repeated"
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the data (default: 0)")
    parser.add_argument(
        "--seeds", type=int, default=1, metavar="N", help="sweep N seeds, from --seed on"
    )


def run(options: argparse.Namespace) -> int:
    plan = _plan(options)
    statuses: Counter[str] = Counter()
    for report in _reports(plan):
        print(report, end="\n\n", flush=True)
        statuses[status_of(report.results)] += 1
    if not statuses:
        raise BadValue("no case matches this selection")
    if statuses.total() > 1:
        print(", ".join(f"{status}: {count}" for status, count in statuses.most_common()))
    return 0 if statuses["pass"] and not statuses["fail"] else 1


def _plan(options: argparse.Namespace) -> list[list[Job]]:
    """The jobs of each op. Among several ops, a selection leaves out those that it does not fit."""
    types = op_types(options.targets)
    place, patterns = as_place(options.place), options.case or ["*"]
    seeds = range(options.seed, options.seed + options.seeds)
    plan = []
    for op in map(find_op, types):
        dtypes = options.dtype
        if len(types) > 1:
            dtypes = dtypes and [dtype for dtype in dtypes if as_dtype(dtype) in op.dtypes]
            if dtypes == [] or not select_cases(op, patterns):
                continue
        plan.append([job for s in seeds for job in jobs_for(op.type, place, dtypes, s, patterns)])
    return plan


def _reports(plan: list[list[Job]]) -> Iterator[Report]:
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = progress.add_task("", total=sum(map(len, plan)))
    for jobs in plan:
        results: list[Result] = []
        # The bar is taken down between ops, so that reports go to standard output untouched.
        with progress:
            for job in jobs:
                progress.update(task, description=f"{job.op.type} {job.dtype} {job.check}")
                results += job.results()
                progress.advance(task)
        if results:
            yield Report(tuple(results))
