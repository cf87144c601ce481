"""The HTML report: what goes in each cell of the matrix, and the pictures of failures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import jinja2

from ..testing._calls import report
from ..testing._calls.report import (
    KERNEL_CHECKS,
    RULE_CHECKS,
    Result,
    Status,
    status_of,
    worst_first,
)
from ..testing._cases.explain import explain
from ..testing._models import report as models
from ..testing._oracle.compare import Mismatch
from .findings import DTYPE_ORDER, Findings

# By the class that styles them, worst first.
STATES = {
    "fail": "fail",
    "unproven": "unproven",
    "fixed": "listed, but now pass",
    "known": "known to fail",
    "imprecise": "imprecise",
    "pass": "pass",
    "skip": "skipped",
    "missing": "not implemented",
}
GRADES = {
    "wrong": "beyond what rounding can explain",
    "non-finite": "it differs only where an input holds NaN or infinity",
    "imprecise": "explained by rounding each step to the half type",
}
CHECKS = {
    "forward": "The place's kernel, against the op's formula in float64.",
    "gradient": "The place's backward kernel, against the derived gradient in float64.",
    "rule": "The op's own derivatives, against finite differences. This tests no kernel.",
}
NOT_JUDGED: dict[Status, str] = {
    "no evidence": "Run, but with no evidence",
    "skip": "Skipped",
    "unsupported": "Outside the sizes that the kernel supports",
    "dropped": "Dropped before they ran",
}
SHADES = 4


class Failure(NamedTuple):
    id: str
    result: Result

    @property
    def grade(self) -> str:
        return self.result.grade or "wrong"

    @property
    def size(self) -> str:
        """Of the error, in the measure by which failures are ranked."""
        share, wrong = self.result.share, self.result.mismatch
        parts = []
        if 1 < share < math.inf:
            times = f"{share:,.0f}" if 100 <= share < 1e6 else f"{share:.3g}"
            parts.append(f"{times}\N{MULTIPLICATION SIGN} the bound")
        if wrong:
            parts.append(f"{wrong.count:,} of {math.prod(wrong.shape):,} elements")
        return ", ".join(parts)


@dataclass(frozen=True)
class Cell:
    """The results of one kernel, or those of an op's gradient rule."""

    id: str
    title: str
    check: str
    results: Sequence[Result]
    is_fixed: bool

    def having(self, status: str) -> list[Result]:
        return [result for result in self.results if result.status == status]

    @cached_property
    def failures(self) -> list[Failure]:
        """The new ones before the known ones, and the worst first."""
        ranked = sorted(worst_first(self.having("fail")), key=lambda result: bool(result.known))
        seen: Counter[str] = Counter()
        failures = []
        for result in ranked:
            # A sweep of seeds has each case more than once.
            seen[result.case] += 1
            repeat = f"/{seen[result.case]}" if seen[result.case] > 1 else ""
            failures.append(Failure(f"{self.id}/{result.case}{repeat}", result))
        return failures

    @property
    def new(self) -> int:
        return sum(not failure.result.known for failure in self.failures)

    @property
    def imprecise(self) -> int:
        return sum(result.grade == "imprecise" for result in self.having("pass"))

    @cached_property
    def state(self) -> str:
        if self.new:
            return "fail"
        if any(result.known for result in self.results):
            return "known"
        if report.unproven(self.results):
            return "unproven"
        if (status := status_of(self.results)) != "pass":
            return "missing" if status == "not implemented" else "skip"
        return "fixed" if self.is_fixed else "imprecise" if self.imprecise else "pass"

    @property
    def share(self) -> float:
        return max((result.share for result in self.having("pass")), default=0)

    @property
    def label(self) -> str:
        """No two states differ by colour alone."""
        if self.state == "pass" and self.check != "rule":
            share = self.share
            return "exact" if not share else "<1%" if share < 0.01 else f"{share:.0%}"
        marks = {"fail": f"✕ {self.new}", "imprecise": f"≈ {self.imprecise}", "unproven": "✕ none"}
        return (marks | {"pass": "✓", "missing": "·"}).get(self.state, self.state)

    @property
    def notes(self) -> list[str]:
        parts = (part for result in self.results for part in result.note.split("; "))
        return list(dict.fromkeys(filter(None, parts)))


