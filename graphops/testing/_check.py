"""Running the generated cases of an op."""

import contextlib
import gc
import inspect
import math
import os
import shlex
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._arguments import entry_point
from .._declare.attributes import show_value
from .._declare.gradient import GradientDef
from .._declare.opdef import OpDef
from .._declare.registry import find_op, is_installed
from .._declare.samples import Sample
from .._declare.slots import members
from .._dtypes import DType, as_dtype, bool_, is_float, names
from .._errors import BadDType, BadValue, NoKernel, unknown_name
from .._runtime.place import Place
from .._runtime.places import as_place
from ._calls.health import outage
from ._calls.instance import Instance, Refused, applies, instantiate, shared_instance
from ._calls.invocation import Traces
from ._calls.probe import skip_reason
from ._calls.progress import Progress
from ._calls.report import KERNEL_CHECKS, OUT_OF_TIME, RULE_CHECKS, Check, Report, Result, Status
from ._calls.watch import watcher
from ._case_run import CaseRun
from ._cases.case import Case
from ._cases.derive import cases_of, resized, sizes
from ._cases.design import is_heavy
from ._cases.select import select_cases
from ._cases.sizes import sizes_in
from ._cases.support import Support, allowed_values, spelt
from ._cases.values import ASSORTED
from ._options import Options
from ._oracle.compare import Verdict

SHRINKING_STEPS = 40
# Past so many derived cases, the rule of a heavy op is checked on every fourth.
MANY_RULE_CASES = 16
# Cases are drawn and compiled in batches of so many elements, or so many cases in a hurry.
BATCH_ELEMENTS, HURRIED_BATCH = 1 << 23, 8
# Other data to try, in turn, where an answer of all zeros would pass.
BACKDROPS = ("ties", "positive", "negative", "tens")
# One right infinity says nothing of a float result's other elements, but is all that `isinf` has.
BACKDROPS_FOR_BOOLS = (ASSORTED, *BACKDROPS, "inf-deep", "nan-deep")
DECLINES = "the place declines"


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Tracing and planning make many lasting objects, which the collector would scan many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _keep_freed_pages() -> None:
    """glibc keeps up to twice the largest block that it has freed, if that was under 32 MiB.

    Otherwise the oracle's temporaries would each fault in fresh pages.
    """
    np.empty(31 << 20, np.uint8)


