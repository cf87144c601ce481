"""A model's calls, as jobs for the checker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from ..._declare.samples import Draw, Sample
from ..._declare.slots import as_given
from ..._dtypes import Array
from ..._runtime.place import Place
from .._calls.instance import Instance, Refused
from .._calls.invocation import Invocation, Traces
from .._calls.report import Result, Status
from .._case_run import CaseRun
from .._cases.case import Case
from .._cases.sizes import samples_of
from .._check import BACKDROPS, DECLINES, Job
from .._options import Options
from .._oracle.compare import Verdict
from .recording import ModelCall


@dataclass(frozen=True)
class ModelJob(Job):
    """Some `calls` of one kernel. A call that the kernel declines counts as one that it lacks."""

    calls: Mapping[str, ModelCall]
    replay: Callable[[str], str]

    @cached_property
    def cases(self) -> list[Case]:
        ids = (id for id in self.calls if id in self.options.cases)
        return [Case(id, (self._sample(self.calls[id]),)) for id in ids]

    def _sample(self, call: ModelCall) -> Sample:
        """The call with its data left to be drawn. Indices and masks keep their values."""

        def drawn(x: Array) -> Draw:
            return Draw(x.shape, dtype=None if x.dtype == self.dtype else x.dtype)

        data = {slot.name for slot in self.op.inputs if slot.dtypes is None}
        specs: Any = {s: [*map(drawn, xs)] if s in data else xs for s, xs in call.inputs.items()}
        given, defaults = as_given(self.op.inputs, specs), self.op.attributes
        attrs = {
            x.name: call.attrs[x.name] for x in defaults if call.attrs[x.name] is not x.default
        }
        return Sample(tuple(given.get(slot.name) for slot in self.op.inputs), attrs)

    def results(self) -> Iterator[Result]:
        for result in super().results():
            if self.is_claimed:
                yield replace(result, status="not implemented") if _is_declined(result) else result
            else:
                yield from (self.result(x.id, result.status, result.reason) for x in self.cases)

    def _instance(self, case: Case, traces: Traces | None, backdrop: str | None) -> Instance:
        if case.is_declared or backdrop in BACKDROPS:
            return super()._instance(case, traces, backdrop)
        if backdrop:
            raise Refused("dropped", "the model has no such values")
        call, [sample] = self.calls[case.id], case.candidates
        if objection := self.support.objection(self.op, sample):
            raise Refused("not implemented", objection)
        return Instance(sample, Invocation(self.op, call.inputs, call.attrs, traces), None)

    def _with_evidence(self, case_run: CaseRun, traces: Traces) -> Verdict:
        verdict = case_run.judge()
        if verdict.problem or verdict.is_evidence:
            return verdict
        verdict = super()._with_evidence(case_run, traces)
        # An empty result shows nothing, whatever the values. The op's own samples are left.
        for number, sample in enumerate(samples_of(self.op)):
            if verdict.problem or verdict.is_evidence:
                break
            with suppress(Refused, NotImplementedError):
                if own := self._prepare(Case(f"sample{number}", (sample,), is_declared=True)):
                    verdict = own.judge() | Verdict(note="some calls needed the op's own samples")
        other = "the model's values could show no fault here, but with others: "
        return replace(verdict, problem=verdict.problem and other + verdict.problem)

    def _sizes(self, sample: Sample) -> dict[str, int]:
        return {}

    def _shrink(self, case_run: CaseRun, failure: Result) -> str:
        return ""

    def result(self, case: str, status: Status = "skip", reason: str = "", **fields: Any) -> Result:
        result, call = super().result(case, status, reason, **fields), self.calls.get(case)
        return replace(result, origin=str(call.origin), work=call.work) if call else result

    def failure(self, case: str, verdict: Verdict | None = None, **fields: Any) -> Result:
        result = self.result(case, "fail", replay=self.replay(case), **fields)
        return result.judged(verdict) if verdict else result


def _is_declined(result: Result) -> bool:
    return result.status == "skip" and result.reason.startswith(DECLINES)


def model_jobs(
    calls: Mapping[str, ModelCall], place: Place, options: Options, replay: Callable[[str], str]
) -> list[Job]:
    """One for each kernel. To stop at the first failure, one for each call, in order."""
    groups: dict[object, dict[str, ModelCall]] = {}
    for id, call in calls.items():
        if _is_chosen(id, call, options):
            key = id if options.fail_fast else (call.op, call.dtype, call.is_gradient)
            groups.setdefault(key, {})[id] = call
    jobs: list[Job] = []
    for group in groups.values():
        call, own = next(iter(group.values())), replace(options, cases=tuple(group))
        check: Any = "gradient" if call.is_gradient else "forward"
        jobs.append(ModelJob(call.op, place, call.dtype, check, own, group, replay))
    # What the place lacks costs no time, and is reported whatever stops the run.
    return sorted(jobs, key=lambda job: job.is_claimed)


def _is_chosen(id: str, call: ModelCall, options: Options) -> bool:
    """By its id, or by the name of its node."""
    names = id, call.origin, call.origin.removeprefix("node ")[1:-1]
    matches = any(x == name or fnmatchcase(name, x) for x in options.cases for name in names)
    return matches and (options.backward or not call.is_gradient)
