"""Everything that one run found, and its JSON form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from textwrap import shorten
from typing import get_args

from .._declare.registry import all_ops
from .._dtypes import DTYPES
from .._errors import unknown_name
from ..testing._calls.report import (
    Check,
    Result,
    grouped,
    outcome,
    report_json,
    status_of,
    unproven,
    worst_first,
)
from .known import KnownFailure
from .setting import Setting

DTYPE_ORDER = [dtype.name for dtype in DTYPES]


@dataclass
class Findings:
    """`covers` tells whether the run tried every case of a known failure.

    `errors` are about kernels that could not even be registered.
    """

    known: list[KnownFailure]
    covers: Callable[[KnownFailure], bool] = lambda entry: True
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    is_complete: bool = False
    command: str = ""
    setting: Setting = field(default_factory=dict)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))

    def excuse(self, result: Result) -> str:
        """The reason that is on file for a case."""
        return next((entry.reason for entry in self.known if entry.excuses(result)), "")

    def marked(self, results: Sequence[Result]) -> list[Result]:
        """With the reasons on file: for failures, and for kernels that gave no evidence at all."""
        listed = (kernel for kernel in unproven(results) if all(map(self.excuse, kernel)))
        idle = {id(result) for kernel in listed for result in kernel}
        return [
            replace(r, known=self.excuse(r)) if r.status == "fail" or id(r) in idle else r
            for r in results
        ]

    def excused(self, results: Sequence[Result]) -> list[Result]:
        """For a terminal and the exit status, where a known failure counts as a skip."""
        return [
            replace(r, status="skip", reason=f"known failure: {r.known}") if r.known else r
            for r in self.marked(results)
        ]

    @property
    def now_passing(self) -> list[KnownFailure]:
        entries = [entry for entry in self.known if self.is_complete and self.covers(entry)]
        by_op = grouped(self.marked(self.results) if entries else (), lambda result: result.op)
        return [
            entry
            for entry in entries
            if status_of(own := [*filter(entry.matches, by_op.get(entry.op, ()))]) == "pass"
            # An imprecise case still fails in a strict run, for which the entry may be meant.
            if not any(result.known or result.grade == "imprecise" for result in own)
        ]

    @property
    def unlisted(self) -> list[KnownFailure]:
        """Entries for what fails and is not on file. Each case that passes stays guarded."""
        entries: dict[KnownFailure, str] = {}
        checks = grouped(self.in_order(), lambda r: (r.op, r.place, r.dtype, r.check))
        for (op, place, dtype, check), own in checks.items():
            failures = (r for r in own if r.status == "fail" and not r.known)
            new = own if unproven(own) else worst_first(failures)
            whole = KnownFailure(op, "", place, dtype, check)
            is_whole = self.is_complete and self.covers(whole)
            is_whole &= not any(result.status == "pass" for result in own)
            for result in new:
                case = None if is_whole or result.case == "*" else result.case
                reason = shorten(f"{result.grade or result.status}: {result.reason}", 160)
                worst = result if case else new[0]
                grade = worst.grade if worst.status == "fail" and worst.grade != "wrong" else None
                entries.setdefault(replace(whole, case=case, grade=grade), reason)
        return [replace(entry, reason=reason) for entry, reason in entries.items()]

    @property
    def complaints(self) -> list[str]:
        """What fails the run, besides the results."""
        passing = (
            f"{x} is listed as a known failure ({x.reason}), but now passes; remove its entry"
            for x in self.now_passing
        )
        return [*self.errors, *passing]

    @property
    def doubts(self) -> list[str]:
        """These fail nothing, as the op may be declared in a file that this run did not load."""
        ops = {*all_ops(), *(result.op for result in self.results)}
        strangers = dict.fromkeys(entry.op for entry in self.known if entry.op not in ops)
        return [f"a known failure names an {unknown_name('op', op, ops)}" for op in strangers]

    @property
    def ok(self) -> bool:
        passes = outcome(self.excused(self.results)) == "pass"
        return self.is_complete and passes and not self.complaints

    def in_order(self) -> list[Result]:
        """The same order, whichever process finished first, and marked."""
        checks = get_args(Check)
        return sorted(
            self.marked(self.results),
            key=lambda r: (r.op, r.place, DTYPE_ORDER.index(r.dtype), checks.index(r.check)),
        )

    def as_json(self) -> str:
        return report_json(
            self.in_order(),
            ok=self.ok,
            complete=self.is_complete,
            errors=self.errors,
            now_passing=[*map(vars, self.now_passing)],
        )
