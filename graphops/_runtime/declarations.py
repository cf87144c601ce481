"""Checking what a place declares about its arithmetic."""

from collections.abc import Iterable, Mapping
from typing import Any

from .._dtypes import DType, as_dtype, float32, float64, names
from .._errors import BadDType, BadType, BadValue, unknown_name
from .._ir.primitives import scalars

# Those that are not held to correct rounding.
FUNCTIONS = {x.name for x in vars(scalars).values() if isinstance(x, scalars.Map) and x.ulps >= 1}


def checked_ulps(ulps: Any) -> dict[str, float]:
    if not isinstance(ulps, Mapping):
        raise BadType(f"ulps must be a dict such as {{'pow': 16}}, got {ulps!r}")
    for name, limit in ulps.items():
        if name not in FUNCTIONS:
            raise unknown_name("function in ulps", name, FUNCTIONS)
        if isinstance(limit, bool) or not (isinstance(limit, int | float) and 0 < limit <= 1 << 16):
            raise BadValue(f"the ulps of {name} must be above 0 and at most 65,536, got {limit!r}")
    return dict(ulps)


def checked_flushes(dtypes: Any) -> frozenset[DType]:
    is_list = isinstance(dtypes, Iterable) and not isinstance(dtypes, str)
    if isinstance(dtypes, bool):
        raise BadType(f"flushes must list dtypes, as in ['float32'], got {dtypes}")
    chosen = [*map(as_dtype, dtypes if is_list else [dtypes])]
    if not {*chosen} <= {float32, float64}:
        raise BadDType(
            f"flushes may list float32, in which halves are computed too, and float64, "
            f"got [{names(chosen)}]"
        )
    return frozenset(chosen)
