"""Applying the updates of a run whole or not at all, whenever it is interrupted."""

import operator
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

_HELD = {x for x in signal.Signals if x.name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGUSR1")}


class StagedRunner(ABC):
    """A Runner that overwrites the inputs which its Graph offers, and leaves that for last."""

    # Whether `finish` runs no Python code, so that no signal handler can run inside it.
    finishes_in_c = False

    @abstractmethod
    def stage(self, inputs: Sequence[Any]) -> tuple[list[Any], Callable[[], object]]:
        """Do all that changes no input. Gives the outputs, and `finish`, which completes them.

        `finish` returns a true value only if it ran out of memory.
        """

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        outputs, finish = self.stage(inputs)
        _in_turn(finish)
        return outputs

    def commit(self, finish: Callable[[], object], publish: Callable[[], None]) -> None:
        """Call both, with no signal handler between them. `publish` runs no Python code."""
        if self.finishes_in_c:
            return _in_turn(finish, publish)
        with _signals_held():
            return _in_turn(finish, publish)


def _in_turn(*actions: Callable[[], object]) -> None:
    # Handlers run only between Python's instructions, and this loop is in C.
    if any(map(operator.call, actions)):
        raise MemoryError("a kernel could not allocate its scratch space")


@contextmanager
def _signals_held() -> Iterator[None]:
    """Their handlers are called afterwards. Only the main thread ever runs one."""
    with ExitStack() as pending, ExitStack() as restored:
        for number in _HELD if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                restored.callback(signal.signal, number, handler)
                signal.signal(number, lambda *args, own=handler: pending.callback(own, *args))
        yield
