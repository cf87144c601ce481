"""What the checks found, as plain records."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from textwrap import indent
from typing import Any, Literal, TypeAlias, get_args

from .._oracle.compare import Grade, Mismatch, Verdict

Status: TypeAlias = Literal[
    "fail", "pass", "no evidence", "skip", "unsupported", "not implemented", "dropped"
]
# The kernels under test, and then the op's own derivatives against finite differences.
Check: TypeAlias = Literal["forward", "gradient", "rule", "second order"]

# The status that stands for a group of results is the first of these among them.
PRECEDENCE: tuple[Status, ...] = get_args(Status)
KERNEL_CHECKS: tuple[Check, ...] = ("forward", "gradient")
RULE_CHECKS: tuple[Check, ...] = ("rule", "second order")
FAILURES_SHOWN = 5


@dataclass(frozen=True)
class Result:
    """One check of one case. `share` is the largest error as a share of its bound."""

    op: str
    place: str
    dtype: str
    check: Check
    case: str
    status: Status
    reason: str = ""
    note: str = ""
    share: float = 0.0
    mismatch: Mismatch | None = None
    smallest: str = ""
    replay: str = ""
    # The reason that is on file for a known failure.
    known: str = ""
    # None if the case was not judged.
    grade: Grade | None = None
    ulps: float = 0.0
    # The elements compared, and those of them for which any answer would pass.
    elements: int = 0
    unjudged: int = 0
    # The call's inputs and attributes in words, and its sizes by name.
    call: str = ""
    sizes: dict[str, int] = field(default_factory=dict, hash=False)

    def judged(self, verdict: Verdict) -> "Result":
        status: Status = (
            "fail" if verdict.problem else "pass" if verdict.is_evidence else "no evidence"
        )
        reason = (
            "an answer of all zeros would pass too" if status == "no evidence" else verdict.problem
        )
        return replace(
            self,
            status=status,
            reason=reason,
            note=verdict.note,
            share=verdict.share,
            mismatch=verdict.mismatch,
            grade=verdict.grade,
            ulps=verdict.ulps,
            elements=verdict.elements,
            unjudged=verdict.unjudged,
        )

    def __str__(self) -> str:
        lines = [
            f"{self.op} {self.check}, {self.dtype} on {self.place}, case {self.case}:",
            self.reason or self.status,
            self.smallest and f"smallest failing shapes: {self.smallest}",
            self.replay and f"replay: {self.replay}",
        ]
        return "\n  ".join(filter(None, lines))


def status_of(results: Iterable[Result]) -> Status:
    return min((result.status for result in results), key=PRECEDENCE.index, default="skip")


def summary(results: Sequence[Result]) -> str:
    """A few words for one cell of a table."""
    status = status_of(results)
    chosen = [result for result in results if result.status == status]
    if status == "fail":
        return f"FAIL {len(chosen)} of {len(results)}"
    if status == "pass":
        return f"pass {len(chosen)} ({max(result.share for result in chosen):.0%} of bound)"
    return status if results else "-"


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` means that nothing failed, and that something passed which could have failed."""

    results: tuple[Result, ...]
    # The derived cases that were never run, with the reason for each.
    dropped: tuple[Result, ...] = field(default=(), kw_only=True)

    @staticmethod
    def of(results: Sequence[Result]) -> "Report":
        kept = tuple(result for result in results if result.status != "dropped")
        return Report(kept, dropped=tuple(r for r in results if r.status == "dropped"))

    @property
    def ok(self) -> bool:
        return status_of(self.results) == "pass"

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "fail"]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        ops = dict.fromkeys((result.op, result.place) for result in self.results)
        return "\n\n".join(
            _describe([r for r in self.results if (r.op, r.place) == op]) for op in ops
        )

    def __repr__(self) -> str:
        return str(self)

    def as_json(self) -> str:
        """The document that `graphops check --report FILE.json` writes."""
        return report_json(self.results, ok=self.ok)


def report_json(results: Iterable[Result], **run: object) -> str:
    document = {"version": 1, "ok": False, "complete": True, "errors": [], "now_passing": []}
    records = [*map(as_record, results)]
    return json.dumps({**document, **run, "results": records}, allow_nan=False) + "\n"


def as_record(result: Result) -> dict[str, Any]:
    """JSON has no NaN or infinity, so those become the strings that `float` reads."""

    def plain(value: Any) -> Any:
        if isinstance(value, Result | Mismatch):
            return {name: plain(each) for name, each in vars(value).items()}
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        return value

    return plain(result)  # type: ignore[no-any-return]


def from_record(record: dict[str, Any]) -> Result:
    mismatch = record["mismatch"]
    if mismatch:
        numbers = {key: mismatch[key] for key in ("got", "expected", "bound")}
        mismatch = Mismatch(
            **mismatch | {key: float(x) for key, x in numbers.items() if isinstance(x, str)}
        )
    return replace(
        Result(**record),
        share=float(record["share"]),
        ulps=float(record["ulps"]),
        mismatch=mismatch,
    )


def _describe(results: Sequence[Result]) -> str:
    rows = [("dtype", *KERNEL_CHECKS)]
    for dtype in dict.fromkeys(r.dtype for r in results if r.check in KERNEL_CHECKS):
        cells = ([r for r in results if (r.dtype, r.check) == (dtype, c)] for c in KERNEL_CHECKS)
        rows.append((dtype, *map(summary, cells)))
    widths = [max(map(len, column)) + 3 for column in zip(*rows)]
    lines = ["".join(map(str.ljust, row, widths)).rstrip() for row in rows if len(rows) > 1]
    for check in RULE_CHECKS:
        if own := [result for result in results if result.check == check]:
            methods = [method for result in own for method in result.note.split("; ") if method]
            counts = ", ".join(f"{m} in {methods.count(m)}" for m in dict.fromkeys(methods))
            name = "gradient rule" if check == "rule" else check
            lines.append(f"{name}: {summary(own).partition(' (')[0]}" + (counts and f" ({counts})"))
    notes = [r.note for r in results if r.check in KERNEL_CHECKS and r.status != "fail"]
    notes += [f"skipped: {r.reason}" for r in results if r.status == "skip"]
    lines += [f"note: {note}" for note in dict.fromkeys(notes) if note]

    failures = [result for result in results if result.status == "fail"]
    # One of each kind comes before a second of any.
    firsts = {(r.dtype, r.check): r for r in reversed(failures)}
    shown = [*reversed(firsts.values())][:FAILURES_SHOWN]
    shown.sort(key=failures.index)
    lines += [f"\n{result}" for result in shown]
    if len(failures) > len(shown):
        others = dict.fromkeys(r.case for r in failures if r not in shown)
        lines.append(f"\n{len(failures) - len(shown)} more failures, in {' '.join(others)}")
    title = f"{results[0].op} on {results[0].place}: {status_of(results)}"
    return f"{title}\n{indent(chr(10).join(lines), '  ')}"
