"""What the checks found, as plain records."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from textwrap import indent
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from .._oracle.compare import GRADES, Grade, Mismatch, Verdict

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
ITEMS_LISTED = 6
REASONS_SHOWN = 3
# No case could show such a kernel right, so it is named, but not held against a run.
OWN_RANDOMNESS = "a device draws its own random numbers, so no value can be expected"
OUT_OF_TIME = "the time budget ran out"
_LEFT_OUT = {"skip": "skipped", "unsupported": "unsupported", "dropped": "dropped"}

K = TypeVar("K")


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
    # For a call of a model: its node or its line, and its share of the model's work.
    origin: str = ""
    work: float = 0.0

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
            replay=self.replay if verdict.problem else "",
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
            self.grade and ", ".join(filter(None, [f"grade: {self.grade}", in_ulps(self.ulps)])),
            self.call and f"call: {self.call}",
            self.smallest and f"smallest failing shapes: {self.smallest}",
            self.replay and f"replay: {self.replay}",
        ]
        return "\n  ".join(filter(None, lines))


def status_of(results: Iterable[Result]) -> Status:
    return min((result.status for result in results), key=PRECEDENCE.index, default="skip")


def grouped(results: Iterable[Result], key: Callable[[Result], K]) -> dict[K, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def kernels(results: Iterable[Result]) -> list[list[Result]]:
    """The results of each kernel under test: one op, place, dtype and direction."""
    own = (result for result in results if result.check in KERNEL_CHECKS)
    return [*grouped(own, lambda r: (r.op, r.place, r.dtype, r.check)).values()]


def cannot_be_judged(kernel: Sequence[Result]) -> bool:
    skips = {result.reason for result in kernel if result.status == "skip"}
    return skips == {OWN_RANDOMNESS} and status_of(kernel) == "skip"


def unproven(results: Iterable[Result]) -> list[list[Result]]:
    """The kernels that the place claims, and that no case showed to be right or wrong."""
    return [
        kernel
        for kernel in kernels(results)
        if status_of(kernel) not in ("fail", "pass", "not implemented")
        if not (cannot_be_judged(kernel) or any(result.known for result in kernel))
    ]


def outcome(results: Sequence[Result]) -> Status | Literal["unproven"]:
    """One word for a run. The op's own rule can make it fail, but never pass."""
    if status_of(results) == "fail":
        return "fail"
    if unproven(results):
        return "unproven"
    return status_of(result for result in results if result.check in KERNEL_CHECKS)


def severity(failure: Result) -> tuple[float, ...]:
    """Orders failures: by grade, then by error. A crash has no error, and counts as the largest."""
    wrong, size = failure.mismatch, failure.share or math.inf
    if wrong and not math.isfinite(wrong.expected):
        # A missed NaN or infinity has no size, and says less than a wrong number does.
        size = 0
    extent = wrong.count / math.prod(wrong.shape) if wrong else 1
    return GRADES.index(failure.grade or "wrong"), size, extent, failure.ulps


def worst_first(failures: Iterable[Result]) -> list[Result]:
    return sorted(failures, key=severity, reverse=True)


def counts(results: Iterable[Result]) -> str:
    """Every case is in one count. The imprecise ones are among the passes as well."""
    by_status = grouped(results, lambda result: result.status)
    passes = by_status.get("pass", [])
    parts = {status: f"{status} {len(own):,}" for status, own in by_status.items()}
    if "fail" in parts:
        parts["fail"] = f"{parts['fail'].upper()} of {sum(map(len, by_status.values())):,}"
    if "not implemented" in parts:
        parts["not implemented"] = "not implemented"
    if passes and passes[0].check in KERNEL_CHECKS:
        parts["pass"] += f" ({max(result.share for result in passes):.0%} of bound)"
    if imprecise := sum(result.grade == "imprecise" for result in passes):
        parts["pass"] += f", imprecise {imprecise:,}"
    return ", ".join(parts[status] for status in PRECEDENCE if status in parts)


