"""`paddle.static`, where it differs from graphops' own Programs."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ... import ops
from ..._dtypes import DType, float32
from ..._paddle.dtypes import dtype_of
from ..._program import program
from ..._program.program import Program, default_main_program
from ..._program.variable import Variable
from ..._runtime import executor
from ..._runtime.rng import seed
from ..._runtime.scope import Scope
from ..stubs import skip_unsupported, unsupported
from .bfloat16 import as_fetched, require_real_bfloat16
from .places import resolve


@dataclass
class Mode:
    is_static: bool = False
    default_dtype: DType = float32


mode = Mode()


def enable_static() -> None:
    mode.is_static = True


def disable_static(place: object = None) -> None:
    """Static tests often end with this, so the skip waits for the first eager op."""
    mode.is_static = False


def in_dynamic_mode() -> bool:
    return not mode.is_static


def dygraph(*args: object, **kwargs: object) -> NoReturn:
    __tracebackhide__ = True
    unsupported("dygraph mode")


@contextmanager
def static_guard() -> Iterator[None]:
    before, mode.is_static = mode.is_static, True
    try:
        yield
    finally:
        mode.is_static = before


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    with static_guard(), program.program_guard(main_program, startup_program):
        yield


def dtype_or_default(spelling: Any) -> DType:
    with skip_unsupported():
        dtype = dtype_of(spelling)
    return mode.default_dtype if dtype is None else dtype


def get_default_dtype() -> str:
    return mode.default_dtype.name


def set_default_dtype(d: Any) -> None:
    mode.default_dtype = dtype_or_default(d)


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    if lod_level:
        unsupported("LoD tensors")
    # Paddle lets a name be declared again.
    program.default_main_program().global_block().vars.pop(name, None)
    x = program.data(name, shape, dtype_or_default(dtype))
    x.stop_gradient = True
    return x


def setitem(x: Variable, index: Any, value: Any) -> Variable:
    parts = index if isinstance(index, tuple) else [index]
    if any(isinstance(part, slice) and isinstance(part.step, Variable) for part in parts):
        unsupported("a variable as the step of a slice")
    copy: Variable = ops.assign(x)
    copy[index] = value
    return copy


class Executor:
    def __init__(self, place: object = None) -> None:
        self.place = place
        self._executor = executor.Executor(resolve(place))

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: executor.Fetches = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        if program is not None and (first_seed := vars(program).pop("random_seed", 0)):
            seed(first_seed)
        if isinstance(feed, Mapping):
            feed = _known(feed, program or default_main_program())
            if any(isinstance(x, np.ndarray) and x.dtype == np.uint16 for x in feed.values()):
                require_real_bfloat16()
        return [*map(as_fetched, self._executor.run(program, feed, fetch_list, scope=scope))]


def _known(feed: Mapping[str, Any], main: Program) -> dict[str, Any]:
    """Paddle only warns of a feed that the Program lacks."""
    variables = main.global_block().vars
    for name in feed.keys() - variables.keys():
        warnings.warn(f"the Program has no variable {name!r} to feed", stacklevel=3)
    return {name: _fitted(x, variables[name]) for name, x in feed.items() if name in variables}


def _fitted(value: Any, variable: Variable) -> Any:
    """Paddle checks only the axes that a feed has, so a vector may be fed for a column."""
    if not (isinstance(value, np.ndarray) and value.ndim and variable._declared):
        return value
    missing = variable._declared.shape[value.ndim :]
    return value.reshape(*value.shape, *missing) if set(missing) == {1} else value
