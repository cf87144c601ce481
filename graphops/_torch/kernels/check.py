"""`check_kernel`, and the same as an assertion."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import torch

from ..._errors import BadValue, unknown_name
from ...testing._calls.report import Report, Result
from ...testing._isolation import Plan, results_of
from ...testing._options import Options
from .candidate import Candidate
from .jobs import Subject, kernel_jobs
from .signature import Signature, name_of
from .specification import Specification

# The switches that `check_op` does not have.
_DEFAULTS = {"strided": True, "isolate": True, "timeout": 30.0}


def check_kernel(
    candidate: Any,
    reference: Any,
    *example_inputs: Any,
    dtypes: Iterable[Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    backward: bool = True,
    seed: int = 0,
    **switches: Any,
) -> Report:
    """Check a function or a module against another that takes the same arguments.

    dtypes: by default, the examples' own.
    sizes: what the kernel supports, as in `{"x[-1]": range(16, 8193, 16), "k[2]": "q[2]"}`.
    backward: check the gradient of every parameter, and of every float input. If some examples
        have `requires_grad`, then of those alone.
    cases, shapes, strict, finite, in_place, fail_fast, budget: as for `check_op`.
    strided: False if the kernel takes only contiguous tensors.
    isolate: False runs the kernel in this process, as a debugger needs.
    timeout: the seconds after which one call counts as hung.
    """
    known = [*_DEFAULTS, *(x.name for x in fields(Options))]
    for name in switches.keys() - known:
        hint = "to pass the kernel a keyword, use functools.partial"
        raise BadValue(f"{unknown_name('switch', name, known)} ({hint})")
    strided, isolate, timeout = (switches.get(name, x) for name, x in _DEFAULTS.items())
    if not (isinstance(timeout, int | float) and 0 < timeout <= 1e6):
        raise BadValue(f"the timeout must be above 0 and at most 1e6 s, got {timeout!r}")
    own = {name: x for name, x in switches.items() if name not in _DEFAULTS}
    options = Options(seed, sizes={} if sizes is None else sizes, backward=backward, **own)
    signature = Signature(reference, example_inputs, candidate)
    place = Candidate(name_of(candidate), candidate, signature, options.in_place, strided)
    specification = Specification(name_of(reference), signature, options.sizes)
    subjects = [
        Subject(specification, place, cases)
        for cases in (specification.cases(options), [specification.example("example")])
    ]
    given = {"sizes": sizes, **switches, "seed": seed}
    rest = [f"{k}={x!r}" for k, x in given.items() if x is not None and k != "cases"]

    def replay(result: Result, options: Options) -> str:
        words = ", ".join([f"dtypes=[{result.dtype!r}]", f"cases={result.case!r}", *rest])
        return f"check_kernel(..., {words})"

    plan = Plan(kernel_jobs(subjects, dtypes, options, replay), [], {}, is_shareable=False)
    return Report.of(results_of(plan, options, timeout if isolate and _can_fork() else None))


def _can_fork() -> bool:
    """An accelerator's driver does not survive a fork, and nor do the libraries of macOS."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def assert_kernel(candidate: Any, reference: Any, *example_inputs: Any, **options: Any) -> None:
    """Raise AssertionError, with the report, unless `check_kernel` finds the kernel right."""
    __tracebackhide__ = True
    report = check_kernel(candidate, reference, *example_inputs, **options)
    if not report.ok:
        raise AssertionError(str(report))
