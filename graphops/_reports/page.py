"""The HTML report: what goes in each cell of the matrix, and the pictures of failures."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import jinja2

from ..testing._calls.report import KERNEL_CHECKS, RULE_CHECKS, Result, status_of, unproven
from ..testing._oracle.compare import Mismatch
from .findings import DTYPE_ORDER, Findings

# By the class that styles them, worst first.
STATES = {
    "fail": "fail",
    "fixed": "listed, but now pass",
    "known": "known to fail",
    "pass": "pass",
    "skip": "skipped",
    "missing": "not implemented",
}
_OF_STATUS = {
    "no evidence": "skip",
    "unsupported": "skip",
    "dropped": "skip",
    "not implemented": "missing",
}
SHADES = 4


@dataclass(frozen=True)
class Cell:
    """The results of one kernel, or those of an op's gradient rule."""

    id: str
    title: str
    state: str
    results: Sequence[Result]

    def having(self, *statuses: str) -> list[Result]:
        return [result for result in self.results if result.status in statuses]

    @property
    def share(self) -> float:
        return max((result.share for result in self.having("pass")), default=0)

    @property
    def label(self) -> str:
        if self.state in ("fail", "known"):
            return f"✕ {len(self.having('fail'))}"
        if self.state in ("skip", "missing"):
            return "skip" if self.state == "skip" else "·"
        if self.results[0].check in RULE_CHECKS:
            return "✓"
        return "exact" if not self.share else "<1%" if self.share < 0.01 else f"{self.share:.0%}"

    @property
    def notes(self) -> list[str]:
        parts = (part for result in self.results for part in result.note.split("; "))
        return list(dict.fromkeys(filter(None, parts)))

    @property
    def unjudged(self) -> dict[str, list[str]]:
        """By reason, the cases that neither passed nor failed."""
        cases = defaultdict(list)
        for result in self.having("skip", "no evidence", "unsupported", "dropped"):
            cases[result.reason].append(result.case)
        return cases


def as_html(findings: Findings) -> str:
    results, fixed = findings.in_order(), findings.now_passing
    places = list(dict.fromkeys(result.place for result in results))
    groups: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for r in results:
        row = r.op if len(places) == 1 else f"{r.op} on {r.place}"
        groups[(row, "", "rule") if r.check in RULE_CHECKS else (row, r.dtype, r.check)].append(r)

    rows: dict[str, dict[tuple[str, str], Cell]] = defaultdict(dict)
    for (row, dtype, check), own in groups.items():
        state: str = _OF_STATUS.get(status := status_of(own), status)
        if any(r.known for r in own) and all(r.known for r in own if r.status == "fail"):
            state = "known"
        elif unproven(own):
            state = "fail"
        elif state == "pass" and any(entry.matches(r) for entry in fixed for r in own):
            state = "fixed"
        title = f"{row} {check}, {dtype}" if dtype else f"{row} gradient rule"
        id = "-".join(f"{row} {dtype} {check}".split())
        rows[row][dtype, check] = Cell(id, title, state, own)

    # A dtype in which the place has no kernel at all would only make the table wider.
    live = {key for row in rows.values() for key, cell in row.items() if cell.state != "missing"}
    present = {key for row in rows.values() for key in row}
    tested = [d for d in DTYPE_ORDER if any(d == dtype for dtype, _ in present)]
    shown = [d for d in tested if any(d == dtype for dtype, _ in live)] or tested
    columns = {d: [c for c in KERNEL_CHECKS if (d, c) in present] for d in shown}
    cells = [cell for row in rows.values() for cell in row.values()]
    counts = Counter(cell.state for cell in cells)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.j2").render(
        findings=findings,
        title=", ".join(places) or "no results",
        rows=rows,
        columns=columns,
        absent=[dtype for dtype in tested if dtype not in shown],
        cells=cells,
        states={state: (words, counts[state]) for state, words in STATES.items() if counts[state]},
        case_count=sum(result.status in ("pass", "fail", "no evidence") for result in results),
        shades=shades,
        worst_cell=worst_cell,
        prod=math.prod,
    )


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
