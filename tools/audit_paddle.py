"""Check Paddle's CPU kernels, and write what fails into docs/paddle-differences.md.

    python tools/audit_paddle.py FOLDER [OP ...]

FOLDER keeps a report for each op, and a later run does only the ops that have none, or those
named. It fails if an op is wrong and the page has no reproducer for it.
"""

import argparse
import json
import re
import signal
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reproduce_paddle import PAGE, reproducers

import graphops as go
from graphops._declare.opdef import OpDef
from graphops._declare.registry import all_ops
from graphops._dtypes import float32
from graphops.testing._calls.report import (
    KERNEL_CHECKS,
    Report,
    Result,
    from_record,
    status_of,
    worst_first,
)
from graphops.testing._calls.watch import Watcher, watcher
from graphops.testing._cases.derive import cases_of
from graphops.testing._check import jobs_for
from graphops.testing._options import Options

START, END = "<!-- Written by tools/audit_paddle.py -->", "<!-- End of what it writes -->"
SECONDS_PER_CALL = 10


class Alarm(Watcher):
    """The place survives a crash by itself, but waits for a kernel that hangs."""

    @contextmanager
    def running(self, circumstance: str | None = None) -> Iterator[None]:
        signal.signal(signal.SIGALRM, self.ring)
        signal.alarm(SECONDS_PER_CALL)
        try:
            yield
        finally:
            signal.alarm(0)

    def ring(self, *_: object) -> None:
        raise TimeoutError(f"no answer in {SECONDS_PER_CALL} s")


def audit(op: OpDef, place: go.PaddlePlace) -> Report:
    """The basic cases, in float32 or else the last of the op's dtypes that Paddle has."""
    dtypes = place.supported_dtypes(op.type) or op.dtypes
    options = Options(0, [case.id for case in cases_of(op)])
    results: list[Result] = []
    for job in jobs_for(op.type, place, [float32 if float32 in dtypes else dtypes[-1]], options):
        if job.check in KERNEL_CHECKS:
            # So that no kernel is blamed for the memory that another one spoilt.
            place._worker.stop()
            results += job.results()
    return Report.of(results)


def tally(results: list[Result]) -> str:
    grades = Counter(r.grade if r.mismatch else "error" for r in results if r.status == "fail")
    judged = sum(r.status in ("pass", "fail") for r in results)
    parts = [f"{grades[x]} {x}" for x in ("error", "wrong", "non-finite") if grades[x]]
    return f"{', '.join(parts)} of {judged}" if parts else "pass" if judged else "none"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "none"


def section(found: dict[str, list[Result]], place: go.PaddlePlace) -> str:
    def of(op: str, check: str) -> list[Result]:
        return [result for result in found[op] if result.check == check]

    def unjudged(check: str, ops: list[str]) -> list[str]:
        return [op for op in ops if status_of(of(op, check)) not in ("pass", "fail")]

    place._worker.stop()
    # Asked of Paddle, so that an op which the place cannot drive counts against it.
    had = [op for op in found if (x := place._worker.ask("signature", op)) and x.dtypes]
    absent, [library] = [op for op in found if op not in had], place._libraries
    differentiable = [op for op in had if of(op, "gradient")]
    forward, gradient = unjudged("forward", had), unjudged("gradient", differentiable)
    whole = len({*had} - {*forward, *gradient})
    failing = {op: own for op in had if (own := worst_first(Report.of(found[op]).failures))}
    statuses = Counter(result.status for op in had for result in found[op])
    points = [
        f"Of {len(found)} ops, {library} has {len(had)} as legacy operators with a CPU kernel. "
        f"The others: {quoted(absent)}.",
        f"**{whole} of the {len(had)} ({whole / len(had):.1%}) get a verdict**: forward, and "
        f"backward too for the {len(differentiable)} that graphops differentiates.",
        f"No verdict forward: {quoted(forward)}.",
        f"No verdict backward: {quoted(gradient)}.",
        f"{statuses['pass']:,} cases pass, {statuses['fail']:,} fail, in {len(failing)} ops, and "
        f"{statuses['skip']:,} are skipped.",
    ]
    lines = [textwrap.fill(f"- {x}", 100, subsequent_indent="  ") for x in points]
    lines += ["", "| Op | Forward | Gradient | Worst case |", "|---|---|---|---|"]
    for op, [worst, *_] in failing.items():
        dtype = "" if worst.dtype == "float32" else f" ({worst.dtype})"
        counts = " | ".join(tally(of(op, check)) for check in KERNEL_CHECKS)
        lines.append(f"| `{op}`{dtype} | {counts} | `{worst.case}` |")
    return "\n".join(lines)


def unexplained(page: str) -> list[str]:
    """The ops that the audit found wrong or raising, and that have no reproducer."""
    wrong = re.findall(r"^\| `(\w+)`.*\d (?:error|wrong)\b", page, re.M)
    return sorted({*wrong} - {row.op for row in reproducers()})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("ops", nargs="*", metavar="OP", help="audit these again, and no others")
    args = parser.parse_args()
    if unknown := set(args.ops) - set(all_ops()):
        parser.error(f"unknown ops: {', '.join(sorted(unknown))}")
    args.folder.mkdir(parents=True, exist_ok=True)
    paths = {op: args.folder / f"{op}.json" for op in all_ops()}
    place = go.PaddlePlace("cpu")
    watcher.set(Alarm())
    for op in args.ops or [op for op, path in paths.items() if not path.exists()]:
        report = audit(all_ops()[op], place)
        paths[op].write_text(report.as_json())
        print(f"{op}: {tally([*report.results])}", flush=True)
    if left := [op for op, path in paths.items() if not path.exists()]:
        print(f"the page is unchanged, because {len(left)} ops have no report yet")
        return 0
    found = {
        op: [*map(from_record, json.loads(path.read_text())["results"])]
        for op, path in paths.items()
    }
    before, _, rest = PAGE.read_text().partition(START)
    written = f"{START}\n\n{section(found, place)}\n\n{END}"
    page = before + written + rest.partition(END)[2]
    PAGE.write_text(page)
    if missing := unexplained(page):
        print(f"these need a reproducer in {PAGE.name}: {', '.join(missing)}")
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main())