def as_html(findings: Findings) -> str:
    results, fixed = findings.in_order(), findings.now_passing
    places = list(dict.fromkeys(result.place for result in results))

    def position(r: Result) -> tuple[str, str, str]:
        row = r.op if len(places) == 1 else f"{r.op} on {r.place}"
        return (row, "", "rule") if r.check in RULE_CHECKS else (row, r.dtype, r.check)

    rows: dict[str, dict[tuple[str, str], Cell]] = defaultdict(dict)
    for (row, dtype, check), own in report.grouped(results, position).items():
        title = f"{row} {check}, {dtype}" if dtype else f"{row} gradient rule"
        id = "-".join(f"{row} {dtype} {check}".split())
        is_fixed = any(entry.matches(r) for entry in fixed for r in own)
        rows[row][dtype, check] = Cell(id, title, check, own, is_fixed)

    # A dtype in which the place has no kernel at all would only make the table wider.
    live = {key for row in rows.values() for key, cell in row.items() if cell.state != "missing"}
    present = {key for row in rows.values() for key in row}
    tested = [d for d in DTYPE_ORDER if any(d == dtype for dtype, _ in present)]
    shown = [d for d in tested if any(d == dtype for dtype, _ in live)] or tested
    columns = {d: [c for c in KERNEL_CHECKS if (d, c) in present] for d in shown}
    cells = [cell for row in rows.values() for cell in row.values()]
    counts = Counter(cell.state for cell in cells)
    cases = Counter(result.status for result in results if result.check in KERNEL_CHECKS)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"explain": explain, "ulps": report.in_ulps, "n": "{:,}".format}
    environment.filters["percent"] = models.percent
    environment.globals |= {
        "GRADES": GRADES,
        "CHECKS": CHECKS,
        "NOT_JUDGED": NOT_JUDGED,
        "coverage": report.coverage,
        "reasons": report.reasons,
        "shades": shades,
        "worst_cell": worst_cell,
        "prod": math.prod,
    }
    return environment.get_template("report.html.j2").render(
        findings=findings,
        is_ok=findings.ok,
        title=", ".join(places) or "no results",
        rows=rows,
        calls=[(r, rows[position(r)[0]][position(r)[1:]]) for r in models.in_order(results)],
        first_wrong=models.first_wrong(results),
        lacking=models.lacking(results),
        columns=columns,
        absent=[dtype for dtype in tested if dtype not in shown],
        cells=cells,
        ranked=_ranked(cells),
        states={state: (words, counts[state]) for state, words in STATES.items() if counts[state]},
        cases=cases,
        not_judged=sum(cases[status] for status in NOT_JUDGED),
    )


def _ranked(cells: Sequence[Cell]) -> list[Cell]:
    """Those that need attention: failing, then unproven, then known, each with the worst first."""

    def severity(cell: Cell) -> tuple[float, ...]:
        return report.severity(cell.failures[0].result) if cell.failures else ()

    worst = sorted(cells, key=severity, reverse=True)
    return [
        cell for state in ("fail", "unproven", "known") for cell in worst if cell.state == state
    ]


def shades(mismatch: Mismatch) -> Iterator[tuple[float, str]]:
    """An opacity and an SVG path for each density of wrong elements."""
    paths: dict[int, str] = defaultdict(str)
    for y, row in enumerate(mismatch.picture):
        x = 0
        for level, run in groupby(math.ceil(share * SHADES) for share in row):
            width = len([*run])
            paths[level] += f"M{x} {y}h{width}v1h-{width}z"
            x += width
    return ((0.2 + 0.8 * level / SHADES, path) for level, path in paths.items() if level)


def worst_cell(mismatch: Mismatch) -> tuple[int, int]:
    """The column and the row of the picture that hold the worst element."""
    shape, index = mismatch.shape or (1,), mismatch.index or (0,)
    row = sum(i * math.prod(shape[axis + 1 : -1]) for axis, i in enumerate(index[:-1]))
    return (
        index[-1] * len(mismatch.picture[0]) // shape[-1],
        row * len(mismatch.picture) // math.prod(shape[:-1]),
    )
