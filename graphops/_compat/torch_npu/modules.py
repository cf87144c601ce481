"""The stub modules: `torch_npu`, its testing package, and `torch.npu`."""

import contextlib
import functools
import inspect
import unittest
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..._runtime.rng import seed
from ..stubs import Stub
from .case import TestCase

DEVICE_NAME = "Ascend910B1"


def _ignore(*args: Any, **kwargs: Any) -> None:
    """A setting of the vendor's compiler or runtime, which has no counterpart here."""


def create_common_tensor(
    item: Any, minValue: float, maxValue: float, device: Any = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Equal tensors on the CPU and the device, for `item` = (dtype, storage format, shape)."""
    with np.errstate(over="ignore"):
        array = np.random.uniform(minValue, maxValue, item[2]).astype(item[0])
    tensor = torch.from_numpy(array)
    return tensor, tensor.to(device or "npu")


def create_dtype_tensor(
    shape: Any,
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: Any = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    if dtype == torch.bool:
        tensor = torch.from_numpy(np.random.random(shape) < 0.5)
    elif dtype in (torch.float16, torch.float32):
        tensor = torch.from_numpy(np.random.uniform(min_value, max_value, shape)).to(dtype)
    else:
        tensor = torch.from_numpy(np.random.randint(min_value, max_value + 1, shape, np.int32))
    if no_zero:
        tensor[tensor == 0] = 1
    return tensor, tensor.to(device or "npu")


def test_2args_broadcast(function: Callable[..., torch.Tensor]) -> list[list[torch.Tensor]]:
    pairs = []
    for shape in ((1, 1, 1), (4, 5)):
        x, y = torch.randn(2, 3, 4, 5), torch.randn(shape)
        pairs.append([function(x, y), function(x.npu(), y.npu()).cpu()])
    return pairs


# A helper despite its name, which pytest would collect from each file that imports it.
test_2args_broadcast.__test__ = False  # type: ignore[attr-defined]


def SupportedDevices(names: Any) -> Callable[..., Any]:
    return unittest.skipUnless(DEVICE_NAME[:10] in names, f"the test is only for {names}")


def skipIfUnsupportMultiNPU(count: int) -> Callable[..., Any]:
    return unittest.skipIf(count > 1, f"the test needs {count} devices")


def Dtypes(*dtypes: torch.dtype) -> Callable[..., Any]:
    def mark(method: Any) -> Any:
        method.dtypes = dtypes
        return method

    return mark


def instantiate_tests(cls: type) -> type:
    """Replace each method marked by `Dtypes` with one per dtype, and supply `device`."""
    for name, method in [item for item in vars(cls).items() if item[0].startswith("test")]:
        device = {"device": "npu"} if "device" in inspect.signature(method).parameters else {}
        variants = {
            f"{name}_{str(dtype).removeprefix('torch.')}": device | {"dtype": dtype}
            for dtype in getattr(method, "dtypes", ())
        }
        delattr(cls, name)
        for own_name, arguments in (variants or {name: device}).items():
            setattr(cls, own_name, _bound(method, arguments))
    return cls


def _bound(method: Callable[..., Any], arguments: dict[str, Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda self: method(self, **arguments))


_NPU_MEMBERS: dict[str, Any] = {
    "is_available": lambda: True,
    "is_initialized": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "device": lambda device: contextlib.nullcontext(),
    "get_device_name": lambda device=None: DEVICE_NAME,
    "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
    "manual_seed": seed,
    "manual_seed_all": seed,
    "set_device": _ignore,
    "synchronize": _ignore,
    "empty_cache": _ignore,
    "set_compile_mode": _ignore,
    "set_option": _ignore,
    "use_compatible_impl": _ignore,
    "amp": Stub("torch.npu.amp", {}),
    "config": SimpleNamespace(allow_internal_format=False),
    "matmul": SimpleNamespace(allow_hf32=False),
    "conv": SimpleNamespace(allow_hf32=False),
}
NPU = ModuleType("torch.npu")
vars(NPU).update(_NPU_MEMBERS)

MODULES: dict[str, dict[str, Any]] = {
    "torch_npu": {
        # A format is a layout inside the vendor's memory, which changes no value.
        "npu_format_cast": lambda tensor, format: tensor.clone(),
        "npu_format_cast_": lambda tensor, format: tensor,
        "npu_dtype_cast": lambda tensor, dtype: tensor.to(dtype),
    },
    "torch_npu.npu": _NPU_MEMBERS,
    "torch_npu.testing.testcase": {"TestCase": TestCase, "run_tests": unittest.main},
    "torch_npu.testing.common_utils": {
        "create_common_tensor": create_common_tensor,
        "create_dtype_tensor": create_dtype_tensor,
        "test_2args_broadcast": test_2args_broadcast,
        "SupportedDevices": SupportedDevices,
        "SkipIfNotGteCANNVersion": lambda *version, **module: lambda method: method,
    },
    "torch_npu.testing.common_distributed": {"skipIfUnsupportMultiNPU": skipIfUnsupportMultiNPU},
    "torch_npu.testing.decorator": {"Dtypes": Dtypes, "instantiate_tests": instantiate_tests},
}
# Many test files import this without using it.
FALLBACKS = ("hypothesis",)
