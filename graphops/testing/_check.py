"""Running the generated cases of an op."""

import contextlib
import inspect
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op, is_installed
from .._dtypes import DType, as_dtype, is_float, names
from .._errors import BadDType, BadValue, PlaceError, unknown_name
from .._runtime.place import Graph, Place, Runner
from .._runtime.places import as_place
from ._calls.instance import Instance, Refused, generator, instantiate
from ._calls.invocation import Invocation, Traces
from ._calls.judge import judge_body, judge_results
from ._calls.probe import REPEATS, Fault, probe, skip_reason
from ._calls.report import KERNEL_CHECKS, RULE_CHECKS, Check, Report, Result, Status
from ._calls.watch import watcher
from ._cases.derive import Case, cases_of, resized, sizes
from ._gradients.rule import QUICK, judge_rule
from ._options import Options
from ._oracle.compare import Verdict

SHRINKING_STEPS = 40


@dataclass(frozen=True)
class Job:
    """One check of one op in one dtype, over the cases that match the options."""

    op: OpDef
    place: Place
    dtype: DType
    check: Check
    options: Options

    @property
    def cases(self) -> list[Case]:
        cases = select_cases(self.op, self.options.cases)
        if self.check == "second order":
            return [case for case in cases if case.is_declared]
        return [case for case in cases if self.check == "forward" or case.suits_gradients]

    def results(self) -> Iterator[Result]:
        kernel = self.op.type + ("" if self.check == "forward" else "_grad")
        if self.check in KERNEL_CHECKS and self.dtype not in self.place.supported_dtypes(kernel):
            yield self.result("*", "not implemented", f"there is no {self.dtype} {kernel} kernel")
            return
        case_runs = []
        traces: Traces = {}
        for case in self.cases:
            try:
                case_runs.append(self._prepare(case, traces))
            except Refused as error:
                yield self.result(case.id, "skip", str(error))
            except Exception as error:
                yield self.failure(case.id, Verdict(f"the declaration is broken: {error!r}"))
        ready = [case_run for case_run in case_runs if case_run]
        self._compile_together(ready)
        has_failed = False
        for case_run in ready:
            if self.check in KERNEL_CHECKS and (
                why := skip_reason(self.place, case_run.invocation)
            ):
                yield self.result(case_run.case.id, "skip", why)
                continue
            watcher.get().expect(self.failure(case_run.case.id))
            try:
                verdict = case_run.judge()
                verdict = verdict.strictly() if self.options.strict else verdict
            except NotImplementedError as error:
                yield self.result(case_run.case.id, "skip", f"the place declines: {error}")
                continue
            if verdict.problem:
                result = self.failure(case_run.case.id, verdict)
                watcher.get().expect(result)
                yield result if has_failed else replace(result, smallest=self._shrink(case_run))
                has_failed = True
            else:
                yield self.result(case_run.case.id).judged(verdict)

    def _prepare(self, case: Case, traces: Traces | None = None) -> "CaseRun | None":
        instance = instantiate(self.op, case, self.dtype, self.options.seed, traces)
        if instance is None:
            return None
        if self.check != "forward" and not (
            instance.invocation.varying and instance.invocation.weighted
        ):
            return None
        return CaseRun(self, case, instance)

    def _compile_together(self, case_runs: Sequence["CaseRun"]) -> None:
        """Only to save time: whatever goes wrong here does so again in the case it is about."""
        graphs = {id(graph): graph for case_run in case_runs for graph in case_run.graphs}
        with contextlib.suppress(Exception):
            runners = dict(
                zip(graphs, self.place.compile_all([*graphs.values()]) if graphs else ())
            )
            for case_run in case_runs:
                case_run.runners = [runners[id(graph)] for graph in case_run.graphs]

    def _shrink(self, case_run: "CaseRun") -> str:
        """Cut one size at a time for as long as the case still fails."""
        steps = 0
        while True:
            sample = case_run.instance.sample
            cuts = (
                {old: new}
                for old in sorted(sizes(sample), reverse=True)
                for new in sorted({1, 2, old // 2, old * 7 // 8, old - 1})
                if 0 < new < old and (new == 1 or new not in sizes(sample))
            )
            for cut in cuts:
                steps += 1
                if steps > SHRINKING_STEPS:
                    return str(case_run.instance.invocation)
                case = replace(case_run.case, candidates=resized(sample, cut), is_declared=False)
                with contextlib.suppress(Exception):
                    smaller = self._prepare(case)
                    if smaller and smaller.judge().problem:
                        case_run = smaller
                        break
            else:
                return str(case_run.instance.invocation)

    def result(self, case: str, status: Status = "skip", reason: str = "") -> Result:
        place = self.place.name
        return Result(self.op.type, place, self.dtype.name, self.check, case, status, reason)

    def failure(self, case: str, verdict: Verdict | None = None) -> Result:
        files = [*_source_file(self.op), *self.place._files(self.op.type)]
        words = ["graphops", "check", *dict.fromkeys(files), self.op.type]
        words += ["--place", self.place.name, "--dtype", self.dtype.name, "--case", case]
        replay = shlex.join([*words, "--seed", str(self.options.seed)])
        result = replace(self.result(case, "fail"), replay=replay)
        return result.judged(verdict) if verdict else result


class CaseRun:
    """One case of a job, with its data drawn and its graphs traced."""

    def __init__(self, job: Job, case: Case, instance: Instance) -> None:
        self.job, self.case, self.instance = job, case, instance
        self.invocation: Invocation = instance.invocation
        # The sets of output slots that the place is asked for. None is all of them.
        self.requests: list[Sequence[str] | None] = [None] if job.check in KERNEL_CHECKS else []
        if job.check in ("gradient", "second order"):
            rng = generator(job.options.seed, job.op.type, case.id, "cotangents")
            is_kernel = job.check == "gradient"
            self.invocation = self.invocation.backward(
                self.invocation.cotangents(rng), with_saved=is_kernel
            )
            has_subsets = is_kernel and case.id == "sample0" and len(self.invocation.outputs) > 1
            # A kernel that is given buffers is always asked for every output.
            if has_subsets and not job.place.buffer_kernel(self.invocation.call):
                self.requests += [[slot] for slot in self.invocation.outputs]
        self.runners: Sequence[Runner | None] = [None] * len(self.requests)

    @property
    def graphs(self) -> list[Graph]:
        return [self.invocation.graph(wanted) for wanted in self.requests]

    def judge(self) -> Verdict:
        job, invocation = self.job, self.invocation
        if job.check in RULE_CHECKS:
            rng = generator(job.options.seed, job.op.type, self.case.id, job.check)
            try:
                return judge_rule(
                    invocation, invocation.cotangents(rng), invocation.varying, QUICK, rng
                )
            except Exception as error:
                return Verdict(f"the gradient could not be derived: {error!r}")
        verdict = Verdict()
        if job.check == "forward" and self.instance.reference is not None:
            verdict = judge_body(invocation, self.instance.reference)
        elif job.op.reference is None:
            verdict = Verdict(note="the op has no reference, so its formula itself is not checked")
        repeats = REPEATS.get(self.case.id, 1) if job.place.buffer_kernel(invocation.call) else 1
        if repeats > 1:
            verdict |= Verdict(note=f"{self.case.id} is repeated {repeats} times, to find races")
        for wanted, runner in zip(self.requests, self.runners):
            if verdict.problem:
                break
            try:
                results = probe(
                    job.place, invocation, wanted, runner, repeats, job.options.in_place
                )
            except Fault as fault:
                return fault.verdict
            except NotImplementedError:
                raise
            except Exception as error:
                if isinstance(error, PlaceError):
                    return Verdict(str(error))
                return Verdict(f"the place raised {type(error).__name__}: {error}")
            verdict |= judge_results(job.place, invocation, results, complete=wanted is None)
        return verdict


def _source_file(op: OpDef) -> list[str]:
    """The file that the command line must load to know the op."""
    path = None if is_installed(op) else inspect.getsourcefile(op.body)
    return [os.path.abspath(path)] if path and os.path.isfile(path) else []


def select_cases(op: OpDef, patterns: Sequence[str]) -> list[Case]:
    return [c for c in cases_of(op) if any(c.id == p or fnmatchcase(c.id, p) for p in patterns)]


def jobs_for(
    op_type: str, place: Place, dtypes: Iterable[Any] | None, options: Options
) -> list[Job]:
    """The kernels' checks for each dtype, then those of the one gradient rule behind them."""
    op, patterns = find_op(op_type), options.cases
    if isinstance(op, GradientDef):
        raise BadValue(f"{op_type} is checked as a part of {op.forward.type}")
    listed = [dtypes] if isinstance(dtypes, str) else dtypes
    chosen = op.dtypes if listed is None else tuple(dict.fromkeys(map(as_dtype, listed)))
    if not chosen or not set(chosen) <= set(op.dtypes):
        raise BadDType(f"op {op_type} has the dtypes {names(op.dtypes)}, got [{names(chosen)}]")
    if "*" not in patterns and not select_cases(op, patterns):
        raise unknown_name(f"case of {op_type}", " ".join(patterns), (c.id for c in cases_of(op)))

    floats = [
        dtype
        for dtype in chosen
        if is_float(dtype) and op.differentiable_inputs and options.backward
    ]
    checks: list[tuple[DType, Check]] = []
    for dtype in chosen:
        checks += [(dtype, check) for check in KERNEL_CHECKS[: 1 + (dtype in floats)]]
    if implemented := [d for d in floats if d in place.supported_dtypes(f"{op_type}_grad")]:
        widest = max(implemented, key=lambda dtype: dtype.itemsize)
        checks += [(widest, check) for check in RULE_CHECKS]
    return [Job(op, place, dtype, check, options) for dtype, check in checks]


def check_op(
    op_type: str,
    place: Place | str | None = None,
    dtypes: Iterable[Any] | None = None,
    seed: int = 0,
    *,
    cases: str | Sequence[str] = "*",
    **switches: Any,
) -> Report:
    """Check an op's body, its gradient rule and a place's kernels, on generated cases.

    `cases` selects by id, with shell wildcards: "sample*" is the declared samples alone.
    """
    options = Options(seed, cases, **switches)
    jobs = jobs_for(op_type, as_place(place), dtypes, options)
    results = tuple(result for job in jobs for result in job.results())
    if not results:
        raise BadValue(f"op {op_type} accepts no case that matches {' '.join(options.cases)}")
    return Report.of(results)
