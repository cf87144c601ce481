"""One check of one case."""

import math
from collections.abc import Sequence

import numpy as np

from .._declare.slots import GRAD, members
from .._dtypes import FLOAT8
from .._errors import PlaceError
from .._runtime.place import Graph, Place, Runner
from ._calls.health import may_stick
from ._calls.instance import Instance, generator
from ._calls.judge import judge_body, judge_results
from ._calls.probe import REPEATS, Fault, probe
from ._calls.report import KERNEL_CHECKS, RULE_CHECKS, Check
from ._calls.watch import watcher
from ._cases.case import Case
from ._cases.values import ONE_SIGNED
from ._gradients.rule import QUICK, judge_rule
from ._options import Options
from ._oracle.compare import Verdict

# Under a budget, the share of it after which a case gets no further probes, and the least seconds.
PROBES_OF_FIRST, PROBES_OF_OTHERS = (1 / 6, 2.0), (1 / 150, 0.05)


class CaseRun:
    """A case with its data drawn and its graphs traced."""

    def __init__(
        self, place: Place, check: Check, options: Options, case: Case, instance: Instance
    ) -> None:
        self.place, self.check, self.options = place, check, options
        self.case, self.instance = case, instance
        self.invocation = forward = instance.invocation
        self._op = forward.definition
        # The sets of output slots that the place is asked for. None is all of them.
        self.requests: list[Sequence[str] | None] = [None] if check in KERNEL_CHECKS else []
        # The gradients that the op has and the place's kernel has not.
        self._lacking: list[str] = []
        if check in ("gradient", "second order"):
            rng = generator(options.seed, self._op.type, case.id, "cotangents")
            is_kernel = check == "gradient"
            cotangents = forward.cotangents(rng)
            lacking = {*place._without_gradient(self._op.type)} if is_kernel else set()
            # With nothing left to check, the place is asked all the same, and says why it cannot.
            if {*forward.varying} - lacking and cotangents.keys() - lacking:
                self._lacking = [x + GRAD for x in (*forward.varying, *cotangents) if x in lacking]
                cotangents = {slot: gs for slot, gs in cotangents.items() if slot not in lacking}
            if case.pattern == ONE_SIGNED:
                cotangents = {s: [np.asarray(abs(g)) for g in gs] for s, gs in cotangents.items()}
            self.invocation = forward.backward(cotangents, with_saved=is_kernel)
            given = [slot for slot in self.invocation.outputs if slot not in self._lacking]
            if len(given) < len(self.invocation.outputs):
                self.requests = [given]
            has_subsets = is_kernel and case.id == "sample0" and len(given) > 1
            # A kernel that is given buffers is always asked for every output.
            if has_subsets and not place.buffer_kernel(self.invocation.call):
                self.requests += [[slot] for slot in given]
        self.runners: Sequence[Runner | None] = [None] * len(self.requests)
        # Whether the place raised an error that may have stopped its device.
        self.may_have_stuck = False

    @property
    def graphs(self) -> list[Graph]:
        return [self.invocation.graph(wanted) for wanted in self.requests]

    def judge(self) -> Verdict:
        if self.check in RULE_CHECKS:
            verdict = self._judge_rule()
        else:
            verdict = Verdict(note=self._op.caveat) | self._judge_kernel()
        return verdict.strictly() if self.options.strict else verdict

    def _judge_rule(self) -> Verdict:
        invocation = self.invocation
        rng = generator(self.options.seed, self._op.type, self.case.id, self.check)
        try:
            return judge_rule(
                invocation, invocation.cotangents(rng), invocation.varying, QUICK, rng
            )
        except Exception as error:
            return Verdict(f"the gradient could not be derived: {error!r}")

    def _judge_kernel(self) -> Verdict:
        place, invocation, verdict = self.place, self.invocation, Verdict()
        if self.check == "forward" and self.instance.reference is not None:
            verdict = judge_body(invocation, self.instance.reference)
        if self._lacking:
            verdict |= Verdict(note=f"the place has no {' or '.join(self._lacking)} to check")
        repeats = REPEATS.get(self.case.id, 1) if place.buffer_kernel(invocation.call) else 1
        share, least = PROBES_OF_FIRST if self.case.id == "sample0" else PROBES_OF_OTHERS
        seconds = max(share * (self.options.budget or math.inf), least)
        if repeats > 1:
            times = f"{'up to ' if self.options.budget else ''}{repeats} times"
            verdict |= Verdict(note=f"{self.case.id} is repeated {times}, to find races")
        for wanted, runner in zip(self.requests, self.runners):
            if verdict.problem:
                break
            try:
                in_place = self.options.in_place
                results = probe(place, invocation, wanted, runner, repeats, in_place, seconds)
            except Fault as fault:
                return fault.verdict
            except NotImplementedError:
                raise
            except Exception as error:
                if may_stick(error):
                    self.may_have_stuck = True
                    watcher.get().distrust()
                elif self._asks_for_unclaimed_float8():
                    raise NotImplementedError(f"it has no float8 kernels: {error}") from error
                if isinstance(error, PlaceError):
                    return Verdict(str(error))
                return Verdict(f"the place raised {type(error).__name__}: {error}")
            verdict |= judge_results(place, invocation, results, complete=wanted is None)
        return verdict

    def _asks_for_unclaimed_float8(self) -> bool:
        """A float32 `cast` need not know float8, unless the place has a kernel for that too."""
        asked = {y.dtype for y in members(self.instance.invocation.outputs) if y.dtype in FLOAT8}
        return not asked <= {*self.place.supported_dtypes(self._op.type)}
