"""One class per case and dtype, as `get_test_cover_info` makes them.

A file asks its device which dtypes to test, and was only ever run with the answers of one device.
A place that runs every op has more, and the file may be unable to make data in some of those.
"""

import unittest
from collections.abc import Collection, MutableMapping
from enum import IntEnum
from typing import Any

from ... import testing
from ..._declare.opdef import OpDef
from ..._declare.registry import all_ops, find_op
from ..._declare.slots import members
from ..._dtypes import INDICES, DType, as_dtype, bool_, claimed_by_default, float32, is_float
from ..._paddle.translate import is_collective, why_missing
from ...testing._calls.instance import instantiate
from ...testing._cases.case import Case
from .places import Device

__unittest = True


class XPUVersion(IntEnum):
    XPU1 = 0
    XPU2 = 1
    XPU3 = 2


def get_xpu_device_version(device_id: int = 0) -> XPUVersion:
    """The newest, for which files enable the most tests."""
    return XPUVersion.XPU3


def get_xpu_op_support_types(op_name: str, dev_id: int = 0) -> list[str]:
    dtypes = Device.target.supported_dtypes(op_name)
    if not dtypes:
        # With none the file would define no test, where it should report skips.
        return ["float32"]
    op = find_op(op_name)
    if dtypes == op.dtypes and any(map(is_float, dtypes)):
        dtypes = tuple(dtype for dtype in dtypes if is_float(dtype) or _is_usual(op, dtype))
    return [dtype.name for dtype in claimed_by_default(dtypes)]


def _is_usual(op: OpDef, dtype: DType) -> bool:
    """Files for float ops expect no narrow integers, and no integers that become floats."""
    if dtype not in (bool_, *INDICES) or not op.samples:
        return False
    return not any(map(is_float, _result_dtypes(op, dtype)))


def _result_dtypes(op: OpDef, dtype: DType) -> set[DType]:
    instance = instantiate(op, Case("sample", op.samples[:1], is_declared=True), dtype, seed=0)
    return {y.dtype for y in members(instance.invocation.outputs)}


def _is_predicate(op_name: str) -> bool:
    op = all_ops().get(op_name)
    return bool(op and op.samples and _result_dtypes(op, op.dtypes[-1]) == {bool_})


def create_test_class(
    func_globals: MutableMapping[str, Any],
    test_class: type,
    test_type: str,
    test_grad: bool = True,
    ignore_device_version: Collection[XPUVersion] = (),
    test_device_version: Collection[XPUVersion] = (),
) -> None:
    version = get_xpu_device_version()
    excluded = version in ignore_device_version or version not in (test_device_version or [version])
    reason = f"it is not for {version.name}"
    # These tests start processes of their own, where there are no stubs to skip them.
    if is_collective(op_name := getattr(test_class(), "op_name", "")):
        excluded, reason = True, why_missing(op_name)
    # Every file is written for float32, unless its op gives truth values, so an error is its own.
    is_meant = as_dtype(test_type) == float32 and not _is_predicate(op_name)
    classes: dict[str, Any] = {"__name__": func_globals.get("__name__", test_class.__module__)}
    testing.create_test_class(classes, test_class, test_type)
    del classes["__name__"]
    for name, case in classes.items():
        siblings = _siblings.setdefault((test_class, name.rpartition("_")[0]), [])
        siblings.append(case)
        if issubclass(case, unittest.TestCase) and not is_meant:
            case.setUp = _guarded(case, siblings)
        func_globals[name] = unittest.skipIf(excluded, reason)(case)


_siblings: dict[tuple[type, str], list[Any]] = {}


def _guarded(case: Any, siblings: list[Any]) -> Any:
    """A `setUp` that skips if the file's own fails in this dtype, but works in another."""

    def setUp(self: Any) -> None:
        try:
            super(case, self).setUp()
        except unittest.SkipTest:
            raise
        except Exception as error:
            if not any(_can_set_up(other) for other in siblings if other is not case):
                raise
            self.skipTest(f"the test's setUp does not work in {self.in_type_str}: {error!r:.80}")

    return setUp


def _can_set_up(case: Any) -> bool:
    try:
        super(case, case()).setUp()
    except Exception:
        return False
    return True
