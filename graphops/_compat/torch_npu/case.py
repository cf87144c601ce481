"""torch_npu's TestCase. Its comparisons run in NumPy, and let no element be wrong."""

import os
import random
import unittest
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch

from ..._dtypes import Array, bfloat16, float16, float64, is_float
from ..._torch.arrays import DTYPES, to_array

# Arrays are compared this many elements at a time, to bound the memory that it takes.
CHUNK = 1 << 20


class TestCase(unittest.TestCase):
    precision = 1e-5
    exact_dtype = False
    npu_device = "npu:0"

    def setUp(self) -> None:
        seed = int(os.environ.get("SEED", 666))
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Each element is within the tolerance, absolutely or (for floats) relatively."""
        __tracebackhide__ = True
        if isinstance(x, Sequence) and isinstance(y, Sequence):
            super().assertEqual(len(x), len(y), message or "the lengths differ")
            for pair in zip(x, y):
                self.assertRtolEqual(*pair, prec, prec16, auto_trans_dtype, message)
            return
        if isinstance(x, torch.Tensor) and isinstance(y, Sequence):
            y = torch.tensor(y, dtype=x.dtype)
        elif isinstance(y, torch.Tensor) and isinstance(x, Sequence):
            x = torch.tensor(x, dtype=y.dtype)
        if auto_trans_dtype and isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
            x = x.cpu().to(y.dtype)
        a, b = _as_array(x), _as_array(y)
        if a.dtype != b.dtype:
            self.fail(message or f"the dtypes differ: {a.dtype} and {b.dtype}")
        tolerance = prec16 if a.dtype in (float16, bfloat16) else prec

        def bound(p: Array, q: Array) -> Any:
            if a.dtype == bfloat16:
                return tolerance * (1 + np.abs(q))
            size = np.maximum(np.abs(p), np.abs(q)) if is_float(a.dtype) else 1
            return tolerance * np.maximum(size, 1)

        self._compare(a, b, bound, message)

    def assertEqual(
        self,
        x: Any,
        y: Any,
        prec: float | str | None = None,
        message: str = "",
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
    ) -> None:
        """Each number is within `prec`, which defaults to `self.precision`."""
        __tracebackhide__ = True
        if isinstance(prec, str):
            message = prec
            prec = None
        tolerance = self.precision if prec is None else prec
        options = prec, message, allow_inf, exact_dtype
        numeric = torch.Tensor | np.ndarray | np.generic | Number
        if isinstance(x, numeric) and isinstance(y, numeric):
            a, b = _as_array(x), _as_array(y)
            if isinstance(x, Number) or isinstance(y, Number):
                a, b = a.squeeze(), b.squeeze()
            elif (self.exact_dtype if exact_dtype is None else exact_dtype) and a.dtype != b.dtype:
                self.fail(message or f"the dtypes differ: {a.dtype} and {b.dtype}")
            if not allow_inf and (np.isinf(a).any() or np.isinf(b).any()):
                self.fail(message or "there is an infinity, and allow_inf is not set")
            self._compare(a, b, lambda p, q: tolerance, message)
        elif isinstance(x, Mapping) and isinstance(y, Mapping):
            super().assertEqual(set(x), set(y), message)
            for key in x:
                self.assertEqual(x[key], y[key], *options)
        elif all(isinstance(z, Iterable) and not isinstance(z, str | set) for z in (x, y)):
            super().assertEqual(len(x), len(y), message or "the lengths differ")
            for first, second in zip(x, y):
                self.assertEqual(first, second, *options)
        else:
            super().assertEqual(x, y, message)

    def assertNotEqual(
        self, x: Any, y: Any, prec: float | str | None = None, message: str = ""
    ) -> None:
        __tracebackhide__ = True
        try:
            self.assertEqual(x, y, prec, allow_inf=True)
        except self.failureException:
            return
        self.fail(prec if isinstance(prec, str) else message or f"both are {x}")

    def _compare(
        self, a: Array, b: Array, bound: Callable[[Array, Array], Any], message: str | None
    ) -> None:
        __tracebackhide__ = True
        if a.shape != b.shape:
            self.fail(message or f"the shapes differ: {list(a.shape)} and {list(b.shape)}")
        shape, a, b = a.shape, a.reshape(-1), b.reshape(-1)
        wrong, first = 0, ""
        for start in range(0, a.size, CHUNK):
            p, q = a[start : start + CHUNK], b[start : start + CHUNK]
            [unequal] = np.nonzero(p != q)
            missed = start + unequal[~_close(p[unequal], q[unequal], bound)]
            if missed.size and not wrong:
                index = [*map(int, np.unravel_index(missed[0], shape))]
                first = f"at {index}: {a[missed[0]]} against {b[missed[0]]}"
            wrong += missed.size
        if wrong:
            problem = f"{wrong} of {a.size} elements differ, the first {first}"
            self.fail(f"{message}: {problem}" if message else problem)


def _close(p: Array, q: Array, bound: Callable[[Array, Array], Any]) -> Array:
    """For elements that are not equal."""
    if p.dtype.kind in "iu" and q.dtype.kind in "iu":
        # As Python's integers, which neither wrap nor round.
        return np.asarray(np.abs(p.astype(object) - q.astype(object)) <= bound(p, q), bool)
    p, q = (x.astype(np.complex128 if x.dtype.kind == "c" else float64) for x in (p, q))
    with np.errstate(all="ignore"):
        gap = np.abs(p - q)
        return np.asarray((np.isfinite(gap) & (gap <= bound(p, q))) | (np.isnan(p) & np.isnan(q)))


def _as_array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    return to_array(value) if value.dtype in DTYPES else np.asarray(value.numpy(force=True))
