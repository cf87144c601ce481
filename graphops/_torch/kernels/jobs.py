"""The checks of one candidate, as jobs for the checker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ..._dtypes import DType, as_dtype, is_float, names
from ..._errors import BadDType, unknown_name
from ...testing._calls.instance import applies
from ...testing._calls.invocation import Traces
from ...testing._calls.report import KERNEL_CHECKS, Result
from ...testing._case_run import CaseRun
from ...testing._cases.case import Case
from ...testing._check import Job
from ...testing._options import Options
from ...testing._oracle.compare import Verdict
from ..arrays import dtype_names
from .candidate import NO_BACKWARD, Candidate
from .specification import Specification

# For each dtype and direction, unless the user gives a budget. Few kernels need it all.
SECONDS_PER_JOB = 30.0


@dataclass(frozen=True)
class KernelJob(Job):
    """With `may_lack_backward`, a candidate that has no backward pass claims none."""

    place: Candidate
    offered: Sequence[Case]
    replay: Callable[[Result, Options], str]
    may_lack_backward: bool

    @cached_property
    def cases(self) -> list[Case]:
        return [
            case
            for case in _chosen(self.offered, self.options.cases)
            if applies(self.op, case, self.dtype)
            if self.check == "forward" or case.suits_gradients
        ]

    def results(self) -> Iterator[Result]:
        for result in super().results():
            if self.may_lack_backward and NO_BACKWARD in result.reason:
                yield self.result("*", "not implemented", f"{self.place.name} {NO_BACKWARD}")
                return
            yield result

    def _run(self, case_run: CaseRun, traces: Traces) -> Result:
        if not case_run.case.is_declared and self.place.is_too_slow(case_run.invocation.call):
            return self.result(case_run.case.id, "skip", "the kernel is too slow for this size")
        return super()._run(case_run, traces)

    def failure(self, case: str, verdict: Verdict | None = None, **fields: Any) -> Result:
        result = self.result(case, "fail", **fields)
        result = replace(result, replay=self.replay(result, self.options))
        return result.judged(verdict) if verdict else result


def _chosen(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    """An axis's brackets are no wildcard."""
    literal = [pattern.replace("[", "[[]") for pattern in patterns]
    return [case for case in cases if any(fnmatchcase(case.id, x) for x in literal)]


@dataclass(frozen=True)
class Subject:
    """A candidate, and some cases of a specification."""

    specification: Specification
    candidate: Candidate
    cases: Sequence[Case]


def kernel_jobs(
    subjects: Sequence[Subject],
    dtypes: Any,
    options: Options,
    replay: Callable[[Result, Options], str],
    *,
    may_lack_backward: bool = False,
) -> list[Job]:
    """Each subject has jobs of its own, so that no case uses up the time of another's."""
    first = subjects[0].specification
    chosen = _dtypes(first, dtypes)
    if not any(_chosen(x.cases, options.cases) for x in subjects):
        known = (case.id for x in subjects for case in x.cases)
        raise unknown_name(f"case of {first.name}", " ".join(options.cases), known)
    has_gradient = bool(options.backward and first.op.differentiable_inputs)
    options = replace(options, sizes=first.sizes.limits, budget=options.budget or SECONDS_PER_JOB)
    return [
        KernelJob(
            x.specification.op,
            x.candidate,
            dtype,
            check,
            options,
            x.cases,
            replay,
            may_lack_backward,
        )
        for dtype in chosen
        for check in KERNEL_CHECKS[: 1 + (has_gradient and is_float(dtype))]
        for x in subjects
    ]


def _dtypes(specification: Specification, given: Any) -> list[DType]:
    if given is None:
        return [specification.signature.dtype]
    chosen, known = [*dict.fromkeys(map(as_dtype, dtype_names(given)))], specification.op.dtypes
    if not chosen or not set(chosen) <= set(known):
        raise BadDType(f"these examples can be checked in {names(known)}, got [{names(chosen)}]")
    return chosen
