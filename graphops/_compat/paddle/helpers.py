"""The functions that Paddle's test files import from the modules beside them."""

import os
import unittest
from collections.abc import Callable, Collection, MutableMapping
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from ... import testing
from ..._dtypes import Array
from ..._errors import BadValue
from .places import Device

T = TypeVar("T")


class XPUVersion(IntEnum):
    XPU1 = 0
    XPU2 = 1
    XPU3 = 2


def get_xpu_device_version(device_id: int = 0) -> XPUVersion:
    """The newest, for which files enable the most tests."""
    return XPUVersion.XPU3


def get_xpu_op_support_types(op_name: str, dev_id: int = 0) -> list[str]:
    """Never empty: a file would then define no test, where it should report skips."""
    return [dtype.name for dtype in Device.target.supported_dtypes(op_name)] or ["float32"]


def create_test_class(
    func_globals: MutableMapping[str, Any],
    test_class: type,
    test_type: str,
    test_grad: bool = True,
    ignore_device_version: Collection[XPUVersion] = (),
    test_device_version: Collection[XPUVersion] = (),
) -> None:
    version = get_xpu_device_version()
    classes = {"__name__": func_globals.get("__name__", test_class.__module__)}
    testing.create_test_class(classes, test_class, test_type)
    del classes["__name__"]
    excluded = version in ignore_device_version or version not in (test_device_version or [version])
    skip = unittest.skipIf(excluded, f"the test is not for {version.name}")
    func_globals.update({name: skip(case) for name, case in classes.items()})


def skip_check_grad_ci(reason: str | None = None) -> Callable[[T], T]:
    """It exempts a class from a policy of Paddle's, and skips nothing."""
    if not isinstance(reason, str):
        raise BadValue("skip_check_grad_ci needs a reason")
    return unchanged


def unchanged(decorated: T) -> T:
    return decorated


def big_shape_test(device: str) -> Callable[[T], T]:
    flag = f"FLAGS_{device}_big_shape_test"
    return unittest.skipUnless(os.environ.get(flag) == "true", f"needs {flag}=true")  # type: ignore[return-value]


def randomize_probability(batch_size: int, class_num: int, dtype: Any = "float32") -> Array:
    weights = np.random.uniform(0.1, 1, (batch_size, class_num)).astype(dtype)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def stable_softmax(x: Array) -> Array:
    powers = np.exp(x - np.max(x))
    return np.asarray(powers / np.sum(powers))


def adaptive_start_index(index: int, input_size: int, output_size: int) -> int:
    return index * input_size // output_size


def adaptive_end_index(index: int, input_size: int, output_size: int) -> int:
    return -(-(index + 1) * input_size // output_size)