def reasons(results: Iterable[Result]) -> str:
    """The commonest reasons, with their counts. Those that differ only in numbers count as one."""
    groups = grouped(results, lambda result: re.sub(r"\[.*?\]|\d[\d,]*", "", result.reason))
    ranked = sorted(groups.values(), key=len, reverse=True)
    parts = [
        own[0].reason + (f" (and {len(own) - 1:,} like it)" if own[1:] else "")
        for own in ranked[:REASONS_SHOWN]
    ]
    others = sum(map(len, ranked[REASONS_SHOWN:]))
    return "; ".join([*parts, *([f"{others:,} for other reasons"] if others else [])])


def in_ulps(ulps: float) -> str:
    """Empty if there is no error, or none that can be measured."""
    number = f"{ulps:,.0f}" if 100 <= ulps < 1e9 else f"{ulps:.3g}"
    return f"{number} ulps" if 0 < ulps < math.inf else ""


def coverage(results: Sequence[Result]) -> Iterator[tuple[str, str]]:
    """How much the kernels' cases showed, as headings and their text."""
    own = [result for result in results if result.check in KERNEL_CHECKS]
    if judged := [result for result in own if result.status in ("fail", "pass")]:
        grade = max((r.grade or "wrong" for r in judged), key=GRADES.index)
        errors = (r.ulps for r in judged if r.grade == grade and r.ulps < math.inf)
        largest = in_ulps(max(errors, default=0))
        yield "worst grade", grade + (largest and f", up to {largest}")
    if unjudged := sum(result.unjudged for result in own):
        yield "elements not judged", f"{unjudged:,} of {sum(r.elements for r in own):,}"
    passed, refused = defaultdict(set), defaultdict(set)
    for result in own:
        for name, size in result.sizes.items():
            if result.status == "pass":
                passed[name].add(size)
            # The reason names the size at fault. The case's others may be fine.
            elif result.status == "unsupported" and name in result.reason.split():
                refused[name].add(size)
    if passed:
        yield "sizes passed", ", ".join(f"{name} {_span(x)}" for name, x in passed.items())
    if refused:
        lists = (f"{name} {_listed([*map(str, sorted(x))])}" for name, x in refused.items())
        yield "sizes unsupported", ", ".join(lists)


def _span(sizes: set[int]) -> str:
    return f"{min(sizes)} to {max(sizes)}" if len(sizes) > 1 else str(*sizes)


