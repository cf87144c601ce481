"""What a place lacks for a model, and the first of its calls that is wrong."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import NamedTuple

from ..._errors import BadValue
from .._calls.report import Report, Result, counts, grouped, kernels, outcome, reasons, unproven


class Lack(NamedTuple):
    """A kernel that a place does not have for some `calls`, and their share of the work."""

    kernel: str
    calls: int
    work: float


def in_order(results: Iterable[Result]) -> list[Result]:
    """Those of a model's calls, as the model makes them. Their ids differ only in a number."""
    return sorted((r for r in results if r.origin), key=lambda r: (len(r.case), r.case))


def first_wrong(results: Iterable[Result]) -> Result | None:
    return next((r for r in in_order(results) if r.status == "fail" and not r.known), None)


def kernel_of(result: Result) -> str:
    return f"{result.dtype} {result.op}" + "_grad" * (result.check == "gradient")


def lacking(results: Iterable[Result]) -> list[Lack]:
    """The largest share of the work first."""
    missing = grouped((r for r in in_order(results) if r.status == "not implemented"), kernel_of)
    found = [Lack(name, len(own), sum(r.work for r in own)) for name, own in missing.items()]
    return sorted(found, key=lambda lack: -lack.work)


def percent(share: float) -> str:
    return "<0.1%" if share < 0.001 else f"{share:.1%}"


def describe_lacking(results: Sequence[Result]) -> str:
    if not (found := lacking(results)):
        return ""
    total = percent(sum(lack.work for lack in found))
    lines = [f"{results[0].place} lacks the kernels for {total} of the model's work:"]
    lines.append("    work  calls  kernel")
    lines += [f"  {percent(x.work):>6}  {x.calls:>5,}  {x.kernel}" for x in found]
    return "\n".join(lines) + "\n\n"


@dataclass(frozen=True, repr=False)
class ModelReport(Report):
    """Its `results` are the model's calls in order. Each has its node's name in `origin`."""

    _save: Callable[[str, str | os.PathLike[str]], None] = field(kw_only=True, compare=False)

    @property
    def first_wrong(self) -> Result | None:
        return first_wrong(self.results)

    @property
    def lacking(self) -> list[Lack]:
        return lacking(self.results)

    def save_test(self, path: str | os.PathLike[str]) -> None:
        """Write the first wrong call as the pytest file `path`, with its data beside it."""
        if self.first_wrong is None:
            raise BadValue("no call is wrong, so there is no test to save")
        self._save(self.first_wrong.case, path)

    def __str__(self) -> str:
        return describe(self.results)


def describe(results: Sequence[Result]) -> str:
    tried = [own for own in kernels(results) if any(r.status != "not implemented" for r in own)]
    width = max((len(kernel_of(own[0])) for own in tried), default=0)
    lines = [f"{kernel_of(own[0]):{width}}   {counts(own)}" for own in tried]
    declined = (r for r in results if r.status == "not implemented" and r.call)
    for heading, own in ("declined", [*declined]), ("skipped", _having("skip", results)):
        lines += [f"{heading}: {reasons(own)}"] if own else []
    if idle := ", ".join(kernel_of(own[0]) for own in unproven(results)):
        lines.append(f"no evidence for {idle}")
    judged = len(_having("pass", results)) + len(_having("fail", results))
    title = f"{judged:,} of {len(results):,} calls judged on {results[0].place}: {outcome(results)}"
    text = "\n".join([title, *(indent(line, "  ") for line in lines)])
    if wrong := first_wrong(results) or next(iter(_having("fail", results)), None):
        text += f"\n\nthe first wrong call is {wrong.origin or 'not known'}:\n{wrong}"
    return describe_lacking(results) + text


def _having(status: str, results: Iterable[Result]) -> list[Result]:
    return [result for result in results if result.status == status]
