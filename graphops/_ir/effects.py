"""What a body does besides computing: checking data, reading values, drawing random numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from .._dtypes import Array, int64
from .._errors import BadValue, GraphOpsError
from .tensor import Tensor, placeholder


@dataclass(frozen=True)
class Check:
    """A condition on data. Kernels only compute the two 0-d tensors; `verify` raises."""

    failed: Tensor
    value: Tensor
    error: type[GraphOpsError]
    message: str
    # Adds the op and its origin, whose text is never taken for a part of the template.
    explain: Callable[[str], str] = str

    def verify(self, failed: Array, value: Array) -> None:
        if failed:
            raise self.error(self.explain(self.message.replace("{value}", str(value.item()))))


@dataclass
class Effects:
    """Gathered while one op is traced. With no `reader`, values are not yet known."""

    reader: Callable[[Tensor], Array] | None = None
    rng_key: Tensor = field(default_factory=lambda: placeholder((), int64))
    checks: list[Check] = field(default_factory=list)
    reads_values: bool = False
    draws: int = 0
    # Forward outputs that a gradient op recomputed, and that another kernel may read rounded.
    saved: list[Tensor] = field(default_factory=list)


_current: ContextVar[Effects | None] = ContextVar("effects", default=None)


@contextmanager
def recording(effects: Effects) -> Iterator[None]:
    token = _current.set(effects)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def untraced() -> Iterator[None]:
    """For a body that builds a Program of its own."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def tracing() -> bool:
    return _current.get() is not None


def current_effects() -> Effects:
    effects = _current.get()
    if effects is None:
        raise BadValue("this function can only be called from an op's body")
    return effects
