"""Reading another library's CPU tensor in place, through DLPack."""

import ctypes
from typing import Any

import numpy as np

from .._dtypes import Array, DType, float8_e4m3fn, float8_e5m2

# From dlpack.h: a device type, dtype codes, and where the code lies in each kind of capsule.
CPU = 1
UNSIGNED = 1
# What NumPy refuses, and how to view its bits.
FOREIGN: dict[int, DType] = {4: np.dtype("uint16"), 10: float8_e4m3fn, 12: float8_e5m2}
CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_cpu_tensor(value: Any) -> bool:
    speaks = hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray)
    return speaks and value.__dlpack_device__()[0] == CPU


def view_of(tensor: Any) -> Array:
    """bfloat16 arrives as its uint16 bits."""
    # DLPack can express neither a tensor's place in an autograd graph nor a pending negation.
    for method in ("detach", "resolve_neg"):
        tensor = getattr(tensor, method)() if hasattr(tensor, method) else tensor
    source = _Relabelled(tensor)
    array = np.from_dlpack(source)
    return array.view(FOREIGN[source.code]) if source.code in FOREIGN else array


class _Relabelled:
    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.code = UNSIGNED

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        code = ctypes.c_uint8.from_address(_capsule_address(capsule, name) + CODE_OFFSETS[name])
        self.code = code.value
        if code.value in FOREIGN:
            code.value = UNSIGNED
        return capsule
