"""`paddle.static`, where it differs from graphops' own Programs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from ..._dtypes import DType, float32
from ..._paddle.dtypes import dtype_of
from ..._program import program
from ..._program.program import Program
from ..._program.variable import Variable
from ..._runtime import executor
from ..._runtime.rng import seed
from ..._runtime.scope import Scope
from ..stubs import skip_unsupported, unsupported
from .bfloat16 import as_fetched
from .places import resolve


@dataclass
class Mode:
    is_static: bool = False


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
    return float32 if dtype is None else dtype


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    if lod_level:
        unsupported("LoD tensors")
    # Paddle lets a name be declared again.
    program.default_main_program().global_block().vars.pop(name, None)
    x = program.data(name, shape, dtype_or_default(dtype))
    x.stop_gradient = True
    return x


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
        return [*map(as_fetched, self._executor.run(program, feed, fetch_list, scope=scope))]