@dataclass(frozen=True)
class Job:
    """One check of one op in one dtype, over the cases that the options select."""

    op: OpDef
    place: Place
    dtype: DType
    check: Check
    options: Options
    # The same for jobs that were made together, and so agree on what each case is.
    series: object = field(default_factory=object, kw_only=True, compare=False)

    @property
    def kernel(self) -> str:
        return self.op.type + ("" if self.check == "forward" else "_grad")

    @property
    def is_claimed(self) -> bool:
        return self.dtype in self.place.supported_dtypes(self.kernel)

    @cached_property
    def support(self) -> Support:
        stated = self.place.supported_sizes(self.kernel, self.dtype)
        return Support.of(self.op, {**stated, **self.options.sizes})

    @cached_property
    def cases(self) -> list[Case]:
        options = self.options
        cases = select_cases(
            self.op, options.cases, options.shapes, self.support, telling_first=options.hurries
        )
        cases = [case for case in cases if applies(self.op, case, self.dtype)]
        if self.check == "second order":
            return [case for case in cases if case.is_declared]
        if self.check == "rule":
            cases = [case for case in cases if case.suits_differences]
            derived = [case for case in cases if not case.is_declared]
            left_out = derived if len(derived) > MANY_RULE_CASES and is_heavy(self.op) else []
            ids = {case.id for i, case in enumerate(left_out) if i % 4}
            return [case for case in cases if case.id not in ids]
        return [case for case in cases if self.check == "forward" or case.suits_gradients]

    def results(self) -> Iterator[Result]:
        if not self.is_claimed:
            reason = f"there is no {self.dtype} {self.kernel} kernel"
            yield self.result("*", "not implemented", reason)
            return
        _keep_freed_pages()
        deadline = time.monotonic() + (self.options.budget or math.inf)
        has_failed, waiting = False, deque(self.cases)
        traces: Traces = {}
        if waiting and (error := self._outage()):
            if not self.place._stopped_in:
                self.place._stopped_in = "an earlier call"
                watcher.get().distrust()
                verdict = Verdict(f"the device had stopped working before this case: {error}")
                yield self.failure(waiting.popleft().id, verdict)
            yield from self._stranded(waiting)
            return
        while waiting:
            batch = self._next_batch(waiting, traces)
            while batch:
                item = batch.popleft()
                if isinstance(item, Result):
                    yield item
                    continue
                result = self._run(item, traces)
                has_stopped = False
                if result.status == "fail":
                    watcher.get().expect(result)
                    if not has_failed:
                        result, has_failed = (
                            replace(result, smallest=self._shrink(item, result)),
                            True,
                        )
                    if has_stopped := bool(self._outage()):
                        self.place._stopped_in = f"case {result.case} of {self.dtype} {self.kernel}"
                        watcher.get().distrust()
                yield result
                if has_failed and self.options.fail_fast:
                    return
                if has_stopped:
                    yield from self._stranded([*batch, *waiting])
                    return
                if time.monotonic() > deadline:
                    yield from self._skipped([*batch, *waiting], OUT_OF_TIME)
                    return

    def _outage(self) -> str:
        if self.check not in KERNEL_CHECKS:
            return ""
        if not (error := outage(self.place, self.dtype)) and self.place._stopped_in:
            self.place._stopped_in = ""
        return error

    def _stranded(self, rest: Iterable[Case | CaseRun | Result]) -> Iterator[Result]:
        reason = f"the device stopped working in {self.place._stopped_in}, and needs a new process"
        return self._skipped(rest, reason)

    def _skipped(self, rest: Iterable[Case | CaseRun | Result], reason: str) -> Iterator[Result]:
        for item in rest:
            case = item if isinstance(item, Case) else item.case
            yield self.result(case if isinstance(case, str) else case.id, "skip", reason)

    @_without_collections()
    def _next_batch(self, waiting: deque[Case], traces: Traces) -> deque[CaseRun | Result]:
        batch: deque[CaseRun | Result] = deque()
        elements, most = 0, HURRIED_BATCH if self.options.hurries else math.inf
        while waiting and elements < BATCH_ELEMENTS and len(batch) < most:
            case = waiting.popleft()
            try:
                if case_run := self._prepare(case, traces):
                    batch.append(case_run)
                    elements += sum(x.size for x in case_run.invocation.feeds)
            except Refused as error:
                if self.check in KERNEL_CHECKS or error.status == "skip":
                    batch.append(self._refused(case, error))
            except MemoryError:
                batch.append(self.result(case.id, "skip", "the host has too little memory for it"))
            except Exception as error:
                batch.append(self.failure(case.id, Verdict(_broken(self.op, error))))
        self._compile_together([item for item in batch if isinstance(item, CaseRun)])
        return batch

    def _refused(self, case: Case, error: Refused) -> Result:
        result = self.result(case.id, error.status, str(error))
        is_about_sizes = error.status == "unsupported"
        return replace(result, sizes=self._sizes(case.candidates[0])) if is_about_sizes else result

    def _prepare(
        self, case: Case, traces: Traces | None = None, backdrop: str | None = None
    ) -> CaseRun | None:
        """None if the call has no gradient to check."""
        options, instance = self.options, self._instance(case, traces, backdrop)
        forward = instance.invocation
        if self.check != "forward" and not (forward.varying and forward.weighted):
            return None
        floats = (x for x in members(forward.arrays) if is_float(x.dtype))
        if options.finite and not all(np.isfinite(x).all() for x in floats):
            raise Refused("dropped", "an input holds NaN or infinity, which `finite` leaves out")
        case_run = CaseRun(self.place, self.check, options, case, instance)
        if self.check in KERNEL_CHECKS and (why := skip_reason(self.place, case_run.invocation)):
            raise Refused("dropped" if case.needs_half else "skip", why)
        if self.check in KERNEL_CHECKS:
            try:
                self.place.require_kernel(case_run.invocation.call)
            except NotImplementedError as error:
                raise Refused("not implemented", str(error)) from None
        return case_run

    def _instance(self, case: Case, traces: Traces | None, backdrop: str | None) -> Instance:
        seed = self.options.seed
        make = partial(instantiate, self.op, case, self.dtype, seed, traces, self.support, backdrop)
        # A case that is being shrunk has no traces, and keeps its id.
        if traces is None or backdrop:
            return make()
        return shared_instance((self.series, self.dtype, self.support), case.id, make)

    def _sizes(self, sample: Sample) -> dict[str, int]:
        return sizes_in(self.op, sample)

    def _compile_together(self, case_runs: Sequence[CaseRun]) -> None:
        """Only to save time: whatever goes wrong here does so again in the case it is about."""
        graphs = {id(graph): graph for case_run in case_runs for graph in case_run.graphs}
        with contextlib.suppress(Exception):
            runners = dict(
                zip(graphs, self.place.compile_all([*graphs.values()]) if graphs else ())
            )
            for case_run in case_runs:
                case_run.runners = [runners[id(graph)] for graph in case_run.graphs]

    def _run(self, case_run: CaseRun, traces: Traces) -> Result:
        case, sample = case_run.case, case_run.instance.sample
        attrs = "".join(f", {name}={show_value(x)}" for name, x in sample.attrs.items())
        call = f"{case_run.instance.invocation}{attrs}".removeprefix(", ")
        failure = self.failure(case.id, call=call, sizes=self._sizes(sample))
        watcher.get().expect(failure)
        try:
            verdict = self._with_evidence(case_run, traces)
        except NoKernel as error:
            return replace(failure, status="not implemented", reason=str(error), replay="")
        except NotImplementedError as error:
            return replace(failure, status="skip", reason=f"{DECLINES}: {error}", replay="")
        return failure.judged(verdict)

    def _with_evidence(self, case_run: CaseRun, traces: Traces) -> Verdict:
        """Where zeros would pass, the case is run again with other data mixed in."""
        verdict = case_run.judge()
        dtypes = {y.dtype for y in members(case_run.invocation.outputs) if y.size}
        backdrops = BACKDROPS_FOR_BOOLS if dtypes == {bool_} else BACKDROPS
        for backdrop in backdrops if dtypes and self.check in KERNEL_CHECKS else ():
            if verdict.problem or (verdict.is_evidence and backdrop != ASSORTED):
                break
            if applies(self.op, replace(case_run.case, pattern=backdrop), self.dtype):
                with contextlib.suppress(Refused):
                    if other := self._prepare(case_run.case, traces, backdrop):
                        if other.invocation.call is case_run.invocation.call:
                            other.runners = case_run.runners
                        found = other.judge()
                        verdict = found if found.problem or found.is_evidence else verdict
        return verdict

    def _shrink(self, case_run: CaseRun, failure: Result) -> str:
        """Cut one size at a time for as long as the case still fails, on values if it did.

        A device that has stopped fails at any size, so its errors count only once it runs again.
        """
        steps, believed = 0, case_run
        deadline = time.monotonic() + max((self.options.budget or math.inf) / 6, 1)
        while True:
            sample = case_run.instance.sample
            cuts = (
                {old: new}
                for old in sorted(sizes(sample), reverse=True)
                for new in sorted({1, 2, old // 16, old // 2, old * 7 // 8, old - 1})
                if 0 < new < old and (new == 1 or new not in sizes(sample))
            )
            for cut in cuts:
                steps += 1
                if steps > SHRINKING_STEPS or time.monotonic() > deadline:
                    return str(believed.instance.invocation)
                case = replace(case_run.case, candidates=resized(sample, cut), is_declared=False)
                with contextlib.suppress(Exception):
                    if smaller := self._prepare(case):
                        found = smaller.judge()
                        if found.problem and (found.mismatch or not failure.mismatch):
                            case_run = smaller
                        believed = believed if smaller.may_have_stuck else case_run
                        if case_run is smaller:
                            break
            else:
                return str(believed.instance.invocation)

    def result(self, case: str, status: Status = "skip", reason: str = "", **fields: Any) -> Result:
        subject = self.op.type, self.place.name, self.dtype.name, self.check
        return Result(*subject, case, status, reason, **fields)

    def failure(self, case: str, verdict: Verdict | None = None, **fields: Any) -> Result:
        options = self.options
        words = ["graphops", "check", *files_for(self.op, self.place), self.op.type]
        words += ["--place", self.place.name, "--dtype", self.dtype.name, "--case", case]
        for name, values in options.sizes.items():
            words += ["--size", f"{name}={spelt(allowed_values(name, values))}"]
        words += ["--strict"] * options.strict + ["--in-place"] * options.in_place
        replay = shlex.join([*words, "--seed", str(options.seed)])
        result = self.result(case, "fail", replay=replay, **fields)
        return result.judged(verdict) if verdict else result


def _broken(op: OpDef, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if x.name == op.name]
    where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
    hint = "; refuse what the op does not take with f.require" * bool(own)
    return f"the declaration is broken: {error!r}{where}{hint}"


def files_for(op: OpDef, place: Place) -> list[str]:
    """Those that the command line must load to know the op, and the place's kernels for it."""
    path = None if is_installed(op) else inspect.getsourcefile(op.body)
    own = [os.path.abspath(path)] if path and os.path.isfile(path) else []
    return [*dict.fromkeys([*own, *place._files(op.type)])]


def jobs_for(
    op_type: str, place: Place, dtypes: Iterable[Any] | None, options: Options
) -> list[Job]:
    """The kernels' checks for each dtype, then those of the one gradient rule behind them."""
    op = find_op(op_type)
    if isinstance(op, GradientDef):
        raise BadValue(f"{op_type} is checked as a part of {op.forward.type}")
    listed = [dtypes] if isinstance(dtypes, str) else dtypes
    chosen = op.dtypes if listed is None else tuple(dict.fromkeys(map(as_dtype, listed)))
    if not chosen or not set(chosen) <= set(op.dtypes):
        raise BadDType(f"op {op_type} has the dtypes {names(op.dtypes)}, got [{names(chosen)}]")

    has_gradient = options.backward and op.differentiable_inputs
    floats = [dtype for dtype in chosen if is_float(dtype) and has_gradient]
    checks: list[tuple[DType, Check]] = []
    for dtype in chosen:
        checks += [(dtype, check) for check in KERNEL_CHECKS[: 1 + (dtype in floats)]]
    if implemented := [d for d in floats if d in place.supported_dtypes(f"{op_type}_grad")]:
        widest = max(implemented, key=lambda dtype: dtype.itemsize)
        checks += [(widest, check) for check in RULE_CHECKS]
    series = object()
    jobs = [Job(op, place, dtype, check, options, series=series) for dtype, check in checks]
    # So that a mistyped size, shape or case is refused before anything runs.
    support, *_ = (job.support for job in jobs)
    if options.shapes or "*" not in options.cases:
        patterns = [x for x in options.cases if x != "*"] or ["sample0"]
        if not select_cases(op, patterns, options.shapes, support):
            raise unknown_name(
                f"case of {op_type}", " ".join(patterns), (c.id for c in cases_of(op))
            )
    return jobs


@entry_point
def check_op(
    op_type: str,
    place: Place | str | None = None,
    dtypes: Iterable[Any] | None = None,
    seed: int = 0,
    *,
    cases: str | Sequence[str] = "*",
    shapes: Sequence[Any] = (),
    sizes: Mapping[str, Any] | None = None,
    strict: bool = False,
    finite: bool = False,
    backward: bool = True,
    in_place: bool = False,
    fail_fast: bool = False,
    budget: float | None = None,
) -> Report:
    """Check an op's body, its gradient rule and a place's kernels, on generated cases.

    cases: ids, with shell wildcards. "sample*" is the declared samples alone.
    shapes: more to try, such as `(4, 4096)`, `{"X": (4, 64), "Y": (64, 8)}` or `{"K": 64}`.
    sizes: what the kernel supports, such as `{"K": range(16, 8193, 16), "X[0]": [1, 2]}`.
    strict: an imprecise result fails.
    finite: leave out the cases whose inputs hold NaN or infinity.
    backward: check the gradient too.
    in_place: the kernel may overwrite its inputs.
    fail_fast: stop at the first failure.
    budget: the seconds to spend, on the most telling cases first.
    """
    options = Options(
        seed, cases, shapes, sizes or {}, strict, finite, backward, in_place, fail_fast, budget
    )
    jobs = jobs_for(op_type, as_place(place), dtypes, options)
    start, progress = time.monotonic(), Progress(len(jobs), in_logs=False)
    results: list[Result] = []
    for done, job in enumerate(jobs):
        if budget:
            share = max(budget + start - time.monotonic(), 1e-9) / max(
                sum(x.is_claimed for x in jobs[done:]), 1
            )
            job = replace(job, options=replace(options, budget=share))
        results += progress.of(done, job.results())
        if fail_fast and any(result.status == "fail" for result in results):
            break
    report = Report.of(results)
    if not report.results:
        why = f": {report.dropped[0].reason}" if report.dropped else ""
        raise BadValue(f"op {op_type} accepts no case that matches {' '.join(options.cases)}{why}")
    return report