def _listed(words: Sequence[str]) -> str:
    return " ".join(words[:ITEMS_LISTED]) + (" and others" if words[ITEMS_LISTED:] else "")


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` means that nothing failed, and that each kernel passed a case that could have failed."""

    results: tuple[Result, ...]
    # The derived cases that were never run, with the reason for each.
    dropped: tuple[Result, ...] = field(default=(), kw_only=True)

    @staticmethod
    def of(results: Sequence[Result]) -> "Report":
        kept = tuple(result for result in results if result.status != "dropped")
        return Report(kept, dropped=tuple(r for r in results if r.status == "dropped"))

    @property
    def ok(self) -> bool:
        return outcome([*self.results, *self.dropped]) == "pass"

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "fail"]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        ops = grouped([*self.results, *self.dropped], lambda result: (result.op, result.place))
        return "\n\n".join(map(_describe, ops.values()))

    def __repr__(self) -> str:
        return str(self)

    def as_json(self) -> str:
        """The document that `graphops check --report FILE.json` writes."""
        return report_json([*self.results, *self.dropped], ok=self.ok)


def report_json(results: Sequence[Result], **run: object) -> str:
    document = {"version": 1, "ok": False, "complete": True, "errors": [], "now_passing": []}
    report = Report.of(results)
    lists = {
        "unproven": [
            {key: getattr(kernel[0], key) for key in ("op", "place", "dtype", "check")}
            for kernel in unproven(results)
        ],
        "results": [*map(as_record, report.results)],
        "dropped": [*map(as_record, report.dropped)],
    }
    return json.dumps({**document, **run, **lists}, allow_nan=False) + "\n"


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
    lines = [*_kernel_lines(results), *_rule_lines(results)]
    lines += [f"{heading}: {text}" for heading, text in coverage(results)]
    for status, heading in _LEFT_OUT.items():
        if own := [result for result in results if result.status == status]:
            lines.append(f"{heading}: {reasons(own)}")
    # The case "*" stands for a dtype that the place does not claim.
    if lacking := [r for r in results if r.status == "not implemented" and r.case != "*"]:
        lines.append(f"beyond the device: {reasons(lacking)}")
    notes = (r.note for r in results if r.check in KERNEL_CHECKS)
    parts = dict.fromkeys(part for note in notes for part in note.split("; "))
    lines += [f"note: {part}" for part in parts if part]
    lines += _failure_lines([result for result in results if result.status == "fail"])
    return f"{_title(results)}\n{indent(chr(10).join(lines), '  ')}"


def _title(results: Sequence[Result]) -> str:
    def named(chosen: Iterable[Sequence[Result]]) -> str:
        return ", ".join(f"{kernel[0].dtype} {kernel[0].check}" for kernel in chosen)

    parts: list[str] = [outcome(results)]
    if lacking := named(unproven(results)):
        parts = ["fail" if parts == ["fail"] else "not ok", f"no evidence for {lacking}"]
    if random := named(filter(cannot_be_judged, kernels(results))):
        parts.append(f"{random} cannot be judged")
    if parts[0] == "pass" and (late := sum(r.reason == OUT_OF_TIME for r in results)):
        parts.append(f"no time for {late:,} of {len(results):,} cases")
    return f"{results[0].op} on {results[0].place}: {'; '.join(parts)}"


def _kernel_lines(results: Sequence[Result]) -> Iterator[str]:
    """A row for each dtype that the place has a kernel in, and one below it for the gradient."""
    rows, missing = [], []
    for dtype, own in grouped(chain(*kernels(results)), lambda result: result.dtype).items():
        if all(result.status == "not implemented" for result in own):
            missing.append(dtype)
            continue
        for check, kernel in grouped(own, lambda result: result.check).items():
            gradient = "  grad" if own[0].check == "forward" else f"{dtype} grad"
            rows.append((dtype if check == "forward" else gradient, counts(kernel)))
    width = max((len(label) for label, _ in rows), default=0)
    yield from (f"{label:{width}}   {text}" for label, text in rows)
    if missing:
        yield f"not implemented: {', '.join(missing)}"


def _rule_lines(results: Sequence[Result]) -> Iterator[str]:
    for check in RULE_CHECKS:
        if own := [result for result in results if result.check == check]:
            methods = Counter(method for r in own for method in r.note.split("; ") if method)
            used = ", ".join(f"{method} in {count}" for method, count in methods.items())
            name = "gradient rule" if check == "rule" else check
            yield f"{name}: {counts(own)}" + (used and f" ({used})")


def _failure_lines(failures: Sequence[Result]) -> Iterator[str]:
    """The worst failure of each check, and the names of the next worst."""
    ranked = worst_first(failures)
    checks = [*grouped(ranked, lambda r: (r.dtype, r.check)).values()][:FAILURES_SHOWN]
    for worst, *others in checks:
        # Only the first failure of a check is shrunk.
        shrunk = (f"{r.smallest} (from case {r.case})" for r in others if r.smallest)
        yield f"\n{replace(worst, smallest=worst.smallest or next(shrunk, ''))}"
    if rest := [r for r in ranked if not any(r is own[0] for own in checks)]:
        cases = [*dict.fromkeys(result.case for result in rest)]
        yield f"\n{len(rest):,} more failures, worst first, in {_listed(cases)}"
