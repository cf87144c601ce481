"""Test classes made from declarations, and from one hand-written class per case."""

import inspect
import unittest
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np

from .._arguments import entry_point
from .._declare.registry import all_ops, find_op
from .._dtypes import as_dtype, bfloat16
from .._errors import BadValue
from .._runtime.place import Place
from .._runtime.places import as_place
from ._calls.report import Report, outcome, status_of
from ._check import Job, jobs_for
from ._options import Options


@entry_point
def generate_tests(
    namespace: MutableMapping[str, Any],
    ops: Iterable[str] | str | None = None,
    place: Place | str | None = None,
    *,
    seed: int = 0,
    cases: str | Sequence[str] = "*",
    **switches: Any,
) -> None:
    """Add a class `Test_<op>_<dtype>` to `namespace` for each op, by default all, and dtype."""
    place = as_place(place)
    op_types = list(all_ops() if ops is None else [ops] if isinstance(ops, str) else ops)
    if not op_types:
        raise BadValue("generate_tests was given no op")
    for op_type in op_types:
        methods: dict[str, dict[str, Any]] = {}
        for job in jobs_for(op_type, place, None, Options(seed, cases, **switches)):
            own = methods.setdefault(f"Test_{op_type}_{job.dtype}", {})
            own[f"test_{job.check.replace(' ', '_')}"] = _as_test(job)
        for name, own in methods.items():
            _add_class(namespace, name, unittest.TestCase, own)


def _as_test(job: Job) -> Callable[[unittest.TestCase], None]:
    def test(self: unittest.TestCase) -> None:
        __tracebackhide__ = True
        results = [*job.results()]
        # For `pytest --graphops-report`.
        vars(self)["graphops_run"] = job, results
        status = status_of(results)
        if outcome(results) in ("fail", "unproven"):
            self.fail(str(Report.of(results)))
        if status != "pass":
            reasons = (result.reason for result in results if result.status == status)
            self.skipTest(f"{status}: {next(reasons, 'no case applies')}")

    return test


def _add_class(
    namespace: MutableMapping[str, Any], name: str, base: type, members: dict[str, Any]
) -> None:
    module = namespace.get("__name__", base.__module__)
    namespace[name] = type(name, (base,), {**members, "__module__": module})


class OpTestWrapper:
    """Holds one nested OpTest class per case, out of sight of test discovery.

    With `use_dynamic_create_class`, the method `dynamic_create_class()` gives more cases, as a
    base class and a list of `[name, attributes]`.
    """

    op_name: str
    use_dynamic_create_class = False


@entry_point
def supported_dtypes(op_type: str, place: Place | str | None = None) -> list[str]:
    """The names of the dtypes in which a place, by default the CPU, has a kernel for the op."""
    find_op(op_type)
    return [dtype.name for dtype in as_place(place).supported_dtypes(op_type)]


@entry_point
def create_test_class(
    func_globals: MutableMapping[str, Any], test_class: type, test_type: Any
) -> None:
    """Add a class `<Case>_<dtype>` for each case of a wrapper, with `in_type` and `in_type_str`.

    `in_type` is the NumPy scalar type, and `np.uint16` for bfloat16.
    """
    dtype = as_dtype(test_type)
    typed = {"in_type": np.uint16 if dtype == bfloat16 else dtype.type, "in_type_str": dtype.name}
    wrapper = test_class()
    nested = inspect.getmembers(wrapper, inspect.isclass)
    cases: list[Any] = [(name, base, {}) for name, base in nested if name != "__class__"]
    if getattr(wrapper, "use_dynamic_create_class", False):
        base, items = wrapper.dynamic_create_class()
        cases += [(name, base, attributes) for name, attributes in items]
    if not cases:
        raise BadValue(f"{test_class.__name__} holds no test class")
    for name, base, attributes in cases:
        _add_class(func_globals, f"{name}_{dtype.name}", base, {**attributes, **typed})
